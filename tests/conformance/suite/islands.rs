//! Ranks, on the CPU unless said otherwise, in communicators of several islands, which reach each other over loopback.

use anyccl::{Backend, Buffer, Communicator, DataType, Device, Error, Operation};
use anyccl_cli::harness::{Batch, Launch, Team};
use anyccl_cli::reference::{Alignment, Collective, Operator, Trial};
use anyhow::{Context, Result};
use itertools::{Itertools, iproduct};

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu]:
    every_collective_and_algorithm,
    every_layout,
    every_root,
    ranks_as_processes,
    many_tiles,
    averages_and_factors,
    all_ranks_get_the_same_bits,
    reproducible_sums_keep_rank_order,
    one_thread_drives_all_ranks,
    splits_within_and_across_islands,
    a_sender_leaves_at_once,
    an_abort_reaches_every_rank,
    a_mismatch_reaches_every_rank,
    hundreds_of_ranks,
    bench_judges_its_results,
);
run_on!([cpu, gpus]: a_peer_is_killed);

const TRANSPORTS: [&str; 2] = ["socket", "libfabric:tcp"];
/// Islands of three, two and one, interleaved.
const UNEQUAL: &[usize] = &[0, 1, 0, 2, 1, 0];

fn team(transport: &str, hosts: &[usize]) -> Team {
    Team { hosts: hosts.to_vec(), config: over(transport), ..Team::threads(Backend::Host, hosts.len()) }
}

fn ranks(transport: &str, hosts: &[usize]) -> Result<Vec<Communicator>> {
    let ranks = on_hosts(&hosts.iter().map(|&host| (Device::HOST, host)).collect_vec(), &over(transport))?;
    assert_eq!(ranks[0].islands().all().len(), hosts.iter().unique().count());
    Ok(ranks)
}

/// With the library's own choice, and with each algorithm forced.
fn passes_in_every_way(team: Team, batches: &[Batch]) -> Result<()> {
    passes(team.clone(), batches)?;
    passes_with_every_algorithm(&team, batches)
}

fn every_collective_and_algorithm(_: Platform) -> Result<()> {
    let misaligned = of_counts(DataType::F16, &[2503]).map(|trial| Trial { alignment: Alignment::Byte, ..trial });
    let batches = [
        Launch::Eager.of(of_counts(DataType::F32, &[0, 1, 7001])),
        Launch::Group.of(misaligned.flat_map(in_place_and_not)),
    ];
    passes_in_every_way(team("socket", UNEQUAL), &batches)?;
    passes_in_every_way(team("libfabric:tcp", &[0, 1, 0]), &batches)
}

fn every_layout(_: Platform) -> Result<()> {
    let batches = [Launch::Eager.of(of_counts(DataType::I32, &[1, 301, 9001]))];
    for hosts in [&[0, 1][..], &[0, 0, 1, 1], &[0, 1, 1, 1, 1], &[0, 1, 2, 0, 1, 2], &[0, 1, 2, 3, 4, 5, 6, 7, 8, 8, 9]]
    {
        passes(team("socket", hosts), &batches)?;
    }
    let mut unshared = Team::threads(Backend::Host, 3);
    unshared.config.network.shm_disabled = true;
    passes(unshared, &batches)
}

fn every_root(_: Platform) -> Result<()> {
    let rooted = Collective::ALL.iter().filter(|&&it| it.has_root() || it == Collective::SendRecv);
    let trial = |(&collective, root)| Trial { root, ..Trial::new(collective, 307, DataType::U32) };
    passes_in_every_way(team("socket", UNEQUAL), &[Launch::Eager.of(iproduct!(rooted, 0..UNEQUAL.len()).map(trial))])
}

fn ranks_as_processes(_: Platform) -> Result<()> {
    let batches = [Launch::Eager.of(of_counts(DataType::F32, &[1, 40_009]))];
    TRANSPORTS.iter().try_for_each(|it| passes(Team { ranks_per_process: 1, ..team(it, &[0, 1, 1]) }, &batches))
}

/// The FIFOs are as small as they can be.
fn many_tiles(_: Platform) -> Result<()> {
    let batches = of_counts(DataType::F64, &[50_021]).map(|trial| Launch::Eager.of([trial])).collect_vec();
    let mut small = team("socket", &[0, 1, 0, 2]);
    small.config.fifo_bytes = Some(1);
    passes_in_every_way(small, &batches)?;
    let huge = [Collective::AllReduce, Collective::SendRecv].map(|it| Trial::new(it, 1_200_007, DataType::F64));
    TRANSPORTS.iter().try_for_each(|it| passes(team(it, &[0, 1]), &[Launch::Eager.of(huge)]))
}

fn averages_and_factors(_: Platform) -> Result<()> {
    let types = [DataType::I32, DataType::Bf16, DataType::F32];
    let trials =
        iproduct!(reducing(), types, Operator::ALL, [35, 9001]).map(|(collective, data_type, &operator, count)| {
            Trial { operator, ..Trial::new(collective, count, data_type) }
        });
    passes_in_every_way(team("socket", &[0, 1, 0]), &[Launch::Eager.of(trials)])
}

