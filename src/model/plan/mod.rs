//! Expands pipelines into graphs of stages, and works out what each target's deployment means.
//!
//! A plan depends on one snapshot alone. It knows nothing of what has run.
//!
//! [`Revision`] plans every pipeline of a commit. For each, `build` has `graph` expand the stages over their targets,
//! and resolves a `spec` for each job. `checks` traces the spec's expressions against their `scope`, `files` finds
//! what the job reads, and `fingerprint` hashes the result. `rules` holds what governs deployments from outside.

mod build;
mod checks;
mod diff;
mod files;
mod fingerprint;
mod graph;
mod revision;
mod rules;
mod scope;
mod service_jobs;
mod spec;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

pub use diff::{Change, entity_changes, loose_changes};
pub use files::loose_digests::{LooseDigests, is_housekeeping};
pub use files::manifests::ManifestFiles;
pub use files::scripts::words_of_scripts;
pub use fingerprint::Fingerprint;
pub use revision::Revision;
pub use rules::gate_rules::GateRules;
pub use rules::health_checks::HealthChecksByRef;
pub use rules::notification_routes::{EMAIL_STEPS, Route, Routes, notification_of};
pub use rules::observe_scripts::{ObserveScripts, VersionProbe};
pub use rules::other_refs::OtherRefs;
pub use scope::event::event_scope;
pub use scope::outputs::{OF_TARGET, STAGE_OUTPUTS, STATUS, published_as};
pub use scope::pinned_versions::{
    PINNED_FIELD, PinnedVersions, hand_on_pinned_versions, pinned_versions_in, pinned_versions_output,
};
pub use scope::run::RunFacts;
pub use scope::stage::{add_own_outputs, add_response, flow};
pub use service_jobs::{PipelineJob, ServiceJobs};
pub use spec::definition::is_name;
pub use spec::deployment_spec::{DeploymentSpec, InputValues, Outputs, Promoted, Trust};
pub use spec::observe_script::ObserveScript;

use crate::base::diagnostic::Hint;
use crate::base::snapshot::{Commit, Tree};
use crate::base::time::Period;
use crate::model::catalog::{Problem, TargetId};
use crate::model::entities::{Input, Pace, Pipeline};

/// One pipeline at one commit, expanded over its targets.
#[derive(Debug)]
pub struct Plan {
    pub pipeline: Arc<Pipeline>,
    /// The commit that the plan was made from, and that commit's files.
    pub commit: Arc<Commit>,
    pub tree: Arc<Tree>,
    /// Each node comes after the nodes that it waits for.
    pub nodes: Vec<PlanNode>,
    pub jobs: Vec<PlanJob>,
    /// Whether a push to the revision's ref starts a run.
    pub on_push: bool,
    /// Whether the trigger's `if` passes over this commit. Targets that are out of date stay so.
    pub skips_commit: bool,
    /// The only stages that a push runs; empty for all.
    pub push_stages: Vec<String>,
    /// What the stages without targets mean. A change to them lifts a hold that one of them caused.
    pub gates: Fingerprint,
    /// What a pipeline without targets compares from push to push; `None` if it has targets.
    pub fingerprint: Option<Fingerprint>,
    /// The indexes of the pipeline's push triggers for this ref, followed by that of the one that fires.
    triggers: Vec<usize>,
    /// The indexes of the jobs that have a target, in the order of the targets.
    jobs_by_target: Vec<usize>,
}

/// One stage for one target, or a point where several meet.
#[derive(Debug)]
pub struct PlanNode {
    pub after: Vec<usize>,
    /// `None` at a meeting point.
    pub job: Option<usize>,
    pub constraints: StageConstraints,
}

/// What binds a stage to others that it does not wait for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StageConstraints {
    pub pools: Vec<Pool>,
    /// For each barrier step, its path of indexes through its groups, and the meeting that it joins.
    pub barriers: Vec<(Vec<usize>, usize)>,
}

impl StageConstraints {
    pub fn is_empty(&self) -> bool {
        self.pools.is_empty() && self.barriers.is_empty()
    }
}

/// The stages of one group, which share its pace or its timeout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pool {
    pub id: usize,
    /// Which of the group's members the stage is part of.
    pub member: usize,
    pub pace: Pace,
    pub timeout: Option<Period>,
}

/// All of a pipeline's stages on one target, or one stage without a target: a gate.
#[derive(Clone, Debug)]
pub struct PlanJob {
    pub target: Option<TargetId>,
    /// One for each stage of the spec.
    pub nodes: Vec<usize>,
    pub content: Result<JobContent, Problem>,
    pub promotion: Option<PromotionRule>,
}

