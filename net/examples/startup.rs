//! Times the control plane on loopback, with a thread for each rank. Under a launcher, `startup launched` is one rank.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyccl_net::launcher::Placement;
use anyccl_net::{Handler, Mesh, Options, Result, UniqueId};

const TIMEOUT: Duration = Duration::from_secs(60);
const TRIALS: usize = 11;
const REQUESTS: u32 = 100;

struct Witness(mpsc::Sender<Instant>);

impl Handler for Witness {
    fn departed(&self, _: usize) {
        let _ = self.0.send(Instant::now());
    }

    fn request(&self, _: usize, body: &[u8], _: Option<OwnedFd>) -> (Vec<u8>, Option<OwnedFd>) {
        (body.to_vec(), None)
    }
}

fn on_host(host: usize) -> Options {
    Options { interfaces: Some("=lo".parse().unwrap()), host: Some(host.to_string()), ..Options::default() }
}

/// From a common start until the last has finished.
fn together<I: Send, T: Send>(inputs: Vec<I>, work: impl Fn(I) -> T + Sync) -> (Vec<T>, Duration) {
    let barrier = Barrier::new(inputs.len());
    let timed = |input| {
        barrier.wait();
        (Instant::now(), work(input), Instant::now())
    };
    let all: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = inputs.into_iter().map(|input| scope.spawn(|| timed(input))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let time = all.iter().map(|one| one.2).max().unwrap() - all.iter().map(|one| one.0).min().unwrap();
    (all.into_iter().map(|(_, output, _)| output).collect(), time)
}

fn trial(ranks: usize, hosts: usize) -> Result<[Duration; 4]> {
    let id = UniqueId::new(&on_host(0))?;
    let (meshes, start) = together((0..ranks).collect(), |rank| {
        let mesh = Mesh::join(id, rank, ranks, &on_host(rank % hosts), TIMEOUT, &|| false)?;
        (0..3).try_for_each(|_| mesh.exchange(&[rank as u64; 4]).map(drop)).map(|()| mesh)
    });
    let mut meshes = meshes.into_iter().collect::<Result<Vec<_>>>()?;
    let (sender, heard) = mpsc::channel();
    meshes.iter().for_each(|mesh| mesh.serve(Arc::new(Witness(sender.clone()))));

    let asked = Instant::now();
    (0..REQUESTS).try_for_each(|_| meshes[0].request(1, vec![0; 64], None).map(drop))?;
    let request = asked.elapsed() / REQUESTS;

    let left = Instant::now();
    meshes.swap_remove(0);
    let news = heard.iter().take(ranks - 1).max().unwrap() - left;
    Ok([start, request, news, together(meshes, drop).1])
}

fn launched() -> Result<()> {
    let (Placement { rank, ranks, local_rank, address }, options) = (Placement::from_env()?, on_host(0));
    let options = Options { host: std::env::var("NCCL_HOSTID").ok(), ..options };
    let mesh = Mesh::join(UniqueId::at(&address, &options)?, rank, ranks, &options, TIMEOUT, &|| false)?;
    let local_ranks = mesh.exchange(&local_rank)?;
    if rank == 0 {
        println!("{ranks} ranks have met at {address}; local ranks {local_ranks:?}");
    }
    Ok(())
}

fn main() -> Result<()> {
    if std::env::args().nth(1).is_some_and(|mode| mode == "launched") {
        return launched();
    }
    println!("ranks hosts  join + 3 exchanges     request  news of a departure    shutdown   (medians, ms)");
    for is_spread in [false, true] {
        for ranks in [8, 32, 64, 128, 256] {
            let hosts = if is_spread { ranks } else { 1 };
            let mut trials = (0..TRIALS).map(|_| trial(ranks, hosts)).collect::<Result<Vec<_>>>()?;
            let [start, request, news, end] = std::array::from_fn(|column| {
                trials.sort_by_key(|times| times[column]);
                trials[TRIALS / 2][column].as_secs_f64() * 1e3
            });
            println!("{ranks:5} {hosts:5} {start:19.1} {request:11.3} {news:20.1} {end:11.1}");
        }
    }
    Ok(())
}
