//! Runs the programs that steps need, such as helm and kustomize.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::base::time::format_duration;
use crate::system::progress::{Fallible, Fault, Observer};

const USUAL_PATIENCE: Duration = Duration::from_secs(300);
const TIME_TO_EXIT: Duration = Duration::from_secs(5);
const MOST_OUTPUT: u64 = 256 << 20;

#[derive(Clone)]
pub struct Tools<'a> {
    /// For files of the repository, and downloads. Neither folder need exist yet.
    pub scratch: PathBuf,
    /// For whatever may hold a secret.
    pub private: &'a Path,
    /// A program holds this as its standard input. One that outlives the daemon then keeps the next
    /// daemon from repeating the step beside it.
    pub lock: Option<&'a File>,
    pub observer: &'a dyn Observer,
}

pub struct Ended {
    pub output: String,
    /// Why it has failed, if it has.
    pub complaint: Option<String>,
}

impl Tools<'_> {
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        // Settings that would send helm to another cluster, or keep its releases elsewhere.
        let is_foreign = |name: &[u8]| {
            [&b"BELAY_"[..], b"HELM_KUBE", b"HELM_NAMESPACE", b"HELM_DRIVER"]
                .iter()
                .any(|start| name.starts_with(start))
        };
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_foreign(name.as_encoded_bytes())) {
            command.env_remove(name);
        }
        command.env("HELM_CACHE_HOME", self.scratch.join("cache")).env("KUBECACHEDIR", self.scratch.join("cache"));
        command
    }

    pub fn write_private(&self, name: impl AsRef<Path>, content: &str) -> io::Result<PathBuf> {
        let path = self.private.join(name);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(self.private))?;
        File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&path)?
            .write_all(content.as_bytes())?;
        Ok(path)
    }

    /// Returns what it printed on standard output.
    pub fn run(&self, command: &mut Command) -> Fallible<String> {
        self.run_within(command, USUAL_PATIENCE)
    }

    pub fn run_within(&self, command: &mut Command, patience: Duration) -> Fallible<String> {
        let Ended { output, complaint } = self.end_within(command, patience)?;
        complaint.map_or(Ok(output), |complaint| Err(complaint.into()))
    }

    /// Also gives the output of a program that fails.
    pub fn run_to_end(&self, command: &mut Command) -> Fallible<Ended> {
        self.end_within(command, USUAL_PATIENCE)
    }

    fn end_within(&self, command: &mut Command, patience: Duration) -> Fallible<Ended> {
        let program = command.get_program().to_string_lossy().into_owned();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(self.private)?;
        // With pipes, the daemon's death would kill the program in the middle of an upgrade.
        let (output, errors) = (tempfile::tempfile_in(self.private)?, tempfile::tempfile_in(self.private)?);
        let input = self.lock.map(File::try_clone).transpose()?.map_or_else(Stdio::null, Stdio::from);
        // A relative path in a flag must not reach the daemon's own folder, which may be a checkout.
        if command.get_current_dir().is_none() {
            command.current_dir(self.private);
        }
        command.process_group(0).stdin(input).stdout(output.try_clone()?).stderr(errors.try_clone()?);
        let mut child = command.spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                Fault::Lacking(format!("it needs the `{program}` program, which is not on belay's PATH; install it"))
            }
            _ => format!("cannot run `{program}`: {error}").into(),
        })?;
        let (start, mut ending) = (Instant::now(), None::<Instant>);
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            let signal = match ending {
                None if self.observer.is_stopped() || start.elapsed() > patience => Some(Signal::TERM),
                Some(since) if since.elapsed() > TIME_TO_EXIT => Some(Signal::KILL),
                _ => None,
            };
            if let Some(signal) = signal {
                ending = Some(Instant::now());
                let _ = kill_process_group(Pid::from_child(&child), signal);
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        match ending {
            _ if status.success() => Ok(Ended { output: read(output)?, complaint: None }),
            Some(_) if self.observer.is_stopped() => Err(Fault::Stopped),
            Some(_) => Err(format!("`{program}` did not end within {}", format_duration(patience, 2)).into()),
            None => {
                let errors = read(errors)?;
                let lines =
                    errors.lines().map(str::trim).filter(|line| !line.is_empty() && !line.contains("--debug flag"));
                let lines = Vec::from_iter(
                    lines.skip_while(|line| errors.contains("Error") && !line.starts_with("Error")).take(12),
                );
                let said = if lines.is_empty() { status.to_string() } else { lines.join(" ") };
                let complaint = format!("{program} failed: {}", said.trim_start_matches("Error: "));
                Ok(Ended { output: read(output)?, complaint: Some(complaint) })
            }
        }
    }
}

fn read(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    if file.take(MOST_OUTPUT).read_to_end(&mut bytes)? as u64 == MOST_OUTPUT {
        return Err(io::Error::other("a program printed more than 256 MiB"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
