use std::thread;
use std::time::Duration;

use anyccl_net::Error;

use crate::support::*;

#[test]
fn everyone_hears_of_each_departure_while_the_ranks_dwindle() {
    for (seed, hosts) in [(1, 1), (2, 5), (3, 40)] {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut staying: Vec<_> =
            connected(40, hosts).into_iter().enumerate().map(|(rank, mesh)| (rank, serve_echo(&mesh), mesh)).collect();
        random.shuffle(&mut staying[1..]);
        let mut withdrawn = Vec::new();
        while staying.len() > 1 {
            let mut left = Vec::new();
            for (rank, _, mesh) in staying.drain(..random.usize(1..=staying.len() / 2)) {
                left.push(rank);
                if random.u8(..4) == 0 {
                    mesh.withdraw();
                    withdrawn.push(mesh);
                }
            }
            left.sort_unstable();
            staying.iter().for_each(|(_, departures, _)| assert_eq!(hear(departures, left.len()), left));
        }
        assert!(staying[0].1.recv_timeout(Duration::from_millis(50)).is_err());
    }
}

#[test]
fn a_late_handler_hears_too_and_the_roster_empties() {
    let mut meshes = connected(5, 2);
    let roster = meshes[0].roster();
    meshes.drain(3..);
    assert!(matches!(meshes[0].exchange(&()), Err(Error::Departed(3 | 4))));
    assert_eq!(hear(&serve_echo(&meshes[0]), 2), [3, 4]);
    for gone in [3, 4] {
        assert!(matches!(meshes[0].request(gone, vec![], None), Err(Error::Departed(rank)) if rank == gone));
        assert!(matches!(meshes[0].socket(gone, 0), Err(Error::Departed(rank)) if rank == gone));
    }
    assert!(!roster.all_peers_left());
    meshes.truncate(2);
    eventually("rank 1 is on another host and does not count", || roster.all_peers_left());
}

#[test]
fn a_departure_ends_the_exchange_of_all() {
    for leaver in [0, 7] {
        let mut meshes = connected(14, 2);
        meshes.remove(leaver);
        for error in on_each(13, |index| meshes[index].exchange(&()).unwrap_err()) {
            assert!(matches!(error, Error::Departed(rank) if rank == leaver), "{error}");
        }
    }
}

#[test]
fn a_rank_that_has_withdrawn_still_asks_and_answers() {
    let meshes = connected(4, 2);
    let departures: Vec<_> = meshes[..3].iter().map(serve_echo).collect();
    thread::scope(|scope| {
        let unanswered = scope.spawn(|| meshes[1].request(3, vec![], None));
        eventually("the pending request ends", || {
            meshes[1].withdraw();
            unanswered.is_finished()
        });
        assert!(matches!(unanswered.join().unwrap(), Err(Error::GivenUp)));
    });
    assert_eq!([hear(&departures[0], 1), hear(&departures[2], 1)], [[1], [1]]);
    assert_eq!(meshes[0].request(1, vec![5], None).unwrap().0, [0, 5]);
    assert_eq!(meshes[1].request(2, vec![5], None).unwrap().0, [1, 5]);
    assert!(matches!(meshes[2].exchange(&()), Err(Error::Departed(1))));
    assert!(departures[1].recv_timeout(Duration::from_millis(50)).is_err());
}

/// In this network namespace, refused ones too.
fn connections_dialled() -> usize {
    let counters = std::fs::read_to_string("/proc/thread-self/net/snmp").unwrap();
    let mut rows = counters.lines().filter(|row| row.starts_with("Tcp:")).map(str::split_whitespace);
    let mut columns = rows.next().unwrap().zip(rows.next().unwrap());
    columns.find(|(name, _)| *name == "ActiveOpens").unwrap().1.parse().unwrap()
}

#[test]
fn leaving_in_any_order_takes_few_connections_a_rank() {
    const RANKS: usize = 256;
    isolated(|| {
        allow_many_descriptors();
        for order in ["up", "down", "random", "at once"] {
            let mut meshes = connected(RANKS, RANKS);
            let before = connections_dialled();
            match order {
                "down" => meshes.reverse(),
                "random" => fastrand::Rng::with_seed(4).shuffle(&mut meshes),
                _ => {}
            }
            thread::scope(|scope| {
                for mesh in meshes {
                    if order == "at once" {
                        scope.spawn(|| drop(mesh));
                    } else {
                        drop(mesh);
                        thread::sleep(Duration::from_millis(1));
                    }
                }
            });
            let dialled = connections_dialled() - before;
            assert!(dialled < 12 * RANKS, "{dialled} connections when leaving {order}");
        }
    });
}
