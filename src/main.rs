fn main() -> std::process::ExitCode {
    hestia::run()
}
