//! The files and folders that a script is told about, on this machine and inside a container.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::engine::Launch;
use crate::runner::attempt::Attempt;
use crate::runner::attempt_folder::{CAPTURED, MASKED, OUTPUTS};
use crate::runner::workspace::checkout::{remove_all, write_file};
use crate::system::files::create_parent;

/// Where a container finds the stage's workspace, as in Harness.
pub const WORKSPACE: &str = "/harness";
/// Inside a container, the folder of its script, its secret files and its outputs.
pub const STEP_FOLDER: &str = "/belay/step";
/// How many of [`ScriptPaths::folders`] a script may change: the workspace, and the release's folder.
pub const WRITABLE_MOUNTS: usize = 2;

pub struct ScriptPaths {
    pub workspace: PathBuf,
    /// The file to which the script appends `KEY=value` lines.
    pub outputs: PathBuf,
    /// Where the variables named under `output` are written, as `KEY=value` ended by NUL.
    pub captured: PathBuf,
    /// Like `outputs`, for secrets.
    pub masked: PathBuf,
    /// The service's config files.
    pub config: PathBuf,
    /// The folder that lasts as long as the release.
    pub release: PathBuf,
    /// In a rollback, the folder of the release to go back to.
    pub previous_release: Option<PathBuf>,
}

impl ScriptPaths {
    /// Makes the config and release folders. A step that is part of no release gets folders that last only as long as
    /// its attempt.
    pub(super) fn create(attempt: &Attempt, launch: &Launch) -> io::Result<Self> {
        let state_folder = attempt.state_folder();
        let config = match launch.release {
            Some(release) if release.is_own => state_folder.release_config(release.id, launch.folder_stamp),
            _ => attempt.folder.join("config"),
        };
        if !config.exists() {
            write_config_files(attempt, launch, &config)?;
        }
        let release_files = match launch.release {
            Some(release) => state_folder.release_files(release.id, launch.folder_stamp),
            None => attempt.folder.join("files"),
        };
        fs::create_dir_all(&release_files)?;
        Ok(Self {
            workspace: attempt.runner.workspaces.path(attempt.id.workspace),
            outputs: attempt.folder.join(OUTPUTS),
            captured: attempt.folder.join(CAPTURED),
            masked: attempt.folder.join(MASKED),
            config,
            release: release_files,
            previous_release: launch
                .previous
                .as_ref()
                .map(|previous| state_folder.release_files(previous.id, previous.folder_stamp)),
        })
    }

    /// Returns the paths as a container sees them.
    pub(super) fn in_container(&self) -> Self {
        let step_folder = Path::new(STEP_FOLDER);
        Self {
            workspace: WORKSPACE.into(),
            outputs: step_folder.join(OUTPUTS),
            captured: step_folder.join(CAPTURED),
            masked: step_folder.join(MASKED),
            config: "/belay/config".into(),
            release: "/belay/release".into(),
            previous_release: self.previous_release.as_ref().map(|_| "/belay/previous".into()),
        }
    }

    /// Lists the folders that a container needs, the writable ones first.
    pub(super) fn folders(&self) -> Vec<PathBuf> {
        let mut folders = vec![self.workspace.clone(), self.release.clone(), self.config.clone()];
        folders.extend(self.previous_release.clone());
        folders
    }
}

/// The folder is renamed into place, so a crash leaves none that only looks complete.
fn write_config_files(attempt: &Attempt, launch: &Launch, config: &Path) -> io::Result<()> {
    let unfinished = attempt.folder.join("config.new");
    remove_all(&unfinished)?;
    fs::create_dir_all(&unfinished)?;
    for (name, file) in &launch.context.spec.config {
        let path = unfinished.join(name);
        create_parent(&path)?;
        write_file(&path, *file, &*attempt.runner.objects)?;
    }
    create_parent(config)?;
    match fs::rename(unfinished, config) {
        // A step that runs beside this one has got there first.
        Err(_) if config.exists() => Ok(()),
        result => result,
    }
}
