//! Brings the version in a webhook's call to the targets that were paused or broken when it came, and to those
//! behind them.
//!
//! Each target is offered the call once, when it is free. None gets it after a newer version, or after it has failed
//! anywhere. A call that gives no version asks for something to be done now, so it never waits.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::deliveries;
use super::new_names::NewNames;
use super::rollout::{
    Rollout, Since, first_try, paused_or_broken, propose_for_ready, proposed_targets, targets_held_back_by,
};
use crate::base::expr::Value;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::recorded_settings::WAITING_CALLS;
use crate::daemon::store::{Delivery, Store, StoreError};
use crate::daemon::writer::actions::check_reaches_jobs;
use crate::daemon::writer::transaction::Transaction;
use crate::engine::trigger::{self, Context, Refusal, Request, Requested};
use crate::engine::{Release, RunId, Trigger};
use crate::model::catalog::TargetId;
use crate::model::entities::Rule;
use crate::model::plan::{Plan, PlanJob};
use crate::system::access::{Principal, Role};
use crate::system::rejection::Rejection;
use crate::system::secrets::SecretStore;

/// A call with a larger payload is not kept, because the whole list is read whenever a target may have become free.
const LARGEST_KEPT_EVENT: usize = 256 << 10;

/// A call whose version some targets have yet to be offered.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct WaitingCall {
    pipeline: String,
    /// The trigger's id, if it has a file of its own.
    trigger: Option<String>,
    caller: String,
    /// The environments that the caller was limited to, if any.
    environments: Vec<String>,
    /// What expressions see as `trigger`. It is encrypted, because a payload may hold anything.
    sealed_event: String,
    /// The names of the inputs that it gives.
    inputs: BTreeSet<String>,
    /// The targets that the call was for.
    chosen: BTreeSet<TargetId>,
    /// The chosen targets that have not been offered the call.
    pending: BTreeSet<TargetId>,
    rollout: Rollout,
}

/// A call of a pipeline's webhook.
pub(super) struct Call<'a> {
    pub pipeline: &'a str,
    pub trigger: Option<&'a str>,
    pub event: Value,
    pub caller: &'a Principal,
}

/// Tells whether one of these inputs makes the job's version. For a broken job, any input is assumed to.
fn takes_version(job: &PlanJob, inputs: &BTreeSet<String>) -> bool {
    let Ok(content) = &job.content else { return !inputs.is_empty() };
    content.spec.version_inputs.values().flatten().any(|name| inputs.contains(name))
}

/// Lists the targets that some runs have jobs for.
fn targets_of_runs(daemon: &DaemonState, runs: &[RunId]) -> BTreeSet<TargetId> {
    let mut targets = BTreeSet::new();
    for run in runs.iter().filter_map(|id| daemon.run(*id).ok()) {
        targets.extend(run.jobs.iter().filter_map(|job| job.work.target.clone()));
    }
    targets
}

/// Why a call that has waited starts no run.
#[derive(Debug, thiserror::Error)]
enum FireAgainError {
    #[error("the pipeline no longer has this webhook")]
    WebhookGone,
    #[error("cannot decrypt it: {0}")]
    Decrypt(String),
    #[error(transparent)]
    Parse(#[from] serde_json::Error),
    #[error("{0}")]
    Ignored(&'static str),
    #[error("{}", .0.message)]
    Refused(Rejection),
}

impl From<Refusal> for FireAgainError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.into())
    }
}

