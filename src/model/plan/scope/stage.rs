//! The names that expressions can read.

use std::collections::BTreeMap;

use crate::base::expr::{Datum, FILE_HASHES, FLOW, Scope, Template, Value};
use crate::base::snapshot::ObjectId;
use crate::model::entities::{Artifact, Identity, Input, ManifestKind, Service, Stage, Step, Variables};
use crate::model::plan::scope::run::{Facts, add_run};
use crate::model::plan::{DeploymentSpec, Outputs};
use crate::model::plan::{Promoted, scope::outputs};

/// Harness's rollback steps read these outputs of the steps that they undo.
const ROLLBACK_DATA: [(&str, &str); 6] = [
    ("PLUGIN_CANARY_WORKLOADS", "canaryWorkloads"),
    ("PLUGIN_STABLE_SERVICE", "stableService"),
    ("PLUGIN_STAGE_SERVICE", "stageService"),
    ("PLUGIN_CANARY_RELEASE_NAME", "canaryRelease"),
    ("ROLLBACK_REVISION", "previousRevision"),
    ("HARNESS_IS_OPENSHIFT", "isOpenshift"),
];

/// Returns what `success()`, `failure()` and `always()` read.
pub fn flow(follows_failure: bool) -> Datum {
    let statuses = [("success", !follows_failure), ("failure", follows_failure), ("always", true)];
    Datum::map(statuses.map(|(name, holds)| (name, Datum::Trusted(holds.into()))))
}

impl DeploymentSpec {
    /// Builds the scope of a stage. Without `facts` it has the right names and no run's values,
    /// which is what checking needs.
    pub fn scope(&self, stage: &Stage, facts: Option<Facts>, outputs: &Outputs) -> Scope {
        with_outputs(self.scope_without_outputs(stage, facts), stage, outputs, facts.is_some())
    }

    /// This is the costly part of a scope, and the same for all of a stage's steps.
    pub fn scope_without_outputs(&self, stage: &Stage, facts: Option<Facts>) -> Scope {
        let mut scope = Scope::default();
        let variables = Datum::map(self.layer.variables.iter().map(variable));
        if let Some(service) = &self.service {
            add_service(&mut scope, service, variables.clone(), &self.promoted);
            let mut folders = self.layer.manifests.iter().filter(|manifest| manifest.kind != ManifestKind::Values);
            let folder = folders.find_map(|manifest| manifest.paths.first());
            scope.set_within("service", "manifestFolder", folder.map_or_else(|| Datum::text("."), as_text));
        }
        self.add_place(&mut scope, &variables);
        let run = add_run(&mut scope, facts);

        let undeclared = Input::undeclared();
        let declared = self.layer.inputs.iter().chain(&self.pipeline.common.inputs).chain(&stage.common.inputs);
        let inputs = declared.chain(self.undeclared.iter().map(|name| (name, &undeclared)));
        let inputs: BTreeMap<&String, Datum> = inputs
            .map(|(name, input)| {
                let given = facts.and_then(|facts| input.accept(facts.inputs.get(name)?).ok());
                (name, input.datum(name, given, self.presets.get(name)))
            })
            .collect();
        let with_inputs = |env: &Variables| Datum::map(inputs.clone().into_iter().chain(env.iter().map(variable)));

        let own = [("variables", with_inputs(&self.pipeline.common.env))];
        scope.set("pipeline", Datum::map(identity(&self.pipeline.identity).chain(own).chain(run)));
        let own = [("variables", with_inputs(&stage.common.env)), ("inputs", Datum::map(inputs.clone()))];
        scope.set("stage", Datum::map(names(&stage.id, &stage.name).chain(own)));
        scope.set("inputs", Datum::map(inputs));
        scope.set(FLOW, flow(false));
        add_shared(&mut scope, &self.shared);
        scope.set(FILE_HASHES, Datum::map(self.file_hashes.iter().map(|(globs, hash)| (globs, Datum::text(hash)))));
        scope
    }

    /// Builds the scope of a step. `previous` describes the release that a rollback step restores.
    pub fn step_scope(
        &self,
        stage: &Stage,
        step: &Step,
        facts: Option<Facts>,
        outputs: &Outputs,
        previous: Option<Datum>,
    ) -> Scope {
        for_step(self.scope(stage, facts, outputs), stage, step, outputs, facts.is_some(), previous)
    }

