//! Applies objects: all of them are tried first, and then they are written in waves.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::record::Entry;
use super::session::Session;
use crate::cluster::{Address, Autoscalers, Objection, Waiting};
use crate::manifest::diff::meaning;
use crate::manifest::{OWNER, Object, RECREATE, SECRET_FIELDS, fields, health, pods, put, text};
use crate::progress::{Fallible, Fault};

/// Another service of the same commit may be about to add a CRD.
const TIME_FOR_A_KIND: Duration = Duration::from_secs(10);

pub(super) struct Change {
    pub entry: Entry,
    /// As it is sent.
    pub object: Object,
    pub live: Option<Value>,
    verdict: Verdict,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Same,
    Differs,
    Recreate,
    /// It cannot be tried until an earlier wave has been written.
    Untried,
}

impl Change {
    pub fn describe(&self) -> String {
        let verb = match self.verdict {
            _ if self.live.is_none() => "created",
            Verdict::Same => "unchanged",
            Verdict::Recreate => "recreated",
            Verdict::Differs | Verdict::Untried => "configured",
        };
        format!("{} {verb}", self.object.key())
    }
}

impl Session<'_> {
    /// Reads what is there, and makes what is to be sent.
    pub fn prepare(&self, entries: Vec<Entry>) -> Fallible<Vec<Change>> {
        let mut autoscalers = Autoscalers::new(entries.iter().map(|entry| &entry.object));
        let mut changes = Vec::new();
        for entry in entries {
            let (mut object, live) = (entry.object.clone(), self.api.get(&Address::of(&entry.object)));
            let live = live.map_err(|fault| Objection::explain(&object, fault))?;
            // An autoscaler does not wake a colour that has been scaled to nothing.
            if entry.side.is_some() && live.as_ref().is_some_and(|live| live["spec"]["replicas"] == 0) {
                put(&mut object.body, &["spec", "replicas"], pods::replicas(&entry.object.body).into());
            } else {
                autoscalers.keep_replicas(&self.api, &mut object, live.as_ref())?;
            }
            if entry.helm.is_none() {
                object.annotate(OWNER, &self.inventory.owner);
                if !object.secret_fields.is_empty() && !object.is("Secret") {
                    object.annotate(SECRET_FIELDS, &json!(object.secret_fields).to_string());
                }
            }
            changes.push(Change { entry, object, live, verdict: Verdict::Differs });
        }
        changes.sort_by_cached_key(|change| change.object.key().order());
        Ok(changes)
    }

    /// Finds every reason that the server or another target has to refuse, and changes nothing.
    pub fn check(&self, entries: Vec<Entry>) -> Fallible<Vec<Change>> {
        entries.iter().try_for_each(|entry| self.reserve(&entry.object.key(), &entry.object.locate("")))?;
        let mut changes = self.prepare(entries)?;
        changes.iter().try_for_each(|change| {
            change.live.as_ref().map_or(Ok(()), |live| self.claim(&change.entry.object, live))
        })?;
        for index in if self.step.flag("skip_dry_run")? && !self.is_dry { 0..0 } else { 0..changes.len() } {
            changes[index].verdict = self.try_early(&changes[index], &changes[..index])?;
        }
        Ok(changes)
    }

    fn try_early(&self, change: &Change, earlier: &[Change]) -> Fallible<Verdict> {
        let (object, address) = (&change.object, Address::of(&change.object));
        let mut pending = earlier.iter().filter(|other| other.verdict != Verdict::Same).map(|other| &other.object);
        if pending.any(|other| other.defines(&address.key))
            || change.entry.helm.is_some() && !self.api.knows(&address)?
        {
            return Ok(Verdict::Untried);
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
            Objection::Circumstance | Objection::Immutable if change.entry.helm.is_some() => Ok(Verdict::Untried),
            _ => Err(Objection::explain(object, fault)),
        }
    }

    /// An object that cannot be tried in its own namespace can still be found invalid in another.
    fn try_elsewhere(&self, object: &Object) -> Fallible<Verdict> {
        let mut moved = object.clone();
        moved.set_namespace(Some("default").filter(|_| !object.key().namespace.is_empty()));
        match self.api.dry_run(&moved, fields::BELAY) {
            Err(Fault::Api(refusal))
                if Objection::of(&refusal) == Objection::Invalid && self.api.get(&Address::of(&moved))?.is_none() =>
            {
                Err(Objection::explain(object, Fault::Api(refusal)))
            }
            _ => Ok(Verdict::Untried),
        }
    }

    fn try_now(&self, Change { entry, object, live, .. }: &Change) -> Fallible<Verdict> {
        let (address, manager, start) = (Address::of(object), entry.manager(), Instant::now());
        while !self.api.knows(&address)? && start.elapsed() < TIME_FOR_A_KIND {
            self.api.observer.pause(Duration::from_millis(500))?;
        }
        let Some(live) = live else { return self.api.dry_run(object, manager).map(|_| Verdict::Differs) };
        let is_shared = fields::take_over(live, manager).is_some();
        let may_recreate = entry.helm.is_none()
            && !address.key.holds_data()
            && (object.annotation(RECREATE) == "true" || live["metadata"]["annotations"][RECREATE] == "true");
        match self.api.dry_run(object, manager) {
            Ok(_) if may_recreate && object.is("Job") && health::condition(live, "Failed", "True").is_some() => {
                Ok(Verdict::Recreate)
            }
            Ok(result) => {
                let notes = |of: &Value| [OWNER, SECRET_FIELDS].map(|name| of["metadata"]["annotations"][name].clone());
                let is_same = !is_shared && meaning(&result) == meaning(live) && notes(&result) == notes(live);
                Ok(if is_same { Verdict::Same } else { Verdict::Differs })
            }
            Err(Fault::Api(refusal)) => match Objection::of(&refusal) {
                Objection::Immutable if may_recreate => self.try_as_new(object, manager).map(|()| Verdict::Recreate),
                // What clashes may be a field of kubectl's, which taking over will remove.
                Objection::Invalid if is_shared && refusal.code == 422 && self.try_as_new(object, manager).is_ok() => {
                    Ok(Verdict::Differs)
                }
                _ => Err(Fault::Api(refusal)),
            },
            Err(fault) => Err(fault),
        }
    }

    /// Nothing is deleted for the sake of an object that could not be made.
    fn try_as_new(&self, object: &Object, manager: &str) -> Fallible<()> {
        let mut twin = object.clone();
        let name = object.name().chars().take(40).collect::<String>();
        put(&mut twin.body, &["metadata", "name"], format!("{}-belay-trial", name.trim_end_matches(['.', '-'])).into());
        match self.api.dry_run(&twin, manager) {
            Err(Fault::Api(refusal)) if refusal.code == 403 || refusal.message.contains("already allocated") => Ok(()),
            result => result.map(drop),
        }
    }

    /// Notes the objects in the inventory, and makes the step's namespace if it is not there.
    pub fn enlist(&mut self, changes: &[Change]) -> Fallible<()> {
        self.journal.begin_changes()?;
        for change in changes {
            self.inventory.enlist(&change.entry, change.live.is_some(), self.release);
        }
        self.save_inventory()?;
        let is_new_there = |change: &&Change| change.live.is_none() && change.verdict != Verdict::Same;
        let needed =
            BTreeSet::from_iter(changes.iter().filter(is_new_there).map(|change| change.object.key().namespace));
        let namespace =
            Object::new(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}), "");
        let is_rendered = changes.iter().any(|change| change.object.key() == namespace.key());
        if needed.contains(&self.namespace)
            && !is_rendered
            && matches!(self.api.get(&Address::of(&namespace)), Ok(None))
        {
            // It is no target's, as others may share it, and so it is never pruned.
            self.api.apply(&namespace, "belay-namespace")?;
            self.say(&format!("{} created", namespace.key()));
        }
        Ok(())
    }

    pub fn write(&mut self, mut changes: Vec<Change>) -> Fallible<()> {
        self.enlist(&changes)?;
        let written =
            changes.chunk_by_mut(|a, b| a.object.key().order().0 == b.object.key().order().0).try_for_each(|wave| {
                for change in wave.iter_mut().filter(|change| change.verdict == Verdict::Untried) {
                    // Some can be tried only after others of their own wave, such as a RoleBinding after its Role.
                    change.verdict = match self.try_now(change) {
                        Err(Fault::Api(refusal)) if Objection::of(&refusal) == Objection::Circumstance => {
                            Verdict::Differs
                        }
                        verdict => verdict.map_err(|fault| Objection::explain(&change.object, fault))?,
                    };
                }
                wave.iter().try_for_each(|change| self.write_one(change))?;
                let definitions = wave.iter().filter(|change| change.object.is("CustomResourceDefinition"));
                self.api.await_health(
                    &Vec::from_iter(definitions.map(|change| Address::of(&change.object))),
                    Waiting::default(),
                )
            });
        self.save_inventory().and(written)
    }

    /// Makes objects as their entries say, as many as can be. One that another target has taken is left to it.
    pub fn repair(&mut self, entries: Vec<Entry>) -> Fallible<()> {
        let mut changes = self.prepare(entries)?;
        changes.retain(|change| {
            change.live.as_ref().is_none_or(|live| self.other_owner(live).is_ok_and(|other| other.is_none()))
        });
        self.enlist(&changes)?;
        let mut first_fault = None;
        for mut change in changes {
            let written =
                self.try_now(&change).map_err(|fault| Objection::explain(&change.object, fault)).and_then(|verdict| {
                    change.verdict = verdict;
                    self.write_one(&change)
                });
            match written {
                Err(fault @ (Fault::Stopped | Fault::Unreachable(_))) => return Err(fault),
                written => first_fault = first_fault.or(written.err()),
            }
        }
        self.save_inventory()?;
        first_fault.map_or(Ok(()), Err)
    }

    fn write_one(&mut self, change: &Change) -> Fallible<()> {
        let (address, manager) = (Address::of(&change.object), change.entry.manager());
        let result = match (change.verdict, &change.live) {
            (Verdict::Same, Some(live)) => Ok(live.clone()),
            (Verdict::Recreate, Some(live)) => {
                self.api.delete(&address, live)?;
                self.api.await_deletion(&address, live)?;
                self.api.apply(&change.object, manager)
            }
            (_, Some(live)) => {
                self.api.take_over(&address, live, manager).and_then(|()| self.api.apply(&change.object, manager))
            }
            (_, None) => self.api.apply(&change.object, manager),
        };
        let result = result.map_err(|fault| Objection::explain(&change.object, fault))?;
        self.inventory
            .find(&address.key)
            .into_iter()
            .for_each(|item| item.uid = Some(text(&result["metadata"]["uid"]).to_owned()));
        if change.verdict != Verdict::Same || change.entry.helm.is_none() {
            self.say(&change.describe());
        }
        Ok(())
    }

    /// Says what would be done, and returns true if that is all that the step is to do.
    pub fn ends_as_dry_run(&self, changes: &[Change]) -> bool {
        changes.iter().filter(|_| self.is_dry).for_each(|change| self.say(&format!("{} (dry run)", change.describe())));
        self.is_dry
    }
}
