//! Runs a script, and takes the numbers that it prints.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Source;
use crate::model::analysis::Evidence;
use crate::model::entities::{Script, Variables, number};
use crate::steps::verify::Sampler;
use crate::steps::verify::numbers::Reading;
use crate::system::progress::Fallible;

const TIME_FOR_SCRIPT: Duration = Duration::from_secs(60);

pub(super) struct ScriptProbe<'a> {
    pub script: &'a Script,
    pub env: &'a Variables,
}

impl Source for ScriptProbe<'_> {
    /// The script must print every name that has a limit.
    fn open(&self, sampler: &Sampler, evidence: &mut Evidence, earlier: Option<&Evidence>) -> Fallible<()> {
        let limited = sampler.source.min.keys().chain(sampler.source.max.keys());
        let expected: Vec<&str> = limited.map(String::as_str).filter(|name| !name.is_empty()).collect();
        sampler.open_series(evidence, &expected, earlier)
    }

    fn sample(&mut self, sampler: &Sampler, evidence: &mut Evidence, round: usize) -> Fallible<()> {
        sampler.read_numbers(evidence, round, |of_stable| self.measure(sampler, of_stable))
    }
}

impl ScriptProbe<'_> {
    fn measure(&self, sampler: &Sampler, of_stable: bool) -> Fallible<Reading> {
        let names = sampler.names(of_stable)?;
        let limit = sampler.source.timeout.map_or(TIME_FOR_SCRIPT, |timeout| timeout.0);
        let text = sampler.template_for(&self.script.script, of_stable).clone();
        let script = Script { script: text, ..self.script.clone() };
        let numbers = printed_numbers(&sampler.of.site.run_script(script, self.env.clone(), names, limit)?);
        if numbers.is_empty() {
            return Err("its script printed no line that is a number, or a name and a number".into());
        }
        Ok((numbers, None))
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
