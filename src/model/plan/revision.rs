//! One commit, read and planned.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::sync::Arc;

use super::build::{Planner, PreviousPlan};
use super::checks::{input_sets, triggers};
use super::rules::policies;
use super::{DeploymentSpec, GateRules, InputValues, Plan, PlanJob, Routes};
use crate::base::diagnostic::Diagnostic;
use crate::base::policy::Policies;
use crate::base::snapshot::{Commit, Objects, RefName, Tree};
use crate::model::catalog::{Catalog, CatalogDiff, Found, Problem, Remembered, Sources, is_called};
use crate::model::entities::{Entity, Kind, Pipeline, ServiceItem};

/// A commit's entities, and the plan of each of its pipelines.
#[derive(Debug)]
pub struct Revision {
    pub commit: Arc<Commit>,
    pub catalog: Catalog,
    /// By pipeline id.
    pub plans: BTreeMap<String, Result<Plan, Problem>>,
    pub gate_rules: Arc<GateRules>,
    pub routes: Routes,
    /// The catalog's and the plans' together, in the order of the files.
    pub diagnostics: Vec<Diagnostic>,
    /// Set if the commit was planned for this service alone. Its jobs and the gates are then just as in the whole plans,
    /// but other services' jobs may be missing, and `diagnostics` says nothing.
    pub only_service: Option<String>,
}

impl Revision {
    /// Reads a commit with no knowledge of the ones before it.
    pub fn read(commit: Commit, tree: Arc<Tree>, git_ref: Option<&RefName>, objects: &dyn Objects) -> io::Result<Self> {
        let catalog = Catalog::load(tree, objects, None, &Remembered::new())?;
        Ok(Self::new(commit, catalog, git_ref, objects))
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
        Ok(Self::after(Some(self), commit, catalog, git_ref, objects, self.only_service.as_deref()))
    }

    /// Gives what [`Self::read`] would for another commit, such as an earlier one. It costs only what the two differ in.
    ///
    /// With `only_service`, it does not plan what other services would deploy. See [`Self::only_service`].
    pub fn read_similar(
        &self,
        commit: Commit,
        tree: Arc<Tree>,
        git_ref: Option<&RefName>,
        objects: &dyn Objects,
        only_service: Option<&str>,
    ) -> io::Result<Self> {
        let catalog = Catalog::load_like(tree, objects, &self.catalog)?;
        Ok(Self::after(Some(self), commit, catalog, git_ref, objects, only_service))
    }

    /// Plans every pipeline for pushes to `git_ref`, or with `None` as if every push trigger fired.
    pub fn new(commit: Commit, catalog: Catalog, git_ref: Option<&RefName>, objects: &dyn Objects) -> Self {
        Self::after(None, commit, catalog, git_ref, objects, None)
    }

    /// Plans a commit, reusing from `previous` the jobs that the commit has not touched.
    fn after(
        previous: Option<&Self>,
        commit: Commit,
        catalog: Catalog,
        git_ref: Option<&RefName>,
        objects: &dyn Objects,
        only_service: Option<&str>,
    ) -> Self {
        let pipelines: Vec<Found<Pipeline>> =
            catalog.of_kind(Kind::Pipeline).filter_map(|(key, slot)| slot.found(key, Entity::as_pipeline)).collect();
        let readable = pipelines.iter().flat_map(|(_, pipeline)| pipeline);
        let is_inline_service = |name: &str| readable.clone().any(|pipeline| defines_service(pipeline, name));

        let mut found = catalog.check_references(is_inline_service);
        found.extend(catalog.link_diagnostics.clone());
        found.extend(catalog.assumptions(objects, &catalog.link_diagnostics));
        let gate_rules = GateRules::read(&catalog, readable.clone(), is_inline_service, &mut found);
        let routes = Routes::read(&catalog, &pipelines, &mut found);

        let planner = Planner { catalog: &catalog, commit: &commit, git_ref, objects, only_service };
        let diff = previous.and_then(|previous| CatalogDiff::between(&previous.catalog, &catalog));
        let mut sources = Sources::new(&catalog.tree, objects);
        let mut plans = BTreeMap::new();
        for (id, pipeline) in pipelines {
            let mut plan = pipeline.and_then(|pipeline| {
                let previous = previous.and_then(|previous| previous.previous_plan(&id, diff.as_ref()?));
                let mut plan = planner.plan(&pipeline, &InputValues::new(), previous, &mut found)?;
                // What looks wrong in a trigger may be right for a job that was left out.
                if only_service.is_some() && !triggers::check(&plan, &catalog, &gate_rules.policies).is_empty() {
                    plan = planner.for_all_services().plan(&pipeline, &InputValues::new(), previous, &mut found)?;
                }
                check_whole_plan(plan, &catalog, &gate_rules.policies, &mut found)
            });
            report_problems(&mut plan, &mut sources, &mut found);
            if let Some(blocker) = &catalog.blocker {
                plan = Err(blocker.clone());
            }
            plans.insert(id, plan);
        }
        found.extend(input_sets::check(&catalog, &plans));

        // Many jobs report the same thing, so duplicates go before their source lines are looked up.
        let distinct: BTreeSet<Diagnostic> = found.into_iter().collect();
        let with_sources = distinct.into_iter().map(|diagnostic| sources.attach(diagnostic));
        let all: BTreeSet<Diagnostic> = with_sources.chain(catalog.diagnostics.clone()).collect();
        let diagnostics = if only_service.is_some() { Vec::new() } else { all.into_iter().collect() };
        let only_service = only_service.map(str::to_owned);
        Self { commit: commit.into(), catalog, plans, gate_rules: gate_rules.into(), routes, diagnostics, only_service }
    }

