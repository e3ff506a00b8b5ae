//! Reads the PTX, cubin or hsaco that an application loads. Its code is never run.

use std::ffi::CStr;
use std::slice;

use object::elf::{EM_AMDGPU, FileHeader64};
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSymbol};

use crate::config::{Config, Vendor};
use crate::error::{Error, Result, require};

const EM_CUDA: u16 = 190;
/// The low byte of an hsaco's ELF flags.
const AMD_MACHINES: [(&str, u32); 5] =
    [("gfx908", 0x30), ("gfx90a", 0x3f), ("gfx942", 0x4c), ("gfx950", 0x4f), ("gfx1100", 0x41)];
const DISPATCH_TABLE: &str = "kFoldTable";

pub struct Image {
    pub kernels: Vec<String>,
    pub has_dispatch_table: bool,
}

impl Image {
    /// # Safety
    /// `image` points to a whole ELF file or to a C string.
    pub unsafe fn read(image: *const u8, config: &Config) -> Result<Self> {
        require(!image.is_null(), Error::InvalidValue)?;
        // SAFETY: an ELF file has a zero byte in its header.
        let text = unsafe { CStr::from_ptr(image.cast()) };
        if !text.to_bytes().starts_with(b"\x7fELF") {
            require(config.vendor == Vendor::Cuda, Error::InvalidImage)?;
            return Self::from_ptx(text.to_str().map_err(|_| Error::InvalidImage)?, config);
        }
        // SAFETY: the file starts with its header.
        let header = unsafe { image.cast::<FileHeader64<LittleEndian>>().read_unaligned() };
        let end = |offset, count: u16, size: u16| offset as usize + usize::from(count) * usize::from(size);
        let e = LittleEndian;
        let sections = end(header.e_shoff(e), header.e_shnum(e), header.e_shentsize(e));
        let segments = end(header.e_phoff(e), header.e_phnum(e), header.e_phentsize(e));
        // SAFETY: both tables lie within the file, and linkers put one of them last.
        Self::from_elf(unsafe { slice::from_raw_parts(image, sections.max(segments)) }, config)
    }

    fn from_ptx(text: &str, config: &Config) -> Result<Self> {
        let operands = |directive: &'static str| {
            let words = text.split(|c: char| c.is_whitespace() || c == '(' || c == ',').filter(|word| !word.is_empty());
            words.clone().zip(words.skip(1)).filter_map(move |(word, next)| (word == directive).then_some(next))
        };
        let target = operands(".target").next().and_then(|target| target.strip_prefix("sm_")?.parse::<u32>().ok());
        require(operands(".version").next().is_some(), Error::InvalidImage)?;
        require(target.ok_or(Error::InvalidImage)? <= config.compute_capability(), Error::NoBinaryForGpu)?;
        let kernels = operands(".entry").map(str::to_owned).collect();
        Ok(Self { kernels, has_dispatch_table: text.contains(DISPATCH_TABLE) })
    }

    fn from_elf(bytes: &[u8], config: &Config) -> Result<Self> {
        let file = ElfFile64::<LittleEndian>::parse(bytes).map_err(|_| Error::InvalidImage)?;
        let header = file.elf_header();
        let flags = header.e_flags(LittleEndian);
        let (fits, kernel_suffix) = match (config.vendor, header.e_machine(LittleEndian)) {
            (Vendor::Cuda, EM_CUDA) => {
                let target = if header.e_ident.abi_version >= 8 { flags >> 8 } else { flags } & 0xff;
                let device = config.compute_capability();
                (target / 10 == device / 10 && target <= device, "")
            }
            (Vendor::Hip, EM_AMDGPU) => (AMD_MACHINES.contains(&(&config.architecture, flags & 0xff)), ".kd"),
            _ => return Err(Error::InvalidImage),
        };
        require(fits, Error::NoBinaryForGpu)?;
        let names = || file.symbols().chain(file.dynamic_symbols()).filter_map(|symbol| symbol.name().ok());
        Ok(Self {
            kernels: names().filter_map(|name| name.strip_suffix(kernel_suffix)).map(str::to_owned).collect(),
            has_dispatch_table: names().any(|name| name.contains(DISPATCH_TABLE)),
        })
    }
}
