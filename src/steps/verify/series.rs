//! What the sources that give numbers share: series, their limits, and a round of samples.

use std::collections::BTreeMap;

use super::sampler::{Sampler, Side};
use crate::base::diagnostic::Location;
use crate::base::expr::ExprError;
use crate::model::analysis::{Against, Evidence, Rule, Series};
use crate::model::entities::{HealthSource, Probe, Variables, number};
use crate::system::progress::{Fallible, Fault};

const MAX_SERIES: usize = 20;
/// The series of an HTTP probe that is 1 in each round in which the probe fails.
pub(super) const FAILURES: &str = "failures";
/// A probe's time varies by this many milliseconds with the load on the daemon's own machine.
const PROBE_JITTER: f64 = 10.0;

/// What one side gave in one round.
#[derive(Default)]
pub(super) struct Reading {
    /// By the names of their series.
    pub numbers: BTreeMap<String, f64>,
    pub problem: Option<Fault>,
}

impl Reading {
    pub fn of(numbers: impl Into<BTreeMap<String, f64>>) -> Self {
        Self { numbers: numbers.into(), problem: None }
    }

    fn failed(fault: Fault) -> Self {
        Self { numbers: BTreeMap::new(), problem: Some(fault) }
    }

    /// A number that is missing or not finite leaves a gap.
    fn sample(&self, name: &str) -> Option<f64> {
        self.numbers.get(name).copied().filter(|value| value.is_finite())
    }
}

/// Adds the series that must be there, whether or not the source gives them.
pub(super) fn open(
    sampler: &Sampler,
    evidence: &mut Evidence,
    expected: &[&str],
    earlier: Option<&Evidence>,
) -> Fallible<()> {
    for name in expected {
        ensure_series(sampler, evidence, name)?;
    }
    let Some(earlier) = earlier else { return Ok(()) };
    // What the previous release measured, this release must measure too.
    for old in &earlier.series {
        if old.samples.iter().all(Option::is_none) {
            continue;
        }
        ensure_series(sampler, evidence, &old.name)?;
        if let Some(new) = evidence.series.iter_mut().find(|new| new.name == old.name) {
            new.baseline.clone_from(&old.samples);
        }
    }
    Ok(())
}

/// Measures the new release, and the stable release if that is the baseline, and adds one sample to each series.
pub(super) fn add_round(
    sampler: &Sampler,
    evidence: &mut Evidence,
    round: usize,
    measure: impl Fn(Side) -> Fallible<Reading>,
) -> Fallible<()> {
    let has_stable = evidence.against == Against::Stable;
    let mut new = measure(Side::New).unwrap_or_else(Reading::failed);
    let stable = if has_stable { measure(Side::Stable).unwrap_or_else(Reading::failed) } else { Reading::default() };
    for name in new.numbers.keys().chain(stable.numbers.keys()) {
        ensure_series(sampler, evidence, name)?;
    }
    // A verdict on some of the names could pass a release that the others would fail.
    if new.numbers.keys().any(|name| !has_series(evidence, name)) {
        let why = format!("its script prints more than {MAX_SERIES} names; share them out among several sources");
        new = Reading::failed(why.into());
    }

    for series in &mut evidence.series {
        series.samples.resize(round, None);
        series.samples.push(new.sample(&series.name));
        if has_stable {
            series.baseline.resize(round, None);
            series.baseline.push(stable.sample(&series.name));
        }
    }
    match (new.problem, stable.problem) {
        (Some(fault), _) => Err(fault),
        (None, Some(Fault::Stopped)) => Err(Fault::Stopped),
        (None, Some(fault)) => Err(format!("for the stable release, {fault}").into()),
        (None, None) => Ok(()),
    }
}

fn has_series(evidence: &Evidence, name: &str) -> bool {
    evidence.series.iter().any(|series| series.name == name)
}

/// Adds a series, unless it is there or the evidence has no room for more.
fn ensure_series(sampler: &Sampler, evidence: &mut Evidence, name: &str) -> Fallible<()> {
    if has_series(evidence, name) {
        return Ok(());
    }
    let rule = rule_for(sampler, name)?;
    if evidence.series.len() < MAX_SERIES {
        evidence.series.push(Series { name: name.to_owned(), rule, ..Series::default() });
    }
    Ok(())
}

fn rule_for(sampler: &Sampler, name: &str) -> Fallible<Rule> {
    let source = sampler.source;
    if is_http_probe(source) && name == FAILURES {
        return Ok(Rule { max: Some(0.0), tolerance: source.tolerance, has_only_limits: true, ..Rule::default() });
    }
    let mut rule = Rule {
        min: limit(sampler, &source.min, name)?,
        max: limit(sampler, &source.max, name)?,
        tolerance: source.tolerance,
        worse: source.worse,
        min_share: None,
        min_change: 0.0,
        has_only_limits: false,
    };
    match source.min_change.as_deref() {
        Some(text) if let Some(percent) = text.strip_suffix('%') => {
            rule.min_share = number(percent).map(|percent| percent / 100.0);
        }
        Some(amount) => {
            rule.min_share = Some(0.0);
            rule.min_change = number(amount).unwrap_or_default();
        }
        None if is_http_probe(source) => rule.min_change = PROBE_JITTER,
        None => {}
    }
    Ok(rule)
}

fn is_http_probe(source: &HealthSource) -> bool {
    matches!(source.probe, Probe::Http(_))
}

#[derive(Debug, thiserror::Error)]
enum LimitError {
    #[error("{}", .0.explain())]
    Evaluate(ExprError),
    #[error("{at}: the limit `{text}` is not a number")]
    NotANumber { at: Location, text: String },
}

impl From<LimitError> for Fault {
    fn from(error: LimitError) -> Self {
        Self::Other(error.to_string())
    }
}

/// Evaluates the limit of one series. A limit without a name is for every series that has none of its own.
fn limit(sampler: &Sampler, limits: &Variables, name: &str) -> Result<Option<f64>, LimitError> {
    let Some(template) = limits.get(name).or(limits.get("")) else { return Ok(None) };
    let text = sampler.context.scope.render(template).map_err(LimitError::Evaluate)?;
    match number(&text) {
        Some(limit) => Ok(Some(limit)),
        None => Err(LimitError::NotANumber { at: template.at().clone(), text }),
    }
}
