//! Rewrites Harness's v0 steps, and the v1 forms that belay's readers lack, as belay's own.

use super::{common, members, refuse, service, variables, warn};
use crate::base::yaml::Node;
use crate::model::entities::Problems;
use crate::model::entities::read::item::same_key;

/// Each v0 type, and the built-in template that does the same.
const TEMPLATES: [(&str, &str); 25] = [
    ("K8sRollingDeploy", "k8sRollingDeployStep"),
    ("K8sRollingRollback", "k8sRollingRollbackStep"),
    ("K8sCanaryDeploy", "k8sCanaryDeployStep"),
    ("K8sCanaryDelete", "k8sCanaryDeleteStep"),
    ("K8sBlueGreenDeploy", "k8sBlueGreenDeployStep"),
    ("K8sBGSwapServices", "k8sBlueGreenSwapServicesSelectorsStep"),
    ("K8sBlueGreenStageScaleDown", "k8sBlueGreenStageScaleDownStep"),
    ("K8sApply", "k8sApplyStep"),
    ("K8sDelete", "k8sDeleteStep"),
    ("K8sScale", "k8sScaleStep"),
    ("K8sPatch", "k8sPatchStep"),
    ("K8sDiff", "k8sDiffStep"),
    ("K8sDryRun", "k8sDryRunStep"),
    ("K8sRollout", "k8sRolloutStep"),
    ("K8sTrafficRouting", "k8sTrafficRoutingStep"),
    ("HelmDeploy", "helmDeployBasicStep"),
    ("HelmRollback", "helmRollbackStep"),
    ("HelmCanaryDeploy", "helmDeployCanaryStep"),
    ("HelmCanaryDelete", "helmCanaryDeleteStep"),
    ("HelmBlueGreenDeploy", "helmDeployBluegreenStep"),
    ("HelmBlueGreenSwapStep", "helmBluegreenSwapStep"),
    ("HelmBGDeploy", "helmDeployBluegreenStep"),
    ("HelmBGSwapServices", "helmBluegreenSwapStep"),
    ("HelmDelete", "helmDeleteStep"),
    ("Http", "httpStep"),
];

/// Rewrites a step or a group of steps. A step with a `type` is in the v0 form.
pub fn step(node: &mut Node, problems: &Problems) {
    node.lift("step");
    node.lift("stepGroup");
    if let Some(steps) = node.take("steps") {
        node.set("group", steps.under("steps"));
    }
    for member in members(node, "steps") {
        step(member, problems);
    }
    common(node, step);
    if node.has(&["group", "parallel"]) {
        group(node, problems);
    }
    match node.take("type") {
        Some(kind) => v0_step(node, &kind, problems),
        None => v1_script(node),
    }
}

/// Moves a v0 step's `spec` under the key that belay has for its `type`.
fn v0_step(node: &mut Node, kind: &Node, problems: &Problems) {
    let mut spec = node.take("spec").unwrap_or_else(|| Node::map([], &kind.at));
    let delegate = spec.take("delegateSelectors");
    node.set("delegate", delegate);
    let name = kind.text().unwrap_or_default();
    let (key, body) = match name.to_lowercase().as_str() {
        "shellscript" | "run" | "script" => ("run", script(spec, problems)),
        "background" => ("background", script(spec, problems)),
        "plugin" => {
            spec.rename("envVariables", "env");
            ("plugin", spec)
        }
        "harnessapproval" => ("approval", spec.under("with")),
        "customapproval" => ("approval", custom_approval(spec, problems)),
        "wait" => ("wait", spec),
        "email" => ("email", spec),
        "verify" => ("verify", verification(spec, problems)),
        "queue" => ("queue", spec),
        "barrier" => ("barrier", spec.take("barrierRef").unwrap_or(spec)),
        "policy" => {
            spec.lift("policySpec");
            ("policy", spec)
        }
        _ if let Some((_, uses)) = TEMPLATES.iter().find(|(known, _)| same_key(known, name)) => {
            let with = template_inputs(uses, spec, problems);
            ("template", Node::map([("uses", Some(kind.with_text(*uses))), ("with", Some(with))], &kind.at))
        }
        _ => {
            refuse(kind, &format!("`{name}` steps"), "do this in a `run` step", problems);
            ("run", kind.with_text("true"))
        }
    };
    node.set(key, body);
}

