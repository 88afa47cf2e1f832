//! One commit, read and planned.

use super::build::reuse::Earlier;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use super::Fingerprint;
use super::{GateRules, checks::triggers as events};
use super::{Plan, Values, build::pipeline as build};
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::{Commit, Objects, RefName, Tree};
use crate::model::catalog::TargetId;
use crate::model::catalog::{Catalog, Problem, Remembered, Sources, is_called};
use crate::model::entities::Pipeline;
use crate::model::entities::{Entity, Kind, ServiceItem};

#[derive(Debug)]
pub struct Revision {
    pub commit: Arc<Commit>,
    pub catalog: Catalog,
    /// By pipeline id.
    pub plans: BTreeMap<String, Result<Plan, Problem>>,
    pub gate_rules: Arc<GateRules>,
    pub routes: super::Routes,
    /// The catalog's and the plans' together, in the order of the files.
    pub diagnostics: Vec<Diagnostic>,
}

impl Revision {
    /// Reads a commit with no knowledge of the ones before it.
    pub fn read(commit: Commit, tree: Arc<Tree>, git_ref: Option<&RefName>, objects: &dyn Objects) -> io::Result<Self> {
        Ok(Self::new(commit, Catalog::load(tree, objects, None, &Remembered::new())?, git_ref, objects))
    }

    /// Reads the commit that follows this one on a ref.
    pub fn next(
        &self,
        commit: Commit,
        tree: Arc<Tree>,
        git_ref: Option<&RefName>,
        objects: &dyn Objects,
    ) -> io::Result<Self> {
        let catalog = Catalog::load(tree, objects, Some(&self.catalog), &self.catalog.remembered)?;
        Ok(Self::after(Some(self), commit, catalog, git_ref, objects))
    }

    /// Plans every pipeline for pushes to `git_ref`, or with `None` as if every push trigger fired.
    pub fn new(commit: Commit, catalog: Catalog, git_ref: Option<&RefName>, objects: &dyn Objects) -> Self {
        Self::after(None, commit, catalog, git_ref, objects)
    }

    fn after(
        old: Option<&Self>,
        commit: Commit,
        catalog: Catalog,
        git_ref: Option<&RefName>,
        objects: &dyn Objects,
    ) -> Self {
        let pipelines: Vec<_> =
            catalog.of_kind(Kind::Pipeline).filter_map(|(key, slot)| slot.found(key, Entity::as_pipeline)).collect();
        let is_inline = |name: &str| {
            let mut items =
                pipelines.iter().flat_map(|(_, pipeline)| pipeline).flat_map(|pipeline| pipeline.service_items());
            items.any(|item| matches!(item, ServiceItem::Inline(_, service) if is_called(&service.identity, name)))
        };
        let mut found = catalog.check_references(is_inline);
        found.extend(catalog.link_diagnostics.clone());
        found.extend(catalog.assumptions(objects, &catalog.link_diagnostics));
        let gate_rules =
            GateRules::read(&catalog, pipelines.iter().flat_map(|(_, pipeline)| pipeline), is_inline, &mut found);
        let routes = super::Routes::read(&catalog, &pipelines, &mut found);
        let mut sources = Sources::new(&catalog.tree, objects);
        let mut plans = BTreeMap::new();
        for (id, pipeline) in pipelines {
            let mut plan = pipeline.and_then(|pipeline| {
                let earlier =
                    old.and_then(|old| Earlier::new(old.plans.get(&id)?.as_ref().ok()?, &old.catalog, &catalog));
                build::plan(&catalog, &pipeline, (git_ref, &commit), &Values::new(), earlier, objects, &mut found)
            });
            let own_problems =
                plan.as_ref().map(|plan| events::check(plan, &catalog, &gate_rules.policies)).unwrap_or_default();
            if let (Ok(broken), Some(problem)) = (&plan, own_problems.iter().find(|problem| problem.is_error())) {
                found.extend(
                    broken.jobs.iter().filter_map(|job| job.content.as_ref().err()).map(|problem| (**problem).clone()),
                );
                plan = Err(problem.clone().into());
            }
            found.extend(own_problems);
            let problems: Vec<&mut Problem> = match &mut plan {
                Ok(plan) => plan.jobs.iter_mut().filter_map(|job| job.content.as_mut().err()).collect(),
                Err(problem) => vec![problem],
            };
            for problem in problems {
                *problem = sources.attach((**problem).clone()).into();
                found.push((**problem).clone());
            }
            plans.insert(id, catalog.blocker.clone().map_or(plan, Err));
        }
        found.extend(super::checks::input_sets::check(&catalog, &plans));
        let found: BTreeSet<Diagnostic> = found.into_iter().collect();
        let all: BTreeSet<Diagnostic> =
            found.into_iter().map(|diagnostic| sources.attach(diagnostic)).chain(catalog.diagnostics.clone()).collect();
        Self {
            commit: commit.into(),
            catalog,
            plans,
            gate_rules: gate_rules.into(),
            routes,
            diagnostics: all.into_iter().collect(),
        }
    }

    /// Plans a pipeline from another revision against this one's entities and files.
    pub fn plan_foreign(
        &self,
        pipeline: &Arc<Pipeline>,
        git_ref: &RefName,
        objects: &dyn Objects,
    ) -> Result<Plan, Problem> {
        build::plan(
            &self.catalog,
            pipeline,
            (Some(git_ref), &self.commit),
            &Values::new(),
            None,
            objects,
            &mut Vec::new(),
        )
    }

    /// Plans a pipeline anew for a run whose inputs choose its targets or stages. `None` if they do not.
    pub fn plan_for_run(
        &self,
        plan: &Plan,
        inputs: &Values,
        git_ref: &RefName,
        objects: &dyn Objects,
    ) -> Result<Option<Plan>, Problem> {
        if !plan.pipeline.is_shaped_by(inputs) {
            return Ok(None);
        }
        let mut shaped = build::plan(
            &self.catalog,
            &plan.pipeline,
            (Some(git_ref), &self.commit),
            inputs,
            None,
            objects,
            &mut Vec::new(),
        )?;
        // Inputs are no part of a fingerprint, or the next push would undo this run.
        for job in &mut shaped.jobs {
            let usual = job.target.as_ref().and_then(|target| plan.job_for(target)?.content.as_ref().ok());
            job.content.iter_mut().zip(usual).for_each(|(content, usual)| content.fingerprint = usual.fingerprint);
        }
        Ok(Some(Plan {
            gates: plan.gates,
            fingerprint: shaped.fingerprint.and(plan.fingerprint.or(shaped.fingerprint)),
            ..shaped
        }))
    }

    /// Lists what a release of each pipeline's each target would prove.
    pub fn subjects(&self) -> impl Iterator<Item = (&str, &TargetId, Fingerprint)> {
        self.healthy_plans().flat_map(|plan| {
            plan.jobs
                .iter()
                .filter_map(|job| Some((plan.id(), job.target.as_ref()?, job.content.as_ref().ok()?.spec.subject?)))
        })
    }

    pub fn healthy_plans(&self) -> impl Iterator<Item = &Plan> {
        self.plans.values().flatten()
    }
}
