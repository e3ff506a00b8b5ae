//! A contradictory choice of features is a build error that says so.

use xshell::{Shell, cmd};

fn refusal(features: &str) -> String {
    let (shell, cargo) = (Shell::new().unwrap(), env!("CARGO"));
    let output = cmd!(shell, "{cargo} check --package=anyccl --features={features}").ignore_status().output().unwrap();
    assert!(!output.status.success(), "{features} was accepted");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn wave32_contradicts_an_architecture_with_wider_warps() {
    assert!(refusal("wave32,gfx942").contains("the features `wave32` and `gfx942` contradict"));
}

#[test]
fn wave32_needs_hip() {
    assert!(refusal("wave32").contains("so it needs `hip`"));
}

#[test]
fn indirect_call_needs_a_gpu_backend() {
    assert!(refusal("indirect-call").contains("so it needs `cuda` or `hip`"));
}
