//! Carries out a change set, once the inventory has its objects.

use serde_json::json;

use super::change::{Change, DryRunOutcome};
use super::{FirstFault, dry_run, ends_all_work, explain_refusal, plan, survey};
use crate::model::manifest::diff::is_terminating;
use crate::model::manifest::{CONFIG_HASH, Key, Object, text};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::helm::guard;
use crate::steps::kubernetes::ownership::{Ownership, annotated_owner};
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::journal::Journal;
use crate::steps::kubernetes::state::record::{Entry, Record};
use crate::steps::kubernetes::state::{StateParts, StepState};
use crate::steps::kubernetes::traffic::weights::is_detoured;
use crate::system::cluster::{self, Address, RefusalKind, WaitOptions};
use crate::system::progress::{Fallible, Fault};

/// Writes objects to the cluster.
pub struct Writer<'a> {
    step: &'a StepContext<'a>,
    journal: &'a mut Journal,
    inventory: &'a mut Inventory,
    /// Only what the release takes over is noted here.
    record: &'a mut Record,
}

impl<'a> Writer<'a> {
    pub fn new(step: &'a StepContext<'a>, state: &'a mut StepState) -> Self {
        let StateParts { journal, inventory, record, .. } = state.parts();
        Self { step, journal, inventory, record }
    }

    /// Notes the objects in the inventory, and makes the step's namespace if they need it.
    pub fn enlist(&mut self, changes: &[Change]) -> Fallible<()> {
        self.journal.begin_changes()?;
        let mut taken_over = Vec::new();
        if self.step.is_deploying() {
            taken_over = self.note_takeovers(changes)?;
            self.inventory.note_unsettled(self.step.release());
        }
        for change in changes {
            self.inventory.enlist(change.entry(), change.lasting(), self.step.release());
            let hash_on_workload = change.object().annotation(CONFIG_HASH);
            if !hash_on_workload.is_empty() {
                self.inventory.note_found_config_hash(&change.key(), hash_on_workload);
            }
            if taken_over.contains(&change.key()) && self.is_left_by_lost_rollout(change) {
                self.inventory.note_original_lost(&change.key());
            }
        }
        self.inventory.save(self.step)?;
        if !taken_over.is_empty() {
            self.step.host().ask_to_record_files();
        }

        if plan::needs_namespace(changes, self.step.namespace()) {
            make_namespace(self.step)?;
            self.step.summary().write_ahead(self.step, self.inventory);
        }
        Ok(())
    }

    /// Keeps a copy of each object that was there before belay, for a rollback to put back. Returns their keys.
    fn note_takeovers(&mut self, changes: &[Change]) -> Fallible<Vec<Key>> {
        let found = plan::takeovers(self.inventory, self.step.release(), self.record.own_work().taken_over(), changes);
        let keys = found.iter().map(Object::key).collect();
        if !found.is_empty() {
            self.record.note_taken_over(found);
            self.record.save(self.step)?;
        }
        Ok(keys)
    }

    /// Tells whether an object that this state has never applied is as the rollout before this one has left it.
    fn is_left_by_lost_rollout(&self, change: &Change) -> bool {
        let Some(live) = change.lasting() else { return false };
        let is_marked = match &change.entry().helm {
            Some(release) => HelmRelease::owning(live).as_ref() == Some(release),
            None => annotated_owner(live) == Some(self.inventory.owner()),
        };
        self.step.launch().follows_unfinished_rollout && is_marked
    }

    /// Writes the changes in their order, and stops at the first that fails.
    pub fn write(&mut self, mut changes: Vec<Change>) -> Fallible<()> {
        self.enlist(&changes)?;
        let tier = |change: &Change| change.key().order().0;
        let written = changes.chunk_by_mut(|a, b| tier(a) == tier(b)).try_for_each(|tier| self.write_tier(tier));
        self.inventory.save(self.step)?;
        written
    }

    /// Writes objects that later ones may depend on, such as CRDs and Namespaces, and waits until they can be used.
    fn write_tier(&mut self, changes: &mut [Change]) -> Fallible<()> {
        let api = self.step.api();
        // The tier before may have made the namespace that the summary goes in.
        self.step.summary().write_ahead(self.step, self.inventory);
        for change in changes.iter_mut().filter(|change| change.outcome() == DryRunOutcome::Untried) {
            dry_run::read_again(api, change)?;
            let outcome = match dry_run::try_now(api, change) {
                Ok(outcome) => outcome,
                // Some can be tried only after others of their own tier, such as a RoleBinding after its Role.
                Err(Fault::Api(refusal)) if RefusalKind::of(&refusal) == RefusalKind::Circumstance => {
                    DryRunOutcome::Differs
                }
                Err(fault) => return Err(RefusalKind::explain(change.object(), fault)),
            };
            change.set_outcome(outcome);
        }
        let mut definitions = Vec::new();
        for change in changes.iter() {
            self.write_one(change)?;
            if change.object().is("CustomResourceDefinition") {
                definitions.push(Address::of(change.object()));
            }
        }
        cluster::await_health(api, &definitions, WaitOptions::default())
    }

