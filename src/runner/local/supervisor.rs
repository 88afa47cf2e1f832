//! The small process that runs one script, and keeps its log and result.
//!
//! It is in a session of its own, so it outlives a daemon that is stopped, killed or upgraded.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use crate::engine::Report;
use crate::runner::container::Contained;
use crate::runner::logs::copier;
use crate::runner::logs::deferred::WatchfulLog;
use crate::runner::outputs::Expected;
use crate::system::process::find_program;
use crate::system::secrets::Masker;

/// Holds the supervisor's process id, which is also its session's.
pub(in crate::runner) const STARTED: &str = "started";
pub(in crate::runner) const STOP: &str = "stop";
pub(in crate::runner) const RESULT: &str = "result";
/// Made if a process of the script has moved to a session of its own, and lives on.
pub(in crate::runner) const DETACHED: &str = "detached";
pub(in crate::runner) const OUTPUTS: &str = "outputs";
pub(in crate::runner) const CAPTURED: &str = "captured";
pub(in crate::runner) const MASKED: &str = "masked";

const STOP_CHECK: Duration = Duration::from_millis(50);
/// How long a process has between SIGTERM and SIGKILL.
pub(in crate::runner) const TIME_TO_EXIT: Duration = Duration::from_secs(5);
/// How long `setsid server &` on a script's last line has to leave the group.
const TIME_TO_DETACH: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub(in crate::runner) struct Order {
    pub folder: PathBuf,
    pub log: PathBuf,
    /// Where standard error goes, if not to the log.
    pub errors: Option<PathBuf>,
    /// What belay has to say at the top of the log.
    pub preface: String,
    pub workspace: PathBuf,
    pub command: Vec<OsString>,
    pub env: BTreeMap<String, String>,
    pub secret_files: BTreeMap<PathBuf, String>,
    /// Holds those files, and the outputs until they are checked. `None` if there are no secrets.
    pub secret_folder: Option<PathBuf>,
    pub expected: Expected,
    /// On a delegate, which may be cut off or gone when its daemon says to stop.
    pub time_left: Option<Duration>,
    /// What `command` starts, if it is a container engine's.
    pub container: Option<Contained>,
}

impl Order {
    /// Returns where the script's files of outputs are on this machine.
    pub fn outputs_folder(&self) -> PathBuf {
        match &self.container {
            Some(container) => container.step_folder(),
            None => self.secret_folder.clone().unwrap_or_else(|| self.folder.clone()),
        }
    }
}

/// Reads an order on standard input, and carries it out.
pub fn supervise() -> io::Result<()> {
    process::setsid()?;
    // Orphans of the script come here to be reaped, whatever process 1 is.
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    let order: Order = serde_json::from_reader(io::stdin().lock())?;
    write!(File::create_new(order.folder.join(STARTED))?, "{}", std::process::id())?;

    let report = serde_json::to_vec(&run(&order))?;
    let scratch = [OUTPUTS, CAPTURED, MASKED].map(|name| order.folder.join(name));
    scratch.iter().for_each(|file| drop(fs::remove_file(file)));
    order.secret_folder.iter().for_each(|folder| drop(fs::remove_dir_all(folder)));
    if process::wait(WaitOptions::NOHANG).is_ok() {
        let _ = File::create(order.folder.join(DETACHED));
    }
    // Either copy will do: the disk may be full, or the daemon gone.
    keep_result(&order.folder, &report).or(io::stdout().write_all(&report).and_then(|()| io::stdout().flush()))
}

pub(in crate::runner) fn keep_result(folder: &Path, report: &[u8]) -> io::Result<()> {
    let unfinished = folder.join("result.new");
    fs::write(&unfinished, report).and_then(|()| fs::rename(&unfinished, folder.join(RESULT)))
}

