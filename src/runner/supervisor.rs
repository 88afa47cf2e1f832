//! The small process that runs one script, and keeps its log and result.
//!
//! It is in a session of its own, so it outlives a daemon that is stopped, killed or upgraded.

use std::collections::{BTreeMap, BTreeSet};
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

use super::log;
use crate::engine::Report;
use crate::expr::SEALED;
use crate::secrets::Masker;

/// Holds the supervisor's process id, which is also its session's.
pub(super) const STARTED: &str = "started";
pub(super) const STOP: &str = "stop";
pub(super) const RESULT: &str = "result";
/// Made if a process of the script has moved to a session of its own, and lives on.
pub(super) const DETACHED: &str = "detached";
pub(super) const OUTPUTS: &str = "outputs";
pub(super) const CAPTURED: &str = "captured";
pub(super) const MASKED: &str = "masked";

const STOP_CHECK: Duration = Duration::from_millis(50);
/// How long a process has between SIGTERM and SIGKILL.
const TIME_TO_EXIT: Duration = Duration::from_secs(5);
/// How long `setsid server &` on a script's last line has to leave the group.
const TIME_TO_DETACH: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub folder: PathBuf,
    pub log: PathBuf,
    /// Where standard error goes, if not to the log.
    pub errors: Option<PathBuf>,
    /// What belay has to say at the top of the log.
    pub preface: String,
    pub workspace: PathBuf,
    pub interpreter: Vec<String>,
    pub script: PathBuf,
    pub env: BTreeMap<String, String>,
    /// What to keep out of the log and the outputs.
    pub hidden: Vec<String>,
    pub secret_files: BTreeMap<PathBuf, String>,
    /// Holds those files, and the outputs until they are checked. `None` if there are no secrets.
    pub secret_folder: Option<PathBuf>,
    pub captures: bool,
    /// The outputs to encrypt, and the key to do it with.
    pub masked: BTreeSet<String>,
    pub key_file: PathBuf,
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

pub(super) fn keep_result(folder: &Path, report: &[u8]) -> io::Result<()> {
    let unfinished = folder.join("result.new");
    fs::write(&unfinished, report).and_then(|()| fs::rename(&unfinished, folder.join(RESULT)))
}

fn run(order: &Order) -> Report {
    if order.folder.join(STOP).exists() {
        return Report::Unstarted("it was stopped first".to_owned());
    }
    let (child, copiers) = match start(order) {
        Ok(started) => started,
        Err(error) => return Report::Unstarted(format!("cannot run `{}`: {error}", order.interpreter.join(" "))),
    };
    let (status, stopped) = wait(child, &order.folder.join(STOP));
    copiers.into_iter().for_each(log::Copier::finish);
    let mut masker = Masker::new(&order.hidden);
    let mut outputs = super::outputs::read(order);
    // Outputs are stored, and one with a secret masked out of it would be silently wrong.
    let mut holds_secret = |text: &String| !text.starts_with(SEALED) && masker.hide(text) != *text;
    let leaks = outputs.iter_mut().flat_map(|outputs| {
        outputs.extract_if(.., |key, value| holds_secret(key) || holds_secret(value)).collect::<Vec<_>>()
    });
    let leak = leaks.last().map(|(key, _)| masker.hide(&key));
    match (status.map(|status| (status.code(), status.signal())), outputs) {
        _ if stopped => Report::Stopped,
        (Ok((Some(0), _)), Ok(outputs)) if order.captures && !order.folder.join(CAPTURED).exists() => {
            Report::Failed("ended without publishing its `output`, as after `exec`".to_owned(), outputs)
        }
        (Ok((Some(0), _)), Ok(outputs)) if let Some(key) = leak => {
            Report::Failed(format!("published a secret in the output `{key}`; give that output `mask: true`"), outputs)
        }
        (Ok((Some(0), _)), Ok(outputs)) => Report::Succeeded(outputs),
        (Ok((Some(0), _)), Err(error)) => {
            Report::Failed(format!("published outputs that cannot be read: {error}"), BTreeMap::new())
        }
        (Ok((Some(code), _)), outputs) => {
            Report::Failed(format!("exited with status {code}"), outputs.unwrap_or_default())
        }
        (Ok((_, signal)), outputs) => {
            Report::Failed(format!("was ended by signal {}", signal.unwrap_or(0)), outputs.unwrap_or_default())
        }
        (Err(_), _) => Report::Lost,
    }
}

fn start(order: &Order) -> io::Result<(Child, Vec<log::Copier>)> {
    if let Some(folder) = &order.secret_folder {
        fs::DirBuilder::new().mode(0o700).create(folder)?;
        for name in [OUTPUTS, CAPTURED, MASKED] {
            std::os::unix::fs::symlink(folder.join(name), order.folder.join(name))?;
        }
    }
    for (path, secret) in &order.secret_files {
        File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(secret.as_bytes())?;
    }
    let mut copiers = Vec::new();
    let mut copy_to = |file: &Path| {
        let (reader, writer) = io::pipe()?;
        copiers.push(log::Copier::start(reader, File::create(file)?, Masker::new(&order.hidden))?);
        Ok::<_, io::Error>(writer)
    };
    let output = copy_to(&order.log)?;
    let mut errors = order.errors.as_deref().map_or_else(|| output.try_clone(), copy_to)?;
    errors.write_all(order.preface.as_bytes())?;
    let (program, options) = order.interpreter.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(find_program(program));
    command
        .arg0(program)
        .args(options)
        .arg(&order.script)
        .envs(&order.env)
        .env("PWD", &order.workspace)
        .current_dir(&order.workspace);
    let child = command.process_group(0).stdin(Stdio::null()).stdout(output).stderr(errors).spawn()?;
    Ok((child, copiers))
}

/// Looks in the daemon's own PATH, so a pipeline that sets PATH does not lose its shell.
fn find_program(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    std::env::split_paths(&path)
        .map(|folder| folder.join(name))
        .find(|file| file.is_absolute() && file.is_file())
        .unwrap_or_else(|| name.into())
}

/// Waits for the script, then for its whole group. Returns whether it had to be stopped.
fn wait(mut child: Child, stop: &Path) -> (io::Result<ExitStatus>, bool) {
    let group = Pid::from_child(&child);
    let (sender, exits) = mpsc::channel();
    std::thread::spawn(move || sender.send(child.wait()));
    let mut stopped: Option<Instant> = None;
    let status = loop {
        if let Ok(status) = exits.recv_timeout(STOP_CHECK) {
            break status;
        }
        match stopped {
            None if stop.exists() => {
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
