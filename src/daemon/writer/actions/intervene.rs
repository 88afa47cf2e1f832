//! Manual intervention: a person says what comes of a step that has failed, or fails a step that is under way.

use super::permissions::check_reaches_jobs;
use crate::base::text::word;
use crate::daemon::queries::{or_everywhere, within_reach};
use crate::daemon::writer::transaction::Transaction;
use crate::daemon::writer::{Acted, InterveneRequest};
use crate::engine::{AttemptId, Choice, Event, Job, Run, RunId};
use crate::model::entities::Decision;
use crate::system::access::{Principal, Role};
use crate::system::rejection::{Rejection, RejectionCode};

const MOST_STEPS_LISTED: usize = 10;

/// A step that a request may mean.
struct Candidate<'a> {
    id: AttemptId,
    job: &'a Job,
    name: String,
    choices: Vec<Choice>,
}

pub(super) fn intervene(
    transaction: &mut Transaction,
    id: RunId,
    mut request: InterveneRequest,
    who: &Principal,
) -> Result<Acted, Rejection> {
    let run = transaction.daemon.run(id)?;
    request.filter.resolve_names(&transaction.trigger_context()?.tip.catalog);
    let step = find_step(&run, &request, &transaction.daemon.seen_by(who).jobs_seen(&run))?;
    let choice = request.action;
    check_choice(&run, &step, choice, who)?;

    let detail = format!("{} for the step `{}` of {}", word(&choice), step.name, step.job.label());
    let entry = transaction.audit(&who.name, "intervene", &detail);
    entry.run = Some(id);
    entry.target = step.job.work.target.clone();
    transaction.decide(Event::Intervene(step.id, choice, who.name.clone()));
    Ok(Acted::new([id], [format!("chose {detail} in run {id}")]))
}

/// Checks that the step offers a choice, and that this person may make it.
fn check_choice(run: &Run, step: &Candidate, choice: Choice, who: &Principal) -> Result<(), Rejection> {
    if matches!(choice, Choice::Decide(Decision::PipelineRollback | Decision::FailAll)) {
        check_reaches_jobs(who, &run.jobs)?;
    }
    let work = &step.job.work;
    let of_target = work.target.as_ref().map(|target| &target.environment);
    let of_stage = work.spec.environment.as_ref().map(|facts| &facts.identity.id);
    // A gate has no environment of its own, so it is judged by `guards`: those of the targets that come after it.
    let environments = of_target.or(of_stage).into_iter().chain(&work.guards);
    within_reach(who, or_everywhere(environments.map(String::as_str)))?;

    if !step.choices.contains(&choice) {
        let offered: Vec<String> = step.choices.iter().map(word).collect();
        return Err(RejectionCode::Invalid.because(
            format!("the step `{}` cannot take `{}`", step.name, word(&choice)),
            format!("choose one of: {}", offered.join(", ")),
        ));
    }
    let passes_over = matches!(choice, Choice::Decide(decision) if decision.goes_on());
    if passes_over && step.job.step(step.id.step_ref()).action.is_veto() && !who.has(Role::Admin) {
        return Err(RejectionCode::Forbidden
            .because("only an admin may pass over an approval or a policy", "choose `retry`, or ask one"));
    }
    Ok(())
}

/// Finds the one step that a request means. `visible_jobs` says which of the run's jobs its sender sees.
fn find_step<'a>(run: &'a Run, request: &InterveneRequest, visible_jobs: &[bool]) -> Result<Candidate<'a>, Rejection> {
    // `mark-failed` is for a step that is under way, and every other choice for a step that waits.
    let wants_running_step = request.action == Choice::MarkFailed;
    let mut found = Vec::new();
    for (job_id, job) in run.jobs_with_ids() {
        let is_chosen = job.work.target.as_ref().is_none_or(|target| request.filter.matches(target));
        if !visible_jobs[job_id.index] || !is_chosen {
            continue;
        }
        for (at, _) in job.records() {
            let id = AttemptId::new(job_id, at);
            let name = job.step_name(at);
            let choices = job.choices(at);
            let is_named = match &request.step {
                Some(wanted) => *wanted == job.step(at).id || *wanted == name || *wanted == id.to_string(),
                None => true,
            };
            let is_meant = choices.iter().any(|choice| (*choice == Choice::MarkFailed) == wants_running_step);
            if is_named && is_meant {
                found.push(Candidate { id, job, name, choices });
            }
        }
    }
    if found.len() > 1 {
        let describe = |step: &Candidate| format!("{} (`{}` of {})", step.id, step.name, step.job.label());
        let listed: Vec<String> = found.iter().take(MOST_STEPS_LISTED).map(describe).collect();
        return Err(RejectionCode::Invalid.because(
            format!("{} steps of run {} could be meant", found.len(), run.id),
            format!("choose with `--step`: {}", listed.join(", ")),
        ));
    }
    found.pop().ok_or_else(|| {
        let state = if wants_running_step { "is under way" } else { "waits for someone to intervene" };
        RejectionCode::Conflict.because(
            format!("no such step of run {} {state}", run.id),
            format!("`belay show {}` says how it stands", run.id),
        )
    })
}
