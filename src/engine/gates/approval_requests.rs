//! Opens an approval for a job, and has the job wait until it is decided.

use crate::base::expr::text_of;
use crate::engine::jobs::context::{JobContext, JobView};
use crate::engine::jobs::failure::Failure;
use crate::engine::{Approval, Job, Role, StepRef, Trigger, Vote, Wait};
use crate::model::entities::{ApprovalStep, Approvers, FailureKind, Step, all_of};

/// Returns a request that has no message, and whose votes count towards no environment's own approval.
pub fn new_request(view: JobView, name: String, approvers: Approvers) -> Approval {
    Approval {
        name,
        environments: Vec::new(),
        asked_in: view.job.work.target.as_ref().map(|target| target.environment.clone()),
        approvers,
        message: None,
        opened: view.now,
        votes: Vec::new(),
        authors: None,
        has_hidden_authors: false,
    }
}

/// Opens an approval if its key is new. Says who approved once enough have, and returns `None` until then.
///
/// While it returns `None`, the job shows that it waits for the approval, and the caller asks again in each pass. It
/// fails if anyone has rejected, or the approval's time is up. Jobs of one run that use the same key share one
/// approval.
pub fn ask(context: &mut JobContext, key: String, request: Approval) -> Result<Option<String>, Failure> {
    if context.run.approvals.get(&key).is_none_or(|open| open.approvers != request.approvers) {
        context.touch();
        // The rules at the tip apply, even to a request that is already open.
        let approvers = request.approvers.clone();
        context.run.approvals.entry(key.clone()).or_insert(request).approvers = approvers;
    }
    let approval = &context.run.approvals[&key];
    if let Some(Vote { by, comment, .. }) = approval.votes.iter().find(|vote| !vote.approves) {
        let message = match comment {
            Some(comment) => format!("rejected by {by}: {comment}"),
            None => format!("rejected by {by}"),
        };
        return Err(Failure::rejected(FailureKind::ApprovalRejection, message));
    }
    let approvers = Vec::from_iter(context.run.approved_by(&key, context.origin));
    if approvers.len() >= context.run.votes_needed(&key, &approval.approvers) {
        return Ok(Some(format!("approved by {}", approvers.join(", "))));
    }
    let deadline = approval.deadline();
    if deadline.is_some_and(|deadline| deadline <= context.now) {
        return Err(Failure::rejected(FailureKind::Timeout, "not approved in time".to_owned()));
    }
    let has_hidden_authors = approval.has_hidden_authors && !approval.approvers.self_approval;
    context.job.wait_for(Wait::Approval { key, deadline, has_hidden_authors });
    Ok(None)
}

/// Asks for the approval of an `approval` step, and answers as [`ask`] does.
pub fn run_step(
    context: &mut JobContext,
    at: StepRef,
    step: &Step,
    approval: &ApprovalStep,
) -> Result<Option<String>, Failure> {
    let view = context.view();
    let stage = view.job.stage_definition(at.stage);
    let subject = subject_of(view, at);
    let key = step_key(view.job, at, step, &subject);
    let timeout = step.timeout.or(approval.approvers.timeout).or(stage.common.timeout);
    let mut request =
        new_request(view, step_title(view, at, step), Approvers { timeout, ..approval.approvers.clone() });
    request.environments = subject.environments;
    if let Some(message) = &approval.message {
        let found = view.evaluate(at.stage, Some(step), |scope| scope.value(message))?;
        request.message = Some(text_of(&found.value));
    }

    let answer = ask(context, key.clone(), request);
    context.job.stages[at.stage].steps.edit(at.index).deadline =
        context.run.approvals.get(&key).and_then(Approval::deadline);
    answer
}

/// What an approval step asks about. The jobs that ask about the same share one approval.
struct Subject {
    /// Part of the approval's key. It is an environment's id, a release's number, or the place of a rollback's stage.
    name: String,
    /// Votes count towards these environments' own approvals too.
    environments: Vec<String>,
}

/// Decides which jobs share the approval of the step at `at`.
///
/// Before it has changed anything, a job shares it with the run's other jobs in its environment, so one vote lets ten
/// services into production.
fn subject_of(view: JobView, at: StepRef) -> Subject {
    let job = view.job;
    // Votes for the deployment say nothing about undoing it.
    if is_undoing(job, at) {
        return Subject { name: format!("rollback {} {}", view.id.index, at.stage), environments: Vec::new() };
    }
    // Once a target has changed, the question is about that target alone.
    if let Some(release) = &job.release {
        return Subject { name: release.id.to_string(), environments: Vec::new() };
    }
    if let Some(target) = &job.work.target {
        return Subject { name: target.environment.clone(), environments: vec![target.environment.clone()] };
    }
    let environment = job.work.spec.environment.as_ref().map(|environment| environment.identity.id.clone());
    Subject { name: environment.unwrap_or_default(), environments: job.work.guards.clone() }
}

/// Returns the key of a step's approval within its run. It counts the step's earlier tries, so that a retry asks anew.
fn step_key(job: &Job, at: StepRef, step: &Step, subject: &Subject) -> String {
    let path = &job.record(at).path;
    let earlier = &job.stages[at.stage].steps[..at.index];
    let tries = earlier.iter().filter(|record| record.path == *path && record.started.is_some()).count();
    serde_json::json!([job.stage_definition(at.stage).id, step.key(true), subject.name, tries]).to_string()
}

fn step_title(view: JobView, at: StepRef, step: &Step) -> String {
    let stage = view.job.stage_definition(at.stage);
    let mut title = match all_of(&stage.steps).count() {
        1 => format!("the stage `{}`", stage.name),
        _ => format!("the step `{}` of the stage `{}`", step.name, stage.name),
    };
    if view.origin.trigger == Trigger::Heal {
        title.push_str(", to heal");
    } else if is_undoing(view.job, at) {
        title.push_str(", to roll back");
    }
    title
}

/// Tells whether a step is part of a rollback or a heal, rather than of the job's own stages.
fn is_undoing(job: &Job, at: StepRef) -> bool {
    !matches!(job.role(at), Role::Deploy | Role::Finally)
}
