//! Keeps the output of a script that has secrets out of the cluster's log.
//!
//! A container's own log is not masked, and log collectors copy it to wherever the cluster keeps logs. So such a script
//! writes to a pipe, which the keeper empties into a file of the pod, and belay reads that file through `exec`. With a
//! plain file in place of the pipe, `echo > /dev/stderr` would truncate the log.

use std::io;

use super::manifests::KEEPER;
use crate::runner::attempt_folder::MASKED;
use crate::runner::script::{ReadyScript, STEP_FOLDER};
use crate::system::cluster::{self, Address, Api};
use crate::system::progress::Fallible;

const PIPE: &str = "/belay/pipe";
const FILE: &str = "/belay/log";
/// It exists once all of the script's output is in [`FILE`].
const COMPLETE: &str = "/belay/log-complete";

/// The most that is read at once.
pub(super) const CHUNK_BYTES: usize = 8 << 20;

/// Returns the command that starts the script's own with its output going to the pipe.
///
/// Returns `None` if the script has no secrets, or if its image is not known to have a program that can do that. The
/// command also keeps a reading end open, so that a script which tidies up after the keeper has gone gets no SIGPIPE.
pub(super) fn redirecting_command(ready: &ReadyScript) -> Option<Vec<String>> {
    let has_secrets = ready.has_masked_outputs || !ready.output_rules.hidden.is_empty();
    if !has_secrets || ready.script.text.is_empty() {
        return None;
    }
    let program = *ready.script.interpreter.first()?;
    let mut command = vec![program.to_owned(), "-c".to_owned()];
    match program {
        "sh" | "bash" => {
            command.push(format!(r#"exec >{PIPE} 2>&1 9<{PIPE}; exec "$@""#));
            command.push("belay".to_owned());
        }
        "python3" => command.push(python_redirect(PIPE)),
        _ => return None,
    }
    Some(command)
}

fn python_redirect(pipe: &str) -> String {
    let lines = [
        "import os, sys",
        &format!("pipe = os.open('{pipe}', os.O_WRONLY)"),
        "os.dup2(pipe, 1)",
        "os.dup2(pipe, 2)",
        &format!("os.set_inheritable(os.open('{pipe}', os.O_RDONLY), True)"),
        "os.execvp(sys.argv[1], sys.argv[1:])",
    ];
    lines.join("\n")
}

/// Returns what the loader runs first.
pub(super) fn loader_script() -> String {
    format!("mkfifo -m 666 {PIPE};")
}

/// Returns what the keeper runs first. It keeps the first 64 MiB and the last 8, so that no script fills its node's disk.
pub(super) fn keeper_script() -> String {
    let copy = "(ulimit -c 0; ulimit -f 131072; exec cat); tail -c 8388608";
    format!("{{ {{ {copy}; }} <{PIPE} >>{FILE}; : >{COMPLETE}; }} &")
}

/// Returns up to [`CHUNK_BYTES`] of the log. For a script that has ended, it first gives the keeper time to catch up.
pub(super) fn read(api: &Api, pod: &Address, offset: u64, has_ended: bool) -> Fallible<Vec<u8>> {
    let mut script = String::new();
    if has_ended {
        script += &format!("n=0; until [ -e {COMPLETE} ] || [ $n = 50 ]; do sleep 0.1; n=$((n + 1)); done; ");
    }
    script += &format!("tail -c +{} {FILE} | head -c {CHUNK_BYTES}", offset + 1);
    let mut bytes = Vec::new();
    cluster::exec(api, pod, KEEPER, &script, io::empty(), &mut bytes)?;
    Ok(bytes)
}

/// Tells whether the script has published a masked output by now.
pub(super) fn has_masked_output(api: &Api, pod: &Address) -> Fallible<bool> {
    let mut answer = Vec::new();
    let script = format!("[ ! -s {STEP_FOLDER}/{MASKED} ] || echo yes");
    cluster::exec(api, pod, KEEPER, &script, io::empty(), &mut answer)?;
    Ok(!answer.is_empty())
}
