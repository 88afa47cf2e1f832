//! Runs a script on this machine, under a supervisor. The supervisor starts either its interpreter or its container.

pub(super) mod orphans;
mod process_group;
pub(super) mod supervisor;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::Stdio;

use self::supervisor::RunRequest;
use super::attempt::Attempt;
use super::container::{self, ContainerError};
use super::script::{self, PrepareError, ReadyScript};
use crate::base::time::Time;
use crate::engine::{Launch, Report};
use crate::system::process;

/// Why a launch has brought no report. The script may have started all the same.
#[derive(Debug, thiserror::Error)]
pub(super) enum LaunchError {
    #[error(transparent)]
    Prepare(#[from] PrepareError),
    #[error(transparent)]
    Container(#[from] ContainerError),
    #[error("cannot write its script: {0}")]
    WriteScript(io::Error),
    #[error("its supervisor failed: {0}")]
    Supervisor(io::Error),
}

/// Starts the script, and blocks until its supervisor has exited.
pub(super) fn run(attempt: &Attempt, launch: &Launch, lock: File) -> Result<Report, LaunchError> {
    let ready = script::prepare(attempt, launch, script::own_container(launch))?;
    let script_file = attempt.folder.join(ready.script.file_name);
    let mut request = request_for(attempt, launch, &ready, &script_file);
    match &ready.script.image {
        Some(image) => container::wrap_request(attempt, &mut request, &ready, image)?,
        None => fs::write(&script_file, &ready.script.text).map_err(LaunchError::WriteScript)?,
    }
    if let Some(secret_folder) = &request.secret_folder {
        attempt.keep_secrets_in(secret_folder).map_err(LaunchError::Supervisor)?;
    }
    run_supervisor(&request, lock).map_err(LaunchError::Supervisor)
}

fn request_for(attempt: &Attempt, launch: &Launch, ready: &ReadyScript, script_file: &Path) -> RunRequest {
    let script = &ready.script;
    let mut command: Vec<OsString> = script.interpreter.iter().map(OsString::from).collect();
    command.push(script_file.into());

    let is_plugin = script.env.keys().any(|name| name.starts_with("PLUGIN_"));
    let may_publish_secrets = ready.has_masked_outputs || is_plugin;
    let has_secrets = may_publish_secrets || !ready.output_rules.hidden.is_empty() || !ready.secret_files.is_empty();
    RunRequest {
        folder: attempt.folder.clone(),
        log: attempt.log.clone(),
        errors: attempt.error_log.clone(),
        preface: ready.preface.clone(),
        workspace: ready.paths.workspace.clone(),
        command,
        env: script.env.clone(),
        secret_files: ready.secret_files.clone(),
        secret_folder: has_secrets.then(|| ready.secret_folder.clone()),
        output_rules: ready.output_rules.clone(),
        time_left: attempt.keeps_own_deadline().then(|| launch.deadline.since(Time::now())),
        container: None,
    }
}

/// The request goes through a pipe, so nothing in it touches the disk or a command line. The supervisor inherits the
/// lock as its standard error, and so holds it for exactly its lifetime.
fn run_supervisor(request: &RunRequest, lock: File) -> io::Result<Report> {
    let mut child =
        process::own_command("supervise").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(lock).spawn()?;
    let sent = match child.stdin.take() {
        Some(pipe) => send(request, pipe),
        None => Ok(()),
    };
    // The supervisor is waited for even if it could not be sent its request.
    let output = child.wait_with_output()?;
    sent?;
    serde_json::from_slice(&output.stdout).map_err(|_| io::Error::other(output.status.to_string()))
}

/// Writes the request, and closes the pipe.
fn send(request: &RunRequest, mut pipe: impl Write) -> io::Result<()> {
    pipe.write_all(&serde_json::to_vec(request)?)
}
