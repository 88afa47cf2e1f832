//! Renders a target without a run, a daemon or a secret.

use std::collections::BTreeSet;

use super::Renderer;
use crate::model::manifest::Object;
use crate::model::plan::{DeploymentSpec, Outputs, RunFacts};
use crate::runner::Preview;
use crate::steps::kubernetes::kind::{FoundStep, KubernetesSpec, KubernetesStep, Operation};
use crate::system::progress::{Fallible, Unobserved};
use crate::system::tools::Tools;

/// Renders the Kubernetes steps of a previewed commit.
pub trait KubernetesPreview {
    /// Lends `act` a renderer for one step, or without a step, for a plain deployment of the service's manifests.
    fn with_renderer_of<T>(
        &self,
        spec: &DeploymentSpec,
        step: Option<FoundStep>,
        act: impl FnOnce(&Renderer) -> Fallible<T>,
    ) -> Fallible<T>;

    /// Renders what the spec's steps apply, or without any such step, its service's manifests.
    fn render(&self, spec: &DeploymentSpec) -> Fallible<Vec<Object>> {
        let steps: Vec<FoundStep> = spec.applying_kubernetes_steps().collect();
        if steps.is_empty() {
            return self.with_renderer_of(spec, spec.main_kubernetes_step(), |renderer| renderer.render_offline());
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
}

impl KubernetesPreview for Preview<'_> {
    fn with_renderer_of<T>(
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
}
