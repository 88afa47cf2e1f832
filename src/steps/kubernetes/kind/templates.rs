//! The names that `uses` has for Kubernetes and Helm steps, and what `belay templates` says of each.

use super::inputs::{self, FAIL_FAST, Shape, taken_by};
use super::{KubernetesStep, Operation};
use crate::model::entities::{Action, BuiltInTemplate, Fields, Item, Part, TemplateInput};
use crate::model::step_kind::AnyStepKind;

/// A template's names, and the operation of each step that it gives. Most give one.
struct Strategy(&'static str, &'static [Operation]);

static STRATEGIES: &[Strategy] = &[
    Strategy("k8sRollingDeployStep k8sRollingDeployStrategy kubernetes-rolling-deploy", &[Operation::Rolling]),
    Strategy("k8sRollingRollbackStep kubernetes-rollback kubernetes-rolling-rollback", &[Operation::Restore]),
    Strategy("k8sCanaryDeployStep kubernetes-canary-deploy", &[Operation::Canary]),
    Strategy("k8sCanaryDeleteStep kubernetes-canary-delete helmCanaryDeleteStep", &[Operation::CanaryDelete]),
    Strategy("k8sCanaryDeployStrategy", &[Operation::Canary, Operation::CanaryDelete, Operation::Rolling]),
    Strategy("k8sBlueGreenDeployStep kubernetes-blue-green-deploy", &[Operation::BlueGreen]),
    Strategy(
        "k8sBlueGreenSwapServicesSelectorsStep kubernetes-blue-green-swap helmBlueGreenSwapStep",
        &[Operation::Swap],
    ),
    Strategy("k8sBlueGreenStageScaleDownStep kubernetes-blue-green-scale-down", &[Operation::ScaleDown]),
    Strategy("k8sBlueGreenDeployStrategy", &[Operation::BlueGreen, Operation::Swap]),
    Strategy("k8sApplyStep kubernetes-apply", &[Operation::Apply]),
    Strategy("k8sDeleteStep kubernetes-delete", &[Operation::Delete]),
    Strategy("k8sScaleStep kubernetes-scale", &[Operation::Scale]),
    Strategy("k8sPatchStep kubernetes-patch", &[Operation::Patch]),
    Strategy("k8sDiffStep", &[Operation::Diff]),
    Strategy("k8sDryRunStep", &[Operation::DryRun]),
    Strategy("k8sRolloutStep", &[Operation::Rollout]),
    Strategy("k8sSteadyStateCheckStep", &[Operation::SteadyState]),
    Strategy("k8sTrafficRoutingStep k8s-traffic-shift-route-update", &[Operation::Traffic]),
    Strategy("manifest-download manifest-bake", &[Operation::Render]),
    Strategy("helmBasicDeployStep helmDeployBasicStep helmDeployBasicStrategy helm-deploy", &[Operation::HelmDeploy]),
    Strategy("helmRollbackStep helm-rollback", &[Operation::Restore]),
    Strategy("helmCanaryDeployStep helmDeployCanaryStep", &[Operation::HelmCanary]),
    Strategy("helmDeployCanaryStrategy", &[Operation::HelmCanary, Operation::CanaryDelete, Operation::HelmDeploy]),
    Strategy("helmBlueGreenDeployStep helmDeployBluegreenStep", &[Operation::HelmBlueGreen]),
    Strategy("helmDeployBluegreenStrategy", &[Operation::HelmBlueGreen, Operation::Swap]),
    Strategy("helmDeleteStep", &[Operation::HelmDelete]),
];

pub(super) fn all() -> Vec<&'static dyn BuiltInTemplate> {
    STRATEGIES.iter().map(|strategy| strategy as &dyn BuiltInTemplate).collect()
}

impl BuiltInTemplate for Strategy {
    fn names(&self) -> &'static str {
        self.0
    }

    fn description(&self) -> String {
        let purposes: Vec<&str> = self.1.iter().copied().map(purpose).collect();
        let text = purposes.join(", then ");
        text[..1].to_uppercase() + &text[1..]
    }

    fn inputs(&self) -> Vec<TemplateInput> {
        let mut inputs: Vec<TemplateInput> = Vec::new();
        for (spellings, shape) in self.1.iter().copied().flat_map(taken_by) {
            if inputs.iter().all(|known| known.name != spellings[0]) {
                inputs.push(parameter(spellings, *shape));
            }
        }
        inputs
    }

    fn read<'a>(&self, uses: Item<'a>, with: Option<Item<'a>>, step: &mut Fields<'a>) -> Option<Vec<Part>> {
        let mut steps: Vec<KubernetesStep> = self.1.iter().copied().map(KubernetesStep::new).collect();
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

fn require_inputs(step: &KubernetesStep, item: Item) {
    let needs: &[&[&str]] = match step.uses {
        Operation::Scale => &[&["workload"], &["instances"]],
        Operation::Patch => &[&["workload"], &["content", "files"]],
        Operation::Rollout => &[&["command"]],
        Operation::Delete => &[&["resources", "manifests", "release", "select_delete_resources"]],
        Operation::Traffic => &[&["routes", "destinations"]],
        _ => &[],
    };
    for choices in needs.iter().filter(|choices| {
        !choices.iter().any(|name| !step.input(name).is_empty() || step.documents.contains_key(*name))
    }) {
        item.invalid::<()>(format!("this step needs `{}`", choices.join("` or `")), "add it under `with`");
    }
}

fn parameter(spellings: &[&str], shape: Shape) -> TemplateInput {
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
    let mut parameter = TemplateInput {
        name: spellings[0].to_owned(),
        aliases,
        kind: kind.to_owned(),
        choices,
        ..TemplateInput::default()
    };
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
