use anyccl_vgpu::{Dispatch, Kernels, Vendor, VirtualGpu};

#[test]
fn the_device_source_compiles_for_both_warp_sizes_and_dispatch_styles() {
    VirtualGpu::both().environment().unwrap();
}

#[test]
fn a_mutant_needs_text_to_replace() {
    let refusal = Kernels::mutant("kernels.cc", "no such text", "").unwrap_err();
    assert_eq!(refusal.to_string(), "kernels.cc does not contain `no such text`");
}

#[test]
fn a_mutant_is_what_gets_compiled() {
    let mutant = Kernels::mutant("base.h", "#pragma once", "#error mutated").unwrap();
    let gpu = VirtualGpu::new(Vendor::Cuda).dispatch(Dispatch::Switch).kernels(mutant);
    assert!(gpu.environment().unwrap_err().to_string().contains("#error mutated"));
}