/// Stores a call for the targets that it could not reach, and says so in its delivery. Call this after firing it.
///
/// Older calls stop waiting for the targets to which this one gives a version, so that they cannot overwrite it later.
/// `rollout` must have been made before the call's runs were started.
pub(super) fn keep(
    transaction: &mut Transaction,
    secret_store: &SecretStore,
    call: Call,
    rule: &Rule,
    mut rollout: Rollout,
    delivery: &mut Delivery,
) -> Result<(), StoreError> {
    let daemon = &*transaction.daemon;
    let Ok(context) = transaction.trigger_context() else { return Ok(()) };
    let Ok(plan) = trigger::find_plan(context.tip, call.pipeline) else { return Ok(()) };
    let request = Request::new(call.pipeline, Trigger::Webhook, &call.caller.name);
    // The rule is applied again, to learn which inputs and targets the call gave. A call that it ignores is not kept.
    let Ok(Ok(mut request)) = request.for_event(rule, call.event, context) else { return Ok(()) };
    request.filter.resolve_names(&context.tip.catalog);
    let inputs: BTreeSet<String> = request.inputs.keys().cloned().collect();
    let mut chosen = BTreeSet::new();
    for job in &plan.jobs {
        if let Some(target) = &job.target
            && takes_version(job, &inputs)
            && request.filter.matches(target)
            && call.caller.reaches(Some(&target.environment))
        {
            chosen.insert(target.clone());
        }
    }

    let stored: Vec<WaitingCall> = daemon.store.settings().get(WAITING_CALLS)?.unwrap_or_default();
    let mut calls = stored.clone();
    for older in &mut calls {
        older.pending = &older.pending - &chosen;
    }
    calls.retain(|older| !older.pending.is_empty());

    let left_out = &chosen - &targets_of_runs(daemon, &delivery.runs);
    let obstructed = targets_held_back_by(plan, &paused_or_broken(plan, daemon));
    // Only the targets that are paused or broken, or behind such a target, are waited for. A target that was left out
    // for another reason does not get the version, so nothing behind it may.
    let left_out_for_good = &left_out - &obstructed;
    let pending = &left_out - &targets_held_back_by(plan, &left_out_for_good);
    if !pending.is_empty() {
        match seal(secret_store, &request.event.to_string()) {
            Ok(sealed_event) => {
                rollout.add_runs(&delivery.runs);
                calls.push(WaitingCall {
                    pipeline: plan.id().to_owned(),
                    trigger: call.trigger.map(str::to_owned),
                    caller: call.caller.name.clone(),
                    environments: call.caller.environments.clone(),
                    sealed_event,
                    inputs,
                    chosen,
                    pending,
                    rollout,
                });
                delivery.detail += "; the version is kept until it can be deployed";
            }
            Err(why) => delivery.detail += &format!("; the call cannot be kept, so send it again later: {why}"),
        }
    }
    if calls != stored {
        daemon.store.settings().set(WAITING_CALLS, &calls)?;
        transaction.unrecorded().make_due();
    }
    Ok(())
}

/// Why a payload cannot be kept.
#[derive(Debug, thiserror::Error)]
enum SealError {
    #[error("it is larger than 256 KiB")]
    TooLarge,
    #[error(transparent)]
    Encrypt(std::io::Error),
}

/// Encrypts a payload.
fn seal(secret_store: &SecretStore, event: &str) -> Result<String, SealError> {
    if event.len() > LARGEST_KEPT_EVENT {
        return Err(SealError::TooLarge);
    }
    secret_store.seal(event).map_err(SealError::Encrypt)
}

/// Makes the calls that wait for a renamed pipeline or target wait for its successor.
pub(super) fn rename(store: &Store, names: &NewNames) -> Result<(), StoreError> {
    let Some(mut calls) = store.settings().get::<Vec<WaitingCall>>(WAITING_CALLS)? else { return Ok(()) };
    for call in calls.iter_mut().filter(|call| call.pipeline == names.old_pipeline) {
        call.pipeline.clone_from(&names.new_pipeline);
        names.apply_to(&mut call.chosen);
        names.apply_to(&mut call.pending);
        call.rollout.rename(names);
    }
    store.settings().set(WAITING_CALLS, &calls)
}

/// Notes how far each waiting call's runs have got, and drops the calls that are to go no further.
pub(super) fn follow_runs(daemon: &DaemonState) -> Result<(), StoreError> {
    let Some(mut calls) = daemon.store.settings().get::<Vec<WaitingCall>>(WAITING_CALLS)? else { return Ok(()) };
    calls.retain_mut(|call| call.rollout.follow_runs(daemon));
    daemon.store.settings().set(WAITING_CALLS, &calls)
}

/// Fires the calls that wait, for the targets that are free by now.
pub(super) fn offer_all(transaction: &mut Transaction, secret_store: &SecretStore) -> Result<(), StoreError> {
    let Some(stored) = transaction.daemon.store.settings().get::<Vec<WaitingCall>>(WAITING_CALLS)? else {
        return Ok(());
    };
    let mut calls = stored.clone();
    for call in &mut calls {
        call.offer(transaction, secret_store)?;
    }
    calls.retain(|call| !call.pending.is_empty());
    if calls != stored {
        transaction.daemon.store.settings().set(WAITING_CALLS, &calls)?;
    }
    Ok(())
}