    fn add_place(&self, scope: &mut Scope, variables: &Datum) {
        if let Some(environment) = &self.environment {
            let harness_type = if environment.production { "Production" } else { "PreProduction" };
            for (root, kind) in [("env", harness_type), ("environment", &environment.kind)] {
                let own = [("type", Datum::text(kind)), ("variables", variables.clone())];
                scope.set(root, Datum::map(identity(&environment.identity).chain(own)));
            }
        }
        if let Some(place) = &self.infrastructure {
            let fields = [
                ("connector", &place.connector),
                ("connectorRef", &place.connector),
                ("context", &place.context),
                ("namespace", &place.namespace),
                // Empty means belay's own, to kubectl and to the built-in steps.
                ("kube_config_path", &None),
                ("host", &place.host),
                ("user", &place.user),
            ];
            let release = place.release.as_ref().map_or_else(|| Datum::text(self.default_release()), as_text);
            let release = ["release", "releaseName", "release_name"].map(|name| (name, release.clone()));
            let datum = Datum::map(
                identity(&place.identity).chain(fields.map(|(name, text)| (name, or_empty(text)))).chain(release),
            );
            let ids = [
                self.service.as_ref().map(|service| &service.identity),
                self.environment.as_ref().map(|facts| &facts.identity),
            ];
            let ids =
                Vec::from_iter(ids.into_iter().flatten().chain([&place.identity]).map(|identity| identity.id.as_str()));
            let key = ObjectId::sha256(ids.join("/").as_bytes()).to_string();
            scope.set("INFRA_KEY", Datum::text(&key[..40]));
            scope.set("INFRA_KEY_SHORT_ID", Datum::text(&key[..6]));
            scope.set("infra", datum.clone());
            scope.set("infrastructure", datum);
        }
    }
}

/// `known` says that there is a run, so that outputs have values.
pub fn with_outputs(mut scope: Scope, stage: &Stage, outputs: &Outputs, known: bool) -> Scope {
    let ((steps, _), stages) = (outputs::steps(outputs.get(&stage.id), &[], known), outputs::stages(outputs, known));
    scope.set_within("pipeline", "stages", stages.clone());
    scope.set_within("stage", "steps", steps.clone());
    scope.set("steps", steps);
    scope.set("stages", stages);
    scope.set("exportedVariables", if known { outputs::exported(outputs, &stage.id) } else { Datum::Later });
    scope
}

/// Turns the scope of a stage into that of one of its steps.
pub fn for_step(
    mut scope: Scope,
    stage: &Stage,
    step: &Step,
    outputs: &Outputs,
    known: bool,
    previous: Option<Datum>,
) -> Scope {
    let frame = &step.frame;
    scope.set("step", Datum::map(names(&step.id, &step.name)));
    scope.set(FLOW, flow(frame.follows_failure));
    if let Some(verify) = &frame.verify {
        scope.set("verify", verify.clone());
    } else if let Some(kind) = step.kind() {
        kind.add_names(&mut scope);
    }
    if let Some(id) = frame.groups.last() {
        let (all, own) = outputs::steps(outputs.get(&stage.id), &frame.groups, known);
        let variables = Datum::map(frame.variables.iter().map(variable));
        scope.set("steps", all);
        scope.set("group", Datum::map(names(id, id).chain([("steps", own), ("variables", variables)])));
    }
    if let Some(strategy) = &frame.strategy {
        scope.set("strategy", strategy.clone());
        scope
            .set("matrix", if frame.matrix.contains_key("") { Datum::Later } else { Datum::map(frame.matrix.clone()) });
    }
    if let Some(previous) = previous {
        let published =
            |key: &str| outputs.values().flat_map(BTreeMap::values).filter_map(|step| step.get(key)).next_back();
        let data =
            ROLLBACK_DATA.map(|(name, key)| (name, Datum::Outside(published(key).cloned().unwrap_or_default().into())));
        scope.set("rollback", Datum::map([("previous", previous), ("data", Datum::map(data))]));
    }
    scope
}

