//! Indexes the plans and the unfinished jobs by target, and builds each target's view from them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::conditions::Conditions;
use super::orphans::{Absence, OrphanCheck};
use super::revisions::Revisions;
use super::{SyncView, TargetCondition, TargetView};
use crate::base::snapshot::{RefName, short};
use crate::base::text::printable;
use crate::base::time::Time;
use crate::daemon::drift::Finding;
use crate::engine::trigger::{Assessment, TargetStatus};
use crate::engine::{Job, JobId, Phase, Release, State, TargetState, Wait, explain_claim};
use crate::model::catalog::TargetId;
use crate::model::plan::PlanJob;

/// What every pipeline on every active ref has left to do, by target.
///
/// Making a survey assesses all plans, so one survey should serve all the targets of a query.
pub struct Survey<'a> {
    revisions: Revisions<'a>,
    state: &'a State,
    drift: &'a BTreeMap<TargetId, Finding>,
    now: Time,
    /// For each pipeline at each tip, how its jobs compare with what has been deployed.
    assessments: Vec<(&'a RefName, Assessment<'a>)>,
    /// The jobs that those pipelines plan for each target.
    planned: HashMap<&'a TargetId, Vec<JobPosition>>,
    /// Oldest first.
    unfinished: HashMap<&'a TargetId, Vec<(JobId, &'a Job)>>,
}

/// Where a planned job is among a survey's assessments.
struct JobPosition {
    assessment: usize,
    job: usize,
}

/// The job that one pipeline, at the tip of one ref, plans for a target.
#[derive(Clone, Copy)]
pub(super) struct AssessedJob<'a> {
    pub git_ref: &'a RefName,
    pub assessment: &'a Assessment<'a>,
    /// The job's index in its plan.
    pub index: usize,
}

impl<'a> AssessedJob<'a> {
    pub fn job(self) -> &'a PlanJob {
        &self.assessment.plan.jobs[self.index]
    }

    pub fn status(self) -> &'a TargetStatus {
        &self.assessment.statuses[self.index]
    }
}

impl<'a> Survey<'a> {
    pub(super) fn new(
        revisions: Revisions<'a>,
        state: &'a State,
        drift: &'a BTreeMap<TargetId, Finding>,
        now: Time,
    ) -> Self {
        let mut assessments = Vec::new();
        let mut planned: HashMap<_, Vec<_>> = HashMap::new();
        for (git_ref, tip) in revisions.tips() {
            for plan in tip.healthy_plans() {
                // Other refs start a pipeline only by a push.
                if !plan.on_push && !revisions.is_first_branch(git_ref) {
                    continue;
                }
                for (index, job) in plan.jobs.iter().enumerate() {
                    if let Some(target) = &job.target {
                        planned
                            .entry(target)
                            .or_default()
                            .push(JobPosition { assessment: assessments.len(), job: index });
                    }
                }
                assessments.push((git_ref, Assessment::for_push(plan, git_ref, state)));
            }
        }

        let mut unfinished: HashMap<_, Vec<_>> = HashMap::new();
        for (id, job) in state.jobs() {
            if job.outcome().is_none()
                && let Some(target) = &job.work.target
            {
                unfinished.entry(target).or_default().push((id, job));
            }
        }
        Self { revisions, state, drift, now, assessments, planned, unfinished }
    }

    /// Lists the targets that any plan has, even those whose jobs are broken.
    pub(super) fn planned_targets(&self) -> impl Iterator<Item = &TargetId> {
        self.planned.keys().copied()
    }

