//! What outlives runs: releases, the state of each target, and how far each pipeline has got.

pub(super) mod hold;
pub(super) mod locks;
pub(super) mod manual_freezes;
pub(super) mod marks;
pub(super) mod renames;
pub(super) mod slots;
pub(super) mod successions;
pub(super) mod target_state;
pub(super) mod targets;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::snapshot::{RefName, Tree};
use crate::base::time::Time;
use crate::engine::jobs::version_pins;
use crate::engine::ledger::locks::Locks;
use crate::engine::ledger::slots::Slots;
use crate::engine::releases::restarts::is_restart;
use crate::engine::{
    Bar, Changes, Contents, Doubt, Job, JobId, Looks, ManualFreeze, ManualFreezes, Marks, Origin, Pause, Release,
    ReleaseId, Run, RunId, Successions, TargetState, Targets, Trigger, Wait, objection_to_healing,
};
use crate::model::catalog::{Problem, TargetId};
use crate::model::entities::Approvers;
use crate::model::plan::{DeploymentSpec, GateRules, HealthChecksByRef, ObserveScripts, OtherRefs, Outputs};

/// The engine's memory across runs. Each part keeps track of what has changed in it.
#[derive(Debug, Default)]
pub struct Ledger {
    pub targets: Targets,
    pub marks: Marks,
    /// The highest number that a release has been given.
    pub last_release: ReleaseId,
    pub manual_freezes: ManualFreezes,
    pub successions: Successions,
    /// Not stored: it is read from the tip, and must be set before any other event.
    pub gate_rules: Arc<GateRules>,
    /// Not stored either: the tips, for the entities that only other refs have.
    pub other_refs: OtherRefs,
    /// Not stored either: the ciphertext of each secret at the tip of each ref.
    pub secrets: BTreeMap<RefName, BTreeMap<String, String>>,
    /// Not stored either: the `health_check` rules at the tips.
    pub health_checks: HealthChecksByRef,
    /// Not stored either: the `observe` scripts at the tips.
    pub observe_scripts: ObserveScripts,
    /// Not stored either: the targets that belay has yet to look at.
    pub looks: Looks,
    /// Whether a target that only a run's inputs choose may be running something of which the state has no release.
    /// No plan lists such a target, so it has no [`Doubt`] before a run names it. The daemon keeps this as a setting.
    pub doubts_chosen_targets: bool,
    pub(super) locks: Locks,
    pub(super) slots: Slots,
    /// The changes to runs, jobs and releases. [`Self::take_changes`] adds those of the parts above.
    pub(super) changes: Changes,
}

impl Ledger {
    pub fn new(targets: Targets, marks: Marks, last_release: ReleaseId) -> Self {
        Self { looks: Looks::due_in(&targets), targets, marks, last_release, ..Self::default() }
    }

    /// Returns the target's last successful release that nobody has rolled back.
    ///
    /// The manual calls this the *live* release, and so does most code that reads it. It is what runs on the target
    /// unless [`TargetState::unconfirmed_release`] is set.
    pub fn good(&self, target: &TargetId) -> Option<&Arc<Release>> {
        self.targets.get(target)?.good.as_ref()
    }

    /// Says why belay does not know what runs on a target that has no live release.
    pub fn doubt(&self, target: &TargetId) -> Option<&Doubt> {
        self.targets.get(target)?.doubt.as_ref()
    }

    /// See [`TargetState::presumed_release`].
    pub(super) fn presumed_release(&self, target: &TargetId) -> Option<&Arc<Release>> {
        self.targets.get(target)?.presumed_release()
    }

    pub fn paused(&self, target: &TargetId) -> Option<&Pause> {
        self.targets.get(target)?.paused.as_ref()
    }

    pub fn lock_holder(&self, target: &TargetId) -> Option<JobId> {
        self.locks.holder(target)
    }

    /// How many scripts have been started and have not reported.
    pub fn running(&self) -> usize {
        self.slots.occupied()
    }

    pub fn manual_freezes_in_force(&self, now: Time) -> impl Iterator<Item = &ManualFreeze> {
        self.manual_freezes.iter().filter(move |freeze| freeze.until.is_none_or(|until| until > now))
    }

    /// Returns who must approve a deployment, if anyone must.
    pub fn approvers(&self, spec: &DeploymentSpec) -> Option<Approvers> {
        self.gate_rules.approvers(spec, &self.other_refs)
    }

    /// Returns a broken rule that might have covered a spec's target.
    pub fn broken_rule_on(&self, spec: &DeploymentSpec) -> Option<&Problem> {
        self.gate_rules.problem(spec, &self.other_refs)
    }

    /// Returns the freeze that keeps a spec's target from being deployed for longest.
    pub fn freeze_on(&self, spec: &DeploymentSpec, now: Time) -> Option<Wait> {
        let mut waits = Vec::new();
        for freeze in self.manual_freezes_in_force(now) {
            if freeze.covers(spec, &self.other_refs) {
                let name = format!("the freeze by {} ({})", freeze.by, freeze.reason);
                waits.push(Wait::Freeze { name, until: freeze.until });
            }
        }
        for (freeze, _) in &self.gate_rules.freezes {
            if let Some(freeze) = freeze
                && self.gate_rules.covers(freeze, spec, &self.other_refs)
                && let Some(end) = freeze.ends(now)
            {
                waits.push(Wait::Freeze { name: format!("the freeze `{}`", freeze.identity.name), until: Some(end) });
            }
        }
        waits.into_iter().max_by_key(|wait| wait.until().unwrap_or(Time(i64::MAX)))
    }

