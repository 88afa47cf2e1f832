//! A daemon with its state folder and its scripts, which are lost together.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

/// What becomes of the scripts that are running when the daemon is killed.
#[derive(Clone, Copy, PartialEq)]
pub enum Scripts {
    /// As on a machine that has lost its power.
    AreKilled,
    /// As on another host. No daemon hears of their results.
    RunToTheirEnd,
}

pub struct Machine {
    daemon: Daemon,
    state: PathBuf,
}

impl Machine {
    /// Starts a daemon on an empty state folder, and does not wait for it. Its scripts have `number` as `$DAEMON`.
    pub fn start(sandbox: &Sandbox, number: u64) -> Self {
        fs::create_dir(sandbox.path("state")).unwrap();
        let state = sandbox.path("state").canonicalize().unwrap();
        let mut command = sandbox.command(BELAY);
        command.current_dir(&state).env("DAEMON", number.to_string()).args(["serve", "--poll", "1s"]);
        let paths =
            [("--repo", "repo"), ("--record", "record.git"), ("--age-key", "age.key"), ("--clock-file", "clock")];
        for (flag, path) in paths {
            command.arg(flag).arg(sandbox.path(path));
        }
        Self { daemon: sandbox.spawn(&mut command), state }
    }

    /// Kills the daemon, and deletes its state folder. A push that has reached the record may still be accepted later.
    pub fn lose(mut self, scripts: Scripts) {
        assert_eq!(self.daemon.child.try_wait().unwrap(), None, "the daemon has exited");
        drop(self.daemon);
        wait_until("the machine's processes to end", || {
            let processes = processes_in(&self.state);
            if scripts == Scripts::AreKilled {
                for process in &processes {
                    let _ = kill_process(*process, Signal::KILL);
                }
            }
            processes.is_empty()
        });
        fs::remove_dir_all(self.state).unwrap();
    }
}

/// Lists the processes whose working folder is within `folder`. All that the daemon starts has one there, apart from the
/// Git that receives a push.
fn processes_in(folder: &Path) -> Vec<Pid> {
    let mut processes = Vec::new();
    for entry in fs::read_dir("/proc").unwrap().flatten() {
        let Ok(id) = entry.file_name().to_string_lossy().parse() else { continue };
        if fs::read_link(entry.path().join("cwd")).is_ok_and(|working_folder| working_folder.starts_with(folder)) {
            processes.extend(Pid::from_raw(id));
        }
    }
    processes
}
