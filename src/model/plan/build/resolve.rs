//! Gathers what one job needs from the catalog into its spec.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{FILE_HASHES, Template};
use crate::base::snapshot::Filter;
use crate::model::catalog::{Catalog, Key, Problem, is_called};
use crate::model::entities::{Entity, InputType, Kind, Layer, Name, Pipeline, Service, Variables, given_for, unscoped};
use crate::model::plan::files::job_files::digest;
use crate::model::plan::graph::layout::Cell;
use crate::model::plan::{DeploymentSpec, build::connectors as connect};

pub fn spec(
    catalog: &Catalog,
    pipeline: &Pipeline,
    cells: &[&Cell],
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<DeploymentSpec, Problem> {
    let place = cells[0].place;
    let environment = place.environment.map(|pick| pick.environment.clone()).transpose()?;
    let infrastructure = place.infrastructure.map(|(_, found)| found.clone()).transpose()?;
    let mut infrastructure = infrastructure.map(Arc::unwrap_or_clone);
    let mut service = service(cells)?;
    let of_place = infrastructure.as_mut().map(|place| Layer {
        variables: std::mem::take(&mut place.variables),
        inputs: std::mem::take(&mut place.inputs),
        ..Layer::default()
    });

    let mut layer = service.as_mut().map(|service| std::mem::take(&mut service.layer)).unwrap_or_default();
    if let Some(environment) = &environment {
        let service_identity = service.as_ref().map(|service| &service.identity);
        let place_identity = infrastructure.as_ref().map(|place| &place.identity);
        if let Some(problem) = catalog.broken_overrides(&environment.facts.identity, service_identity, place_identity) {
            return Err(problem.clone());
        }
        let is_ours = |name: &Name| {
            service.as_ref().is_some_and(|service| {
                let is_meant = |(key, _): (&Key, _)| key.id == service.identity.id;
                is_called(&service.identity, &name.text) && catalog.find(Kind::Service, &name.text).is_none_or(is_meant)
            })
        };
        let is_here = |name: &Name| infrastructure.as_ref().is_some_and(|place| is_called(&place.identity, &name.text));
        // Each with whether it is for one infrastructure, and for one service, which is the order of their strength.
        let mut stronger = vec![((false, false), &environment.overrides)];
        stronger.extend(
            environment
                .service_overrides
                .iter()
                .filter(|(name, _)| is_ours(name))
                .map(|(_, layer)| ((false, true), layer)),
        );
        stronger.extend(of_place.iter().map(|layer| ((true, false), layer)));
        for own in catalog.overrides(&environment.facts.identity)? {
            let applies = own.service.iter().all(is_ours) && own.infrastructure.iter().all(is_here);
            stronger.extend(applies.then_some(((own.infrastructure.is_some(), own.service.is_some()), &own.layer)));
        }
        stronger.sort_by_key(|(strength, _)| *strength);
        stronger.into_iter().for_each(|(_, stronger)| layer.overlay(stronger));
    }
    let mut spec = DeploymentSpec {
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
        watched_files: None,
        loose: None,
        subject: None,
        read_inputs: BTreeSet::new(),
        secrets: BTreeMap::new(),
        promoted: BTreeMap::new(),
        undeclared: BTreeSet::new(),
        required: BTreeSet::new(),
        version_inputs: BTreeMap::new(),
        presets: Variables::new(),
        shared: Variables::new(),
        connectors: BTreeMap::new(),
        file_hashes: BTreeMap::new(),
        repositories: BTreeMap::new(),
    };
    crate::model::plan::build::step_kinds::resolve(&mut spec)?;
    connect::resolve(&mut spec, catalog, diagnostics).map(|()| spec)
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

/// Picks the repository's secrets that a spec may read: all of them if it works out a name.
pub fn encrypted_secrets(spec: &DeploymentSpec, catalog: &Catalog) -> Result<BTreeMap<String, String>, Problem> {
    let uses = spec.templates().into_iter().flat_map(Template::expressions).flat_map(|expression| &expression.secrets);
    let mut ids: BTreeSet<Option<&str>> = uses.map(|used| used.id.as_deref().map(unscoped)).collect();
    ids.extend(spec.declared_inputs().any(|(_, input)| input.kind == InputType::Secret).then_some(None));
    let wanted = catalog.of_kind(Kind::Secret).filter(|(key, _)| ids.contains(&None) || ids.contains(&Some(&key.id)));
    wanted
        .filter_map(|(key, slot)| slot.found(key, Entity::as_secret))
        .map(|(id, secret)| Ok((id, secret?.age.clone())))
        .collect()
}

/// Gives a spec the repository's variables, and the hashes of files, that its expressions name.
pub fn shared_values(spec: &mut DeploymentSpec, catalog: &Catalog) -> Result<(), Problem> {
    let (mut shared, mut hashes, mut pending) = (Variables::new(), BTreeMap::new(), spec.templates());
    while let Some(template) = pending.pop() {
        for name in template.references() {
            match Vec::from_iter(name.path.iter().map(String::as_str))[..] {
                [FILE_HASHES, globs] => {
                    let files = Filter::new(globs.lines()).and_then(|filter| catalog.tree.select_all(&filter));
                    let files =
                        files.map_err(|error| crate::model::plan::files::job_files::bad_path(template, &error))?;
                    hashes.insert(
                        globs.to_owned(),
                        if files.is_empty() { String::new() } else { digest(&files).to_string() },
                    );
                }
                ["variable", "account" | "org" | "project", id, ..] | ["variable", id, ..] => match catalog
                    .find(Kind::Variable, id)
                {
                    Some((_, slot)) if let Entity::Variable(found) = slot.entity.as_ref().map_err(Arc::clone)? => {
                        pending.extend(
                            shared.insert(id.to_owned(), found.value.clone()).is_none().then_some(&found.value),
                        );
                    }
                    _ => {}
                },
                _ => {}
            }
        }
    }
    (spec.shared, spec.file_hashes) = (shared, hashes);
    Ok(())
}

/// Keeps what a push trigger gives for the inputs that the spec reads, so that only its users count it.
pub fn preset(spec: &mut DeploymentSpec, given: &Variables) -> Result<(), Problem> {
    let is_whole = |name: &str| spec.declared_inputs().any(|(declared, _)| declared == name);
    spec.presets = spec
        .read_inputs
        .iter()
        .filter_map(|name| Some((name.clone(), given_for(given, name, is_whole)?.clone())))
        .collect();
    for (name, input) in spec.declared_inputs().filter(|(_, input)| !input.fixed) {
        let Some(preset) = spec.presets.get(name) else { continue };
        if let Some(Err(why)) = preset.as_literal().map(|text| input.accept(&text.into())) {
            let problem = Diagnostic::error(Code::InvalidValue, preset.at(), format!("the input `{name}` {why}"));
            return Err(problem.hint("change the value, or the input").into());
        }
    }
    spec.required.retain(|name| !spec.presets.contains_key(name));
    Ok(())
}
