//! What each Kubernetes or Helm step takes under `with`.

use super::{KubernetesStep, Operation};
use crate::base::expr::{Embedded, Spelling, Template};
use crate::model::entities::{Fields, Item, helm_flag};

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Flag,
    /// A whole number, perhaps with `%`.
    Count,
    Period,
    Word(&'static [&'static str]),
    Text,
    List,
    Document,
    /// A flag, or `{restarts: N}`.
    FailFast,
    /// Arguments for helm, and the commands that they may be meant for.
    Arguments(&'static [&'static str]),
}

/// Its spellings, the first of which names it everywhere else.
type Input = (&'static [&'static str], Shape);

pub const FAIL_FAST: &str = "fail_fast";

const SHARED: &[Input] = &[
    (&["namespace"], Shape::Text),
    (&["release", "release_name"], Shape::Text),
    (&["kubeconfig"], Shape::Text),
    (&["manifests", "manifest", "chart", "filePaths", "manifestPaths"], Shape::List),
    (&["values"], Shape::List),
    (&["print_manifests"], Shape::Flag),
    (&["only_dry_run", "dry_run"], Shape::Flag),
    (&["skip_dry_run"], Shape::Flag),
    (&["skip_steady_state_check", "skip_steady_check", "skip_deploy_steady_check"], Shape::Flag),
    (&["apply_timeout"], Shape::Period),
    (&["steady_state_timeout", "timeout"], Shape::Period),
    (&[FAIL_FAST], Shape::FailFast),
];
const PRUNING: &[Input] = &[(&["pruning", "enable_pruning", "release_pruning", "pruningEnabled"], Shape::Flag)];
const SIZE: &[Input] = &[
    (&["instances", "replicas", "weight"], Shape::Count),
    (
        &["unit", "unit_type", "instances_unit_type", "count_type"],
        Shape::Word(&["count", "percentage", "percent", "instances"]),
    ),
];
const ROUTING: &[Input] = &[
    (&["traffic_shift"], Shape::Flag),
    (&["config_type"], Shape::Word(&["new", "update", "inherit"])),
    (&["provider"], Shape::Word(&["istio", "k8s-native", "gateway-api"])),
    (&["resource_name", "resource"], Shape::Text),
    (&["service", "root_service"], Shape::Text),
    (&["hosts"], Shape::List),
    (&["gateways"], Shape::List),
    (&["route"], Shape::Text),
    (&["routes"], Shape::Document),
    (&["destinations"], Shape::Document),
];
const FLAGS: &[&str] = &["flags", "deploy_flags", "command_flags", "args"];
const HELM: &[Input] = &[
    (FLAGS, Shape::Arguments(&["upgrade", "install"])),
    (&["env_vars"], Shape::Document),
    (&["test", "deploy_test", "runChartTests"], Shape::Flag),
];
const RESOURCES: &[Input] = &[(&["resources", "resource", "managed_workloads", "workload"], Shape::List)];
const WORKLOAD: &[Input] = &[(&["workload", "resource"], Shape::Text)];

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
    use Operation::*;
    const UNCHANGED: &[Input] = &[(&["skip_unchanged_manifest", "unchanged_manifest_skip"], Shape::Flag)];
    match operation {
        Rolling | Apply | ScaleDown => &[PRUNING],
        Canary => &[SIZE, ROUTING],
        HelmCanary => &[SIZE, ROUTING, HELM],
        BlueGreen => &[PRUNING, UNCHANGED, ROUTING],
        HelmBlueGreen => &[PRUNING, UNCHANGED, ROUTING, HELM],
        HelmDeploy => &[HELM],
        Swap => &[&[(&["stable_service"], Shape::Text), (&["stage_service"], Shape::Text)]],
        Restore => &[
            PRUNING,
            &[
                (&["release_number"], Shape::Count),
                (&["rollback_revision", "revision"], Shape::Count),
                (&["test"], Shape::Flag),
                (FLAGS, Shape::Arguments(&["rollback"])),
            ],
        ],
        CanaryDelete | SteadyState => &[RESOURCES],
        Delete => &[
            RESOURCES,
            &[
                (&["select_delete_resources"], Shape::Word(&["resources", "manifests", "release name", "release"])),
                (&["delete_namespaces"], Shape::Flag),
            ],
        ],
        Scale => &[WORKLOAD, SIZE],
        Patch => &[
            WORKLOAD,
            &[
                (&["content", "patch"], Shape::Document),
                (&["files", "patch_files"], Shape::List),
                (&["strategy"], Shape::Word(&["strategic", "merge", "json"])),
            ],
        ],
        Rollout => {
            &[RESOURCES, &[(&["command"], Shape::Word(&["restart", "status", "undo", "pause", "resume", "history"]))]]
        }
        Traffic => &[ROUTING],
        HelmDelete => &[&[(FLAGS, Shape::Arguments(&["uninstall", "delete"]))]],
        Deploy | Render | Diff | DryRun | Tidy | Remove => &[],
    }
}

