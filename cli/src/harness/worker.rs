//! The process that holds one or more ranks of a job.

use std::io::{self, Write};
use std::{process, thread};

use anyccl::{Backend, UniqueId};
use anyhow::Result;

use super::crew::Crew;
use super::job::{Assignment, Job, Message, Task};
use super::{case, loss, plan, race, startup, timing};
use crate::cpus;

pub fn run() -> Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let Assignment { job, ranks, id } = serde_json::from_str(&line)?;
    let id = UniqueId::from_bytes(&id)?;
    thread::spawn(end_with_launcher);

    let run_or_exit = |ranks: &[usize]| {
        if let Err(error) = run_crew(&job, id, ranks) {
            // The other threads may be waiting for these ranks to join.
            let _ = send(&Message::Failed(format!("{error:#}")));
            process::exit(1);
        }
    };
    let (on_cpus, on_gpus): (Vec<_>, Vec<_>) = ranks.partition(|&rank| job.team.backends.of(rank) == Backend::Host);
    thread::scope(|scope| {
        for rank in on_cpus {
            scope.spawn(move || run_or_exit(&[rank]));
        }
        // Ranks that share a GPU must be launched in one group.
        if !on_gpus.is_empty() {
            run_or_exit(&on_gpus);
        }
    });
    Ok(())
}

/// Standard input closes however the launcher ends.
fn end_with_launcher() {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    // Not `exit`, whose handlers in a GPU driver may wait for kernels.
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
}

fn run_crew(Job { team, task }: &Job, id: UniqueId, ranks: &[usize]) -> Result<()> {
    if team.bound && team.backends.of(ranks[0]) == Backend::Host {
        cpus::bind(ranks[0], team.ranks)?;
    }
    let report = |findings: Vec<_>| findings.into_iter().try_for_each(|finding| send(&Message::Found(finding)));
    match task {
        Task::Check(batches) => case::perform(&Crew::join(team, id, ranks)?, batches, report),
        Task::Time(timings) => timing::perform(&Crew::join(team, id, ranks)?, timings, report),
        Task::Plan(file, heats) => plan::perform(&Crew::join(team, id, ranks)?, file, heats, report),
        Task::Race { trials, terms } => race::perform(&Crew::join(team, id, ranks)?, trials, *terms, report),
        Task::Start(trials) => report(startup::measure(team, id, ranks, trials)?),
        Task::Shrink => loss::measure(team, id, ranks[0], report),
    }
}

fn send(message: &Message) -> Result<()> {
    // In one write, since the log shares the pipe.
    Ok(io::stdout().write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}
