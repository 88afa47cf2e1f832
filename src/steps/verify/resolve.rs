//! Gives each `verify` step the service's health sources that it means, and checks that they can be judged.

use super::kind::{Mode, Verify, Window};
use crate::base::diagnostic::{Code, Diagnostic, Hint};
use crate::base::time::format_duration;
use crate::model::analysis::FEWEST_SAMPLES;
use crate::model::catalog::Problem;
use crate::model::entities::{HealthSource, Name, PodLogs, Probe, Step};
use crate::model::plan::DeploymentSpec;
use crate::steps::kubernetes::KubernetesSpec;

const EXAMPLE: &str = "give the step, or the service, `health_sources: [{name: up, http: URL}]`";

/// Returns the step with all its sources in place.
///
/// A step that names no source gets all of its service's, or else the logs of the pods that are deployed.
pub(super) fn with_sources(written: &Verify, step: &Step, spec: &DeploymentSpec) -> Result<Verify, Problem> {
    let known = spec.service.as_ref().map_or(&[][..], |service| &service.health_sources);
    let has_pods = spec.deploys_to_cluster();
    let mut verify = written.clone();
    for name in std::mem::take(&mut verify.named) {
        verify.sources.push(find_source(&name, known)?.clone());
    }
    if verify.sources.is_empty() {
        verify.sources = known.to_vec();
    }
    if verify.sources.is_empty() {
        if !has_pods {
            let problem = Diagnostic::error(Code::MissingKey, &step.at, "this step has nothing to verify");
            return Err(problem.hint(EXAMPLE).into());
        }
        verify.sources.push(HealthSource::new(&step.at, Probe::Logs(PodLogs::default())));
    }

    // A window that depends on an expression is known only when the step runs.
    let window = verify.literal_window();
    if let Some(window) = window {
        check_timeout(window, step)?;
    }
    for source in &verify.sources {
        if !has_pods {
            check_needs_no_pods(source)?;
        }
        check_series_names(source)?;
        if let Some(window) = window {
            check_can_be_judged(source, window)?;
        }
    }
    Ok(verify)
}

fn find_source<'a>(name: &Name, known: &'a [HealthSource]) -> Result<&'a HealthSource, Problem> {
    if let Some(source) = known.iter().find(|source| source.name == name.text) {
        return Ok(source);
    }
    let hint = if known.is_empty() {
        EXAMPLE.into()
    } else {
        Hint::choose_from(&name.text, known.iter().map(|source| &*source.name))
    };
    let message = format!("the service has no health source `{}`", name.text);
    Err(Diagnostic::error(Code::Undefined, &name.at, message).hint(hint).into())
}

fn check_timeout(window: Window, step: &Step) -> Result<(), Problem> {
    let length = window.warmup + window.interval * window.rounds as u32;
    if step.timeout.is_none_or(|timeout| timeout.0 > length) {
        return Ok(());
    }
    let message = format!("this step takes {}, so it would always time out", format_duration(length, 2));
    Err(Diagnostic::error(Code::InvalidValue, &step.at, message).hint("raise `timeout`, or shorten `duration`").into())
}

fn check_needs_no_pods(source: &HealthSource) -> Result<(), Problem> {
    if let Probe::Logs(logs) = &source.probe
        && logs.selector.is_none()
    {
        return refuse(
            source,
            "has no pods to read, as no built-in step deploys any",
            "give `logs` a label `selector`",
        );
    }
    if source.reads("pods") {
        let hint = "select by `verify.track`, or give `baseline`";
        return refuse(source, "reads `verify.pods`, and no built-in step deploys any", hint);
    }
    Ok(())
}

/// Refuses a limit for a series that the source cannot have. Only a script names its own series.
fn check_series_names(source: &HealthSource) -> Result<(), Problem> {
    // The empty name stands for every series.
    let known: &[&str] = match source.probe {
        Probe::Prometheus { .. } => &[""],
        Probe::Http(_) => &["", "latency"],
        Probe::Logs(_) | Probe::Script { .. } => return Ok(()),
    };
    if source.min.keys().chain(source.max.keys()).any(|name| !known.contains(&name.as_str())) {
        return refuse(source, "has no series of that name", "give `min` or `max` one number");
    }
    Ok(())
}

/// Refuses a source that has neither limits nor anything to be compared with, or too few samples for a comparison.
fn check_can_be_judged(source: &HealthSource, window: Window) -> Result<(), Problem> {
    if window.mode == Mode::Threshold && !source.has_limits() {
        return refuse(source, "has no limit to be held to", "give it `max` or `min`");
    }
    if window.mode == Mode::Canary && !source.has_limits() && !source.tells_tracks_apart() {
        let hint = "use `${{ verify.track }}` in it, or give it `baseline`";
        return refuse(source, "cannot tell the canary from the stable release", hint);
    }
    let is_compared = !source.has_limits() || matches!(window.mode, Mode::Canary | Mode::Previous);
    if is_compared && window.rounds < FEWEST_SAMPLES {
        let fault = format!("gets {} samples, and a comparison needs {FEWEST_SAMPLES}", window.rounds);
        return refuse(source, &fault, "lengthen `duration`, or shorten `interval`");
    }
    Ok(())
}

fn refuse(source: &HealthSource, fault: &str, hint: &str) -> Result<(), Problem> {
    let message = format!("the health source `{}` {fault}", source.name);
    Err(Diagnostic::error(Code::InvalidValue, &source.at, message).hint(hint).into())
}
