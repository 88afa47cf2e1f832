//! What people say to steps that wait for them: what comes of a failure, and values for inputs.

use std::collections::BTreeSet;

use super::actions::reaches_jobs;
use super::core::Core;
use super::requests::{Acted, InterveneRequest};
use crate::base::text::word;
use crate::daemon::queries::{Rejection, RejectionCode};
use crate::daemon::queries::{or_everywhere, within_reach};
use crate::engine::trigger::accept_inputs;
use crate::engine::{AttemptId, Choice, Event, Job, Run, RunId, WorkspaceId};
use crate::model::entities::Decision;
use crate::model::plan::Values;
use crate::system::access::{Principal, Role};

struct Candidate<'a> {
    id: AttemptId,
    job: &'a Job,
    name: String,
    choices: Vec<Choice>,
}

impl Core {
    pub fn intervene(&mut self, id: RunId, mut request: InterveneRequest, who: &Principal) -> Result<Acted, Rejection> {
        let (run, action) = (self.world.run(id)?, request.action);
        request.filter.resolve_names(&self.context()?.tip.catalog);
        let Candidate { id: step, job, name, choices } =
            find(&run, &request, &self.world.seen_by(who).jobs_seen(&run))?;
        if matches!(action, Choice::Decide(Decision::PipelineRollback | Decision::FailAll)) {
            reaches_jobs(who, &run.jobs)?;
        }
        let of_target = job.work.target.as_ref().map(|target| &target.environment);
        let of_stage = job.work.spec.environment.as_ref().map(|facts| &facts.identity.id);
        let places = of_target.or(of_stage).into_iter().chain(&job.work.guards);
        within_reach(who, or_everywhere(places.map(String::as_str)))?;
        if !choices.contains(&action) {
            let listed = Vec::from_iter(choices.iter().map(word)).join(", ");
            return Err(RejectionCode::Invalid.because(
                format!("the step `{name}` cannot take `{}`", word(&action)),
                format!("choose one of: {listed}"),
            ));
        }
        let passes = matches!(action, Choice::Decide(decision) if decision.goes_on());
        if passes && job.step(step.workspace.stage, step.step).action.is_veto() && !who.has(Role::Admin) {
            return Err(RejectionCode::Forbidden
                .because("only an admin may pass over an approval or a policy", "choose `retry`, or ask one"));
        }
        let detail = format!("{} for the step `{name}` of {}", word(&action), job.label());
        let entry = self.audit(&who.name, "intervene", &detail);
        (entry.run, entry.target) = (Some(id), job.work.target.clone());
        self.decide(Event::Intervene(step, action, who.name.clone()));
        Ok(Acted::new([id], [format!("chose {detail} in run {id}")]))
    }

    pub fn answer(&mut self, id: RunId, given: &Values, who: &Principal) -> Result<Acted, Rejection> {
        let run = self.world.run(id)?;
        reaches_jobs(who, &run.jobs)?;
        let wanted = BTreeSet::from_iter(run.jobs.iter().flat_map(Job::awaited_inputs));
        if wanted.is_empty() {
            return Err(RejectionCode::Conflict.because(
                format!("run {id} is not waiting for inputs"),
                format!("`belay show {id}` says how it stands"),
            ));
        }
        let declared = || {
            run.jobs.iter().flat_map(|job| job.work.spec.declared_inputs()).filter(|(name, _)| wanted.contains(name))
        };
        let values = accept_inputs(declared(), given, &format!("the waiting part of run {id}"))?;
        if values.is_empty()
            && let Some((name, _)) = declared().find(|(_, input)| input.needs_value())
        {
            return Err(RejectionCode::Invalid.because(
                format!("the input `{name}` is required, and was not given"),
                format!("run `belay input {id} {name}=VALUE`"),
            ));
        }
        // An answer is whole: what it leaves out keeps its default.
        let left = declared().filter(|(name, input)| !values.contains_key(*name) && !input.needs_value());
        let defaulted = left.map(|(name, _)| name.clone()).collect();
        let names = Vec::from_iter(values.keys().map(|name| format!("`{name}`"))).join(", ");
        let names = if names.is_empty() { "the defaults".to_owned() } else { names };
        self.audit(&who.name, "input", &names).run = Some(id);
        self.decide(Event::Answer(id, values, defaulted));
        let waits = self.wait_of(id);
        let notes = [format!("gave run {id} {names}")]
            .into_iter()
            .chain(waits.map(|wait| format!("run {id} still waits for {wait}")));
        Ok(Acted::new([id], notes))
    }
}

/// Finds the one step that a request means, among the jobs that its sender sees.
fn find<'a>(run: &'a Run, request: &InterveneRequest, seen: &[bool]) -> Result<Candidate<'a>, Rejection> {
    let mut found = Vec::new();
    let is_chosen = |job: &Job| job.work.target.as_ref().is_none_or(|target| request.filter.matches(target));
    for (job_id, job) in run.jobs_with_ids().filter(|(id, job)| seen[id.index] && is_chosen(job)) {
        for (stage, step, _) in job.records() {
            let (id, name) =
                (AttemptId { workspace: WorkspaceId { job: job_id, stage }, step }, job.step_name(stage, step));
            let (own, choices) = (job.step(stage, step), job.choices(stage, step));
            let is_named =
                request.step.as_ref().is_none_or(|wanted| [&own.id, &name, &id.to_string()].contains(&wanted));
            let is_meant =
                choices.iter().any(|choice| (*choice == Choice::MarkFailed) == (request.action == Choice::MarkFailed));
            found.extend((is_named && is_meant).then_some(Candidate { id, job, name, choices }));
        }
    }
    if found.len() > 1 {
        let listed = found.iter().take(10).map(|step| format!("{} (`{}` of {})", step.id, step.name, step.job.label()));
        return Err(RejectionCode::Invalid.because(
            format!("{} steps of run {} could be meant", found.len(), run.id),
            format!("choose with `--step`: {}", Vec::from_iter(listed).join(", ")),
        ));
    }
    let state = if request.action == Choice::MarkFailed { "is under way" } else { "waits for someone to intervene" };
    found.pop().ok_or_else(|| {
        RejectionCode::Conflict.because(
            format!("no such step of run {} {state}", run.id),
            format!("`belay show {}` says how it stands", run.id),
        )
    })
}
