//! Runs a script step in its stage's runtime.

use std::fs::File;
use std::io;

use super::kind::{BACKGROUND, RUN};
use crate::engine::{Launch, Report};
use crate::model::entities::Step;
use crate::model::plan::DeploymentSpec;
use crate::runner::{Attempt, DelegateFiles, RunnerRegistration, StepRunner};
use crate::system::state_folder::StateFolder;

struct ScriptRunner;

inventory::submit! { RunnerRegistration { tag: RUN, runner: &ScriptRunner } }
inventory::submit! { RunnerRegistration { tag: BACKGROUND, runner: &ScriptRunner } }

impl StepRunner for ScriptRunner {
    fn run(&self, attempt: &Attempt, launch: &Launch, lock: File) -> io::Result<Report> {
        Ok(attempt.run_script(launch, lock))
    }

    fn delegate_files(&self, launch: &Launch, _: &StateFolder) -> DelegateFiles {
        release_files(launch)
    }

    /// Whether a script needs its interpreter here depends on its runtime, which `doctor` looks into itself.
    fn programs(&self, _: &DeploymentSpec, _: &Step) -> Vec<&'static str> {
        Vec::new()
    }
}

/// Lists the release folders that a script is told about: its own, and in a rollback the one to go back to.
pub fn release_files(launch: &Launch) -> DelegateFiles {
    let relative = StateFolder::at("");
    DelegateFiles {
        read: launch.previous.iter().map(|release| relative.release_files(release.id, release.folder_stamp)).collect(),
        returned: launch
            .release
            .iter()
            .map(|release| relative.release_files(release.id, launch.folder_stamp))
            .collect(),
        ..DelegateFiles::default()
    }
}
