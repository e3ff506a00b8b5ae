use std::io::{Read, Write};
use std::sync::Barrier;
use std::time::Duration;

use anyccl_net::{Error, Limits, Mesh};
use rustix::net::sockopt;

use crate::support::*;

#[test]
fn ends_that_ask_at_once_get_one_clean_connection() {
    for hosts in [1, 2] {
        let (meshes, barrier) = (connected(2, hosts), Barrier::new(2));
        on_each(2, |rank| {
            for tag in 0..200 {
                barrier.wait();
                let mut stream = stream(meshes[rank].socket(1 - rank, tag).unwrap());
                assert!(stream.nodelay().unwrap() && stream.peer_addr().unwrap().ip().is_loopback());
                stream.write_all(&[rank as u8, tag as u8]).unwrap();
                let mut heard = [0; 2];
                stream.read_exact(&mut heard).unwrap();
                assert_eq!(heard, [1 - rank as u8, tag as u8]);
            }
        });
        for (peer, tag) in [(1, 0), (0, 999), (2, 999)] {
            assert!(matches!(meshes[0].socket(peer, tag), Err(Error::Invalid(_))));
        }
    }
}

#[test]
fn data_outlives_the_rank_that_wrote_it() {
    for (writer, hosts) in [(0, 1), (1, 1), (0, 2), (1, 2)] {
        let mut meshes = connected(2, hosts);
        let departures = serve_echo(&meshes[1 - writer]);
        stream(meshes.remove(writer).socket(1 - writer, 3).unwrap()).write_all(&[42; 30_000]).unwrap();
        assert_eq!(hear(&departures, 1), [writer]);
        let mut data = Vec::new();
        stream(meshes[0].socket(writer, 3).unwrap()).read_to_end(&mut data).unwrap();
        assert_eq!(data, [42; 30_000]);
    }
}

#[test]
fn a_writer_may_leave_while_the_reader_dials() {
    for round in 0..60 {
        let (id, writer) = (new_id(), round % 2);
        on_each(2, |rank| {
            let socket = join(id, rank, 2, &on_host(rank), PATIENT).unwrap().socket(1 - rank, 0);
            let mut stream = stream(socket.unwrap());
            if rank == writer {
                stream.write_all(b"last words").unwrap();
            } else {
                assert_eq!(std::io::read_to_string(stream).unwrap(), "last words");
            }
        });
    }
}

#[test]
fn both_ends_probe_a_silent_connection_unless_heartbeats_are_off() {
    for (limit, idle) in [(Some(60), Some(60)), (Some(1 << 20), Some(32_767)), (None, None)] {
        let (id, both_have_it) = (new_id(), Barrier::new(2));
        on_each(2, |rank| {
            let limits = Limits { wait: PATIENT, heartbeat: limit.map(Duration::from_secs) };
            let mesh = Mesh::join(id, rank, 2, &on_host(rank), limits, &|| false).unwrap();
            let socket = mesh.socket(1 - rank, 0).unwrap();
            both_have_it.wait();
            let probes = sockopt::socket_keepalive(&socket).unwrap();
            assert_eq!(probes.then(|| sockopt::tcp_keepidle(&socket).unwrap().as_secs()), idle);
        });
    }
}
