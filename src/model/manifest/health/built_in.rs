//! The health of Kubernetes' own kinds.

use serde_json::Value;

use super::{Health, Trouble, condition, explain};
use crate::model::manifest::pods::{replicas, rolls};
use crate::model::manifest::{Key, fields, text};

pub(super) fn judge(object: &Value, replica_set: Option<&str>) -> Health {
    let key = Key::of(object);
    let status = &object["status"];
    if super::is_stale(status, object) || (rolls(&key) && super::observed_generation(status).is_none()) {
        return Health::unseen();
    }
    match key.kind.as_str() {
        "Deployment" => deployment(object, replica_set),
        "StatefulSet" => stateful_set(object),
        "DaemonSet" => daemon_set(object),
        "ReplicaSet" => counts(status, &["availableReplicas"], replicas(object)),
        "Job" => job(object),
        "Pod" => pod(object),
        "PersistentVolumeClaim" if status["phase"] != "Bound" => Health::waiting("it is not bound"),
        "CustomResourceDefinition" => definition(object),
        _ => Health::Ready,
    }
}

fn job(object: &Value) -> Health {
    if object["spec"]["suspend"] == true || condition(object, "Complete", "True").is_some() {
        return Health::Ready;
    }
    match condition(object, "Failed", "True").or(condition(object, "FailureTarget", "True")) {
        Some(failure) => Health::Failing(Trouble::conclusive(0, explain(failure))),
        None => Health::waiting("it has not finished"),
    }
}

fn pod(object: &Value) -> Health {
    let status = &object["status"];
    if status["phase"] == "Failed" {
        Health::Failing(Trouble::conclusive(0, format!("it failed {}", explain(status))))
    } else if status["phase"] == "Succeeded" || condition(object, "Ready", "True").is_some() {
        Health::Ready
    } else {
        Health::waiting("it is not ready")
    }
}

fn definition(object: &Value) -> Health {
    if let Some(conflict) = condition(object, "NamesAccepted", "False") {
        Health::Failing(Trouble::conclusive(0, explain(conflict)))
    } else if condition(object, "Established", "True").is_some() {
        Health::Ready
    } else {
        Health::waiting("it is not established")
    }
}

fn daemon_set(object: &Value) -> Health {
    let status = &object["status"];
    let wanted = status["desiredNumberScheduled"].as_u64().unwrap_or(0);
    if object["spec"]["updateStrategy"]["type"] == "OnDelete" {
        counts(status, &["numberAvailable"], wanted)
    } else {
        counts(status, &["updatedNumberScheduled", "numberAvailable"], wanted)
    }
}

/// Waits for the first of the status's `fields` that counts fewer pods than are wanted.
pub(super) fn counts(status: &Value, fields: &[&str], wanted: u64) -> Health {
    let count = |field: &str| status[field].as_u64().unwrap_or(0);
    match fields.iter().find(|field| count(field) < wanted) {
        Some(field) if field.starts_with("updated") => {
            Health::waiting(format!("{} of {wanted} pods are updated", count(field)))
        }
        Some(field) => Health::waiting(format!("{} of {wanted} pods are available", count(field))),
        None => Health::Ready,
    }
}

fn deployment(object: &Value, replica_set: Option<&str>) -> Health {
    let status = &object["status"];
    let wanted = replicas(object);
    let count = |field: &str| status[field].as_u64().unwrap_or(0);
    let is_paused = object["spec"]["paused"] == true;
    if is_paused && fields::is_set_by_belay(object, "/f:spec/f:paused") {
        return Health::Ready;
    }
    let progress = match counts(status, &["updatedReplicas", "readyReplicas", "availableReplicas"], wanted) {
        // The counts above are met by old pods for as long as the new ones are not ready.
        Health::Ready if count("replicas") > wanted && count("unavailableReplicas") > 0 => {
            Health::waiting(format!("{} of the new pods are not ready", count("unavailableReplicas")))
        }
        Health::Ready if count("replicas") > wanted => {
            Health::waiting(format!("{} old pods are left", count("replicas") - wanted))
        }
        Health::Ready => return Health::Ready,
        progress => progress,
    };
    if is_paused && count("updatedReplicas") < wanted {
        let message = "someone has paused its rollout; run `kubectl rollout resume`, then `belay retry RUN`";
        return Health::Failing(Trouble::conclusive(2, message));
    }
    if let Some(late) = condition(object, "Progressing", "False")
        && replica_set.is_some_and(|name| text(&late["message"]).contains(name))
    {
        return Health::Failing(Trouble::conclusive(2, explain(late)));
    }
    match condition(object, "ReplicaFailure", "True") {
        // Quota is freed whenever another pod of the namespace ends.
        Some(refusal) if text(&refusal["message"]).contains("exceeded quota") => {
            Health::waiting(format!("it waits for quota: {}", quota_of(text(&refusal["message"]))))
        }
        Some(refusal) => Health::Failing(Trouble::passing(15, explain(refusal))),
        None => progress,
    }
}

/// Leaves out the name of the refused pod, which is new at each try and would pass for progress.
fn quota_of(refusal: &str) -> &str {
    refusal.rsplit("exceeded quota: ").next().unwrap_or(refusal)
}

fn stateful_set(object: &Value) -> Health {
    let strategy = &object["spec"]["updateStrategy"];
    if strategy["type"] == "OnDelete" {
        return Health::Ready;
    }
    let status = &object["status"];
    let wanted = replicas(object);
    let partition = strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0);
    let updated = counts(status, &["updatedReplicas"], wanted.saturating_sub(partition));
    if updated != Health::Ready {
        return updated;
    }
    let ready = counts(status, &["readyReplicas"], wanted);
    if ready != Health::Ready {
        return ready;
    }
    let is_switching = partition == 0 && status["currentRevision"] != status["updateRevision"];
    if is_switching || status["replicas"].as_u64() > Some(wanted) {
        return Health::waiting("old pods are left");
    }
    Health::Ready
}
