//! Brings the engine's work in line with the tip of a ref.

use std::collections::HashMap;

use super::context::default_origin;
use super::promotion::{Demand, Outlook};
use super::{Assessment, Context, Leniency, Promoter, PromotionAgenda, TargetStatus};
use crate::base::snapshot::{RefName, short};
use crate::base::time::Time;
use crate::engine::{Command, Event, JobId, Mark, MarkKey, Origin, Pins, Proposal, State, Trigger};
use crate::model::catalog::TargetId;
use crate::model::plan::{Fingerprint, Plan, PlanJob, Revision};

/// Withdraws waiting work that the tip no longer asks for, and starts a run for whatever is owed.
///
/// A second call with the same tip changes nothing.
pub fn reconcile(state: &mut State, now: Time, git_ref: &RefName, tip: &Revision) -> Vec<Command> {
    let mut commands = Vec::new();
    // These are collected first, because the jobs that have them may be withdrawn next.
    let waiting_pins = waiting_pins(state);
    let stale = stale_jobs(state, git_ref, tip);
    if !stale.is_empty() {
        let reason = format!("commit {} changed it", short(&tip.commit.id));
        commands = state.decide(now, Event::Withdraw(stale, reason));
    }

    for plan in tip.healthy_plans() {
        if !plan.on_push || plan.skips_commit || has_fired(state, git_ref, plan) {
            continue;
        }
        let origin = default_origin(plan, git_ref, Trigger::Push);
        let Some(mut proposal) = Assessment::for_push(plan, git_ref, state).propose(origin) else { continue };
        for job in &mut proposal.jobs {
            let pins = job.work.target.as_ref().and_then(|target| waiting_pins.get(target));
            job.inherited = pins.cloned().unwrap_or_default();
        }
        commands.extend(state.decide(now, Event::Submit(proposal)));
    }
    commands
}

/// Collects the versions that waiting jobs were to deploy. They pass to the jobs that take their place.
fn waiting_pins(state: &State) -> HashMap<TargetId, Pins> {
    let mut pins = HashMap::new();
    for (_, job) in state.jobs() {
        if job.has_yet_to_begin()
            && !job.inherited.is_empty()
            && let Some(target) = &job.work.target
        {
            pins.insert(target.clone(), job.inherited.clone());
        }
    }
    pins
}

/// Lists the waiting jobs of earlier pushes whose targets the tip has changed or dropped.
///
/// Work for a pipeline or target that is broken at the tip stays: a broken file is no instruction to stop.
fn stale_jobs(state: &State, git_ref: &RefName, tip: &Revision) -> Vec<JobId> {
    let mut stale = Vec::new();
    for run in state.runs.values() {
        if !is_earlier_push(&run.origin, git_ref, tip) {
            continue;
        }
        let plan = match tip.plans.get(&run.origin.pipeline) {
            Some(Err(_)) => continue,
            Some(Ok(plan)) if plan.on_push => Some(plan),
            _ => None,
        };
        for (id, job) in run.jobs_with_ids() {
            if let Some(target) = &job.work.target
                && job.can_be_superseded()
                && !plan.is_some_and(|plan| is_still_planned(plan, target, job.work.fingerprint))
            {
                stale.push(id);
            }
        }
    }
    stale
}

/// Tells whether a run was started by a push to `git_ref` of something other than the tip. A promotion does not count,
/// as it is meant to deploy an older commit.
fn is_earlier_push(origin: &Origin, git_ref: &RefName, tip: &Revision) -> bool {
    origin.trigger == Trigger::Push
        && origin.keeps_versions
        && origin.git_ref == *git_ref
        && (origin.commit.id != tip.commit.id || origin.commit.tree != tip.commit.tree)
}

