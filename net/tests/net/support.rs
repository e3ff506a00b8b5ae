use std::fs::{self, File};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyccl_net::{Handler, Mesh, Options, Result, Socket, UniqueId};

pub const PATIENT: Duration = Duration::from_secs(60);
pub const BRIEF: Duration = Duration::from_millis(700);

pub fn loopback() -> Options {
    Options { interfaces: Some("=lo".parse().unwrap()), secret: Some("a test's secret".into()), ..Options::default() }
}

/// Ranks of different hosts talk over TCP.
pub fn on_host(host: usize) -> Options {
    Options { host: Some(format!("host {host}")), ..loopback() }
}

pub fn new_id() -> UniqueId {
    UniqueId::new(&loopback()).unwrap()
}

pub fn join(id: UniqueId, rank: usize, ranks: usize, options: &Options, timeout: Duration) -> Result<Mesh> {
    Mesh::join(id, rank, ranks, options, timeout, &|| false)
}

pub fn on_each<T: Send>(ranks: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..ranks).map(|rank| scope.spawn(move || work(rank))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Ranks are dealt to the hosts in turn.
pub fn connected(ranks: usize, hosts: usize) -> Vec<Mesh> {
    let id = new_id();
    on_each(ranks, |rank| join(id, rank, ranks, &on_host(rank % hosts), PATIENT).unwrap())
}

/// Answers with the caller's rank, body and file.
struct Echo(mpsc::Sender<usize>);

impl Handler for Echo {
    fn departed(&self, peer: usize) {
        let _ = self.0.send(peer);
    }

    fn request(&self, peer: usize, body: &[u8], file: Option<OwnedFd>) -> (Vec<u8>, Option<OwnedFd>) {
        assert_ne!(body, b"panic");
        ([&[peer as u8], body].concat(), file)
    }
}

/// Gives the departures that it hears of.
pub fn serve_echo(mesh: &Mesh) -> mpsc::Receiver<usize> {
    let (sender, departures) = mpsc::channel();
    mesh.serve(Arc::new(Echo(sender)));
    departures
}

/// Sorted.
pub fn hear(departures: &mpsc::Receiver<usize>, count: usize) -> Vec<usize> {
    let mut heard: Vec<_> = (0..count).map(|_| departures.recv_timeout(PATIENT).unwrap()).collect();
    heard.sort_unstable();
    heard
}

pub fn stream(socket: Socket) -> TcpStream {
    let stream = TcpStream::from(socket.as_fd().try_clone_to_owned().unwrap());
    stream.set_nonblocking(false).unwrap();
    stream.set_read_timeout(Some(PATIENT)).unwrap();
    stream
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENT, "never true: {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

pub fn threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

/// The arguments with which this program runs just the current test.
pub fn this_test() -> Vec<String> {
    let program = env::current_exe().unwrap().to_str().unwrap().into();
    vec![program, "--exact".into(), thread::current().name().unwrap().into(), "--nocapture".into()]
}

/// Runs `body` in a process with a home and a network namespace of its own, in which loopback is up.
pub fn isolated(body: impl FnOnce()) {
    const MARK: &str = "ANYCCL_TEST_ISOLATED";
    if env::var_os(MARK).is_some() {
        run("ip link set lo up");
        return body();
    }
    let home = tempfile::tempdir().unwrap();
    let mut log = tempfile::tempfile().unwrap();
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net"]).args(this_test()).env(MARK, "1").env("HOME", home.path());
    let status = command.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap()).status().unwrap();
    std::io::Seek::rewind(&mut log).unwrap();
    let log = std::io::read_to_string::<File>(log).unwrap();
    assert!(status.success() && log.contains("1 passed"), "in a network namespace, which needs iproute2:\n{log}");
}

/// In the calling thread's network namespace.
pub fn run(script: &str) {
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap());
    assert!(Command::new("sh").args(["-ec", script]).env("PATH", path).status().unwrap().success(), "{script}");
}

/// For many ranks in one process.
pub fn allow_many_descriptors() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let raised = rustix::process::Rlimit { current: limit.maximum, ..limit };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, raised).unwrap();
}
