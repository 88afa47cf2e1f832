//! Gathers what one job needs from the catalog into its spec.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use super::{connectors, observe, step_kinds};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{FILE_HASHES, Template};
use crate::base::snapshot::Filter;
use crate::model::catalog::{CatalogReader, Key, Problem, Slot, is_called};
use crate::model::entities::{
    Entity, Environment, Identity, InputType, Kind, Layer, Name, Pipeline, Service, Variables, given_for, unscoped,
};
use crate::model::plan::DeploymentSpec;
use crate::model::plan::files::job_files::digest;
use crate::model::plan::files::paths::bad_path;
use crate::model::plan::graph::Node;

/// Starts the spec of the job that has these nodes. Later phases fill in its files, inputs and secrets.
pub fn spec(
    catalog: &CatalogReader,
    pipeline: &Pipeline,
    nodes: &[&Node],
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<DeploymentSpec, Problem> {
    let target = nodes[0].target;
    let environment = match target.environment {
        Some(selected) => Some(selected.environment.clone()?),
        None => None,
    };
    let mut infrastructure = match target.infrastructure {
        Some((_, found)) => Some(Arc::unwrap_or_clone(found.clone()?)),
        None => None,
    };
    let mut service = service(nodes)?;

    let infrastructure_layer = infrastructure.as_mut().map(|infrastructure| Layer {
        variables: mem::take(&mut infrastructure.variables),
        inputs: mem::take(&mut infrastructure.inputs),
        ..Layer::default()
    });
    let mut layer = service.as_mut().map(|service| mem::take(&mut service.layer)).unwrap_or_default();
    if let Some(environment) = &environment {
        let overrides = OverrideFinder {
            catalog,
            environment,
            service: service.as_ref().map(|service| &service.identity),
            infrastructure: infrastructure.as_ref().map(|infrastructure| &infrastructure.identity),
        };
        overrides.apply(&mut layer, infrastructure_layer.as_ref())?;
    }

    let mut spec = DeploymentSpec {
        pipeline: pipeline.facts.clone(),
        service,
        layer,
        environment: environment.map(|environment| environment.facts.clone()),
        infrastructure,
        stages: nodes.iter().filter_map(|node| Some(pipeline.stages[node.stage?].stage.clone())).collect(),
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
        observe: None,
    };
    step_kinds::resolve(&mut spec)?;
    connectors::resolve(&mut spec, catalog, diagnostics)?;
    observe::move_to_spec(&mut spec, catalog, diagnostics)?;
    Ok(spec)
}

/// A deployment has one definition of its service: the one that a stage customizes, if any does.
fn service(nodes: &[&Node]) -> Result<Option<Service>, Problem> {
    let selections = || nodes.iter().filter_map(|node| node.target.service);
    let customized = selections().find(|selected| selected.customized.is_some());
    let Some(chosen) = customized.or(selections().next()) else { return Ok(None) };
    let service = chosen.service.clone()?;
    for other in selections() {
        if let Some(name) = &other.customized
            && other.service.as_ref().ok() != Some(&service)
        {
            let message = format!("an earlier stage deploys `{}` to the same place with other values", name.text);
            let hint = "set the values in the first stage, and only name the service here";
            return Err(Diagnostic::error(Code::Redefined, &name.at, message).hint(hint).into());
        }
    }
    Ok(Some(Arc::unwrap_or_clone(service)))
}

/// What an override is for, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Environment,
    Service,
    Infrastructure,
    ServiceOnInfrastructure,
}

/// Finds the overrides that apply to one target.
struct OverrideFinder<'a, 'c> {
    catalog: &'a CatalogReader<'c>,
    environment: &'a Environment,
    service: Option<&'a Identity>,
    infrastructure: Option<&'a Identity>,
}

impl OverrideFinder<'_, '_> {
    /// Lays each override over the service's own `layer`, the strongest last.
    fn apply(&self, layer: &mut Layer, infrastructure_layer: Option<&Layer>) -> Result<(), Problem> {
        let environment = &self.environment.facts.identity;
        let in_own_files = self.catalog.overrides(environment, self.service, self.infrastructure)?;

        let mut overrides = vec![(Precedence::Environment, &self.environment.overrides)];
        for (name, values) in &self.environment.service_overrides {
            if self.is_service(name) {
                overrides.push((Precedence::Service, values));
            }
        }
        if let Some(values) = infrastructure_layer {
            overrides.push((Precedence::Infrastructure, values));
        }
        for entity in in_own_files {
            let precedence = match (&entity.service, &entity.infrastructure) {
                (None, None) => Precedence::Environment,
                (Some(_), None) => Precedence::Service,
                (None, Some(_)) => Precedence::Infrastructure,
                (Some(_), Some(_)) => Precedence::ServiceOnInfrastructure,
            };
            let applies = entity.service.iter().all(|name| self.is_service(name))
                && entity.infrastructure.iter().all(|name| self.is_infrastructure(name));
            if applies {
                overrides.push((precedence, &entity.layer));
            }
        }

        overrides.sort_by_key(|(precedence, _)| *precedence);
        for (_, values) in overrides {
            layer.overlay(values);
        }
        Ok(())
    }

    /// A name that the catalog gives to another service does not mean this one, even if this one is called so too.
    fn is_service(&self, name: &Name) -> bool {
        let Some(service) = self.service else { return false };
        is_called(service, &name.text)
            && self.catalog.find(Kind::Service, &name.text).is_none_or(|(key, _)| key.id == service.id)
    }

