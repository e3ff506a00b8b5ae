//! Programs that nobody has thought about.

use std::collections::HashMap;
use std::path::PathBuf;
use std::{env, fs};

use anyccl_plans::Plan;
use anyccl_plans::compose::{Chunks, Composer, recompile};

use super::histories::Histories;
use super::round_trip;

/// A rank, a buffer (input, output or scratch) and an index.
type Place = (usize, usize, usize);

/// A program, and a model of what its buffers hold.
struct Trial {
    composer: Composer,
    in_place: bool,
    held: HashMap<Place, usize>,
    histories: Histories,
}

impl Trial {
    fn chunks(&self, (rank, buffer, index): Place, count: usize) -> Chunks<'_> {
        [Composer::input, Composer::output, Composer::scratch][buffer](&self.composer, rank, index..index + count)
    }

    fn key(&self, (rank, buffer, index): Place, at: usize) -> Place {
        (rank, if self.in_place && buffer == 1 { 0 } else { buffer }, index + at)
    }

    /// A copy of the only source, or a sum whose first source is the destination.
    fn apply(&mut self, sources: &[Place], to: Place, count: usize, channel: Option<usize>) -> Option<()> {
        let mut results = Vec::new();
        for at in 0..count {
            let mut values = Vec::new();
            for &source in sources {
                let value = *self.held.get(&self.key(source, at))?;
                values.push(if source.0 == to.0 { value } else { self.histories.moved(to.0, value) });
            }
            results.push((self.key(to, at), self.histories.sum(to.0, values)));
        }
        self.held.extend(results);
        let chunks = |&place: &Place| channel.into_iter().fold(self.chunks(place, count), Chunks::on);
        match sources {
            [source] => chunks(source).copy_to(chunks(&to)),
            _ => chunks(&to).reduce_from(sources[1..].iter().map(chunks)),
        };
        Some(())
    }
}

/// Returns whether the routes could be compared as well as the results.
fn trial(seed: u64) -> bool {
    let mut random = fastrand::Rng::with_seed(seed);
    let (ranks, chunks, in_place, instances) =
        (random.usize(2..6), random.usize(1..9), random.bool(), random.usize(1..5) / 4 + 1);
    let composer = Composer::custom("random", ranks, chunks, chunks).instances(instances);
    let composer = if in_place { composer.in_place() } else { composer };
    let mut trial = Trial { composer, in_place, held: HashMap::new(), histories: Histories::default() };
    for (rank, chunk) in (0..ranks).flat_map(|rank| (0..chunks).map(move |chunk| (rank, chunk))) {
        trial.held.insert((rank, 0, chunk), trial.histories.input(rank, chunk * instances));
    }
    let has_hints = random.bool();
    for _ in 0..random.usize(1..14) {
        // Relays, and the same thing on all ranks, are what leads to fusion and to deadlock.
        let (count, hops, copies) = (random.usize(1..=chunks), random.usize(1..6), [1, ranks][random.usize(..2)]);
        let channel = (has_hints && random.bool()).then(|| random.usize(..2));
        let place =
            |random: &mut fastrand::Rng| (random.usize(..ranks), random.usize(..3), random.usize(..=chunks - count));
        let mut from = place(&mut random);
        for _ in 0..hops {
            let (to, third) = (place(&mut random), place(&mut random));
            let sources = [vec![from], vec![from], vec![to, from], vec![to, from], vec![to, from, third]];
            let sources = random.choice(sources).unwrap();
            for copy in 0..copies {
                let turned = |&(rank, buffer, index): &Place| ((rank + copy) % ranks, buffer, index);
                trial.apply(&Vec::from_iter(sources.iter().map(turned)), turned(&to), count, channel);
            }
            from = to;
        }
    }
    let plan = round_trip(&trial.composer.compile().unwrap());
    let mut found = trial.histories.outputs(&plan.proof().dataflow);
    let again = trial.histories.outputs(&round_trip(&recompile(&plan).unwrap()).proof().dataflow);
    trial.histories.assert_same(&again, &found);
    found.iter_mut().for_each(|chunks| *chunks = chunks.iter().copied().step_by(instances).collect());
    let expected = |rank| (0..chunks).map(|chunk| trial.held.get(&trial.key((rank, 1, chunk), 0)).copied()).collect();
    trial.histories.assert_same(&found, &(0..ranks).map(expected).collect())
}

#[test]
fn random_programs_keep_their_dataflow_through_compiler_and_file() {
    const TRIALS: u64 = 300;
    let has_one_way = |&seed: &u64| std::panic::catch_unwind(|| trial(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
    assert!((0..TRIALS).filter(has_one_way).count() as u64 > TRIALS / 4);
}

#[test]
fn the_sound_plans_of_the_corpus_keep_their_dataflow_too() {
    let Some(folder) = env::var_os("ANYCCL_SHARED").map(|shared| PathBuf::from(shared).join("plans")) else { return };
    let Ok(index) = fs::read_to_string(folder.join("INDEX.tsv")) else { return };
    for file in index.lines().skip(1).filter_map(|row| row.split('\t').next()) {
        let Ok(plan) = Plan::load(folder.join(file)) else { continue };
        let again = round_trip(&recompile(&plan).unwrap_or_else(|flaw| panic!("{file}: {flaw}")));
        let mut histories = Histories::default();
        assert_eq!(histories.outputs(&again.proof().dataflow), histories.outputs(&plan.proof().dataflow), "{file}");
    }
}
