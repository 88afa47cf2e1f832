//! Finds, among the pipelines at the tips, the one that stands for each target.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::base::snapshot::RefName;
use crate::base::time::Time;
use crate::daemon::queries::DaemonState;
use crate::engine::{Candidate, Event, Mark, MarkKey, Release, defaulted_inputs, may_install};
use crate::model::catalog::TargetId;
use crate::model::plan::{DeploymentSpec, Fingerprint, InputValues, Plan, PlanJob, Revision};

/// The working jobs of every pipeline that can run, by target.
pub(in crate::daemon::writer) struct PlannedJobs {
    tips: BTreeMap<RefName, Arc<Revision>>,
    first_branch: Option<RefName>,
    /// Made when it is first needed.
    index: OnceCell<HashMap<TargetId, Vec<Position>>>,
}

struct Position {
    git_ref: RefName,
    pipeline: String,
    job: usize,
}

/// One pipeline's job for a target, at the tip of one ref.
#[derive(Clone, Copy)]
pub(in crate::daemon::writer) struct Planned<'a> {
    pub git_ref: &'a RefName,
    pub plan: &'a Plan,
    pub job: &'a PlanJob,
}

impl Planned<'_> {
    pub fn mark_key(&self) -> MarkKey {
        MarkKey { pipeline: self.plan.id().to_owned(), git_ref: self.git_ref.clone(), target: self.job.target.clone() }
    }

    /// Returns a mark that keeps the job from being deployed until it changes.
    pub fn recorded_mark(&self) -> Option<Mark> {
        Some(Mark::recorded(self.job.content.as_ref().ok()?.fingerprint, &self.plan.commit))
    }
}

impl PlannedJobs {
    pub fn at_tips(daemon: &DaemonState) -> Self {
        let first_branch = daemon.first_tip().map(|(name, _)| name.clone());
        Self { tips: daemon.tips.clone(), first_branch, index: OnceCell::new() }
    }

    /// Takes one commit for the tip of a ref, and leaves out all other refs.
    pub fn at(git_ref: &RefName, revision: Arc<Revision>) -> Self {
        let tips = BTreeMap::from([(git_ref.clone(), revision)]);
        Self { tips, first_branch: Some(git_ref.clone()), index: OnceCell::new() }
    }

    pub fn targets(&self) -> impl Iterator<Item = &TargetId> {
        self.index().keys()
    }

    pub fn jobs(&self, target: &TargetId) -> impl Iterator<Item = Planned<'_>> {
        self.index().get(target).into_iter().flatten().filter_map(|position| {
            let plan = self.tips[&position.git_ref].plans[&position.pipeline].as_ref().ok()?;
            Some(Planned { git_ref: &position.git_ref, plan, job: &plan.jobs[position.job] })
        })
    }

    /// Lists the jobs that a push to the first branch would start.
    pub fn pushed_jobs(&self, target: &TargetId) -> impl Iterator<Item = Planned<'_>> {
        self.jobs(target).filter(|planned| planned.plan.on_push && Some(planned.git_ref) == self.first_branch.as_ref())
    }

    /// Tells whether any job would take a version from an input's default.
    pub fn has_version_inputs(&self, target: &TargetId) -> bool {
        self.specs(target).any(|spec| !defaulted_inputs(spec, &InputValues::new()).is_empty())
    }

    pub fn can_be_looked_at(&self, target: &TargetId) -> bool {
        self.specs(target).any(DeploymentSpec::can_be_looked_at)
    }

    fn specs(&self, target: &TargetId) -> impl Iterator<Item = &DeploymentSpec> {
        self.jobs(target).flat_map(|planned| &planned.job.content).map(|content| &*content.spec)
    }

    /// Returns what the target's best job would deploy.
    pub fn candidate(&self, target: &TargetId, now: Time) -> Option<Candidate> {
        let mut jobs: Vec<Planned> = self.jobs(target).collect();
        // Most targets have one job, which is then never ranked.
        jobs.sort_by_key(|planned| Reverse(self.rank(planned)));
        jobs.into_iter().find_map(|Planned { git_ref, plan, job }| Candidate::of_job(plan, job, git_ref, now))
    }

    /// Makes a candidate of a release that the state has.
    pub fn candidate_from(&self, release: &Release) -> Candidate {
        let is_promoted = release.run == 0 && self.jobs(&release.target).any(|planned| planned.job.promotion.is_some());
        Candidate { release: release.clone(), is_promoted }
    }

    fn rank(&self, planned: &Planned) -> Option<Rank> {
        let spec = &planned.job.content.as_ref().ok()?.spec;
        Some(Rank {
            is_restorable: spec.is_restorable(),
            may_install: may_install(spec),
            is_promotion: planned.job.promotion.is_some(),
            runs_on_push: planned.plan.on_push,
            is_first_branch: Some(planned.git_ref) == self.first_branch.as_ref(),
        })
    }

    fn index(&self) -> &HashMap<TargetId, Vec<Position>> {
        self.index.get_or_init(|| {
            let mut index = HashMap::new();
            for (git_ref, tip) in &self.tips {
                for plan in tip.healthy_plans() {
                    // Other refs start a pipeline only by a push.
                    let can_run = plan.on_push || Some(git_ref) == self.first_branch.as_ref();
                    let needs_inputs_for_targets = !plan.pipeline.written.open.is_empty();
                    if can_run && !needs_inputs_for_targets {
                        add_jobs(&mut index, git_ref, plan);
                    }
                }
            }
            index
        })
    }
}

fn add_jobs(index: &mut HashMap<TargetId, Vec<Position>>, git_ref: &RefName, plan: &Plan) {
    for (number, job) in plan.jobs.iter().enumerate() {
        if let Some(target) = &job.target
            && job.content.is_ok()
        {
            let position = Position { git_ref: git_ref.clone(), pipeline: plan.id().to_owned(), job: number };
            index.entry(target.clone()).or_default().push(position);
        }
    }
}

/// How likely a job is to have put there what its target runs. The first field counts most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_restorable: bool,
    may_install: bool,
    is_promotion: bool,
    runs_on_push: bool,
    is_first_branch: bool,
}

/// Keeps the target's other pipelines from deploying over an adopted release, until Git changes what they deploy.
///
/// `revision` is the release's commit, if the source has it.
pub(in crate::daemon::writer) fn record_other_pipelines(
    daemon: &DaemonState,
    planned: &PlannedJobs,
    release: &Release,
    revision: Option<&Revision>,
) -> Event {
    let own_key = release.origin.mark_key(Some(&release.target));
    let mut marks = Vec::new();
    for other in planned.jobs(&release.target) {
        let key = other.mark_key();
        if key == own_key || !other.plan.on_push || other.job.promotion.is_some() {
            continue;
        }
        let Some(mut mark) = other.recorded_mark() else { continue };
        if key.git_ref == own_key.git_ref
            && let Some(revision) = revision
            && let Some(fingerprint) = fingerprint_at(revision, &key.pipeline, &release.target)
        {
            mark = Mark::recorded(fingerprint, &revision.commit);
        }
        match daemon.state.ledger.marks.get(&key) {
            Some(old) if old.fingerprint == mark.fingerprint => {}
            old => marks.push((key, Mark { age: old.map_or(0, |old| old.age), ..mark })),
        }
    }
    Event::Record(marks)
}

fn fingerprint_at(revision: &Revision, pipeline: &str, target: &TargetId) -> Option<Fingerprint> {
    let job = revision.plans.get(pipeline)?.as_ref().ok()?.job_for(target)?;
    Some(job.content.as_ref().ok()?.fingerprint)
}
