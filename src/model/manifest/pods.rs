//! Pod templates, and the configuration that they name.

use serde_json::Value;

use super::{CONFIG_HASH, Key, Object, entries, put, text};
use crate::base::snapshot::ObjectId;

/// Tells whether an object replaces its pods when its template changes.
pub fn rolls(key: &Key) -> bool {
    ["Deployment", "StatefulSet", "DaemonSet"].iter().any(|kind| key.is(kind))
}

/// Tells whether an object is a pod, or makes pods.
pub fn is_workload(key: &Key) -> bool {
    rolls(key) || ["Job", "CronJob", "Pod", "ReplicaSet"].iter().any(|kind| key.is(kind))
}

/// Tells whether a workload can be ready. A CronJob cannot, as it has no pods between its runs.
pub fn has_health(key: &Key) -> bool {
    is_workload(key) && !key.is("CronJob")
}

pub fn replicas(body: &Value) -> u64 {
    body["spec"]["replicas"].as_u64().unwrap_or(1)
}

/// Tells whether a Service's selector takes a workload's pods.
pub fn selects(service: &Value, workload: &Value) -> bool {
    let selector = &service["spec"]["selector"];
    let labels = &workload["spec"]["template"]["metadata"]["labels"];
    entries(selector).next().is_some()
        && entries(selector).all(|(key, value)| labels[key] == *value)
        && service["metadata"]["namespace"] == workload["metadata"]["namespace"]
}

/// Tells whether a HorizontalPodAutoscaler sets a workload's replicas.
pub fn scales(autoscaler: &Value, workload: &Key) -> bool {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    target["kind"] == workload.kind
        && target["name"] == workload.name
        && text(&autoscaler["metadata"]["namespace"]) == workload.namespace
}

/// Visits each name of a ConfigMap or Secret in a workload, with its kind.
pub fn visit_references(value: &mut Value, visit: &mut impl FnMut(&str, &mut Value)) {
    match value {
        Value::Array(items) => {
            for item in items {
                visit_references(item, visit);
            }
        }
        Value::Object(fields) => {
            for (key, inner) in fields {
                let kind = match key.as_str() {
                    "configMap" | "configMapRef" | "configMapKeyRef" => "ConfigMap",
                    "secret" | "secretRef" | "secretKeyRef" => "Secret",
                    _ => {
                        visit_references(inner, visit);
                        continue;
                    }
                };
                let field = if inner.get("secretName").is_some() { "secretName" } else { "name" };
                if let Some(name) = inner.get_mut(field) {
                    visit(kind, name);
                }
            }
        }
        _ => {}
    }
}

/// Picks the ConfigMaps and Secrets that a workload names.
pub fn configuration<'a>(workload: &Object, all: &'a [Object]) -> Vec<&'a Object> {
    let mut named = Vec::new();
    let mut spec = workload.body["spec"].clone();
    visit_references(&mut spec, &mut |kind, name| named.push((kind.to_owned(), name.clone())));
    let is_named = |object: &&Object| {
        object.body["metadata"]["namespace"] == workload.body["metadata"]["namespace"]
            && named.iter().any(|(kind, name)| name == object.name() && object.is(kind))
    };
    all.iter().filter(is_named).collect()
}

/// Puts a hash of each workload's configuration on its pods, so that a change to that alone rolls them.
pub fn hash_configuration(objects: &mut [Object]) {
    for index in 0..objects.len() {
        if rolls(&objects[index].key())
            && let Some(hash) = configuration_hash(&objects[index], objects)
        {
            let path = ["spec", "template", "metadata", "annotations", CONFIG_HASH];
            put(&mut objects[index].body, &path, hash.into());
        }
    }
}

/// Returns `None` for a workload that reads none of the objects.
fn configuration_hash(workload: &Object, all: &[Object]) -> Option<String> {
    let mut contents = Vec::new();
    for object in configuration(workload, all) {
        contents.push(format!("{} {} {}", object.key(), object.body["data"], object.body["binaryData"]));
    }
    if contents.is_empty() {
        return None;
    }
    contents.sort();
    let hash = ObjectId::sha256(contents.join("\n").as_bytes()).to_string();
    Some(hash[..16].to_owned())
}