fn run(order: &Order) -> Report {
    if order.folder.join(STOP).exists() {
        return Report::Unstarted("it was stopped first".to_owned());
    }
    let (child, copiers) = match start(order) {
        Ok(started) => started,
        Err(error) => {
            let program = order.command.first().map(|program| program.to_string_lossy()).unwrap_or_default();
            return Report::Unstarted(format!("cannot run `{program}`: {error}"));
        }
    };
    let (stop, start) = (order.folder.join(STOP), Instant::now());
    let (status, stopped) = wait(child, || stop.exists() || order.time_left.is_some_and(|left| start.elapsed() > left));
    copiers.into_iter().for_each(copier::Copier::finish);
    let failure = status.map(|status| match status.code() {
        Some(0) => None,
        Some(code) => Some(format!("exited with status {code}")),
        None => Some(format!("was ended by signal {}", status.signal().unwrap_or(0))),
    });
    let folder = &order.outputs_folder();
    let report = match failure {
        _ if stopped => Report::Stopped,
        Ok(failure) => match &order.container {
            Some(container) => container.report(order, failure),
            None => order.expected.report(folder, failure),
        },
        Err(_) => Report::Lost,
    };
    order.expected.release_log(folder, &order.log, &report);
    crate::runner::container::remove_left(&order.folder);
    report
}

fn start(order: &Order) -> io::Result<(Child, Vec<copier::Copier>)> {
    if let Some(folder) = &order.secret_folder {
        fs::DirBuilder::new().mode(0o700).create(folder)?;
        for name in [OUTPUTS, CAPTURED, MASKED] {
            std::os::unix::fs::symlink(folder.join(name), order.folder.join(name))?;
        }
    }
    for (path, secret) in &order.secret_files {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(secret.as_bytes())?;
    }
    order.container.iter().try_for_each(|container| container.begin(order))?;
    let mut copiers = Vec::new();
    let mut copy_to = |file: WatchfulLog| {
        let (reader, writer) = io::pipe()?;
        let masker = Masker::new(&order.expected.hidden).map_err(io::Error::other)?;
        copiers.push(copier::Copier::start(reader, file, masker)?);
        Ok::<_, io::Error>(writer)
    };
    let watched = order.errors.is_none().then(|| order.outputs_folder().join(MASKED));
    let mut log = WatchfulLog::create(&order.log, watched)?;
    if order.expected.holds_log {
        log.hold()?;
    }
    let output = copy_to(log)?;
    let mut errors = match &order.errors {
        Some(file) => copy_to(WatchfulLog::create(file, None)?)?,
        None => output.try_clone()?,
    };
    errors.write_all(order.preface.as_bytes())?;
    let (program, options) = order.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(find_program(program).unwrap_or_else(|| program.into()));
    command.arg0(program).args(options).envs(&order.env).env("PWD", &order.workspace).current_dir(&order.workspace);
    let child = command.process_group(0).stdin(Stdio::null()).stdout(output).stderr(errors).spawn()?;
    Ok((child, copiers))
}

/// Waits for the script, then for its whole group. Returns whether it had to be stopped.
fn wait(mut child: Child, is_to_stop: impl Fn() -> bool) -> (io::Result<ExitStatus>, bool) {
    let group = Pid::from_child(&child);
    let (sender, exits) = mpsc::channel();
    std::thread::spawn(move || sender.send(child.wait()));
    let mut stopped: Option<Instant> = None;
    let status = loop {
        if let Ok(status) = exits.recv_timeout(STOP_CHECK) {
            break status;
        }
        match stopped {
            None if is_to_stop() => {
                stopped = Some(Instant::now());
                let _ = process::kill_process_group(group, Signal::TERM);
            }
            Some(since) if since.elapsed() > TIME_TO_EXIT => drop(process::kill_process_group(group, Signal::KILL)),
            _ => {}
        }
    };
    let detach = if stopped.is_some() { Duration::ZERO } else { TIME_TO_DETACH };
    for (patience, signal) in [(detach, Signal::TERM), (TIME_TO_EXIT, Signal::KILL), (TIME_TO_EXIT, Signal::KILL)] {
        if wait_until_empty(group, patience) {
            break;
        }
        let _ = process::kill_process_group(group, signal);
    }
    (status, stopped.is_some())
}

fn wait_until_empty(group: Pid, patience: Duration) -> bool {
    let start = Instant::now();
    loop {
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
        if process::test_kill_process_group(group).is_err() {
            return true;
        }
        if start.elapsed() >= patience {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
