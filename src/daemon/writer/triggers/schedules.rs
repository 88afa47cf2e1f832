//! Fires the first branch's cron schedules.

use super::deliveries::{self, TriggerEvent};
use crate::base::time::Time;
use crate::daemon::store::recorded_settings::SCHEDULE_CURSORS;
use crate::daemon::store::{DeliveryOutcome, StoreError};
use crate::daemon::writer::transaction::Transaction;
use crate::engine::Trigger;
use crate::engine::trigger::{self, Cursors};

#[derive(Default)]
pub struct Schedules {
    /// When a schedule next fires, as of the last call of [`Self::fire_due`].
    next_due: Option<Time>,
}

impl Schedules {
    pub fn next_due(&self) -> Option<Time> {
        self.next_due
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.next_due.is_some_and(|next| next <= now)
    }

    /// Fires each schedule whose time has come, or records it as missed.
    pub fn fire_due(&mut self, transaction: &mut Transaction) -> Result<(), StoreError> {
        let now = transaction.daemon.now;
        let Some(tip) = transaction.daemon.first_tip().map(|(_, tip)| tip.clone()) else { return Ok(()) };
        let stored: Cursors = transaction.daemon.store.settings().get(SCHEDULE_CURSORS)?.unwrap_or_default();
        let mut cursors = stored.clone();
        let trigger::DueSchedules { firings, next_due } = trigger::due(&tip, &mut cursors, now);
        for due in firings {
            // The key names the schedule and the instant, so no instant fires twice, even if the clock is set back.
            if transaction.daemon.store.deliveries().get(due.pipeline, &due.key)?.is_some() {
                continue;
            }
            let mut delivery = deliveries::new(now, "schedule", due.pipeline, Some(due.instant.to_string()));
            if due.too_late {
                delivery.verdict = DeliveryOutcome::Missed;
                delivery.detail = format!("it was more than {} ago", due.schedule.deadline);
            } else {
                let payload = serde_json::json!({ "type": "schedule", "scheduled_at": due.instant });
                let event =
                    TriggerEvent { trigger: Trigger::Schedule, rule: &due.schedule.rule, payload, caller: None };
                // The delivery has the reason for a refusal.
                let _ = deliveries::fire(transaction, event, &mut delivery);
            }
            deliveries::record(transaction, Some(&due.key), &delivery)?;
        }
        self.next_due = next_due;
        if cursors != stored {
            transaction.daemon.store.settings().set(SCHEDULE_CURSORS, &cursors)?;
        }
        // A rebuilt daemon takes a schedule that the record lacks for new, and would miss a firing during the outage.
        if !schedules_in(&cursors).eq(schedules_in(&stored)) {
            transaction.unrecorded().make_due();
        }
        Ok(())
    }
}

/// Lists the hash of each schedule that has a cursor, with its pipeline.
fn schedules_in(cursors: &Cursors) -> impl Iterator<Item = (&String, &String)> {
    cursors.iter().flat_map(|(pipeline, schedules)| schedules.keys().map(move |hash| (pipeline, hash)))
}
