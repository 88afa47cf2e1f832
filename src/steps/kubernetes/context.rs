//! One attempt at a built-in step, with its cluster, its target's inventory and its release's record.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use crate::base::expr::Datum;
use crate::base::time::Time;
use crate::engine::{Launch, ReleaseId, Role};
use crate::model::catalog::TargetId;
use crate::model::manifest::fields;
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::kind::{FAIL_FAST, KubernetesSpec, KubernetesStep, Operation};
use crate::steps::kubernetes::ownership::claims::Held;
use crate::steps::kubernetes::render::{Rendered, Renderer};
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::record::{Journal, Record};
use crate::system::cluster::{self, Access, Address, Api, FailFast, Patch, Waiting};
use crate::system::progress::{Fallible, Fault, Observer};

/// How long the cluster may be out of reach, and Helm's hooks may take.
const USUAL_APPLY_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Session<'a> {
    pub launch: &'a Launch,
    pub host: &'a Host<'a>,
    pub step: &'a Renderer<'a>,
    pub api: Api<'a>,
    pub target: TargetId,
    /// For the objects that name none.
    pub namespace: String,
    pub release: ReleaseId,
    pub inventory: Inventory,
    pub record: Record,
    pub journal: &'a mut Journal,
    pub held: Held<'a>,
    pub outputs: BTreeMap<String, String>,
    pub apply_timeout: Duration,
    pub is_dry: bool,
    began: Time,
    pub rendered: Option<Rendered>,
}

/// `remembered` stands in for the current context, which someone may have switched since the deployment.
pub fn connect<'a>(
    step: &Renderer,
    remembered: Option<&str>,
    observer: &'a dyn Observer,
    patience: Duration,
) -> Fallible<(Api<'a>, String)> {
    let access = Access::find(step.context()?.as_deref().or(remembered), step.kubeconfig()?.as_deref())?;
    let namespace = step.namespace()?.unwrap_or_else(|| access.namespace().to_owned());
    Ok((Api::connect(access, observer, patience)?, namespace))
}

