//! Runs a script in a container on this machine, through podman or docker.

mod run_command;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use serde::{Deserialize, Serialize};

pub(super) use self::run_command::wrap_request;
use super::local::supervisor::RunRequest;
use super::logs::deferred;
use crate::engine::Report;
use crate::system::files::{read_json, write_durably};
use crate::system::process::find_program;

/// In the attempt's folder, holds the [`ContainerHandle`] for as long as the container may exist.
const HANDLE_FILE: &str = "container";
/// In the secret folder, the engine writes this file once it has made the container.
const ID_FILE: &str = "id";
/// In the secret folder, the folder that is mounted as the container's step folder.
const STEP_SUBFOLDER: &str = "step";

#[derive(Debug, thiserror::Error)]
pub(super) enum ContainerError {
    #[error(transparent)]
    NoEngine(NoEngine),
    #[error(transparent)]
    ChooseName(io::Error),
}

const INSTALL_ENGINE: &str = "install one, or give the stage `runtime: kubernetes`";

/// The program that runs containers is not installed.
#[derive(Debug, thiserror::Error)]
pub enum NoEngine {
    #[error("it needs a container, and `{name}` is not installed; {INSTALL_ENGINE}")]
    Chosen { name: String },
    #[error("it needs a container, and neither podman nor docker is installed; {INSTALL_ENGINE}")]
    Default,
}

/// Finds the program that runs containers: the one that the operator has chosen, or else podman or docker.
pub fn find_engine(chosen: Option<&str>) -> Result<PathBuf, NoEngine> {
    match chosen {
        Some(name) => find_program(name).ok_or_else(|| NoEngine::Chosen { name: name.to_owned() }),
        None => find_program("podman").or_else(|| find_program("docker")).ok_or(NoEngine::Default),
    }
}

/// What it takes to inspect and to delete a step's container, also after a restart.
#[derive(Serialize, Deserialize)]
pub(super) struct ContainerHandle {
    engine: PathBuf,
    name: String,
    #[serde(rename = "private")]
    secret_folder: PathBuf,
    /// The folders that the container writes to as a user other than belay's.
    #[serde(rename = "opened")]
    world_writable: Vec<PathBuf>,
}

impl ContainerHandle {
    /// Opens up the folders that the container writes to, and records the container in the attempt's folder.
    pub fn before_start(&self, attempt_folder: &Path) -> io::Result<()> {
        // This is safe, as each is below a folder that only belay's user can enter.
        for folder in &self.world_writable {
            make_world_writable(folder)?;
        }
        write_durably(&attempt_folder.join(HANDLE_FILE), &serde_json::to_string(self)?)
    }

    /// Returns where the container's script, secret files and outputs are on this machine.
    pub fn step_folder(&self) -> PathBuf {
        self.secret_folder.join(STEP_SUBFOLDER)
    }

    /// Makes the report of a container that has ended. `failure` says how the engine's command failed, if it did.
    pub fn report(&self, request: &RunRequest, failure: Option<String>) -> Report {
        let Some(mut failure) = failure else { return request.output_rules.report(&self.step_folder(), None) };

        let state =
            self.run_engine(&["inspect", "--format={{.State.Status}} {{.State.OOMKilled}}"]).unwrap_or_default();
        let (status, was_oom_killed) = state.trim().split_once(' ').unwrap_or_default();
        if was_oom_killed == "true" {
            failure = "ran out of memory; raise its `memory`".to_owned();
        } else if status == "created" || !self.secret_folder.join(ID_FILE).exists() {
            return Report::Unstarted(format!("its container could not be started: {:.300}", engine_error(request)));
        }
        request.output_rules.report(&self.step_folder(), Some(failure))
    }

    /// Runs a command of the engine on this container. Returns its output, or `None` if it failed.
    fn run_engine(&self, arguments: &[&str]) -> Option<String> {
        let output = Command::new(&self.engine).args(arguments).arg(&self.name).stdin(Stdio::null()).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// Picks the line of the log that is likeliest to say why the engine has failed.
fn engine_error(request: &RunRequest) -> String {
    let file = request.errors.clone().unwrap_or_else(|| deferred::current_file(&request.log));
    let printed = fs::read_to_string(file).unwrap_or_default();
    // This matches both `Error` and `error`.
    let last_error = printed.lines().rfind(|line| line.contains("rror"));
    last_error.or(printed.lines().next_back()).unwrap_or_default().to_owned()
}

/// Does what `chmod -R a+rwX` does, without following links.
fn make_world_writable(path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_symlink() {
        return Ok(());
    }
    let mut mode = metadata.permissions().mode() | 0o666;
    if mode & 0o100 != 0 {
        mode |= 0o111;
    }
    // What an earlier container has made may not be belay's to change.
    let _ = fs::set_permissions(path, fs::Permissions::from_mode(mode));
    if let Ok(entries) = fs::read_dir(path) {
        for entry in entries {
            make_world_writable(&entry?.path())?;
        }
    }
    Ok(())
}

/// Kills and deletes an attempt's container, if it has one.
pub(super) fn remove(attempt_folder: &Path) {
    let handle_file = attempt_folder.join(HANDLE_FILE);
    let Some(container) = read_json::<ContainerHandle>(&handle_file) else { return };
    container.run_engine(&["kill"]);
    if container.run_engine(&["rm", "--force", "--volumes"]).is_some() {
        let _ = fs::remove_file(handle_file);
    }
}