    fn previous_plan<'a>(&'a self, pipeline: &str, diff: &'a CatalogDiff<'a>) -> Option<PreviousPlan<'a>> {
        let plan = self.plans.get(pipeline)?.as_ref().ok()?;
        Some(PreviousPlan { plan, diff })
    }

    fn planner<'a>(&'a self, git_ref: &'a RefName, objects: &'a dyn Objects) -> Planner<'a> {
        let only_service = self.only_service.as_deref();
        Planner { catalog: &self.catalog, commit: &self.commit, git_ref: Some(git_ref), objects, only_service }
    }

    /// Plans a pipeline from another revision against this one's entities and files.
    pub fn plan_foreign(
        &self,
        pipeline: &Arc<Pipeline>,
        git_ref: &RefName,
        objects: &dyn Objects,
    ) -> Result<Plan, Problem> {
        self.planner(git_ref, objects).plan(pipeline, &InputValues::new(), None, &mut Vec::new())
    }

    /// Plans a pipeline anew for a run whose inputs choose its targets or stages. `None` if they do not.
    pub fn plan_for_run(
        &self,
        plan: &Plan,
        inputs: &InputValues,
        git_ref: &RefName,
        objects: &dyn Objects,
    ) -> Result<Option<Plan>, Problem> {
        if !plan.pipeline.is_shaped_by(inputs) {
            return Ok(None);
        }
        let mut shaped = self.planner(git_ref, objects).plan(&plan.pipeline, inputs, None, &mut Vec::new())?;
        // Inputs are no part of a fingerprint, or the next push would undo this run.
        for job in &mut shaped.jobs {
            if let Some(target) = &job.target
                && let Ok(content) = &mut job.content
                && let Some(usual_job) = plan.job_for(target)
                && let Ok(usual) = &usual_job.content
            {
                content.fingerprint = usual.fingerprint;
            }
        }
        shaped.gates = plan.gates;
        if !shaped.has_targets() && !plan.has_targets() {
            shaped.fingerprint = plan.fingerprint;
        }
        Ok(Some(shaped))
    }

    /// Adds what the policies say of every deployment, with inputs at their defaults.
    /// The daemon has no use for this: it asks them before each deployment instead.
    pub fn consult_policies(&mut self, objects: &dyn Objects) {
        let found = policies::check_all(self);
        let mut sources = Sources::new(&self.catalog.tree, objects);
        self.diagnostics.extend(found.into_iter().map(|diagnostic| sources.attach(diagnostic)));
        self.diagnostics.sort();
        self.diagnostics.dedup();
    }

    /// Lists the jobs that this revision does not share with `other`, each with its plan.
    ///
    /// Two revisions share a job only if one was read with the other's help, and took the job over. So the list has
    /// every job that differs, is broken or has no target, and may have some that are alike.
    pub fn jobs_not_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a Plan, &'a PlanJob)> {
        let theirs: HashSet<_> =
            other.healthy_plans().flat_map(|plan| &plan.jobs).filter_map(JobIdentity::of).collect();
        let own = self.healthy_plans().flat_map(|plan| plan.jobs.iter().map(move |job| (plan, job)));
        own.filter(move |(_, job)| JobIdentity::of(job).is_none_or(|identity| !theirs.contains(&identity)))
    }

    pub fn healthy_plans(&self) -> impl Iterator<Item = &Plan> {
        self.plans.values().flatten()
    }
}

/// What two jobs have in common only if one was taken over from the other.
#[derive(PartialEq, Eq, Hash)]
struct JobIdentity<'a> {
    spec: *const DeploymentSpec,
    /// This is looked up at each commit, and is no part of the spec.
    promoted_from: Option<&'a str>,
}

impl<'a> JobIdentity<'a> {
    fn of(job: &'a PlanJob) -> Option<Self> {
        let content = job.content.as_ref().ok()?;
        let promoted_from = job.promotion.as_ref().map(|rule| rule.from.as_str());
        Some(Self { spec: Arc::as_ptr(&content.spec), promoted_from })
    }
}

fn defines_service(pipeline: &Pipeline, name: &str) -> bool {
    let mut items = pipeline.service_items();
    items.any(|item| matches!(item, ServiceItem::Inline(_, service) if is_called(&service.identity, name)))
}

/// Refuses a plan that has an error outside its jobs, such as in a trigger.
fn check_whole_plan(
    plan: Plan,
    catalog: &Catalog,
    policies: &Policies,
    found: &mut Vec<Diagnostic>,
) -> Result<Plan, Problem> {
    let problems = triggers::check(&plan, catalog, policies);
    let first_error = problems.iter().find(|problem| problem.is_error()).cloned();
    found.extend(problems);
    let Some(error) = first_error else { return Ok(plan) };
    // The jobs are dropped with the plan, so this is the last chance to report their problems.
    for job in &plan.jobs {
        if let Err(problem) = &job.content {
            found.push(Diagnostic::clone(problem));
        }
    }
    Err(error.into())
}

/// Gives the problems of a plan, or of its jobs, their source lines, and reports them.
fn report_problems(plan: &mut Result<Plan, Problem>, sources: &mut Sources, found: &mut Vec<Diagnostic>) {
    let problems: Vec<&mut Problem> = match plan {
        Ok(plan) => plan.jobs.iter_mut().filter_map(|job| job.content.as_mut().err()).collect(),
        Err(problem) => vec![problem],
    };
    for problem in problems {
        let with_source = sources.attach(Diagnostic::clone(problem));
        found.push(with_source.clone());
        *problem = with_source.into();
    }
}
