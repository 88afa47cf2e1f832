//! Runs a script as a pod, from the attempt's own thread.
//!
//! The pod's name is on disk before the pod is made, and `started` before its script may begin. The cluster keeps the
//! log and the exit status, so a daemon that is restarted, even on another machine, picks the step up again.

mod location;
mod log_follower;
mod manifests;
mod private_log;
mod record;
mod transfer;
mod watch;

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::location::PodLocation;
pub(super) use self::location::sweep;
use self::log_follower::LogFollower;
use self::manifests::PodManifests;
use self::private_log::Redirect;
use self::record::PodRecord;
use self::transfer::FileTransfer;
use self::watch::PodWatch;
use super::attempt::Attempt;
use super::attempt_folder::{self, POD};
use super::logs::deferred;
use super::script::{self, ReadyScript, evaluate_public};
use super::{DefaultRuntime, remove_all};
use crate::base::expr::{ExprError, Template};
use crate::base::time::Time;
use crate::engine::{Launch, Report, Stall};
use crate::model::entities::{Container, FailureKind, Pods, Runtime};
use crate::model::manifest::Object;
use crate::system::cluster::{Address, Api, Patch};
use crate::system::progress::{Fallible, Fault};
use crate::system::secrets::Masker;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(300);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);
const RECONNECT_AFTER: Duration = Duration::from_secs(2);

/// Returns the settings of a script's pod, or `None` if the script does not run as a pod. A helper script never does.
pub(super) fn settings_for(attempt: &Attempt, launch: &Launch) -> Option<Pods> {
    if attempt.is_helper() {
        return None;
    }
    match launch.context.spec.runtime(&launch.stage) {
        Some(Runtime::Kubernetes(settings)) => Some(Pods::clone(settings)),
        Some(Runtime::Shell) => None,
        _ => is_pod_by_default(attempt).then(Pods::default),
    }
}

/// An attempt that is under way stays where it is, even if the operator has changed the default since.
fn is_pod_by_default(attempt: &Attempt) -> bool {
    if attempt.has_file(POD) {
        return true;
    }
    !attempt.has_started() && attempt.runner.settings.runtime == DefaultRuntime::Kubernetes
}

/// Reports only once the script is known to have stopped, or never to have started.
pub(super) fn run(attempt: &Attempt, launch: &Launch, settings: &Pods) -> Report {
    let location = match PodLocation::choose(attempt, launch, settings) {
        Ok(location) => location,
        Err(fault) => return unstarted(attempt, launch, &fault),
    };
    let mut step = PodStep { attempt, launch, settings, location: &location, reported_stall: launch.stall.clone() };
    let report = step.run_through_outages();

    let state_folder = attempt.state_folder();
    if location.is_awaiting_deletion(state_folder) {
        location.delete_in_background(state_folder.clone(), attempt.secret_store.clone());
    }
    report
}

fn unstarted(attempt: &Attempt, launch: &Launch, fault: &Fault) -> Report {
    let kind = match fault {
        Fault::Unreachable(_) => Some(FailureKind::Connectivity),
        _ => fault.code().and_then(|code| FailureKind::of_status(code.into())),
    };
    Report::Unstarted(masked_message(attempt, launch, fault)).because(kind)
}

fn masked_message(attempt: &Attempt, launch: &Launch, fault: &Fault) -> String {
    match attempt.secrets(launch) {
        Ok(secrets) => Masker::hide_in(&secrets.all(), &fault.to_string()),
        Err(_) => String::new(),
    }
}

/// An attempt whose pod has been given a name and a cluster.
struct PodStep<'a> {
    attempt: &'a Attempt<'a>,
    launch: &'a Launch,
    settings: &'a Pods,
    location: &'a PodLocation,
    /// What the engine was last told.
    reported_stall: Option<Stall>,
}

