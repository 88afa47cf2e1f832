//! Builds the plan of one pipeline.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::PromotionRule;
use super::check::Checker;
use super::footprint::Surveyor;
use super::layout::{Cell, Layout, MOST_NODES};
use super::picks::{Picker, Picks};
use super::{Content, Fingerprint, Plan, PlanJob, PlanNode, Recipe, payload};
use crate::catalog::{Catalog, Problem, TargetId};
use crate::catalog::{Key, is_called};
use crate::diagnostic::{Code, Diagnostic};
use crate::expr::Template;
use crate::snapshot::{Commit, Files, Objects, RefName};
use crate::spec::{Entity, Kind, unscoped};
use crate::spec::{Layer, Pipeline, PushTrigger, Service};

/// Plans a pipeline for pushes to `git_ref`, or with `None` as if every push trigger fired.
pub(super) fn plan(
    catalog: &Catalog,
    pipeline: &Arc<Pipeline>,
    git_ref: Option<&RefName>,
    commit: &Commit,
    objects: &dyn Objects,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<Plan, Problem> {
    let mut picker = Picker { catalog, pipeline, diagnostics };
    let shared = picker.pick(pipeline.service.as_ref(), pipeline.environment.as_ref());
    let own: Vec<_> =
        pipeline.stages.iter().map(|stage| picker.pick(stage.service.as_ref(), stage.environment.as_ref())).collect();
    let default_environment = picker.default_environment();
    diagnostics.extend(own.iter().chain([&shared]).flat_map(Picks::problems).map(|problem| (**problem).clone()));
    let layout =
        Layout { pipeline: &shared, stages: &own, default_environment: &default_environment, cells: Vec::new() };
    let cells = layout.expand().ok_or_else(|| {
        Diagnostic::error(Code::Limit, &pipeline.at, format!("this pipeline expands to more than {MOST_NODES} stages"))
            .hint("split it into several pipelines")
    })?;

    let triggers: Vec<&PushTrigger> =
        pipeline.on_push.iter().filter(|trigger| git_ref.is_none_or(|name| trigger.fires_on(name))).collect();
    let mut surveyor = Surveyor::new(catalog, &triggers);
    let mut checker = Checker::new(pipeline);
    let (nodes, mut jobs) = group(&cells);
    let recipes = jobs.iter().enumerate().map(|(index, job)| {
        let mut recipe = recipe(catalog, pipeline, &job.nodes.iter().map(|node| &cells[*node]).collect::<Vec<_>>())?;

        let payload = payload::survey(&mut recipe, catalog, objects, diagnostics);
        checker.check(index, &mut recipe, diagnostics);
        Ok((recipe, payload?))
    });
    let recipes: Vec<Result<(Recipe, Files), Problem>> = recipes.collect();
    let mut problems = checker.finish(diagnostics);
    let jobs = jobs.drain(..).zip(recipes).enumerate().map(|(index, (Group { target, nodes }, recipe))| {
        let content = recipe.and_then(|(mut recipe, payload)| {
            problems.remove(&index).map_or(Ok(()), Err)?;
            recipe.secrets = encrypted_secrets(&recipe, catalog)?;
            let footprint = surveyor.survey(&mut recipe, payload, diagnostics)?;
            recipe.files = Some(footprint.named.digest);
            let fingerprint = Fingerprint::of(&recipe, &footprint);
            let script_files = surveyor.script_files(&recipe, &footprint);
            recipe.script_files = Some(script_files);
            recipe.subject = Some(Fingerprint::combine([fingerprint, script_files].map(String::from)));
            Ok(Content { fingerprint, recipe: recipe.into(), footprint })
        });
        let promote = nodes.iter().find_map(|node| pipeline.stages[cells[*node].stage?].promote.as_ref());
        let promotion = promote.map(|promote| PromotionRule {
            from: catalog.environment(&promote.from).0,
            soak: promote.soak.map(|soak| soak.0).unwrap_or_default(),
        });
        PlanJob { target, nodes, content, promotion }
    });
    let jobs: Vec<PlanJob> = jobs.collect();

    let gates = jobs.iter().filter(|job| job.target.is_none()).flat_map(|job| &job.content);
    let gates = Fingerprint::combine(gates.map(|content| content.fingerprint.to_string()));
    let has_targets =
        own.iter().any(|picks| picks.services.as_ref().or(shared.services.as_ref()).is_some_and(Option::is_some));
    let filters_paths = |trigger: &&PushTrigger| !trigger.paths.is_empty() || !trigger.paths_ignore.is_empty();
    let fingerprint = (!has_targets)
        .then(|| if triggers.iter().all(filters_paths) { gates } else { Fingerprint::combine([commit.id.clone()]) });
    Ok(Plan { pipeline: pipeline.clone(), nodes, jobs, on_push: !triggers.is_empty(), gates, fingerprint })
}

struct Group {
    target: Option<TargetId>,
    nodes: Vec<usize>,
}

/// Gathers the stages of each target into one job.
fn group(cells: &[Cell]) -> (Vec<PlanNode>, Vec<Group>) {
    let mut jobs: Vec<Group> = Vec::new();
    let mut by_target = HashMap::new();
    let nodes = cells.iter().enumerate().map(|(index, cell)| {
        let mut after = cell.after.clone();
        let job = cell.stage.map(|_| {
            let target = cell.place.target();
            let job = target.map_or(jobs.len(), |target| *by_target.entry(target).or_insert(jobs.len()));
            if job == jobs.len() {
                let target = target.map(|(service, environment, infrastructure)| TargetId {
                    service: service.to_owned(),
                    environment: environment.to_owned(),
                    infrastructure: infrastructure.to_owned(),
                });
                jobs.push(Group { target, nodes: Vec::new() });
            }
            // Parallel lanes can reach one target twice. Its stages still run one at a time.
            after.extend(jobs[job].nodes.last().filter(|previous| !cell.after.contains(previous)));
            jobs[job].nodes.push(index);
            job
        });
        PlanNode { after, job }
    });
    (nodes.collect(), jobs)
}

fn recipe(catalog: &Catalog, pipeline: &Pipeline, cells: &[&Cell]) -> Result<Recipe, Problem> {
    let place = cells[0].place;
    let environment = place.environment.map(|pick| pick.environment.clone()).transpose()?;
    let infrastructure = place.infrastructure.map(|(_, found)| found.clone()).transpose()?;
    let mut infrastructure = infrastructure.map(Arc::unwrap_or_clone);
    let mut service = service(cells)?;
    let variables = infrastructure.as_mut().map(|place| std::mem::take(&mut place.variables)).unwrap_or_default();

    let mut layer = service.as_mut().map(|service| std::mem::take(&mut service.layer)).unwrap_or_default();
    if let Some(environment) = &environment {
        layer.overlay(&environment.overrides);
        let is_ours = |name: &str| {
            service.as_ref().is_some_and(|service| {
                let is_meant = |(key, _): (&Key, _)| key.id == service.identity.id;
                is_called(&service.identity, name) && catalog.find(Kind::Service, name).is_none_or(is_meant)
            })
        };
        environment
            .service_overrides
            .iter()
            .filter(|(name, _)| is_ours(&name.text))
            .for_each(|(_, stronger)| layer.overlay(stronger));
    }
    layer.overlay(&Layer { variables, ..Layer::default() });
    Ok(Recipe {
        pipeline: pipeline.facts.clone(),
        service,
        layer,
        environment: environment.map(|environment| environment.facts.clone()),
        infrastructure,
        stages: cells.iter().filter_map(|cell| Some(pipeline.stages[cell.stage?].stage.clone())).collect(),
        config: BTreeMap::new(),
        file_expressions: Vec::new(),
        files: None,
        script_files: None,
        subject: None,
        read_inputs: BTreeSet::new(),
        secrets: BTreeMap::new(),
        promoted: BTreeMap::new(),
        undeclared: BTreeSet::new(),
        required: BTreeSet::new(),
        version_inputs: BTreeMap::new(),
    })
}

/// A deployment has one definition of its service: the one that a stage tailors, if any does.
fn service(cells: &[&Cell]) -> Result<Option<Service>, Problem> {
    let picks = || cells.iter().filter_map(|cell| cell.place.service);
    let Some(chosen) = picks().find(|pick| pick.tailored.is_some()).or(picks().next()) else { return Ok(None) };
    let service = chosen.service.clone()?;
    let differing =
        picks().filter(|pick| pick.service.as_ref().ok() != Some(&service)).find_map(|pick| pick.tailored.as_ref());
    if let Some(name) = differing {
        let message = format!("an earlier stage deploys `{}` to the same place with other values", name.text);
        return Err(Diagnostic::error(Code::Redefined, &name.at, message)
            .hint("set the values in the first stage, and only name the service here")
            .into());
    }
    Ok(Some(Arc::unwrap_or_clone(service)))
}

/// Picks the repository's secrets that a recipe may read: all of them if it works out a name.
fn encrypted_secrets(recipe: &Recipe, catalog: &Catalog) -> Result<BTreeMap<String, String>, Problem> {
    let uses =
        recipe.templates().into_iter().flat_map(Template::expressions).flat_map(|expression| &expression.secrets);
    let ids: BTreeSet<Option<&str>> = uses.map(|used| used.id.as_deref().map(unscoped)).collect();
    let wanted = catalog.of_kind(Kind::Secret).filter(|(key, _)| ids.contains(&None) || ids.contains(&Some(&key.id)));
    wanted
        .filter_map(|(key, slot)| slot.found(key, Entity::as_secret))
        .map(|(id, secret)| Ok((id, secret?.age.clone())))
        .collect()
}
