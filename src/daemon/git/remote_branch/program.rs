//! Runs the `git` program, apart from the user's configuration, and never for longer than the daemon lives.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

/// Ends its process group once its standard input closes, as it does when the daemon dies. TERM comes first, so that
/// Git removes its lock files: one that was left in a repository on this machine would block every later push.
const WATCHDOG: &str = "trap '' TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0";

/// Git's variables that say how to reach a remote, or where Git's own programs are. No other is passed on.
const KEPT_VARIABLES: [&str; 4] = ["GIT_SSH", "GIT_PROXY_", "GIT_EXEC_PATH", "GIT_SSL_C"];

/// How much of the end of standard error is kept.
const LONGEST_STDERR: usize = 64 << 10;

/// Why Git gave no answer.
#[derive(Debug, thiserror::Error)]
pub(super) enum RunError {
    #[error("cannot run git: {0}")]
    Start(#[from] io::Error),
    #[error("nothing came for {} s", .0.as_secs())]
    Silence(Duration),
}

/// What Git printed before it ended.
pub(super) struct Finished {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

/// One run of Git.
pub(super) struct Git {
    pub command: Command,
    settings: usize,
}

impl Git {
    /// Git reads `config_file` in place of the user's and the system's configuration.
    pub fn new(git_dir: &Path, config_file: &Path) -> Self {
        let mut command = Command::new("git");
        for (name, _) in std::env::vars_os() {
            if is_withheld(&name.to_string_lossy()) {
                command.env_remove(name);
            }
        }
        command.env("GIT_DIR", git_dir).env("GIT_CONFIG_GLOBAL", config_file).env("GIT_CONFIG_NOSYSTEM", "1");
        command.env("GIT_TERMINAL_PROMPT", "0").env("GCM_INTERACTIVE", "never").env("SSH_ASKPASS_REQUIRE", "never");
        // The causes of a failure are told apart by their English words.
        command.env("LC_ALL", "C");
        // Without this, glibc gives zlib's memory back to the kernel after each object, which doubles a large write.
        command.env("MALLOC_TOP_PAD_", "4000000");

        let mut git = Self { command, settings: 0 };
        git.set("gc.auto", "0");
        git.set("maintenance.auto", "false");
        git.set("core.compression", "1");
        git
    }

    /// Gives Git a setting through its environment, which other users cannot read, unlike its command line.
    pub fn set(&mut self, key: &str, value: impl AsRef<OsStr>) {
        self.command.env(format!("GIT_CONFIG_KEY_{}", self.settings), key);
        self.command.env(format!("GIT_CONFIG_VALUE_{}", self.settings), value);
        self.settings += 1;
        self.command.env("GIT_CONFIG_COUNT", self.settings.to_string());
    }

    /// Runs Git until it ends, or has printed nothing for `longest_silence`.
    pub fn run(mut self, input: Vec<u8>, longest_silence: Duration) -> Result<Finished, RunError> {
        let group = ProcessGroup::start()?;
        self.command.process_group(group.id().as_raw_pid());
        let mut child = self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        match collect_output(&mut child, input, longest_silence) {
            Ok(output) => Ok(Finished {
                succeeded: child.wait()?.success(),
                stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
                stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            }),
            Err(error) => {
                group.end();
                let _ = child.wait();
                Err(error)
            }
        }
    }
}

fn is_withheld(variable: &str) -> bool {
    if variable.starts_with("GIT_") {
        return !KEPT_VARIABLES.iter().any(|kept| variable.starts_with(kept));
    }
    variable.starts_with("BELAY_") || variable == "SSH_ASKPASS"
}

/// A process group for Git and its helpers, led by a shell that runs [`WATCHDOG`].
struct ProcessGroup {
    watchdog: Child,
}

impl ProcessGroup {
    fn start() -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WATCHDOG]).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { watchdog: shell.spawn()? })
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.watchdog)
    }

    /// Has the watchdog end the group, and waits for that. Waiting closes its standard input.
    fn end(mut self) {
        let _ = self.watchdog.wait();
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // Once the watchdog has been waited for, its id may be another process's.
        if self.watchdog.stdin.is_some() {
            let _ = kill_process_group(self.id(), Signal::KILL);
            let _ = self.watchdog.wait();
        }
    }
}

enum Chunk {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
}

#[derive(Default)]
struct Output {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

fn collect_output(child: &mut Child, input: Vec<u8>, longest_silence: Duration) -> Result<Output, RunError> {
    if let Some(mut stdin) = child.stdin.take()
        && !input.is_empty()
    {
        std::thread::Builder::new().spawn(move || stdin.write_all(&input))?;
    }
    let (sender, chunks) = mpsc::channel();
    forward(child.stdout.take(), Chunk::Stdout, sender.clone())?;
    forward(child.stderr.take(), Chunk::Stderr, sender)?;

    let mut output = Output::default();
    loop {
        match chunks.recv_timeout(longest_silence) {
            Ok(Chunk::Stdout(bytes)) => output.stdout.extend(bytes),
            Ok(Chunk::Stderr(bytes)) => {
                output.stderr.extend(bytes);
                let excess = output.stderr.len().saturating_sub(LONGEST_STDERR);
                output.stderr.drain(..excess);
            }
            Err(RecvTimeoutError::Disconnected) => return Ok(output),
            // A helper that stays behind, such as a shared ssh connection, keeps the pipes open after Git has ended.
            Err(RecvTimeoutError::Timeout) if child.try_wait()?.is_some() => return Ok(output),
            Err(RecvTimeoutError::Timeout) => return Err(RunError::Silence(longest_silence)),
        }
    }
}

/// Starts a thread that sends on whatever comes through a pipe.
fn forward(
    pipe: Option<impl Read + Send + 'static>,
    label: fn(Vec<u8>) -> Chunk,
    sender: Sender<Chunk>,
) -> io::Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    std::thread::Builder::new().spawn(move || {
        let mut buffer = [0; 8192];
        loop {
            match pipe.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => return,
                Ok(length) => {
                    let _ = sender.send(label(buffer[..length].to_vec()));
                }
            }
        }
    })?;
    Ok(())
}