/// Where a job takes its versions from, and how long they must have run there.
#[derive(Clone, Debug)]
pub struct PromotionRule {
    /// The id of the source environment.
    pub from: String,
    pub soak: std::time::Duration,
}

/// What a job that has no problem would run.
#[derive(Clone, Debug)]
pub struct JobContent {
    pub spec: Arc<DeploymentSpec>,
    pub fingerprint: Fingerprint,
    files: Arc<files::job_files::JobFiles>,
    findings: checks::jobs::Findings,
    /// `None` for a job that is never taken over by another plan.
    sources: Option<Arc<build::JobSources>>,
}

impl Plan {
    pub fn id(&self) -> &str {
        &self.pipeline.facts.identity.id
    }

    pub fn has_targets(&self) -> bool {
        self.fingerprint.is_none()
    }

    /// Lists every declaration of an input, and those that are only implied by being used.
    pub fn inputs(&self) -> impl Iterator<Item = (&String, &Input)> {
        static UNDECLARED: LazyLock<Input> = LazyLock::new(Input::undeclared);
        let specs = || self.jobs.iter().flat_map(|job| &job.content).map(|content| &content.spec);
        let of_stages = self.pipeline.stages.iter().flat_map(|entry| &entry.stage.common.inputs);
        let of_entities = specs().flat_map(|spec| &spec.layer.inputs);
        let undeclared: BTreeSet<&String> = specs().flat_map(|spec| &spec.undeclared).collect();
        let implied = undeclared.into_iter().map(|name| (name, &*UNDECLARED));
        of_stages.chain(&self.pipeline.facts.common.inputs).chain(of_entities).chain(implied)
    }

    pub fn promotes(&self) -> bool {
        self.pipeline.stages.iter().any(|entry| entry.promote.is_some())
    }

    /// Marks the nodes of the jobs that `pick` chooses, and every node after them.
    pub fn after(&self, pick: impl Fn(&PlanJob) -> bool) -> Vec<bool> {
        let mut marked: Vec<bool> = Vec::new();
        for node in &self.nodes {
            let is_picked = node.job.is_some_and(|job| pick(&self.jobs[job]));
            marked.push(is_picked || node.after.iter().any(|earlier| marked[*earlier]));
        }
        marked
    }

    /// Tells whether another form of the pipeline has the same approval and policy steps.
    pub fn has_checks_of(&self, other: &Arc<Pipeline>) -> bool {
        Arc::ptr_eq(&self.pipeline, other) || fields_of_checks(&self.pipeline) == fields_of_checks(other)
    }

    /// Returns a message and a hint about the first of the stages chosen for a run that the pipeline lacks.
    pub fn unknown_stage(&self, chosen: &[String]) -> Option<(String, Hint)> {
        let stages = || self.pipeline.stages.iter().map(|entry| &entry.stage);
        for id in chosen {
            let is_known = !id.is_empty() && stages().any(|stage| stage.is_among(std::slice::from_ref(id)));
            if !is_known {
                let hint = Hint::choose_from(id, stages().map(|stage| stage.id.as_str()));
                return Some((format!("the pipeline `{}` has no stage `{id}`", self.id()), hint));
            }
        }
        None
    }

    pub fn job_for(&self, target: &TargetId) -> Option<&PlanJob> {
        let order = |index: &usize| self.jobs[*index].target.as_ref().cmp(&Some(target));
        let position = self.jobs_by_target.binary_search_by(order).ok()?;
        Some(&self.jobs[self.jobs_by_target[position]])
    }

    /// Lists a service's jobs, in the order of their targets.
    pub fn jobs_of_service<'a>(&'a self, service: &str) -> impl Iterator<Item = &'a PlanJob> + use<'a> {
        let service_at = |index: &usize| self.jobs[*index].target.as_ref().map(|target| target.service.as_str());
        let start = self.jobs_by_target.partition_point(|index| service_at(index) < Some(service));
        let end = self.jobs_by_target.partition_point(|index| service_at(index) <= Some(service));
        self.jobs_by_target[start..end].iter().map(|index| &self.jobs[*index])
    }
}

fn fields_of_checks(pipeline: &Pipeline) -> fingerprint::Fields {
    let steps = pipeline.stages.iter().flat_map(|entry| entry.stage.all_steps());
    let checks: Vec<_> = steps.filter(|step| step.action.is_check()).collect();
    let mut fields = fingerprint::Fields::new();
    fingerprint::flatten("", &checks, &mut fields);
    fields
}
