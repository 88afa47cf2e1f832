//! Opens a job's release before its first change, and closes it with the verdict.

use crate::base::expr::{ExprError, Value};
use crate::engine::jobs::stages::JobContext;
use crate::engine::{Contents, Hold, Outcome, Release, ReleaseStatus};
use crate::model::catalog::TargetId;
use std::sync::Arc;

use crate::engine::Trigger;
use crate::engine::jobs::ending::Failure;
use crate::engine::scheduler::replacement::TakenOver;

/// A release that was undone longer ago than this is taken to be in no baseline's window.
const LONGEST_WINDOW: std::time::Duration = std::time::Duration::from_secs(3600);

impl JobContext<'_> {
    /// Notes that the stage at `position` is about to change the target.
    pub fn open_release(&mut self, position: usize) -> Result<(), Failure> {
        let mut release = match &self.job.release {
            Some(release) if release.stages_run.contains(&position) => return Ok(()),
            Some(release) => Release::clone(release),
            None => {
                let at = &self.job.work.spec.stages[position].at;
                let explain = |error: ExprError| Failure::new(format!("{at}: {}", error.explain()));
                let Some(target) = self.job.work.target.clone() else { return Ok(()) };
                let [artifacts, variables] = self.artifacts_and_variables(position);
                let artifacts = artifacts.map_err(explain)?;
                let variables = variables.map_err(explain)?;
                self.check_bars(&target)?;
                let mut release = self.new_release(target, artifacts, variables);
                self.displace_stray(&mut release);
                if self.run.may_unwind {
                    self.job.replaced = self.ledger.target_mut(&release.target).release_to_restore(&release);
                }
                release
            }
        };
        release.stages_run.push(position);
        let release = self.ledger.save(release);
        self.ledger.target_mut(&release.target).unconfirmed_release = Some(release.clone());
        self.job.release = Some(release);
        Ok(())
    }

    /// Notes what is on the target in place of its good release, as a new release begins there.
    fn displace_stray(&mut self, release: &mut Release) {
        let was_awaited = self.ledger.awaiting_successor.remove(&release.target);
        let unconfirmed_release = self.ledger.target_mut(&release.target).unconfirmed_release.clone();
        self.job.found_clean = unconfirmed_release.is_none();
        let Some(unconfirmed_release) = unconfirmed_release else { return };
        release.taken_over = TakenOver::from_stray(&unconfirmed_release);
        if release.taken_over.is_some() {
            self.ledger.save(Release { undone: Some(self.now), ..Release::clone(&unconfirmed_release) });
        }
        self.job.found_stray = Some((unconfirmed_release, was_awaited));
    }

    /// Puts the target's state back as the job found it, for a release that has changed nothing.
    pub fn withdraw_release(&mut self, release: &Release) {
        self.ledger.save(Release { undone: Some(self.now), ..release.clone() });
        let mut found = None;
        if let Some((unconfirmed_release, was_awaited)) = self.job.found_stray.take() {
            if was_awaited {
                self.ledger.awaiting_successor.insert(release.target.clone());
            }
            if release.taken_over.is_some() {
                self.ledger.save(Release::clone(&unconfirmed_release));
            }
            found = Some(unconfirmed_release);
        }
        self.ledger.target_mut(&release.target).unconfirmed_release = found;
    }

    /// Triggers leave out what is barred. This catches a version or an output that only the run itself could work out.
    fn check_bars(&self, target: &TargetId) -> Result<(), Failure> {
        if self.origin.trigger.is_by_hand() || !self.ledger.has_bars(target) {
            return Ok(());
        }
        let contents = Contents::expected(&self.job.work.spec, self.origin, &self.job.inputs, &self.job.outputs);
        let bars = &self.ledger.targets[target].bars;
        match bars.iter().find(|bar| bar.files.is_empty() && bar.covers_fields(&contents)) {
            None => Ok(()),
            Some(bar) => {
                Err(Failure { outcome: Outcome::Blocked, hold: Some(Hold::Barred), ..Failure::new(bar.explain()) })
            }
        }
    }

    pub fn artifacts_and_variables(&self, position: usize) -> [Result<Value, ExprError>; 2] {
        let (spec, facts) = (&self.job.work.spec, self.origin.facts(self.id.run, &self.job.inputs));
        let scope = spec.scope(&spec.stages[position], Some(facts), &self.job.outputs);
        ["artifacts", "serviceVariables"].map(|name| scope.get(&[name]))
    }

    pub fn new_release(&mut self, target: TargetId, artifacts: Value, variables: Value) -> Release {
        let quiet_until = self.ledger.targets.get(&target).and_then(|state| {
            let recent =
                state.disturbed.filter(|(_, end)| self.now.since(*end) < LONGEST_WINDOW).map(|(start, _)| start);
            state.unconfirmed_release.as_ref().map(|unconfirmed_release| unconfirmed_release.quiet_until).or(recent)
        });
        let is_commit = matches!(self.origin.trigger, Trigger::Push | Trigger::Retry);
        self.ledger.last_release += 1;
        let live = self.ledger.good(&target);
        let mark = self.ledger.marks.get(&self.origin.mark_key(Some(&target)));
        let is_inherited =
            |live: &&Arc<Release>| mark.is_some_and(|mark| mark.is_inherited && mark.proof.release == Some(live.id));
        let release = Release {
            former_pipeline: live.filter(is_inherited).map(|live| live.origin.pipeline.clone()),
            changed_at: Some(self.origin.commit.time.filter(|_| is_commit).unwrap_or(self.origin.created)),
            replaces: live.map(|live| live.describe()),
            replaces_id: live.map(|live| live.id),
            gates_between: self.job.gates_between.clone(),
            taken_over: None,
            late_health: None,
            id: self.ledger.last_release,
            target,
            run: self.id.run,
            origin: self.origin.clone(),
            fingerprint: self.job.work.fingerprint,
            spec: self.job.work.spec.clone(),
            inputs: self.job.inputs.clone(),
            pins: self.job.pins.clone(),
            outputs: self.job.outputs.clone(),
            artifacts,
            variables,
            stages_run: Vec::new(),
            status: ReleaseStatus::Deploying,
            succeeded: false,
            started: self.now,
            ended: None,
            undone: None,
            failed_gates: Default::default(),
            verifications: Vec::new(),
            quiet_until: quiet_until.unwrap_or(self.now),
            promoted_from: self.job.work.promotion.iter().flat_map(|promotion| promotion.sources.clone()).collect(),
        };
        Release {
            changed_at: release.changed_at.filter(|_| live.is_none_or(|live| !live.repeats(&release))),
            ..release
        }
    }

    /// Gives the job's release its verdict, unless it has none or has had one.
    pub fn close_release(&mut self, status: ReleaseStatus) -> Option<Arc<Release>> {
        let open = self.job.release.as_ref().filter(|release| release.status == ReleaseStatus::Deploying)?;
        let succeeded = status == ReleaseStatus::Succeeded;
        let closed = Release {
            status,
            succeeded,
            ended: Some(self.now),
            outputs: self.job.outputs.clone(),
            inputs: self.job.inputs.clone(),
            late_health: if status == ReleaseStatus::Failed { self.job.late_health(self.origin) } else { None },
            ..Release::clone(open)
        };
        self.job.release = Some(self.ledger.save(closed));
        self.job.release.clone()
    }

    pub fn seal_release(&mut self) {
        if let Some(release) = self.close_release(ReleaseStatus::Succeeded) {
            self.ledger.make_good(release);
        }
    }
}
