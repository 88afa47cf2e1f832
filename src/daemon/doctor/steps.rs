//! Lists the steps that the first branch would run, and tells where each would run.

use std::sync::Arc;

use super::repository::FirstBranch;
use crate::base::expr::{Scope, Template};
use crate::daemon::config::Config;
use crate::model::entities::{Pods, Runtime, Stage, Step};
use crate::model::plan::{DeploymentSpec, InputValues, Outputs, RunFacts};
use crate::runner::{DefaultRuntime, ExaminedStep};
use crate::system::secrets::SecretStore;

/// One step of one job.
#[derive(Clone, Copy)]
pub(super) struct PlannedStep<'a> {
    pub spec: &'a DeploymentSpec,
    pub stage: &'a Stage,
    pub step: &'a Step,
}

impl PlannedStep<'_> {
    /// Returns the tags of the delegate that runs the step. There are none if the daemon runs it.
    pub fn delegate_tags(&self) -> Vec<&str> {
        self.spec.delegate(self.stage, self.step).iter().map(Template::source).collect()
    }
}

/// The steps of every job that is not broken. A step that only groups other steps is not listed itself.
pub(super) struct PlannedSteps<'a> {
    config: &'a Config,
    branch: &'a FirstBranch,
    secret_store: &'a SecretStore,
    steps: Vec<PlannedStep<'a>>,
}

impl<'a> PlannedSteps<'a> {
    pub fn new(config: &'a Config, branch: &'a FirstBranch, secret_store: &'a SecretStore) -> Self {
        let mut steps = Vec::new();
        for job in branch.tip.healthy_plans().flat_map(|plan| &plan.jobs) {
            let Ok(content) = &job.content else { continue };
            for (stage, step) in content.spec.steps() {
                if step.inner().is_empty() {
                    steps.push(PlannedStep { spec: &content.spec, stage, step });
                }
            }
        }
        Self { config, branch, secret_store, steps }
    }

    pub fn all(&self) -> &[PlannedStep<'a>] {
        &self.steps
    }

    /// Lists the steps that the daemon runs itself, and not through a delegate.
    pub fn run_by_daemon(&self) -> impl Iterator<Item = PlannedStep<'a>> {
        self.steps.iter().copied().filter(|planned| planned.delegate_tags().is_empty())
    }

    /// Describes the steps that the daemon runs itself, for each kind's own checks.
    pub fn examined(&self) -> Vec<ExaminedStep<'a>> {
        let describe = |planned: PlannedStep<'a>| ExaminedStep {
            spec: planned.spec,
            stage: planned.stage,
            step: planned.step,
            scope: self.scope(planned),
            pods: self.pods(planned),
            default_pod_namespace: self.config.runner.pod_namespace.as_deref(),
        };
        self.run_by_daemon().map(describe).collect()
    }

    /// Returns what a step's expressions would see in a push of the tip, with the values of secrets.
    pub fn scope(&self, planned: PlannedStep) -> Scope {
        let PlannedStep { spec, stage, step } = planned;
        let inputs = InputValues::new();
        let facts = RunFacts::of_push(&self.branch.name, &self.branch.tip.commit, &inputs);
        let mut scope = spec.step_scope(stage, step, Some(facts), &Outputs::new(), None);
        scope.set_secrets(Arc::new(self.secret_store.with(spec.secrets.clone())));
        scope
    }

    /// Returns the settings of the pods in which a step's stage runs its scripts, if it uses pods.
    pub fn pods(&self, planned: PlannedStep) -> Option<Pods> {
        match planned.spec.runtime(planned.stage) {
            Some(Runtime::Kubernetes(pods)) => Some(Pods::clone(pods)),
            Some(Runtime::Shell) => None,
            _ if self.config.runner.runtime == DefaultRuntime::Kubernetes => Some(Pods::default()),
            _ => None,
        }
    }
}
