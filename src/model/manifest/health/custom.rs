//! Judges a custom resource by the conventions that operators share.
//!
//! Each part of a status that belay understands gives a [`Sign`], and the worst sign decides. What a status says of the
//! object as a whole is read first. Its details are read only if that says nothing, since they often tell of a past
//! operation or an optional part.

use serde_json::Value;

use super::words::{self, Meaning, is_among};
use super::{Health, StatusText, Trouble, built_in, conditions, is_current, is_stale, popular, with_explanation};
use crate::model::manifest::{array, entries, text};

/// The fields that say in a word how an object is.
const WORD_FIELDS: &str = "phase state status health compliant";
const FLAG_FIELDS: &str = "ready readyToUse healthy available applied";
const ERROR_FIELDS: &str = "error errorMessage errorDescription failureMessage failureReason";
/// Lists with conditions for each of the things that an object attaches to, or offers.
const ATTACHMENTS: &str = "parents ancestors listeners ingress bindings";
const DEEPEST_DETAIL: usize = 2;

pub(super) struct Sign {
    pub meaning: Meaning,
    message: StatusText,
    /// Whether it says that the object is paused, so that its other parts will not become ready.
    is_pause: bool,
}

impl Sign {
    pub fn new(meaning: Meaning, message: impl Into<StatusText>) -> Self {
        Self { meaning, message: message.into(), is_pause: false }
    }

    fn about(self, part: &str) -> Self {
        Self { message: self.message.about(part), ..self }
    }
}

pub(super) fn judge(object: &Value) -> Health {
    if let Some(health) = popular::judge(object) {
        return health;
    }
    let status = &object["status"];
    let is_suspended = ["suspend", "suspended", "paused"].iter().any(|field| object["spec"][field] == true);
    if is_suspended {
        return Health::Unknown("it is suspended".to_owned());
    }
    let is_behind = is_stale(status, object);
    // Flux moves its `observedGeneration` on only when it succeeds, while its conditions tell why it has not.
    if is_behind && !has_current_condition(object) {
        return Health::unseen();
    }
    if has_no_status(object) {
        return Health::Unknown("it has no status".to_owned());
    }
    // A route that has moved to another parent has only the old one's entry at first.
    if attachments(object).is_empty() && !array(&status["parents"]).is_empty() {
        return Health::unseen();
    }
    let mut signs = signs_of_the_whole(object);
    if signs.is_empty() {
        signs = signs_of_details(status, object, 0);
        signs.extend(replicas(object));
        if signs.iter().any(|sign| sign.is_pause) {
            conditions::soften(&mut signs, Meaning::Unready, Meaning::Doubtful);
        }
    }
    if signs.is_empty() {
        signs.extend(last_operation(status));
    }
    // Of equals, the first is taken.
    let worst = signs.into_iter().rev().max_by_key(|sign| sign.meaning);
    match worst {
        Some(Sign { meaning: Meaning::GivenUp, message, .. }) => Health::Failing(given_up(object, message)),
        Some(Sign { meaning: Meaning::Failed, message, .. }) => {
            let seconds = if is_status_current(object) { 10 } else { 30 };
            Health::Failing(Trouble::passing(seconds, message))
        }
        Some(Sign { meaning: Meaning::Unready, message, .. }) => Health::Progressing(message),
        _ if is_behind => Health::unseen(),
        Some(Sign { meaning: Meaning::Doubtful, message, .. }) => Health::Unknown(message.to_string()),
        Some(Sign { meaning: Meaning::Good, .. }) => Health::Ready,
        None => Health::Unknown("nothing in its status says whether it is ready".to_owned()),
    }
}

/// A failure that may be left from the version before must outlast the time that a controller needs to see a fix.
pub(super) fn given_up(object: &Value, message: StatusText) -> Trouble {
    Trouble::conclusive(if is_status_current(object) { 0 } else { 15 }, message)
}

/// Tells whether no controller has written anything. A definition's defaults may have left empty lists.
pub fn has_no_status(object: &Value) -> bool {
    is_blank(&object["status"])
}

/// Tells whether the status is known to be about the object as it is now. Many controllers do not say.
pub fn is_status_current(object: &Value) -> bool {
    object["metadata"]["generation"] == 1 || is_current(&object["status"], object) || has_current_condition(object)
}