    /// Lists the job that each pipeline, at each tip, plans for a target.
    pub(super) fn planned_jobs(&self, target: &TargetId) -> Vec<AssessedJob<'_>> {
        let mut jobs = Vec::new();
        for position in self.planned.get(target).into_iter().flatten() {
            let (git_ref, assessment) = &self.assessments[position.assessment];
            jobs.push(AssessedJob { git_ref, assessment, index: position.job });
        }
        jobs
    }

    /// Tells whether a target has been deployed, and Git no longer asks for it.
    pub fn is_orphaned(&self, target: &TargetId) -> bool {
        matches!(self.orphan_check().absence(target, &self.planned_jobs(target)), Some(Absence::Orphaned(_)))
    }

    fn orphan_check(&self) -> OrphanCheck<'a> {
        OrphanCheck::new(self.revisions.first_tip(), &self.state.ledger)
    }

    /// Describes one target.
    pub fn view(&self, target: &TargetId) -> TargetView {
        let ledger = &self.state.ledger;
        let never_deployed = TargetState::default();
        let state = ledger.targets.get(target).unwrap_or(&never_deployed);
        let good = state.good.as_ref();
        let unconfirmed = state.unconfirmed();
        // A release that has failed and was not undone may be running in place of the good one.
        let running = unconfirmed.or(good);
        let planned = self.planned_jobs(target);
        let unfinished = self.unfinished.get(target).map(Vec::as_slice).unwrap_or_default();
        let git_ahead = good.and_then(|good| self.explain_git_ahead(good));

        let remark = git_ahead.clone().or_else(|| self.explain_adoption(target));
        let mut conditions = Conditions::new(target, state, self.state, remark);
        conditions.add_unfinished_jobs(unfinished);
        conditions.add_attention_and_pause(self.drift.get(target));
        conditions.add_failed_release(self.drift);
        conditions.add_doubt(&planned);
        conditions.add_plans(&planned, self.orphan_check());
        let held = conditions.contains(TargetCondition::Held);
        let (condition, detail) = conditions.most_important();

        let oldest_job = unfinished.first();
        let has_working_job = running.is_some() || planned.iter().any(|planned| planned.job().content.is_ok());
        TargetView {
            target: target.clone(),
            state: condition,
            detail,
            paused: state.paused.is_some(),
            held,
            frozen: self.freeze_name(&planned, good),
            active_run: ledger.run_on_predecessor(target).or(oldest_job.map(|(id, _)| id.run)),
            incoming: oldest_job.and_then(|(_, job)| incoming_version(job)),
            verified: running.and_then(|release| release.verifications.last()?.finding.verdict),
            may_be_running: unconfirmed.is_some(),
            last_good: unconfirmed.and(good).map(|good| good.describe()),
            git_ahead: git_ahead.is_some(),
            barred: state.bars.iter().map(|bar| bar.what.clone()).collect(),
            adoption: running.and_then(|release| release.adoption),
            looking: ledger.looks.contains(target) && ledger.looks.failure(target).is_none() && has_working_job,
            release: running.map(|release| release.id),
            version: running.and_then(|release| release.version()).map(str::to_owned),
            commit: running.map(|release| release.origin.commit.id.clone()),
            run: running.map(|release| release.run).filter(|run| *run > 0),
            deployed_at: running.and_then(|release| release.ended),
            cluster: SyncView::of(target, self.drift.get(target), ledger, self.now),
        }
    }

    /// Names the freeze that covers what is planned for a target, or else what is live there.
    fn freeze_name(&self, planned: &[AssessedJob], good: Option<&Arc<Release>>) -> Option<String> {
        let planned_specs = planned.iter().flat_map(|planned| &planned.job().content).map(|content| &content.spec);
        let mut specs = planned_specs.chain(good.map(|release| &release.spec)).filter(|spec| spec.is_governed());
        match specs.find_map(|spec| self.state.ledger.freeze_on(spec, self.now))? {
            Wait::Freeze { name, .. } => Some(name),
            _ => None,
        }
    }

    /// Says so if the pipeline that made a release would now deploy a change from it, loose files aside.
    fn explain_git_ahead(&self, live: &Release) -> Option<String> {
        let tip = self.revisions.tips().get(&live.origin.git_ref)?;
        let plan = tip.plans.get(&live.origin.pipeline)?.as_ref().ok()?;
        // A release that its run's inputs have shaped differs from the plan at any commit.
        if tip.commit == live.origin.commit || !plan.pipeline.written.shaping.is_empty() {
            return None;
        }
        let planned = plan.job_for(&live.target)?.content.as_ref().ok()?;
        if planned.spec.has_definition_of(&live.spec) {
            return None;
        }
        Some(format!("Git is ahead: `{}` has not deployed its latest changes", plan.id()))
    }

    /// Says so if less is known of a target's live release than of one that belay has deployed, and what ends that.
    pub(super) fn explain_adoption(&self, target: &TargetId) -> Option<String> {
        const WAY_OUT: &str = "the target's next deployment ends that";
        let live = self.state.ledger.good(target)?;
        if let Some(defect) = live.defect() {
            return Some(format!("its release {defect}, so belay cannot heal to it or roll back to it; {WAY_OUT}"));
        }
        if let Some(claim) = explain_claim(live) {
            // Without a commit, `belay adopt` compares the target with the tip.
            let commit = &live.origin.commit.id;
            if self.revisions.first_tip().is_some_and(|tip| tip.commit.id != *commit) {
                let flag = format!("`--commit {}`", printable(short(commit)));
                return Some(format!("its release {claim}; add {flag} if Git has changed the target since"));
            }
            return Some(format!("its release {claim}"));
        }
        if !live.is_unverified() {
            return None;
        }
        Some(format!("adopted unverified: belay has not seen that all of it runs there; {WAY_OUT}"))
    }
}

/// Returns the version that a job is deploying, once it has begun to.
fn incoming_version(job: &Job) -> Option<String> {
    if job.phase() != Phase::Active {
        return None;
    }
    job.release.as_ref()?.version().map(str::to_owned)
}
