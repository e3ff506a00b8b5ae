use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyccl_net::{Error, Handler, Mesh, UniqueId};

const PATIENT: Duration = Duration::from_secs(60);

fn on_each<T: Send>(ranks: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..ranks).map(|rank| scope.spawn(move || work(rank))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn connected(ranks: usize) -> Vec<Mesh> {
    let id = UniqueId::new().unwrap();
    on_each(ranks, |rank| {
        let mesh = Mesh::join(id, rank, ranks, PATIENT).unwrap();
        mesh.exchange(&(), None).unwrap();
        mesh
    })
}

struct Echo(mpsc::Sender<usize>);

impl Handler for Echo {
    fn departed(&self, peer: usize) {
        let _ = self.0.send(peer);
    }

    fn request(&self, peer: usize, body: &[u8], file: Option<OwnedFd>) -> Vec<u8> {
        let mut answer = [&[peer as u8], body].concat();
        File::from(file.unwrap()).read_to_end(&mut answer).unwrap();
        answer
    }
}

#[test]
fn every_round_reaches_every_rank_in_order() {
    let id = UniqueId::new().unwrap();
    on_each(9, |rank| {
        let mesh = Mesh::join(id, rank, 9, PATIENT).unwrap();
        for round in 0..3 {
            let values: Vec<_> = mesh.exchange(&(round, rank), None).unwrap().into_iter().map(|(v, _)| v).collect();
            assert_eq!(values, (0..9).map(|rank| (round, rank)).collect::<Vec<_>>());
        }
    });
}

#[test]
fn a_request_carries_its_file() {
    let meshes = connected(3);
    meshes[0].serve(Arc::new(Echo(mpsc::channel().0)));
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, &[9]).unwrap();
    drop(writer);
    assert_eq!(meshes[2].request(0, vec![7], Some(reader.as_fd())).unwrap(), [2, 7, 9]);
}

#[test]
fn everyone_hears_of_each_departure() {
    let mut meshes = connected(5);
    let roster = meshes[0].roster();
    let (sender, departures) = mpsc::channel();
    meshes[0].serve(Arc::new(Echo(sender)));
    meshes.drain(2..4);
    let mut heard = [departures.recv().unwrap(), departures.recv().unwrap()];
    heard.sort_unstable();
    assert_eq!(heard, [2, 3]);
    assert!(matches!(meshes[0].request(2, vec![], None), Err(Error::Departed(2))));
    assert!(!roster.all_peers_left());
    meshes.truncate(1);
    assert!(roster.all_peers_left());
}

#[test]
fn set_up_mistakes_are_named() {
    let id = UniqueId::new().unwrap();
    let first = Mesh::join(id, 1, 4, Duration::from_millis(20)).unwrap();
    assert!(matches!(Mesh::join(id, 1, 4, PATIENT), Err(Error::RankTaken(1))));
    assert!(matches!(first.exchange(&(), None), Err(Error::Timeout { missing, .. }) if missing == [0, 2, 3]));

    let id = UniqueId::new().unwrap();
    for error in on_each(2, |rank| Mesh::join(id, rank, 2 + rank, PATIENT).unwrap().exchange(&(), None).unwrap_err()) {
        assert!(matches!(error, Error::SizeDisagreement { .. }), "{error}");
    }
}

#[test]
fn a_rank_that_leaves_ends_the_exchange() {
    let mut meshes = connected(2);
    meshes.pop();
    assert!(matches!(meshes[0].exchange(&(), None), Err(Error::Departed(1))));
}
