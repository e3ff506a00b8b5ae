//! Module loading, with images that have a target and symbols but no code.

use anyccl_vgpu::{Dispatch, Vendor, VirtualGpu};
use object::write::{Object, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, SymbolFlags, SymbolKind, SymbolScope};

use crate::api::{Api, LEGACY};
use crate::scenario::on;

const INVALID_IMAGE: u32 = 200;
const NO_BINARY_FOR_GPU: u32 = 209;
const NOT_FOUND: u32 = 500;

pub fn ptx(target: u32, kernels: &[&str]) -> Vec<u8> {
    let entries: String = kernels.iter().map(|name| format!(".visible .entry {name}(\n) {{}}\n")).collect();
    format!(".version 7.0\n.target sm_{target}\n{entries}\0").into()
}

fn elf(machine: u16, flags: u32, symbols: impl Iterator<Item = String>) -> Vec<u8> {
    let mut file = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    for name in symbols {
        let (kind, scope, section) = (SymbolKind::Data, SymbolScope::Dynamic, SymbolSection::Absolute);
        let (name, flags) = (name.into(), SymbolFlags::None);
        file.add_symbol(Symbol { name, value: 0, size: 0, kind, scope, weak: false, section, flags });
    }
    let mut bytes = file.write().unwrap();
    bytes[18..20].copy_from_slice(&machine.to_le_bytes());
    bytes[48..52].copy_from_slice(&flags.to_le_bytes());
    bytes
}

fn cubin(target: u32) -> Vec<u8> {
    elf(190, target, ["store".into()].into_iter())
}

pub fn hsaco(target: &str, kernels: &[&str]) -> Vec<u8> {
    elf(224, if target == "gfx942" { 0x4c } else { 0x41 }, kernels.iter().map(|name| format!("{name}.kd")))
}

/// The warp size of the code that runs, plus 1000 if it dispatches through a table.
fn describe(api: &Api, image: &[u8]) -> u64 {
    let (kernel, word) = (api.find(api.load_module(image).unwrap(), "describe").unwrap(), api.zeroed(8));
    api.launch(kernel, [1, 1], &[word], LEGACY).unwrap();
    api.read(word)
}

#[test]
fn an_image_must_fit_the_device() {
    on(Vendor::Cuda).with(|gpu| gpu.architecture("sm_86")).passes(|api| {
        assert!(api.load_module(&ptx(70, &[])).is_ok());
        assert_eq!(api.load_module(&ptx(90, &[])), Err(NO_BINARY_FOR_GPU));
        assert!(api.load_module(&cubin(80)).is_ok());
        assert_eq!(api.load_module(&cubin(70)), Err(NO_BINARY_FOR_GPU));
        assert_eq!(api.load_module(&cubin(89)), Err(NO_BINARY_FOR_GPU));
        assert_eq!(api.load_module(&hsaco("gfx942", &[])), Err(INVALID_IMAGE));
        assert_eq!(api.load_module(b"text\0"), Err(INVALID_IMAGE));
    });
    on(Vendor::Hip).passes(|api| {
        assert_eq!(api.load_module(&hsaco("gfx1100", &[])), Err(NO_BINARY_FOR_GPU));
        assert_eq!(api.load_module(&ptx(70, &[])), Err(INVALID_IMAGE));
    });
}

#[test]
fn a_kernel_must_be_in_the_image() {
    on(Vendor::Cuda).passes(|api| {
        assert_eq!(api.find(api.load_module(&ptx(90, &["store"])).unwrap(), "add"), Err(NOT_FOUND));
    });
}

#[test]
fn warp_size_follows_the_device_and_dispatch_the_image() {
    on(Vendor::Hip).passes(|api| {
        assert_eq!(describe(api, &hsaco("gfx942", &["describe"])), 64);
        assert_eq!(describe(api, &hsaco("gfx942", &["describe", "_ZN6anyccl10kFoldTableE"])), 1064);
    });
    on(Vendor::Hip).with(|gpu| gpu.architecture("gfx1100")).passes(|api| {
        assert_eq!(describe(api, &hsaco("gfx1100", &["describe"])), 32);
    });
    on(Vendor::Cuda).with(|gpu| gpu.dispatch(Dispatch::Indirect)).passes(|api| {
        assert_eq!(describe(api, &ptx(90, &["describe"])), 1032);
    });
}

#[test]
fn both_vendors_share_a_process_but_no_memory() {
    let both = |_| VirtualGpu::both().kernels(crate::scenario::kernels());
    on(Vendor::Cuda).with(both).violates("out of bounds", |cuda| {
        let hip = Api::load(Vendor::Hip);
        assert_eq!(describe(cuda, &ptx(90, &["describe"])), 32);
        assert_eq!(describe(&hip, &hsaco("gfx942", &["describe"])), 64);
        hip.run("store", 1, &[cuda.zeroed(8), 1]);
    });
}
