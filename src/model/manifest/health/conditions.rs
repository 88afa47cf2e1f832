//! Reads one list of conditions, whether it is the object's own or that of a parent or a listener.

use serde_json::Value;

use super::custom::Sign;
use super::words::{self, Meaning, is_among};
use super::{is_current, is_stale, with_explanation};
use crate::model::manifest::{array, text};

/// A controller sets these when it has weighed all its other conditions.
const SUMMARIES: &str = "Ready Available Healthy";

/// These count even beside a summary that is true. Crossplane's `Ready` stays true when an update is refused, for one,
/// and only `Synced` tells.
const ALWAYS_COUNT: &str = "Ready Available Healthy Synced Reconciled Accepted Programmed ResolvedRefs Installed \
    Degraded Failed Failure Error Stalled Reconciling Fallback";

/// Types that are often false, or true, while all is well. KEDA's `Active` is false when there is no load.
const INFORMATIVE: &str = "active running stable connected warning warn missing paused suspended disabled stopped";

pub(super) fn signs(conditions: &Value, object: &Value) -> Vec<Sign> {
    let conditions = latest_of_each_type(conditions);
    let summary = conditions.iter().find(|found| is_among(type_of(found), SUMMARIES) && is_true(found));
    let mut signs = Vec::new();
    for condition in &conditions {
        let Some(meaning) = meaning(condition) else { continue };
        if summary.is_some_and(|summary| is_outweighed(condition, summary)) {
            continue;
        }
        let name = type_of(condition);
        let is_scaled_to_zero = name == "Available" && !is_true(condition) && object["spec"]["replicas"] == 0;
        if is_scaled_to_zero {
            continue;
        }
        if is_stale(condition, object) {
            // A controller may leave the other types as they are when a change does not concern them.
            if is_among(name, ALWAYS_COUNT) || meaning != Meaning::Good {
                signs.push(Sign::new(Meaning::Unready, "its status is about an earlier version"));
            }
            continue;
        }
        let statement = format!("`{name}` is {}", crate::base::expr::text_of(&condition["status"]));
        signs.push(Sign::new(meaning, with_explanation(statement, condition)));
    }
    // OpenShift's operators, and those modelled on them, are `Degraded` while they start.
    if conditions.iter().any(|found| type_of(found) == "Progressing" && meaning(found) == Some(Meaning::Unready)) {
        soften(&mut signs, Meaning::Failed, Meaning::Unready);
    }
    // Nothing will become ready while it is paused.
    if conditions.iter().any(|found| type_of(found).ends_with("Paused") && is_true(found) && !is_stale(found, object)) {
        soften(&mut signs, Meaning::Unready, Meaning::Doubtful);
    }
    signs
}

pub(super) fn soften(signs: &mut [Sign], from: Meaning, to: Meaning) {
    for sign in signs.iter_mut().filter(|sign| sign.meaning == from) {
        sign.meaning = to;
    }
}

/// Tells whether one of the conditions says that the object as a whole is well.
pub(super) fn has_true_summary(conditions: &Value) -> bool {
    array(conditions).iter().any(|found| is_among(type_of(found), SUMMARIES) && is_true(found))
}

/// Tells whether `Ready` is true of this very version of the object.
pub(super) fn declare_ready(conditions: &Value, object: &Value) -> bool {
    array(conditions).iter().any(|found| type_of(found) == "Ready" && is_true(found) && is_current(found, object))
}

/// Some controllers append to the list, as to a log.
fn latest_of_each_type(conditions: &Value) -> Vec<&Value> {
    let mut latest: Vec<&Value> = Vec::new();
    for condition in array(conditions) {
        match latest.iter_mut().find(|known| type_of(known) == type_of(condition)) {
            Some(known) if changed_at(known) <= changed_at(condition) => *known = condition,
            Some(_) => {}
            None => latest.push(condition),
        }
    }
    latest
}

fn is_outweighed(condition: &Value, summary: &Value) -> bool {
    let name = type_of(condition);
    if name == "Progressing" {
        return meaning(condition) != Some(Meaning::GivenUp);
    }
    // Not every controller withdraws an error once it has recovered.
    let is_past_error = is_among(name, "Failed Failure Error")
        && changed_at(condition).is_some()
        && changed_at(condition) < changed_at(summary);
    is_past_error || !is_among(name, ALWAYS_COUNT)
}

fn meaning(condition: &Value) -> Option<Meaning> {
    let name = type_of(condition);
    let reason = text(&condition["reason"]);
    let type_words = words::split(&name.replace("UpToDate", "Synced"));
    let last_word = type_words.last()?;
    if name == "Progressing" {
        return progressing(condition);
    }
    // KEDA stays `Ready` when it cannot read its metrics, and scales to a fixed size.
    if name == "Fallback" {
        return is_true(condition).then_some(Meaning::Unready);
    }
    if is_among(last_word, INFORMATIVE) {
        return None;
    }
    // `ResolvedRefs` is the one common type whose telling word is not its last.
    let is_positive = name == "ResolvedRefs" || words::meaning(last_word) == Some(Meaning::Good);
    let Some(of_type) = words::meaning(name) else {
        // The type may be meant either way round, but `False` for a reason like `ApplyFailed` is plain.
        return (condition["status"] == "False" && names_failure(reason)).then_some(Meaning::Unready);
    };
    match of_type {
        Meaning::Good if !is_positive => None,
        Meaning::Good if is_true(condition) && reason.ends_with("Failed") => Some(Meaning::Failed),
        Meaning::Good if is_true(condition) => Some(Meaning::Good),
        Meaning::Good => Some(unmet(condition)),
        _ if !is_true(condition) => None,
        Meaning::Failed if is_among(last_word, "stalled terminal") => Some(Meaning::GivenUp),
        // A bad type with a good reason contradicts itself.
        Meaning::Failed if words::meaning(reason) == Some(Meaning::Good) && !is_among(name, ALWAYS_COUNT) => None,
        Meaning::Doubtful => None,
        meaning => Some(meaning),
    }
}

fn names_failure(reason: &str) -> bool {
    words::meaning(reason) == Some(Meaning::Failed) && (reason.ends_with("Failed") || reason.ends_with("Error"))
}

/// Most controllers keep trying while a condition such as `Ready` is false, whatever its reason, so that only waits.
fn unmet(condition: &Value) -> Meaning {
    let reason = text(&condition["reason"]);
    let is_early = words::split(reason).iter().any(|word| is_among(word, "pending waiting reconciled"));
    let is_refusal = is_among(type_of(condition), "Succeeded Accepted Admitted") && condition["status"] == "False";
    if words::is_paused(reason) {
        Meaning::Doubtful
    } else if is_refusal && !is_early {
        Meaning::Failed
    } else {
        Meaning::Unready
    }
}

/// A Deployment's `Progressing` stays true after its rollout, with a reason that says so, and many kinds copy that.
fn progressing(condition: &Value) -> Option<Meaning> {
    let reason = text(&condition["reason"]);
    if reason == "ProgressDeadlineExceeded" {
        Some(Meaning::GivenUp)
    } else if is_true(condition) && words::meaning(reason) != Some(Meaning::Good) {
        Some(Meaning::Unready)
    } else {
        None
    }
}

fn type_of(condition: &Value) -> &str {
    text(&condition["type"])
}

fn is_true(condition: &Value) -> bool {
    condition["status"] == true || text(&condition["status"]).eq_ignore_ascii_case("true")
}

fn changed_at(condition: &Value) -> Option<jiff::Timestamp> {
    text(&condition["lastTransitionTime"]).parse().ok()
}
