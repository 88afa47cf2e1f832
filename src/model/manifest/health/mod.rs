//! Judges an object, or a pod, by its status.
//!
//! Each verdict is about one reading of the object. How long a verdict has held is the caller's business.

mod built_in;
mod checks;
mod conditions;
mod custom;
mod pod;
mod popular;
mod status_text;
#[cfg(test)]
mod tests;
mod words;

use std::time::Duration;

use serde_json::Value;

pub use checks::HealthChecks;
pub use custom::{has_no_status, is_status_current};
pub use pod::{PodTrouble, containers, crash_loop, is_unproven, pod_trouble, restarts, stops};
pub use popular::is_in_timed_pause;
pub use status_text::StatusText;

use super::{Key, array, text};

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Ready,
    /// With what it is waiting for.
    Progressing(StatusText),
    Failing(Trouble),
    /// With why belay cannot tell. A deployment goes on, and the object is never called healthy.
    Unknown(String),
}

/// Something that is wrong with an object, and fails the step if it lasts.
#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub message: StatusText,
    /// How long it may last before it is a failure.
    pub grace: Duration,
    /// Whether the controller has given up. Otherwise it may pass, and failing the step for it is belay's own choice.
    pub is_conclusive: bool,
}

impl Trouble {
    fn conclusive(seconds: u64, message: impl Into<StatusText>) -> Self {
        Self { message: message.into(), grace: Duration::from_secs(seconds), is_conclusive: true }
    }

    pub fn passing(seconds: u64, message: impl Into<StatusText>) -> Self {
        Self { message: message.into(), grace: Duration::from_secs(seconds), is_conclusive: false }
    }
}

impl Health {
    fn waiting(what: impl Into<StatusText>) -> Self {
        Self::Progressing(what.into())
    }

    fn unseen() -> Self {
        Self::waiting("its controller has not seen the change")
    }
}

/// Judges by belay's own rules. [`HealthChecks::judge`] puts a repository's rules before them.
///
/// `replica_set` names a Deployment's newest, so that a verdict on an earlier rollout does not count.
pub fn judge(object: &Value, replica_set: Option<&str>) -> Health {
    if is_being_deleted(object) {
        Health::waiting("it is being deleted")
    } else if is_custom(&Key::of(object)) {
        custom::judge(object)
    } else {
        built_in::judge(object, replica_set)
    }
}

/// Tells whether a kind is not one of Kubernetes' own. The Gateway API and other add-ons have `k8s.io` groups too.
pub fn is_custom(key: &Key) -> bool {
    const OWN_GROUPS: &str = "admissionregistration apiextensions apiregistration authentication authorization \
        certificates coordination discovery events flowcontrol.apiserver internal.apiserver networking node \
        rbac.authorization resource scheduling storage storagemigration";
    match key.group.strip_suffix(".k8s.io") {
        Some(name) => !OWN_GROUPS.split_whitespace().any(|own| own == name),
        None => key.group.contains('.'),
    }
}

/// Finds the condition of a type, if it has the given status.
pub fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    array(&object["status"]["conditions"]).iter().find(|found| found["type"] == kind && found["status"] == status)
}

fn is_being_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Reads the generation that a status or a condition is about. Some controllers write it as text.
fn observed_generation(report: &Value) -> Option<i64> {
    let observed = &report["observedGeneration"];
    observed.as_i64().or_else(|| text(observed).parse().ok())
}

fn is_current(report: &Value, object: &Value) -> bool {
    observed_generation(report).is_some_and(|observed| object["metadata"]["generation"] == observed)
}

/// Tells whether a status or a condition says that it is about an earlier version of the object.
fn is_stale(report: &Value, object: &Value) -> bool {
    match (observed_generation(report), object["metadata"]["generation"].as_i64()) {
        (Some(observed), Some(generation)) => observed < generation,
        _ => false,
    }
}

/// Joins the reason and the message of a condition, or of a status.
fn explain(report: &Value) -> String {
    match (text(&report["reason"]), text(&report["message"])) {
        ("", only) | (only, "") => only.to_owned(),
        (reason, message) => format!("{reason}: {message}"),
    }
}

/// Adds the controller's own words to what belay says of a condition or a status.
fn with_explanation(statement: String, report: &Value) -> StatusText {
    let explanation = explain(report);
    if explanation.is_empty() {
        return statement.into();
    }
    StatusText::new(&statement, format!("{statement}: {explanation}"))
}
