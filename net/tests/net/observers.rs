//! Bulletins, whispers, questions, and how departures are told apart.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyccl_net::status::{self, Visitor};
use anyccl_net::{Departure, Error, Limits, Mesh, Observer, UniqueId};
use parking_lot::Mutex;
use rustix::process::Signal;

use crate::processes::Child;
use crate::support::*;

const LIMIT: Duration = Duration::from_millis(800);

#[derive(Default)]
struct Notebook {
    bulletins: Mutex<BTreeMap<usize, Vec<u8>>>,
    whispers: Mutex<Vec<u8>>,
}

impl Observer for Notebook {
    fn news(&self, rank: usize, _: Option<Departure>, bulletin: &[u8]) {
        self.bulletins.lock().insert(rank, bulletin.into());
    }

    fn whisper(&self, body: &[u8]) {
        self.whispers.lock().extend(body);
    }

    fn answer(&self, peer: usize, question: &[u8]) -> Vec<u8> {
        [&[peer as u8], question].concat()
    }

    fn visit(&self, visitor: Visitor) {
        visitor.answer("well");
    }

    fn last_words(&self) -> Vec<u8> {
        b"bye".into()
    }
}

fn observe(mesh: &Mesh) -> Arc<Notebook> {
    let notebook = Arc::<Notebook>::default();
    mesh.observe(notebook.clone());
    notebook
}

fn all_read(notebooks: &[Arc<Notebook>], rank: usize, words: &[u8]) {
    let has_read = |notebook: &Arc<Notebook>| notebook.bulletins.lock().get(&rank).is_some_and(|read| read == words);
    eventually("all have the bulletin", || notebooks.iter().all(has_read));
}

fn all_hear(meshes: &[Mesh], rank: usize, departure: Departure) {
    eventually(&format!("{departure:?}"), || meshes.iter().all(|mesh| mesh.departure(rank) == Some(departure)));
}

fn join_with_heartbeats(id: UniqueId, rank: usize, ranks: usize, host: usize) -> Mesh {
    Mesh::join(id, rank, ranks, &on_host(host), Limits { wait: PATIENT, heartbeat: Some(LIMIT) }, &|| false).unwrap()
}

#[test]
fn ranks_that_have_withdrawn_still_pass_on_the_news() {
    let mut meshes = connected(30, 3);
    meshes.iter().for_each(|mesh| mesh.withdraw());
    (0..=9).for_each(|version| meshes[7].post(vec![version]));
    let mut notebooks: Vec<_> = meshes.iter().map(observe).collect();
    all_read(&notebooks, 7, &[9]);
    assert_eq!(meshes[3].question(20, &[5], PATIENT, &|| false).unwrap(), [3, 5]);
    meshes[4].whisper(vec![1]);
    eventually("a neighbour hears", || notebooks.iter().any(|notebook| *notebook.whispers.lock() == [1]));

    drop((meshes.remove(0), notebooks.remove(0)));
    all_read(&notebooks, 0, b"bye");
    all_hear(&meshes, 0, Departure::Left);
}

#[test]
fn an_exit_is_told_from_a_kill_and_from_a_freeze() {
    isolated(|| {
        let id = new_id();
        let join = |rank| join_with_heartbeats(id, rank, 9, rank % 2);
        let meet = |mesh: Mesh| mesh.exchange(&()).map(|_| mesh).unwrap();
        let exiting = Child::fork(|| {
            let _mesh = meet(join(6));
            std::process::exit(0)
        });
        let [killed, frozen] = [7, 8].map(|rank| Child::fork(|| meet(join(rank))));
        let meshes = on_each(6, |rank| meet(join(rank)));
        all_hear(&meshes, 6, Departure::Left);
        drop((exiting, killed));
        all_hear(&meshes, 7, Departure::Died);
        frozen.signal(Signal::STOP);
        assert!(matches!(meshes[0].request(8, vec![], None), Err(Error::Silent { rank: 8, limit: LIMIT })));
        all_hear(&meshes, 8, Departure::Silent(LIMIT));

        // Its links have ended, for which it must not blame the others.
        frozen.signal(Signal::CONT);
        thread::sleep(LIMIT / 4);
        assert!(meshes.iter().all(|mesh| (0..6).all(|rank| mesh.departure(rank).is_none())));
    });
}

#[test]
fn hosts_that_are_cut_off_give_each_other_up() {
    isolated(|| {
        let id = new_id();
        let meshes = on_each(2, |rank| join_with_heartbeats(id, rank, 2, rank));
        run("ip link set lo down");
        let errors = on_each(2, |rank| meshes[rank].exchange(&()).unwrap_err());
        assert!(matches!(errors[..], [Error::Silent { rank: 1, .. }, Error::Silent { rank: 0, .. }]), "{errors:?}");
    });
}

#[test]
fn a_job_that_is_stopped_as_a_whole_carries_on() {
    isolated(|| {
        let id = new_id();
        let job = Child::fork(|| on_each(4, |rank| join_with_heartbeats(id, rank, 5, rank)));
        let onlooker = join(id, 4, 5, &on_host(4), PATIENT).unwrap();
        job.signal(Signal::STOP);
        thread::sleep(2 * LIMIT);
        job.signal(Signal::CONT);
        thread::sleep(LIMIT + LIMIT / 4);
        assert!((0..5).all(|rank| onlooker.departure(rank).is_none()));
    });
}

#[test]
fn a_visitor_gets_one_answer_for_each_communicator() {
    isolated(|| {
        let meshes = [connected(3, 1), connected(2, 2)];
        meshes.iter().flatten().for_each(|mesh| drop(observe(mesh)));
        assert_eq!(status::ask(std::process::id(), PATIENT).unwrap(), ["well"; 2]);
        drop(meshes);
        assert!(status::ask(std::process::id(), PATIENT).unwrap().is_empty());
    });
}
