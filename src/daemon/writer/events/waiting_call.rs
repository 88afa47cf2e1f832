//! Brings the version in a webhook's call to the targets that were paused or broken when it came, and to those
//! behind them.
//!
//! Each target is offered the call once, when it is free. None gets it after a newer version, or after it has failed
//! anywhere. A call that gives no version asks for something to be done now, so it never waits.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::new_names::NewNames;
use super::rollout::{Rollout, Since, fire_for, first_try, paused_or_broken, proposed_targets, targets_from};
use crate::base::expr::Value;
use crate::daemon::queries::World;
use crate::daemon::store::{Delivery, DeliveryOutcome, StoreError};
use crate::daemon::writer::actions::reaches_jobs;
use crate::daemon::writer::core::Core;
use crate::engine::trigger::{self, Context, Request, Requested};
use crate::engine::{Release, RunId, Trigger};
use crate::model::catalog::TargetId;
use crate::model::entities::Rule;
use crate::model::plan::{Plan, PlanJob};
use crate::system::access::{Principal, Role};

const WAITING_CALLS: &str = "waiting-calls";
/// The list is read whenever a target may have become free.
const LARGEST_KEPT_EVENT: usize = 256 << 10;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct WaitingCall {
    pipeline: String,
    /// The trigger's id, if it has a file of its own.
    trigger: Option<String>,
    caller: String,
    /// The environments that the caller was limited to, if any.
    environments: Vec<String>,
    /// Encrypted, because a payload may hold anything.
    sealed_event: String,
    /// The names of the inputs that it gives.
    inputs: BTreeSet<String>,
    /// The targets that it was for, and those of them that have not been offered it.
    chosen: BTreeSet<TargetId>,
    pending: BTreeSet<TargetId>,
    rollout: Rollout,
}

/// A call that has just been acted on.
pub(super) struct Call<'a> {
    pub pipeline: &'a str,
    pub trigger: Option<&'a str>,
    pub rule: &'a Rule,
    pub event: Value,
    pub caller: &'a Principal,
}

/// Tells whether one of these inputs makes the job's version. A broken job is taken to until it can be read.
fn takes_version(job: &PlanJob, inputs: &BTreeSet<String>) -> bool {
    let Ok(content) = &job.content else { return !inputs.is_empty() };
    content.spec.version_inputs.values().flatten().any(|name| inputs.contains(name))
}

fn targets_of_runs(world: &World, runs: &[RunId]) -> BTreeSet<TargetId> {
    let mut targets = BTreeSet::new();
    for run in runs.iter().filter_map(|id| world.run(*id).ok()) {
        targets.extend(run.jobs.iter().filter_map(|job| job.work.target.clone()));
    }
    targets
}

