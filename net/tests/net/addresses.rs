//! Ids that every rank computes by itself.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::thread;

use anyccl_net::{Error, Family, Mesh, Options, UniqueId};

use crate::support::*;

fn join_at(address: &str, rank: usize, ranks: usize, options: &Options) -> anyccl_net::Result<Mesh> {
    join(UniqueId::at(address, options)?, rank, ranks, options, PATIENT)
}

#[test]
fn malformed_addresses_are_refused() {
    for address in ["", "host", ":1", "host:", "host:0", "host:65536", "::1:5", "[host]:5", "[::1:5", "/job"] {
        assert!(matches!(UniqueId::at(address, &loopback()), Err(Error::Invalid(_))), "{address}");
    }
}

#[test]
fn communicators_follow_each_other_at_one_address() {
    isolated(|| {
        for (address, hosts, family) in [
            ("127.0.0.1:5000", 1, None),
            ("127.0.0.1:5000", 3, None),
            ("localhost:5000/job", 3, None),
            ("[::1]:5000", 3, Some(Family::V6)),
        ] {
            let all = on_each(6, |rank| {
                let options = Options { family, ..on_host(rank % hosts) };
                let meshes: Vec<_> = (0..8).map(|_| join_at(address, rank, 6, &options).unwrap()).collect();
                assert!(meshes.iter().all(|mesh| mesh.exchange(&mesh.name()).unwrap() == [mesh.name(); 6]));
                meshes
            });
            assert_ne!(all[0][0].name(), all[0][1].name());
        }
    });
}

#[test]
fn jobs_that_share_a_port_do_not_meet() {
    isolated(|| {
        on_each(12, |index| {
            let (job, rank) = (index / 4, index % 4);
            let mesh = join_at(&format!("127.0.0.1:5000/{job}"), rank, 4, &on_host(rank / 2)).unwrap();
            assert_eq!(mesh.exchange(&job).unwrap(), [job; 4]);
        });
    });
}

#[test]
fn one_host_does_without_the_port() {
    isolated(|| {
        let _silent = TcpListener::bind("127.0.0.1:5000").unwrap();
        let sizes = on_each(3, |rank| {
            thread::sleep(if rank == 0 { BRIEF / 4 } else { Default::default() });
            join_at("127.0.0.1:5000", rank, 3, &loopback()).unwrap().exchange(&()).unwrap().len()
        });
        assert_eq!(sizes, [3; 3]);
    });
}

#[test]
fn another_secret_is_refused_and_the_job_goes_on() {
    isolated(|| {
        thread::scope(|scope| {
            let first = scope.spawn(|| join_at("127.0.0.1:5000", 0, 2, &on_host(0)).unwrap());
            for host in [0, 1] {
                let options = Options { secret: Some("a guess".into()), ..on_host(host) };
                assert!(matches!(join_at("127.0.0.1:5000", 1, 2, &options), Err(Error::WrongSecret)));
            }
            assert!(matches!(join_at("127.0.0.1:5000", 0, 2, &on_host(0)), Err(Error::RankTaken(0))));
            let second = join_at("127.0.0.1:5000", 1, 2, &on_host(1)).unwrap();
            assert_eq!(first.join().unwrap().name(), second.name());
        });
    });
}

#[test]
fn the_secret_file_is_made_once_and_must_be_private() {
    isolated(|| {
        let id = || UniqueId::at("127.0.0.1:5000", &Options::default());
        let ids = on_each(16, |_| id().unwrap());
        assert!(ids.iter().all(|other| *other == ids[0]));
        let folder = std::env::home_dir().unwrap().join(".anyccl");
        let file = folder.join("secret");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

        let given = |secret| UniqueId::at("127.0.0.1:5000", &Options { secret: Some(secret), ..Options::default() });
        assert_eq!(given(fs::read_to_string(&file).unwrap()).unwrap(), ids[0]);
        assert!(matches!(given(String::new()), Err(Error::Invalid(_))));
        fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
        assert!(id().unwrap_err().to_string().contains("others have access"));
        fs::remove_file(&file).unwrap();
        assert_ne!(id().unwrap(), ids[0]);
    });
}
