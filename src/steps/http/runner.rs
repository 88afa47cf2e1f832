//! Runs an HTTP step on the attempt's own thread. Only a request that reads is ever sent again.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::kind::{HttpStep, TAG};
use super::response::{BODY_OUTPUT, report_of};
use super::{HttpCall, send};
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
        scope.set_secrets(secrets.clone());
        let read = |path: &str| Ok(attempt.read_file(launch, &secrets, path)?);
        let log = match attempt.open_log(&secrets) {
            Ok(log) => log,
            Err(report) => return Ok(*report),
        };
        let mut report = make_call(attempt, &HttpCall { http, scope: &scope, log: &log, read: &read });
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

fn make_call(attempt: &Attempt, call: &HttpCall) -> Report {
    let request = match call.request() {
        Ok(request) => request,
        Err(error) => return Report::Unstarted(error.to_string()),
    };
    // The attempt counts as started only once nothing else can go wrong before the request is sent.
    if let Err(error) = attempt.mark_started() {
        return Report::Unstarted(error.to_string());
    }
    if call.log.is_stopped() {
        return Report::Unstarted("it was stopped first".to_owned());
    }
    call.log.say(&request.summary);
    match send(request.builder, call.log) {
        Ok(exchange) => report_of(call, &exchange.response),
        Err(error) => error.into_report(),
    }
}

/// Encrypts the masked outputs, and any other that holds a secret. The body alone stays readable around its secrets.
fn protect_outputs(http: &Http, report: &mut Report, log: &Log, secret_store: &SecretStore) -> io::Result<()> {
    let outputs = match report {
        Report::Because(_, inner) => return protect_outputs(http, inner, log, secret_store),
        Report::Succeeded(outputs) | Report::Failed(_, outputs) => outputs,
        _ => return Ok(()),
    };
    for (name, value) in outputs {
        let holds_secret = log.finds_secret_in(value);
        if holds_secret && name == BODY_OUTPUT && !http.masks(name) {
            *value = log.masked(value);
        } else if holds_secret || http.masks(name) {
            *value = secret_store.seal_output(value)?;
        }
    }
    Ok(())
}
