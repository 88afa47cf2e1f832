//! Runs a script under a supervisor, and takes the numbers that it prints.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Source;
use crate::base::time::format_duration;
use crate::engine::{Launch, Report};
use crate::model::analysis::Evidence;
use crate::model::entities::{Action, Script, Variables, number};
use crate::model::step_kind::AnyStepKind;
use crate::runner::helper_script;
use crate::steps::script::RunStep;
use crate::steps::verify::context::VerifyContext;
use crate::steps::verify::sampler::{Sampler, Side};
use crate::steps::verify::series::{self, Reading};
use crate::system::progress::{Fallible, Fault, Observer};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// What may stand between a name and its number.
const SEPARATORS: [char; 4] = [' ', '\t', '=', ':'];

pub(super) struct ScriptProbe<'a> {
    pub script: &'a Script,
    pub env: &'a Variables,
}

impl Source for ScriptProbe<'_> {
    /// The script must print every name that has a limit.
    fn open(&self, sampler: &Sampler, evidence: &mut Evidence, earlier: Option<&Evidence>) -> Fallible<()> {
        let limited = sampler.source.min.keys().chain(sampler.source.max.keys());
        let expected: Vec<&str> = limited.map(String::as_str).filter(|name| !name.is_empty()).collect();
        series::open(sampler, evidence, &expected, earlier)
    }

    fn sample(&mut self, sampler: &Sampler, evidence: &mut Evidence, round: usize) -> Fallible<()> {
        series::add_round(sampler, evidence, round, |side| self.measure(sampler, side))
    }
}

impl ScriptProbe<'_> {
    fn measure(&self, sampler: &Sampler, side: Side) -> Fallible<Reading> {
        let launch = self.launch_for(sampler, side)?;
        let timeout = sampler.source.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0);
        let numbers = printed_numbers(&run_script(sampler.context, &launch, timeout)?);
        if numbers.is_empty() {
            return Err("its script printed no line that is a number, or a name and a number".into());
        }
        Ok(Reading::of(numbers))
    }

    /// Returns the step's own launch, turned into that of a `run` step with this script.
    fn launch_for(&self, sampler: &Sampler, side: Side) -> Fallible<Launch> {
        let verify_datum = sampler.verify_datum(side)?;
        let text = sampler.template_for(&self.script.script, side).clone();
        let script = Script { script: text, ..self.script.clone() };
        let mut launch = sampler.context.launch.clone();
        launch.step.action = Action::Execute(AnyStepKind::new(RunStep(script)));
        launch.step.env = self.env.clone();
        launch.step.frame.verify = Some(verify_datum);
        Ok(launch)
    }
}

/// Returns what the script printed on standard output.
fn run_script(context: &VerifyContext, launch: &Launch, timeout: Duration) -> Fallible<String> {
    let start = Instant::now();
    let should_stop = || context.log.is_stopped() || start.elapsed() > timeout;
    let output = helper_script::run(&context.attempt.helper(), launch, should_stop)?;
    let why = match output.report {
        Report::Succeeded(_) => return Ok(output.printed),
        _ if context.log.is_stopped() => return Err(Fault::Stopped),
        Report::Failed(why, _) => format!("its script {}", helper_script::with_last_error(&why, &output.errors)),
        Report::Unstarted(why) if start.elapsed() <= timeout => format!("its script did not start: {why}"),
        Report::Lost => "its script ended without a result".to_owned(),
        _ => format!("its script took more than {}; raise the source's `timeout`", format_duration(timeout, 2)),
    };
    Err(why.into())
}

/// Reads lines such as `12.5`, `latency 12.5` and `latency=12.5`. Several lines of one name give their mean.
/// `NaN` is kept, as it names a series whose sample is missing.
fn printed_numbers(text: &str) -> BTreeMap<String, f64> {
    let mut values_by_name: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    for line in text.lines().map(str::trim) {
        let (name, value) = line.rsplit_once(SEPARATORS).unwrap_or(("", line));
        let name = name.trim_end_matches(SEPARATORS);
        if is_series_name(name)
            && let Ok(value) = value.parse()
        {
            values_by_name.entry(name).or_default().push(value);
        }
    }
    values_by_name.into_iter().map(|(name, values)| (name.to_owned(), mean(&values))).collect()
}

/// A number is no name, so a time such as `12:30` is not read as a sample.
fn is_series_name(name: &str) -> bool {
    name.len() <= 64 && name.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c)) && number(name).is_none()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().map(|value| value / values.len() as f64).sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_script_gives_the_lines_that_are_numbers() {
        let numbers = super::printed_numbers(" 2\r\n4\nchecking 3 hosts\np99 = 1e2\nerrors: -1\nbad NaN\n12:30\n");
        assert_eq!(format!("{numbers:?}"), r#"{"": 3.0, "bad": NaN, "errors": -1.0, "p99": 100.0}"#);
    }
}
