//! Built-in steps: Kubernetes and Helm, under each of their names.

mod describe;
mod inputs;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use describe::{Description, Parameter, library};
pub use inputs::FAIL_FAST;
pub(super) use inputs::upgrade_flags;

use super::fields::Fields;
use super::item::{Item, same_key};
use super::{Action, http, steps, waits};
use super::{email, verify};
use crate::base::expr::Template;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuiltIn {
    pub uses: Operation,
    /// By each input's first spelling. For a document, these are the expressions in it.
    pub with: BTreeMap<String, Vec<Template>>,
    /// Inputs that are YAML or JSON, such as a patch.
    pub documents: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    /// For a stage without steps: `HelmDeploy` or `Rolling`, whichever suits the service.
    Deploy,
    Rolling,
    Canary,
    CanaryDelete,
    BlueGreen,
    Swap,
    ScaleDown,
    Restore,
    Apply,
    Delete,
    Scale,
    Patch,
    Rollout,
    Traffic,
    HelmDeploy,
    HelmCanary,
    HelmBlueGreen,
    HelmDelete,
    Render,
    Diff,
    DryRun,
    SteadyState,
    /// The last two are belay's own, and have no spelling.
    Tidy,
    Remove,
}

impl Operation {
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Render | Self::Diff | Self::DryRun | Self::SteadyState)
    }

    /// Tells whether it deploys all of the service's manifests.
    pub fn deploys_all(self) -> bool {
        matches!(self, Self::Deploy | Self::Rolling | Self::BlueGreen | Self::HelmDeploy | Self::HelmBlueGreen)
    }

    pub fn is_canary(self) -> bool {
        matches!(self, Self::Canary | Self::HelmCanary)
    }

    /// Tells whether what it applies is to stay.
    pub fn applies(self) -> bool {
        self.deploys_all() || self == Self::Apply
    }

    pub fn renders(self) -> bool {
        self.deploys_all() || self.is_canary() || matches!(self, Self::Apply | Self::Render | Self::Diff | Self::DryRun)
    }
}

impl BuiltIn {
    pub fn new(uses: Operation) -> Self {
        Self { uses, with: BTreeMap::new(), documents: BTreeMap::new() }
    }

