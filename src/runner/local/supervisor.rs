//! The small process that runs one script, and keeps its log and result.
//!
//! It is in a session of its own, so it outlives a daemon that is stopped, killed or upgraded.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, PipeWriter, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{self, WaitOptions};
use serde::{Deserialize, Serialize};

use super::process_group::{self, Exit};
use crate::engine::Report;
use crate::runner::attempt_folder::{self, DETACHED, MASKED, OUTPUT_FILES, STARTED, STOP};
use crate::runner::container::{self, ContainerHandle};
use crate::runner::logs::copier::LogCopier;
use crate::runner::logs::deferred::DeferrableLog;
use crate::runner::outputs::OutputRules;
use crate::system::files::create_parent;
use crate::system::process::find_program;
use crate::system::secrets::Masker;

/// All that a supervisor is told.
#[derive(Serialize, Deserialize)]
pub(in crate::runner) struct RunRequest {
    /// The attempt's folder.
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
    /// Holds the secret files, and the outputs until they are checked. `None` if there are no secrets.
    pub secret_folder: Option<PathBuf>,
    #[serde(rename = "expected")]
    pub output_rules: OutputRules,
    /// Set if no daemon may be there to say when to stop.
    pub time_left: Option<Duration>,
    /// What `command` starts, if it is a container engine's.
    pub container: Option<ContainerHandle>,
}

impl RunRequest {
    /// Returns where the script's files of outputs are on this machine.
    fn outputs_folder(&self) -> PathBuf {
        match (&self.container, &self.secret_folder) {
            (Some(container), _) => container.step_folder(),
            (None, Some(secret_folder)) => secret_folder.clone(),
            (None, None) => self.folder.clone(),
        }
    }

    fn is_asked_to_stop(&self) -> bool {
        self.folder.join(STOP).exists()
    }
}

/// The supervisor's `main`: reads a request on standard input, runs the script, and prints the report.
pub fn supervise() -> io::Result<()> {
    process::setsid()?;
    // Orphans of the script come here to be reaped, whatever process 1 is.
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    let request: RunRequest = serde_json::from_reader(io::stdin().lock())?;
    // This fails if the file exists, so no script is started twice.
    write!(File::create_new(request.folder.join(STARTED))?, "{}", std::process::id())?;

    let report_json = serde_json::to_vec(&run(&request))?;
    remove_outputs_and_secrets(&request);
    let has_children = process::wait(WaitOptions::NOHANG).is_ok();
    if has_children {
        let _ = File::create(request.folder.join(DETACHED));
    }

    // Either copy will do: the disk may be full, or the daemon gone.
    let written = attempt_folder::write_result(&request.folder, &report_json);
    let printed = print(&report_json);
    written.or(printed)
}

fn print(bytes: &[u8]) -> io::Result<()> {
    io::stdout().write_all(bytes)?;
    io::stdout().flush()
}

fn remove_outputs_and_secrets(request: &RunRequest) {
    for name in OUTPUT_FILES {
        let _ = fs::remove_file(request.folder.join(name));
    }
    if let Some(secret_folder) = &request.secret_folder {
        let _ = fs::remove_dir_all(secret_folder);
    }
}

fn run(request: &RunRequest) -> Report {
    if request.is_asked_to_stop() {
        return Report::Unstarted("it was stopped first".to_owned());
    }
    let running = match start(request) {
        Ok(running) => running,
        Err(error) => {
            let program = request.command.first().map(|program| program.to_string_lossy()).unwrap_or_default();
            return Report::Unstarted(format!("cannot run `{program}`: {error}"));
        }
    };

    let started_at = Instant::now();
    let is_out_of_time = || request.time_left.is_some_and(|left| started_at.elapsed() > left);
    let exit = process_group::wait(running.child, || request.is_asked_to_stop() || is_out_of_time());
    for copier in running.copiers {
        copier.finish();
    }

    let report = report_of(request, exit);
    request.output_rules.release_log(&request.outputs_folder(), &request.log, &report);
    container::remove(&request.folder);
    report
}

fn report_of(request: &RunRequest, exit: Exit) -> Report {
    if exit.was_stopped {
        return Report::Stopped;
    }
    let Ok(status) = exit.status else { return Report::Lost };
    let failure = describe_failure(status);
    match &request.container {
        Some(container) => container.report(request, failure),
        None => request.output_rules.report(&request.outputs_folder(), failure),
    }
}

fn describe_failure(status: ExitStatus) -> Option<String> {
    match status.code() {
        Some(0) => None,
        Some(code) => Some(format!("exited with status {code}")),
        None => Some(format!("was ended by signal {}", status.signal().unwrap_or(0))),
    }
}

struct RunningScript {
    child: Child,
    copiers: Vec<LogCopier>,
}

fn start(request: &RunRequest) -> io::Result<RunningScript> {
    write_secret_files(request)?;
    if let Some(container) = &request.container {
        container.before_start(&request.folder)?;
    }

    let mut copiers = Vec::new();
    let stdout = masked_pipe_to(create_log(request)?, request, &mut copiers)?;
    let mut stderr = match &request.errors {
        Some(error_log) => masked_pipe_to(DeferrableLog::create(error_log, None)?, request, &mut copiers)?,
        None => stdout.try_clone()?,
    };
    stderr.write_all(request.preface.as_bytes())?;

    let (program, arguments) = request.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(find_program(program).unwrap_or_else(|| program.into()));
    command.arg0(program).args(arguments);
    command.envs(&request.env).env("PWD", &request.workspace).current_dir(&request.workspace);
    let child = command.process_group(0).stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn()?;
    Ok(RunningScript { child, copiers })
}

fn write_secret_files(request: &RunRequest) -> io::Result<()> {
    if let Some(secret_folder) = &request.secret_folder {
        fs::DirBuilder::new().mode(0o700).create(secret_folder)?;
        // An output may hold a secret, so these links keep the outputs off the state folder's disk.
        for name in OUTPUT_FILES {
            symlink(secret_folder.join(name), request.folder.join(name))?;
        }
    }
    for (path, secret) in &request.secret_files {
        create_parent(path)?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(secret.as_bytes())?;
    }
    Ok(())
}

fn create_log(request: &RunRequest) -> io::Result<DeferrableLog> {
    // What a helper script prints is its answer, which belay alone reads. So that is never deferred.
    let is_helper = request.errors.is_some();
    let masked_outputs = if is_helper { None } else { Some(request.outputs_folder().join(MASKED)) };
    let mut log = DeferrableLog::create(&request.log, masked_outputs)?;
    if request.output_rules.defers_log {
        log.defer()?;
    }
    Ok(log)
}

/// Returns a pipe whose content is masked and then written to `log`. The thread that does so is added to `copiers`.
fn masked_pipe_to(log: DeferrableLog, request: &RunRequest, copiers: &mut Vec<LogCopier>) -> io::Result<PipeWriter> {
    let (reader, writer) = io::pipe()?;
    let masker = Masker::new(&request.output_rules.hidden).map_err(io::Error::other)?;
    copiers.push(LogCopier::start(reader, log, masker)?);
    Ok(writer)
}
