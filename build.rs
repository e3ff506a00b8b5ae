//! Refuses features that could have no effect. `kernels-hip` refuses those that contradict an architecture.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if cfg!(feature = "wave32") && !cfg!(feature = "hip") {
        println!("cargo::error=the feature `wave32` selects AMD GPUs with warps of 32 threads, so it needs `hip`");
    }
    if cfg!(feature = "indirect-call") && !cfg!(any(feature = "cuda", feature = "hip")) {
        println!("cargo::error=the feature `indirect-call` changes GPU kernels, so it needs `cuda` or `hip`");
    }
}
