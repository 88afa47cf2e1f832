//! The stored form of a Kubernetes or Helm step. The rules in `model::format` hold here too.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{KubernetesStep, Operation};
use crate::base::expr::Template;
use crate::base::stored::stored_as;

#[derive(Serialize, Deserialize)]
#[serde(remote = "KubernetesStep")]
struct KubernetesStepFormat {
    #[serde(rename = "uses")]
    uses: Operation,
    #[serde(rename = "with")]
    with: BTreeMap<String, Vec<Template>>,
    #[serde(rename = "documents")]
    documents: BTreeMap<String, String>,
}
stored_as!(KubernetesStep, KubernetesStepFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Operation")]
enum OperationFormat {
    #[serde(rename = "deploy")]
    Deploy,
    #[serde(rename = "rolling")]
    Rolling,
    #[serde(rename = "canary")]
    Canary,
    #[serde(rename = "canary-delete")]
    CanaryDelete,
    #[serde(rename = "blue-green")]
    BlueGreen,
    #[serde(rename = "swap")]
    Swap,
    #[serde(rename = "scale-down")]
    ScaleDown,
    #[serde(rename = "restore")]
    Restore,
    #[serde(rename = "apply")]
    Apply,
    #[serde(rename = "delete")]
    Delete,
    #[serde(rename = "scale")]
    Scale,
    #[serde(rename = "patch")]
    Patch,
    #[serde(rename = "rollout")]
    Rollout,
    #[serde(rename = "traffic")]
    Traffic,
    #[serde(rename = "helm-deploy")]
    HelmDeploy,
    #[serde(rename = "helm-canary")]
    HelmCanary,
    #[serde(rename = "helm-blue-green")]
    HelmBlueGreen,
    #[serde(rename = "helm-delete")]
    HelmDelete,
    #[serde(rename = "render")]
    Render,
    #[serde(rename = "diff")]
    Diff,
    #[serde(rename = "dry-run")]
    DryRun,
    #[serde(rename = "steady-state")]
    SteadyState,
    #[serde(rename = "tidy")]
    Tidy,
    #[serde(rename = "remove")]
    Remove,
}
stored_as!(Operation, OperationFormat);

#[cfg(test)]
mod tests {
    use super::*;

    /// No file can name these operations, so the specs that `model::format` pins lack them.
    #[test]
    fn upkeep_operations_keep_their_words() {
        assert_eq!(serde_json::to_string(&[Operation::Tidy, Operation::Remove]).unwrap(), r#"["tidy","remove"]"#);
    }
}
