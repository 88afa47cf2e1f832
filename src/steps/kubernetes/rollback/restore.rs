//! Sets the cluster to a release's record.

use std::collections::BTreeMap;

use serde_json::Value;

use super::plan::{Additions, Writes};
use super::{adopted, irreversible, plan};
use crate::engine::ReleaseId;
use crate::model::manifest::hooks::Moment;
use crate::model::manifest::{Key, Object};
use crate::steps::kubernetes::apply::hooks::HookRunner;
use crate::steps::kubernetes::apply::write::Writer;
use crate::steps::kubernetes::apply::{FirstFault, ends_all_work, wait};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::helm::{self, cli, history};
use crate::steps::kubernetes::prune::autoscalers;
use crate::steps::kubernetes::prune::delete::Deleter;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::steps::kubernetes::state::record::{Entry, Record, awaited};
use crate::steps::kubernetes::strategies::colours;
use crate::steps::kubernetes::traffic::weights::RouteEditor;
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;

/// `record` is that of the release `id`. What cannot be undone goes into it, as drift is measured against it.
pub fn restore(step: &StepContext, state: &mut StepState, record: &mut Record, id: ReleaseId) -> Fallible<()> {
    let mut restoration = Restoration { step, record, id, faults: FirstFault::default() };
    let ended = restoration.run(state);
    let Err(first) = restoration.faults.into_result() else { return ended };
    // A refusal is why the wrong pods are still there, so it says more than their ill health does.
    match ended {
        Ok(()) => Err(first),
        Err(then) if ends_all_work(&then) => Err(then),
        Err(then) => Err(format!("{first}; then {then}").into()),
    }
}

struct Restoration<'a> {
    step: &'a StepContext<'a>,
    record: &'a mut Record,
    id: ReleaseId,
    /// One object that cannot be put back must not keep the traffic on the bad release.
    faults: FirstFault,
}

