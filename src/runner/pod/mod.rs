//! Runs a script as a pod, from the attempt's own thread.
//!
//! The pod's name is on disk before the pod is made, and `started` before its script may begin. The cluster keeps the
//! log and the exit status, so a daemon that is restarted, even on another machine, picks the step up again.

mod location;
mod log_follower;
mod manifests;
mod transfer;
mod watch;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use self::location::Placed;
pub(super) use self::location::sweep;
use self::log_follower::Tail;
use self::manifests::Blueprint;
use self::watch::Watch;
use super::attempt::Attempt;
use super::outputs::Expected;
use super::script::Ready;
use super::{AttemptUpdate, DefaultRuntime, logs::deferred, workspace::checkout};
use crate::base::expr::Template;
use crate::base::time::Time;
use crate::engine::{Launch, Report, Stall};
use crate::model::entities::{Container, FailureKind, Pods, Runtime};
use crate::model::manifest::Object;
use crate::runner::local::supervisor::{STARTED, keep_result};
use crate::runner::script::image::public;
use crate::system::cluster::{Address, Api, Patch};
use crate::system::files::write_durably;
use crate::system::progress::{Fallible, Fault};
use crate::system::secrets::Masker;

/// The file that says where the attempt's pod is.
pub(super) const POD: &str = "pod";
const LOOK_EVERY: Duration = Duration::from_millis(300);
const TIME_TO_ANSWER: Duration = Duration::from_secs(30);

/// All that it takes to follow a pod that has started. It is kept, encrypted, as its secrets may be rotated or removed meanwhile.
#[derive(Serialize, Deserialize)]
struct Given {
    expected: Expected,
    /// Each folder in the pod, with the one on this machine.
    folders: Vec<(PathBuf, PathBuf)>,
    private: PathBuf,
}

const GIVEN: &str = "given";

