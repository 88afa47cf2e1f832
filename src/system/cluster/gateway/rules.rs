//! What a gateway refuses, and what it changes.

use http::Method;
use serde_json::{Value, json};

use crate::model::manifest::array;
use crate::system::cluster::Address;

/// The rules for one helm command. The default has none.
#[derive(Clone, Default, PartialEq)]
pub struct GatewayRules {
    pub confined: Option<Confined>,
    /// The workloads whose replicas are an autoscaler's, and which Helm would set back to the chart's.
    pub autoscaled: Vec<Address>,
    pub coming_kinds: Vec<ComingKind>,
}

/// A chart or values from a repository that is not trusted. Their `lookup` must not use all of belay's rights.
#[derive(Clone, PartialEq)]
pub struct Confined {
    pub connector: String,
    pub namespace: String,
}

/// A kind that the cluster does not serve yet. Helm renders against a cluster only if it knows every kind.
#[derive(Clone, PartialEq)]
pub struct ComingKind {
    pub group: String,
    pub version: String,
    pub kind: String,
}

impl ComingKind {
    fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }

    fn path(&self) -> String {
        format!("/{}/{}", if self.group.is_empty() { "api" } else { "apis" }, self.api_version())
    }
}

impl GatewayRules {
    /// Says why a request is refused, if it is.
    pub(super) fn refusal(&self, method: &Method, path: &str) -> Option<String> {
        let Confined { connector, namespace } = self.confined.as_ref()?;
        let only_reads = method == Method::GET;
        let segments: Vec<&str> = path.split('/').skip(1).collect();
        // `..`, or an escaped dot or slash, could lead out of the namespace.
        let may_climb = |segment: &&str| *segment == ".." || segment.to_lowercase().contains("%2");
        let is_allowed = match segments.as_slice() {
            all if all.iter().any(may_climb) => false,
            ["api", _, "namespaces", own, _, ..] | ["apis", _, _, "namespaces", own, _, ..] => own == namespace,
            ["api", _, "namespaces", own] => only_reads && own == namespace,
            ["version"] | ["openapi", ..] | ["api"] | ["api", _] | ["apis"] | ["apis", _] | ["apis", _, _] => {
                only_reads
            }
            _ => false,
        };
        if is_allowed {
            return None;
        }
        Some(format!(
            "the files of the connector `{connector}` may look only in the namespace `{namespace}`, and not at {path}; \
             to allow that, give the connector `trusted: true`"
        ))
    }

    /// Tells whether a path is one of the lists of discovery that would have a coming kind.
    pub(super) fn adds_kinds_to(&self, path: &str) -> bool {
        self.coming_kinds.iter().any(|coming| path == "/api" || path == "/apis" || path == coming.path())
    }

    /// Adds the coming kinds to what the cluster has answered at such a path.
    pub(super) fn with_coming_kinds(&self, path: &str, mut served: Value) -> Value {
        for coming in &self.coming_kinds {
            if path == "/apis" && !coming.group.is_empty() {
                add_version(&mut served, coming);
            } else if path == coming.path() {
                let mut resources = array(&served["resources"]).to_vec();
                let name = format!("{}s", coming.kind.to_lowercase());
                resources.push(json!({"name": name, "kind": coming.kind, "namespaced": true, "verbs": ["get"]}));
                served = json!({
                    "apiVersion": "v1",
                    "kind": "APIResourceList",
                    "groupVersion": coming.api_version(),
                    "resources": resources,
                });
            }
        }
        served
    }
}

fn add_version(list: &mut Value, coming: &ComingKind) {
    let Some(groups) = list.get_mut("groups").and_then(Value::as_array_mut) else { return };
    let version = json!({"groupVersion": coming.api_version(), "version": coming.version});
    let Some(group) = groups.iter_mut().find(|group| group["name"] == coming.group) else {
        groups.push(json!({"name": coming.group, "versions": [version], "preferredVersion": version}));
        return;
    };
    if let Some(versions) = group["versions"].as_array_mut()
        && !versions.contains(&version)
    {
        versions.push(version);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_confined_chart_reaches_only_discovery_and_its_own_namespace() {
        let confined = Confined { connector: "team".to_owned(), namespace: "own".to_owned() };
        let rules = GatewayRules { confined: Some(confined), ..GatewayRules::default() };
        let allowed = [
            "/version",
            "/apis/apps/v1",
            "/openapi/v3/apis/apps/v1",
            "/api/v1/namespaces/own",
            "/api/v1/namespaces/own/secrets/db",
            "/apis/apps/v1/namespaces/own/deployments",
        ];
        for path in allowed {
            assert_eq!(rules.refusal(&Method::GET, path), None, "{path}");
        }
        let refused = [
            "/api/v1/secrets",
            "/api/v1/nodes/a",
            "/api/v1/namespaces",
            "/api/v1/namespaces/other/secrets/db",
            "/api/v1/namespaces/own/../other/secrets/db",
            "/api/v1/namespaces/own/%2E%2E/other/secrets/db",
            "/apis/rbac.authorization.k8s.io/v1/clusterroles",
            "/logs",
        ];
        for path in refused {
            assert!(rules.refusal(&Method::GET, path).is_some(), "{path}");
        }
        assert!(rules.refusal(&Method::POST, "/api/v1/namespaces/own").is_some());
    }
}
