//! A second namespace, in which the user's own tool deploys what belay deploys in the first.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::needs_cluster::Cluster;
use crate::support::{Output, list};

const KINDS: &str = "deployments,statefulsets,daemonsets,jobs,cronjobs,services,ingresses,networkpolicies,configmaps,\
    secrets,serviceaccounts,roles,rolebindings,persistentvolumeclaims,poddisruptionbudgets,horizontalpodautoscalers";

/// The annotations that only belay writes. "Differences from kubectl" in docs/kubernetes.md lists each.
pub const BELAYS_ANNOTATIONS: [&str; 3] = ["belay/target", "belay/config-hash", "belay/secret-fields"];

/// The ends of the paths of fields that differ between any two namespaces, or that record how an object got there.
const INCIDENTAL: [&str; 11] = [
    "/metadata/uid",
    "/metadata/resourceVersion",
    "/metadata/generation",
    "/metadata/creationTimestamp",
    "/spec/clusterIP",
    "/spec/clusterIPs",
    "/nodePort",
    "/controller-uid",
    "/annotations/deployment.kubernetes.io/revision",
    "/annotations/deprecated.daemonset.template.generation",
    "/annotations/kubectl.kubernetes.io/last-applied-configuration",
];

/// An object's scalars, nulls and empty collections, by path.
type Fields = BTreeMap<String, Value>;

pub struct Reference<'a> {
    cluster: &'a Cluster,
    pub namespace: String,
    kinds: String,
    allowed: Vec<String>,
}

impl<'a> Reference<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        // Neither name is part of the other, so each can be replaced wherever it appears.
        let namespace = cluster.namespace.replace("test-", "like-");
        cluster.admin(&format!("kubectl create namespace {namespace}"));
        let allowed = BELAYS_ANNOTATIONS.iter().map(|name| format!("/annotations/{name}")).collect();
        Self { cluster, namespace, kinds: KINDS.to_owned(), allowed }
    }

    /// Compares one more kind, such as `widgets.example.test`.
    pub fn add_kind(&mut self, kind: &str) {
        self.kinds = format!("{},{kind}", self.kinds);
    }

    /// Allows a difference in the fields whose paths end so, such as `/labels/team`. The manual must list it.
    pub fn allow(&mut self, path: &str) {
        self.allowed.push(path.to_owned());
    }

    /// Runs a script in the repository, with kubectl and helm in the reference namespace.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let namespace = &self.namespace;
        let tools = format!(r#"kubectl() {{ command kubectl -n {namespace} "$@"; }}"#);
        self.cluster.admin(&format!("export NAMESPACE={namespace} HELM_NAMESPACE={namespace}; {tools}\n{script}"))
    }

    /// `when` names the step of the test, for the message.
    #[track_caller]
    pub fn assert_same(&self, when: &str) {
        let ours = self.objects_in(&self.cluster.namespace);
        let theirs = self.objects_in(&self.namespace);
        assert!(!theirs.is_empty(), "{when}: the reference namespace has nothing to compare with");
        let differences = differences(&ours, &theirs);
        assert!(differences.is_empty(), "{when}: belay and the reference differ:\n{}", differences.join("\n"));
    }

    fn objects_in(&self, namespace: &str) -> BTreeMap<String, Fields> {
        let listed = self
            .cluster
            .admin(&format!("command kubectl -n {namespace} get {} -l '!belay/summary' -o json", self.kinds));
        let listed: Value = serde_json::from_str(&listed.replace(namespace, "NAMESPACE")).unwrap();
        let mut objects = BTreeMap::new();
        for object in list(&listed["items"]) {
            let name = format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap());
            if is_deployed(&name, object) {
                let mut fields = Fields::new();
                self.flatten(object, "", &mut fields);
                objects.insert(name, fields);
            }
        }
        objects
    }

    fn flatten(&self, value: &Value, path: &str, fields: &mut Fields) {
        let mut skipped = INCIDENTAL.into_iter().chain(self.allowed.iter().map(String::as_str));
        if path == "/status" || skipped.any(|end| path.ends_with(end)) {
            return;
        }
        match value {
            Value::Object(entries) if !entries.is_empty() => {
                for (key, inner) in entries {
                    self.flatten(inner, &format!("{path}/{key}"), fields);
                }
            }
            Value::Array(items) if !items.is_empty() => {
                for (index, item) in items.iter().enumerate() {
                    self.flatten(item, &format!("{path}/{index}"), fields);
                }
            }
            // A pod template whose only metadata is skipped compares equal to one that has none.
            _ if path.ends_with("/template/metadata") => {}
            leaf => {
                fields.insert(path.to_owned(), leaf.clone());
            }
        }
    }
}

impl Drop for Reference<'_> {
    fn drop(&mut self) {
        let delete = format!("kubectl --kubeconfig admin delete namespace {} --wait=false", self.namespace);
        Output::of(self.cluster.command("sh").args(["-c", &delete]).current_dir(self.cluster.path("")));
    }
}

/// Leaves out what controllers make, what is on its way out, and Helm's history.
fn is_deployed(name: &str, object: &Value) -> bool {
    !["ServiceAccount/default", "ConfigMap/kube-root-ca.crt"].contains(&name)
        && object["metadata"]["ownerReferences"].is_null()
        && object["metadata"]["deletionTimestamp"].is_null()
        && object["type"] != "helm.sh/release.v1"
}

fn differences(ours: &BTreeMap<String, Fields>, theirs: &BTreeMap<String, Fields>) -> Vec<String> {
    let mut lines = Vec::new();
    for name in BTreeSet::from_iter(ours.keys().chain(theirs.keys())) {
        let (Some(our_fields), Some(their_fields)) = (ours.get(name), theirs.get(name)) else {
            let side = if ours.contains_key(name) { "belay" } else { "the reference" };
            lines.push(format!("only {side} has {name}"));
            continue;
        };
        for path in BTreeSet::from_iter(our_fields.keys().chain(their_fields.keys())) {
            let show = |fields: &Fields| fields.get(path).map_or("unset".to_owned(), Value::to_string);
            if our_fields.get(path) != their_fields.get(path) {
                lines.push(format!("{name} {path} is {}, not {}", show(our_fields), show(their_fields)));
            }
        }
    }
    lines
}
