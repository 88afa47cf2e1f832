//! What each Kubernetes or Helm step takes under `with`.

use super::{KubernetesStep, Operation};
use crate::base::expr::{Embedded, Spelling, Template};
use crate::base::yaml;
use crate::model::entities::{Fields, Item, helm_flag};

/// What an input's value must look like.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Flag,
    /// A whole number, perhaps with `%`.
    Count,
    Period,
    Word(&'static [&'static str]),
    Text,
    List,
    /// YAML or JSON, such as a patch.
    Document,
    /// A flag, or `{restarts: N}`.
    FailFast,
    /// Arguments for helm, and the commands that they may be meant for.
    Arguments(&'static [&'static str]),
}

pub(super) struct Input {
    pub spellings: &'static [&'static str],
    pub shape: Shape,
}

impl Input {
    /// Returns the first spelling, under which the input is stored and looked up.
    pub fn name(&self) -> &'static str {
        self.spellings[0]
    }
}

const fn input(spellings: &'static [&'static str], shape: Shape) -> Input {
    Input { spellings, shape }
}

pub const FAIL_FAST: &str = "fail_fast";

/// The inputs that every step takes.
const SHARED: &[Input] = &[
    input(&["namespace"], Shape::Text),
    input(&["release", "release_name"], Shape::Text),
    input(&["kubeconfig"], Shape::Text),
    input(&["manifests", "manifest", "chart", "filePaths", "manifestPaths"], Shape::List),
    input(&["values"], Shape::List),
    input(&["print_manifests"], Shape::Flag),
    input(&["only_dry_run", "dry_run"], Shape::Flag),
    input(&["skip_dry_run"], Shape::Flag),
    input(&["skip_steady_state_check", "skip_steady_check", "skip_deploy_steady_check"], Shape::Flag),
    input(&["apply_timeout"], Shape::Period),
    input(&["steady_state_timeout", "timeout"], Shape::Period),
    input(&[FAIL_FAST], Shape::FailFast),
];
const PRUNING: &[Input] = &[input(&["pruning", "enable_pruning", "release_pruning", "pruningEnabled"], Shape::Flag)];
const SIZE: &[Input] = &[
    input(&["instances", "replicas", "weight"], Shape::Count),
    input(
        &["unit", "unit_type", "instances_unit_type", "count_type"],
        Shape::Word(&["count", "percentage", "percent", "instances"]),
    ),
];
const ROUTING: &[Input] = &[
    input(&["traffic_shift"], Shape::Flag),
    input(&["config_type"], Shape::Word(&["new", "update", "inherit"])),
    input(&["provider"], Shape::Word(&["istio", "k8s-native", "gateway-api"])),
    input(&["resource_name", "resource"], Shape::Text),
    input(&["service", "root_service"], Shape::Text),
    input(&["hosts"], Shape::List),
    input(&["gateways"], Shape::List),
    input(&["route"], Shape::Text),
    input(&["routes"], Shape::Document),
    input(&["destinations"], Shape::Document),
];
const FLAGS: &[&str] = &["flags", "deploy_flags", "command_flags", "args"];
const HELM: &[Input] = &[
    input(FLAGS, Shape::Arguments(&["upgrade", "install"])),
    input(&["env_vars"], Shape::Document),
    input(&["test", "deploy_test", "runChartTests"], Shape::Flag),
];
const RESOURCES: &[Input] = &[input(&["resources", "resource", "managed_workloads", "workload"], Shape::List)];
const WORKLOAD: &[Input] = &[input(&["workload", "resource"], Shape::Text)];
const SKIP_UNCHANGED: &[Input] = &[input(&["skip_unchanged_manifest", "unchanged_manifest_skip"], Shape::Flag)];
const SWAP: &[Input] = &[input(&["stable_service"], Shape::Text), input(&["stage_service"], Shape::Text)];
const RESTORE: &[Input] = &[
    input(&["release_number"], Shape::Count),
    input(&["rollback_revision", "revision"], Shape::Count),
    input(&["test"], Shape::Flag),
    input(FLAGS, Shape::Arguments(&["rollback"])),
];
const DELETE: &[Input] = &[
    input(&["select_delete_resources"], Shape::Word(&["resources", "manifests", "release name", "release"])),
    input(&["delete_namespaces"], Shape::Flag),
];
const PATCH: &[Input] = &[
    input(&["content", "patch"], Shape::Document),
    input(&["files", "patch_files"], Shape::List),
    input(&["strategy"], Shape::Word(&["strategic", "merge", "json"])),
];
const ROLLOUT: &[Input] =
    &[input(&["command"], Shape::Word(&["restart", "status", "undo", "pause", "resume", "history"]))];
