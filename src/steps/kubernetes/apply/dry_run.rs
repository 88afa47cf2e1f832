//! Tries objects on the server before any is written.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::model::manifest::diff::{is_terminating, meaning};
use crate::model::manifest::fields::{self, Reach, config_hash};
use crate::model::manifest::{CONFIG_HASH, OWNER, Object, SECRET_FIELDS, health, hooks, pods, put};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::state::record::Entry;
use crate::system::cluster::{self, Address, Autoscalers, Objection};
use crate::system::progress::{Fallible, Fault};

/// Another service of the same commit may be about to add a CRD.
const TIME_FOR_A_KIND: Duration = Duration::from_secs(10);

pub struct Change {
    pub entry: Entry,
    /// As it is sent.
    pub object: Object,
    /// As it is sent once the live one has been deleted, which leaves nothing to others.
    pub anew: Object,
    pub live: Option<Value>,
    pub verdict: DryRunOutcome,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DryRunOutcome {
    Same,
    Differs,
    Recreate,
    /// It cannot be tried until an earlier wave has been written.
    Untried,
}

impl Change {
    /// Returns the live object, unless that is on its way out.
    pub fn lasting(&self) -> Option<&Value> {
        self.live.as_ref().filter(|live| !is_terminating(live))
    }

    pub fn describe(&self) -> String {
        let verb = match self.verdict {
            _ if self.lasting().is_none() => "created",
            DryRunOutcome::Same => "unchanged",
            DryRunOutcome::Recreate => "recreated",
            DryRunOutcome::Differs | DryRunOutcome::Untried => "configured",
        };
        format!("{} {verb}", self.object.key())
    }
}

impl Session<'_> {
    /// Reads what is there, and makes what is to be sent.
    pub fn prepare(&self, entries: Vec<Entry>) -> Fallible<Vec<Change>> {
        let mut autoscalers = Autoscalers::new(entries.iter().map(|entry| &entry.object));
        let mut objects = Vec::new();
        let mut all_live = Vec::new();
        let mut all_anew = Vec::new();
        for entry in &entries {
            let mut object = entry.object.clone();
            let live = self.api.find(&Address::of(&object)).map_err(|fault| Objection::explain(&object, fault))?;
            let lasting = live.as_ref().filter(|live| !is_terminating(live));
            // An autoscaler does not wake a colour that has been scaled to nothing.
            let is_asleep = entry.side.is_some() && lasting.is_some_and(|live| live["spec"]["replicas"] == 0);
            if is_asleep {
                put(&mut object.body, &["spec", "replicas"], pods::replicas(&entry.object.body).into());
            } else {
                autoscalers.keep_replicas(&self.api, &mut object, lasting)?;
            }
            if entry.helm.is_none() {
                object.annotate(OWNER, self.inventory.owner_after(self.release, &object.key(), lasting.is_some()));
            }
            if !object.secret_fields.is_empty() && !object.is("Secret") {
                object.annotate(SECRET_FIELDS, &json!(object.secret_fields).to_string());
            }
            all_anew.push(object.clone());
            if let Some(live) = lasting
                && !is_asleep
            {
                fields::leave_to_others(&mut object, live, entry.manager());
            }
            objects.push(object);
            all_live.push(live);
        }
        config_hash::spare_pods(&mut objects, &all_live);
        let mut changes = Vec::new();
        for (((entry, object), anew), live) in entries.into_iter().zip(objects).zip(all_anew).zip(all_live) {
            // This is the verdict of a step that skips its dry run.
            let verdict = if live.as_ref().is_some_and(is_terminating) {
                DryRunOutcome::Recreate
            } else {
                DryRunOutcome::Differs
            };
            changes.push(Change { entry, object, anew, live, verdict });
        }
        changes.sort_by_cached_key(|change| (hooks::wave(&change.object), change.object.key().order()));
        Ok(changes)
    }

    /// Finds every reason that the server or another target has to refuse, and changes nothing.
    pub fn check(&self, entries: Vec<Entry>) -> Fallible<Vec<Change>> {
        entries.iter().try_for_each(|entry| self.reserve(&entry.object.key(), &entry.object.locate("")))?;
        let mut changes = self.prepare(entries)?;
        changes.iter().try_for_each(|change| {
            change.live.as_ref().map_or(Ok(()), |live| self.claim(&change.entry.object, live))
        })?;
        // A Job that an earlier try has started is not started again, even if it has been cleaned up since.
        changes.retain(|change| self.journal.recall::<bool>(&started(&change.object)).is_none());
        for index in if self.step.flag("skip_dry_run")? && !self.is_dry { 0..0 } else { 0..changes.len() } {
            changes[index].verdict = self.try_early(&changes[index], &changes[..index])?;
        }
        Ok(changes)
    }