    /// Makes objects as their entries say, as many as can be. One that another target has taken is left to it.
    pub fn repair(&mut self, entries: Vec<Entry>) -> Fallible<()> {
        let api = self.step.api();
        self.repair_with(entries, |change| dry_run::try_now(api, change))
    }

    /// As [`Self::repair`], where `try_change` tries each change, and may alter it.
    pub fn repair_with(
        &mut self,
        entries: Vec<Entry>,
        mut try_change: impl FnMut(&mut Change) -> Fallible<DryRunOutcome>,
    ) -> Fallible<()> {
        let mut faults = FirstFault::default();
        let mut changes = Vec::new();
        for change in survey::changes(self.step, self.inventory, entries)? {
            match self.may_repair(&change) {
                Ok(true) => changes.push(change),
                Ok(false) => {}
                Err(fault) => faults.go_on(Err(fault))?,
            }
        }
        // The others must not wait for a finalizer.
        changes.sort_by_key(|change| change.live().is_some_and(is_terminating));
        self.enlist(&changes)?;
        for change in changes {
            let repaired = self.repair_one(change, &mut try_change);
            if let Err(fault) = &repaired
                && !ends_all_work(fault)
            {
                self.step.say(&fault.to_string());
            }
            faults.go_on(repaired)?;
        }
        self.inventory.save(self.step)?;
        faults.into_result()
    }

    /// A detour is no drift, but it must not keep a bad release's route from being rolled back. Healing makes a
    /// deleted object again once it is gone, rather than keep a fix waiting for its finalizers.
    fn may_repair(&self, change: &Change) -> Fallible<bool> {
        let Some(live) = change.live() else { return Ok(true) };
        if self.step.launch().is_healing && (is_detoured(live) || is_terminating(live)) {
            return Ok(false);
        }
        Ownership::of(self.step, self.inventory).is_free(live)
    }

    fn repair_one(
        &mut self,
        mut change: Change,
        try_change: &mut impl FnMut(&mut Change) -> Fallible<DryRunOutcome>,
    ) -> Fallible<()> {
        if change.live().is_some_and(|live| live["apiVersion"] != change.object().api_version()) {
            dry_run::read_again(self.step.api(), &mut change)?;
        }
        let outcome = try_change(&mut change).map_err(|fault| explain_refusal(self.step, change.object(), fault))?;
        change.set_outcome(outcome);
        self.write_one(&change)
    }

    fn write_one(&mut self, change: &Change) -> Fallible<()> {
        let api = self.step.api();
        let address = Address::of(change.object());
        let manager = change.entry().manager();
        let written = match (change.outcome(), change.live()) {
            (DryRunOutcome::Same, Some(live)) => Ok(live.clone()),
            (DryRunOutcome::Recreate, Some(live)) => {
                if !is_terminating(live) {
                    api.delete(&address, live)?;
                }
                cluster::await_deletion(api, &address, live)?;
                cluster::apply(api, change.anew(), manager)
            }
            (_, Some(live)) => cluster::apply_over(api, change.object(), live, manager),
            (_, None) => cluster::apply(api, change.object(), manager),
        };
        let written = written.map_err(|fault| explain_refusal(self.step, change.object(), fault))?;
        self.inventory.note_uid(&address.key, text(&written["metadata"]["uid"]));

        let has_changed = change.outcome() != DryRunOutcome::Same;
        let is_helms = change.entry().helm.is_some();
        if change.object().is("Job") && has_changed {
            self.journal.note_done(&change.started_note())?;
        } else if is_helms {
            guard::release_hold(api, &address, &written)?;
        }
        if has_changed || !is_helms {
            self.step.say(&change.describe());
        }
        Ok(())
    }
}

/// Makes the step's namespace if it is not there. It is no target's, as others may share it, so it is never pruned.
pub fn make_namespace(step: &StepContext) -> Fallible<()> {
    let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": step.namespace()}});
    let namespace = Object::new(body, "");
    if matches!(step.api().get(&Address::of(&namespace)), Ok(None)) {
        cluster::apply(step.api(), &namespace, "belay-namespace")?;
        step.say(&format!("{} created", namespace.key()));
    }
    Ok(())
}
