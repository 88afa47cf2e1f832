//! Renders a target without a run, a daemon or a secret.

use std::collections::{BTreeMap, BTreeSet};

use super::{Rendered, Renderer};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::snapshot::{Objects, RefName};
use crate::model::catalog::Sources;
use crate::model::catalog::TargetId;
use crate::model::entities::{Stage, Step};
use crate::model::manifest::Object;
use crate::model::manifest::variants::{self, BlueGreen};
use crate::model::plan::{DeploymentSpec, Facts, Outputs, Revision, Values};
use crate::steps::kubernetes::kind::{KubernetesSpec, KubernetesStep, Operation};
use crate::system::progress::{Fallible, Fault, Unobserved};
use crate::system::tools::Tools;

pub struct Preview<'a> {
    pub revision: &'a Revision,
    pub objects: &'a dyn Objects,
    pub git_ref: &'a RefName,
    pub inputs: &'a Values,
}

impl<'a> Preview<'a> {
    /// Lists the targets that have manifests, each with the spec that says most about them.
    pub fn specs(&self) -> BTreeMap<&'a TargetId, &'a DeploymentSpec> {
        let jobs = self.revision.healthy_plans().flat_map(|plan| &plan.jobs);
        let specs = jobs.filter_map(|job| Some((job.target.as_ref()?, &*job.content.as_ref().ok()?.spec)));
        let mut specs = Vec::from_iter(
            specs.filter(|(_, spec)| !spec.layer.manifests.is_empty() || spec.main_kubernetes_step().is_some()),
        );
        specs.sort_by_key(|(_, spec)| spec.main_kubernetes_step().map(|(_, _, step)| step.uses.deploys_all()));
        specs.into_iter().collect()
    }

    pub fn with_renderer<T>(&self, spec: &DeploymentSpec, act: impl FnOnce(&Renderer) -> Fallible<T>) -> Fallible<T> {
        self.with_renderer_of(spec, spec.main_kubernetes_step(), act)
    }

    pub fn with_renderer_of<T>(
        &self,
        spec: &DeploymentSpec,
        step: Option<(&Stage, &Step, &KubernetesStep)>,
        act: impl FnOnce(&Renderer) -> Fallible<T>,
    ) -> Fallible<T> {
        let folder = tempfile::tempdir()?;
        let tools = Tools {
            scratch: folder.path().join("scratch"),
            private: &folder.path().join("private"),
            lock: None,
            observer: &Unobserved,
        };
        let (git_ref, inputs, commit) = (self.git_ref, self.inputs, &self.revision.commit);
        let facts = Some(Facts::of_push(git_ref, commit, inputs));
        let implied = KubernetesStep::new(Operation::Deploy);
        let (scope, step) = match step {
            Some((stage, step, built_in)) => (spec.step_scope(stage, step, facts, &Outputs::new(), None), built_in),
            None => (spec.scope(&spec.stages[0], facts, &Outputs::new()), &implied),
        };
        let mut renderer = Renderer::new(spec, step, scope, &self.revision.catalog.tree, self.objects, tools);
        renderer.previews = true;
        act(&renderer)
    }

    /// Renders what the spec's steps apply, or without any, its service's manifests.
    pub fn render(&self, spec: &DeploymentSpec) -> Fallible<Vec<Object>> {
        let mut steps = Vec::from_iter(spec.applying_kubernetes_steps().map(Some));
        steps.extend(steps.is_empty().then(|| spec.main_kubernetes_step()));
        let mut all: Vec<Object> = Vec::new();
        for step in steps {
            let objects = self.with_renderer_of(spec, step, |renderer| renderer.offline())?;
            all.retain(|object| objects.iter().all(|later| later.key() != object.key()));
            all.extend(objects);
        }
        Ok(all)
    }

    /// Renders what belay would, but for charts that it would have to fetch, and returns what is wrong.
    pub fn problems(&self) -> Vec<Diagnostic> {
        let jobs = self.revision.healthy_plans().flat_map(|plan| &plan.jobs);
        let specs = jobs.filter_map(|job| Some((job.target.as_ref()?, &*job.content.as_ref().ok()?.spec)));
        let problems = specs.filter_map(|(target, spec)| {
            let (step, fault) = spec
                .kubernetes_steps()
                .find_map(|step| Some((step.1, self.with_renderer_of(spec, Some(step), check).err()?)))?;
            Some(match fault {
                Fault::File(problem) => *problem,
                Fault::Lacking(said) | Fault::Unreachable(said) => {
                    Diagnostic::warning(Code::Source, &step.at, format!("manifests were not checked: {said}"))
                }
                other => {
                    let said = other.to_string();
                    let (message, hint) = said
                        .rsplit_once("; ")
                        .filter(|_| !said.contains(" failed: "))
                        .unwrap_or((&said, "correct the file that it names"));
                    Diagnostic::error(Code::InvalidValue, &step.at, format!("{target}: {message}")).hint(hint)
                }
            })
        });
        let mut sources = Sources::new(&self.revision.catalog.tree, self.objects);
        BTreeSet::from_iter(problems).into_iter().map(|problem| sources.attach(problem)).collect()
    }
}

impl Renderer<'_> {
    /// Renders what the step would apply, hooks included, with no cluster to ask.
    pub fn offline(&self) -> Fallible<Vec<Object>> {
        let Rendered { mut objects, hooks, .. } = self.offline_parts()?;
        objects.extend(hooks);
        Ok(objects)
    }

    fn offline_parts(&self) -> Fallible<Rendered> {
        let installer = self.installer();
        self.sort_out(self.render(installer, |source| self.render_checked(source, None, installer))?, installer)
    }
}

fn check(renderer: &Renderer) -> Fallible<()> {
    renderer.check_inputs()?;
    let operation = renderer.operation();
    let objects =
        if operation.renders() && !renderer.needs_network() { renderer.offline_parts()?.objects } else { Vec::new() };
    match operation {
        _ if objects.is_empty() => Ok(()),
        Operation::Canary | Operation::HelmCanary => Ok(variants::stable(&objects).map(drop)?),
        Operation::BlueGreen | Operation::HelmBlueGreen => Ok(BlueGreen::new(&objects).map(drop)?),
        _ => Ok(()),
    }
}
