//! The names that expressions can read.

use std::collections::BTreeMap;

use super::Promoted;
use super::events::EVENT_FIELDS;
use super::{Outputs, Recipe, Values};
use crate::expr::{Datum, Scope, Template, Value};
use crate::snapshot::{Commit, RefName, short};
use crate::spec::{Artifact, Identity, Input, Service, Stage, Step, Variables};

/// Harness's rollback steps read these outputs of the steps that they undo.
const ROLLBACK_DATA: [(&str, &str); 6] = [
    ("PLUGIN_CANARY_WORKLOADS", "canaryWorkloads"),
    ("PLUGIN_STABLE_SERVICE", "stableService"),
    ("PLUGIN_STAGE_SERVICE", "stageService"),
    ("PLUGIN_CANARY_RELEASE_NAME", "canaryRelease"),
    ("ROLLBACK_REVISION", "previousRevision"),
    ("HARNESS_IS_OPENSHIFT", "isOpenshift"),
];

/// What is known only once there is a run.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub run: u64,
    pub trigger: &'a str,
    pub actor: &'a str,
    pub git_ref: &'a RefName,
    pub commit: &'a Commit,
    pub inputs: &'a Values,
    /// What steps may read of the webhook, artifact or schedule that fired.
    pub event: &'a Value,
}

impl Recipe {
    /// Builds the scope of a stage. Without `facts` it has the right names and no run's values,
    /// which is what checking needs.
    pub fn scope(&self, stage: &Stage, facts: Option<Facts>, outputs: &Outputs) -> Scope {
        let mut scope = Scope::default();
        let variables = Datum::map(self.layer.variables.iter().map(variable));
        if let Some(service) = &self.service {
            add_service(&mut scope, service, variables.clone(), &self.promoted);
        }
        self.add_place(&mut scope, &variables);
        let run = add_run(&mut scope, facts);

        let undeclared = Input::undeclared();
        let declared = self.pipeline.common.inputs.iter().chain(&stage.common.inputs);
        let inputs = declared.chain(self.undeclared.iter().map(|name| (name, &undeclared)));
        let inputs: BTreeMap<&String, Datum> =
            inputs.map(|(name, declaration)| (name, input(name, declaration, facts))).collect();
        let with_inputs = |env: &Variables| Datum::map(inputs.clone().into_iter().chain(env.iter().map(variable)));

        let known = facts.is_some();
        let steps = steps(outputs.get(&stage.id), known);
        let stages = Datum::map(outputs.iter().map(|(id, outputs)| (id, stage_outputs(outputs, known))));
        let own = [("variables", with_inputs(&self.pipeline.common.env)), ("stages", stages.clone())];
        scope.set("pipeline", Datum::map(identity(&self.pipeline.identity).chain(own).chain(run)));
        let own = [
            ("variables", with_inputs(&stage.common.env)),
            ("inputs", Datum::map(inputs.clone())),
            ("steps", steps.clone()),
        ];
        scope.set("stage", Datum::map(names(&stage.id, &stage.name).chain(own)));
        scope.set("inputs", Datum::map(inputs));
        scope.set("steps", steps);
        scope.set("stages", stages);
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
        let mut scope = self.scope(stage, facts, outputs);
        scope.set("step", Datum::map(names(&step.id, &step.name)));
        if let Some(previous) = previous {
            let published =
                |key: &str| outputs.values().flat_map(BTreeMap::values).filter_map(|step| step.get(key)).next_back();
            let data = ROLLBACK_DATA
                .map(|(name, key)| (name, Datum::Outside(published(key).cloned().unwrap_or_default().into())));
            scope.set("rollback", Datum::map([("previous", previous), ("data", Datum::map(data))]));
        }
        scope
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
            scope.set("infra", datum.clone());
            scope.set("infrastructure", datum);
        }
    }
}

fn names(id: &str, name: &str) -> impl Iterator<Item = (&'static str, Datum)> + use<> {
    [("id", id), ("identifier", id), ("name", name)].map(|(key, text)| (key, Datum::text(text))).into_iter()
}

fn identity(identity: &Identity) -> impl Iterator<Item = (&'static str, Datum)> + use<> {
    let tags = Datum::map(identity.tags.iter().map(|(key, value)| (key, Datum::text(value))));
    names(&identity.id, &identity.name).chain([("ref", Datum::text(&identity.id)), ("tags", tags)])
}

/// A variable is text, even when it is one expression that gives a number.
fn variable<'a>((name, template): (&'a String, &Template)) -> (&'a String, Datum) {
    (name, as_text(template))
}