impl Attempt<'_> {
    /// Returns how a script's pod is to be made, if it runs as one. A health source's script never does.
    pub(super) fn pods(&self, launch: &Launch) -> Option<Pods> {
        match launch.setting.spec.runtime(&launch.stage) {
            _ if self.errors.is_some() => None,
            Some(Runtime::Kubernetes(pods)) => Some(Pods::clone(pods)),
            Some(Runtime::Shell) => None,
            // The default may have changed since it was started.
            _ if self.folder.join(POD).exists() => Some(Pods::default()),
            _ if self.folder.join(STARTED).exists() => None,
            _ => (self.runner.settings.runtime == DefaultRuntime::Kubernetes).then(Pods::default),
        }
    }

    /// Reports only once the script is known to have stopped, or never started.
    pub(super) fn run_pod(&self, launch: &Launch, pods: &Pods) -> Report {
        let mut stall = launch.stall.clone();
        let mut tell = |now: Option<Stall>| {
            if std::mem::replace(&mut stall, now.clone()) != now {
                (self.runner.deliver)(self.id, AttemptUpdate::Stall(now));
            }
        };
        let masked = |fault: &Fault| {
            self.secrets(launch).map(|secrets| Masker::hide_in(&secrets.all(), &fault.to_string())).unwrap_or_default()
        };
        let unstarted = |fault: Fault| {
            Report::Unstarted(masked(&fault)).because(match fault {
                Fault::Unreachable(_) => Some(FailureKind::Connectivity),
                _ => fault.code().and_then(|code| FailureKind::of_status(code.into())),
            })
        };
        let (placed, folder) = match Placed::choose(self, launch, pods) {
            Ok(placed) => (placed, &self.runner.folder),
            Err(fault) => return unstarted(fault),
        };
        let report = loop {
            if placed.is_given_up(folder) {
                break Report::Lost;
            }
            match self.see_through(launch, pods, &placed, &mut || tell(None)) {
                Ok(report) => break report,
                Err(_) if placed.is_given_up(folder) => {}
                Err(fault) if !self.folder.join(STARTED).exists() => break unstarted(fault),
                Err(fault) => {
                    tell(Some(Stall::Silent(format!("the cluster of its pod ({})", masked(&fault)))));
                    std::thread::sleep(Duration::from_secs(2));
                }
            }
        };
        folder
            .pods()
            .join(&placed.name)
            .exists()
            .then(|| placed.delete_later(folder.clone(), self.secret_store.clone()));
        report
    }

    fn see_through(
        &self,
        launch: &Launch,
        pods: &Pods,
        placed: &Placed,
        on_answer: &mut dyn FnMut(),
    ) -> Fallible<Report> {
        let api = placed.connect(&self.secret_store)?;
        let report = self.result().map_or_else(|| self.follow(launch, pods, &api, placed, on_answer), Ok)?;
        if !placed.is_given_up(&self.runner.folder) {
            // Until its result is on disk, the pod is the only record of it.
            keep_result(&self.folder, serde_json::json!(report).to_string().as_bytes())?;
            let may_be_running =
                self.folder.join(STARTED).exists() && !matches!(report, Report::Succeeded(_) | Report::Failed(..));
            placed
                .delete(&api, &self.runner.folder, may_be_running)
                .or_else(|fault| if may_be_running { Err(fault) } else { Ok(()) })?;
        }
        Ok(report)
    }

    fn get_ready_for_pod(&self, launch: &Launch, pods: &Pods) -> Fallible<Ready> {
        let settings = &self.runner.settings;
        let usual =
            || Template::parse(settings.pod_image.as_ref().unwrap_or(&settings.helper_image), launch.step.at.clone());
        let container = match launch.step.action.script().and_then(|script| script.container.as_deref()) {
            Some(own) => own.clone(),
            None => Container::of(pods.image.clone().map_or_else(usual, Ok).map_err(|error| error.explain())?),
        };
        Ok(self.get_ready(launch, Some(&container))?)
    }

    fn follow(
        &self,
        launch: &Launch,
        pods: &Pods,
        api: &Api,
        placed: &Placed,
        on_answer: &mut dyn FnMut(),
    ) -> Fallible<Report> {
        let (pod, has_started) =
            (Address::new("v1", "Pod", &placed.namespace, &placed.name), self.folder.join(STARTED).exists());
        let is_new = !has_started && api.get(&pod)?.is_none();
        let kept = std::fs::read_to_string(self.folder.join(GIVEN)).ok().filter(|_| !is_new);
        let kept = kept.and_then(|sealed| serde_json::from_str(&self.secret_store.unseal(&sealed).ok()?).ok());
        let (given, ready): (Given, _) = match kept {
            Some(given) if has_started => (given, None),
            kept => {
                let ready = self.get_ready_for_pod(launch, pods)?;
                let mut given = Given {
                    expected: ready.expected.clone(),
                    folders: ready.folders(),
                    private: ready.private.clone(),
                };
                given.expected.hidden.extend(kept.into_iter().flat_map(|kept| kept.expected.hidden));
                (given, Some(ready))
            }
        };
        // Writing would bring back the folder of an attempt that is over.
        let is_given_up = || placed.is_given_up(&self.runner.folder);
        if is_given_up() {
            return Ok(Report::Lost);
        } else if ready.is_some() {
            write_durably(&self.folder.join(GIVEN), &self.secret_store.seal(&serde_json::json!(given).to_string())?)?;
        }
        let preface = ready.as_ref().map_or("", |ready| &ready.preface);
        let log = if given.expected.holds_log { deferred::begin(&self.log)? } else { self.log.clone() };
        let mut tail = Tail::open(&log, self.folder.join("cursor"), &given.expected.hidden, preface)?;
        if let Some(ready) = ready.as_ref().filter(|_| is_new) {
            tail.say(&format!("running as the pod {}/{}", pod.key.namespace, pod.key.name));
            self.create(launch, pods, api, &pod, ready).inspect_err(|fault| tail.say(&fault.to_string()))?;
        }
        let (stuck_since, stopped_since, failed_copies, is_released) = Default::default();
        let files = ready.map(|ready| ready.files).unwrap_or_default();
        let mut watch = Watch {
            attempt: self,
            api,
            placed,
            given: &given,
            files,
            pod,
            tail,
            stuck_since,
            stopped_since,
            failed_copies,
            is_released,
        };
        let start = Instant::now();
        let report = loop {
            match watch.look() {
                _ if is_given_up() => break Ok(Report::Lost),
                Ok(None) => on_answer(),
                ended => break ended.map(|report| report.unwrap_or(Report::Lost)),
            }
            std::thread::sleep((start.elapsed() / 30).clamp(LOOK_EVERY, Duration::from_secs(1)));
        };
        watch.tail.finish();
        if let Ok(report) = &report {
            given.expected.release_log(&given.private, &self.log, report);
        }
        let _ = checkout::remove(&given.private);
        report
    }

    fn create(&self, launch: &Launch, pods: &Pods, api: &Api, pod: &Address, ready: &Ready) -> Fallible<()> {
        let image = ready.prepared.image.as_ref().ok_or("it has no image")?;
        let service_account = pods.service_account.as_ref().map(|name| public(&launch.scope(), name)).transpose()?;
        let (name, helper, run) = (&pod.key.name, &self.runner.settings.helper_image, self.id.workspace.job.run);
        let blueprint = Blueprint { name, pods, ready, image, helper, service_account, run };
        let apply = |mut body: serde_json::Value| {
            body["metadata"]["namespace"] = pod.key.namespace.clone().into();
            api.patch(&Address::of(&Object::new(body.clone(), "")), Patch::Apply, &body, "belay")
        };
        let anchor = apply(blueprint.anchor(launch.deadline.since(Time::now()).as_secs()))?;
        blueprint
            .secrets(&anchor)
            .into_iter()
            .chain([blueprint.pod(&anchor)])
            .try_for_each(|body| apply(body).map(drop))
    }
}