/// Tells whether a plan has a target at this fingerprint, or may have it among its broken ones.
fn is_still_planned(plan: &Plan, target: &TargetId, fingerprint: Fingerprint) -> bool {
    if let Some(PlanJob { content: Ok(content), .. }) = plan.job_for(target) {
        return content.fingerprint == fingerprint;
    }
    // The infrastructure of a broken target may be unknown, so it is not compared.
    let mut broken = plan.jobs.iter().filter(|job| job.content.is_err()).flat_map(|job| &job.target);
    broken.any(|other| other.service == target.service && other.environment == target.environment)
}

/// Finds the promotions to start now, among those that are awake. Under `on: push`, a promotion is owed as soon as a
/// release qualifies.
pub fn promotions_owed(context: Context, agenda: &mut PromotionAgenda) -> Vec<Proposal> {
    let mut proposals = Vec::new();
    agenda.wake_soaked(context.now);
    if agenda.is_empty() {
        return proposals;
    }
    let demand_for = |job: &PlanJob| match &job.target {
        Some(target) if agenda.is_awake(&target.service) => Demand::Wanted,
        _ => Demand::NotWanted,
    };
    let mut outlook = Outlook::default();
    for plan in context.tip.healthy_plans().filter(|plan| plan.on_push && plan.promotes()) {
        let origin = default_origin(plan, context.git_ref, Trigger::Push);
        let promoter = Promoter::new(context, plan, Leniency::NONE);
        proposals.extend(promoter.promote(&origin, demand_for).proposals);
        promoter.add_to_outlook(&mut outlook);
    }
    agenda.settle(outlook);
    proposals
}

/// Tells whether a push is to pass over a pipeline without targets. For a pipeline with targets, the answer is no.
///
/// It is passed over if it has fired at this fingerprint already. It runs only as a whole, so it is also passed over if
/// one of its stages is broken.
pub fn has_fired(state: &State, git_ref: &RefName, plan: &Plan) -> bool {
    let Some(fingerprint) = plan.fingerprint else { return false };
    let key = MarkKey { pipeline: plan.id().to_owned(), git_ref: git_ref.clone(), target: None };
    let mark = state.ledger.marks.get(&key);
    let unfinished_run = state.runs_of(plan.id(), git_ref).rfind(|run| run.origin.retry_of.is_none());
    let last_fired = match unfinished_run {
        Some(run) if mark.is_none_or(|mark| mark.age < run.id) => run.origin.fingerprint,
        _ => mark.map(|mark| mark.fingerprint),
    };
    last_fired == Some(fingerprint) || plan.jobs.iter().any(|job| job.content.is_err())
}

/// Notes a ref's fingerprints without deploying, so that only later changes to the ref run anything.
pub fn record(git_ref: &RefName, tip: &Revision) -> Event {
    let mut marks = Vec::new();
    for plan in tip.healthy_plans().filter(|plan| plan.on_push) {
        let key = |target| MarkKey { pipeline: plan.id().to_owned(), git_ref: git_ref.clone(), target };
        for job in &plan.jobs {
            if let Some(target) = &job.target
                && let Ok(content) = &job.content
            {
                marks.push((key(Some(target.clone())), Mark::recorded(content.fingerprint, &tip.commit)));
            }
        }
        if let Some(fingerprint) = plan.fingerprint {
            marks.push((key(None), Mark::recorded(fingerprint, &tip.commit)));
        }
    }
    Event::Record(marks)
}

/// Supposes that a tip has been deployed: every target gets a release, from a push pipeline where it has one.
pub fn assume_deployed(state: &mut State, now: Time, git_ref: &RefName, tip: &Revision) {
    state.decide(now, record(git_ref, tip));

    let has_known_targets = |plan: &&Plan| plan.has_targets() && plan.pipeline.written.open.is_empty();
    let mut plans: Vec<&Plan> = tip.healthy_plans().filter(has_known_targets).collect();
    plans.sort_by_key(|plan| !plan.on_push);
    for plan in plans {
        let assessment = Assessment::without_bars(plan, git_ref, state, &[], |_, _| TargetStatus::Owed);
        if let Some(proposal) = assessment.propose(default_origin(plan, git_ref, Trigger::Adopt)) {
            state.decide(now, Event::Assume(proposal));
        }
    }
}
