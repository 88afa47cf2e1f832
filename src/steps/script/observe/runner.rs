//! Runs the `observe` script where the deployment's scripts ran, and judges what it prints.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;

use super::kind::{OBSERVE, ObserveStep};
use crate::base::expr::Template;
use crate::engine::{Launch, Report};
use crate::model::entities::{Action, Script, Shell, Step};
use crate::model::plan::DeploymentSpec;
use crate::model::running_version::{ExpectedVersion, RunningVersion};
use crate::model::step_kind::AnyStepKind;
use crate::runner::{Attempt, DelegateFiles, RunnerRegistration, StepRunner, helper_script};
use crate::steps::script::{RunStep, release_files};
use crate::system::progress::Observer;
use crate::system::state_folder::StateFolder;

/// The output under which a pod publishes what its script has printed.
const PRINTED: &str = "BELAY_PRINTED";

struct ObserveRunner;

inventory::submit! { RunnerRegistration { tag: OBSERVE, runner: &ObserveRunner } }

impl StepRunner for ObserveRunner {
    fn run(&self, attempt: &Attempt, launch: &Launch, lock: File) -> io::Result<Report> {
        let Some(step) = launch.step.kind().and_then(|kind| kind.downcast::<ObserveStep>()) else {
            return Ok(Report::Unstarted("it is not an `observe` step".to_owned()));
        };
        if attempt.runs_script_as_pod(launch) {
            return Ok(run_as_pod(attempt, launch, step, lock));
        }

        let log = match attempt.open_log(&attempt.secrets(launch)?) {
            Ok(log) => log,
            Err(report) => return Ok(*report),
        };
        let output = helper_script::run(&attempt.helper(), launch, || log.is_stopped())?;
        for line in output.errors.lines().chain(output.printed.lines()) {
            log.say(line);
        }
        let mut report = match output.report {
            Report::Succeeded(_) => judge(&step.expected, &output.printed),
            Report::Failed(why, _) => failure(helper_script::with_last_error(&why, &output.errors)),
            other => other,
        };
        log.conclude(&mut report);
        Ok(report)
    }

    /// The script only reads its release's folder, so nothing comes back.
    fn delegate_files(&self, launch: &Launch, _: &StateFolder) -> DelegateFiles {
        DelegateFiles { read: release_files(launch).returned, ..DelegateFiles::default() }
    }

    fn programs(&self, _: &DeploymentSpec, _: &Step) -> Vec<&'static str> {
        Vec::new()
    }
}

/// A pod's log mixes standard output with standard error. So its script publishes the former as an output.
fn run_as_pod(attempt: &Attempt, launch: &Launch, step: &ObserveStep, lock: File) -> Report {
    if !matches!(step.script.shell, Shell::Sh | Shell::Bash) {
        return Report::Unstarted("in a pod, an `observe` script must be for sh or bash".to_owned());
    }
    let written = &step.script.script;
    let file = r#""$BELAY_OUTPUT.printed""#;
    let text = format!("( {}\n) > {file}\n{PRINTED}=$(tail -c 4096 {file})", written.source());
    let script = match Template::parse(&text, written.at().clone()) {
        Ok(script) => script,
        Err(error) => return Report::Unstarted(error.explain()),
    };
    let outputs = BTreeMap::from([(PRINTED.to_owned(), PRINTED.to_owned())]);
    let mut launch = launch.clone();
    launch.step.action = Action::Execute(AnyStepKind::new(RunStep(Script { script, outputs, ..step.script.clone() })));
    match attempt.run_script(&launch, lock) {
        Report::Succeeded(outputs) => judge(&step.expected, outputs.get(PRINTED).map_or("", String::as_str)),
        Report::Failed(why, _) => Report::Failed(why, BTreeMap::new()),
        other => other,
    }
}

fn judge(expected: &ExpectedVersion, printed: &str) -> Report {
    let name = expected.name();
    match expected.compare(printed) {
        Ok(RunningVersion::Expected) => Report::Succeeded(BTreeMap::new()),
        Ok(RunningVersion::Nothing) => failure(format!("found nothing running, not {name}")),
        Ok(RunningVersion::Other(running)) => failure(format!("found {running} running, not {name}")),
        Err(unclear) => failure(unclear.to_string()),
    }
}

/// `message` follows the step's name.
fn failure(message: String) -> Report {
    Report::Failed(message.into(), BTreeMap::new())
}