impl WaitingCall {
    /// Fires the call for its pending targets that are free by now, and records that as a delivery of its own.
    fn offer(&mut self, transaction: &mut Transaction, secret_store: &SecretStore) -> Result<(), StoreError> {
        let daemon = &*transaction.daemon;
        let Ok(context) = transaction.trigger_context() else { return Ok(()) };
        // A slip in a file can hide a pipeline until the next commit, so the call keeps waiting.
        let Some(Ok(plan)) = context.tip.plans.get(&self.pipeline) else { return Ok(()) };
        let ready = self.take_ready_targets(plan, daemon)?;
        if ready.is_empty() {
            return Ok(());
        }
        let fired = self.fire_again(daemon, secret_store, context, plan, &ready);
        let proposed = fired.as_ref().map(proposed_targets).unwrap_or_default();
        let refused = &ready - &proposed;
        // Each target is offered the call only once. If it does not take it, those behind it must not get it either.
        self.pending = &self.pending - &targets_held_back_by(plan, &refused);

        let mut delivery = deliveries::new(daemon.now, "webhook", &self.pipeline, None);
        match fired {
            Ok(mut requested) => {
                // Stages without a target are not run by themselves.
                requested.proposals.retain(|proposal| proposal.jobs.iter().any(|job| job.work.target.is_some()));
                deliveries::set_started(&mut delivery, transaction.start_runs(requested));
                self.rollout.add_runs(&delivery.runs);
            }
            Err(error) => delivery.detail = error.to_string(),
        }
        delivery.detail = format!("it had to wait; {}", delivery.detail);
        deliveries::record(transaction, None, &delivery)
    }

    /// Returns the runs that the call asks for on the `ready` targets, without starting them. It applies the trigger as
    /// it is now, and the limits that the caller had.
    fn fire_again(
        &self,
        daemon: &DaemonState,
        secret_store: &SecretStore,
        context: Context,
        plan: &Plan,
        ready: &BTreeSet<TargetId>,
    ) -> Result<Requested, FireAgainError> {
        let webhook = plan.pipeline.events.webhook(self.trigger.as_deref()).ok_or(FireAgainError::WebhookGone)?;
        let event = secret_store.unseal(&self.sealed_event).map_err(|why| FireAgainError::Decrypt(format!("{why}")))?;
        let event: Value = serde_json::from_str(&event)?;
        let fire = |left_out| -> Result<Requested, FireAgainError> {
            let request = Request { left_out, ..Request::new(&self.pipeline, Trigger::Webhook, &self.caller) };
            let request = request.for_event(&webhook.rule, event.clone(), context)?.map_err(FireAgainError::Ignored)?;
            Ok(trigger::fire(context, request)?)
        };
        let requested = propose_for_ready(plan, daemon, ready, |release| self.has_made(release), fire)?;

        let mut caller = Principal::new(&self.caller, Role::Deployer);
        caller.environments.clone_from(&self.environments);
        for proposal in &requested.proposals {
            check_reaches_jobs(&caller, &proposal.jobs).map_err(FireAgainError::Refused)?;
        }
        Ok(requested)
    }

    /// Tells whether a release is from one of this call's runs, or from a retry of one.
    fn has_made(&self, release: &Release) -> bool {
        self.rollout.runs.contains(&first_try(release))
    }

    /// Takes the targets that can get the version now out of `pending`, and returns them.
    ///
    /// It also drops those that need not or must not get it: the targets that have it already, and those that have
    /// moved on to another version, with all behind them. If the version has failed anywhere, it drops every target.
    fn take_ready_targets(&mut self, plan: &Plan, daemon: &DaemonState) -> Result<BTreeSet<TargetId>, StoreError> {
        if !self.rollout.follow_runs(daemon) {
            self.pending.clear();
            return Ok(BTreeSet::new());
        }
        let is_own = |release: &Release| self.has_made(release);
        // A call's versions have no order. A release is newer if a later run was given one of the same inputs.
        let is_newer = |release: &Release| self.inputs.iter().any(|name| release.origin.inputs.contains_key(name));
        let mut not_free = paused_or_broken(plan, daemon);
        let mut passed_over = BTreeSet::new();
        let mut reached = BTreeSet::new();
        let mut has_failed = false;
        for target in &self.chosen {
            let is_pending = self.pending.contains(target);
            // A commit may have named a version of its own since.
            let follows_calls = plan.job_for(target).is_none_or(|job| takes_version(job, &self.inputs));
            match self.rollout.since_then(target, daemon, is_own, is_newer)? {
                Since::VersionFailed => has_failed = true,
                Since::Busy => {
                    not_free.insert(target.clone());
                }
                Since::GotVersion => {
                    reached.insert(target.clone());
                }
                Since::Nothing if is_pending && follows_calls => {}
                Since::Nothing | Since::GotNewer => {
                    passed_over.insert(target.clone());
                }
            }
        }
        if has_failed {
            self.pending.clear();
        }
        self.pending = &(&self.pending - &reached) - &targets_held_back_by(plan, &passed_over);
        let mut ready = &self.pending - &targets_held_back_by(plan, &not_free);
        ready.retain(|target| plan.job_for(target).is_some());
        self.pending = &self.pending - &ready;
        Ok(ready)
    }
}
