//! A file that grows by mapped chunks.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;

use crate::format::{EXTENSION, MAGIC, VERSION, Words};

pub struct Storage {
    pub path: PathBuf,
    file: File,
    bytes: u64,
}

/// Some `T`s in the file.
pub struct Mapped<T>(MmapRaw, PhantomData<T>);

impl<T: Words> Deref for Mapped<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is aligned to a word, lives as long as this, and is accessed only atomically.
        T::view(unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) })
    }
}

impl Storage {
    /// The file is locked for as long as this process lives.
    pub fn create(folder: &Path, stem: &str) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let path = path::absolute(folder)?.join(format!("{stem}.{EXTENSION}"));
        let mut storage = Self { file: File::create_new(&path)?, path, bytes: 0 };
        // Some cluster file systems have no locks. A killed process then seems to live on.
        let _ = fcntl_lock(&storage.file, FlockOperation::NonBlockingLockExclusive);
        storage.extend(&[&MAGIC[..], &VERSION.to_le_bytes()].concat(), 0).inspect_err(|_| storage.discard())?;
        Ok(storage)
    }

    /// Shows other machines what has been written. Closing a network file does that too.
    pub fn flush(&self) {
        let _ = self.file.sync_data();
    }

    pub fn discard(&self) {
        let _ = fs::remove_file(&self.path);
    }

    /// A chunk whose body is `count` zeroed `T`s.
    pub fn append<T: Words>(&mut self, kind: u64, description: &impl Serialize, count: usize) -> io::Result<Mapped<T>> {
        let description = postcard::to_stdvec(description).map_err(io::Error::other)?;
        let (start, body) = (self.bytes, count * size_of::<T>());
        let mut head = [kind, description.len() as u64, body as u64 / 8].map(u64::to_le_bytes).concat();
        head.extend(description);
        head.resize(head.len().next_multiple_of(8), 0);
        let mapped = self.extend(&head, body as u64).and_then(|()| {
            let map = MmapOptions::new().offset(self.bytes - body as u64).len(body).map_raw(&self.file)?;
            Ok(Mapped(map, PhantomData))
        });
        mapped.inspect_err(|_| {
            self.bytes = start;
            let _ = self.file.set_len(start);
        })
    }

    /// Takes the disk's blocks now, since a store to a mapped hole on a full disk raises SIGBUS.
    fn extend(&mut self, head: &[u8], zeros: u64) -> io::Result<()> {
        let bytes = head.len() as u64 + zeros;
        // To pass this limit raises a signal too.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| self.bytes + bytes > limit) {
            return Err(ErrorKind::FileTooLarge.into());
        }
        // SAFETY: the descriptor is open.
        let allocate = || match unsafe { libc::posix_fallocate(self.file.as_raw_fd(), self.bytes as _, bytes as _) } {
            0 => Ok(()),
            error => Err(Errno::from_raw_os_error(error)),
        };
        rustix::io::retry_on_intr(allocate)?;
        self.file.write_all_at(head, self.bytes)?;
        self.bytes += bytes;
        Ok(())
    }
}

/// Whether the process that wrote it has certainly gone. Closing a file frees this process's own lock on it.
pub fn is_abandoned(file: &File) -> bool {
    fcntl_lock(file, FlockOperation::NonBlockingLockShared).is_ok()
}
