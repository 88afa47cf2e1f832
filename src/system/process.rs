//! Starts belay's own helper processes, and finds other programs.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Returns a command for this very program, even after an upgrade has replaced its file.
pub fn own_program() -> Command {
    let running = Path::new("/proc/self/exe");
    let program =
        if running.exists() { running.into() } else { std::env::current_exe().unwrap_or_else(|_| "belay".into()) };
    let mut command = Command::new(program);
    command.arg0("belay");
    command
}

/// Returns a command for one of the hidden subcommands, without the daemon's `BELAY_` variables.
pub fn own_command(subcommand: &str) -> Command {
    let mut command = own_program();
    command.arg(subcommand);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"BELAY_") {
            command.env_remove(name);
        }
    }
    command
}

/// Finds a program in the daemon's own PATH, so a pipeline that sets PATH does not lose its shell.
pub fn find_program(name: impl AsRef<Path>) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    std::env::split_paths(&path).map(|folder| folder.join(&name)).find(|file| file.is_absolute() && file.is_file())
}

/// Returns an id that changes each time the machine boots.
pub fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// Names this machine, or in Kubernetes this pod.
pub fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname");
    name.map_or("an unknown host".to_owned(), |name| name.trim().to_owned())
}
