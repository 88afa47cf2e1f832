//! Asks Prometheus, or anything with its HTTP API.

use reqwest::RequestBuilder;

use super::Source;
use crate::base::expr::{Template, Value, text_of};
use crate::base::time::Time;
use crate::model::analysis::{Against, Evidence, FEWEST_SAMPLES};
use crate::model::entities::{Http, Variables, number};
use crate::model::manifest::array;
use crate::steps::http::{FillError, HttpCall, Syntax, send};
use crate::steps::verify::kind::{Mode, Window};
use crate::steps::verify::sampler::{Sampler, Side};
use crate::steps::verify::series::{self, Reading};
use crate::system::progress::{Fallible, Fault};

/// A query gives one series, which has no name.
const SERIES_NAME: &str = "";

/// Why an answer gives no sample.
#[derive(Debug, thiserror::Error)]
enum AnswerError {
    #[error("got status {code}, and no answer of Prometheus; check `url` and the login")]
    NotPrometheus { code: u64 },
    #[error("Prometheus says: {reason}")]
    Refused { reason: String },
    #[error("its answer may be incomplete, as Prometheus warns: {warning}")]
    Incomplete { warning: String },
    #[error("its query has no result")]
    NoResult,
    #[error("its query gives {count} series; make one of them with `sum`, `avg` or `max`")]
    SeveralSeries { count: usize },
    #[error("its query gives no finite number")]
    NotFinite,
}

impl From<AnswerError> for Fault {
    fn from(error: AnswerError) -> Self {
        Self::Other(error.to_string())
    }
}

pub(super) struct Prometheus<'a> {
    server: &'a Http,
    query: &'a Template,
    login: &'a Variables,
    /// Whether the server has yet to answer about the time before the deployment.
    needs_history: bool,
}

impl Source for Prometheus<'_> {
    fn open(&self, sampler: &Sampler, evidence: &mut Evidence, earlier: Option<&Evidence>) -> Fallible<()> {
        series::open(sampler, evidence, &[SERIES_NAME], earlier)
    }

    fn sample(&mut self, sampler: &Sampler, evidence: &mut Evidence, round: usize) -> Fallible<()> {
        series::add_round(sampler, evidence, round, |side| self.measure(sampler, side))?;
        self.take_history(sampler, evidence)
    }
}

impl<'a> Prometheus<'a> {
    pub fn new(server: &'a Http, query: &'a Template, login: &'a Variables) -> Self {
        Self { server, query, login, needs_history: true }
    }

    fn measure(&self, sampler: &Sampler, side: Side) -> Fallible<Reading> {
        let data = self.ask(sampler, "query", side, &[])?;
        // A point is a time and a value.
        let point = if data["resultType"] == "scalar" { &data["result"] } else { &only_series(&data)?["value"] };
        if point.is_null() {
            return Err(AnswerError::NoResult.into());
        }
        let value = number(&text_of(&point[1])).ok_or(AnswerError::NotFinite)?;
        Ok(Reading::of([(SERIES_NAME.to_owned(), value)]))
    }

    /// The time just before the deployment is a better baseline than samples that were taken at another hour.
    fn take_history(&mut self, sampler: &Sampler, evidence: &mut Evidence) -> Fallible<()> {
        let Some(end) = sampler.context.launch.quiet_until else { return Ok(()) };
        if !self.needs_history || evidence.against != Against::Previous {
            return Ok(());
        }
        let window = sampler.window;
        let start = end.minus(window.interval * (window.rounds as u32 - 1));
        let step = format!("{}ms", window.interval.as_millis());
        let range = [("start", start.to_string()), ("end", end.to_string()), ("step", step)];

        // Until Prometheus has said that it has no history, the source cannot do without one.
        evidence.needs_baseline = true;
        let data = self.ask(sampler, "query_range", Side::New, &range)?;
        let history = samples_by_round(only_series(&data)?, start, window);
        if history.iter().flatten().count() >= FEWEST_SAMPLES {
            evidence.series[0].baseline = history;
        }
        self.needs_history = false;
        evidence.needs_baseline = window.mode == Mode::Previous;
        Ok(())
    }

    /// Sends the query to one route of the API, and returns the answer's `data`.
    fn ask(&self, sampler: &Sampler, route: &str, side: Side, parameters: &[(&str, String)]) -> Fallible<Value> {
        let scope = sampler.scope(side)?;
        let context = sampler.context;
        let call =
            HttpCall { http: self.server, scope: &scope, log: context.log, read: &|path| context.read_file(path) };
        let request = call.request_under(&["api", "v1", route])?.builder.timeout(sampler.request_timeout());
        let query = call.text(sampler.template_for(self.query, side), Syntax::PromQl)?;
        let request = self.with_login(&call, request.query(&[("query", query)]).query(parameters))?;
        Ok(data_of(&send(request, context.log)?.response)?)
    }

    fn with_login(&self, call: &HttpCall, request: RequestBuilder) -> Result<RequestBuilder, FillError> {
        let token = self.login_field(call, "token")?;
        let user = self.login_field(call, "user")?;
        match (token, user) {
            (Some(token), _) => Ok(request.bearer_auth(token)),
            (None, Some(user)) => Ok(request.basic_auth(user, self.login_field(call, "password")?)),
            (None, None) => Ok(request),
        }
    }

    fn login_field(&self, call: &HttpCall, key: &str) -> Result<Option<String>, FillError> {
        self.login.get(key).map(|template| call.text(template, Syntax::Plain)).transpose()
    }
}

fn data_of(response: &Value) -> Result<Value, AnswerError> {
    let mut answer: Value = text_of(&response["body"]).parse().unwrap_or_default();
    if let Some(warning) = incompleteness(&answer) {
        return Err(AnswerError::Incomplete { warning });
    }
    if answer["status"] == "success" {
        return Ok(answer["data"].take());
    }
    match answer["error"].as_str() {
        Some(reason) => Err(AnswerError::Refused { reason: reason.to_owned() }),
        None => Err(AnswerError::NotPrometheus { code: response["code"].as_u64().unwrap_or_default() }),
    }
}

/// Thanos and remote reads answer with success, and a warning, when some of their stores have not answered.
fn incompleteness(answer: &Value) -> Option<String> {
    // Before it had `infos`, Prometheus put its advice on the style of a query among the warnings.
    let mut warnings = array(&answer["warnings"]).iter().map(text_of);
    if let Some(warning) = warnings.find(|warning| !warning.starts_with("PromQL info:")) {
        return Some(warning);
    }
    // VictoriaMetrics has a flag instead.
    if answer["isPartial"] == true {
        return Some("the result is partial".to_owned());
    }
    None
}

/// Returns null if there is no series. Any choice among several would be a guess.
fn only_series(data: &Value) -> Result<&Value, AnswerError> {
    match array(&data["result"]).len() {
        0 | 1 => Ok(&data["result"][0]),
        count => Err(AnswerError::SeveralSeries { count }),
    }
}

/// Puts each point of a range in the round that is nearest to its time.
fn samples_by_round(series: &Value, start: Time, window: Window) -> Vec<Option<f64>> {
    let mut samples = vec![None; window.rounds];
    for point in array(&series["values"]) {
        let seconds = point[0].as_f64().unwrap_or_default();
        let time = Time((seconds * 1000.0).round() as i64);
        let round = time.since(start).div_duration_f64(window.interval).round() as usize;
        if let Some(sample) = samples.get_mut(round) {
            *sample = number(&text_of(&point[1]));
        }
    }
    samples
}