fn all_ranks_get_the_same_bits(_: Platform) -> Result<()> {
    let batches = [Launch::Eager.of(sums(DataType::Bf16, &[3, 20_011, 150_001]).map(any_values))];
    passes_in_every_way(team("socket", UNEQUAL), &batches)
}

fn reproducible_sums_keep_rank_order(_: Platform) -> Result<()> {
    let mut team = team("socket", UNEQUAL);
    team.config.reproducible = true;
    passes(team, &[Launch::Eager.of(of_counts(DataType::Bf16, &[3, 40_009]).map(any_values))])
}

fn one_thread_drives_all_ranks(_: Platform) -> Result<()> {
    TRANSPORTS.iter().try_for_each(|transport| {
        let ranks = ranks(transport, &[0, 1, 0, 2])?;
        run_together(iproduct!(&ranks, of_counts(DataType::I32, &[2, 30_011])))
    })
}

fn splits_within_and_across_islands(_: Platform) -> Result<()> {
    on_each(&ranks("socket", &[0, 0, 1, 1])?, |parent| {
        for (colour, islands) in [(parent.rank() / 2, 1), (parent.rank() % 2, 2), (0, 2)] {
            let child = parent.split(Some(colour as u32), -(parent.rank() as i64), None)?.context("it has a colour")?;
            assert_eq!(child.islands().all().len(), islands);
            run_together(iproduct!([parent, &child], of_counts(DataType::I32, &[301])))?;
        }
        Ok(())
    })
}

/// What it has sent still arrives, though the receiver starts late.
fn a_sender_leaves_at_once(_: Platform) -> Result<()> {
    for (transport, count, sender) in iproduct!(TRANSPORTS, [1, 400_000], 0..2) {
        let outcomes = side_by_side(ranks(transport, &[0, 1])?, |rank| {
            let mut buffer = filled(&rank, rank.rank() as i32, count)?;
            if rank.rank() == sender {
                return Ok(rank.run(Operation::send(&buffer, 1 - sender))?);
            }
            let_others_wait();
            rank.run(Operation::recv(&mut buffer, sender))?;
            assert_all(&buffer, sender as i32);
            let outcome = rank.run(Operation::recv(&mut buffer, sender));
            assert!(matches!(outcome, Err(Error::PeerDeparted { .. })), "{outcome:?}");
            anyhow::Ok(())
        });
        outcomes
            .into_iter()
            .collect::<Result<()>>()
            .with_context(|| format!("{count} from {sender} by {transport}"))?;
    }
    Ok(())
}

fn an_abort_reaches_every_rank(_: Platform) -> Result<()> {
    for (transport, has_called) in iproduct!(TRANSPORTS, [false, true]) {
        let ranks = ranks(transport, &[0, 1, 0, 1, 2])?;
        if has_called {
            assert_usable(&ranks)?;
        }
        let call = |rank: &Communicator| rank.run(sum(&mut filled(rank, 1, 100).unwrap()));
        for outcome in while_waiting(|| side_by_side(&ranks[1..], call), || ranks[0].abort()) {
            assert!(matches!(outcome, Err(Error::PeerAborted { rank: 0 })), "{outcome:?}");
        }
    }
    Ok(())
}

fn a_mismatch_reaches_every_rank(_: Platform) -> Result<()> {
    for (transport, odd_count, odd_rank) in iproduct!(TRANSPORTS, [101, 200_000], [1, 2]) {
        let call = |rank: &Communicator| {
            rank.run(sum(&mut Buffer::zeroed(Device::HOST, if rank.rank() == odd_rank { odd_count } else { 100 })?))
        };
        let outcomes = side_by_side(&ranks(transport, &[0, 1, 0])?, call);
        assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Mismatch { .. }))), "{outcomes:?}");
    }
    Ok(())
}

fn a_peer_is_killed(platform: Platform) -> Result<()> {
    let mut config = over("socket");
    config.fifo_bytes = (!platform.is_cpu()).then_some(48 << 10);
    let (rank, peer) = with_peer_process_as(|rank| Ok((platform.device(rank), on_host(config.clone(), rank))))?;
    let mut buffer: Buffer<i32> = rank.buffer(50_000)?;
    rank.run(sum(&mut buffer))?;
    let outcome = while_waiting(|| (0..).try_for_each(|_: u64| rank.run(sum(&mut buffer))), || drop(peer));
    assert!(matches!(outcome, Err(Error::PeerDied { rank: 1 })), "{outcome:?}");
    Ok(())
}

/// On 32 machines, and on one, which has more than an island holds.
fn hundreds_of_ranks(_: Platform) -> Result<()> {
    [8, 256].into_iter().try_for_each(|ranks_per_host| {
        let hosts = (0..256).map(|rank| rank / ranks_per_host).collect_vec();
        let team = Team { ranks_per_process: 8, ..team("socket", &hosts) };
        passes(team, &[Launch::Eager.of(sums(DataType::I32, &[67]))])
    })
}

fn bench_judges_its_results(_: Platform) -> Result<()> {
    let table = output(&mut anyccl("bench all_reduce --ranks 3 --hosts 0,1,0 -b 8 -e 1M -f 64 -n 1 -d bf16 -o all"))?;
    assert!(table.contains("Out of bounds values : 0 OK"), "{table}");
    Ok(())
}
