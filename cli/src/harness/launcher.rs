//! Starts a job's workers, gathers their findings, and ends them all when one fails or time is up.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyccl::UniqueId;
use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::Process;
use super::job::{Assignment, Finding, Job, Message};

/// The first worker to end may only have noticed another's failure, so the others get this long to speak.
const LAST_WORDS: Duration = Duration::from_millis(500);

pub struct Launcher {
    /// An `anyccl` command.
    pub program: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
    /// For each job.
    pub time_limit: Option<Duration>,
}

pub enum Event {
    /// Every rank's finding on the next batch or timing.
    Findings(Vec<Finding>),
    /// A line that a worker or its driver printed.
    Log(String),
}

/// A worker's number, and its next line unless it has ended.
type Heard = (usize, Option<String>);

struct Worker {
    process: Process,
    name: String,
    has_explained: bool,
}

impl Launcher {
    pub(crate) fn of_this_program(time_limit: Option<Duration>) -> Result<Self> {
        Ok(Self { program: std::env::current_exe()?, environment: Vec::new(), time_limit })
    }

    pub(crate) fn run(&self, job: &Job, on_event: impl FnMut(Event) -> Result<()>) -> Result<()> {
        let (id, (sender, receiver)) = (UniqueId::local()?, mpsc::channel());
        let start = |(number, ranks)| self.start(job, id, ranks, number, sender.clone());
        let mut workers: Vec<_> = job.team.ranks_by_process().enumerate().map(start).try_collect()?;
        drop(sender);
        self.supervise(&mut workers, job.team.ranks, &receiver, on_event)
    }

    fn start(&self, job: &Job, id: UniqueId, ranks: Range<usize>, number: usize, to: Sender<Heard>) -> Result<Worker> {
        let mut command = Command::new(&self.program);
        command.arg("worker").envs(self.environment.iter().cloned());
        let mut process = Process::spawn(command, move |line| drop(to.send((number, line))))?;
        let name = match ranks.len() {
            1 => format!("rank {}", ranks.start),
            _ => format!("ranks {} to {}", ranks.start, ranks.end - 1),
        };
        let assignment = serde_json::to_string(&Assignment { job: job.clone(), ranks, id: id.to_bytes().into() })?;
        // If the worker has ended already, its status tells more than this error.
        let _ = process.tell((assignment + "\n").as_bytes());
        Ok(Worker { process, name, has_explained: false })
    }

    fn supervise(
        &self,
        workers: &mut [Worker],
        ranks: usize,
        heard: &Receiver<Heard>,
        mut on_event: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let mut deadline = self.time_limit.map(|limit| Instant::now() + limit);
        let (mut pending, mut failures) = (vec![VecDeque::new(); ranks], Vec::new());
        loop {
            let patience = deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            let (worker, line) = match heard.recv_timeout(patience) {
                Ok((number, line)) => (&mut workers[number], line),
                Err(RecvTimeoutError::Timeout) if failures.is_empty() => {
                    bail!("timed out after {:?}", self.time_limit.unwrap_or_default())
                }
                Err(_) => break,
            };
            match line.map(|line| serde_json::from_str(&line).map_err(|_| line)) {
                Some(Ok(Message::Found(finding))) => {
                    pending[finding.rank].push_back(finding);
                    if pending.iter().all(|queue| !queue.is_empty()) {
                        on_event(Event::Findings(pending.iter_mut().filter_map(VecDeque::pop_front).collect()))?;
                    }
                }
                Some(Ok(Message::Failed(error))) => {
                    worker.has_explained = true;
                    failures.push(format!("{}: {error}", worker.name));
                }
                Some(Err(line)) => on_event(Event::Log(line))?,
                None => {
                    let status = worker.process.wait()?;
                    if !status.success() && !worker.has_explained {
                        failures.insert(0, format!("the process of {} ended with {status}", worker.name));
                    }
                }
            }
            if !failures.is_empty() {
                deadline = deadline.into_iter().chain([Instant::now() + LAST_WORDS]).min();
            }
        }
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(())
    }
}
