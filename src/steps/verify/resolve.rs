//! Gives each `verify` step the service's health sources that it means, and checks that they can be judged.

use super::kind::{Mode, Verify};
use crate::base::diagnostic::{Code, Diagnostic, suggest};
use crate::base::time::format_duration;
use crate::model::analysis::FEWEST_SAMPLES;
use crate::model::catalog::Problem;
use crate::model::entities::{HealthSource, Name, Probe, Step};
use crate::model::plan::DeploymentSpec;
use crate::steps::kubernetes::KubernetesSpec;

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
            return Err(Diagnostic::error(Code::MissingKey, &step.at, "this step has nothing to verify")
                .hint(EXAMPLE)
                .into());
        }
        verify.sources.push(HealthSource::new(&step.at, Probe::Logs(Default::default())));
    }
    check_timeout(&verify, step)?;
    match verify.sources.iter().find_map(|source| unfit(source, &verify, has_pods)) {
        Some(problem) => Err(problem.into()),
        None => Ok(verify),
    }
}

fn find_source<'a>(name: &Name, known: &'a [HealthSource]) -> Result<&'a HealthSource, Problem> {
    if let Some(source) = known.iter().find(|source| source.name == name.text) {
        return Ok(source);
    }
    let hint = if known.is_empty() {
        EXAMPLE.to_owned()
    } else {
        suggest(&name.text, known.iter().map(|source| &*source.name))
    };
    let message = format!("the service has no health source `{}`", name.text);
    Err(Diagnostic::error(Code::Undefined, &name.at, message).hint(hint).into())
}

fn check_timeout(verify: &Verify, step: &Step) -> Result<(), Problem> {
    let Some(window) = verify.literal_window() else { return Ok(()) };
    let length = window.warmup + window.interval * window.rounds as u32;
    if step.timeout.is_none_or(|timeout| timeout.0 > length) {
        return Ok(());
    }
    let message = format!("this step takes {}, so it would always time out", format_duration(length, 2));
    Err(Diagnostic::error(Code::InvalidValue, &step.at, message).hint("raise `timeout`, or shorten `duration`").into())
}

const EXAMPLE: &str = "give the step, or the service, `health_sources: [{name: up, http: URL}]`";

fn unfit(source: &HealthSource, verify: &Verify, has_pods: bool) -> Option<Diagnostic> {
    let problem = |what: &str, hint: &str| {
        Some(
            Diagnostic::error(Code::InvalidValue, &source.at, format!("the health source `{}` {what}", source.name))
                .hint(hint),
        )
    };
    let mut limited = source.min.keys().chain(source.max.keys());
    let is_known = |name: &String| name.is_empty() || name == "latency" && matches!(source.probe, Probe::Http(_));
    match &source.probe {
        Probe::Logs(logs) if logs.selector.is_none() && !has_pods => {
            return problem("has no pods to read, as no built-in step deploys any", "give `logs` a label `selector`");
        }
        _ if source.reads("pods") && !has_pods => {
            return problem(
                "reads `verify.pods`, and no built-in step deploys any",
                "select by `verify.track`, or give `baseline`",
            );
        }
        Probe::Prometheus { .. } | Probe::Http(_) if !limited.all(is_known) => {
            return problem("has no series of that name", "give `min` or `max` one number");
        }
        _ => {}
    }
    let window = verify.literal_window()?;
    match window.mode {
        Mode::Threshold if !source.has_limits() => problem("has no limit to be held to", "give it `max` or `min`"),
        Mode::Canary if !source.has_limits() && !source.tells_tracks_apart() => problem(
            "cannot tell the canary from the stable release",
            "use `${{ verify.track }}` in it, or give it `baseline`",
        ),
        mode if window.rounds < FEWEST_SAMPLES
            && (!source.has_limits() || matches!(mode, Mode::Canary | Mode::Previous)) =>
        {
            let what = format!("gets {} samples, and a comparison needs {FEWEST_SAMPLES}", window.rounds);
            problem(&what, "lengthen `duration`, or shorten `interval`")
        }
        _ => None,
    }
}
