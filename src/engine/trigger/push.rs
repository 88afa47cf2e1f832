//! Brings the engine's work in line with the tip of a ref.

use std::collections::HashMap;

use super::propose::origin;
use super::{Assessment, TargetStatus};
use super::{Context, Leniency, Promoter};
use crate::base::snapshot::{RefName, short};
use crate::base::time::Time;
use crate::engine::Proposal;
use crate::engine::{Command, Event, JobId, Mark, MarkKey, Pins, State, Trigger};
use crate::model::catalog::TargetId;
use crate::model::plan::{Plan, Revision};

/// Withdraws waiting work that the tip no longer asks for, and starts a run for whatever is owed.
/// Doing so again changes nothing.
pub fn reconcile(state: &mut State, now: Time, git_ref: &RefName, tip: &Revision) -> Vec<Command> {
    let mut commands = Vec::new();
    let waiting_pins = waiting_pins(state);
    let stale = stale_jobs(state, git_ref, tip);
    if !stale.is_empty() {
        commands = state.decide(now, Event::Withdraw(stale, format!("commit {} changed it", short(&tip.commit.id))));
    }
    for plan in tip.healthy_plans().filter(|plan| plan.on_push && !plan.skips_commit) {
        if has_fired(state, git_ref, plan) {
            continue;
        }
        let origin = origin(plan, git_ref, Trigger::Push);
        let Some(mut proposal) = Assessment::for_push(plan, git_ref, state).propose(origin) else { continue };
        for job in &mut proposal.jobs {
            job.inherited =
                job.work.target.as_ref().and_then(|target| waiting_pins.get(target)).cloned().unwrap_or_default();
        }
        commands.extend(state.decide(now, Event::Submit(proposal)));
    }
    commands
}

/// Under `on: push`, a promotion is owed as soon as a release qualifies. Returns the runs that are
/// owed now, and when a release that is soaking will be.
pub fn promotions_owed(context: Context) -> (Vec<Proposal>, Option<Time>) {
    let (mut proposals, mut ripening) = (Vec::new(), Vec::new());
    for plan in context.tip.healthy_plans().filter(|plan| plan.on_push) {
        let base = origin(plan, context.git_ref, Trigger::Push);
        let promoted = Promoter::new(context, plan, Leniency::default()).promote(&base, |_| Some(None));
        proposals.extend(promoted.requested.proposals);
        ripening.extend(promoted.ripens);
    }
    (proposals, ripening.into_iter().min())
}

/// The versions that waiting work was to deploy. They pass to the work that takes its place.
fn waiting_pins(state: &State) -> HashMap<TargetId, Pins> {
    let waiting = state.jobs().filter(|(_, job)| job.has_yet_to_begin() && !job.inherited.is_empty());
    waiting.filter_map(|(_, job)| Some((job.work.target.clone()?, job.inherited.clone()))).collect()
}

/// Work for a target that is broken at the tip stays: a broken file is no instruction to stop.
fn stale_jobs(state: &State, git_ref: &RefName, tip: &Revision) -> Vec<JobId> {
    let mut stale = Vec::new();
    for run in state.runs.values().filter(|run| {
        run.origin.trigger == Trigger::Push
            && run.origin.keeps_versions
            && run.origin.git_ref == *git_ref
            && (&run.origin.commit.id, run.origin.commit.tree) != (&tip.commit.id, tip.commit.tree)
    }) {
        let plan = match tip.plans.get(&run.origin.pipeline) {
            Some(Err(_)) => continue,
            plan => plan.and_then(|plan| plan.as_ref().ok()).filter(|plan| plan.on_push),
        };
        let planned = plan.iter().flat_map(|plan| &plan.jobs);
        let wanted: HashMap<_, _> = planned
            .clone()
            .filter_map(|job| Some((job.target.as_ref()?, job.content.as_ref().ok()?.fingerprint)))
            .collect();
        let broken: Vec<_> = planned.filter(|job| job.content.is_err()).flat_map(|job| &job.target).collect();
        for (id, job) in run.jobs_with_ids().filter(|(_, job)| job.can_be_superseded()) {
            let Some(target) = &job.work.target else { continue };
            let unknown = || {
                broken.iter().any(|other| other.service == target.service && other.environment == target.environment)
            };
            stale.extend(
                wanted.get(target).map_or_else(|| !unknown(), |wanted| *wanted != job.work.fingerprint).then_some(id),
            );
        }
    }
    stale
}

/// Tells whether a pipeline without targets has already fired for this push.
pub fn has_fired(state: &State, git_ref: &RefName, plan: &Plan) -> bool {
    let Some(fingerprint) = plan.fingerprint else { return false };
    let key = MarkKey { pipeline: plan.id().to_owned(), git_ref: git_ref.clone(), target: None };
    let mark = state.ledger.marks.get(&key);
    let unfinished =
        state.runs.values().rev().find(|run| run.origin.mark_key(None) == key && run.origin.retry_of.is_none());
    let newer = unfinished.filter(|run| mark.is_none_or(|mark| mark.age < run.id));
    let last = newer.map_or(mark.map(|mark| mark.fingerprint), |run| run.origin.fingerprint);
    last == Some(fingerprint) || plan.jobs.iter().any(|job| job.content.is_err())
}

/// Notes a ref's fingerprints without deploying, so that only later changes to it run anything.
pub fn record(git_ref: &RefName, tip: &Revision) -> Event {
    let mut marks = Vec::new();
    for plan in tip.healthy_plans().filter(|plan| plan.on_push) {
        let targets = plan
            .jobs
            .iter()
            .filter_map(|job| Some((Some(job.target.clone()?), job.content.as_ref().ok()?.fingerprint)));
        for (target, fingerprint) in targets.chain(plan.fingerprint.map(|fingerprint| (None, fingerprint))) {
            marks.push((
                MarkKey { pipeline: plan.id().to_owned(), git_ref: git_ref.clone(), target },
                Mark::recorded(fingerprint, &tip.commit),
            ));
        }
    }
    Event::Record(marks)
}

/// Takes a tip as live: every target gets a release, from a push pipeline where it has one.
pub fn adopt(state: &mut State, now: Time, git_ref: &RefName, tip: &Revision) {
    state.decide(now, record(git_ref, tip));
    let mut plans: Vec<&Plan> = tip
        .healthy_plans()
        .filter(|plan| plan.fingerprint.is_none() && plan.pipeline.written.open.is_empty())
        .collect();
    plans.sort_by_key(|plan| !plan.on_push);
    for plan in plans {
        let assessment = Assessment::new(plan, git_ref, state, &[], |_, _| TargetStatus::Owed);
        if let Some(proposal) = assessment.propose(origin(plan, git_ref, Trigger::Adopt)) {
            state.decide(now, Event::Adopt(proposal));
        }
    }
}
