//! The `anyccl` command, built here because Cargo gives tests only their own package's programs.

fn main() -> std::process::ExitCode {
    anyccl_cli::main()
}