    /// Says of each freeze when it ends, or `None` if it is not in force. While this stays the same, the passing of
    /// time does not change what [`Self::freeze_on`] returns.
    pub(super) fn freeze_ends(&self, now: Time) -> Vec<Option<Time>> {
        let by_hand = self.manual_freezes.iter().map(|freeze| freeze.until.filter(|until| *until > now));
        let in_git = self.gate_rules.freezes.iter().map(|(freeze, _)| freeze.as_ref()?.ends(now));
        by_hand.chain(in_git).collect()
    }

    /// Says why a target that has drifted is left as it is, if it is.
    pub fn obstacle_to_healing(&self, target: &TargetId, now: Time) -> Option<String> {
        let Some(state @ TargetState { good: Some(good), .. }) = self.targets.get(target) else {
            return Some("it has no live release".to_owned());
        };
        if let Some(obstacle) = self.looks.obstacle(target, Trigger::Heal) {
            return Some(obstacle);
        }
        if let Some(objection) = objection_to_healing(self, good) {
            return Some(format!("{} {objection}", good.describe()));
        }
        if state.paused.is_some() {
            return Some("it is paused".to_owned());
        }
        if state.attention.is_some() {
            return Some("it needs attention".to_owned());
        }
        if let Some(unconfirmed) = &state.unconfirmed_release {
            return Some(format!("{} was not undone", unconfirmed.describe()));
        }
        if let Some(problem) = self.broken_rule_on(&good.spec) {
            return Some(format!("a rule is broken: {problem}"));
        }
        self.freeze_on(&good.spec, now).map(|wait| format!("it waits for {wait}"))
    }

    /// For a target that has been renamed, returns the run that has yet to finish with it under its old name.
    pub fn run_on_predecessor(&self, target: &TargetId) -> Option<RunId> {
        self.successions.iter().filter(|succession| succession.new.target == *target).find_map(|found| found.waits_for)
    }

    /// Returns the bar that a run with this origin would come up against on a target. `tree` is the run's commit.
    ///
    /// No bar stops a restart, or a job that makes no release. The caller has to check whether a person has asked for
    /// the run, as such a run may pass bars.
    pub fn bar_on(
        &self,
        target: &TargetId,
        spec: &DeploymentSpec,
        origin: &Origin,
        outputs: &Outputs,
        tree: &Tree,
    ) -> Option<&Bar> {
        let state = self.targets.get(target)?;
        if state.bars.is_empty() || !spec.deploys() || is_restart(spec, origin, self) {
            return None;
        }
        let inputs = version_pins::expected_inputs(spec, origin, state.presumed_release());
        let contents = Contents::expected(spec, origin, &inputs, outputs);
        state.bars.iter().rfind(|bar| bar.covers_fields(&contents) && bar.covers_files(tree))
    }

    pub fn has_bars(&self, target: &TargetId) -> bool {
        self.targets.get(target).is_some_and(|state| !state.bars.is_empty())
    }

    pub fn add_bars(&mut self, target: &TargetId, bars: Vec<Bar>) {
        self.targets.edit(target).add_bars(bars);
    }

    /// Returns the good release of a job's target. A gate has no target, and so none.
    pub(super) fn live_release_for(&self, job: &Job) -> Option<&Arc<Release>> {
        self.good(job.work.target.as_ref()?)
    }

    /// Has a new or changed release stored, and replaces the copies of it in its target's state.
    ///
    /// A job's own copy is not replaced, so the caller has to put the result there.
    pub(crate) fn save(&mut self, release: Release) -> Arc<Release> {
        let release = Arc::new(release);
        let state = self.targets.edit(&release.target);
        for slot in
            [&mut state.good, &mut state.unconfirmed_release].into_iter().flatten().filter(|old| old.id == release.id)
        {
            slot.clone_from(&release);
        }
        self.changes.releases.insert(release.id, release.clone());
        release
    }

    /// Makes a release that has just succeeded the one that is live.
    pub(crate) fn make_good(&mut self, release: Arc<Release>) {
        self.changes.sealed.insert(release.id);
        self.looks.remove(&release.target);
        let state = self.targets.edit(&release.target);
        state.doubt = None;
        state.lift_bars_for(&release);
        state.set_good(release);
        state.unconfirmed_release = None;
        state.attention = None;
        state.disturbed = None;
    }

    /// Returns a run that has ended since the changes were last taken, and so is not stored as ended yet.
    pub fn just_ended(&self, run: RunId) -> Option<&Run> {
        self.changes.ended.get(&run)
    }

    /// Drops all that is known of a target.
    pub(super) fn forget(&mut self, target: &TargetId) {
        self.targets.remove(target);
        self.targets.stop_awaiting_successor(target);
        self.marks.remove_all_of(target);
        self.looks.remove(target);
    }

    pub(super) fn take_changes(&mut self) -> Changes {
        Changes {
            targets: self.targets.take_changed(),
            marks: self.marks.take_changed(),
            manual_freezes: self.manual_freezes.take_changed(),
            successions: self.successions.take_changed(),
            ..std::mem::take(&mut self.changes)
        }
    }
}
