//! Judges an answer by the step's assertion, and takes the step's outputs from it.

use std::collections::BTreeMap;

use super::HttpCall;
use crate::base::expr::{ExprError, Scope, Value, text_of};
use crate::engine::Report;
use crate::model::entities::{FailureKind, Http};
use crate::model::plan::add_response;
use crate::system::progress::Fault;

/// The output that holds the answer.
pub(super) const BODY_OUTPUT: &str = "httpResponseBody";
const CODE_OUTPUT: &str = "httpResponseCode";
/// A longer body can be read by `assertion` and `output_vars`, and is not stored with the run.
const MAX_BODY_OUTPUT_BYTES: usize = 64 << 10;

/// What is wrong with an answer. A message follows the name of the step.
#[derive(Debug, thiserror::Error)]
pub enum ResponseError {
    #[error("got status {code}")]
    ErrorStatus { code: u64 },
    #[error("got status {code}, and its assertion is false")]
    AssertionFalse { code: u64 },
    #[error("got status {code}, and its assertion cannot be checked: {cause}")]
    CheckAssertion { code: u64, cause: EvaluateError },
    #[error("has no output `{name}`: {cause}")]
    EvaluateOutput { name: String, cause: EvaluateError },
}

impl From<ResponseError> for Fault {
    fn from(error: ResponseError) -> Self {
        Self::Other(error.to_string())
    }
}

/// Why an expression that reads the answer has no value.
#[derive(Debug, thiserror::Error)]
pub enum EvaluateError {
    #[error("{}", .0.explain())]
    Shown(Box<ExprError>),
    #[error("cannot evaluate `{expression}`; the reason is hidden, as the step masks an output")]
    Hidden { expression: String },
}

impl EvaluateError {
    /// The interpreter's messages quote values, which here are parts of the answer.
    fn new(http: &Http, error: ExprError) -> Self {
        if http.masks_any() { Self::Hidden { expression: error.written } } else { Self::Shown(error.into()) }
    }
}

/// Says what is wrong with an answer, if anything is. Without an assertion, a status of 400 or more is wrong.
pub fn check_response(call: &HttpCall, response: &Value) -> Result<(), ResponseError> {
    let code = status_of(response);
    let Some(assertion) = &call.http.assertion else {
        return if code >= 400 { Err(ResponseError::ErrorStatus { code }) } else { Ok(()) };
    };
    match scope_with(call.scope, response).holds(assertion) {
        Ok(true) => Ok(()),
        Ok(false) => Err(ResponseError::AssertionFalse { code }),
        Err(error) => Err(ResponseError::CheckAssertion { code, cause: EvaluateError::new(call.http, error) }),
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
        Err(error) => {
            call.log.say(if may_show_body { &body } else { "the answer is not shown, as the step masks an output" });
            Report::Failed(error.to_string().into(), outputs).because(FailureKind::of_status(code))
        }
    }
}

/// Evaluates the step's own outputs, up to the first that fails.
fn add_outputs(call: &HttpCall, response: &Value, outputs: &mut BTreeMap<String, String>) -> Result<(), ResponseError> {
    let scope = scope_with(call.scope, response);
    for (name, template) in &call.http.outputs {
        let evaluated = scope.value(template).map_err(|error| ResponseError::EvaluateOutput {
            name: name.clone(),
            cause: EvaluateError::new(call.http, error),
        })?;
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
