//! The HTTP step: one request, an assertion about the answer, and outputs from it.

mod escape;
mod kind;
mod request;
mod runner;

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::RequestBuilder;
use serde_json::json;

pub use self::escape::{Syntax, fill};
pub use self::request::Maker;
use crate::base::expr::{ExprError, Scope, Value, text_of};
use crate::base::text::causes;
use crate::engine::Report;
use crate::model::entities::FailureKind;
use crate::model::plan::add_response;
use crate::system::progress::{Fallible, Fault};
use std::time::Instant;

const TIME_TO_CONNECT: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: usize = 4 << 20;
/// A longer body can be read by `assertion` and `output_vars`, and is not stored with the run.
const LARGEST_OUTPUT: usize = 64 << 10;
const STOP_CHECK: Duration = Duration::from_millis(50);

impl Maker<'_> {
    /// `before_sending` is called once nothing else can go wrong first.
    pub fn run(&self, before_sending: impl FnOnce() -> std::io::Result<()>) -> Report {
        let ready =
            self.request().and_then(|request| before_sending().map(|()| request).map_err(|error| error.to_string()));
        let (request, line) = match ready {
            Ok(_) if self.log.is_stopped() => return Report::Unstarted("it was stopped first".to_owned()),
            Ok(ready) => ready,
            Err(why) => return Report::Unstarted(why),
        };
        self.log.say(&line);
        self.send(request).map_or_else(|report| report, |(response, _)| self.judge(&response))
    }

    /// Sends a request for another kind of step. Returns the answer, and how long it took.
    pub fn exchange(&self, request: RequestBuilder) -> Fallible<(Value, Duration)> {
        self.send(request)
            .map_err(|report| match report {
                Report::Because(_, inner) => *inner,
                report => report,
            })
            .map_err(|report| match report {
                Report::Failed(why, _) | Report::Refused(why) | Report::Unstarted(why) => {
                    why.trim_start_matches("failed: ").into()
                }
                _ => Fault::Stopped,
            })
    }

    fn send(&self, request: RequestBuilder) -> Result<(Value, Duration), Report> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (runtime, start) = (runtime.map_err(|error| Report::Unstarted(error.to_string()))?, Instant::now());
        let stopped = async {
            while !self.log.is_stopped() {
                tokio::time::sleep(STOP_CHECK).await;
            }
        };
        let answer = runtime.block_on(async {
            tokio::select! {
                answer = send(request) => answer.map(|response| (response, start.elapsed())),
                () = stopped => Err(Report::Stopped),
            }
        });
        // A look-up of a name may still be under way.
        runtime.shutdown_background();
        answer
    }

    fn scope_with(&self, response: &Value) -> Scope {
        let mut scope = self.scope.clone();
        add_response(&mut scope, Some(response));
        scope
    }

    /// Says what is wrong with an answer, if anything is.
    pub fn check(&self, response: &Value) -> Result<(), String> {
        let code = response["code"].as_u64().unwrap_or_default();
        match self.http.assertion.as_ref().map(|assertion| self.scope_with(response).holds(assertion)) {
            None if code >= 400 => Err(format!("got status {code}")),
            None | Some(Ok(true)) => Ok(()),
            Some(Ok(false)) => Err(format!("got status {code}, and its assertion is false")),
            Some(Err(error)) => {
                Err(format!("got status {code}, and its assertion cannot be checked: {}", self.explain(&error)))
            }
        }
    }

    /// The interpreter's messages quote values, which here are parts of the answer.
    fn explain(&self, error: &ExprError) -> String {
        if self.http.masks_any() {
            return format!("cannot evaluate `{}`; the reason is hidden, as the step masks an output", error.written);
        }
        error.explain()
    }

    fn judge(&self, response: &Value) -> Report {
        let (code, body) = (response["code"].as_u64().unwrap_or_default(), text_of(&response["body"]));
        self.log.say(&format!("status {code}, {} bytes", body.len()));
        let scope = self.scope_with(response);
        let mut outputs = BTreeMap::from([("httpResponseCode".to_owned(), code.to_string())]);
        // A masked output is somewhere in the answer, in an encoding that a search for its value could miss.
        let is_public = !self.http.masks_any();
        if is_public && body.len() <= LARGEST_OUTPUT {
            outputs.insert(BODY.to_owned(), body.clone());
        }
        let published = self.check(response).and_then(|()| {
            self.http.outputs.iter().try_for_each(|(name, template)| {
                let found = scope
                    .value(template)
                    .map_err(|error| format!("has no output `{name}`: {}", self.explain(&error)))?;
                let text = text_of(&found.value).replace('\0', "\u{fffd}");
                if found.secret || self.http.masks(name) {
                    self.log.hide(&text);
                }
                outputs.insert(name.clone(), text);
                Ok(())
            })
        });
        let Err(message) = published else { return Report::Succeeded(outputs) };
        self.log.say(if is_public { &body } else { "the answer is not shown, as the step masks an output" });
        Report::Failed(message, outputs).because(FailureKind::of_status(code))
    }
}

/// The output that holds the answer.
const BODY: &str = "httpResponseBody";

async fn send(request: RequestBuilder) -> Result<Value, Report> {
    let unanswered = |error: reqwest::Error| {
        let (was_sent, kind) = (!error.is_connect(), (!error.is_redirect()).then_some(FailureKind::Connectivity));
        let why = causes(&error.without_url());
        if was_sent { Report::Failed(format!("failed: {why}"), BTreeMap::new()) } else { Report::Refused(why) }
            .because(kind)
    };
    let (mut response, mut body) = (request.send().await.map_err(unanswered)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(unanswered)? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_ANSWER {
            return Err(Report::Failed(
                "got more than 4 MiB; fetch large files in a script".to_owned(),
                BTreeMap::new(),
            ));
        }
    }
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}");
    let headers =
        BTreeMap::from_iter(response.headers().iter().map(|(name, value)| (name.as_str(), text(value.as_bytes()))));
    Ok(json!({ "code": response.status().as_u16(), "headers": headers, "body": text(&body) }))
}
