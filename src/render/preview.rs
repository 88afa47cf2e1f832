//! Renders a target without a run, a daemon or a secret.

use std::collections::{BTreeMap, BTreeSet};

use super::{Renderer, Tools};
use crate::catalog::Sources;
use crate::catalog::TargetId;
use crate::diagnostic::{Code, Diagnostic};
use crate::expr::Value;
use crate::manifest::Object;
use crate::manifest::variants::{self, BlueGreen};
use crate::plan::{Facts, Outputs, Recipe, Revision, Values};
use crate::progress::{Fallible, Fault, Unobserved};
use crate::snapshot::{Objects, RefName};
use crate::spec::{BuiltIn, Operation};

pub struct Preview<'a> {
    pub revision: &'a Revision,
    pub objects: &'a dyn Objects,
    pub git_ref: &'a RefName,
    pub inputs: &'a Values,
}

impl<'a> Preview<'a> {
    /// Lists the targets that have manifests, each with the recipe that says most about them.
    pub fn recipes(&self) -> BTreeMap<&'a TargetId, &'a Recipe> {
        let jobs = self.revision.healthy_plans().flat_map(|plan| &plan.jobs);
        let recipes = jobs.filter_map(|job| Some((job.target.as_ref()?, &*job.content.as_ref().ok()?.recipe)));
        let mut recipes = Vec::from_iter(
            recipes.filter(|(_, recipe)| !recipe.layer.manifests.is_empty() || recipe.main_step().is_some()),
        );
        recipes.sort_by_key(|(_, recipe)| recipe.main_step().map(|(_, _, step)| step.uses.deploys_all()));
        recipes.into_iter().collect()
    }

    pub fn with_renderer<T>(&self, recipe: &Recipe, act: impl FnOnce(&Renderer) -> Fallible<T>) -> Fallible<T> {
        let folder = tempfile::tempdir()?;
        let tools = Tools {
            scratch: folder.path().join("scratch"),
            private: &folder.path().join("private"),
            lock: None,
            observer: &Unobserved,
        };
        let (git_ref, inputs, commit) = (self.git_ref, self.inputs, &self.revision.commit);
        let facts = Some(Facts { run: 0, trigger: "push", actor: "", git_ref, commit, inputs, event: &Value::Null });
        let implied = BuiltIn::new(Operation::Deploy);
        let (scope, step) = match recipe.main_step() {
            Some((stage, step, built_in)) => (recipe.step_scope(stage, step, facts, &Outputs::new(), None), built_in),
            None => (recipe.scope(&recipe.stages[0], facts, &Outputs::new()), &implied),
        };
        let mut renderer = Renderer::new(recipe, step, scope, &self.revision.catalog.tree, self.objects, tools);
        renderer.previews = true;
        act(&renderer)
    }

    pub fn render(&self, recipe: &Recipe) -> Fallible<Vec<Object>> {
        self.with_renderer(recipe, |renderer| match renderer.operation() {
            Operation::HelmDeploy => renderer.release_manifests(&|| Ok(Vec::new())),
            _ => renderer.manifests(&|| Ok(Vec::new())),
        })
    }

    /// Renders what belay would, but for charts that it would have to fetch, and returns what is wrong.
    pub fn problems(&self) -> Vec<Diagnostic> {
        let mut sources = Sources::new(&self.revision.catalog.tree, self.objects);
        let problems = self.recipes().into_iter().filter_map(|(target, recipe)| {
            let (_, step, _) = recipe.main_step()?;
            Some(match self.check(recipe).err()? {
                Fault::File(problem) => *problem,
                Fault::Lacking(said) => {
                    Diagnostic::warning(Code::Source, &step.at, format!("manifests were not checked: {said}"))
                }
                other => {
                    let said = other.to_string();
                    let (message, hint) =
                        said.rsplit_once("; ").unwrap_or((&said, "`belay render` shows what it renders"));
                    Diagnostic::error(Code::InvalidValue, &step.at, format!("{target}: {message}")).hint(hint)
                }
            })
        });
        BTreeSet::from_iter(problems).into_iter().map(|problem| sources.attach(problem)).collect()
    }

    fn check(&self, recipe: &Recipe) -> Fallible<()> {
        if self.with_renderer(recipe, |renderer| Ok(renderer.needs_network()))? {
            return Ok(());
        }
        let objects = self.render(recipe)?;
        for (_, _, step) in
            recipe.built_ins().filter(|(_, _, step)| !objects.is_empty() && step.input("manifests").is_empty())
        {
            match step.uses {
                Operation::Canary | Operation::HelmCanary => drop(variants::stable(&objects)?),
                Operation::BlueGreen | Operation::HelmBlueGreen => drop(BlueGreen::new(&objects)?),
                _ => {}
            }
        }
        Ok(())
    }
}
