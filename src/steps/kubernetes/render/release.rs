//! Identifies a Helm release, and the objects that belong to it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::manifest::{Object, put};

/// A release, as Helm identifies it within a cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HelmRelease {
    pub namespace: String,
    pub name: String,
}

impl HelmRelease {
    /// The made-up kind that tells a claim on a release from a claim on an object.
    pub const KIND: &str = "Helm release";
    const NAME_ANNOTATION: &str = "meta.helm.sh/release-name";
    const NAMESPACE_ANNOTATION: &str = "meta.helm.sh/release-namespace";

    /// Returns the release that a live object belongs to, going by its annotations.
    pub fn owning(object: &Value) -> Option<Self> {
        let annotation = |name| Some(object["metadata"]["annotations"][name].as_str()?.to_owned());
        Some(Self { namespace: annotation(Self::NAMESPACE_ANNOTATION)?, name: annotation(Self::NAME_ANNOTATION)? })
    }

    /// Adds what Helm adds to each object of a release.
    pub fn mark(&self, object: &mut Object) {
        object.annotate(Self::NAME_ANNOTATION, &self.name);
        object.annotate(Self::NAMESPACE_ANNOTATION, &self.namespace);
        put(&mut object.body, &["metadata", "labels", "app.kubernetes.io/managed-by"], "Helm".into());
    }
}
