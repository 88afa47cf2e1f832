//! Writes objects in waves, once the inventory has them.

use crate::engine::Role;
use crate::model::manifest::diff::is_terminating;
use crate::model::manifest::{Object, fields, text};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::kind::Operation;
use crate::steps::kubernetes::state::record::Entry;
use crate::steps::kubernetes::traffic::weights::is_detoured;
use crate::system::cluster::{self, Address, Objection, Waiting};
use crate::system::progress::{Fallible, Fault};
use serde_json::{Value, json};
use std::collections::BTreeSet;

use crate::steps::kubernetes::apply::dry_run::{Change, DryRunOutcome, started};

impl Session<'_> {
    /// Notes the objects in the inventory, and makes the step's namespace if it is not there.
    pub fn enlist(&mut self, changes: &[Change]) -> Fallible<()> {
        self.journal.begin_changes()?;
        let known = self.record.own.taken_over.len();
        for change in changes.iter().filter(|_| self.launch.role == Role::Deploy) {
            let key = change.object.key();
            let is_noted = self.record.own.taken_over.iter().any(|noted| noted.key() == key);
            if let Some(live) = change.lasting()
                && !is_noted
                && self.inventory.item(&key).is_none()
            {
                self.record.own.taken_over.push(Object::new(fields::snapshot(live), &change.object.file));
            }
        }
        if self.record.own.taken_over.len() > known {
            self.save_record()?;
        }
        for change in changes {
            self.inventory.enlist(&change.entry, change.lasting().is_some(), self.release);
        }
        self.save_inventory()?;
        let is_new_there = |change: &&Change| change.live.is_none() && change.verdict != DryRunOutcome::Same;
        let needed =
            BTreeSet::from_iter(changes.iter().filter(is_new_there).map(|change| change.object.key().namespace));
        let is_rendered =
            changes.iter().any(|change| change.object.is("Namespace") && change.object.name() == self.namespace);
        if needed.contains(&self.namespace) && !is_rendered {
            self.make_namespace()?;
        }
        Ok(())
    }

    /// Makes the step's namespace if it is not there. It is no target's, as others may share it, so it is never pruned.
    pub fn make_namespace(&self) -> Fallible<()> {
        let namespace =
            Object::new(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}), "");
        if matches!(self.api.get(&Address::of(&namespace)), Ok(None)) {
            cluster::apply(&self.api, &namespace, "belay-namespace")?;
            self.say(&format!("{} created", namespace.key()));
        }
        Ok(())
    }

    pub fn write(&mut self, mut changes: Vec<Change>) -> Fallible<()> {
        self.enlist(&changes)?;
        let written =
            changes.chunk_by_mut(|a, b| a.object.key().order().0 == b.object.key().order().0).try_for_each(|wave| {
                for change in wave.iter_mut().filter(|change| change.verdict == DryRunOutcome::Untried) {
                    self.read_again(change)?;
                    // Some can be tried only after others of their own wave, such as a RoleBinding after its Role.
                    change.verdict = match self.try_now(change) {
                        Err(Fault::Api(refusal)) if Objection::of(&refusal) == Objection::Circumstance => {
                            DryRunOutcome::Differs
                        }
                        verdict => verdict.map_err(|fault| Objection::explain(&change.object, fault))?,
                    };
                }
                wave.iter().try_for_each(|change| self.write_one(change))?;
                let definitions = wave.iter().filter(|change| change.object.is("CustomResourceDefinition"));
                cluster::await_health(
                    &self.api,
                    &Vec::from_iter(definitions.map(|change| Address::of(&change.object))),
                    Waiting::default(),
                )
            });
        self.save_inventory().and(written)
    }

    /// Makes objects as their entries say, as many as can be. One that another target has taken is left to it.
    pub fn repair(&mut self, entries: Vec<Entry>) -> Fallible<()> {
        self.repair_with(entries, |session, change| session.try_now(change))
    }

    /// As [`Self::repair`], where `decide` tries each change, and may alter it.
    pub fn repair_with(
        &mut self,
        entries: Vec<Entry>,
        mut decide: impl FnMut(&Self, &mut Change) -> Fallible<DryRunOutcome>,
    ) -> Fallible<()> {
        let mut changes = self.prepare(entries)?;
        // A detour is no drift, but it must not keep a bad release's route from being rolled back. Healing makes a
        // deleted object again once it is gone, rather than keep a fix waiting for its finalizers.
        let is_left =
            |live: &Value| self.launch.is_healing && (is_detoured(live) || is_terminating(live)) || !self.is_free(live);
        changes.retain(|change| !change.live.as_ref().is_some_and(is_left));
        // The others must not wait for a finalizer.
        changes.sort_by_key(|change| change.live.as_ref().is_some_and(is_terminating));
        self.enlist(&changes)?;
        let mut first_fault = None;
        for change in changes {
            match self.repair_one(change, &mut decide) {
                Ok(()) => {}
                Err(fault @ (Fault::Stopped | Fault::Unreachable(_))) => return Err(fault),
                Err(fault) => {
                    self.say(&fault.to_string());
                    first_fault.get_or_insert(fault);
                }
            }
        }
        self.save_inventory()?;
        first_fault.map_or(Ok(()), Err)
    }

    fn repair_one(
        &mut self,
        mut change: Change,
        decide: &mut impl FnMut(&Self, &mut Change) -> Fallible<DryRunOutcome>,
    ) -> Fallible<()> {
        if change.live.as_ref().is_some_and(|live| live["apiVersion"] != change.object.api_version()) {
            self.read_again(&mut change)?;
        }
        change.verdict = decide(self, &mut change).map_err(|fault| self.explain(&change.object, fault))?;
        self.write_one(&change)
    }

    /// Words the server's refusal of an object.
    pub fn explain(&self, object: &Object, fault: Fault) -> Fault {
        if matches!(self.step.operation(), Operation::Restore | Operation::Tidy) {
            Objection::explain_restoring(object, fault)
        } else {
            Objection::explain(object, fault)
        }
    }

    fn write_one(&mut self, change: &Change) -> Fallible<()> {
        let address = Address::of(&change.object);
        let manager = change.entry.manager();
        let result = match (change.verdict, &change.live) {
            (DryRunOutcome::Same, Some(live)) => Ok(live.clone()),
            (DryRunOutcome::Recreate, Some(live)) => {
                if !is_terminating(live) {
                    self.api.delete(&address, live)?;
                }
                cluster::await_deletion(&self.api, &address, live)?;
                cluster::apply(&self.api, &change.anew, manager)
            }
            (_, Some(live)) => cluster::apply_over(&self.api, &change.object, live, manager),
            (_, None) => cluster::apply(&self.api, &change.object, manager),
        };
        let result = result.map_err(|fault| self.explain(&change.object, fault))?;
        self.inventory
            .find(&address.key)
            .into_iter()
            .for_each(|item| item.uid = Some(text(&result["metadata"]["uid"]).to_owned()));
        if change.object.is("Job") && change.verdict != DryRunOutcome::Same {
            self.journal.note(&started(&change.object), &true)?;
        } else if change.entry.helm.is_some() {
            self.release_hold(&address, &result)?;
        }
        if change.verdict != DryRunOutcome::Same || change.entry.helm.is_none() {
            self.say(&change.describe());
        }
        Ok(())
    }
}
