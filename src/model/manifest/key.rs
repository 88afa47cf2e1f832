//! What identifies an object, and what its kind implies.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text;

const KINDS_WITH_DATA: [&str; 4] =
    ["Namespace", "PersistentVolumeClaim", "PersistentVolume", "CustomResourceDefinition"];

/// Within the last wave, these kinds are applied first, and in this order.
const APPLY_ORDER: [&str; 17] = [
    "ResourceQuota",
    "LimitRange",
    "ServiceAccount",
    "Role",
    "ClusterRoleBinding",
    "RoleBinding",
    "ConfigMap",
    "Secret",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Service",
    "Pod",
    "Job",
    "CronJob",
    "DaemonSet",
    "Deployment",
    "StatefulSet",
];

/// An object's identity, which is the same in every version of its API.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    /// Empty for an object that belongs to the whole cluster.
    pub namespace: String,
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl Key {
    pub fn of(body: &Value) -> Self {
        Self {
            namespace: text(&body["metadata"]["namespace"]).to_owned(),
            group: text(&body["apiVersion"]).rsplit_once('/').map_or("", |(group, _)| group).to_owned(),
            kind: text(&body["kind"]).to_owned(),
            name: text(&body["metadata"]["name"]).to_owned(),
        }
    }

    /// Tells whether the object is of one of Kubernetes' own kinds. Knative's Service, for example, is no `Service`.
    pub fn is(&self, kind: &str) -> bool {
        self.kind == kind && self.is_built_in()
    }

    /// Tells whether the kind is defined by Kubernetes itself, as far as its group says.
    pub fn is_built_in(&self) -> bool {
        !self.group.contains('.') || self.group.ends_with(".k8s.io")
    }

    /// Tells whether deleting the object would delete data, or other objects, with it.
    pub fn holds_data(&self) -> bool {
        KINDS_WITH_DATA.iter().any(|kind| self.is(kind))
    }

    /// Returns the object's wave, and its place in that wave. Each wave is established before the next begins.
    pub fn order(&self) -> (u8, usize) {
        match self.kind.as_str() {
            "CustomResourceDefinition" | "Namespace" | "ClusterRole" => (0, 0),
            kind if kind.ends_with("Class") => (1, 0),
            // A webhook that came before its server would refuse the server too.
            kind if kind.ends_with("WebhookConfiguration") => (2, usize::MAX),
            _ => (2, APPLY_ORDER.iter().position(|kind| self.is(kind)).unwrap_or(usize::MAX - 1)),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}
