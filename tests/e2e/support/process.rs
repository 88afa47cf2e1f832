//! The processes that tests start.

use std::fs;
use std::process::{Child, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};

use super::wait_for;

/// A background process: belay's daemon, a delegate, or another server. Dropping it is `kill -9`, so tests stage a
/// crash with `drop(daemon)`.
pub struct Daemon {
    pub child: Child,
}

impl Daemon {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Reads a number from `/proc/PID/status`, such as `Threads`, or `VmRSS` in KiB.
    pub fn status_of(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
        value.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// Waits until the process exits by itself.
    pub fn exit(mut self) -> ExitStatus {
        wait_for("the daemon to exit", || self.child.try_wait().unwrap())
    }

    /// Sends SIGTERM, and asserts that the process exits with code 0.
    pub fn stop(self) {
        self.signal(Signal::TERM);
        assert!(self.exit().success());
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Tells whether a process is running. A zombie counts as dead.
pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Sends a signal to a process whose id a script has written down.
pub fn kill(pid: &str, signal: Signal) {
    let pid = Pid::from_raw(pid.trim().parse().unwrap()).unwrap();
    kill_process(pid, signal).unwrap();
}
