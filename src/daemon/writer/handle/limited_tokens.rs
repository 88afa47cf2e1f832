//! Keeps the answer to an action from telling a limited token about other environments.

use crate::base::diagnostic::Hint;
use crate::daemon::queries::Visible;
use crate::daemon::writer::{Acted, Action};
use crate::engine::{Run, RunId};
use crate::model::catalog::TargetFilter;
use crate::model::entities::Kind;
use crate::system::rejection::{Rejection, RejectionCode};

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
            let environments = request.environment.iter().cloned().collect();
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
        // The other actions are not about particular environments.
        _ => visible.require_unlimited(),
    }
}

/// Refuses a run of which the token sees no job.
fn check_run(visible: &Visible, id: RunId) -> Result<(), Rejection> {
    let run = visible.daemon.run(id)?;
    if visible.jobs_seen(&run).contains(&true) {
        return Ok(());
    }
    visible.require_unlimited()
}

/// Refuses a hidden pipeline in the same words as a pipeline that does not exist.
fn check_pipeline(visible: &Visible, name: &str) -> Result<(), Rejection> {
    let Some((_, tip)) = visible.daemon.first_tip() else { return Ok(()) };
    let pipelines = visible.pipelines();
    if let Some((key, _)) = tip.catalog.find(Kind::Pipeline, name) {
        // Where inputs choose the targets, only the run itself shows whether it is within reach.
        let inputs_choose_targets =
            matches!(tip.plans.get(&key.id), Some(Ok(plan)) if !plan.pipeline.written.shaping.is_empty());
        if inputs_choose_targets || pipelines.contains(key.id.as_str()) {
            return Ok(());
        }
    }
    let who = visible.who;
    let message = format!(
        "the token `{}` is limited to {}, where no working pipeline has that name",
        who.name,
        who.environments.join(", ")
    );
    Err(RejectionCode::Forbidden.because(message, Hint::choose_from(name, pipelines)))
}

/// Takes the names and waits of hidden environments out of an action's answer.
pub(super) fn redact(visible: &Visible, result: Result<Acted, Rejection>) -> Result<Acted, Rejection> {
    let redactor = visible.redactor(None);
    let mut acted = result.map_err(|rejection| redactor.rejection(rejection))?;
    for run in acted.runs.iter().filter_map(|id| visible.daemon.state.runs.get(id)) {
        // A note may say what a run waits for, and that may be a hidden job's freeze or step.
        let hidden_waits = hidden_waits(visible, run);
        acted.notes.retain(|note| !hidden_waits.iter().any(|wait| note.ends_with(wait)));
    }
    for note in &mut acted.notes {
        redactor.outcome(note);
    }
    acted.notes.dedup();
    Ok(acted)
}

/// Lists, in the words that end a note, what only the hidden jobs of a run wait for.
fn hidden_waits(visible: &Visible, run: &Run) -> Vec<String> {
    let mut seen = Vec::new();
    let mut hidden = Vec::new();
    for (job, is_seen) in run.jobs.iter().zip(visible.jobs_seen(run)) {
        let Some(wait) = &job.waiting else { continue };
        let words = format!("waits for {wait}");
        if is_seen {
            seen.push(words);
        } else {
            hidden.push(words);
        }
    }
    hidden.retain(|words| !seen.contains(words));
    hidden
}
