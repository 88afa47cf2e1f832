//! Runs the programs that steps need, such as helm and kustomize.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::base::time::format_duration;
use crate::system::progress::{Fallible, Fault, Observer};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a program has between SIGTERM and SIGKILL.
const TIME_TO_EXIT: Duration = Duration::from_secs(5);
const MAX_OUTPUT_BYTES: u64 = 256 << 20;
const MAX_ERROR_LINES: usize = 12;
/// No program inherits belay's own settings, or those that would send helm to another cluster or keep its releases
/// elsewhere.
const WITHHELD_PREFIXES: [&str; 4] = ["BELAY_", "HELM_KUBE", "HELM_NAMESPACE", "HELM_DRIVER"];

/// Where one attempt's programs keep their files, and who watches them.
#[derive(Clone)]
pub struct Tools<'a> {
    /// For files of the repository, and downloads. Neither folder need exist yet.
    pub scratch: PathBuf,
    /// For whatever may hold a secret.
    pub private: &'a Path,
    /// A program holds this as its standard input. If the program outlives the daemon, the next daemon then waits,
    /// and does not repeat the step beside it.
    pub lock: Option<&'a File>,
    pub observer: &'a dyn Observer,
}

/// A program that has ended by itself.
pub struct Ended {
    /// Its standard output.
    pub output: String,
    /// Why it has failed, if it has.
    pub failure: Option<String>,
}

impl Tools<'_> {
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars_os() {
            if WITHHELD_PREFIXES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
                command.env_remove(name);
            }
        }
        let cache = self.scratch.join("cache");
        command.env("HELM_CACHE_HOME", &cache).env("KUBECACHEDIR", &cache);
        command
    }

    /// Writes a file in the private folder that only belay's user can read, and returns its path.
    pub fn write_private(&self, name: impl AsRef<Path>, content: &str) -> io::Result<PathBuf> {
        let path = self.private.join(name);
        create_private_folder(path.parent().unwrap_or(self.private))?;
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        file.write_all(content.as_bytes())?;
        Ok(path)
    }

    /// Runs a program, and returns its standard output. A program that fails is an error.
    pub fn run(&self, command: &mut Command) -> Fallible<String> {
        self.run_within(command, DEFAULT_TIMEOUT)
    }

    pub fn run_within(&self, command: &mut Command, timeout: Duration) -> Fallible<String> {
        let Ended { output, failure } = self.end_within(command, timeout)?;
        match failure {
            Some(failure) => Err(Fault::Program(failure)),
            None => Ok(output),
        }
    }

    /// Like [`Self::run`], but also returns the output of a program that fails.
    pub fn run_to_end(&self, command: &mut Command) -> Fallible<Ended> {
        self.end_within(command, DEFAULT_TIMEOUT)
    }

    fn end_within(&self, command: &mut Command, timeout: Duration) -> Fallible<Ended> {
        let program = command.get_program().to_string_lossy().into_owned();
        create_private_folder(self.private)?;
        // With pipes, the daemon's death would kill the program in the middle of an upgrade.
        let stdout = tempfile::tempfile_in(self.private)?;
        let stderr = tempfile::tempfile_in(self.private)?;
        let stdin = match self.lock {
            Some(lock) => Stdio::from(lock.try_clone()?),
            None => Stdio::null(),
        };
        // A relative path in a flag must not reach the daemon's own folder, which may be a checkout.
        if command.get_current_dir().is_none() {
            command.current_dir(self.private);
        }
        command.process_group(0).stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let child = command.spawn().map_err(|error| spawn_fault(&program, &error))?;

        let exit = self.wait(child, timeout)?;
        if exit.status.success() {
            return Ok(Ended { output: read_output(stdout)?, failure: None });
        }
        if exit.was_signalled {
            if self.observer.is_stopped() {
                return Err(Fault::Stopped);
            }
            return Err(Fault::Program(format!("`{program}` did not end within {}", format_duration(timeout, 2))));
        }
        let failure = format!("{program} failed: {}", summarize_errors(&read_output(stderr)?, exit.status));
        Ok(Ended { output: read_output(stdout)?, failure: Some(failure) })
    }

    /// Waits for a program. When the work is stopped or out of time, its group is sent SIGTERM, and later SIGKILL.
    fn wait(&self, mut child: Child, timeout: Duration) -> io::Result<Exit> {
        let start = Instant::now();
        let mut signalled_at: Option<Instant> = None;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(Exit { status, was_signalled: signalled_at.is_some() });
            }
            let signal = match signalled_at {
                None if self.observer.is_stopped() || start.elapsed() > timeout => Some(Signal::TERM),
                Some(at) if at.elapsed() > TIME_TO_EXIT => Some(Signal::KILL),
                _ => None,
            };
            if let Some(signal) = signal {
                signalled_at = Some(Instant::now());
                let _ = kill_process_group(Pid::from_child(&child), signal);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

struct Exit {
    status: ExitStatus,
    was_signalled: bool,
}

fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn spawn_fault(program: &str, error: &io::Error) -> Fault {
    if error.kind() == io::ErrorKind::NotFound {
        return Fault::Lacking(format!("it needs the `{program}` program, which is not on belay's PATH; install it"));
    }
    format!("cannot run `{program}`: {error}").into()
}

/// Makes one line of a program's standard error. Warnings before the first `Error` are left out, and so is helm's
/// advice to use a flag that belay's users cannot pass.
fn summarize_errors(stderr: &str, status: ExitStatus) -> String {
    let has_error_line = stderr.contains("Error");
    let lines: Vec<&str> = stderr
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.contains("--debug flag"))
        .skip_while(|line| has_error_line && !line.starts_with("Error"))
        .take(MAX_ERROR_LINES)
        .collect();
    if lines.is_empty() {
        return status.to_string();
    }
    lines.join(" ").trim_start_matches("Error: ").to_owned()
}

fn read_output(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == MAX_OUTPUT_BYTES {
        return Err(io::Error::other("a program printed more than 256 MiB"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
