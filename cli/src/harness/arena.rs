use anyccl::{Backend, Buffer, Communicator, Device};
use anyhow::{Context, Result};

const PAGE: usize = 4096;

/// Memory on a rank's device, aligned to at least 256 bytes.
pub enum Arena {
    Heap { bytes: Vec<u8>, start: usize },
    Library(Buffer<u8>),
}

impl Arena {
    pub fn new(communicator: &Communicator, size: usize, registered: bool) -> Result<Self> {
        if registered {
            Ok(Self::Library(communicator.buffer(size)?))
        } else {
            Self::plain(communicator.device(), size)
        }
    }

    pub fn plain(device: Device, size: usize) -> Result<Self> {
        Ok(match device.backend() {
            Backend::Cuda | Backend::Hip => Self::Library(Buffer::zeroed(device, size)?),
            Backend::Host => {
                let bytes = filled(size + PAGE, 0)?;
                Self::Heap { start: bytes.as_ptr().align_offset(PAGE), bytes }
            }
        })
    }

    pub fn address(&mut self) -> usize {
        match self {
            Self::Heap { bytes, start } => bytes.as_mut_ptr() as usize + *start,
            Self::Library(buffer) => buffer.address(),
        }
    }

    pub fn write(&mut self, at: usize, data: &[u8]) -> Result<()> {
        match self {
            Self::Heap { bytes, start } => bytes[*start + at..][..data.len()].copy_from_slice(data),
            Self::Library(buffer) => buffer.write(at, data)?,
        }
        Ok(())
    }

    pub fn read(&self, at: usize, size: usize) -> Result<Vec<u8>> {
        match self {
            Self::Heap { bytes, start } => Ok(bytes[start + at..][..size].to_vec()),
            Self::Library(buffer) => {
                let mut data = vec![0; size];
                buffer.read(at, &mut data)?;
                Ok(data)
            }
        }
    }
}

/// As `vec![byte; size]`, but a size that is too large is an error.
pub fn filled(size: usize, byte: u8) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size).with_context(|| format!("could not allocate {size} bytes"))?;
    bytes.resize(size, byte);
    Ok(bytes)
}
