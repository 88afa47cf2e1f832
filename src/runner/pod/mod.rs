//! Runs a script as a pod, from the attempt's own thread.
//!
//! The pod's name is on disk before the pod is made, and `started` before its script may begin. The cluster keeps the
//! log and the exit status, so a daemon that is restarted, even on another machine, picks the step up again.

mod files;
mod spec;
mod tail;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use self::spec::{Blueprint, login_of};
use self::tail::Tail;
use self::watch::Watch;
use super::attempt::Attempt;
use super::script::Ready;
use super::supervisor::{STARTED, keep_result};
use super::{DefaultRuntime, Word, checkout};
use crate::cluster::{Access, Address, Api, Patch};
use crate::engine::{Launch, Report, Stall};
use crate::expr::{Template, text_of};
use crate::manifest::{Object, text};
use crate::progress::{Fallible, Fault, Unobserved};
use crate::secrets::Masker;
use crate::spec::{Container, FailureKind, Pods, Runtime, unscoped};
use crate::steps::image::public;
use crate::store::{read_json, write_durably};
use crate::time::Time;

/// The file that says where the attempt's pod is.
pub(super) const POD: &str = "pod";
const LOOK_EVERY: Duration = Duration::from_millis(300);
const TIME_TO_ANSWER: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct Placed {
    context: String,
    namespace: String,
    name: String,
}

