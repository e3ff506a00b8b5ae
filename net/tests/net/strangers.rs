//! Bad input on the ports of the test's own ranks.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::{fs, thread};

use anyccl_net::{Error, UniqueId};

use crate::support::*;

/// Of this network namespace.
fn listening_ports() -> Vec<u16> {
    let table = fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>()).filter(|row| row[3] == "0A");
    rows.map(|row| u16::from_str_radix(row[1].split_once(':').unwrap().1, 16).unwrap()).collect()
}

fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body].concat()
}

fn pester(port: u16, random: &mut fastrand::Rng) -> TcpStream {
    let noise: Vec<u8> = (0..random.usize(1..200)).map(|_| random.u8(..)).collect();
    let bytes = match random.u8(..6) {
        0 => noise,
        1 => frame(&noise),
        2 => frame(&[&new_id().to_bytes()[..8], &noise].concat()),
        3 => vec![0xff; 5000],
        4 => vec![100, 0, 0, 0, 1],
        _ => Vec::new(),
    };
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    // It may have been dropped already.
    let _ = stream.write_all(&bytes);
    stream
}

#[test]
fn garbage_and_silence_neither_stall_a_job_nor_use_up_its_descriptors() {
    isolated(|| {
        let mut random = fastrand::Rng::with_seed(5);
        for id in [new_id(), UniqueId::at("127.0.0.1:5000", &loopback()).unwrap()] {
            let work = |rank| {
                let mesh = join(id, rank, 2, &on_host(rank), PATIENT).unwrap();
                serve_echo(&mesh);
                assert_eq!(mesh.request(1 - rank, vec![], None).unwrap().0, [rank as u8]);
                mesh.socket(1 - rank, 0).unwrap();
                mesh.exchange(&rank).unwrap()
            };
            thread::scope(|scope| {
                let first = scope.spawn(|| work(0));
                thread::sleep(BRIEF / 4);
                eventually("rank 0 listens", || listening_ports().len() >= 2);
                let (ports, before) = (listening_ports(), descriptors());
                let pests: Vec<_> = (0..750).map(|index| pester(ports[index % ports.len()], &mut random)).collect();
                thread::sleep(BRIEF / 4);
                assert!(descriptors() - pests.len() < before + 80);
                assert_eq!([work(1), first.join().unwrap()], [[0, 1], [0, 1]]);
            });
        }
    });
}

#[test]
fn another_wire_version_is_named_by_both_ends() {
    isolated(|| {
        let id = UniqueId::at("127.0.0.1:5000", &loopback()).unwrap();
        let (ours, mut theirs) = (id.to_bytes()[..8].to_vec(), id.to_bytes()[..8].to_vec());
        theirs[7] = 99;
        let listener = TcpListener::bind("127.0.0.1:5000").unwrap();
        thread::scope(|scope| {
            let joining = scope.spawn(|| join(id, 1, 2, &loopback(), PATIENT).err());
            let (mut stream, _) = listener.accept().unwrap();
            stream.write_all(&frame(&theirs)).unwrap();
            assert!(matches!(joining.join().unwrap(), Some(Error::Version { theirs: 99 })));
        });
        drop(listener);

        let _alone = join(id, 0, 1, &loopback(), PATIENT).unwrap();
        let mut stream = TcpStream::connect(("127.0.0.1", listening_ports()[0])).unwrap();
        stream.write_all(&frame(&theirs)).unwrap();
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).unwrap();
        assert_eq!(answer[4..12], ours);
    });
}