impl Core {
    /// Keeps a call for the targets that it could not reach, and says so in its delivery. For the targets that it
    /// gives a version, older calls stop waiting. `rollout` is from before the call was acted on.
    pub(super) fn keep_call(
        &mut self,
        call: Call,
        mut rollout: Rollout,
        delivery: &mut Delivery,
    ) -> Result<(), StoreError> {
        let Ok(context) = self.context() else { return Ok(()) };
        let Ok(plan) = trigger::find_plan(context.tip, call.pipeline) else { return Ok(()) };
        let request = Request::new(call.pipeline, Trigger::Webhook, &call.caller.name);
        let Ok(Ok(mut request)) = request.for_event(call.rule, call.event, context) else { return Ok(()) };
        request.filter.resolve_names(&context.tip.catalog);
        let inputs = BTreeSet::from_iter(request.inputs.keys().cloned());
        let mut chosen = BTreeSet::new();
        for job in plan.jobs.iter().filter(|job| takes_version(job, &inputs)) {
            if let Some(target) = &job.target
                && request.filter.matches(target)
                && call.caller.reaches(Some(&target.environment))
            {
                chosen.insert(target.clone());
            }
        }

        let stored: Vec<WaitingCall> = self.world.store.setting(WAITING_CALLS)?.unwrap_or_default();
        let mut calls = stored.clone();
        for older in &mut calls {
            older.pending = &older.pending - &chosen;
        }
        calls.retain(|older| !older.pending.is_empty());

        let left_out = &chosen - &targets_of_runs(&self.world, &delivery.runs);
        let obstructed = targets_from(plan, &paused_or_broken(plan, &self.world));
        // What was left out for another reason does not get the version, so nothing behind it may.
        let pending = &left_out - &targets_from(plan, &(&left_out - &obstructed));
        let event = request.event.to_string();
        if !pending.is_empty() {
            let sealed_event = if event.len() > LARGEST_KEPT_EVENT {
                Err("it is larger than 256 KiB".to_owned())
            } else {
                self.handle.secret_store.seal(&event).map_err(|error| error.to_string())
            };
            match sealed_event {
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
        if calls == stored { Ok(()) } else { self.world.store.set_setting(WAITING_CALLS, &calls) }
    }

    pub(super) fn rename_in_calls(&self, names: &NewNames) -> Result<(), StoreError> {
        let Some(mut calls) = self.world.store.setting::<Vec<WaitingCall>>(WAITING_CALLS)? else { return Ok(()) };
        for call in calls.iter_mut().filter(|call| call.pipeline == names.old_pipeline) {
            call.pipeline.clone_from(&names.new_pipeline);
            names.apply_to(&mut call.chosen);
            names.apply_to(&mut call.pending);
            call.rollout.rename(names);
        }
        self.world.store.set_setting(WAITING_CALLS, &calls)
    }

    /// Fires the calls that wait, for the targets that are free by now.
    pub fn offer_waiting_calls(&mut self) -> Result<(), StoreError> {
        let Some(stored) = self.world.store.setting::<Vec<WaitingCall>>(WAITING_CALLS)? else { return Ok(()) };
        let mut calls = stored.clone();
        for call in &mut calls {
            self.offer_call(call)?;
        }
        calls.retain(|call| !call.pending.is_empty());
        if calls == stored { Ok(()) } else { self.world.store.set_setting(WAITING_CALLS, &calls) }
    }

    fn offer_call(&mut self, call: &mut WaitingCall) -> Result<(), StoreError> {
        let Ok(context) = self.context() else { return Ok(()) };
        let plan = match context.tip.plans.get(&call.pipeline) {
            Some(Ok(plan)) => plan,
            // A slip in a file can hide a pipeline until the next commit.
            Some(Err(_)) | None => return Ok(()),
        };
        let ready = call.take_ready_targets(plan, &self.world)?;
        if ready.is_empty() {
            return Ok(());
        }
        let fired = self.fire_again(call, context, plan, &ready);
        let refused = &ready - &fired.as_ref().map(proposed_targets).unwrap_or_default();
        call.pending = &call.pending - &targets_from(plan, &refused);

        let mut delivery = self.delivery("webhook", &call.pipeline, None);
        match fired {
            Ok(mut requested) => {
                // Stages without a target are not run by themselves.
                requested.proposals.retain(|proposal| proposal.jobs.iter().any(|job| job.work.target.is_some()));
                let acted = self.submit(requested);
                call.rollout.add_runs(&acted.runs);
                delivery.verdict =
                    if acted.runs.is_empty() { DeliveryOutcome::Skipped } else { DeliveryOutcome::Accepted };
                delivery.detail = format!("it had to wait; {}", acted.notes.join("; "));
                delivery.runs = acted.runs;
            }
            Err(why) => delivery.detail = format!("it had to wait; {why}"),
        }
        self.record(None, &delivery)
    }

    /// Applies the trigger as it is now, and the limits that the caller had.
    fn fire_again(
        &self,
        call: &WaitingCall,
        context: Context,
        plan: &Plan,
        ready: &BTreeSet<TargetId>,
    ) -> Result<Requested, String> {
        let hook = plan.pipeline.events.webhook(call.trigger.as_deref());
        let hook = hook.ok_or("the pipeline no longer has this webhook")?;
        let event =
            self.handle.secret_store.unseal(&call.sealed_event).map_err(|why| format!("cannot decrypt it: {why}"))?;
        let event: Value = serde_json::from_str(&event).map_err(|error| error.to_string())?;
        let fire = |left_out| -> Result<Requested, String> {
            let request = Request { left_out, ..Request::new(&call.pipeline, Trigger::Webhook, &call.caller) };
            let request =
                request.for_event(&hook.rule, event.clone(), context).map_err(|refusal| refusal.message)??;
            trigger::fire(context, request).map_err(|refusal| refusal.message)
        };
        let requested = fire_for(plan, &self.world, ready, |release| call.has_made(release), fire)?;
        let mut caller = Principal::new(&call.caller, Role::Deployer);
        caller.environments.clone_from(&call.environments);
        for proposal in &requested.proposals {
            reaches_jobs(&caller, &proposal.jobs).map_err(|rejection| rejection.message)?;
        }
        Ok(requested)
    }
}

impl WaitingCall {
    fn has_made(&self, release: &Release) -> bool {
        self.rollout.runs.contains(&first_try(release))
    }

    /// Stops waiting for the targets that must not get the version, and for those that can get it now, which it returns.
    fn take_ready_targets(&mut self, plan: &Plan, world: &World) -> Result<BTreeSet<TargetId>, StoreError> {
        if !self.rollout.follow_runs(world) {
            self.pending.clear();
            return Ok(BTreeSet::new());
        }
        let is_own = |release: &Release| self.has_made(release);
        let is_newer = |release: &Release| self.inputs.iter().any(|name| release.origin.inputs.contains_key(name));
        let mut not_free = paused_or_broken(plan, world);
        let mut passed_over = BTreeSet::new();
        let mut reached = BTreeSet::new();
        let mut has_failed = false;
        for target in &self.chosen {
            let is_pending = self.pending.contains(target);
            // A commit may have named a version of its own since.
            let follows_calls = plan.job_for(target).is_none_or(|job| takes_version(job, &self.inputs));
            match self.rollout.since_then(target, world, is_own, is_newer)? {
                Since::VersionFailed => has_failed = true,
                Since::Busy => _ = not_free.insert(target.clone()),
                Since::GotVersion => _ = reached.insert(target.clone()),
                Since::Nothing if is_pending && follows_calls => {}
                Since::Nothing | Since::GotNewer => _ = passed_over.insert(target.clone()),
            }
        }
        if has_failed {
            self.pending.clear();
        }
        self.pending = &(&self.pending - &reached) - &targets_from(plan, &passed_over);
        let mut ready = &self.pending - &targets_from(plan, &not_free);
        ready.retain(|target| plan.job_for(target).is_some());
        self.pending = &self.pending - &ready;
        Ok(ready)
    }
}
