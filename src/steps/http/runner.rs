//! Runs an HTTP step on the attempt's own thread. Only a request that reads is ever sent again.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::kind::{HttpStep, TAG};
use super::{BODY, Maker};
use crate::engine::{Launch, Report};
use crate::model::entities::{Http, Step};
use crate::model::plan::DeploymentSpec;
use crate::runner::{Attempt, DelegateFiles, Log, RunnerRegistration, StepRunner};
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;

struct HttpRunner;

inventory::submit! { RunnerRegistration { tag: TAG, runner: &HttpRunner } }

impl StepRunner for HttpRunner {
    fn run(&self, attempt: &Attempt, launch: &Launch, _lock: File) -> io::Result<Report> {
        let Some(HttpStep(http)) = launch.step.kind().and_then(|kind| kind.downcast()) else {
            return Ok(Report::Unstarted("it is not an HTTP step".to_owned()));
        };
        if let Some(report) = attempt.result() {
            return Ok(report);
        }
        if attempt.has_started() && !http.only_reads() {
            return Ok(Report::Lost);
        }
        let mut scope = launch.scope();
        let secrets = Arc::new(attempt.secrets(launch)?);
        scope.reveal(secrets.clone());
        let read = |path: &str| attempt.read_file(launch, &secrets, path);
        let log = match attempt.open_log(&secrets) {
            Ok(log) => log,
            Err(report) => return Ok(*report),
        };
        let mut report = Maker { http, scope: &scope, log: &log, read: &read }.run(|| attempt.mark_started());
        protect_outputs(http, &mut report, &log, &attempt.secret_store)?;
        log.conclude(&mut report);
        let _ = attempt.keep_result(&report);
        Ok(report)
    }

    fn delegate_files(&self, _: &Launch, _: &StateFolder) -> DelegateFiles {
        DelegateFiles::default()
    }

    fn programs(&self, _: &DeploymentSpec, _: &Step) -> Vec<&'static str> {
        Vec::new()
    }
}

/// Encrypts the masked outputs. An output that holds a secret becomes a masked one.
fn protect_outputs(http: &Http, report: &mut Report, log: &Log, secret_store: &SecretStore) -> io::Result<()> {
    let outputs = match report {
        Report::Because(_, inner) => return protect_outputs(http, inner, log, secret_store),
        Report::Succeeded(outputs) | Report::Failed(_, outputs) => outputs,
        _ => return Ok(()),
    };
    for (name, value) in outputs {
        let holds_secret = log.finds_secret_in(value);
        if holds_secret && name == BODY && !http.masks(name) {
            *value = log.masked(value);
        } else if holds_secret || http.masks(name) {
            *value = secret_store.seal_output(value)?;
        }
    }
    Ok(())
}