/// Moves the keys that Harness's samples put a level deeper than belay has them.
fn v1_script(step: &mut Node) {
    lift_container_keys(step);
    for key in ["run", "background", "plugin"] {
        let Some(body) = step.get_mut(key) else { continue };
        variables(body);
        lift_container_keys(body);
        let delegate = body.take("delegate");
        step.absorb(delegate.map(|tags| tags.under("delegate")));
    }
}

/// Joins a container's `group` to its `user`, and moves its `env` up to the step or script that has the container.
fn lift_container_keys(owner: &mut Node) {
    let Some(container) = owner.get_mut("container") else { return };
    variables(container);
    if let Some(user) = container.text_at(&["user"]).map(str::to_owned)
        && let Some(group) = container.take("group")
    {
        container.set("user", group.with_text(format!("{user}:{}", group.text().unwrap_or_default())));
    }
    let Some(mut env) = container.take("env") else { return };
    // The step's own variables win over its container's.
    match owner.take("env") {
        Some(own) if own.is_map() && env.is_map() => {
            for pair in own.pairs() {
                env.set(&pair.key, pair.value.clone());
            }
        }
        Some(own) => env = own,
        None => {}
    }
    owner.set("env", env);
}

/// Rewrites a group of steps. Its inputs have fixed values, so they become `env`, as its variables do.
fn group(node: &mut Node, problems: &Problems) {
    node.discard(&["sharedPaths", "platform"]);
    for key in ["stepGroupInfra", "runtime"] {
        if let Some(runtime) = node.take(key) {
            refuse(&runtime, "a runtime on a group of steps", "put `runtime` on its stage", problems);
        }
    }
    for key in ["inputs", "variables"] {
        let Some(mut declarations) = node.take(key) else { continue };
        for pair in declarations.pairs_mut() {
            let value = fixed_value(&mut pair.value);
            node.entry("env").set(&pair.key, value);
        }
    }
}

/// Takes the value out of `{value}` or `{default}`. Any other declaration is its own value.
fn fixed_value(declaration: &mut Node) -> Node {
    match declaration.take("value").or_else(|| declaration.take("default")) {
        Some(value) => value,
        None => declaration.with_text(declaration.text().unwrap_or_default()),
    }
}

/// Rewrites the `spec` of a step that runs a script as the value of `run`.
fn script(mut spec: Node, problems: &Problems) -> Node {
    refuse_remote_host(&mut spec, problems);
    gather_container_keys(&mut spec);
    spec.discard(&["includeInfraSelectors"]);
    for key in ["command", "run"] {
        spec.rename(key, "script");
    }
    for key in ["environmentVariables", "envVariables", "envs"] {
        spec.rename(key, "env");
    }
    variables(&mut spec);
    if let Some(mut source) = spec.take("source")
        && let Some(mut source_spec) = source.take("spec")
    {
        let of_file = source_spec.take("file").map(|file| script_that_sources(&file));
        spec.set("script", source_spec.take("script").or(of_file));
    }
    spec.rename("outputVariables", "output");
    for output in spec.items_of("output") {
        script_output(output);
    }
    spec
}

/// Refuses a script that runs over SSH. `onDelegate` decides that, and without it a target host does.
fn refuse_remote_host(spec: &mut Node, problems: &Problems) {
    let target = spec.take("executionTarget");
    let remote = match spec.take("onDelegate") {
        Some(on_delegate) if on_delegate.is("false") => Some(on_delegate),
        Some(_) => None,
        None => target.filter(|target| target.text_at(&["host"]).is_some_and(|host| !host.is_empty())),
    };
    if let Some(remote) = remote {
        refuse(&remote, "running a script on another host", "call `ssh` from the script", problems);
    }
}

/// Moves `image`, and the keys that go with it, under `container`.
fn gather_container_keys(spec: &mut Node) {
    let Some(image) = spec.take("image") else { return };
    let keys =
        ["connectorRef", "imagePullPolicy", "privileged", "runAsUser", "resources", "entrypoint", "portBindings"];
    let mut container = Node::map(keys.map(|key| (key, spec.take(key))), &image.at);
    container.set("image", image);
    spec.set("container", container);
}

/// A file of Harness's own store is taken to have the same path in the repository.
fn script_that_sources(file: &Node) -> Node {
    let path = service::local(file).replace('\'', "");
    file.with_text(format!(". './{path}'"))
}