    pub fn input(&self, name: &str) -> &[Template] {
        self.with.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn routes(&self) -> bool {
        ["routes", "destinations"].iter().any(|name| self.documents.contains_key(*name))
    }

    /// Lists the files and folders that it names.
    pub fn paths(&self) -> impl Iterator<Item = &Template> {
        ["manifests", "values", "files"].into_iter().flat_map(|name| self.input(name))
    }
}

/// A strategy is several steps. Case, `-` and `_` do not matter in a name.
const NAMES: &[(&str, &[Operation])] = {
    use Operation::*;
    &[
        ("k8sRollingDeployStep k8sRollingDeployStrategy kubernetes-rolling-deploy", &[Rolling]),
        ("k8sRollingRollbackStep kubernetes-rollback kubernetes-rolling-rollback", &[Restore]),
        ("k8sCanaryDeployStep kubernetes-canary-deploy", &[Canary]),
        ("k8sCanaryDeleteStep kubernetes-canary-delete helmCanaryDeleteStep", &[CanaryDelete]),
        ("k8sCanaryDeployStrategy", &[Canary, CanaryDelete, Rolling]),
        ("k8sBlueGreenDeployStep kubernetes-blue-green-deploy", &[BlueGreen]),
        ("k8sBlueGreenSwapServicesSelectorsStep kubernetes-blue-green-swap helmBlueGreenSwapStep", &[Swap]),
        ("k8sBlueGreenStageScaleDownStep kubernetes-blue-green-scale-down", &[ScaleDown]),
        ("k8sBlueGreenDeployStrategy", &[BlueGreen, Swap]),
        ("k8sApplyStep kubernetes-apply", &[Apply]),
        ("k8sDeleteStep kubernetes-delete", &[Delete]),
        ("k8sScaleStep kubernetes-scale", &[Scale]),
        ("k8sPatchStep kubernetes-patch", &[Patch]),
        ("k8sDiffStep", &[Diff]),
        ("k8sDryRunStep", &[DryRun]),
        ("k8sRolloutStep", &[Rollout]),
        ("k8sSteadyStateCheckStep", &[SteadyState]),
        ("k8sTrafficRoutingStep k8s-traffic-shift-route-update", &[Traffic]),
        ("manifest-download manifest-bake", &[Render]),
        ("helmBasicDeployStep helmDeployBasicStep helmDeployBasicStrategy helm-deploy", &[HelmDeploy]),
        ("helmRollbackStep helm-rollback", &[Restore]),
        ("helmCanaryDeployStep helmDeployCanaryStep", &[HelmCanary]),
        ("helmDeployCanaryStrategy", &[HelmCanary, CanaryDelete, HelmDeploy]),
        ("helmBlueGreenDeployStep helmDeployBluegreenStep", &[HelmBlueGreen]),
        ("helmDeployBluegreenStrategy", &[HelmBlueGreen, Swap]),
        ("helmDeleteStep", &[HelmDelete]),
    ]
};

/// The steps of the library that are not about a cluster.
const OTHERS: [(&str, &str); 5] = [
    ("httpStep http", "Sends a request, and checks the answer"),
    ("wait waitStep", "Waits for a time"),
    ("policy", "Asks a policy set"),
    ("verify aiVerifyStep", "Watches a release's health for a time"),
    ("email", "Sends an e-mail"),
];

/// The keys that may hold `uses` and `with`.
pub(super) const KEYS: [&str; 11] =
    ["template", "action", "deploy", "uses", "build", "test", "agent", "iacm", "sto", "chaos", "idp"];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    NAMES.iter().map(|(names, _)| names).chain(OTHERS.iter().map(|(names, _)| names)).flat_map(|names| names.split(' '))
}

/// Reads the built-in step in a map that has one of [`KEYS`]. A strategy gives several.
pub(super) fn read(fields: &mut Fields) -> Option<Vec<Action>> {
    let beside = fields.get("with");
    let body = fields.any(&KEYS).or_else(|| fields.require("uses"))?;
    let (uses, with) = match body.is_map() {
        true => body.fields("a use of a template", |fields| {
            let with = fields.get("with");
            if let (Some(_), Some(second)) = (with, beside) {
                second.invalid::<()>("this step has `with` twice", "keep the one beside `uses`");
            }
            Some((fields.require("uses")?, with.or(beside)))
        })?,
        false => (body, beside),
    };
    let written = uses.text()?;
    let name = super::unscoped(written.split('@').next().unwrap_or(written));
    let is_called = |names: &str| names.split(' ').any(|known| same_key(known, name));
    let Some((_, operations)) = NAMES.iter().find(|(names, _)| is_called(names)) else {
        let readers = [http::read, waits::wait, steps::read_policy, verify::read, email::read];
        let read = readers[OTHERS.iter().position(|(names, _)| is_called(names))?];
        let with = with.or(is_called(OTHERS[3].0).then(|| uses.nothing()));
        return with
            .or_else(|| uses.invalid("this step needs `with`", "`belay templates` says what it takes"))
            .and_then(read)
            .map(|one| vec![one]);
    };
    let mut parts: Vec<BuiltIn> = operations.iter().copied().map(BuiltIn::new).collect();
    if let Some(with) = with {
        with.fields("this step's `with`", |fields| {
            inputs::read(fields, &mut parts);
            Some(())
        });
    }
    if let Some(item) = fields.get(FAIL_FAST) {
        inputs::read_fail_fast(item, &mut parts);
    }
    parts.iter().for_each(|part| require_inputs(part, with.unwrap_or(uses)));
    Some(parts.into_iter().map(Action::BuiltIn).collect())
}

fn require_inputs(step: &BuiltIn, item: Item) {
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
