//! Judges an answer by the step's assertion, and takes the step's outputs from it.

use std::collections::BTreeMap;

use super::HttpCall;
use crate::base::expr::{ExprError, Scope, Value, text_of};
use crate::engine::Report;
use crate::model::entities::{FailureKind, Http};
use crate::model::plan::add_response;

/// The output that holds the answer.
pub(super) const BODY_OUTPUT: &str = "httpResponseBody";
const CODE_OUTPUT: &str = "httpResponseCode";
/// A longer body can be read by `assertion` and `output_vars`, and is not stored with the run.
const MAX_BODY_OUTPUT_BYTES: usize = 64 << 10;

/// Says what is wrong with an answer, if anything is. Without an assertion, a status of 400 or more is wrong.
pub fn check_response(call: &HttpCall, response: &Value) -> Result<(), String> {
    let code = status_of(response);
    let Some(assertion) = &call.http.assertion else {
        return if code >= 400 { Err(format!("got status {code}")) } else { Ok(()) };
    };
    match scope_with(call.scope, response).holds(assertion) {
        Ok(true) => Ok(()),
        Ok(false) => Err(format!("got status {code}, and its assertion is false")),
        Err(error) => {
            Err(format!("got status {code}, and its assertion cannot be checked: {}", explain(call.http, &error)))
        }
    }
}

/// Makes the report of a step that has had its answer. Masked outputs are not encrypted yet.
pub(super) fn report_of(call: &HttpCall, response: &Value) -> Report {
    let code = status_of(response);
    let body = text_of(&response["body"]);
    call.log.say(&format!("status {code}, {} bytes", body.len()));

    let mut outputs = BTreeMap::from([(CODE_OUTPUT.to_owned(), code.to_string())]);
    // A masked output is somewhere in the answer, in an encoding that a search for its value could miss.
    let may_show_body = !call.http.masks_any();
    if may_show_body && body.len() <= MAX_BODY_OUTPUT_BYTES {
        outputs.insert(BODY_OUTPUT.to_owned(), body.clone());
    }
    match check_response(call, response).and_then(|()| add_outputs(call, response, &mut outputs)) {
        Ok(()) => Report::Succeeded(outputs),
        Err(message) => {
            call.log.say(if may_show_body { &body } else { "the answer is not shown, as the step masks an output" });
            Report::Failed(message, outputs).because(FailureKind::of_status(code))
        }
    }
}

/// Evaluates the step's own outputs, up to the first that fails.
fn add_outputs(call: &HttpCall, response: &Value, outputs: &mut BTreeMap<String, String>) -> Result<(), String> {
    let scope = scope_with(call.scope, response);
    for (name, template) in &call.http.outputs {
        let evaluated =
            scope.value(template).map_err(|error| format!("has no output `{name}`: {}", explain(call.http, &error)))?;
        let text = text_of(&evaluated.value).replace('\0', "\u{fffd}");
        if evaluated.secret || call.http.masks(name) {
            call.log.hide(&text);
        }
        outputs.insert(name.clone(), text);
    }
    Ok(())
}

fn status_of(response: &Value) -> u64 {
    response["code"].as_u64().unwrap_or_default()
}

fn scope_with(scope: &Scope, response: &Value) -> Scope {
    let mut scope = scope.clone();
    add_response(&mut scope, Some(response));
    scope
}

/// The interpreter's messages quote values, which here are parts of the answer.
fn explain(http: &Http, error: &ExprError) -> String {
    if http.masks_any() {
        return format!("cannot evaluate `{}`; the reason is hidden, as the step masks an output", error.written);
    }
    error.explain()
}
