fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // It is never unloaded, since its threads may still run.
    println!("cargo::rustc-link-arg=-Wl,-soname,libnccl.so.2,-z,nodelete");
}
