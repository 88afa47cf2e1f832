//! Renders a target without a run, a daemon or a secret.

use std::collections::BTreeSet;

use super::Renderer;
use super::kept_files::KeptFiles;
use crate::model::manifest::Object;
use crate::model::plan::{DeploymentSpec, Outputs, RunFacts};
use crate::runner::{Preview, RenderCache, TargetPreview};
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

/// Takes the newest of each range.
impl KubernetesPreview for Preview<'_> {
    fn with_renderer_of<T>(
        &self,
        spec: &DeploymentSpec,
        step: Option<FoundStep>,
        act: impl FnOnce(&Renderer) -> Fallible<T>,
    ) -> Fallible<T> {
        with_renderer(self, spec, step, None, None, act)
    }
}

/// A preview whose targets share what is rendered from the same inputs.
pub struct CachedPreview<'a> {
    pub preview: &'a Preview<'a>,
    pub cache: &'a RenderCache,
}

impl KubernetesPreview for CachedPreview<'_> {
    fn with_renderer_of<T>(
        &self,
        spec: &DeploymentSpec,
        step: Option<FoundStep>,
        act: impl FnOnce(&Renderer) -> Fallible<T>,
    ) -> Fallible<T> {
        with_renderer(self.preview, spec, step, None, Some(self.cache), act)
    }
}

/// Keeps to the target's pins and inputs, and notes what else it has resolved.
impl KubernetesPreview for TargetPreview<'_> {
    fn with_renderer_of<T>(
        &self,
        spec: &DeploymentSpec,
        step: Option<FoundStep>,
        act: impl FnOnce(&Renderer) -> Fallible<T>,
    ) -> Fallible<T> {
        with_renderer(self.preview, spec, step, Some(self), None, act)
    }
}

fn with_renderer<T>(
    preview: &Preview,
    spec: &DeploymentSpec,
    step: Option<FoundStep>,
    target: Option<&TargetPreview>,
    cache: Option<&RenderCache>,
    act: impl FnOnce(&Renderer) -> Fallible<T>,
) -> Fallible<T> {
    let folder = tempfile::tempdir()?;
    let tools = Tools {
        scratch: folder.path().join("scratch"),
        private: &folder.path().join("private"),
        lock: None,
        observer: &Unobserved,
    };
    let inputs = target.map_or(preview.inputs, |target| &target.inputs);
    let facts = Some(RunFacts::of_push(preview.git_ref, &preview.revision.commit, inputs));
    let plain_deployment = KubernetesStep::new(Operation::Deploy);
    let (scope, step) = match step {
        Some((stage, step, inputs)) => (spec.step_scope(stage, step, facts, &Outputs::new(), None), inputs),
        None => (spec.scope(&spec.stages[0], facts, &Outputs::new()), &plain_deployment),
    };
    let renderer =
        Renderer::new(spec, step, scope, &preview.revision.catalog.tree, preview.objects, tools).for_preview(cache);
    let Some(target) = target else { return act(&renderer) };

    let mut pins = target.resolved.borrow().clone();
    pins.extend(target.pins.clone());
    let kept_files =
        target.state.map(|state| KeptFiles { folder: &state.folder, secret_store: &state.secret_store, release: None });
    let renderer = renderer.with_pins(pins, kept_files);
    let result = act(&renderer);
    let mut resolved = renderer.pinned.take();
    resolved.retain(|name, _| !target.pins.contains_key(name));
    target.resolved.replace(resolved);
    result
}
