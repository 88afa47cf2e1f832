//! Fires a trigger for one event, and records what came of that as a delivery.
//!
//! Nothing here looks for duplicates. [`super::webhooks`] makes a webhook that is sent twice start only one run, by the
//! key that `ui/api/hooks/idempotency_key.rs` reads from its headers. [`super::schedules`] does the same for a
//! schedule's time.

use crate::base::expr::Value;
use crate::base::text::word;
use crate::base::time::Time;
use crate::daemon::notifications::content;
use crate::daemon::store::{Delivery, DeliveryOutcome, StoreError};
use crate::daemon::writer::actions::check_reaches_jobs;
use crate::daemon::writer::transaction::{Started, Transaction};
use crate::engine::Trigger;
use crate::engine::trigger::{self, Request};
use crate::model::entities::Rule;
use crate::model::statement::Statement;
use crate::system::access::{Principal, Role};
use crate::system::rejection::Rejection;

/// A schedule's time, a webhook's call, or a new tag.
pub(super) struct TriggerEvent<'a> {
    pub trigger: Trigger,
    /// The trigger's settings, such as its `if` and the inputs that it gives.
    pub rule: &'a Rule,
    /// What expressions see as `trigger`.
    pub payload: Value,
    /// Who has called a webhook. The event is refused if it would deploy outside the caller's environments.
    pub caller: Option<&'a Principal>,
}

/// Returns a delivery that counts as rejected until it is given another outcome.
///
/// `event` identifies the event: it is the scheduled instant, the webhook's idempotency key, or the image with its tag.
pub(super) fn new(now: Time, kind: &str, pipeline: &str, event: Option<String>) -> Delivery {
    Delivery { event, ..Delivery::new(now, kind, Some(pipeline), DeliveryOutcome::Rejected, "") }
}

/// Starts what an event asks for, and writes what came of it into `delivery`.
///
/// The caller has to pass the delivery to [`record`] afterwards, even if this fails.
pub(super) fn fire(
    transaction: &mut Transaction,
    event: TriggerEvent,
    delivery: &mut Delivery,
) -> Result<(), Rejection> {
    let result = try_fire(transaction, event, delivery);
    if let Err(rejection) = &result {
        delivery.detail.clone_from(&rejection.message);
    }
    result
}

/// Does the work of [`fire`], but leaves the reason for a refusal out of the delivery.
fn try_fire(transaction: &mut Transaction, event: TriggerEvent, delivery: &mut Delivery) -> Result<(), Rejection> {
    // Schedules and tags have no caller, and may reach every environment.
    let nobody = Principal::new("", Role::Deployer);
    let caller = event.caller.unwrap_or(&nobody);
    let context = transaction.trigger_context()?;
    let request = Request::new(delivery.pipeline.as_deref().unwrap_or_default(), event.trigger, &caller.name);
    let request = match request.for_event(event.rule, event.payload, context)? {
        Ok(request) => request,
        Err(why_ignored) => {
            delivery.verdict = DeliveryOutcome::Ignored;
            delivery.detail = why_ignored.to_owned();
            return Ok(());
        }
    };
    let requested = trigger::fire(context, request)?;
    for proposal in &requested.proposals {
        check_reaches_jobs(caller, &proposal.jobs)?;
    }
    set_started(delivery, transaction.start_runs(requested));
    Ok(())
}

/// Writes the runs that an event has started into its delivery.
pub(super) fn set_started(delivery: &mut Delivery, started: Started) {
    delivery.verdict = if started.runs.is_empty() { DeliveryOutcome::Skipped } else { DeliveryOutcome::Accepted };
    delivery.runs = started.runs;
    delivery.detail = Statement::list(started.notes).to_string();
}

/// Stores and logs a delivery, and notifies if its trigger has failed.
///
/// `key` is stored with it, so that the caller can recognise the same event when it comes again. A pipeline may use
/// each key only once, so the caller has to look it up first.
pub(super) fn record(transaction: &mut Transaction, key: Option<&str>, delivery: &Delivery) -> Result<(), StoreError> {
    let Delivery { kind, verdict, detail, .. } = delivery;
    let for_pipeline = delivery.pipeline.as_ref().map(|id| format!(" for `{id}`")).unwrap_or_default();
    transaction.log(format!("{kind}{for_pipeline} {}: {detail}", word(verdict)));

    // Only a call that has passed authentication has a digest. Anyone can cause the others, and must not be able to
    // page people that way. A Git host's hook belongs to no pipeline.
    let is_trusted = kind != "git" && (kind != "webhook" || delivery.digest.is_some());
    if is_trusted && matches!(verdict, DeliveryOutcome::Rejected | DeliveryOutcome::Missed) {
        let pipeline = delivery.pipeline.clone().unwrap_or_default();
        transaction.notify(content::of_trigger(pipeline, kind, detail, delivery.at))?;
    }
    transaction.daemon.store.deliveries().add(key, delivery)
}
