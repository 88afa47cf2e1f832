//! The names that `uses` has for Kubernetes and Helm steps, and what `belay templates` says of each.

use super::inputs::{self, FAIL_FAST, Input, Shape, taken_by};
use super::{KubernetesStep, Operation};
use crate::model::entities::{Action, BuiltInTemplate, Fields, Item, Part, TemplateInput};
use crate::model::step_kind::AnyStepKind;

struct KubernetesTemplate {
    /// The name and then the aliases, with spaces between.
    names: &'static str,
    /// One for each step that the template gives. Only a strategy has several.
    operations: &'static [Operation],
}

const fn template(names: &'static str, operations: &'static [Operation]) -> KubernetesTemplate {
    KubernetesTemplate { names, operations }
}

static TEMPLATES: &[KubernetesTemplate] = &[
    template("k8sRollingDeployStep k8sRollingDeployStrategy kubernetes-rolling-deploy", &[Operation::Rolling]),
    template("k8sRollingRollbackStep kubernetes-rollback kubernetes-rolling-rollback", &[Operation::Restore]),
    template("k8sCanaryDeployStep kubernetes-canary-deploy", &[Operation::Canary]),
    template("k8sCanaryDeleteStep kubernetes-canary-delete helmCanaryDeleteStep", &[Operation::CanaryDelete]),
    template("k8sCanaryDeployStrategy", &[Operation::Canary, Operation::CanaryDelete, Operation::Rolling]),
    template("k8sBlueGreenDeployStep kubernetes-blue-green-deploy", &[Operation::BlueGreen]),
    template(
        "k8sBlueGreenSwapServicesSelectorsStep kubernetes-blue-green-swap helmBlueGreenSwapStep",
        &[Operation::Swap],
    ),
    template("k8sBlueGreenStageScaleDownStep kubernetes-blue-green-scale-down", &[Operation::ScaleDown]),
    template("k8sBlueGreenDeployStrategy", &[Operation::BlueGreen, Operation::Swap]),
    template("k8sApplyStep kubernetes-apply", &[Operation::Apply]),
    template("k8sDeleteStep kubernetes-delete", &[Operation::Delete]),
    template("k8sScaleStep kubernetes-scale", &[Operation::Scale]),
    template("k8sPatchStep kubernetes-patch", &[Operation::Patch]),
    template("k8sDiffStep", &[Operation::Diff]),
    template("k8sDryRunStep", &[Operation::DryRun]),
    template("k8sRolloutStep", &[Operation::Rollout]),
    template("k8sSteadyStateCheckStep", &[Operation::SteadyState]),
    template("k8sTrafficRoutingStep k8s-traffic-shift-route-update", &[Operation::Traffic]),
    template("manifest-download manifest-bake", &[Operation::Render]),
    template("helmBasicDeployStep helmDeployBasicStep helmDeployBasicStrategy helm-deploy", &[Operation::HelmDeploy]),
    template("helmRollbackStep helm-rollback", &[Operation::Restore]),
    template("helmCanaryDeployStep helmDeployCanaryStep", &[Operation::HelmCanary]),
    template("helmDeployCanaryStrategy", &[Operation::HelmCanary, Operation::CanaryDelete, Operation::HelmDeploy]),
    template("helmBlueGreenDeployStep helmDeployBluegreenStep", &[Operation::HelmBlueGreen]),
    template("helmDeployBluegreenStrategy", &[Operation::HelmBlueGreen, Operation::Swap]),
    template("helmDeleteStep", &[Operation::HelmDelete]),
];

pub(super) fn all() -> Vec<&'static dyn BuiltInTemplate> {
    TEMPLATES.iter().map(|template| template as &dyn BuiltInTemplate).collect()
}

