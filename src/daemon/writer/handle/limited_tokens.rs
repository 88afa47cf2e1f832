//! Keeps the answer to an action from telling a limited token about other environments.

use crate::base::diagnostic::Hint;
use crate::daemon::queries::Visible;
use crate::daemon::writer::{Acted, Action, Note, NoteKind};
use crate::engine::RunId;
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
        Action::Adopt(request) => visible.check_environments(&request.targets.filter()),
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
    acted.notes.retain(|note| !is_of_hidden_wait(visible, note));
    for note in &mut acted.notes {
        if let NoteKind::ChangedField(field) = &note.kind
            && redactor.is_hidden_output(field)
        {
            note.text = format!("{field} changed").into();
        }
        note.text = redactor.statement(&note.text).text;
    }
    acted.notes.dedup_by_key(|note| note.to_string());
    Ok(acted)
}

/// Tells whether a note is about a wait, such as for a freeze, that only the hidden jobs of its run have.
fn is_of_hidden_wait(visible: &Visible, note: &Note) -> bool {
    let NoteKind::Wait(id, noted) = &note.kind else { return false };
    let Some(run) = visible.daemon.state.runs.get(id) else { return false };
    let mut is_hidden = false;
    for (job, is_seen) in run.jobs.iter().zip(visible.jobs_seen(run)) {
        // Two waits that read alike tell the reader the same, whatever else they differ in.
        if job.waiting.as_ref().is_some_and(|wait| wait.to_string() == noted.to_string()) {
            if is_seen {
                return false;
            }
            is_hidden = true;
        }
    }
    is_hidden
}
