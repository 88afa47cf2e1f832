//! Runs a `verify` step on the attempt's own thread, and its scripts under supervisors.

use std::fs::{self, File};
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::kind::{TAG, Verify};
use super::{Site, Verifier};
use crate::base::expr::Datum;
use crate::base::time::format_duration;
use crate::engine::{Launch, Report};
use crate::model::analysis::Verification;
use crate::model::entities::{Action, Script, Step, Variables};
use crate::model::plan::DeploymentSpec;
use crate::model::step_kind::AnyStepKind;
use crate::runner::{Attempt, AttemptSecrets, DelegateFiles, Log, RunnerRegistration, StepRunner, remove_all};
use crate::steps::kubernetes::Host;
use crate::steps::script::{self, RunStep};
use crate::system::files::{read_json, write_durably};
use crate::system::progress::{Fallible, Fault, Observer};
use crate::system::state_folder::StateFolder;
use crate::system::tools::Tools;

const MOST_PRINTED: u64 = 1 << 20;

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
        scope.reveal(secrets.clone());
        attempt.helper().clear()?;
        let site = AttemptSite { attempt, launch, secrets: &secrets, log: &log };
        let tools =
            Tools { scratch: attempt.folder.join("scratch"), private: &secrets.folder, lock: None, observer: &log };
        let host = Host::new(&attempt.resources(tools));
        let saved = read_json(&attempt.state_folder().verification(attempt.id));
        let mut report = Verifier { launch, step, scope: &scope, host: &host, site: &site }.run(saved);
        let _ = remove_all(&secrets.folder);
        log.conclude(&mut report);
        Ok(report)
    }

    fn delegate_files(&self, launch: &Launch, _: &StateFolder) -> DelegateFiles {
        let names = StateFolder::at("");
        let own = launch.release.map(|(id, _)| id);
        let mut files = script::release_files(launch);
        // What the releases applied says which pods are theirs.
        files.sealed.extend(launch.nearby_releases().into_iter().map(|id| names.applied(id)));
        if let Some(live) = &launch.live
            && Some(live.id) != own
        {
            files.read.push(names.verifications(live.id));
        }
        files.returned.extend(own.map(|id| names.verifications(id)));
        files.returned.push(names.verification(launch.attempt));
        files
    }

    fn programs(&self, _: &DeploymentSpec, _: &Step) -> Vec<&'static str> {
        Vec::new()
    }
}

/// Gives a verification the log, the workspace and the folder of its attempt.
struct AttemptSite<'a> {
    attempt: &'a Attempt<'a>,
    launch: &'a Launch,
    secrets: &'a AttemptSecrets,
    log: &'a Log,
}

impl Site for AttemptSite<'_> {
    fn log(&self) -> &dyn Observer {
        self.log
    }

    fn masked(&self, text: &str) -> String {
        self.log.masked(text)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        self.attempt.read_file(self.launch, self.secrets, path)
    }

    fn run_script(&self, script: Script, env: Variables, names: Datum, limit: Duration) -> Fallible<String> {
        let attempt = self.attempt.helper();
        let mut launch = self.launch.clone();
        launch.step.action = Action::Execute(AnyStepKind::new(RunStep(script)));
        launch.step.env = env;
        launch.step.frame.verify = Some(names);
        let start = Instant::now();
        let report = std::thread::scope(|threads| {
            let running = std::thread::Builder::new().spawn_scoped(threads, || attempt.run(&launch))?;
            while !running.is_finished() {
                if self.log.is_stopped() || start.elapsed() > limit {
                    attempt.ask_to_stop()?;
                }
                std::thread::sleep(Duration::from_millis(10));
            }
            Ok::<_, io::Error>(running.join().unwrap_or(Report::Lost))
        });
        let read = |path: &std::path::Path| {
            let mut bytes = Vec::new();
            let _ = File::open(path).and_then(|file| file.take(MOST_PRINTED).read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let (printed, errors) = (read(&attempt.log), attempt.error_log.as_deref().map(read).unwrap_or_default());
        attempt.forget();
        let last_words =
            errors.lines().rfind(|line| !line.trim().is_empty()).map(|line| format!(": {line}")).unwrap_or_default();
        Err(match report? {
            Report::Succeeded(_) => return Ok(printed),
            _ if self.log.is_stopped() => Fault::Stopped,
            Report::Failed(why, _) => format!("its script {why}{last_words}").into(),
            Report::Unstarted(why) if start.elapsed() <= limit => format!("its script did not start: {why}").into(),
            Report::Lost => "its script ended without a result".into(),
            _ => {
                format!("its script took more than {}; raise the source's `timeout`", format_duration(limit, 2)).into()
            }
        })
    }

    /// The release gets a copy of its own, which lasts as long as it does.
    fn save(&self, verification: &Verification) -> io::Result<()> {
        let (folder, id, text) = (self.attempt.state_folder(), self.attempt.id, serde_json::to_string(verification)?);
        if verification.finding.verdict.is_none() {
            let unfinished = self.attempt.folder.join("samples");
            return fs::write(&unfinished, text).and_then(|()| fs::rename(unfinished, folder.verification(id)));
        }
        let own =
            self.launch.release.filter(|(_, is_own)| *is_own).map(|(release, _)| folder.kept_verification(release, id));
        own.into_iter().chain([folder.verification(id)]).try_for_each(|path| write_durably(&path, &text))
    }

    fn earlier(&self) -> Vec<Verification> {
        let (folder, Some(live)) = (self.attempt.state_folder(), &self.launch.live) else { return Vec::new() };
        let attempts = live.verifications.iter().rev().filter_map(|note| note.attempt.parse().ok());
        attempts.filter_map(|attempt| read_json(&folder.kept_verification(live.id, attempt))).collect()
    }
}
