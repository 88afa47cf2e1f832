//! Runs a fetch in a child process: both ends of the pipe.
//!
//! A process of its own can be ended along with its ssh or git helper when a remote hangs, and gives back the memory
//! that a fetch takes. The request is one line of JSON on standard input, and the answer is JSON on standard output.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_current_process_group, kill_process_group};

use super::fetch::{FetchRequest, Fetched, fetch};
use super::fetch_error::{FailedFetch, FetchError};
use super::mirror::pack_files;
use crate::system::process;

/// A fetch is ended once it has gone this long without receiving anything.
pub(super) const LONGEST_SILENCE: Duration = Duration::from_secs(120);
const LARGEST_OUTPUT: u64 = 256 << 20;

type Answer = Result<Fetched, FetchError>;

/// Does the whole work of the child process: reads a request, fetches, and answers.
pub fn fetch_for_parent() -> io::Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let request: FetchRequest = serde_json::from_str(&line)?;
    // Standard input ends when the daemon does. The fetch and its helpers must not outlive the daemon.
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        kill_current_process_group(Signal::KILL)
    });
    let answer: Answer = fetch(&request);
    Ok(serde_json::to_writer(io::stdout(), &answer)?)
}

/// Starts the child process, and waits for its answer. By the time this returns, the child and its helpers are gone.
pub(super) fn fetch_in_child(request: &FetchRequest) -> Result<Fetched, FailedFetch> {
    let _ = std::fs::remove_file(request.ssh_log());
    let mut child = spawn(request).map_err(|error| FetchError::Start { cause: error.to_string() })?;
    // This pipe stays open until the end, because the child kills itself when it closes.
    let mut stdin = child.stdin.take();
    if let Some(stdin) = &mut stdin {
        let _ = writeln!(stdin, "{}", serde_json::json!(request));
    }
    let stdout = read_in_background(child.stdout.take());
    let stderr = read_in_background(child.stderr.take());

    let output = wait_while_packs_grow(&stdout, &request.folder);
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    let _ = child.wait();

    let output = output.ok_or(FetchError::Silence)?;
    let answer: Answer = serde_json::from_str(&output).unwrap_or(Err(FetchError::EndedEarly));
    answer.map_err(|error| {
        let from_ssh = std::fs::read_to_string(request.ssh_log()).unwrap_or_default();
        let from_child = stderr.recv_timeout(Duration::from_secs(1)).unwrap_or_default();
        FailedFetch { error, stderr: from_ssh + &from_child }
    })
}

/// Starts `belay fetch` in a process group of its own, so that one signal ends it along with its helpers.
fn spawn(request: &FetchRequest) -> io::Result<Child> {
    let mut command = process::own_command("fetch");
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.env("GIT_TERMINAL_PROMPT", "0");
    if let Some(config) = write_safe_directory_config(request)? {
        command.env("GIT_CONFIG_GLOBAL", config);
    }
    command.spawn()
}

/// Returns a channel that gets all of a pipe's text once the pipe closes.
fn read_in_background(pipe: Option<impl Read + Send + 'static>) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    let _ = std::thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        if let Some(pipe) = pipe {
            let _ = pipe.take(LARGEST_OUTPUT).read_to_end(&mut bytes);
        }
        sender.send(String::from_utf8_lossy(&bytes).into_owned())
    });
    receiver
}

/// Waits for the child's output. Gives up when the mirror's packs have kept their size for [`LONGEST_SILENCE`].
fn wait_while_packs_grow(output: &Receiver<String>, mirror: &Path) -> Option<String> {
    let mut last_size = size_of_packs(mirror);
    loop {
        match output.recv_timeout(LONGEST_SILENCE) {
            Ok(output) => return Some(output),
            Err(RecvTimeoutError::Disconnected) => return None,
            Err(RecvTimeoutError::Timeout) => {
                let size = size_of_packs(mirror);
                if size == last_size {
                    return None;
                }
                last_size = size;
            }
        }
    }
}

fn size_of_packs(mirror: &Path) -> u64 {
    pack_files(mirror).iter().filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
}

/// Git refuses to serve a repository that another user owns. For a local repository, this writes a configuration that
/// lets Git serve that one repository, and returns its path. Only this fetch reads it.
fn write_safe_directory_config(request: &FetchRequest) -> io::Result<Option<PathBuf>> {
    let path = Path::new(request.url.strip_prefix("file://").unwrap_or(&request.url));
    if !path.is_absolute() {
        return Ok(None);
    }
    let file = request.folder.with_extension("gitconfig");
    std::fs::write(&file, safe_directory_config(path))?;
    Ok(Some(file))
}

/// Returns the text of a configuration under which Git serves a repository whoever owns it.
pub(super) fn safe_directory_config(path: &Path) -> String {
    let Ok(repository) = path.canonicalize() else { return String::new() };
    let root = quote_config_value(&repository);
    let git_dir = quote_config_value(&repository.join(".git"));
    format!("[safe]\ndirectory = {root}\ndirectory = {git_dir}\n")
}

fn quote_config_value(path: &Path) -> String {
    let escaped = path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("\"{escaped}\"")
}
