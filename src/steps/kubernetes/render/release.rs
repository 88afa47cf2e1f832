//! Names a Helm release, and tells its objects.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::manifest::{Object, put};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HelmRelease {
    pub namespace: String,
    pub name: String,
}

impl HelmRelease {
    /// How a claim on a release is told from one on an object.
    pub const KIND: &str = "Helm release";
    const NAME: &str = "meta.helm.sh/release-name";
    const NAMESPACE: &str = "meta.helm.sh/release-namespace";

    pub fn owning(object: &Value) -> Option<Self> {
        let annotation = |name| Some(object["metadata"]["annotations"][name].as_str()?.to_owned());
        Some(Self { namespace: annotation(Self::NAMESPACE)?, name: annotation(Self::NAME)? })
    }

    /// Adds what Helm adds to each object of a release.
    pub fn mark(&self, object: &mut Object) {
        object.annotate(Self::NAME, &self.name);
        object.annotate(Self::NAMESPACE, &self.namespace);
        put(&mut object.body, &["metadata", "labels", "app.kubernetes.io/managed-by"], "Helm".into());
    }
}