fn has_current_condition(object: &Value) -> bool {
    let mut holders = vec![&object["status"]];
    holders.extend(attachments(object).into_iter().map(|(_, attachment)| attachment));
    holders.iter().flat_map(|holder| array(&holder["conditions"])).any(|found| is_current(found, object))
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

fn signs_of_the_whole(object: &Value) -> Vec<Sign> {
    let status = &object["status"];
    let mut signs = conditions::signs(&status["conditions"], object);
    for (name, attachment) in attachments(object) {
        signs.extend(conditions::signs(&attachment["conditions"], object).into_iter().map(|sign| sign.about(&name)));
    }
    // A controller that calls this very version `Ready` has no more to do for it, whatever else is pending.
    let is_declared_ready = conditions::declare_ready(&status["conditions"], object);
    if let Value::String(word) = status {
        signs.extend(word_sign("status", word, &Value::Null));
    }
    for (field, value) in entries(status) {
        match value {
            Value::String(word) if is_among(field, WORD_FIELDS) => {
                let sign = word_sign(field, word, status);
                signs.extend(sign.filter(|sign| sign.meaning != Meaning::Unready || !is_declared_ready));
            }
            Value::Bool(flag) if is_among(field, FLAG_FIELDS) => signs.push(flag_sign(field, *flag, status)),
            Value::Object(_) if is_among(field, WORD_FIELDS) => {
                signs.extend(signs_of_details(value, object, DEEPEST_DETAIL).into_iter().map(|sign| sign.about(field)));
            }
            // An operator may be done while what it runs is unwell, as in Rook's `ceph.health`.
            Value::Object(_) if let Some(word) = value["health"].as_str() => {
                signs.extend(word_sign("health", word, value).map(|sign| sign.about(field)));
            }
            Value::Array(members) => signs.extend(failed_member(members).map(|sign| sign.about(field))),
            _ => {}
        }
    }
    if !conditions::has_true_summary(&status["conditions"]) {
        signs.extend(error_sign(status));
    }
    signs
}

/// Lists each parent, listener and the like, with what to call it.
fn attachments(object: &Value) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    for list in ATTACHMENTS.split(' ') {
        for attachment in array(&object["status"][list]) {
            if is_left_over(attachment, object) {
                continue;
            }
            let parent = &attachment["parentRef"]["name"];
            let names = [parent, &attachment["ancestorRef"]["name"], &attachment["name"], &attachment["routerName"]];
            let name = names.into_iter().find_map(Value::as_str).unwrap_or_default();
            found.push((format!("{list}[{name}]"), attachment));
        }
    }
    found
}

/// Tells whether an entry is for a parent that the route no longer names. Not every controller removes those.
fn is_left_over(attachment: &Value, object: &Value) -> bool {
    let parent = &attachment["parentRef"];
    if parent.is_null() || !array(&attachment["conditions"]).iter().any(|found| is_stale(found, object)) {
        return false;
    }
    let is_named = |wanted: &Value| ["name", "sectionName"].iter().all(|field| wanted[field] == parent[field]);
    let has_moved_on = |other: &Value| {
        other["controllerName"] == attachment["controllerName"]
            && other["parentRef"]["name"] == parent["name"]
            && array(&other["conditions"]).iter().all(|found| is_current(found, object))
    };
    !array(&object["spec"]["parentRefs"]).iter().any(is_named)
        || array(&object["status"]["parents"]).iter().any(has_moved_on)
}

/// Reads fields such as `updateStatus` and `applicationState.state`, and conditions at any place.
fn signs_of_details(part: &Value, object: &Value, depth: usize) -> Vec<Sign> {
    let mut signs = conditions::signs(&part["conditions"], object);
    for (field, value) in entries(part) {
        let field_words = words::split(field);
        let is_past = field_words.iter().any(|word| is_among(word, "last previous history desired conditions"));
        if is_past {
            continue;
        }
        let inner = match value {
            Value::String(word) if field_words.last().is_some_and(|last| is_among(last, WORD_FIELDS)) => {
                signs.extend(word_sign(field, word, part));
                continue;
            }
            Value::Bool(flag) if is_among(field, FLAG_FIELDS) => {
                signs.push(flag_sign(field, *flag, part));
                continue;
            }
            Value::Object(_) if depth < DEEPEST_DETAIL => std::slice::from_ref(value),
            Value::Array(items) if depth < DEEPEST_DETAIL => items,
            _ => continue,
        };
        for item in inner {
            signs.extend(signs_of_details(item, object, depth + 1).into_iter().map(|sign| sign.about(field)));
        }
    }
    signs
}

fn word_sign(field: &str, word: &str, holder: &Value) -> Option<Sign> {
    let meaning = words::meaning(word)?;
    let message = with_explanation(format!("`{field}` is {word}"), holder);
    Some(Sign { meaning, message, is_pause: words::is_paused(word) })
}

fn flag_sign(field: &str, flag: bool, holder: &Value) -> Sign {
    let meaning = if flag { Meaning::Good } else { Meaning::Unready };
    Sign::new(meaning, with_explanation(format!("`{field}` is {flag}"), holder))
}

/// Finds a member whose `health` is bad. The controller may replace it, so the object only waits.
fn failed_member(members: &[Value]) -> Option<Sign> {
    let mut signs = members.iter().filter_map(|member| word_sign("health", text(&member["health"]), member));
    let failed = signs.find(|sign| sign.meaning == Meaning::Failed)?;
    Some(Sign { meaning: Meaning::Unready, ..failed })
}

fn error_sign(status: &Value) -> Option<Sign> {
    ERROR_FIELDS.split(' ').find_map(|field| {
        let error = status[field].as_str().unwrap_or(text(&status[field]["message"]));
        if error.is_empty() {
            return None;
        }
        let message = StatusText::new(format!("`{field}` is set"), format!("`{field}` says: {error}"));
        Some(Sign::new(Meaning::Unready, message))
    })
}

fn last_operation(status: &Value) -> Option<Sign> {
    let outcome = status["lastOperationStatus"].as_str().or(status["lastOperation"]["state"].as_str())?;
    word_sign("lastOperation", outcome, status)
}

/// Reads the counts of a kind that is modelled on a Deployment or a DaemonSet.
fn replicas(object: &Value) -> Option<Sign> {
    let status = &object["status"];
    let wanted = object["spec"]["replicas"].as_u64().or(status["desiredNumberScheduled"].as_u64())?;
    let mut fields = vec!["readyReplicas", "availableReplicas", "numberReady"];
    fields.retain(|field| status[field].is_u64());
    if fields.is_empty() {
        return None;
    }
    Some(match built_in::counts(status, &fields, wanted) {
        Health::Progressing(message) => Sign::new(Meaning::Unready, message),
        _ => Sign::new(Meaning::Good, "its pods are available"),
    })
}
