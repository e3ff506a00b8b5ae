//! Reads a file, which may be damaged, cut short or still growing.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::clock::Line;
use crate::format::{
    EVENTS, EXTENSION, Event, MAGIC, MOST_EVENTS, MOST_RANKS, PROCESS, ProcessInfo, ProcessWords, RANK, RankInfo,
    RankWords, VERSION, Word, Words,
};
use crate::storage;

const MOST_DESCRIPTION_BYTES: u64 = 64 << 10;
const MOST_CHUNKS: usize = 16 * MOST_RANKS;

/// What one process has recorded, but for its events.
pub struct Profile {
    pub path: PathBuf,
    pub info: ProcessInfo,
    pub ranks: Vec<Rank>,
    /// Whether its process was still running when it was read.
    pub is_live: bool,
    pub is_cut_short: bool,
    words: Vec<Word>,
    /// Where they are in the file, and how many.
    events: (u64, u64),
}

pub struct Rank {
    pub info: RankInfo,
    words: Vec<Word>,
}

/// In the order of their names.
pub fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
    paths.sort();
    Ok(paths)
}

fn damaged(what: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.into())
}

/// A FIFO would block.
fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

fn read_words(file: &File, at: u64, count: usize) -> io::Result<Vec<Word>> {
    let mut bytes = vec![[0; 8]; count];
    file.read_exact_at(bytes.as_flattened_mut(), at)?;
    Ok(bytes.into_iter().map(Word::from).collect())
}

struct Chunk {
    kind: u64,
    description_at: u64,
    description_bytes: u64,
    body_at: u64,
    end: u64,
}

impl Chunk {
    /// `None` if it does not end within `length`.
    fn at(file: &File, at: u64, length: u64) -> Option<Self> {
        let head = read_words(file, at, 3).ok()?;
        let (kind, description_at, description_bytes) = (head[0].get(), at + 24, head[1].get());
        let body_at = description_at.checked_add(description_bytes)?.checked_next_multiple_of(8)?;
        let end = body_at.checked_add(head[2].get().checked_mul(8)?).filter(|&end| end <= length)?;
        Some(Self { kind, description_at, description_bytes, body_at, end })
    }

    fn read<D: DeserializeOwned, T: Words>(&self, file: &File) -> io::Result<(D, Vec<Word>)> {
        let bad = || damaged(format!("it is damaged near byte {}", self.description_at));
        if self.description_bytes > MOST_DESCRIPTION_BYTES || self.end - self.body_at < size_of::<T>() as u64 {
            return Err(bad());
        }
        let mut description = vec![0; self.description_bytes as usize];
        file.read_exact_at(&mut description, self.description_at)?;
        Ok((postcard::from_bytes(&description).map_err(|_| bad())?, read_words(file, self.body_at, T::WORDS)?))
    }
}

/// Keeps a file from steering the terminal.
fn make_plain(text: &mut String) {
    *text = text.replace(char::is_control, "?");
}

impl Profile {
    pub fn read(path: &Path) -> io::Result<Self> {
        let (file, mut magic) = (open(path)?, [0; MAGIC.len()]);
        let (is_abandoned, length) = (storage::is_abandoned(&file), file.metadata()?.len());
        if length < 24 || file.read_exact_at(&mut magic, 0).is_err() || magic != MAGIC {
            return Err(damaged("it is not a profile of anyccl"));
        }
        let version = read_words(&file, 16, 1)?[0].get();
        if !(1..=VERSION).contains(&version) {
            return Err(damaged(format!("it has version {version} of the format, and this release reads {VERSION}")));
        }
        let first = Chunk::at(&file, 24, length).filter(|chunk| chunk.kind == PROCESS);
        let first = first.ok_or_else(|| damaged("it is cut short before it names its process"))?;
        let (mut info, words) = first.read::<ProcessInfo, ProcessWords>(&file)?;
        info.calls.iter_mut().chain(&mut info.steps).chain([&mut info.host, &mut info.program]).for_each(make_plain);
        let is_live = !is_abandoned && ProcessWords::view(&words)[0].has_ended.get() == 0;
        let path = path.to_owned();
        let mut profile = Self { path, info, ranks: Vec::new(), is_live, is_cut_short: false, words, events: (0, 0) };
        profile.read_chunks(&file, first.end, length)?;
        Ok(profile)
    }

    fn read_chunks(&mut self, file: &File, mut at: u64, length: u64) -> io::Result<()> {
        for _ in 0..MOST_CHUNKS {
            let Some(chunk) = Chunk::at(file, at, length) else {
                self.is_cut_short = at < length;
                return Ok(());
            };
            match chunk.kind {
                0 => return Ok(()),
                EVENTS => self.events = (chunk.body_at, (chunk.end - chunk.body_at) / size_of::<Event>() as u64),
                RANK if self.ranks.len() == MOST_RANKS => break,
                RANK => {
                    let (mut info, words) = chunk.read::<RankInfo, RankWords>(file)?;
                    if info.rank >= info.ranks {
                        return Err(damaged(format!("it has a rank {} of {}", info.rank, info.ranks)));
                    }
                    make_plain(&mut info.backend);
                    self.ranks.push(Rank { info, words });
                }
                _ => {}
            }
            at = chunk.end;
        }
        Err(damaged(format!("it has more than {MOST_RANKS} communicators or {MOST_CHUNKS} chunks")))
    }

    pub(crate) fn words(&self) -> &ProcessWords {
        &ProcessWords::view(&self.words)[0]
    }

    pub fn has_trace(&self) -> bool {
        self.events.1 > 0
    }

    pub(crate) fn for_each_event(&self, mut visit: impl FnMut(&Event)) -> io::Result<()> {
        const AT_A_TIME: usize = 1 << 14;
        let (file, (at, room)) = (open(&self.path)?, self.events);
        let count = room.min(self.words().events_taken.get()).min(MOST_EVENTS as u64) as usize;
        for first in (0..count).step_by(AT_A_TIME) {
            let (at, count) = (at + (first * size_of::<Event>()) as u64, AT_A_TIME.min(count - first));
            Event::view(&read_words(&file, at, count * Event::WORDS)?).iter().for_each(&mut visit);
        }
        Ok(())
    }

    /// From the process's ticks to its clock.
    pub(crate) fn ticks(&self) -> Option<Line> {
        self.words().ticks.line()
    }

    /// From the ticks of a rank's device to the process's clock.
    pub(crate) fn device_ticks(&self, rank: &Rank) -> Option<Line> {
        if rank.info.gpu.is_some() { rank.words().gpu_ticks.line() } else { self.ticks() }
    }

    pub(crate) fn communicators(&self) -> impl Iterator<Item = u128> {
        self.ranks.iter().map(|rank| rank.info.communicator)
    }
}

impl Rank {
    pub(crate) fn words(&self) -> &RankWords {
        &RankWords::view(&self.words)[0]
    }
}