/// In v0, an output's `value` is the shell variable, and its `name` is what it is published as.
fn script_output(output: &mut Node) {
    let is_secret = output.take("type").is_some_and(|kind| kind.is("secret"));
    if let Some(variable) = output.take("value") {
        output.rename("name", "alias");
        output.set("name", variable);
    }
    if is_secret {
        output.set("mask", output.with_text("true"));
    }
}

/// belay's health sources are the service's own, as with Harness's default monitored service.
fn verification(mut spec: Node, problems: &Problems) -> Node {
    spec.lift("spec");
    spec.discard(&["isMultiServicesOrEnvs"]);
    if let Some(mut monitored) = spec.take("monitoredService")
        && let Some(kind) = monitored.take("type")
        && !kind.is("Default")
    {
        let message = "belay has no monitored services, and reads the service's own `health_sources`".to_owned();
        warn(&kind, message, "write `type: Default` to silence this warning", problems);
    }
    spec.rename("type", "mode");
    if let Some(mode) = spec.get_mut("mode").filter(|mode| mode.is("SimpleVerification")) {
        *mode = mode.with_text("threshold");
    }
    spec
}

fn custom_approval(mut spec: Node, problems: &Problems) -> Node {
    let keys = ["scriptTimeout", "retryInterval", "approvalCriteria", "rejectionCriteria"];
    let mut with = Node::map(keys.map(|key| (key, spec.take(key))), &spec.at);
    let uses = spec.with_text("custom");
    with.set("run", script(spec, problems));
    let mut approval = with.under("with");
    approval.set("uses", uses);
    approval
}

/// Rewrites a v0 `spec` as the `with` of the built-in template `uses`.
fn template_inputs(uses: &str, mut spec: Node, problems: &Problems) -> Node {
    if let Some(mut selection) = spec.take("instanceSelection") {
        spec.set("unit", selection.take("type"));
        selection.lift("spec");
        spec.set("instances", selection.take("count").or_else(|| selection.take("percentage")));
    }
    for key in ["deleteResources", "resources"] {
        lift_resource_choice(&mut spec, key);
    }
    // These paths start at the folder of the service's manifests.
    for key in ["filePaths", "manifestPaths"] {
        for path in spec.items_of(key) {
            *path = path.with_text(format!("${{{{ service.manifestFolder }}}}/{}", service::local(path)));
        }
    }
    for (key, what) in [("overrides", "a step's own overrides"), ("manifestSource", "a step's own store")] {
        if let Some(value) = spec.take(key) {
            refuse(&value, what, "name the files under `manifests` and `values`", problems);
        }
    }
    spec.rename("mergeStrategy", "strategy");
    let content = spec.take_at(&["source", "spec", "content"]);
    spec.set("content", content);
    spec.rename("environmentVariables", "env_vars");
    if uses == "k8sTrafficRoutingStep"
        && let Some(kind) = spec.take("type")
    {
        spec.set("config_type", kind.with_text(if kind.is("inherit") { "update" } else { "new" }));
    }
    if let Some(routing) = spec.take("trafficRouting") {
        spec.absorb(traffic_routing(routing, problems));
    }
    spec
}

/// Moves the keys of a `{type, spec}` that chooses objects up beside the step's other inputs.
fn lift_resource_choice(spec: &mut Node, key: &str) {
    if !spec.get(key).is_some_and(Node::is_map) {
        return;
    }
    let Some(mut choice) = spec.take(key) else { return };
    let is_whole_release = choice.take("type").is_some_and(|kind| kind.is("ReleaseName"));
    choice.lift("spec");
    choice.rename("resourceNames", "resources");
    choice.rename("deleteNamespace", "delete_namespaces");
    if is_whole_release && key == "deleteResources" {
        choice.set("select_delete_resources", choice.with_text("release"));
    }
    spec.absorb(choice);
}

fn traffic_routing(mut routing: Node, problems: &Problems) -> Node {
    routing.lift("spec");
    routing.rename("name", "resource_name");
    for route in routing.items_of("routes") {
        route.lift("route");
        for destination in route.items_of("destinations") {
            destination.lift("destination");
        }
        if let Some(rules) = route.take("rules") {
            refuse(&rules, "a route's `rules`", "write them under `matches`, in the provider's own form", problems);
        }
    }
    routing
}
