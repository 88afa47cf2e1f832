//! Gives each `verify` step the service's health sources that it means, and checks that they can be judged.

use std::sync::Arc;

use super::DeploymentSpec;
use crate::base::diagnostic::{Code, Diagnostic, suggest};
use crate::base::time::format_duration;
use crate::model::analysis::FEWEST_SAMPLES;
use crate::model::catalog::Problem;
use crate::model::entities::{Action, HealthSource, Mode, Probe, Step, Verify, all_of};

pub(super) fn resolve(spec: &mut DeploymentSpec) -> Result<(), Problem> {
    // They count towards a fingerprint only where a step uses them.
    let known = spec.service.as_mut().map(|service| std::mem::take(&mut service.health_sources)).unwrap_or_default();
    let has_pods = spec.manages_cluster();
    let verifies = |steps: &[Step]| all_of(steps).any(|step| matches!(step.action, Action::Verify(_)));
    for stage in spec.stages.iter_mut().filter(|stage| verifies(&stage.steps) || verifies(&stage.rollback)) {
        let stage = Arc::make_mut(stage);
        fill(&mut stage.steps, &known, has_pods)?;
        fill(&mut stage.rollback, &known, has_pods)?;
    }
    Ok(())
}

fn fill(steps: &mut [Step], known: &[HealthSource], has_pods: bool) -> Result<(), Problem> {
    for Step { action, at, timeout, .. } in steps {
        let verify = match action {
            Action::Verify(verify) => verify,
            Action::Group(group) => {
                fill(&mut group.steps, known, has_pods)?;
                continue;
            }
            _ => continue,
        };
        for name in std::mem::take(&mut verify.named) {
            let source = known.iter().find(|source| source.name == name.text).ok_or_else(|| {
                let hint = if known.is_empty() {
                    EXAMPLE.to_owned()
                } else {
                    suggest(&name.text, known.iter().map(|source| &*source.name))
                };
                Diagnostic::error(
                    Code::Undefined,
                    &name.at,
                    format!("the service has no health source `{}`", name.text),
                )
                .hint(hint)
            })?;
            verify.sources.push(source.clone());
        }
        if verify.sources.is_empty() {
            verify.sources = known.to_vec();
            verify
                .sources
                .extend((known.is_empty() && has_pods).then(|| HealthSource::new(at, Probe::Logs(Default::default()))));
        }
        let length = verify.literal_window().map(|window| window.warmup + window.interval * window.rounds as u32);
        let problem = match length.zip(*timeout) {
            _ if verify.sources.is_empty() => {
                Diagnostic::error(Code::MissingKey, at, "this step has nothing to verify").hint(EXAMPLE)
            }
            Some((length, timeout)) if timeout.0 <= length => {
                let message = format!("this step takes {}, so it would always time out", format_duration(length, 2));
                Diagnostic::error(Code::InvalidValue, at, message).hint("raise `timeout`, or shorten `duration`")
            }
            _ => match verify.sources.iter().find_map(|source| unfit(source, verify, has_pods)) {
                Some(problem) => problem,
                None => continue,
            },
        };
        return Err(problem.into());
    }
    Ok(())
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
