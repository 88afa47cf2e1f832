//! The names that describe entities: a job's service, artifacts, environment and infrastructure, and shared variables.

use crate::base::expr::{Datum, Scope, Template};
use crate::base::snapshot::ObjectId;
use crate::model::entities::{Artifact, EnvironmentFacts, Identity, Infrastructure, ManifestKind, Service, Variables};
use crate::model::plan::{DeploymentSpec, Promoted};

/// Adds the names for as much of a target as the job has.
pub fn add_target(scope: &mut Scope, spec: &DeploymentSpec) {
    let variables = Datum::map(spec.layer.variables.iter().map(variable));
    if let Some(service) = &spec.service {
        add_service(scope, spec, service, &variables);
        add_artifacts(scope, spec, service);
    }
    if let Some(environment) = &spec.environment {
        add_environment(scope, environment, &variables);
    }
    if let Some(infrastructure) = &spec.infrastructure {
        add_infrastructure(scope, spec, infrastructure);
        add_infra_key(scope, spec, infrastructure);
    }
}

/// Adds the repository's variables, which are the same under each of Harness's scopes.
pub fn add_shared(scope: &mut Scope, variables: &Variables) {
    let entries = || variables.iter().map(|(name, value)| (name.as_str(), as_text(value)));
    let harness_scopes: &[&str] = if variables.is_empty() { &[] } else { &["account", "org", "project"] };
    let scoped = harness_scopes.iter().map(|name| (*name, Datum::map(entries())));
    scope.set("variable", Datum::map(entries().chain(scoped)));
}

fn add_service(scope: &mut Scope, spec: &DeploymentSpec, service: &Service, variables: &Datum) {
    let mut manifests = spec.layer.manifests.iter().filter(|manifest| manifest.kind != ManifestKind::Values);
    let manifest_folder = match manifests.find_map(|manifest| manifest.paths.first()) {
        Some(path) => as_text(path),
        None => Datum::text("."),
    };
    let own = [("variables", variables.clone()), ("manifestFolder", manifest_folder)];
    scope.set("service", Datum::map(identity(&service.identity).chain(own)));
    scope.set("serviceVariables", variables.clone());
}

fn add_artifacts(scope: &mut Scope, spec: &DeploymentSpec, service: &Service) {
    let sidecars = Datum::map(service.artifacts.iter().filter_map(|(id, sidecar)| {
        let name = id.strip_prefix("sidecars.")?;
        Some((name, artifact(sidecar, spec.promoted.get(id))))
    }));
    scope.set("sidecars", sidecars.clone());
    let Some(primary) = service.artifacts.get("primary") else {
        scope.set("artifacts", Datum::map([("sidecars", sidecars)]));
        return;
    };
    let primary = artifact(primary, spec.promoted.get("primary"));
    scope.set("artifacts", Datum::map([("primary", primary.clone()), ("sidecars", sidecars)]));
    scope.set("artifact", primary);
}

fn artifact(artifact: &Artifact, promoted: Option<&Promoted>) -> Datum {
    let (tag, digest) = match promoted {
        Some(promoted) => (promoted_version(&promoted.tag), promoted_version(&promoted.digest)),
        None => (artifact.tag.as_ref().map(as_text), artifact.digest.as_ref().map(as_text)),
    };
    let mut image = Vec::new();
    if let Some(host) = &artifact.registry {
        image.push(Datum::text(format!("{host}/")));
    }
    image.push(or_empty(&artifact.image));
    if let Some(tag) = &tag {
        image.extend([Datum::text(":"), tag.clone()]);
    }
    if let Some(digest) = &digest {
        image.extend([Datum::text("@"), digest.clone()]);
    }
    let own = [
        ("type", Datum::text(artifact.kind.clone().unwrap_or_default())),
        ("image", Datum::Joined(image)),
        ("imagePath", or_empty(&artifact.image)),
        ("tag", tag.unwrap_or_else(|| Datum::text(""))),
        ("digest", digest.unwrap_or_else(|| Datum::text(""))),
        ("connectorRef", or_empty(&artifact.connector)),
    ];
    let details = artifact.details.iter().map(|(key, value)| (key.as_str(), as_text(value)));
    Datum::map(details.chain(own))
}

/// A promoted version may have come from an input, so it is not trusted.
fn promoted_version(text: &str) -> Option<Datum> {
    if text.is_empty() { None } else { Some(Datum::Outside(text.into())) }
}

fn add_environment(scope: &mut Scope, environment: &EnvironmentFacts, variables: &Datum) {
    let harness_type = if environment.production { "Production" } else { "PreProduction" };
    for (root, kind) in [("env", harness_type), ("environment", &environment.kind)] {
        let own = [("type", Datum::text(kind)), ("variables", variables.clone())];
        scope.set(root, Datum::map(identity(&environment.identity).chain(own)));
    }
}

fn add_infrastructure(scope: &mut Scope, spec: &DeploymentSpec, infrastructure: &Infrastructure) {
    let release = match &infrastructure.release {
        Some(release) => as_text(release),
        None => Datum::text(spec.default_release()),
    };
    let own = [
        ("connector", or_empty(&infrastructure.connector)),
        ("connectorRef", or_empty(&infrastructure.connector)),
        ("context", or_empty(&infrastructure.context)),
        ("namespace", or_empty(&infrastructure.namespace)),
        // Empty means belay's own, to kubectl and to the built-in steps.
        ("kube_config_path", Datum::text("")),
        ("host", or_empty(&infrastructure.host)),
        ("user", or_empty(&infrastructure.user)),
        ("release", release.clone()),
        ("releaseName", release.clone()),
        ("release_name", release),
    ];
    let datum = Datum::map(identity(&infrastructure.identity).chain(own));
    scope.set("infra", datum.clone());
    scope.set("infrastructure", datum);
}

/// Adds Harness's names for a hash of the target's ids.
fn add_infra_key(scope: &mut Scope, spec: &DeploymentSpec, infrastructure: &Infrastructure) {
    let service = spec.service.as_ref().map(|service| service.identity.id.as_str());
    let environment = spec.environment.as_ref().map(|environment| environment.identity.id.as_str());
    let ids: Vec<&str> = service.into_iter().chain(environment).chain([infrastructure.identity.id.as_str()]).collect();
    let key = ObjectId::sha256(ids.join("/").as_bytes()).to_string();
    scope.set("INFRA_KEY", Datum::text(&key[..40]));
    scope.set("INFRA_KEY_SHORT_ID", Datum::text(&key[..6]));
}

pub fn id_and_name(id: &str, name: &str) -> impl Iterator<Item = (&'static str, Datum)> + use<> {
    [("id", Datum::text(id)), ("identifier", Datum::text(id)), ("name", Datum::text(name))].into_iter()
}

/// Lists the fields that every entity has.
pub fn identity(identity: &Identity) -> impl Iterator<Item = (&'static str, Datum)> + use<> {
    let tags = Datum::map(identity.tags.iter().map(|(key, value)| (key, Datum::text(value))));
    id_and_name(&identity.id, &identity.name).chain([("ref", Datum::text(&identity.id)), ("tags", tags)])
}

/// A variable is text, even when it is one expression that gives a number.
pub fn variable<'a>((name, template): (&'a String, &Template)) -> (&'a String, Datum) {
    (name, as_text(template))
}

fn as_text(template: &Template) -> Datum {
    Datum::Joined(vec![Datum::Template(template.clone())])
}

fn or_empty(template: &Option<Template>) -> Datum {
    match template {
        Some(template) => as_text(template),
        None => Datum::text(""),
    }
}
