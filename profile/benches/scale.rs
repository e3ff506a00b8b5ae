//! Time and memory of reading profiles, of the usual size and of ten times that. A linear reader has equal figures.

use std::io;
use std::time::Instant;

use anyccl_fuzz::peak_of;
use anyccl_profile::clock::ticks;
use anyccl_profile::format::RankInfo;
use anyccl_profile::{DeviceCall, Names, ProcessLog, Profile, Span, Summary, Timeline, files_in};

struct Shape {
    jobs: u32,
    processes: u32,
    communicators: u32,
    calls: u64,
}

const USUAL: Shape = Shape { jobs: 1, processes: 16, communicators: 4, calls: 4096 };

fn record(folder: &std::path::Path, shape: &Shape) -> io::Result<()> {
    for (job, rank) in (0..shape.jobs).flat_map(|job| (0..shape.processes).map(move |rank| (job, rank))) {
        let names = Names { calls: vec!["all_reduce".into()], steps: Vec::new() };
        let events = shape.communicators as usize * shape.calls as usize;
        let process: &ProcessLog = Box::leak(ProcessLog::create(folder, names, events)?.into());
        for communicator in (0..shape.communicators).map(|number| u128::from(job) << 32 | u128::from(number)) {
            let info = RankInfo { communicator, rank, ranks: shape.processes, backend: "host".into(), gpu: None };
            let log = process.add_rank(&info).ok_or(io::ErrorKind::StorageFull)?;
            for number in 0..shape.calls {
                let span = Span { name: 0, start: ticks(), end: ticks(), bytes: number, root: 0 };
                log.note_device_call(&span, DeviceCall::Collective { number, needs_all: true });
            }
        }
        process.end(false);
    }
    Ok(())
}

fn main() -> io::Result<()> {
    println!("{:<20} {:>22} {:>22}", "", "summary, for a rank", "timeline, for an event");
    for (name, shape) in [
        ("usual", USUAL),
        ("10 x jobs", Shape { jobs: 10, ..USUAL }),
        ("10 x processes", Shape { processes: 10 * USUAL.processes, ..USUAL }),
        ("10 x communicators", Shape { communicators: 10 * USUAL.communicators, ..USUAL }),
        ("10 x calls", Shape { calls: 10 * USUAL.calls, ..USUAL }),
    ] {
        let folder = tempfile::tempdir()?;
        record(folder.path(), &shape)?;
        let (files, ranks) = (files_in(folder.path())?, f64::from(shape.jobs * shape.processes * shape.communicators));
        let read = || Vec::from_iter(files.iter().map(|file| Profile::read(file).unwrap()));
        let measure = |units: f64, pass: &dyn Fn()| {
            let start = Instant::now();
            let bytes = peak_of(pass) as f64 / units;
            format!("{:>8.3} us {bytes:>8.1} B", start.elapsed().as_secs_f64() * 1e6 / units)
        };
        let (summary, profiles) = (measure(ranks, &|| drop(Summary::of(&read()).to_string())), read());
        let slices = || {
            let timeline = Timeline::new(&profiles);
            profiles.iter().for_each(|profile| drop(timeline.slices(profile).unwrap()));
        };
        println!("{name:<20} {summary} {}", measure(ranks * shape.calls as f64, &slices));
    }
    Ok(())
}