impl PodStep<'_> {
    /// Once the script has started, a cluster that does not answer is waited for.
    fn run_through_outages(&mut self) -> Report {
        while !self.is_abandoned() {
            let fault = match self.run_and_delete() {
                Ok(report) => return report,
                Err(fault) => fault,
            };
            if self.is_abandoned() {
                continue;
            }
            if !self.attempt.has_started() {
                return unstarted(self.attempt, self.launch, &fault);
            }
            let message = masked_message(self.attempt, self.launch, &fault);
            self.set_stall(Some(Stall::Silent(format!("the cluster of its pod ({message})"))));
            std::thread::sleep(RECONNECT_AFTER);
        }
        Report::Lost
    }

    fn is_abandoned(&self) -> bool {
        self.location.is_abandoned(self.attempt.state_folder())
    }

    fn set_stall(&mut self, stall: Option<Stall>) {
        if self.reported_stall != stall {
            self.reported_stall.clone_from(&stall);
            self.attempt.report_stall(stall);
        }
    }

    fn run_and_delete(&mut self) -> Fallible<Report> {
        let api = self.location.connect(&self.attempt.secret_store)?;
        let report = match self.attempt.result() {
            Some(report) => report,
            None => self.create_and_follow(&api)?,
        };
        if self.is_abandoned() {
            return Ok(report);
        }
        // Until its result is on disk, the pod is the only record of that result.
        attempt_folder::write_result(&self.attempt.folder, json!(report).to_string().as_bytes())?;

        let state_folder = self.attempt.state_folder();
        let may_be_running = self.attempt.has_started() && !matches!(report, Report::Succeeded(_) | Report::Failed(..));
        if may_be_running {
            self.location.delete_and_wait(&api, state_folder)?;
        } else {
            // If this fails, the pod is deleted in the background.
            let _ = self.location.delete(&api, state_folder);
        }
        Ok(report)
    }

    /// Makes the pod unless it has been made before, and follows it to its end.
    fn create_and_follow(&mut self, api: &Api) -> Fallible<Report> {
        let attempt = self.attempt;
        let pod = Address::new("v1", "Pod", &self.location.namespace, &self.location.name);
        let has_started = attempt.has_started();
        let is_new = !has_started && api.get(&pod)?.is_none();
        let saved = if is_new { None } else { PodRecord::load(attempt) };
        let mut redirect = None;
        let (record, ready) = match saved {
            Some(record) if has_started => (record, None),
            saved => {
                let ready = self.prepare_script()?;
                redirect = Redirect::for_script(&ready);
                (PodRecord::new(&ready, redirect.as_ref(), saved), Some(ready))
            }
        };
        // Writing would bring back the folder of an attempt that is over.
        if self.is_abandoned() {
            return Ok(Report::Lost);
        }
        if ready.is_some() {
            record.save(attempt)?;
        }

        let preface = ready.as_ref().map_or("", |ready| &ready.preface);
        let mut log = open_log(attempt, &record, preface)?;
        if is_new && let Some(ready) = &ready {
            log.say(&format!("running as the pod {}/{}", pod.key.namespace, pod.key.name));
            if let Err(fault) = self.create(api, &pod, ready, redirect.as_ref()) {
                log.say(&fault.to_string());
                return Err(fault);
            }
        }

        let secret_files = ready.map(|ready| ready.secret_files).unwrap_or_default();
        let transfer = FileTransfer { attempt, api, pod: &pod, record: &record, secret_files };
        let mut watch = PodWatch::new(transfer, self.location, log);
        let report = self.poll_until_ended(&mut watch);
        watch.finish_log();
        if let Ok(report) = &report {
            record.output_rules.release_log(&record.secret_folder, &attempt.log, report);
        }
        let _ = remove_all(&record.secret_folder);
        report
    }

    fn poll_until_ended(&mut self, watch: &mut PodWatch) -> Fallible<Report> {
        let start = Instant::now();
        loop {
            let outcome = watch.poll();
            if self.is_abandoned() {
                return Ok(Report::Lost);
            }
            if let Some(report) = outcome? {
                return Ok(report);
            }
            self.set_stall(None);
            // The longer a step has run, the less a moment's delay matters.
            std::thread::sleep((start.elapsed() / 30).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
        }
    }

    fn prepare_script(&self) -> Fallible<ReadyScript> {
        let container = match script::own_container(self.launch) {
            Some(own) => own.clone(),
            None => Container::of(self.default_image().map_err(|error| error.explain())?),
        };
        script::prepare(self.attempt, self.launch, Some(&container)).map_err(|error| error.to_string().into())
    }

    /// Returns the image of a step that names none: the stage's, or else the operator's.
    fn default_image(&self) -> Result<Template, ExprError> {
        if let Some(image) = &self.settings.image {
            return Ok(image.clone());
        }
        let operator = &self.attempt.runner.settings;
        let image = operator.pod_image.as_ref().unwrap_or(&operator.helper_image);
        Template::parse(image, self.launch.step.at.clone())
    }

    fn create(&self, api: &Api, pod: &Address, ready: &ReadyScript, redirect: Option<&Redirect>) -> Fallible<()> {
        let image = ready.script.image.as_ref().ok_or("it has no image")?;
        let service_account = match &self.settings.service_account {
            Some(name) => Some(evaluate_public(&self.launch.scope(), name)?),
            None => None,
        };
        let manifests = PodManifests {
            name: &pod.key.name,
            settings: self.settings,
            ready,
            redirect,
            image,
            helper_image: &self.attempt.runner.settings.helper_image,
            service_account,
            run: self.attempt.id.workspace.job.run,
        };
        let namespace = &pod.key.namespace;
        let seconds_left = self.launch.deadline.since(Time::now()).as_secs();
        let owner = apply(api, namespace, manifests.owner_job(seconds_left))?;
        for secret in manifests.secrets(&owner) {
            apply(api, namespace, secret)?;
        }
        apply(api, namespace, manifests.pod(&owner))?;
        Ok(())
    }
}

fn open_log(attempt: &Attempt, record: &PodRecord, preface: &str) -> std::io::Result<LogFollower> {
    let rules = &record.output_rules;
    let file = if rules.defers_log { deferred::begin(&attempt.log)? } else { deferred::current_file(&attempt.log) };
    LogFollower::open(&file, attempt.folder.join("cursor"), &rules.hidden, preface)
}

/// Returns the object as the cluster has it.
fn apply(api: &Api, namespace: &str, mut manifest: Value) -> Fallible<Value> {
    manifest["metadata"]["namespace"] = namespace.into();
    let address = Address::of(&Object::new(manifest.clone(), ""));
    api.patch(&address, Patch::Apply, &manifest, "belay")
}
