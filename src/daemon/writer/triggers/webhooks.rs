//! Fires pipelines for calls of their webhooks. A call that repeats an idempotency key starts nothing.
//!
//! This is where a webhook that is sent twice starts only one run: see [`Webhooks::receive_call`].
//! `ui/api/hooks/idempotency_key.rs` reads the key from the call's headers, and [`super::deliveries`] fires the trigger
//! and stores the key.

use super::deliveries::{self, TriggerEvent};
use super::rollout::Rollout;
use super::waiting_call::{self, Call};
use crate::daemon::store::{Delivery, DeliveryOutcome, StoreError};
use crate::daemon::writer::transaction::Transaction;
use crate::daemon::writer::{Acted, Hook};
use crate::engine::{Trigger, trigger};
use crate::model::entities::Rule;
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::secrets::SecretStore;

pub struct Webhooks {
    /// Encrypts the payloads of the calls that have to wait.
    secret_store: SecretStore,
}

impl Webhooks {
    pub fn new(secret_store: SecretStore) -> Self {
        Self { secret_store }
    }

    /// Acts on a hook, and records it. The inner error refuses the hook, and the outer error fails the transaction.
    pub fn receive(&self, transaction: &mut Transaction, hook: Hook) -> Result<Result<Acted, Rejection>, StoreError> {
        let now = transaction.daemon.now;
        match hook {
            Hook::Note(delivery) => {
                deliveries::record(transaction, None, &Delivery { at: now, ..delivery })?;
                Ok(Ok(Acted::default()))
            }
            Hook::Call { pipeline, trigger, key, digest, event, caller } => {
                let call = Call { pipeline: &pipeline, trigger: trigger.as_deref(), event, caller: &caller };
                let delivery = Delivery { digest: Some(digest), ..deliveries::new(now, "webhook", &pipeline, key) };
                self.receive_call(transaction, call, delivery)
            }
        }
    }

    /// Fires the calls that wait, for the targets that are free by now.
    pub fn offer_waiting_calls(&self, transaction: &mut Transaction) -> Result<(), StoreError> {
        waiting_call::offer_all(transaction, &self.secret_store)
    }

    /// Fires a call unless it has been accepted before, and records it. `delivery.event` is the call's idempotency key.
    ///
    /// The key is stored in the transaction that starts the runs, so a second call finds it even after a crash. That
    /// call is answered with the first one's runs. A call without a key is never a duplicate.
    fn receive_call(
        &self,
        transaction: &mut Transaction,
        call: Call,
        mut delivery: Delivery,
    ) -> Result<Result<Acted, Rejection>, StoreError> {
        // Each trigger of a pipeline has keys of its own, so one event may be sent to two of them.
        let key = delivery.event.as_ref().map(|key| match call.trigger {
            Some(id) => format!("webhook/{id} {key}"),
            None => format!("webhook {key}"),
        });
        let earlier = match &key {
            Some(key) => transaction.daemon.store.deliveries().get(call.pipeline, key)?,
            None => None,
        };
        let result = match earlier {
            Some(earlier) => mark_duplicate(&mut delivery, earlier),
            None => self.fire(transaction, call, &mut delivery)?,
        };
        if let Err(rejection) = &result {
            delivery.verdict = DeliveryOutcome::Rejected;
            delivery.detail.clone_from(&rejection.message);
        }
        // A delivery that started nothing may be sent again, once whatever stopped it is put right.
        let spent_key = if delivery.verdict == DeliveryOutcome::Accepted { key.as_deref() } else { None };
        deliveries::record(transaction, spent_key, &delivery)?;
        Ok(result.map(|()| Acted { verdict: Some(delivery.verdict), ..Acted::new(delivery.runs, [delivery.detail]) }))
    }

    /// Starts a call's runs, and keeps the call for the targets that cannot take it yet.
    fn fire(
        &self,
        transaction: &mut Transaction,
        call: Call,
        delivery: &mut Delivery,
    ) -> Result<Result<(), Rejection>, StoreError> {
        let rule = match find_rule(transaction, &call) {
            Ok(rule) => rule,
            Err(rejection) => return Ok(Err(rejection)),
        };
        let rollout = Rollout::new(&transaction.daemon.state);
        let payload = call.event.clone();
        let event = TriggerEvent { trigger: Trigger::Webhook, rule: &rule, payload, caller: Some(call.caller) };
        let fired = deliveries::fire(transaction, event, delivery);
        if fired.is_ok() {
            waiting_call::keep(transaction, &self.secret_store, call, &rule, rollout, delivery)?;
        }
        Ok(fired)
    }
}

/// Finds the settings of the webhook that was called. A commit may have removed it since the API checked the call.
fn find_rule(transaction: &Transaction, call: &Call) -> Result<Rule, Rejection> {
    let plan = trigger::find_plan(transaction.trigger_context()?.tip, call.pipeline)?;
    match plan.pipeline.events.webhook(call.trigger) {
        Some(webhook) => Ok(webhook.rule.clone()),
        None => Err(RejectionCode::NotFound.because("the pipeline no longer has a webhook", "add `on: webhook`")),
    }
}

/// Answers a repeated call with the runs of the first, provided that it has the same body.
fn mark_duplicate(delivery: &mut Delivery, first: Delivery) -> Result<(), Rejection> {
    if first.digest != delivery.digest {
        return Err(RejectionCode::Invalid
            .because("this key was used before with another body", "give each event a key of its own"));
    }
    delivery.verdict = DeliveryOutcome::Duplicate;
    delivery.detail = format!("first delivered at {}", first.at);
    delivery.runs = first.runs;
    Ok(())
}
