//! Rules for the widely used kinds that the general conventions would misjudge.

use serde_json::Value;

use super::custom::{given_up, has_no_status};
use super::words::is_among;
use super::{Health, StatusText, Trouble, built_in, condition, explain, is_stale, with_explanation};
use crate::model::manifest::pods::replicas;
use crate::model::manifest::{Key, array, text};

/// Returns `None` to leave the object to the general rules.
pub(super) fn judge(object: &Value) -> Option<Health> {
    let key = Key::of(object);
    if has_no_status(object) && is_only_configuration(&key, object) {
        return Some(Health::Ready);
    }
    match (key.group.as_str(), key.kind.as_str()) {
        ("argoproj.io", "Rollout") if !has_no_status(object) => Some(rollout(object)),
        // For most kinds `Running` is the goal. These run to an end.
        ("argoproj.io", "Workflow" | "AnalysisRun" | "Experiment") if object["status"]["phase"] == "Running" => {
            Some(Health::waiting("it has not finished"))
        }
        ("gloo.solo.io" | "gateway.solo.io", _) => gloo(object),
        ("projectcontour.io", "HTTPProxy") => contour_proxy(object),
        // With manual approval, an upgrade is pending for most of a subscription's life.
        ("operators.coreos.com", "Subscription") => {
            let pending = condition(object, "InstallPlanPending", "True")?;
            (pending["reason"] == "RequiresApproval").then(|| Health::Unknown("it waits for approval".to_owned()))
        }
        _ => None,
    }
}

/// Gloo has written its state as a number.
fn gloo(object: &Value) -> Option<Health> {
    let status = &object["status"];
    Some(match status["state"].as_u64()? {
        0 => Health::waiting("it is pending"),
        1 => Health::Ready,
        2 => Health::Failing(Trouble::passing(30, with_explanation("it is rejected".to_owned(), status))),
        _ => Health::Progressing(with_explanation("it has a warning".to_owned(), status)),
    })
}

/// A proxy and one that it includes are each invalid without the other. If two services have them, one must go first.
fn contour_proxy(object: &Value) -> Option<Health> {
    let errors = array(&condition(object, "Valid", "False")?["errors"]);
    let lacks_the_other = |error: &Value| is_among(text(&error["reason"]), "IncludeNotFound Orphaned");
    let is_alone = !errors.is_empty() && errors.iter().all(lacks_the_other);
    is_alone.then(|| Health::Unknown(explain(&errors[0])))
}

/// Nothing writes a status for these as a rule, so they have no more health than a ConfigMap has.
fn is_only_configuration(key: &Key, object: &Value) -> bool {
    match key.group.as_str() {
        "networking.istio.io" | "security.istio.io" | "telemetry.istio.io" | "traefik.io" | "traefik.containo.us" => {
            true
        }
        "monitoring.coreos.com" => {
            is_among(&key.kind, "ServiceMonitor PodMonitor Probe PrometheusRule ScrapeConfig AlertmanagerConfig")
        }
        "argoproj.io" => is_among(
            &key.kind,
            "AppProject AnalysisTemplate ClusterAnalysisTemplate WorkflowTemplate ClusterWorkflowTemplate CronWorkflow",
        ),
        "apiextensions.crossplane.io" => is_among(&key.kind, "Composition EnvironmentConfig"),
        "gateway.networking.k8s.io" => key.kind == "ReferenceGrant",
        "snapshot.storage.k8s.io" => key.kind == "VolumeSnapshotClass",
        "source.toolkit.fluxcd.io" => key.kind == "HelmRepository" && object["spec"]["type"] == "oci",
        _ => false,
    }
}

/// An Argo Rollout stays `Available` on its old pods when the new ones have failed.
fn rollout(object: &Value) -> Health {
    let status = &object["status"];
    if is_stale(status, object) {
        return Health::unseen();
    }
    let late = condition(object, "Progressing", "False");
    if let Some(failure) = condition(object, "InvalidSpec", "True").or(late) {
        return Health::Failing(given_up(object, StatusText::new("it has failed", explain(failure))));
    }
    if status["phase"] == "Degraded" || status["abort"] == true {
        return Health::Failing(given_up(object, with_explanation("it is degraded".to_owned(), status)));
    }
    if is_in_timed_pause(object) {
        return Health::waiting(format!("it pauses at step {}", status["currentStepIndex"].as_u64().unwrap_or(0)));
    }
    // A later step or a person is to promote it. Waiting here would end in rolling it back.
    if object["spec"]["paused"] == true || !array(&status["pauseConditions"]).is_empty() {
        return Health::Unknown("it is paused until someone promotes it".to_owned());
    }
    match text(&status["phase"]) {
        "Healthy" => Health::Ready,
        // Before version 1.0 it had no phase.
        "" => built_in::counts(status, &["updatedReplicas", "availableReplicas"], replicas(object)),
        phase => Health::Progressing(with_explanation(format!("`phase` is {phase}"), status)),
    }
}

/// Tells whether an Argo Rollout is in a pause that ends by itself, however long it is.
pub fn is_in_timed_pause(object: &Value) -> bool {
    let strategy = &object["spec"]["strategy"];
    let status = &object["status"];
    let step = status["currentStepIndex"].as_u64().unwrap_or(0) as usize;
    let ends_by_itself = |pause: &Value| match text(&pause["reason"]) {
        "CanaryPauseStep" => !strategy["canary"]["steps"][step]["pause"]["duration"].is_null(),
        "BlueGreenPause" => strategy["blueGreen"]["autoPromotionEnabled"] != false,
        _ => false,
    };
    object["spec"]["paused"] != true && array(&status["pauseConditions"]).iter().any(ends_by_itself)
}
