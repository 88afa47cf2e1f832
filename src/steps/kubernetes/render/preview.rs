//! Renders a target without a run, a daemon or a secret.

use std::collections::{BTreeMap, BTreeSet};

use super::Renderer;
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::snapshot::{Objects, RefName};
use crate::model::catalog::{Sources, TargetId};
use crate::model::entities::Step;
use crate::model::manifest::Object;
use crate::model::manifest::variants::{self, BlueGreen};
use crate::model::plan::{DeploymentSpec, InputValues, Outputs, Revision, RunFacts};
use crate::steps::kubernetes::kind::{FoundStep, KubernetesSpec, KubernetesStep, Operation};
use crate::system::progress::{Fallible, Fault, Unobserved};
use crate::system::tools::Tools;

/// Renders a commit as if it had just been pushed to `git_ref`. What only a run can know stands as written.
pub struct Preview<'a> {
    pub revision: &'a Revision,
    pub objects: &'a dyn Objects,
    pub git_ref: &'a RefName,
    pub inputs: &'a InputValues,
}

impl<'a> Preview<'a> {
    /// Lists the targets that have manifests, each with the spec that says most about them.
    pub fn specs(&self) -> BTreeMap<&'a TargetId, &'a DeploymentSpec> {
        let mut specs = self.all_specs();
        specs.retain(|(_, spec)| !spec.layer.manifests.is_empty() || spec.main_kubernetes_step().is_some());
        // The last spec of a target wins: one that deploys all the manifests, or else one that renders any.
        specs.sort_by_key(|(_, spec)| spec.main_kubernetes_step().map(|(_, _, step)| step.uses.deploys_all()));
        specs.into_iter().collect()
    }

    /// Lists the target and the spec of each job that has both. Several pipelines may have the same target.
    fn all_specs(&self) -> Vec<(&'a TargetId, &'a DeploymentSpec)> {
        let mut specs = Vec::new();
        for job in self.revision.healthy_plans().flat_map(|plan| &plan.jobs) {
            if let Some(target) = &job.target
                && let Ok(content) = &job.content
            {
                specs.push((target, &*content.spec));
            }
        }
        specs
    }

    /// Lends `act` a renderer for the spec's main step.
    pub fn with_renderer<T>(&self, spec: &DeploymentSpec, act: impl FnOnce(&Renderer) -> Fallible<T>) -> Fallible<T> {
        self.with_renderer_of(spec, spec.main_kubernetes_step(), act)
    }

    /// Lends `act` a renderer for one step, or without a step, for a plain deployment of the service's manifests.
    pub fn with_renderer_of<T>(
        &self,
        spec: &DeploymentSpec,
        step: Option<FoundStep>,
        act: impl FnOnce(&Renderer) -> Fallible<T>,
    ) -> Fallible<T> {
        let folder = tempfile::tempdir()?;
        let tools = Tools {
            scratch: folder.path().join("scratch"),
            private: &folder.path().join("private"),
            lock: None,
            observer: &Unobserved,
        };
        let facts = Some(RunFacts::of_push(self.git_ref, &self.revision.commit, self.inputs));
        let plain_deployment = KubernetesStep::new(Operation::Deploy);
        let (scope, step) = match step {
            Some((stage, step, inputs)) => (spec.step_scope(stage, step, facts, &Outputs::new(), None), inputs),
            None => (spec.scope(&spec.stages[0], facts, &Outputs::new()), &plain_deployment),
        };
        let renderer = Renderer::new(spec, step, scope, &self.revision.catalog.tree, self.objects, tools).for_preview();
        act(&renderer)
    }

    /// Renders what the spec's steps apply, or without any such step, its service's manifests.
    pub fn render(&self, spec: &DeploymentSpec) -> Fallible<Vec<Object>> {
        let steps: Vec<FoundStep> = spec.applying_kubernetes_steps().collect();
        if steps.is_empty() {
            return self.with_renderer(spec, |renderer| renderer.render_offline());
        }
        let mut all: Vec<Object> = Vec::new();
        for step in steps {
            let objects = self.with_renderer_of(spec, Some(step), |renderer| renderer.render_offline())?;
            // A later step's object replaces an earlier step's of the same name.
            let replaced: BTreeSet<_> = objects.iter().map(Object::key).collect();
            all.retain(|object| !replaced.contains(&object.key()));
            all.extend(objects);
        }
        Ok(all)
    }

    /// Renders what belay would, except for charts that it would have to fetch, and returns what is wrong.
    pub fn problems(&self) -> Vec<Diagnostic> {
        let mut problems = BTreeSet::new();
        for (target, spec) in self.all_specs() {
            if let Some(problem) = self.first_problem(target, spec) {
                problems.insert(problem);
            }
        }
        let mut sources = Sources::new(&self.revision.catalog.tree, self.objects);
        problems.into_iter().map(|problem| sources.attach(problem)).collect()
    }

    fn first_problem(&self, target: &TargetId, spec: &DeploymentSpec) -> Option<Diagnostic> {
        for found in spec.kubernetes_steps() {
            if let Err(fault) = self.with_renderer_of(spec, Some(found), |renderer| check_step(renderer, spec)) {
                let (_, step, _) = found;
                return Some(diagnostic_of(fault, target, step));
            }
        }
        None
    }
}

fn check_step(renderer: &Renderer, spec: &DeploymentSpec) -> Fallible<()> {
    renderer.inputs().check()?;
    let operation = renderer.operation();
    let has_remote_chart = spec.layer.manifests.iter().any(|manifest| manifest.chart.is_some());
    if !operation.renders() || has_remote_chart {
        return Ok(());
    }
    let objects = renderer.offline_by_role()?.objects;
    if objects.is_empty() {
        return Ok(());
    }
    // These strategies need certain objects among the manifests.
    match operation {
        Operation::Canary | Operation::HelmCanary => {
            variants::stable(&objects)?;
        }
        Operation::BlueGreen | Operation::HelmBlueGreen => {
            BlueGreen::new(&objects)?;
        }
        _ => {}
    }
    Ok(())
}

/// A fault that names no place in a file is reported at the step.
fn diagnostic_of(fault: Fault, target: &TargetId, step: &Step) -> Diagnostic {
    match fault {
        Fault::File(problem) => *problem,
        Fault::Lacking(reason) | Fault::Unreachable(reason) => {
            Diagnostic::warning(Code::Source, &step.at, format!("manifests were not checked: {reason}"))
        }
        other => {
            let text = other.to_string();
            let (message, hint) = split_off_hint(&text);
            Diagnostic::error(Code::InvalidValue, &step.at, format!("{target}: {message}")).hint(hint)
        }
    }
}

/// belay's own messages end with `; ` and a hint. A program's complaint, such as `helm failed: ...`, has no hint.
fn split_off_hint(text: &str) -> (&str, &str) {
    match text.rsplit_once("; ") {
        Some(message_and_hint) if !text.contains(" failed: ") => message_and_hint,
        _ => (text, "correct the file that it names"),
    }
}