    fn is_infrastructure(&self, name: &Name) -> bool {
        self.infrastructure.is_some_and(|infrastructure| is_called(infrastructure, &name.text))
    }
}

/// Picks the repository's secrets that a spec may read: all of them if a name is computed or comes from an input.
pub fn encrypted_secrets(spec: &DeploymentSpec, catalog: &CatalogReader) -> Result<BTreeMap<String, String>, Problem> {
    if spec.declared_inputs().any(|(_, input)| input.kind == InputType::Secret) {
        return ciphertexts(catalog.of_kind(Kind::Secret));
    }
    secrets_named_by(&spec.templates(), catalog)
}

/// Picks the repository's secrets that some templates may read: all of them if a name is computed.
pub fn secrets_named_by(templates: &[&Template], catalog: &CatalogReader) -> Result<BTreeMap<String, String>, Problem> {
    let mut named = BTreeSet::new();
    for expression in templates.iter().copied().flat_map(Template::expressions) {
        for secret in &expression.secrets {
            let Some(id) = &secret.id else { return ciphertexts(catalog.of_kind(Kind::Secret)) };
            named.insert(unscoped(id));
        }
    }
    let with_id = |id: &str| catalog.find(Kind::Secret, id).filter(|(key, _)| key.id == id);
    ciphertexts(named.into_iter().filter_map(with_id))
}

fn ciphertexts<'a>(slots: impl Iterator<Item = (&'a Key, &'a Slot)>) -> Result<BTreeMap<String, String>, Problem> {
    let mut secrets = BTreeMap::new();
    for (key, slot) in slots {
        if let Some((id, secret)) = slot.found(key, Entity::as_secret) {
            secrets.insert(id, secret?.age.clone());
        }
    }
    Ok(secrets)
}

/// What expressions read of the repository, rather than of their target.
#[derive(Default)]
pub struct SharedValues {
    pub variables: Variables,
    pub file_hashes: BTreeMap<String, String>,
}

/// Gives a spec the repository's variables, and the hashes of files, that its expressions name.
pub fn shared_values(spec: &mut DeploymentSpec, catalog: &CatalogReader) -> Result<(), Problem> {
    let values = shared_values_of(spec.templates(), catalog)?;
    spec.shared = values.variables;
    spec.file_hashes = values.file_hashes;
    Ok(())
}

pub fn shared_values_of<'a>(
    templates: Vec<&'a Template>,
    catalog: &CatalogReader<'a>,
) -> Result<SharedValues, Problem> {
    let mut values = SharedValues::default();
    let mut pending = templates;
    while let Some(template) = pending.pop() {
        for reference in template.references() {
            if let [root, globs] = reference.path.as_slice()
                && root == FILE_HASHES
            {
                values.file_hashes.insert(globs.clone(), hash_files(globs, template, catalog)?);
            } else if let Some(id) = variable_id(&reference.path)
                && let Some(value) = variable_value(id, catalog)?
            {
                let is_new = values.variables.insert(id.to_owned(), value.clone()).is_none();
                if is_new {
                    // The value may name other variables.
                    pending.push(value);
                }
            }
        }
    }
    Ok(values)
}

/// Returns the value of `hashFiles()`, which is empty if no file matches.
fn hash_files(globs: &str, template: &Template, catalog: &CatalogReader) -> Result<String, Problem> {
    let filter = Filter::new(globs.lines()).map_err(|error| bad_path(template, &error))?;
    let files = catalog.select_all(&filter).map_err(|error| bad_path(template, &error))?;
    Ok(if files.is_empty() { String::new() } else { digest(&files).to_string() })
}

/// Reads `region` from `variable.region` or `variable.account.region`.
fn variable_id(path: &[String]) -> Option<&str> {
    match path {
        [root, scope, id, ..] if root == "variable" && ["account", "org", "project"].contains(&scope.as_str()) => {
            Some(id)
        }
        [root, id, ..] if root == "variable" => Some(id),
        _ => None,
    }
}

fn variable_value<'a>(id: &str, catalog: &CatalogReader<'a>) -> Result<Option<&'a Template>, Problem> {
    let Some((_, slot)) = catalog.find(Kind::Variable, id) else { return Ok(None) };
    match &slot.entity {
        Ok(Entity::Variable(variable)) => Ok(Some(&variable.value)),
        Ok(_) => Ok(None),
        Err(problem) => Err(problem.clone()),
    }
}

/// Keeps what a push trigger gives for the inputs that the spec reads, so that no other job's fingerprint counts it.
pub fn presets(spec: &mut DeploymentSpec, given: &Variables) -> Result<(), Problem> {
    let is_declared = |name: &str| spec.declared_inputs().any(|(declared, _)| declared == name);
    let mut presets = Variables::new();
    for name in &spec.read_inputs {
        if let Some(value) = given_for(given, name, is_declared) {
            presets.insert(name.clone(), value.clone());
        }
    }
    spec.presets = presets;

    for (name, input) in spec.declared_inputs() {
        if !input.fixed
            && let Some(preset) = spec.presets.get(name)
            && let Some(text) = preset.as_literal()
            && let Err(why) = input.accept(&text.into())
        {
            let problem = Diagnostic::error(Code::InvalidValue, preset.at(), format!("the input `{name}` {why}"));
            return Err(problem.hint("change the value, or the input").into());
        }
    }
    spec.required.retain(|name| !spec.presets.contains_key(name));
    Ok(())
}
