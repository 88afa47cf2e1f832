//! Keeps the output of a script that has secrets out of the cluster's log.
//!
//! A container's own log is not masked, and log collectors copy it to wherever the cluster keeps logs. So such a script
//! writes to a pipe, which the keeper empties into a file of the pod, and belay reads that file through `exec`. With a
//! plain file in place of the pipe, `echo > /dev/stderr` would truncate the log.

use std::io;

use super::manifests::KEEPER;
use super::transfer::COLLECTED;
use crate::runner::attempt_folder::MASKED;
use crate::runner::script::{ReadyScript, STEP_FOLDER};
use crate::system::cluster::{self, Address, Api};
use crate::system::progress::Fallible;
use crate::system::secrets::Masker;

const PIPE: &str = "/belay/pipe";
const FILE: &str = "/belay/log";
/// It exists once all of the script's output is in [`FILE`].
const COMPLETE: &str = "/belay/log-complete";

/// The most that is read at once.
pub(super) const CHUNK_BYTES: usize = 8 << 20;
/// How much of its start the pod keeps of a log, in the blocks of `ulimit -f`, so that no script fills its node's disk.
const HEAD_BLOCKS: usize = (64 << 20) / 512;
/// How much of its end the pod keeps of a longer log.
const TAIL_BYTES: usize = 8 << 20;

/// The command that starts a script's own with its output going to the pipe.
pub(super) struct Redirect(Vec<String>);

impl Redirect {
    /// Returns `None` if the script has no secrets, or if its image is not known to have a program that can redirect.
    ///
    /// Finding that out can take building a masker, so call this once for each pod.
    pub fn for_script(ready: &ReadyScript) -> Option<Self> {
        if ready.script.text.is_empty() || !has_secrets(ready) {
            return None;
        }
        let program = *ready.script.interpreter.first()?;
        let mut command = vec![program.to_owned(), "-c".to_owned()];
        match program {
            "sh" | "bash" => {
                command.push(format!(r#"exec >{PIPE} 2>&1; exec "$@""#));
                command.push("belay".to_owned());
            }
            "python3" => command.push(python_redirect()),
            _ => return None,
        }
        Some(Self(command))
    }

    pub fn command(&self) -> Vec<String> {
        self.0.clone()
    }
}

/// Goes by what the pod is given. Logs hide more than that, such as the daemon's own credentials.
fn has_secrets(ready: &ReadyScript) -> bool {
    // One of the secret files is the script itself.
    if ready.has_masked_outputs || ready.secret_files.len() > 1 {
        return true;
    }
    let Ok(masker) = Masker::new(&ready.output_rules.hidden) else { return true };
    ready.script.env.values().chain([&ready.script.text]).any(|text| masker.finds_secret_in(text))
}

fn python_redirect() -> String {
    let lines = [
        "import os, sys",
        &format!("pipe = os.open('{PIPE}', os.O_WRONLY)"),
        "os.dup2(pipe, 1)",
        "os.dup2(pipe, 2)",
        "os.execvp(sys.argv[1], sys.argv[1:])",
    ];
    lines.join("\n")
}

/// Returns what the loader runs first.
pub(super) fn loader_script() -> String {
    format!("mkfifo -m 666 {PIPE} || exit 1;")
}

/// Returns what the keeper runs in the background. `cat` is ended by the limit on the file's size, and `tail` takes over.
pub(super) fn keeper_script() -> String {
    let copy = format!("(ulimit -c 0; ulimit -f {HEAD_BLOCKS}; exec cat); tail -c {TAIL_BYTES}");
    format!("{{ {{ {copy}; }} <{PIPE} >>{FILE}; : >{COMPLETE}; }} &")
}

/// Returns what the keeper does on SIGTERM. Unless belay has collected the step's results, the pod is being evicted. The
/// keeper then stays for the whole grace period, so that belay gets the script's last lines.
pub(super) fn keeper_ending() -> String {
    format!("until [ -e {STEP_FOLDER}/{COLLECTED} ]; do sleep 0.1; done; exit")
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
