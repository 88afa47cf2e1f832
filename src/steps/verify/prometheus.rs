//! Asks Prometheus, or anything with its HTTP API.

use super::Sampler;
use super::kind::Mode;
use crate::base::expr::{Template, Value, text_of};
use crate::base::time::Time;
use crate::model::analysis::{Against, Evidence, FEWEST_SAMPLES};
use crate::model::entities::{Probe, number};
use crate::model::manifest::array;
use crate::steps::http::{Maker, Syntax};
use crate::system::progress::Fallible;

impl Sampler<'_> {
    pub fn value_now(&self, query: &Template, of_stable: bool) -> Fallible<f64> {
        let data = self.ask("query", query, of_stable, &[])?;
        let pair = if data["resultType"] == "scalar" { &data["result"] } else { &only(&data)?["value"] };
        let why = if pair.is_null() { "its query has no result" } else { "its query gives no finite number" };
        Ok(number(&text_of(&pair[1])).ok_or(why)?)
    }

    /// The time just before the deployment is a better baseline than samples that were taken at another hour.
    pub fn take_history(&mut self, evidence: &mut Evidence) -> Fallible<()> {
        let (Probe::Prometheus { query, .. }, Some(end)) = (&self.source.probe, self.of.launch.quiet_until) else {
            return Ok(());
        };
        if !self.wants_history || evidence.against != Against::Previous {
            return Ok(());
        }
        let (interval, rounds) = (self.window.interval, self.window.rounds);
        let start = end.minus(interval * (rounds as u32 - 1));
        let range =
            [("start", start.to_string()), ("end", end.to_string()), ("step", format!("{}ms", interval.as_millis()))];
        // Until Prometheus has said that it has none, the baseline is missing and not absent.
        evidence.needs_baseline = true;
        let data = self.ask("query_range", query, false, &range)?;
        let mut history = vec![None; rounds];
        for pair in array(&only(&data)?["values"]) {
            let at = Time((pair[0].as_f64().unwrap_or_default() * 1000.0).round() as i64);
            let round = at.since(start).div_duration_f64(interval).round() as usize;
            history.get_mut(round).into_iter().for_each(|sample| *sample = number(&text_of(&pair[1])));
        }
        if history.iter().flatten().count() >= FEWEST_SAMPLES {
            evidence.series[0].baseline = history;
        }
        (self.wants_history, evidence.needs_baseline) = (false, self.window.mode == Mode::Previous);
        Ok(())
    }

    fn ask(&self, route: &str, query: &Template, of_stable: bool, more: &[(&str, String)]) -> Fallible<Value> {
        let Probe::Prometheus { server, login, .. } = &self.source.probe else { return Ok(Value::Null) };
        let (scope, site) = (self.scope(of_stable)?, self.of.site);
        let maker = Maker { http: server, scope: &scope, log: site.log(), read: &|path| site.read(path) };
        let part = |key: &str| login.get(key).map(|template| maker.text(template, Syntax::Plain)).transpose();
        let mut request = maker.request_under(&["api", "v1", route])?.0.timeout(self.time_to_answer());
        request = request.query(&[("query", maker.text(query, Syntax::PromQl)?)]).query(more);
        request = match (part("token")?, part("user")?) {
            (Some(token), _) => request.bearer_auth(token),
            (None, Some(user)) => request.basic_auth(user, part("password")?),
            (None, None) => request,
        };
        let (response, _) = maker.exchange(request)?;
        let mut answer: Value = text_of(&response["body"]).parse().unwrap_or_default();
        if let Some(warning) = incompleteness(&answer) {
            return Err(format!("its answer may be incomplete, as Prometheus warns: {warning}").into());
        }
        match answer["error"].as_str() {
            _ if answer["status"] == "success" => Ok(answer["data"].take()),
            Some(error) => Err(format!("Prometheus says: {error}").into()),
            None => {
                Err(format!("got status {}, and no answer of Prometheus; check `url` and the login", response["code"])
                    .into())
            }
        }
    }
}

/// Thanos and remote reads answer with success, and a warning, when some of their stores have not answered.
fn incompleteness(answer: &Value) -> Option<String> {
    // Before it had `infos`, Prometheus put its advice on the style of a query among the warnings.
    let mut warnings = array(&answer["warnings"]).iter().map(text_of);
    let warning = warnings.find(|warning| !warning.starts_with("PromQL info:"));
    // VictoriaMetrics has a flag instead.
    warning.or_else(|| (answer["isPartial"] == true).then(|| "the result is partial".to_owned()))
}

/// Any choice among several series would be a guess.
fn only(data: &Value) -> Result<&Value, String> {
    match array(&data["result"]).len() {
        0 | 1 => Ok(&data["result"][0]),
        several => Err(format!("its query gives {several} series; make one of them with `sum`, `avg` or `max`")),
    }
}