/// Gives each input to those of a strategy's steps that take it.
pub(super) fn read(fields: &mut Fields, parts: &mut [KubernetesStep]) {
    let takes = |part: &KubernetesStep| taken_by(part.uses);
    let mut seen = Vec::new();
    for (spellings, shape) in Vec::from_iter(parts.iter().flat_map(takes)) {
        let free: Vec<&str> = spellings.iter().copied().filter(|spelling| !seen.contains(spelling)).collect();
        seen.extend(&free);
        let Some(item) = free.first().and_then(|_| fields.any(&free)) else { continue };
        let is_flag = item.is("true") || item.is("false");
        let (name, shape) = match (parts[0].uses, spellings[0]) {
            (Operation::Delete, "namespace") if is_flag => ("delete_namespaces", Shape::Flag),
            (_, name) => (name, *shape),
        };
        let (templates, document) = value(item, name, shape);
        for part in parts.iter_mut().filter(|part| takes(part).any(|(other, _)| other[0] == name)) {
            part.with.insert(name.to_owned(), templates.clone());
            part.documents.extend(document.clone().map(|text| (name.to_owned(), text)));
        }
    }
    fields.without_effect(&WITHOUT_EFFECT);
    if !seen.contains(&"flags") {
        fields.without_effect(&["flags", "command_flags", "args"]);
    }
}

fn value(item: Item, name: &str, shape: Shape) -> (Vec<Template>, Option<String>) {
    let templates = match shape {
        Shape::Document => {
            let text = item.as_text().map_or_else(|| crate::base::yaml::emit(&item.as_manifest()), str::to_owned);
            return (Embedded::new(&text, item.at(), Spelling::Both).templates(), Some(text));
        }
        Shape::FailFast => fail_fast(item).into_iter().collect(),
        Shape::List => item.each(Item::template),
        Shape::Arguments(commands) => item.each(|item| helm_flag(item, commands)),
        _ => item.template().into_iter().collect(),
    };
    if let Some(text) = templates.first().and_then(Template::as_literal) {
        match shape {
            Shape::Flag => drop(item.boolean()),
            Shape::Period => drop(item.period()),
            Shape::Count if text.trim_end_matches('%').parse::<u32>().is_err() => {
                item.invalid::<()>(format!("`{text}` is not a whole number"), "write one such as `2`, or `25%`");
            }
            Shape::Word(_) if item.is("smi") => drop(item.unsupported::<()>("SMI", "use `istio` or `k8s-native`")),
            Shape::Word(words) => drop(item.choice(name, &Vec::from_iter(words.iter().map(|word| (*word, ()))))),
            _ => {}
        }
    }
    (templates, None)
}

/// Reads a `fail_fast` that stands on the step itself, beside `with`.
pub(super) fn read_fail_fast(item: Item, parts: &mut [KubernetesStep]) {
    if parts.iter().any(|part| part.with.contains_key(FAIL_FAST)) {
        item.invalid::<()>("this step has `fail_fast` twice", "keep one of the two");
    }
    let value = Vec::from_iter(fail_fast(item));
    for part in parts {
        part.with.insert(FAIL_FAST.to_owned(), value.clone());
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
    if template.as_literal().is_some() && !item.is("true") && !item.is("false") {
        return item.invalid("`fail_fast` is true, false or a limit", "write `false`, or `{restarts: 5}`");
    }
    Some(template)
}
