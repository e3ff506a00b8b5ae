fn main() -> std::process::ExitCode {
    anyccl_cli::main()
}
