//! Asks Prometheus, or anything with its HTTP API.

use super::Source;
use crate::base::expr::{Template, Value, text_of};
use crate::base::time::Time;
use crate::model::analysis::{Against, Evidence, FEWEST_SAMPLES};
use crate::model::entities::{Http, Variables, number};
use crate::model::manifest::array;
use crate::steps::http::{Maker, Syntax};
use crate::steps::verify::Sampler;
use crate::steps::verify::kind::Mode;
use crate::system::progress::Fallible;

pub(super) struct Prometheus<'a> {
    server: &'a Http,
    query: &'a Template,
    login: &'a Variables,
    /// Whether it has yet to be asked about the time before the deployment.
    wants_history: bool,
}

impl Source for Prometheus<'_> {
    /// A query gives one series, which has no name.
    fn open(&self, sampler: &Sampler, evidence: &mut Evidence, earlier: Option<&Evidence>) -> Fallible<()> {
        sampler.open_series(evidence, &[""], earlier)
    }

    fn sample(&mut self, sampler: &Sampler, evidence: &mut Evidence, round: usize) -> Fallible<()> {
        sampler.read_numbers(evidence, round, |of_stable| {
            let value = self.value_now(sampler, of_stable)?;
            Ok(([(String::new(), value)].into(), None))
        })?;
        self.take_history(sampler, evidence)
    }
}

impl<'a> Prometheus<'a> {
    pub fn new(server: &'a Http, query: &'a Template, login: &'a Variables) -> Self {
        Self { server, query, login, wants_history: true }
    }

    fn value_now(&self, sampler: &Sampler, of_stable: bool) -> Fallible<f64> {
        let data = self.ask(sampler, "query", of_stable, &[])?;
        let pair = if data["resultType"] == "scalar" { &data["result"] } else { &only(&data)?["value"] };
        let why = if pair.is_null() { "its query has no result" } else { "its query gives no finite number" };
        Ok(number(&text_of(&pair[1])).ok_or(why)?)
    }

    /// The time just before the deployment is a better baseline than samples that were taken at another hour.
    fn take_history(&mut self, sampler: &Sampler, evidence: &mut Evidence) -> Fallible<()> {
        let Some(end) = sampler.of.launch.quiet_until else { return Ok(()) };
        if !self.wants_history || evidence.against != Against::Previous {
            return Ok(());
        }
        let interval = sampler.window.interval;
        let rounds = sampler.window.rounds;
        let start = end.minus(interval * (rounds as u32 - 1));
        let range =
            [("start", start.to_string()), ("end", end.to_string()), ("step", format!("{}ms", interval.as_millis()))];
        // Until Prometheus has said that it has none, the baseline is missing and not absent.
        evidence.needs_baseline = true;
        let data = self.ask(sampler, "query_range", false, &range)?;
        let mut history = vec![None; rounds];
        for pair in array(&only(&data)?["values"]) {
            let at = Time((pair[0].as_f64().unwrap_or_default() * 1000.0).round() as i64);
            let round = at.since(start).div_duration_f64(interval).round() as usize;
            history.get_mut(round).into_iter().for_each(|sample| *sample = number(&text_of(&pair[1])));
        }
        if history.iter().flatten().count() >= FEWEST_SAMPLES {
            evidence.series[0].baseline = history;
        }
        self.wants_history = false;
        evidence.needs_baseline = sampler.window.mode == Mode::Previous;
        Ok(())
    }

    fn ask(&self, sampler: &Sampler, route: &str, of_stable: bool, more: &[(&str, String)]) -> Fallible<Value> {
        let scope = sampler.scope(of_stable)?;
        let site = sampler.of.site;
        let query = sampler.template_for(self.query, of_stable);
        let maker = Maker { http: self.server, scope: &scope, log: site.log(), read: &|path| site.read(path) };
        let part = |key: &str| self.login.get(key).map(|template| maker.text(template, Syntax::Plain)).transpose();
        let mut request = maker.request_under(&["api", "v1", route])?.0.timeout(sampler.time_to_answer());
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
