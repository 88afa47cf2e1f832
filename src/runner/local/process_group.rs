//! Waits for a script, and makes sure that no process of its group outlives it.

use std::io;
use std::process::{Child, ExitStatus};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::runner::script::TIME_TO_EXIT;

const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// How long `setsid server &` on a script's last line has to leave the group.
const TIME_TO_DETACH: Duration = Duration::from_millis(500);

pub(super) struct Exit {
    pub status: io::Result<ExitStatus>,
    /// Whether the script was sent a signal, after which its status says nothing.
    pub was_stopped: bool,
}

/// Waits for the script, and then for its whole group. Once `should_stop` holds, the group is sent SIGTERM, and later
/// SIGKILL.
pub(super) fn wait(mut child: Child, should_stop: impl Fn() -> bool) -> Exit {
    let group = Pid::from_child(&child);
    let (sender, exits) = mpsc::channel();
    std::thread::spawn(move || sender.send(child.wait()));

    let mut stopped_at: Option<Instant> = None;
    let status = loop {
        if let Ok(status) = exits.recv_timeout(STOP_CHECK_INTERVAL) {
            break status;
        }
        if let Some(stopped_at) = stopped_at {
            if stopped_at.elapsed() > TIME_TO_EXIT {
                let _ = process::kill_process_group(group, Signal::KILL);
            }
        } else if should_stop() {
            stopped_at = Some(Instant::now());
            let _ = process::kill_process_group(group, Signal::TERM);
        }
    };

    let was_stopped = stopped_at.is_some();
    let time_to_detach = if was_stopped { Duration::ZERO } else { TIME_TO_DETACH };
    end_remaining(group, time_to_detach);
    Exit { status, was_stopped }
}

fn end_remaining(group: Pid, time_to_detach: Duration) {
    let escalation = [(time_to_detach, Signal::TERM), (TIME_TO_EXIT, Signal::KILL), (TIME_TO_EXIT, Signal::KILL)];
    for (timeout, signal) in escalation {
        if wait_until_empty(group, timeout) {
            return;
        }
        let _ = process::kill_process_group(group, signal);
    }
}

/// Returns false if the group still has a process after `timeout`.
fn wait_until_empty(group: Pid, timeout: Duration) -> bool {
    let start = Instant::now();
    loop {
        // A process that has exited stays in its group until it is reaped.
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
        if process::test_kill_process_group(group).is_err() {
            return true;
        }
        if start.elapsed() >= timeout {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
