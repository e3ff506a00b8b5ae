//! Ranks that are left behind, on real meshes. They have no heartbeats, so only the farewells can tell them.

use std::thread;

use super::{Attempt, Regrouping, Setback};
use crate::fuzz::{PATIENT, loopback};
use crate::{Mesh, Options, UniqueId};

fn side_by_side<T: Send, R: Send>(items: impl IntoIterator<Item = T>, body: impl Fn(T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| body(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn on_two_hosts(ranks: usize) -> Vec<Mesh> {
    let id = UniqueId::new(&loopback()).unwrap();
    let options = |rank: usize| Options { host: Some(format!("host {}", rank % 2)), ..loopback() };
    side_by_side(0..ranks, |rank| Mesh::join(id, rank, ranks, &options(rank), PATIENT, &|| false).unwrap())
}

/// Gives the members too.
fn regroup(mesh: &Mesh, members: Option<Vec<usize>>, gives_up: bool) -> Result<(Mesh, Vec<usize>), Setback> {
    let regrouping = Regrouping { members, options: &loopback(), timeout: PATIENT, give_up: &|| gives_up };
    mesh.regroup(regrouping, |Attempt { id, members, rank }, give_up| {
        let new = Mesh::join(id, rank, members.len(), &loopback(), PATIENT, give_up)?;
        let trail = new.trail();
        Ok::<_, crate::Error>(((new, members), trail))
    })
}

#[test]
fn a_rank_that_gave_up_does_not_go_on_alone() {
    for ranks in [2, 3, 9] {
        let mut meshes = on_two_hosts(ranks);
        let quitter = meshes.remove(0);
        assert_eq!(regroup(&quitter, None, true).err(), Some(Setback::GivenUp));
        let rest = side_by_side(meshes, |mesh| regroup(&mesh, None, false).unwrap());
        assert!(rest.iter().all(|(_, members)| members.iter().copied().eq(1..ranks)));
        assert_eq!(regroup(&quitter, None, false).err(), Some(Setback::Excluded));
    }
}

#[test]
fn ranks_that_were_named_do_not_go_on_alone() {
    for (ranks, kept) in [(2, 1), (3, 2), (12, 2)] {
        let mut named = on_two_hosts(ranks);
        let members: Vec<_> = (ranks - kept..ranks).collect();
        let rest = named.split_off(ranks - kept);
        let _rest = side_by_side(rest, |mesh| regroup(&mesh, Some(members.clone()), false).unwrap());
        for outcome in side_by_side(&named, |mesh| regroup(mesh, None, false).err()) {
            assert!(matches!(outcome, Some(Setback::Excluded | Setback::Outnumbered { .. })), "{outcome:?}");
        }
    }
}

#[test]
fn the_last_rank_goes_on_if_the_others_have_no_successor() {
    let last = on_two_hosts(3).pop().unwrap();
    assert_eq!(regroup(&last, None, false).unwrap().1, [2]);
}