impl Session<'_> {
    pub fn open<T>(
        launch: &Launch,
        host: &Host,
        journal: &mut Journal,
        act: impl FnOnce(&mut Session) -> Fallible<T>,
    ) -> Fallible<T> {
        let (spec, step) = (&launch.setting.spec, KubernetesStep::of(&launch.step).ok_or("it is not a built-in step")?);
        let target = launch.target().ok_or("it has no service")?;
        // One of belay's own steps sees the inputs of the stage that deployed.
        let own_stage = spec.kubernetes_steps().next().map_or(&*spec.stages[0], |(stage, _, _)| stage);
        let stage = if matches!(launch.role, Role::Deploy | Role::Finally | Role::Rollback) {
            &launch.stage
        } else {
            own_stage
        };
        let previous = launch.previous.as_ref().map(|release| Datum::map(release.as_previous()));
        let reads_files = step.uses.renders() || step.paths().next().is_some() || step.uses == Operation::Delete;
        host.with_renderer(&launch.setting, Some((stage, &launch.step, previous)), reads_files, |step| {
            let inventory = Inventory::for_launch(host.folder, launch)?;
            let (release, is_own) = launch.release.unwrap_or_default();
            let apply_timeout = step.period("apply_timeout")?.unwrap_or(USUAL_APPLY_TIMEOUT);

            let (api, namespace) = connect(step, inventory.context_for(launch), host.tools.observer, apply_timeout)?;
            api.observer.say(&format!("context {} at {}, namespace {namespace}", api.access.context, api.server()));
            let own = if is_own { Record::load(host, release).unwrap_or_default() } else { None };
            let of_live = |live| {
                host.record_of(live, &inventory)
                    .inspect_err(|fault| api.observer.say(&format!("warning: {fault}")))
                    .ok()
            };
            let inherited = || Some(of_live(launch.live.as_ref()?)??.inherited());
            let record = own.or_else(inherited).unwrap_or_default();
            let mut session = Session {
                began: journal.decide("began", || Ok(Time::now()))?,
                record: Record { owner: inventory.owner.clone(), ..record },
                held: host.claims.hold(&api, &inventory.owner),
                is_dry: step.flag("only_dry_run")?,
                outputs: BTreeMap::new(),
                rendered: None,
                launch,
                host,
                step,
                api,
                target,
                namespace,
                release,
                inventory,
                journal,
                apply_timeout,
            };
            session.enlist_adopted()?;
            act(&mut session)
        })
    }

    /// What `--adopt` took to be live has never been through the inventory.
    fn enlist_adopted(&mut self) -> Fallible<()> {
        let Some(live) = self.launch.live.as_ref().filter(|live| live.run == 0 && self.inventory.context.is_none())
        else {
            return Ok(());
        };
        for entry in &self.record.entries {
            let Ok(Some(found)) = self.api.get(&Address::of(&entry.object)) else { continue };
            self.inventory.enlist(entry, true, live.id);
            let uid = found["metadata"]["uid"].as_str().map(str::to_owned);
            self.inventory
                .items
                .last_mut()
                .into_iter()
                .for_each(|item| (item.uid, item.is_unmarked) = (uid.clone(), true));
        }
        Ok(())
    }

    pub fn say(&self, line: &str) {
        self.api.observer.say(line);
    }

    pub fn publish(&mut self, name: &str, value: impl ToString) {
        self.outputs.insert(name.to_owned(), value.to_string());
    }

    /// Publishes the workloads among `addresses`, in the form that `workload` and `resources` take.
    pub fn publish_workloads(&mut self, name: &str, addresses: &[Address]) {
        let workloads = addresses.iter().filter(|address| crate::model::manifest::pods::is_workload(&address.key));
        self.publish(
            name,
            Vec::from_iter(workloads.map(|Address { key, .. }| format!("{}/{key}", key.namespace))).join(","),
        );
    }

    /// A stage with `release: false` leaves the live release's record as it is.
    pub fn save_record(&self) -> Fallible<()> {
        let is_own = self.launch.release.is_some_and(|(_, is_own)| is_own) && self.launch.stage.release;
        if is_own { self.record.save(self.host, self.release) } else { Ok(()) }
    }

    pub fn save_inventory(&mut self) -> Fallible<()> {
        self.inventory.context = Some(self.api.access.context.clone());
        self.inventory.git_ref = Some(self.launch.setting.origin.git_ref.clone());
        self.inventory.save(self.host.folder)
    }

    pub fn named(&self, input: &str) -> Fallible<Vec<Address>> {
        self.step.list(input)?.iter().map(|written| self.api.named(written, &self.namespace)).collect()
    }

    /// Patches an object, and takes the result into the record, so that it is no drift.
    pub fn amend(&mut self, address: &Address, form: Patch, body: &Value) -> Fallible<()> {
        self.journal.begin_changes()?;
        let live = self.api.patch(address, form, body, fields::BELAY_PATCH)?;
        self.absorb(address, &live)
    }

    pub fn absorb(&mut self, address: &Address, live: &Value) -> Fallible<()> {
        let Some(entry) = self.record.find(&address.key) else { return Ok(()) };
        entry.object.body = fields::extract(live, entry.manager());
        self.step.complete(std::slice::from_mut(&mut entry.object))?;
        self.save_record()
    }

    pub fn await_health(&self, addresses: &[Address]) -> Fallible<()> {
        if self.step.flag("skip_steady_state_check")? {
            return Ok(());
        }
        self.await_ready(addresses)
    }

    pub fn waiting(&self) -> Fallible<Waiting> {
        // A step with a timeout of its own is stopped by the engine.
        let limit = self.step.period("steady_state_timeout")?.or(self.launch.step.timeout.map(|_| Duration::MAX));
        Ok(Waiting {
            limit,
            fail_fast: self.fail_fast()?,
            checks: self.launch.health_checks.clone(),
            began: self.began,
            forgives_restarts: self.launch.role != Role::Deploy,
            may_give_way: self.launch.role == Role::Deploy,
            intervenes: self.launch.step.may_change_things(),
        })
    }

    /// Waits even if the step skips its own check, as something else depends on these.
    pub fn await_ready(&self, addresses: &[Address]) -> Fallible<()> {
        let waiting = self.waiting()?;
        match cluster::await_health(&self.api, addresses, waiting.clone()) {
            Err(Fault::Other(message)) => Err(Fault::Unhealthy(message)),
            Err(Fault::Stopped) => {
                let last_look = Unstoppable(self.api.observer);
                let api = Api::connect(self.api.access.clone(), &last_look, Duration::ZERO).ok();
                let description = api.and_then(|api| cluster::describe_unready(&api, addresses, waiting));
                Err(description.map_or(Fault::Stopped, Fault::Unhealthy))
            }
            result => result,
        }
    }

    fn fail_fast(&self) -> Fallible<FailFast> {
        let mut written = self.step.text(FAIL_FAST)?;
        // A release that needed more patience to be deployed needs it to be restored too.
        if written.is_none() && self.launch.role != Role::Deploy {
            let main = self.launch.setting.spec.main_kubernetes_step();
            written = main.and_then(|(_, _, step)| step.input(FAIL_FAST).first()?.as_literal().map(str::to_owned));
        }
        match written.map(|text| text.to_lowercase()).as_deref() {
            None | Some("true") => Ok(FailFast::default()),
            Some("false") => Ok(FailFast::Off),
            Some(text) => match text.parse::<u32>() {
                Ok(restarts) => Ok(FailFast::On { restarts: restarts.into() }),
                Err(_) => Err(format!("`fail_fast` must be true, false or `{{restarts: N}}`, and is `{text}`").into()),
            },
        }
    }
}

struct Unstoppable<'a>(&'a dyn Observer);

impl Observer for Unstoppable<'_> {
    fn say(&self, line: &str) {
        self.0.say(line);
    }

    fn hide(&self, secret: &str) {
        self.0.hide(secret);
    }

    fn is_stopped(&self) -> bool {
        false
    }
}
