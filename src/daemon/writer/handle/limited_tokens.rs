//! Keeps the answer to an action from telling a limited token about other environments.

use crate::base::diagnostic::suggest;
use crate::daemon::queries::{Rejection, RejectionCode, Visible};
use crate::daemon::writer::{Acted, Action};
use crate::engine::RunId;
use crate::model::catalog::TargetFilter;
use crate::model::entities::Kind;

/// Refuses an action on something hidden, before a more exact refusal can describe that.
pub(super) fn check(visible: &Visible, action: &Action) -> Result<(), Rejection> {
    match action {
        Action::Run(request) => {
            check_pipeline(visible, &request.pipeline)?;
            visible.check_environments(&request.filter)
        }
        Action::Promote(request) => {
            if let Some(pipeline) = &request.pipeline {
                check_pipeline(visible, pipeline)?;
            }
            visible.check_environments(&request.targets.filter())
        }
        Action::Retry(run, _) | Action::Cancel(run, _) | Action::Input(run, _) => check_run(visible, *run),
        Action::Approve(run, request) | Action::Reject(run, request) => {
            check_run(visible, *run)?;
            let environments = Vec::from_iter(request.environment.clone());
            visible.check_environments(&TargetFilter { environments, ..TargetFilter::default() })
        }
        Action::Intervene(run, request) => {
            check_run(visible, *run)?;
            visible.check_environments(&request.filter)
        }
        Action::Rollback(request) => visible.check_environments(&request.targets.filter()),
        Action::Pause(request) => visible.check_environments(&request.targets.filter()),
        Action::Resume(targets) => visible.check_environments(&targets.filter()),
        Action::Remove(request) => visible.check_environments(&request.targets.filter()),
        Action::Freeze(request) => visible.check_environments(&request.scope),
        Action::Unfreeze(request) => visible.check_environments(&request.scope),
        // The rest concern no one environment.
        _ => visible.require_unlimited(),
    }
}

fn check_run(visible: &Visible, id: RunId) -> Result<(), Rejection> {
    if visible.jobs_seen(&visible.daemon.run(id)?).contains(&true) { Ok(()) } else { visible.require_unlimited() }
}

fn check_pipeline(visible: &Visible, name: &str) -> Result<(), Rejection> {
    let Some((_, tip)) = visible.daemon.first_tip() else { return Ok(()) };
    let pipelines = visible.pipelines();
    if let Some((key, _)) = tip.catalog.find(Kind::Pipeline, name) {
        // Where inputs choose the targets, only the run itself shows whether it is within reach.
        let is_open = matches!(tip.plans.get(&key.id), Some(Ok(plan)) if !plan.pipeline.written.shaping.is_empty());
        if is_open || pipelines.contains(key.id.as_str()) {
            return Ok(());
        }
    }
    let who = visible.who;
    let message = format!(
        "the token `{}` is limited to {}, where no working pipeline has that name",
        who.name,
        who.environments.join(", ")
    );
    Err(RejectionCode::Forbidden.because(message, suggest(name, pipelines)))
}

/// Takes the names and waits of hidden environments out of an action's answer.
pub(super) fn redact(visible: &Visible, result: Result<Acted, Rejection>) -> Result<Acted, Rejection> {
    let redactor = visible.redactor(None);
    let mut acted = result.map_err(|rejection| redactor.rejection(rejection))?;
    for run in acted.runs.iter().filter_map(|id| visible.daemon.state.runs.get(id)) {
        // A note may say what a run waits for, and that may be a hidden job's freeze or step.
        let mut seen_waits = Vec::new();
        let mut hidden_waits = Vec::new();
        for (job, is_seen) in run.jobs.iter().zip(visible.jobs_seen(run)) {
            let waits = if is_seen { &mut seen_waits } else { &mut hidden_waits };
            waits.extend(job.waiting.as_ref().map(|wait| format!("waits for {wait}")));
        }
        hidden_waits.retain(|wait| !seen_waits.contains(wait));
        acted.notes.retain(|note| !hidden_waits.iter().any(|wait| note.ends_with(wait)));
    }
    for note in &mut acted.notes {
        redactor.outcome(note);
    }
    acted.notes.dedup();
    Ok(acted)
}