const HELM_DELETE: &[Input] = &[input(FLAGS, Shape::Arguments(&["uninstall", "delete"]))];

/// These choose between ways of working of which belay has only one.
const WITHOUT_EFFECT: [&str; 20] = [
    "log_level",
    "server_side_apply",
    "skip_resource_versioning",
    "skip_versioning",
    "is_openshift",
    "encrypt_yaml_output",
    "force_rollback",
    "use_declarative_rollback",
    "is_canary_workflow",
    "dry_run_before_deploy",
    "update_primary_only",
    "skip_cleanup",
    "ignore_history",
    "ignore_failed_release",
    "ignore_failures",
    "steady_state_check",
    "select_rollout_resources",
    "ignoreReleaseHistFailStatus",
    "skipRendering",
    "recordChangeCause",
];

/// Lists what a step takes: its own inputs, then those that all have.
pub(super) fn taken_by(operation: Operation) -> impl Iterator<Item = &'static Input> {
    inputs_of(operation).iter().copied().flatten().chain(SHARED)
}

fn inputs_of(operation: Operation) -> &'static [&'static [Input]] {
    match operation {
        Operation::Rolling | Operation::Apply | Operation::ScaleDown => &[PRUNING],
        Operation::Canary => &[SIZE, ROUTING],
        Operation::HelmCanary => &[SIZE, ROUTING, HELM],
        Operation::BlueGreen => &[PRUNING, SKIP_UNCHANGED, ROUTING],
        Operation::HelmBlueGreen => &[PRUNING, SKIP_UNCHANGED, ROUTING, HELM],
        Operation::HelmDeploy => &[HELM],
        Operation::Swap => &[SWAP],
        Operation::Restore => &[PRUNING, RESTORE],
        Operation::CanaryDelete | Operation::SteadyState => &[RESOURCES],
        Operation::Delete => &[RESOURCES, DELETE],
        Operation::Scale => &[WORKLOAD, SIZE],
        Operation::Patch => &[WORKLOAD, PATCH],
        Operation::Rollout => &[RESOURCES, ROLLOUT],
        Operation::Traffic => &[ROUTING],
        Operation::HelmDelete => &[HELM_DELETE],
        Operation::Deploy
        | Operation::Render
        | Operation::Diff
        | Operation::DryRun
        | Operation::Tidy
        | Operation::Remove => &[],
    }
}

/// Reads a `with`, and gives each input to those of a strategy's steps that take it.
pub(super) fn read(fields: &mut Fields, steps: &mut [KubernetesStep]) {
    let inputs: Vec<&Input> = steps.iter().flat_map(|step| taken_by(step.uses)).collect();
    // Several inputs may share a spelling, such as `resource`. The first of them gets it.
    let mut claimed: Vec<&str> = Vec::new();
    for input in inputs {
        let spellings: Vec<&str> = input.spellings.iter().copied().filter(|key| !claimed.contains(key)).collect();
        if spellings.is_empty() {
            continue;
        }
        claimed.extend(&spellings);
        let Some(item) = fields.any(&spellings) else { continue };

        // On a delete step, `namespace: true` names no namespace. It asks to delete namespaces too.
        if steps[0].uses == Operation::Delete && input.name() == "namespace" && is_boolean(item) {
            read_input(item, "delete_namespaces", Shape::Flag, steps);
        } else {
            read_input(item, input.name(), input.shape, steps);
        }
    }
    fields.without_effect(&WITHOUT_EFFECT);
    if !claimed.contains(&"flags") {
        fields.without_effect(&["flags", "command_flags", "args"]);
    }
}

