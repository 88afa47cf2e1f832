//! Running as process 1 of a container.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;

use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/// Tells the daemon that belay's own init started it.
const UNDER_INIT: &str = "BELAY_UNDER_INIT";

/// Runs the daemon as a child, passes signals on to it, and reaps every orphan. Returns its exit code.
///
/// Reaping in the daemon itself would steal the exit statuses of the children that it waits for.
pub fn run_as_init() -> io::Result<u8> {
    let mut signals = signal_hook::iterator::Signals::new([SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT])?;
    let mut command = crate::system::process::own_program();
    // In a group of its own, so that a terminal's Ctrl-C reaches it once, through us.
    command.process_group(0);
    let daemon = Pid::from_child(&command.args(std::env::args_os().skip(1)).env(UNDER_INIT, "1").spawn()?);
    for signal in signals.forever() {
        if signal != SIGCHLD
            && let Some(signal) = Signal::from_named_raw(signal)
        {
            let _ = process::kill_process(daemon, signal);
        }
        while let Ok(Some((child, status))) = process::wait(WaitOptions::NOHANG) {
            if child == daemon {
                // As in a shell, death by a signal is 128 plus its number.
                let by_signal = status.terminating_signal().map(|signal| 128 + signal);
                return Ok(status.exit_status().or(by_signal).unwrap_or(1) as u8);
            }
        }
    }
    Ok(1)
}

/// Tells whether the daemon is a container's main program, so that scripts die when it exits.
pub fn in_container() -> bool {
    let has_container_marker = ["/.dockerenv", "/run/.containerenv"].iter().any(|file| Path::new(file).exists())
        || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    std::env::var_os(UNDER_INIT).is_some() || has_container_marker && process::getppid().is_none_or(Pid::is_init)
}
