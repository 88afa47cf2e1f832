//! Steps.

use super::{common, members, refuse, variables};
use crate::base::yaml::Node;
use crate::model::entities::Problems;
use crate::model::entities::read::item::same_key;

/// Each v0 type, and the library's name for it.
const LIBRARY: [(&str, &str); 25] = [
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

pub fn step(node: &mut Node, problems: &Problems) {
    node.lift("step");
    node.lift("stepGroup");
    if let Some(steps) = node.take("steps") {
        node.set("group", steps.under("steps"));
    }
    members(node, "steps").iter_mut().for_each(|inner| step(inner, problems));
    common(node, step);
    if node.has(&["group", "parallel"]) {
        group(node, problems);
    }
    let Some(kind) = node.take("type") else {
        return v1_script(node);
    };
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
        _ if let Some((_, uses)) = LIBRARY.iter().find(|(known, _)| same_key(known, name)) => {
            let with = inputs(uses, spec, problems);
            ("template", Node::map([("uses", Some(kind.saying(*uses))), ("with", Some(with))], &kind.at))
        }
        _ => {
            refuse(&kind, &format!("`{name}` steps"), "do this in a `run` step", problems);
            ("run", kind.saying("true"))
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

fn lift_container_keys(owner: &mut Node) {
    let Some(container) = owner.get_mut("container") else { return };
    variables(container);
    let user = container.get("user").and_then(Node::text).map(str::to_owned);
    if let Some(user) = user
        && let Some(group) = container.take("group")
    {
        container.set("user", group.saying(format!("{user}:{}", group.text().unwrap_or_default())));
    }
    let Some(mut env) = container.take("env") else { return };
    // The step's own variables are the stronger.
    if let Some(own) = owner.take("env") {
        if !own.is_map() || !env.is_map() {
            env = own;
        } else {
            for pair in own.pairs() {
                env.set(&pair.key, pair.value.clone());
            }
        }
    }
    owner.set("env", env);
}

/// A group's inputs have fixed values, and so are its variables.
fn group(node: &mut Node, problems: &Problems) {
    node.discard(&["sharedPaths", "platform"]);
    for key in ["stepGroupInfra", "runtime"] {
        node.take(key)
            .inspect(|place| refuse(place, "a runtime on a group of steps", "put `runtime` on its stage", problems));
    }
    for mut values in ["inputs", "variables"].map(|key| node.take(key)).into_iter().flatten() {
        for pair in values.pairs_mut() {
            let value = pair.value.take("value").or_else(|| pair.value.take("default"));
            node.entry("env")
                .set(&pair.key, value.unwrap_or_else(|| pair.value.saying(pair.value.text().unwrap_or_default())));
        }
    }
}

fn script(mut spec: Node, problems: &Problems) -> Node {
    let host =
        spec.take("executionTarget").filter(|target| target.text_at(&["host"]).is_some_and(|host| !host.is_empty()));
    if let Some(remote) = spec.take("onDelegate").map_or(host, |flag| flag.is("false").then_some(flag)) {
        refuse(&remote, "running a script on another host", "call `ssh` from the script", problems);
    }
    if let Some(image) = spec.take("image") {
        let keys =
            ["connectorRef", "imagePullPolicy", "privileged", "runAsUser", "resources", "entrypoint", "portBindings"];
        let mut container = Node::map(keys.map(|key| (key, spec.take(key))), &image.at);
        container.set("image", image);
        spec.set("container", container);
    }
    spec.discard(&["includeInfraSelectors"]);
    ["command", "run"].into_iter().for_each(|key| spec.rename(key, "script"));
    ["environmentVariables", "envVariables", "envs"].into_iter().for_each(|key| spec.rename(key, "env"));
    variables(&mut spec);
    if let Some(mut source) = spec.take("source").and_then(|mut source| source.take("spec")) {
        // A file of Harness's own store is taken to have the same path in the repository.
        let file = source
            .take("file")
            .map(|file| file.saying(format!(". './{}'", super::service::local(&file).replace('\'', ""))));
        spec.set("script", source.take("script").or(file));
    }
    spec.rename("outputVariables", "output");
    for output in spec.items_of("output") {
        let is_secret = output.take("type").is_some_and(|kind| kind.is("secret"));
        if let Some(variable) = output.take("value") {
            output.rename("name", "alias");
            output.set("name", variable);
        }
        output.set("mask", is_secret.then(|| output.saying("true")));
    }
    spec
}

/// belay's health sources are the service's own, as with Harness's default monitored service.
fn verification(mut spec: Node, problems: &Problems) -> Node {
    spec.lift("spec");
    spec.discard(&["isMultiServicesOrEnvs"]);
    let other =
        spec.take("monitoredService").and_then(|mut service| service.take("type")).filter(|kind| !kind.is("Default"));
    if let Some(kind) = other {
        let message = "belay has no monitored services, and reads the service's own `health_sources`".to_owned();
        super::warn(&kind, message, "write `type: Default` to silence this warning", problems);
    }
    spec.rename("type", "mode");
    if let Some(mode) = spec.get_mut("mode").filter(|mode| mode.is("SimpleVerification")) {
        *mode = mode.saying("threshold");
    }
    spec
}

fn custom_approval(mut spec: Node, problems: &Problems) -> Node {
    let keys = ["scriptTimeout", "retryInterval", "approvalCriteria", "rejectionCriteria"];
    let mut with = Node::map(keys.map(|key| (key, spec.take(key))), &spec.at);
    let uses = spec.saying("custom");
    with.set("run", script(spec, problems));
    let mut approval = with.under("with");
    approval.set("uses", uses);
    approval
}

fn inputs(uses: &str, mut spec: Node, problems: &Problems) -> Node {
    if let Some(mut size) = spec.take("instanceSelection") {
        spec.set("unit", size.take("type"));
        size.lift("spec");
        spec.set("instances", size.take("count").or_else(|| size.take("percentage")));
    }
    for key in ["deleteResources", "resources"] {
        let Some(mut chosen) = spec.get(key).is_some_and(Node::is_map).then(|| spec.take(key)).flatten() else {
            continue;
        };
        let is_release = chosen.take("type").is_some_and(|kind| kind.is("ReleaseName"));
        chosen.lift("spec");
        chosen.rename("resourceNames", "resources");
        chosen.rename("deleteNamespace", "delete_namespaces");
        chosen.set("select_delete_resources", (is_release && key != "resources").then(|| chosen.saying("release")));
        spec.absorb(chosen);
    }
    // These start at the folder of the service's manifests.
    for key in ["filePaths", "manifestPaths"] {
        for path in spec.items_of(key) {
            *path = path.saying(format!("${{{{ service.manifestFolder }}}}/{}", super::service::local(path)));
        }
    }
    for (key, what) in [("overrides", "a step's own overrides"), ("manifestSource", "a step's own store")] {
        spec.take(key).inspect(|value| refuse(value, what, "name the files under `manifests` and `values`", problems));
    }
    spec.rename("mergeStrategy", "strategy");
    let content = spec.take_at(&["source", "spec", "content"]);
    spec.set("content", content);
    spec.rename("environmentVariables", "env_vars");
    if uses == "k8sTrafficRoutingStep" {
        let kind = spec.take("type").map(|kind| kind.saying(if kind.is("inherit") { "update" } else { "new" }));
        spec.set("config_type", kind);
    }
    let routing = spec.take("trafficRouting").map(|routing| routes(routing, problems));
    spec.absorb(routing);
    spec
}

fn routes(mut routing: Node, problems: &Problems) -> Node {
    routing.lift("spec");
    routing.rename("name", "resource_name");
    for route in routing.items_of("routes") {
        route.lift("route");
        route.items_of("destinations").iter_mut().for_each(|destination| destination.lift("destination"));
        let hint = "write them under `matches`, in the provider's own form";
        route.take("rules").inspect(|rules| refuse(rules, "a route's `rules`", hint, problems));
    }
    routing
}
