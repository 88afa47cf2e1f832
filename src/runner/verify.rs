//! Runs a `verify` step on the attempt's own thread, and its scripts under supervisors.

use std::fs::{self, File};
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::attempt::Attempt;
use super::checkout;
use super::own_log::Log;
use super::secrets::AttemptSecrets;
use crate::base::expr::Datum;
use crate::base::time::format_duration;
use crate::engine::{Launch, Report};
use crate::model::analysis::Verification;
use crate::model::entities::{Action, Script, Variables, Verify};
use crate::steps::verify::{Site, Verifier};
use crate::system::files::{read_json, write_durably};
use crate::system::progress::{Fallible, Fault, Observer};
use crate::system::tools::Tools;

/// The folder, inside the attempt's, of the script that is running.
pub(super) const SCRIPT: &str = "script";
const MOST_PRINTED: u64 = 1 << 20;

struct Lender<'a> {
    attempt: &'a Attempt<'a>,
    launch: &'a Launch,
    secrets: &'a AttemptSecrets,
    log: &'a Log,
}

impl Attempt<'_> {
    pub fn run_verify(&self, launch: &Launch, step: &Verify) -> io::Result<Report> {
        let secrets = Arc::new(self.secrets(launch)?);
        self.keep_secrets_in(&secrets.folder)?;
        let log = match self.open_log(&secrets) {
            Ok(log) => log,
            Err(report) => return Ok(*report),
        };
        let mut scope = launch.scope();
        scope.reveal(secrets.clone());
        let site = Lender { attempt: self, launch, secrets: &secrets, log: &log };
        site.script_attempt().clear()?;
        let tools =
            Tools { scratch: self.folder.join("scratch"), private: &secrets.folder, lock: None, observer: &log };
        let saved = read_json(&self.runner.folder.verification(self.id));
        let mut report = self.runner.with_host(&self.secret_store, tools, |host| {
            Verifier { launch, step, scope: &scope, host, site: &site }.run(saved)
        });
        let _ = checkout::remove(&secrets.folder);
        log.conclude(&mut report);
        Ok(report)
    }
}

impl Lender<'_> {
    fn script_attempt(&self) -> Attempt<'_> {
        let Attempt { runner, id, secret_store, folder, .. } = self.attempt;
        let folder = folder.join(SCRIPT);
        Attempt {
            runner,
            id: *id,
            secret_store: secret_store.clone(),
            log: folder.join("printed"),
            errors: Some(folder.join("errors")),
            folder,
        }
    }
}

impl Site for Lender<'_> {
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
        let (attempt, mut launch, start) = (self.script_attempt(), self.launch.clone(), Instant::now());
        (launch.step.action, launch.step.env, launch.step.frame.verify) = (Action::Run(script), env, Some(names));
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
        let (printed, errors) = (read(&attempt.log), attempt.errors.as_deref().map(read).unwrap_or_default());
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
        let (folder, id, text) = (&self.attempt.runner.folder, self.attempt.id, serde_json::to_string(verification)?);
        if verification.finding.verdict.is_none() {
            let unfinished = self.attempt.folder.join("samples");
            return fs::write(&unfinished, text).and_then(|()| fs::rename(unfinished, folder.verification(id)));
        }
        let own =
            self.launch.release.filter(|(_, is_own)| *is_own).map(|(release, _)| folder.kept_verification(release, id));
        own.into_iter().chain([folder.verification(id)]).try_for_each(|path| write_durably(&path, &text))
    }

    fn earlier(&self) -> Vec<Verification> {
        let (folder, Some(live)) = (&self.attempt.runner.folder, &self.launch.live) else { return Vec::new() };
        let attempts = live.verifications.iter().rev().filter_map(|note| note.attempt.parse().ok());
        attempts.filter_map(|attempt| read_json(&folder.kept_verification(live.id, attempt))).collect()
    }
}
