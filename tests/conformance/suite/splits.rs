//! Communicators made from others.

use anyccl::{Algorithm, Communicator, DataType, Operation, Protocol};
use anyhow::{Context, Result};

use crate::platform::{Child, Platform};
use crate::support::*;

run_on!([cpu, gpus]:
    colours_and_keys_seat_the_ranks,
    a_child_splits_and_outlives_its_parent,
    a_child_inherits_the_configuration,
    a_child_works_alongside_its_parent,
    across_processes,
);

/// What each rank of `communicator` gives as its `name`, in rank order.
fn roll_call(communicator: &Communicator, name: usize) -> Result<Vec<i32>> {
    let mut names = filled(communicator, name as i32, communicator.ranks())?;
    communicator.run(Operation::all_gather_in_place(&mut names))?;
    assert_eq!(names.to_vec()?[communicator.rank()], name as i32);
    Ok(names.to_vec()?)
}

fn child(parent: &Communicator, colour: usize, key: i64) -> Result<Communicator> {
    parent.split(Some(colour as u32), key, None)?.context("a rank with a colour gets a communicator")
}

fn colours_and_keys_seat_the_ranks(platform: Platform) -> Result<()> {
    /// For each rank of the parent: its colour, its key, and the members of its child.
    type Split = [(Option<u32>, i64, &'static [i32]); 4];
    const SPLITS: [Split; 4] = [
        [(Some(7), 0, &[0, 2]), (Some(0), 5, &[3, 1]), (Some(7), 0, &[0, 2]), (Some(0), -5, &[3, 1])],
        [(Some(1), i64::MAX, &[2, 3, 0]), (None, 0, &[]), (Some(1), i64::MIN, &[2, 3, 0]), (Some(1), 0, &[2, 3, 0])],
        [(Some(u32::MAX), 0, &[0]), (None, 0, &[]), (None, 0, &[]), (Some(0), 9, &[3])],
        [(None, 0, &[]); 4],
    ];
    on_each(&communicators(platform, 4, &loopback())?, |parent| {
        for (colour, key, members) in SPLITS.map(|split| split[parent.rank()]) {
            let child = parent.split(colour, key, None)?;
            assert_eq!(child.map_or(Ok(Vec::new()), |child| roll_call(&child, parent.rank()))?, members);
        }
        Ok(())
    })
}

fn a_child_splits_and_outlives_its_parent(platform: Platform) -> Result<()> {
    let outcomes = side_by_side(communicators(platform, 4, &loopback())?, |parent| {
        let name = parent.rank();
        let reversed = child(&parent, 0, -(name as i64))?;
        drop(parent);
        let half = child(&reversed, reversed.rank() / 2, 0)?;
        drop(reversed);
        assert_eq!(half.device(), platform.device(name));
        assert_eq!(roll_call(&half, name)?, if name < 2 { [1, 0] } else { [3, 2] });
        Ok(())
    });
    outcomes.into_iter().collect()
}

fn a_child_inherits_the_configuration(platform: Platform) -> Result<()> {
    let (mut inherited, mut given) = (loopback(), loopback());
    (inherited.algorithms, inherited.reproducible) = (Algorithm::Ring.into(), true);
    given.protocols = Protocol::Ll128.into();
    on_each(&pair(platform, &inherited)?, |parent| {
        assert_eq!(child(parent, 0, 0)?.config(), &inherited);
        assert_eq!(parent.split(Some(0), 0, Some(&given))?.unwrap().config(), &given);
        Ok(())
    })
}

fn a_child_works_alongside_its_parent(platform: Platform) -> Result<()> {
    on_each(&communicators(platform, 4, &loopback())?, |parent| {
        let (row, column) = (child(parent, parent.rank() / 2, 0)?, child(parent, parent.rank() % 2, 0)?);
        let mut all = [parent, &row, &column];
        all.rotate_left(parent.rank() % 3);
        let trials = of_counts(DataType::I32, &[301]);
        run_together(all.into_iter().flat_map(|communicator| trials.clone().map(move |trial| (communicator, trial))))
    })
}

fn across_processes(platform: Platform) -> Result<()> {
    let (parent, peer) = with_peer_process(platform)?;
    let swapped = child(&parent, 0, -(parent.rank() as i64))?;
    assert_eq!(roll_call(&swapped, parent.rank())?, [1, 0]);
    assert_eq!(roll_call(&parent, parent.rank())?, [0, 1]);
    peer.map_or(Ok(()), Child::passes)
}
