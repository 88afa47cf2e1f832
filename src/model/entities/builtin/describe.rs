//! Describes templates, for `belay templates` and for the schema.

use serde::Serialize;

use super::inputs::{Shape, taken_by};
use super::{NAMES, OTHERS, Operation};
use crate::base::expr::Value;

#[derive(Debug, Serialize)]
pub struct Description {
    pub name: String,
    pub aliases: Vec<String>,
    pub version: Option<String>,
    /// `step`, `stage` or `pipeline`.
    pub kinds: Vec<&'static str>,
    /// `None` for one that is built in.
    pub file: Option<String>,
    pub description: String,
    pub inputs: Vec<Parameter>,
}

#[derive(Debug, Default, Serialize)]
pub struct Parameter {
    pub name: String,
    pub aliases: Vec<String>,
    #[serde(rename = "type")]
    pub kind: String,
    pub required: bool,
    pub default: Option<Value>,
    pub choices: Vec<Value>,
    pub description: String,
}

const OTHER_INPUTS: [&str; 5] = [
    "url! method headers:object body:object body_file assertion output_vars:object skip_verify:boolean \
     disable_redirect:boolean proxy client_cert client_key ca_cert",
    "duration!:duration",
    "sets!:array payload",
    "health_sources:array duration:duration interval:duration warmup:duration mode sensitivity fail_no_data:boolean",
    "to!:array cc:array subject! body",
];

pub fn library() -> Vec<Description> {
    let describe = |names: &str, description, inputs| {
        let mut names = names.split(' ').map(str::to_owned);
        let (name, kinds) = (names.next().unwrap_or_default(), vec!["step", "stage"]);
        Description { name, aliases: names.collect(), version: None, kinds, file: None, description, inputs }
    };
    let of_clusters = NAMES.iter().map(|(names, operations)| {
        let mut inputs: Vec<Parameter> = Vec::new();
        for (spellings, shape) in operations.iter().flat_map(|operation| taken_by(*operation)) {
            inputs.extend(inputs.iter().all(|known| known.name != spellings[0]).then(|| parameter(spellings, *shape)));
        }
        let text = Vec::from_iter(operations.iter().map(|operation| purpose(*operation))).join(", then ");
        describe(names, text[..1].to_uppercase() + &text[1..], inputs)
    });
    let others = OTHERS.iter().zip(OTHER_INPUTS).map(|((names, description), inputs)| {
        let inputs = inputs.split(' ').map(|input| {
            let (name, kind) = input.split_once(':').unwrap_or((input, "string"));
            Parameter {
                name: name.replace('!', ""),
                kind: kind.into(),
                required: name.ends_with('!'),
                ..Parameter::default()
            }
        });
        describe(names, (*description).to_owned(), inputs.collect())
    });
    of_clusters.chain(others).collect()
}

fn parameter(spellings: &[&str], shape: Shape) -> Parameter {
    let kind = match shape {
        Shape::Flag | Shape::FailFast => "boolean",
        Shape::Count => "integer",
        Shape::Period => "duration",
        Shape::Word(_) | Shape::Text => "string",
        Shape::List | Shape::Arguments(_) => "array",
        Shape::Document => "object",
    };
    let choices =
        if let Shape::Word(words) = shape { words.iter().map(|word| (*word).into()).collect() } else { Vec::new() };
    let aliases = spellings[1..].iter().map(|alias| (*alias).to_owned()).collect();
    let mut parameter =
        Parameter { name: spellings[0].to_owned(), aliases, kind: kind.to_owned(), choices, ..Parameter::default() };
    if let Shape::FailFast = shape {
        parameter.description = "or `{restarts: N}`".to_owned();
    }
    parameter
}

fn purpose(operation: Operation) -> &'static str {
    use Operation::*;
    match operation {
        Deploy | Rolling => "applies the manifests",
        Canary | HelmCanary => "starts a canary",
        CanaryDelete => "deletes the canary",
        BlueGreen | HelmBlueGreen => "deploys the idle colour",
        Swap => "swaps the colours",
        ScaleDown => "scales the idle colour down",
        Restore => "restores an earlier release",
        Apply => "applies manifests beside what is there",
        Delete | Tidy | Remove => "deletes objects",
        Scale => "sets a workload's replicas",
        Patch => "patches an object",
        Rollout => "restarts, pauses or undoes a rollout",
        Traffic => "sets the weights of a route",
        HelmDeploy => "installs or upgrades the Helm release",
        HelmDelete => "uninstalls the Helm release",
        Render => "renders the manifests",
        Diff => "compares the manifests with the cluster",
        DryRun => "tries the manifests on the server",
        SteadyState => "waits for health",
    }
}