impl Restoration<'_> {
    fn run(&mut self, state: &mut StepState) -> Fallible<()> {
        let step = self.step;
        let is_healing = step.launch().is_healing;
        // Healing runs no hooks, and leaves alone a canary that the live release has left standing.
        let mut hooks = Vec::new();
        if !is_healing {
            RouteEditor::new(step, state).end_detours()?;
            Deleter::new(step, state).delete_where(|item| item.part == Part::Canary)?;
            let kept = self.keep_ignoring_fields(state.inventory());
            self.faults.go_on(kept)?;
            hooks = self.record.all_hooks();
        }
        self.faults.go_on(HookRunner::new(step, state).restore_configuration(&hooks, self.record.entries()))?;
        self.faults.go_on(HookRunner::new(step, state).run(&hooks, Moment::BeforeRollback))?;

        let releases = plan::helm_releases(self.record);
        let additions = Additions::since(state.inventory(), self.record, self.id, step.release());
        let deletes = !is_healing && step.inputs().choice("pruning")? != Some(false);
        let mut has_given_back = false;
        if deletes {
            // The restored pods may need these as they were.
            let given_back = adopted::give_back(step, state, self.record, self.id);
            has_given_back = given_back.is_ok();
            self.faults.go_on(given_back)?;
            self.faults.go_on(delete_added_autoscalers(step, state, self.record, &additions))?;
        }
        for release in &releases {
            self.faults.go_on(helm::restore::restore_release(step, state, release, self.record))?;
        }
        self.write_objects(state, &hooks)?;
        self.faults.go_on(releases.iter().try_for_each(|release| cli::test(step, release)))?;
        if !is_healing {
            for note in self.record.entries().iter().filter_map(|entry| entry.left_as_is.as_ref()) {
                state.outputs_mut().report_left_as_is(step, note);
            }
        }
        if !deletes {
            return Ok(());
        }
        if has_given_back {
            adopted::forget(step, state.inventory_mut(), self.record, self.id)?;
        }
        // What could not be given back stays in the inventory, so that the next rollback still knows how it was found.
        let is_doomed = |item: &Item| additions.contains(item) && (has_given_back || !item.was_adopted);
        self.faults.go_on(Deleter::new(step, state).delete_where(is_doomed))?;
        self.clear_leftovers(state.inventory_mut())
    }

    /// Writes the record's objects, waits for their health, and only then switches the traffic to them.
    fn write_objects(&mut self, state: &mut StepState, hooks: &[Object]) -> Fallible<()> {
        let step = self.step;
        let Writes { first, switches } = Writes::of(self.record, &read_services(step.api(), self.record)?);
        let addresses = awaited(&first);
        let coloured = awaited(first.iter().filter(|entry| entry.side.is_some()));

        let written = self.put_back(&mut Writer::new(step, state), first);
        self.faults.go_on(written)?;
        self.faults.go_on(HookRunner::new(step, state).run(hooks, Moment::AfterRollback))?;
        if !switches.is_empty() {
            self.faults.go_on(colours::match_largest(step.api(), state.inventory(), &coloured))?;
        }
        // A release may be unwell for reasons that healing cannot mend, and its fix must not have to wait.
        if !step.launch().is_healing || !switches.is_empty() {
            wait::await_health(step, &addresses)?;
        }
        let switched = self.put_back(&mut Writer::new(step, state), switches);
        self.faults.go_on(switched)
    }

    fn put_back(&mut self, writer: &mut Writer, entries: Vec<Entry>) -> Fallible<()> {
        let mut amended = Vec::new();
        let repaired = writer.repair_with(entries, |change| {
            let before = change.entry().left_as_is.clone();
            let outcome = irreversible::try_restoring(self.step, change)?;
            if change.entry().left_as_is != before {
                amended.push(change.entry().clone());
            }
            Ok(outcome)
        });
        if !amended.is_empty() {
            self.record.add(amended);
            self.record.save_as(self.step.host(), self.id)?;
        }
        repaired
    }

    /// A field that has been left to someone else since the restored release stays theirs.
    fn keep_ignoring_fields(&mut self, inventory: &Inventory) -> Fallible<()> {
        let Some(newest) = inventory.last_applied().filter(|newest| *newest != self.id) else { return Ok(()) };
        let undone = match Record::load(self.step.host(), newest) {
            Ok(Some(undone)) => undone,
            Ok(None) => return Ok(()),
            // A rollback must not fail for want of the record of what it undoes.
            Err(fault) => {
                self.step.say(&format!("warning: the `ignore_fields` of release {newest} do not hold: {fault}"));
                return Ok(());
            }
        };
        if plan::keep_ignoring_fields(self.record, &undone) {
            self.record.save_as(self.step.host(), self.id)?;
        }
        Ok(())
    }

    /// Clears the Helm releases and the selectors that only the deleted objects needed.
    fn clear_leftovers(&mut self, inventory: &mut Inventory) -> Fallible<()> {
        if inventory.is_inherited(self.id) {
            self.faults.go_on(history::forget_emptied_since(self.step, inventory, self.id))?;
        }
        if self.record.colours().is_none() {
            self.faults.go_on(colours::unpin(self.step, inventory))?;
        }
        Ok(())
    }
}

fn delete_added_autoscalers(
    step: &StepContext,
    state: &mut StepState,
    record: &Record,
    additions: &Additions,
) -> Fallible<()> {
    let is_leaving = |item: &Item| additions.is_made_by_belay(item);
    let doomed = autoscalers::in_the_way(step.api(), state.inventory(), record.entries(), is_leaving)?;
    Deleter::new(step, state).delete_listed(&doomed)
}

fn read_services(api: &Api, record: &Record) -> Fallible<BTreeMap<Key, Value>> {
    let mut services = BTreeMap::new();
    for entry in record.entries().iter().filter(|entry| entry.is_kept_up() && entry.object.is("Service")) {
        if let Some(live) = api.get(&Address::of(&entry.object))? {
            services.insert(entry.key(), live);
        }
    }
    Ok(services)
}
