//! The sources that give numbers: Prometheus, HTTP probes and scripts.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Sampler;
use crate::base::expr::{Scope, Template};
use crate::model::analysis::{Against, Evidence, Rule, Series};
use crate::model::entities::{Http, Probe, Script, Variables, number};
use crate::steps::http::Maker;
use crate::system::progress::{Fallible, Fault};

const MOST_SERIES: usize = 20;
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
const TIME_FOR_SCRIPT: Duration = Duration::from_secs(60);
const FAILURES: &str = "failures";
const LATENCY: &str = "latency";
/// A probe's time varies by this many milliseconds with the load on the daemon's own machine.
const JITTER: f64 = 10.0;

/// Numbers by the names of their series, and what went wrong, if anything did.
type Reading = (BTreeMap<String, f64>, Option<Fault>);

impl Sampler<'_> {
    pub fn read_numbers(&mut self, evidence: &mut Evidence, round: usize) -> Fallible<()> {
        let (mut current, mut problem) = self.measure(false);
        let (stable, of_stable) =
            if evidence.against == Against::Stable { self.measure(true) } else { Reading::default() };
        for name in current.keys().chain(stable.keys()) {
            self.series(evidence, name)?;
        }
        // A verdict on some of the names could pass a release that the others would fail.
        if current.keys().any(|name| evidence.series.iter().all(|series| series.name != *name)) {
            current.clear();
            let why = format!("its script prints more than {MOST_SERIES} names; share them out among several sources");
            problem = Some(why.into());
        }
        for series in &mut evidence.series {
            series.samples.resize(round, None);
            series.samples.push(current.get(&series.name).copied().filter(|value| value.is_finite()));
            if evidence.against == Against::Stable {
                series.baseline.resize(round, None);
                series.baseline.push(stable.get(&series.name).copied().filter(|value| value.is_finite()));
            }
        }
        problem = problem.or(of_stable.map(|fault| match fault {
            Fault::Stopped => fault,
            _ => format!("for the stable release, {fault}").into(),
        }));
        problem.map_or_else(|| self.take_history(evidence), Err)
    }

    /// Lists the series that must be there, whether or not the source gives them.
    pub fn expected_series(&self) -> Vec<&str> {
        let limited = self.source.min.keys().chain(self.source.max.keys()).map(String::as_str);
        match self.source.probe {
            Probe::Http(_) => vec![FAILURES, LATENCY],
            Probe::Prometheus { .. } => vec![""],
            _ => limited.filter(|name| !name.is_empty()).collect(),
        }
    }

    /// Adds a series, unless it is there.
    pub fn series(&self, evidence: &mut Evidence, name: &str) -> Fallible<()> {
        if evidence.series.iter().any(|series| series.name == name) {
            return Ok(());
        }
        let source = self.source;
        let limit = |limits: &Variables| {
            let Some(template) = limits.get(name).or(limits.get("")) else { return Ok(None) };
            let text = self.of.scope.render(template).map_err(|error| error.explain())?;
            number(&text).map(Some).ok_or_else(|| format!("{}: the limit `{text}` is not a number", template.at()))
        };
        let is_probe = matches!(source.probe, Probe::Http(_));
        let (min_share, min_change) = match source.min_change.as_deref().map(|text| (text, text.strip_suffix('%'))) {
            Some((_, Some(percent))) => (number(percent).map(|percent| percent / 100.0), 0.0),
            Some((text, None)) => (Some(0.0), number(text).unwrap_or_default()),
            None => (None, if is_probe { JITTER } else { 0.0 }),
        };
        let rule = match name {
            FAILURES if is_probe => Rule { max: Some(0.0), has_only_limits: true, ..Rule::default() },
            _ => Rule {
                min: limit(&source.min)?,
                max: limit(&source.max)?,
                tolerance: None,
                worse: source.worse,
                min_share,
                min_change,
                has_only_limits: false,
            },
        };
        let rule = Rule { tolerance: source.tolerance, ..rule };
        evidence.series.extend((evidence.series.len() < MOST_SERIES).then(|| Series {
            name: name.to_owned(),
            rule,
            ..Series::default()
        }));
        Ok(())
    }

    pub fn time_to_answer(&self) -> Duration {
        self.source.timeout.map_or(TIME_TO_ANSWER, |timeout| timeout.0)
    }

    pub fn scope(&self, of_stable: bool) -> Fallible<Scope> {
        let mut scope = self.of.scope.clone();
        scope.set("verify", self.names(of_stable)?);
        Ok(scope)
    }

    fn measure(&self, of_stable: bool) -> Reading {
        let chosen = |own: &Template| self.source.baseline.as_ref().filter(|_| of_stable).unwrap_or(own).clone();
        let reading = match &self.source.probe {
            Probe::Prometheus { query, .. } => {
                self.value_now(&chosen(query), of_stable).map(|value| ([(String::new(), value)].into(), None))
            }
            Probe::Http(http) => self.probe(&Http { url: chosen(&http.url), ..Http::clone(http) }, of_stable),
            Probe::Script { script, env } => self.names(of_stable).and_then(|names| {
                let limit = self.source.timeout.map_or(TIME_FOR_SCRIPT, |timeout| timeout.0);
                let script = Script { script: chosen(&script.script), ..script.clone() };
                let numbers = printed_numbers(&self.of.site.run_script(script, env.clone(), names, limit)?);
                if numbers.is_empty() {
                    Err("its script printed no line that is a number, or a name and a number".into())
                } else {
                    Ok((numbers, None))
                }
            }),
            Probe::Logs(_) => Ok(Reading::default()),
        };
        reading.unwrap_or_else(|fault| (BTreeMap::new(), Some(fault)))
    }

    /// A service that does not answer has failed the probe. That is data, and no gap.
    fn probe(&self, http: &Http, of_stable: bool) -> Fallible<Reading> {
        let (scope, site) = (self.scope(of_stable)?, self.of.site);
        let maker = Maker { http, scope: &scope, log: site.log(), read: &|path| site.read(path) };
        let answer = maker.exchange(maker.request()?.0.timeout(self.time_to_answer()));
        match answer.and_then(|(response, took)| maker.check(&response).map(|()| took).map_err(Fault::Other)) {
            Ok(took) => {
                Ok(([(FAILURES.to_owned(), 0.0), (LATENCY.to_owned(), took.as_micros() as f64 / 1000.0)].into(), None))
            }
            Err(fault) => Ok(([(FAILURES.to_owned(), 1.0)].into(), Some(fault))),
        }
    }
}

/// Reads lines such as `12.5`, `latency 12.5` and `latency=12.5`. Several of one name give their mean.
/// `NaN` is kept, as it names a series whose sample is missing.
fn printed_numbers(text: &str) -> BTreeMap<String, f64> {
    let mut all: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    for line in text.lines().map(str::trim) {
        let (name, value) = line.rsplit_once([' ', '\t', '=', ':']).unwrap_or(("", line));
        let name = name.trim_end_matches([' ', '\t', '=', ':']);
        let is_name = name.len() <= 64
            && name.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c))
            && number(name).is_none();
        value.parse().ok().filter(|_| is_name).into_iter().for_each(|value| all.entry(name).or_default().push(value));
    }
    all.into_iter()
        .map(|(name, values)| (name.to_owned(), values.iter().map(|value| value / values.len() as f64).sum()))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_script_gives_the_lines_that_are_numbers() {
        let numbers = super::printed_numbers(" 2\r\n4\nchecking 3 hosts\np99 = 1e2\nerrors: -1\nbad NaN\n12:30\n");
        assert_eq!(format!("{numbers:?}"), r#"{"": 3.0, "bad": NaN, "errors": -1.0, "p99": 100.0}"#);
    }
}