    fn try_early(&self, change: &Change, earlier: &[Change]) -> Fallible<DryRunOutcome> {
        let (object, address) = (&change.object, Address::of(&change.object));
        let mut pending =
            earlier.iter().filter(|other| other.verdict != DryRunOutcome::Same).map(|other| &other.object);
        let may_be_prepared_for = change.entry.helm.is_some() || self.follows_other_work(object, earlier);
        if pending.any(|other| other.defines(&address.key)) || may_be_prepared_for && !self.api.knows(&address)? {
            return Ok(DryRunOutcome::Untried);
        }
        let is_its_namespace =
            |other: &&Change| other.object.is("Namespace") && other.object.name() == address.key.namespace;
        if earlier.iter().find(is_its_namespace).is_some_and(|namespace| namespace.verdict == DryRunOutcome::Recreate) {
            return self.try_elsewhere(object);
        }
        let fault = match self.try_now(change) {
            Err(fault @ Fault::Api(_)) => fault,
            verdict => return verdict,
        };
        let (Fault::Api(refusal), said) = (&fault, fault.to_string()) else { return Err(fault) };
        let is_missing = |name: &str| said.contains(name) && (said.contains("not found") || said.contains("was found"));
        let mut to_be_made = earlier.iter().filter(|other| other.live.is_none()).map(|other| other.object.name());
        let lacks_its_namespace = said.starts_with("namespaces ") && is_missing(&self.namespace);
        match Objection::of(refusal) {
            Objection::Circumstance if lacks_its_namespace || to_be_made.any(is_missing) => self.try_elsewhere(object),
            // Helm will say, with its own idea of what is rendered, and after its hooks.
            Objection::Circumstance | Objection::Immutable if change.entry.helm.is_some() => Ok(DryRunOutcome::Untried),
            Objection::Circumstance if may_be_prepared_for && refusal.code != 403 => Ok(DryRunOutcome::Untried),
            _ => Err(Objection::explain(object, fault)),
        }
    }

    /// Tells whether a hook or an earlier wave may yet make what an object needs, as an operator makes its CRDs.
    fn follows_other_work(&self, object: &Object, earlier: &[Change]) -> bool {
        let wave = hooks::wave(object);
        let is_earlier_work = |other: &Change| (hooks::FOUNDATION + 1..wave).contains(&hooks::wave(&other.object));
        earlier.iter().any(is_earlier_work) || self.rendered.as_ref().is_some_and(|rendered| !rendered.hooks.is_empty())
    }

    /// An object that cannot be tried in its own namespace can still be found invalid in another.
    fn try_elsewhere(&self, object: &Object) -> Fallible<DryRunOutcome> {
        let mut moved = object.clone();
        moved.set_namespace(Some("default").filter(|_| !object.key().namespace.is_empty()));
        match cluster::dry_run(&self.api, &moved, fields::BELAY) {
            Err(Fault::Api(refusal))
                if Objection::of(&refusal) == Objection::Invalid && self.api.get(&Address::of(&moved))?.is_none() =>
            {
                Err(Objection::explain(object, Fault::Api(refusal)))
            }
            _ => Ok(DryRunOutcome::Untried),
        }
    }

    pub fn try_now(&self, Change { entry, object, anew, live, .. }: &Change) -> Fallible<DryRunOutcome> {
        let manager = entry.manager();
        self.await_kind(&Address::of(object))?;
        let Some(live) = live else {
            return cluster::dry_run(&self.api, object, manager).map(|_| DryRunOutcome::Differs);
        };
        if is_terminating(live) {
            return Ok(DryRunOutcome::Recreate);
        }
        let may_recreate = entry.helm.is_none() && object.may_replace(live);
        match cluster::dry_run_over(&self.api, object, live, manager, Reach::Everything) {
            Ok(_) if may_recreate && object.is("Job") && health::condition(live, "Failed", "True").is_some() => {
                Ok(DryRunOutcome::Recreate)
            }
            Ok(result) if is_same(&result, live) => Ok(DryRunOutcome::Same),
            Ok(_) => Ok(DryRunOutcome::Differs),
            Err(Fault::Api(refusal)) if may_recreate && Objection::of(&refusal) == Objection::Immutable => {
                self.try_as_new(anew, manager).map(|()| DryRunOutcome::Recreate)
            }
            Err(fault) => Err(fault),
        }
    }

    fn await_kind(&self, address: &Address) -> Fallible<()> {
        let start = Instant::now();
        while !self.api.knows(address)? && start.elapsed() < TIME_FOR_A_KIND {
            self.api.observer.pause(Duration::from_millis(500))?;
        }
        Ok(())
    }

    /// Reads an object again after an earlier wave, which may have deleted it or changed the versions of its kind.
    pub fn read_again(&self, change: &mut Change) -> Fallible<()> {
        if change.live.is_some() {
            let address = Address::of(&change.object);
            self.await_kind(&address)?;
            change.live = self.api.get(&address)?;
        }
        if change.live.is_none() {
            change.object = change.anew.clone();
        }
        Ok(())
    }

    /// Nothing is deleted for the sake of an object that could not be made.
    pub fn try_as_new(&self, object: &Object, manager: &str) -> Fallible<()> {
        let mut twin = object.clone();
        let name = object.name().chars().take(40).collect::<String>();
        put(&mut twin.body, &["metadata", "name"], format!("{}-belay-trial", name.trim_end_matches(['.', '-'])).into());
        match cluster::dry_run(&self.api, &twin, manager) {
            Err(Fault::Api(refusal)) if refusal.code == 403 || refusal.message.contains("already allocated") => Ok(()),
            result => result.map(drop),
        }
    }

    /// Says what would be done, and returns true if that is all that the step is to do.
    pub fn ends_as_dry_run(&self, changes: &[Change]) -> bool {
        changes.iter().filter(|_| self.is_dry).for_each(|change| self.say(&format!("{} (dry run)", change.describe())));
        self.is_dry
    }
}

/// belay's own notes are no difference to a reader, but they must be written.
fn is_same(result: &Value, live: &Value) -> bool {
    let notes =
        |of: &Value| [OWNER, SECRET_FIELDS, CONFIG_HASH].map(|name| of["metadata"]["annotations"][name].clone());
    let references = |of: &Value| ["finalizers", "ownerReferences"].map(|name| of["metadata"][name].clone());
    meaning(result) == meaning(live) && notes(result) == notes(live) && references(result) == references(live)
}

pub fn started(job: &Object) -> String {
    format!("started {}/{}", job.key().namespace, job.key())
}
