fn main() -> std::process::ExitCode {
    belay::main()
}