pub fn add_shared(scope: &mut Scope, variables: &Variables) {
    let shared = || variables.iter().map(|(name, value)| (name.as_str(), as_text(value)));
    let scopes = ["account", "org", "project"].into_iter().filter(|_| !variables.is_empty());
    scope.set("variable", Datum::map(shared().chain(scopes.map(|scope| (scope, Datum::map(shared()))))));
}

fn names(id: &str, name: &str) -> impl Iterator<Item = (&'static str, Datum)> + use<> {
    [("id", id), ("identifier", id), ("name", name)].map(|(key, text)| (key, Datum::text(text))).into_iter()
}

pub fn identity(identity: &Identity) -> impl Iterator<Item = (&'static str, Datum)> + use<> {
    let tags = Datum::map(identity.tags.iter().map(|(key, value)| (key, Datum::text(value))));
    names(&identity.id, &identity.name).chain([("ref", Datum::text(&identity.id)), ("tags", tags)])
}

/// A variable is text, even when it is one expression that gives a number.
pub fn variable<'a>((name, template): (&'a String, &Template)) -> (&'a String, Datum) {
    (name, as_text(template))
}

fn as_text(template: &Template) -> Datum {
    Datum::Joined(vec![Datum::Template(template.clone())])
}

fn or_empty(template: &Option<Template>) -> Datum {
    template.as_ref().map_or_else(|| Datum::text(""), as_text)
}

fn add_service(scope: &mut Scope, service: &Service, variables: Datum, promoted: &BTreeMap<String, Promoted>) {
    scope.set("service", Datum::map(identity(&service.identity).chain([("variables", variables.clone())])));
    scope.set("serviceVariables", variables);

    let sidecars = service
        .artifacts
        .iter()
        .filter_map(|(id, found)| Some((id.strip_prefix("sidecars.")?, artifact(found, promoted.get(id)))));
    let sidecars = Datum::map(sidecars);
    let primary = service.artifacts.get("primary").map(|found| artifact(found, promoted.get("primary")));
    scope.set(
        "artifacts",
        Datum::map(
            primary.clone().map(|primary| ("primary", primary)).into_iter().chain([("sidecars", sidecars.clone())]),
        ),
    );
    scope.set("sidecars", sidecars);
    if let Some(primary) = primary {
        scope.set("artifact", primary);
    }
}

fn artifact(artifact: &Artifact, promoted: Option<&Promoted>) -> Datum {
    // A promoted version may have come from an input.
    let proved = |text: &String| (!text.is_empty()).then(|| Datum::Outside(text.as_str().into()));
    let [tag, digest] = match promoted {
        Some(Promoted { tag, digest }) => [tag, digest].map(proved),
        None => [&artifact.tag, &artifact.digest].map(|part| part.as_ref().map(as_text)),
    };
    let mut image = Vec::from_iter(artifact.registry.iter().map(|host| Datum::text(format!("{host}/"))));
    image.push(or_empty(&artifact.image));
    for (separator, part) in [(":", &tag), ("@", &digest)] {
        image.extend(part.iter().flat_map(|part| [Datum::text(separator), part.clone()]));
    }
    let own = [
        ("type", Datum::text(artifact.kind.clone().unwrap_or_default())),
        ("image", Datum::Joined(image)),
        ("imagePath", or_empty(&artifact.image)),
        ("tag", tag.unwrap_or_else(|| Datum::text(""))),
        ("digest", digest.unwrap_or_else(|| Datum::text(""))),
        ("connectorRef", or_empty(&artifact.connector)),
    ];
    Datum::map(artifact.details.iter().map(|(key, value)| (key.as_str(), as_text(value))).chain(own))
}

/// Gives a scope what an HTTP step's assertion and outputs read.
pub fn add_response(scope: &mut Scope, response: Option<&Value>) {
    let field = |name| response.map_or(Datum::Later, |response| Datum::Outside(response[name].clone()));
    scope.set("response", Datum::map(["code", "body", "headers"].map(|name| (name, field(name)))));
    scope.set("httpResponseCode", field("code"));
    scope.set("httpResponseBody", field("body"));
}

/// Gives a scope what a custom approval's criteria read.
pub fn add_own_outputs(scope: &mut Scope, published: Option<&BTreeMap<String, String>>) {
    let own = published.map_or(Datum::Later, |published| outputs::values([published].into_iter()));
    ["output", "outputs"].into_iter().for_each(|name| scope.set(name, own.clone()));
}
