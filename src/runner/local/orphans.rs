//! Kills the processes of a script whose supervisor has died.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::runner::attempt_folder::{OUTPUTS, STARTED};
use crate::runner::script::OUTPUT_VARIABLE;
use crate::system::files::entries;

/// Kills what is left in the supervisor's session. A process that has moved to a session of its own was meant to live
/// on, and does.
///
/// Process ids get reused, so a process must also have a variable whose value only this attempt has.
pub(in crate::runner) fn kill(attempt_folder: &Path) {
    let marker = format!("{OUTPUT_VARIABLE}={}", attempt_folder.join(OUTPUTS).display());
    let session = fs::read_to_string(attempt_folder.join(STARTED)).unwrap_or_default();
    for entry in entries("/proc") {
        let process = entry.path();
        if let Some(group) = group_in_session(&process, session.trim())
            && has_variable(&process, &marker)
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Returns the group of a process, if the process is in this session.
fn group_in_session(process: &Path, session: &str) -> Option<Pid> {
    let stat = fs::read_to_string(process.join("stat")).ok()?;
    // After the name come the state, the parent, the group and the session.
    let (_, after_name) = stat.rsplit_once(')')?;
    let mut fields = after_name.split_whitespace().skip(2);
    let group = Pid::from_raw(fields.next()?.parse().ok()?)?;
    if fields.next()? == session { Some(group) } else { None }
}

fn has_variable(process: &Path, assignment: &str) -> bool {
    let Ok(environment) = fs::read(process.join("environ")) else { return false };
    environment.split(|byte| *byte == 0).any(|entry| entry == assignment.as_bytes())
}