impl Attempt<'_> {
    /// Returns how a script's pod is to be made, if it runs as one. A health source's script never does.
    pub fn pods(&self, launch: &Launch) -> Option<Pods> {
        match launch.setting.recipe.runtime(&launch.stage) {
            _ if self.errors.is_some() => None,
            Some(Runtime::Kubernetes(pods)) => Some(Pods::clone(pods)),
            Some(Runtime::Shell) => None,
            // The default may have changed since it was started.
            _ if self.folder.join(POD).exists() => Some(Pods::default()),
            _ if self.folder.join(STARTED).exists() => None,
            _ => (self.runner.settings.runtime == DefaultRuntime::Kubernetes).then(Pods::default),
        }
    }

    /// Reports only once the pod is gone, or was never started.
    pub fn run_pod(&self, launch: &Launch, pods: &Pods) -> Report {
        let mut stall = launch.stall.clone();
        let mut tell = |now: Option<Stall>| {
            if std::mem::replace(&mut stall, now.clone()) != now {
                (self.runner.deliver)(self.id, Word::Stall(now));
            }
        };
        loop {
            let fault = match self.see_through(launch, pods, &mut || tell(None)) {
                Ok(report) => return report,
                Err(fault) => fault,
            };
            let why = self
                .secrets(launch)
                .map(|secrets| Masker::new(&secrets.all()).hide(&fault.to_string()))
                .unwrap_or_default();
            if !self.folder.join(POD).exists() || !self.folder.join(STARTED).exists() {
                let kind = if let Fault::Unreachable(_) = fault {
                    Some(FailureKind::Connectivity)
                } else {
                    fault.code().and_then(|code| FailureKind::of_status(code.into()))
                };
                return Report::Unstarted(why).because(kind);
            }
            tell(Some(Stall::Silent(format!("the cluster of its pod ({why})"))));
            std::thread::sleep(Duration::from_secs(2));
        }
    }

    fn see_through(&self, launch: &Launch, pods: &Pods, on_answer: &mut dyn FnMut()) -> Fallible<Report> {
        let (api, placed) = self.place(launch, pods)?;
        let pod = Address::new("v1", "Pod", &placed.namespace, &placed.name);
        let report = match self.result() {
            Some(report) => Ok(report),
            None => self.follow(launch, pods, &api, pod.clone(), on_answer),
        };
        let has_started = self.folder.join(STARTED).exists();
        // One that has been given up has no folder, and is deleted whatever its state.
        if has_started && report.is_err() {
            return report;
        }
        report
            .iter()
            .for_each(|report| drop(keep_result(&self.folder, serde_json::json!(report).to_string().as_bytes())));
        let is_over = matches!(report, Ok(Report::Succeeded(_) | Report::Failed(..)));
        match delete(&api, &placed, has_started && !is_over) {
            Err(fault) if has_started && !is_over => return Err(fault),
            Err(fault) => {
                tracing::warn!("cannot delete the pod {}, which its cluster will do in a day: {fault}", placed.name)
            }
            Ok(()) => {}
        }
        report
    }

    fn place(&self, launch: &Launch, pods: &Pods) -> Fallible<(Api<'static>, Placed)> {
        let (mut scope, earlier) = (launch.scope(), read_json::<Placed>(&self.folder.join(POD)));
        scope.reveal(Arc::new(self.vault.with(launch.setting.recipe.secrets.clone())));
        let evaluate = |text: Option<&Template>| {
            let value = text.map(|text| scope.value(text).map_err(|error| error.explain())).transpose()?;
            Ok::<_, Fault>(value.map(|found| text_of(&found.value)))
        };
        let connector = launch.setting.recipe.connector(pods.connector.as_ref());
        let named = pods.context.as_ref().or(connector.and_then(|connector| connector.context.as_ref()));
        let context = evaluate(named)?.or(evaluate(pods.connector.as_ref())?.map(|name| unscoped(&name).to_owned()));
        let context = earlier.as_ref().map(|placed| placed.context.clone()).or(context);
        let given = connector.filter(|connector| connector.url.is_some());
        let given =
            given.map(|connector| crate::render::kubeconfig_of(connector, context.clone(), evaluate)).transpose()?;
        let api = Api::connect(Access::find(context.as_deref(), given.as_deref())?, &Unobserved, TIME_TO_ANSWER)?;
        if let Some(placed) = earlier {
            return Ok((api, placed));
        }
        let namespace = evaluate(pods.namespace.as_ref())?.or(self.runner.settings.pod_namespace.clone());
        let namespace = namespace.unwrap_or_else(|| api.access.namespace().to_owned());
        if !crate::render::is_label(&namespace, 63) {
            return Err(format!("`{namespace}` cannot name a namespace").into());
        }
        let name = format!("belay-{}-{:.8}", self.id, crate::access::new_secret()?);
        let placed = Placed { context: api.access.context.clone(), namespace, name };
        write_durably(&self.folder.join(POD), &serde_json::json!(placed).to_string())?;
        Ok((api, placed))
    }

    fn follow(
        &self,
        launch: &Launch,
        pods: &Pods,
        api: &Api,
        pod: Address,
        on_answer: &mut dyn FnMut(),
    ) -> Fallible<Report> {
        let settings = &self.runner.settings;
        let usual =
            || Template::parse(settings.pod_image.as_ref().unwrap_or(&settings.helper_image), launch.step.at.clone());
        let container = match launch.step.action.script().and_then(|script| script.container.as_deref()) {
            Some(own) => own.clone(),
            None => Container::of(pods.image.clone().map_or_else(usual, Ok).map_err(|error| error.explain())?),
        };
        let ready = self.get_ready(launch, Some(&container))?;
        let mut tail = Tail::open(&self.log, self.folder.join("cursor"), &ready.expected.hidden, &ready.preface)?;
        if !self.folder.join(STARTED).exists() && api.get(&pod)?.is_none() {
            tail.say(&format!("running as the pod {}/{}", pod.key.namespace, pod.key.name));
            self.create(launch, pods, api, &pod, &ready).inspect_err(|fault| tail.say(&fault.to_string()))?;
        }
        let mut watch = Watch {
            attempt: self,
            api,
            ready: &ready,
            pod,
            tail,
            stuck_since: None,
            failed_copies: 0,
            is_released: false,
        };
        let start = Instant::now();
        let report = loop {
            match watch.look() {
                _ if !self.folder.join(POD).exists() => break Ok(Report::Lost),
                Ok(None) => on_answer(),
                ended => break ended.map(|report| report.unwrap_or(Report::Lost)),
            }
            std::thread::sleep((start.elapsed() / 30).clamp(LOOK_EVERY, Duration::from_secs(1)));
        };
        watch.tail.finish();
        let _ = checkout::remove(&ready.private);
        report
    }

    fn create(&self, launch: &Launch, pods: &Pods, api: &Api, pod: &Address, ready: &Ready) -> Fallible<()> {
        let image = ready.prepared.image.as_ref().ok_or("it has no image")?;
        let service_account = pods.service_account.as_ref().map(|name| public(&launch.scope(), name)).transpose()?;
        let (name, helper, run) = (&pod.key.name, &self.runner.settings.helper_image, self.id.workspace.job.run);
        let blueprint = Blueprint { name, pods, ready, image, helper, service_account, run };
        let apply = |mut body: serde_json::Value| {
            body["metadata"]["namespace"] = pod.key.namespace.clone().into();
            api.patch(&Address::of(&Object::new(body.clone(), "")), Patch::Apply, &body, "belay", false)
        };
        let anchor = apply(blueprint.anchor(launch.deadline.since(Time::now()).as_secs()))?;
        blueprint
            .secrets(&anchor)
            .into_iter()
            .chain([blueprint.pod(&anchor)])
            .try_for_each(|body| apply(body).map(drop))
    }
}

/// With `waits`, the script may be running, and has stopped when this returns.
fn delete(api: &Api, Placed { namespace, name, .. }: &Placed, waits: bool) -> Fallible<()> {
    let all =
        [("v1", "Pod", name), ("v1", "Secret", name), ("v1", "Secret", &login_of(name)), ("batch/v1", "Job", name)];
    for (version, kind, name) in all {
        let address = Address::new(version, kind, namespace, name);
        let Some(live) = api.get(&address)? else { continue };
        api.delete(&address, &live)?;
        if waits && text(&live["kind"]) == "Pod" {
            api.await_deletion(&address, &live)?;
        }
    }
    Ok(())
}
