use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, thread};

use anyccl_net::{Error, Mesh, UniqueId};

use crate::support::*;

#[test]
fn an_id_survives_bytes_and_refuses_others() {
    let id = new_id();
    assert_eq!(UniqueId::from_bytes(&id.to_bytes()).unwrap(), id);
    assert_ne!(new_id().name(), id.name());
    assert!(matches!(UniqueId::from_bytes(&[0; 128]), Err(Error::BadId)));
    assert!(matches!(UniqueId::from_bytes(&id.to_bytes()[..64]), Err(Error::BadId)));
    let mut older = id.to_bytes();
    older[7] = 1;
    assert!(matches!(UniqueId::from_bytes(&older), Err(Error::Version { theirs: 1 })));
}

#[test]
fn every_round_reaches_every_rank_in_order() {
    for (ranks, hosts) in [(1, 1), (2, 1), (2, 2), (9, 1), (23, 3)] {
        let id = new_id();
        on_each(ranks, |rank| {
            let mesh = join(id, rank, ranks, &on_host(rank % hosts), PATIENT).unwrap();
            for round in 0..3 {
                let expected: Vec<_> = (0..ranks).map(|rank| (round, rank)).collect();
                assert_eq!(mesh.exchange(&(round, rank)).unwrap(), expected);
            }
        });
    }
}

#[test]
fn a_rank_may_leave_at_once_after_a_long_exchange() {
    let (id, value) = (new_id(), |rank: usize| rank.to_string().repeat(400_000));
    on_each(7, |rank| {
        let all = join(id, rank, 7, &on_host(rank % 2), PATIENT).unwrap().exchange(&value(rank)).unwrap();
        assert!(all.into_iter().eq((0..7).map(value)));
    });
}

#[test]
fn hosts_are_numbered_alike_on_all_ranks() {
    let meshes = connected(7, 3);
    for (rank, mesh) in meshes.iter().enumerate() {
        assert_eq!((0..7).map(|peer| mesh.host_of(peer)).collect::<Vec<_>>(), [0, 1, 2, 0, 1, 2, 0]);
        assert!((0..7).all(|peer| mesh.is_local(peer) == (peer % 3 == rank % 3)));
        assert_eq!(mesh.name(), meshes[0].name());
    }
}

#[test]
fn a_request_carries_files_between_local_ranks_only() {
    let meshes = connected(3, 2);
    serve_echo(&meshes[0]);
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"through").unwrap();
    drop(writer);
    let (answer, file) = meshes[2].request(0, vec![7], Some(reader.as_fd())).unwrap();
    assert_eq!((answer, std::io::read_to_string(File::from(file.unwrap())).unwrap()), (vec![2, 7], "through".into()));
    assert!(matches!(meshes[1].request(0, vec![], Some(reader.as_fd())), Err(Error::Invalid(_))));
    assert!(matches!(meshes[1].request(3, vec![], None), Err(Error::Invalid(_))));
    for rank in [1, 2] {
        assert_eq!(meshes[rank].request(0, vec![9; 3 << 20], None).unwrap().0.len(), 1 + (3 << 20));
        assert!(matches!(meshes[rank].request(0, b"panic".into(), None), Err(Error::Failed { rank: 0, .. })));
    }
}

#[test]
fn a_crowd_of_requests_waits_for_the_handler() {
    let meshes = connected(3, 2);
    thread::scope(|scope| {
        let ask = |index: usize| meshes[1 + index % 2].request(0, vec![index as u8], None).unwrap().0[1];
        let answers = scope.spawn(move || on_each(150, ask));
        thread::sleep(Duration::from_millis(100));
        serve_echo(&meshes[0]);
        assert_eq!(answers.join().unwrap(), (0..150).collect::<Vec<u8>>());
    });
}