fn as_text(template: &Template) -> Datum {
    Datum::Joined(vec![Datum::Template(template.clone())])
}

fn or_empty(template: &Option<Template>) -> Datum {
    template.as_ref().map_or_else(|| Datum::text(""), as_text)
}

fn input(name: &str, declaration: &Input, facts: Option<Facts>) -> Datum {
    let given = facts.and_then(|facts| declaration.accept(facts.inputs.get(name)?).ok());
    let fallback =
        || declaration.computed.clone().map(Datum::Template).or_else(|| declaration.fallback().map(Datum::Outside));
    Datum::Input(name.to_owned(), given.map(Datum::Outside).or_else(fallback).map(Box::new))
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
    let mut image = vec![or_empty(&artifact.image)];
    for (separator, part) in [(":", &tag), ("@", &digest)] {
        image.extend(part.iter().flat_map(|part| [Datum::text(separator), part.clone()]));
    }
    Datum::map([
        ("type", Datum::text(artifact.kind.clone().unwrap_or_default())),
        ("image", Datum::Joined(image)),
        ("imagePath", or_empty(&artifact.image)),
        ("tag", tag.unwrap_or_else(|| Datum::text(""))),
        ("digest", digest.unwrap_or_else(|| Datum::text(""))),
        ("connectorRef", or_empty(&artifact.connector)),
    ])
}

/// Adds the names for the commit and trigger, and returns those that go under `pipeline`.
fn add_run(scope: &mut Scope, facts: Option<Facts>) -> [(&'static str, Datum); 3] {
    let outside = |pick: fn(Facts) -> &str| facts.map_or(Datum::Later, |facts| Datum::Outside(pick(facts).into()));
    let branch = outside(|facts| if let RefName::Branch(name) = facts.git_ref { name } else { "" });
    let tag = outside(|facts| if let RefName::Tag(name) = facts.git_ref { name } else { "" });
    let (sha, short_sha) = (outside(|facts| &facts.commit.id), outside(|facts| short(&facts.commit.id)));
    let (message, author) = (outside(|facts| facts.commit.message.trim_end()), outside(|facts| &facts.commit.author));
    let (kind, actor) = (outside(|facts| facts.trigger), outside(|facts| facts.actor));
    let run = facts.map_or(Datum::Later, |facts| Datum::Trusted(facts.run.into()));
    let group = |entries: &[(&str, &Datum)]| Datum::map(entries.iter().map(|(name, datum)| (*name, (*datum).clone())));

    let commit = group(&[("sha", &sha), ("message", &message), ("author", &author)]);
    let git = [("branch", &branch), ("tag", &tag), ("commitSha", &sha), ("gitUser", &author)];
    let trigger = [
        ("type", &kind),
        ("event", &kind),
        ("user", &actor),
        ("commit", &commit),
        ("commit_sha", &sha),
        ("sourceBranch", &branch),
        ("targetBranch", &branch),
    ];
    let event =
        EVENT_FIELDS.map(|name| (name, facts.map_or(Datum::Later, |facts| Datum::Outside(facts.event[name].clone()))));
    let event = event.each_ref().map(|(name, datum)| (*name, datum));
    scope.set("trigger", group(&[&git[..], &trigger, &event].concat()));
    scope.set("codebase", group(&[&git[..], &[("shortCommitSha", &short_sha), ("commitMessage", &message)]].concat()));
    scope.set("branch", branch);
    scope.set("sha", sha);
    scope.set("short_sha", short_sha);
    [("executionId", run.clone()), ("sequenceId", run), ("triggeredBy", group(&[("name", &actor)]))]
}

type StageOutputs = BTreeMap<String, BTreeMap<String, String>>;

fn published<'a>(outputs: impl Iterator<Item = (&'a String, &'a String)>, known: bool) -> [(&'static str, Datum); 2] {
    if !known {
        return [("outputs", Datum::Later), ("output", Datum::Later)];
    }
    let values: Vec<_> =
        outputs.map(|(key, value)| (key.as_str(), Datum::Outside(Value::from(value.as_str())))).collect();
    let outputs = Datum::map(values.clone());
    [("outputs", outputs.clone()), ("output", Datum::map(values.into_iter().chain([("outputVariables", outputs)])))]
}

fn steps(outputs: Option<&StageOutputs>, known: bool) -> Datum {
    Datum::map(outputs.into_iter().flatten().map(|(id, outputs)| (id, Datum::map(published(outputs.iter(), known)))))
}

fn stage_outputs(outputs: &StageOutputs, known: bool) -> Datum {
    Datum::map(published(outputs.values().flatten(), known).into_iter().chain([("steps", steps(Some(outputs), known))]))
}
