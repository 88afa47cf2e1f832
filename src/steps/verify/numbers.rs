//! What the sources that give numbers share: series, their limits, and a round of samples.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Sampler;
use crate::base::expr::{Scope, Template};
use crate::model::analysis::{Against, Evidence, Rule, Series};
use crate::model::entities::{Probe, Variables, number};
use crate::system::progress::{Fallible, Fault};

const MOST_SERIES: usize = 20;
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
pub const FAILURES: &str = "failures";
/// A probe's time varies by this many milliseconds with the load on the daemon's own machine.
const JITTER: f64 = 10.0;

/// Numbers by the names of their series, and what went wrong, if anything did.
pub type Reading = (BTreeMap<String, f64>, Option<Fault>);

impl Sampler<'_> {
    /// Adds one round. `measure` is told whether it is to measure the stable release, rather than the new one.
    pub fn read_numbers(
        &self,
        evidence: &mut Evidence,
        round: usize,
        measure: impl Fn(bool) -> Fallible<Reading>,
    ) -> Fallible<()> {
        let measure = |of_stable| measure(of_stable).unwrap_or_else(|fault| (BTreeMap::new(), Some(fault)));
        let (mut current, mut problem) = measure(false);
        let (stable, of_stable) = if evidence.against == Against::Stable { measure(true) } else { Reading::default() };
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
        problem.map_or(Ok(()), Err)
    }

    /// Adds the series that must be there, whether or not the source gives them.
    pub fn open_series(&self, evidence: &mut Evidence, expected: &[&str], earlier: Option<&Evidence>) -> Fallible<()> {
        for name in expected {
            self.series(evidence, name)?;
        }
        // What the previous release measured, this one must too.
        for old in earlier.iter().flat_map(|earlier| &earlier.series) {
            if old.samples.iter().all(Option::is_none) {
                continue;
            }
            self.series(evidence, &old.name)?;
            if let Some(new) = evidence.series.iter_mut().find(|new| new.name == old.name) {
                new.baseline.clone_from(&old.samples);
            }
        }
        Ok(())
    }

    /// Adds a series, unless it is there.
    fn series(&self, evidence: &mut Evidence, name: &str) -> Fallible<()> {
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

    /// Returns the query, URL or script that measures one of the two releases.
    pub fn template_for<'t>(&'t self, own: &'t Template, of_stable: bool) -> &'t Template {
        match &self.source.baseline {
            Some(baseline) if of_stable => baseline,
            _ => own,
        }
    }
}