fn is_boolean(item: Item) -> bool {
    item.is("true") || item.is("false")
}

fn read_input(item: Item, name: &str, shape: Shape, steps: &mut [KubernetesStep]) {
    let mut document = None;
    let templates = match shape {
        Shape::Document => {
            let text = document.insert(document_text(item));
            Embedded::new(text, item.at(), Spelling::Both).templates()
        }
        Shape::FailFast => fail_fast(item).into_iter().collect(),
        Shape::List => item.each(Item::template),
        Shape::Arguments(commands) => item.each(|item| helm_flag(item, commands)),
        Shape::Flag | Shape::Count | Shape::Period | Shape::Word(_) | Shape::Text => {
            item.template().into_iter().collect()
        }
    };
    if let Some(text) = templates.first().and_then(Template::as_literal) {
        check_literal(item, text, name, shape);
    }
    for step in steps.iter_mut().filter(|step| taken_by(step.uses).any(|input| input.name() == name)) {
        step.with.insert(name.to_owned(), templates.clone());
        if let Some(text) = &document {
            step.documents.insert(name.to_owned(), text.clone());
        }
    }
}

/// A document is written either as text or as YAML in place.
fn document_text(item: Item) -> String {
    match item.as_text() {
        Some(text) => text.to_owned(),
        None => yaml::emit(&item.as_manifest()),
    }
}

/// Reports a value that does not fit its shape. A value with an expression can be checked only when the step runs.
fn check_literal(item: Item, text: &str, name: &str, shape: Shape) {
    match shape {
        Shape::Flag => {
            item.boolean();
        }
        Shape::Period => {
            item.period();
        }
        Shape::Count if text.trim_end_matches('%').parse::<u32>().is_err() => {
            item.reject(format!("`{text}` is not a whole number"), "write one such as `2`, or `25%`");
        }
        Shape::Word(_) if item.is("smi") => {
            item.unsupported::<()>("SMI", "use `istio` or `k8s-native`");
        }
        Shape::Word(words) => {
            let choices: Vec<(&str, ())> = words.iter().map(|word| (*word, ())).collect();
            item.choice(name, &choices);
        }
        _ => {}
    }
}

/// Reads a `fail_fast` that stands on the step itself, beside `with`.
pub(super) fn read_fail_fast(item: Item, steps: &mut [KubernetesStep]) {
    if steps.iter().any(|step| step.with.contains_key(FAIL_FAST)) {
        item.reject("this step has `fail_fast` twice", "keep one of the two");
    }
    let value: Vec<Template> = fail_fast(item).into_iter().collect();
    for step in steps {
        step.with.insert(FAIL_FAST.to_owned(), value.clone());
    }
}

/// Returns `true`, `false` or the number of restarts.
fn fail_fast(item: Item) -> Option<Template> {
    if item.is_map() {
        let restarts = item.fields("`fail_fast`", |fields| fields.require("restarts"))?;
        let template = restarts.template()?;
        if template.as_literal().is_some_and(|text| text.parse::<u32>().is_err()) {
            return restarts.invalid("`restarts` must be a whole number", "write one such as `5`");
        }
        return Some(template);
    }
    let template = item.template()?;
    if template.as_literal().is_some() && !is_boolean(item) {
        return item.invalid("`fail_fast` is true, false or a limit", "write `false`, or `{restarts: 5}`");
    }
    Some(template)
}