#[test]
fn a_timeout_lists_the_missing_ranks_on_every_rank() {
    let id = new_id();
    let present = [0, 2, 3, 5];
    // One rank's limit ends the wait of all.
    let limit = |rank| if rank == 3 { 3 * BRIEF } else { PATIENT };
    for error in on_each(4, |index| join(id, present[index], 7, &on_host(index % 2), limit(present[index])).err()) {
        assert!(matches!(&error, Some(Error::Timeout { missing, .. }) if missing == &[1, 4, 6]), "{error:?}");
    }
    let id = new_id();
    for error in on_each(2, |index| join(id, [1, 3][index], 5, &loopback(), 2 * BRIEF).err()) {
        assert!(matches!(&error, Some(Error::NoRoot { missing, .. }) if missing == &[0, 2, 4]), "{error:?}");
    }
}

#[test]
fn an_exchange_names_the_ranks_that_stay_away() {
    let id = new_id();
    let meshes = on_each(12, |rank| join(id, rank, 12, &loopback(), 3 * BRIEF).unwrap());
    for error in on_each(12, |rank| (rank % 5 != 1).then(|| meshes[rank].exchange(&()).unwrap_err())).iter().flatten() {
        assert!(matches!(error, Error::Timeout { missing, .. } if missing == &[1, 6, 11]), "{error}");
    }
}

#[test]
fn a_rank_is_taken_once() {
    for (rank, host) in [(0, 0), (1, 0), (1, 1), (0, 1)] {
        let id = new_id();
        let _meshes = on_each(2, |rank| join(id, rank, 2, &on_host(2 * (1 - rank) * host), PATIENT).unwrap());
        let error = join(id, rank, 2, &on_host(host), PATIENT).err();
        assert!(matches!(error, Some(Error::RankTaken(taken)) if taken == rank), "{error:?}");
    }
}

#[test]
fn both_ends_learn_of_a_size_disagreement() {
    for hosts in [1, 2] {
        let id = new_id();
        let errors = on_each(2, |rank| join(id, rank, 2 + rank, &on_host(rank % hosts), PATIENT).err().unwrap());
        assert!(matches!(errors[0], Error::SizeDisagreement { peer: 1, theirs: 3, ours: 2 }), "{}", errors[0]);
        assert!(matches!(errors[1], Error::SizeDisagreement { peer: 0, theirs: 2, ours: 3 }), "{}", errors[1]);
    }
}

#[test]
fn a_pending_join_can_be_given_up() {
    for rank in [0, 1] {
        let asked = AtomicBool::new(false);
        let outcome = Mesh::join(new_id(), rank, 2, &loopback(), PATIENT, &|| asked.swap(true, Relaxed));
        assert!(matches!(outcome, Err(Error::GivenUp)));
    }
}

#[test]
fn many_ranks_hold_few_descriptors_and_leave_nothing() {
    isolated(|| {
        allow_many_descriptors();
        new_id();
        let before = (descriptors(), threads());
        for _ in 0..200 {
            connected(2, 2);
        }
        let meshes = connected(256, 8);
        eventually("nine descriptors a rank", || descriptors() <= before.0 + 9 * 256);
        assert!(on_each(256, |rank| meshes[rank].exchange(&rank).unwrap()).iter().all(|all| all[255] == 255));
        drop(meshes);
        eventually("nothing is left", || (descriptors(), threads()) == before);
    });
}

#[test]
fn an_idle_mesh_never_wakes() {
    isolated(|| {
        let mut meshes = connected(9, 2);
        meshes.swap_remove(0);
        let activity = || {
            let tasks = fs::read_dir("/proc/self/task").unwrap();
            let states = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
            let ours: String = states.filter(|state| state.starts_with("Name:\tanyccl")).collect();
            let lines = ours.lines().filter(|line| line.contains("ctxt_switches") || line.starts_with("State"));
            lines.collect::<String>()
        };
        eventually("every thread sleeps", || {
            let before = activity();
            thread::sleep(Duration::from_millis(400));
            before.matches("sleeping").count() == 9 && activity() == before
        });
    });
}
