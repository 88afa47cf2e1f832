//! Runs a `verify` step on the attempt's own thread.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::context::VerifyContext;
use super::kind::{TAG, Verify};
use super::verifier::verify;
use crate::engine::{Launch, Report};
use crate::model::entities::Step;
use crate::model::plan::DeploymentSpec;
use crate::runner::{Attempt, DelegateFiles, RunnerRegistration, StepRunner, remove_all};
use crate::steps::kubernetes::Host;
use crate::steps::script;
use crate::system::state_folder::StateFolder;
use crate::system::tools::Tools;

struct VerifyRunner;

inventory::submit! { RunnerRegistration { tag: TAG, runner: &VerifyRunner } }

impl StepRunner for VerifyRunner {
    fn run(&self, attempt: &Attempt, launch: &Launch, _lock: File) -> io::Result<Report> {
        let Some(step) = launch.step.kind().and_then(|kind| kind.downcast::<Verify>()) else {
            return Ok(Report::Unstarted("it is not a `verify` step".to_owned()));
        };
        let secrets = Arc::new(attempt.secrets(launch)?);
        attempt.keep_secrets_in(&secrets.folder)?;
        let log = match attempt.open_log(&secrets) {
            Ok(log) => log,
            Err(report) => return Ok(*report),
        };
        let mut scope = launch.scope();
        scope.set_secrets(secrets.clone());
        // A source's script may still be running for an earlier daemon.
        attempt.helper().clear()?;

        let tools =
            Tools { scratch: attempt.folder.join("scratch"), private: &secrets.folder, lock: None, observer: &log };
        let host = Host::new(&attempt.resources(tools));
        let context = VerifyContext { attempt, launch, scope: &scope, secrets: &secrets, host: &host, log: &log };
        let mut report = verify(&context, step);
        let _ = remove_all(&secrets.folder);
        log.conclude(&mut report);
        Ok(report)
    }

    fn delegate_files(&self, launch: &Launch, _: &StateFolder) -> DelegateFiles {
        let relative = StateFolder::at("");
        let own_release = launch.release.map(|release| release.id);
        let mut files = script::release_files(launch);
        // What the releases applied says which pods are theirs.
        for release in launch.nearby_releases() {
            files.sealed.push(relative.applied(release));
        }
        if let Some(live) = &launch.live
            && Some(live.id) != own_release
        {
            files.read.push(relative.verifications(live.id));
        }
        if let Some(release) = own_release {
            files.returned.push(relative.verifications(release));
        }
        files.returned.push(relative.verification(launch.attempt));
        files
    }

    fn programs(&self, _: &DeploymentSpec, _: &Step) -> Vec<&'static str> {
        Vec::new()
    }
}