impl BuiltInTemplate for KubernetesTemplate {
    fn names(&self) -> &'static str {
        self.names
    }

    fn description(&self) -> String {
        let purposes: Vec<&str> = self.operations.iter().copied().map(purpose).collect();
        let text = purposes.join(", then ");
        text[..1].to_uppercase() + &text[1..]
    }

    fn inputs(&self) -> Vec<TemplateInput> {
        let mut inputs: Vec<TemplateInput> = Vec::new();
        for input in self.operations.iter().copied().flat_map(taken_by) {
            if inputs.iter().all(|known| known.name != input.name()) {
                inputs.push(describe(input));
            }
        }
        inputs
    }

    fn read<'a>(&self, uses: Item<'a>, with: Option<Item<'a>>, step: &mut Fields<'a>) -> Option<Vec<Part>> {
        let mut steps: Vec<KubernetesStep> = self.operations.iter().copied().map(KubernetesStep::new).collect();
        if let Some(with) = with {
            with.fields("this step's `with`", |fields| {
                inputs::read(fields, &mut steps);
                Some(())
            });
        }
        if let Some(item) = step.get(FAIL_FAST) {
            inputs::read_fail_fast(item, &mut steps);
        }
        let mut parts = Vec::new();
        for step in steps {
            require_inputs(&step, with.unwrap_or(uses));
            parts.push(Part { suffix: suffix(step.uses), action: Action::Execute(AnyStepKind::new(step)) });
        }
        Some(parts)
    }
}

/// Returns what a later step of a strategy adds to the strategy's id.
fn suffix(operation: Operation) -> &'static str {
    match operation {
        Operation::CanaryDelete => "-delete",
        Operation::Swap => "-swap",
        _ => "-rollout",
    }
}

/// Reports the inputs that a step cannot do without.
fn require_inputs(step: &KubernetesStep, item: Item) {
    // The step needs at least one input of each list.
    let requirements: &[&[&str]] = match step.uses {
        Operation::Scale => &[&["workload"], &["instances"]],
        Operation::Patch => &[&["workload"], &["content", "files"]],
        Operation::Rollout => &[&["command"]],
        Operation::Delete => &[&["resources", "manifests", "release", "select_delete_resources"]],
        Operation::Traffic => &[&["routes", "destinations"]],
        _ => &[],
    };
    let is_given = |name: &&str| !step.input(name).is_empty() || step.documents.contains_key(*name);
    for alternatives in requirements {
        if !alternatives.iter().any(is_given) {
            item.reject(format!("this step needs `{}`", alternatives.join("` or `")), "add it under `with`");
        }
    }
}

fn describe(input: &Input) -> TemplateInput {
    let kind = match input.shape {
        Shape::Flag | Shape::FailFast => "boolean",
        Shape::Count => "integer",
        Shape::Period => "duration",
        Shape::Word(_) | Shape::Text => "string",
        Shape::List | Shape::Arguments(_) => "array",
        Shape::Document => "object",
    };
    let mut described = TemplateInput {
        name: input.name().to_owned(),
        aliases: input.spellings[1..].iter().map(|alias| (*alias).to_owned()).collect(),
        kind: kind.to_owned(),
        ..TemplateInput::default()
    };
    match input.shape {
        Shape::Word(words) => described.choices = words.iter().map(|word| (*word).into()).collect(),
        Shape::FailFast => described.description = "or `{restarts: N}`".to_owned(),
        _ => {}
    }
    described
}

fn purpose(operation: Operation) -> &'static str {
    match operation {
        Operation::Deploy | Operation::Rolling => "applies the manifests",
        Operation::Canary | Operation::HelmCanary => "starts a canary",
        Operation::CanaryDelete => "deletes the canary",
        Operation::BlueGreen | Operation::HelmBlueGreen => "deploys the idle colour",
        Operation::Swap => "swaps the colours",
        Operation::ScaleDown => "scales the idle colour down",
        Operation::Restore => "restores an earlier release",
        Operation::Apply => "applies manifests beside what is there",
        Operation::Delete | Operation::Tidy | Operation::Remove => "deletes objects",
        Operation::Scale => "sets a workload's replicas",
        Operation::Patch => "patches an object",
        Operation::Rollout => "restarts, pauses or undoes a rollout",
        Operation::Traffic => "sets the weights of a route",
        Operation::HelmDeploy => "installs or upgrades the Helm release",
        Operation::HelmDelete => "uninstalls the Helm release",
        Operation::Render => "renders the manifests",
        Operation::Diff => "compares the manifests with the cluster",
        Operation::DryRun => "tries the manifests on the server",
        Operation::SteadyState => "waits for health",
    }
}
