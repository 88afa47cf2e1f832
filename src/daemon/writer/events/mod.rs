//! Fires pipelines for schedules, webhooks and promotions that fall due.
//!
//! Each event is recorded in the same transaction as its runs, so none is lost or acted on twice.

mod artifacts;
mod new_names;
mod rollout;
mod waiting_call;
mod waiting_tag;

use self::new_names::NewNames;
use self::rollout::Rollout;
use self::waiting_call::Call;
use super::actions::reaches_jobs;
use super::core::Core;
use super::requests::{Acted, Hook};
use crate::base::expr::Value;
use crate::base::text::word;
use crate::daemon::queries::{Rejection, RejectionCode};
use crate::daemon::store::{Delivery, DeliveryOutcome, StoreError};
use crate::engine::trigger::{self, Cursors, Request};
use crate::engine::{Event, PipelineTarget, Trigger};
use crate::model::entities::Rule;
use crate::model::plan::Revision;
use crate::system::access::{Principal, Role};

const CURSORS: &str = "schedule-cursors";

impl Core {
    pub fn fire_schedules(&mut self) -> Result<(), StoreError> {
        let Some(tip) = self.world.first_tip().map(|(_, tip)| tip.clone()) else { return Ok(()) };
        let stored: Cursors = self.world.store.setting(CURSORS)?.unwrap_or_default();
        let mut cursors = stored.clone();
        let (due, next) = trigger::due(&tip, &mut cursors, self.world.now);
        for due in due {
            if self.world.store.delivery(due.pipeline, &due.key)?.is_some() {
                continue;
            }
            let mut delivery = self.delivery("schedule", due.pipeline, Some(due.instant.to_string()));
            if due.too_late {
                (delivery.verdict, delivery.detail) =
                    (DeliveryOutcome::Missed, format!("it was more than {} ago", due.schedule.deadline));
            } else {
                let event = serde_json::json!({ "type": "schedule", "scheduled_at": due.instant });
                let _ = self.fire(&mut delivery, Trigger::Schedule, &due.schedule.rule, event, None);
            }
            self.record(Some(&due.key), &delivery)?;
        }
        self.next_schedule = next;
        if cursors == stored { Ok(()) } else { self.world.store.set_setting(CURSORS, &cursors) }
    }

    pub fn withdraw_outdated_promotions(&mut self) {
        let Some(context) = self.world.context() else { return };
        let may_have_changed = |service: &str| self.batch.new_tip || self.batch.changed_services.contains(service);
        for (job, reason) in trigger::outdated_promotions(context, may_have_changed) {
            self.decide(Event::Withdraw(vec![job], reason));
        }
    }

    pub fn start_owed_promotions(&mut self) {
        let Some(context) = self.world.context() else { return };
        let (proposals, ripens) = trigger::promotions_owed(context);
        self.next_promotion = ripens;
        proposals.into_iter().for_each(|proposal| self.decide(Event::Submit(proposal)));
    }

    /// Makes the tags and calls that wait for a pipeline or a target wait for its successor.
    pub fn rename_in_waiting_events(
        &mut self,
        tip: &Revision,
        successors: &[(PipelineTarget, PipelineTarget)],
    ) -> Result<(), StoreError> {
        for names in NewNames::of_each_pipeline(tip, successors) {
            self.rename_in_tags(&names)?;
            self.rename_in_calls(&names)?;
        }
        Ok(())
    }

    pub fn hook(&mut self, hook: Hook) -> Result<Result<Acted, Rejection>, StoreError> {
        let (pipeline, id, key, digest, event, caller) = match hook {
            Hook::Note(delivery) => {
                return self.record(None, &Delivery { at: self.world.now, ..delivery }).map(|()| Ok(Acted::default()));
            }
            Hook::Call { pipeline, trigger, key, digest, event, caller } => {
                (pipeline, trigger, key, digest, event, caller)
            }
        };
        let mut delivery = Delivery { digest: Some(digest), ..self.delivery("webhook", &pipeline, key.clone()) };
        let key = key.map(|key| format!("webhook{} {key}", id.as_ref().map(|id| format!("/{id}")).unwrap_or_default()));
        let earlier = key.as_ref().map(|key| self.world.store.delivery(&pipeline, key)).transpose()?.flatten();
        let rule = self.context().and_then(|context| {
            Ok(trigger::find_plan(context.tip, &pipeline)?
                .pipeline
                .events
                .webhook(id.as_deref())
                .map(|hook| hook.rule.clone()))
        });
        let answer = match (&earlier, rule) {
            (Some(earlier), _) if earlier.digest != Some(digest) => Err(RejectionCode::Invalid
                .because("this key was used before with another body", "give each event a key of its own")),
            (Some(earlier), _) => {
                (delivery.verdict, delivery.runs, delivery.detail) =
                    (DeliveryOutcome::Duplicate, earlier.runs.clone(), format!("first delivered at {}", earlier.at));
                Ok(())
            }
            (None, Ok(Some(rule))) => {
                let rollout = Rollout::new(&self.world.state);
                let fired = self.fire(&mut delivery, Trigger::Webhook, &rule, event.clone(), Some(&caller));
                if fired.is_ok() {
                    let call =
                        Call { pipeline: &pipeline, trigger: id.as_deref(), rule: &rule, event, caller: &caller };
                    self.keep_call(call, rollout, &mut delivery)?;
                }
                fired
            }
            (None, Ok(None)) => {
                Err(RejectionCode::NotFound.because("the pipeline no longer has a webhook", "add `on: webhook`"))
            }
            (None, Err(rejection)) => Err(rejection),
        };
        if let Err(rejection) = &answer {
            (delivery.verdict, delivery.detail) = (DeliveryOutcome::Rejected, rejection.message.clone());
        }
        // A delivery that started nothing may be sent again, once whatever stopped it is put right.
        self.record(key.as_deref().filter(|_| delivery.verdict == DeliveryOutcome::Accepted), &delivery)?;
        Ok(answer.map(|()| Acted { verdict: Some(delivery.verdict), ..Acted::new(delivery.runs, [delivery.detail]) }))
    }

    fn delivery(&self, kind: &str, pipeline: &str, event: Option<String>) -> Delivery {
        Delivery { event, ..Delivery::new(self.world.now, kind, Some(pipeline), DeliveryOutcome::Rejected, "") }
    }

    /// Starts what an event asks for, and writes what came of it into `delivery`.
    fn fire(
        &mut self,
        delivery: &mut Delivery,
        trigger: Trigger,
        rule: &Rule,
        event: Value,
        caller: Option<&Principal>,
    ) -> Result<(), Rejection> {
        let nobody = Principal::new("", Role::Deployer);
        let caller = caller.unwrap_or(&nobody);
        let request = Request::new(delivery.pipeline.as_deref().unwrap_or_default(), trigger, &caller.name);
        let decided = self.context().and_then(|context| match request.for_event(rule, event, context)? {
            Err(why) => Ok(Err(why)),
            Ok(request) => {
                let requested = trigger::fire(context, request)?;
                requested.proposals.iter().try_for_each(|proposal| reaches_jobs(caller, &proposal.jobs))?;
                Ok(Ok(requested))
            }
        });
        match decided.inspect_err(|rejection| delivery.detail.clone_from(&rejection.message))? {
            Err(why) => (delivery.verdict, delivery.detail) = (DeliveryOutcome::Ignored, why.to_owned()),
            Ok(requested) => {
                let Acted { runs, notes, .. } = self.submit(requested);
                delivery.verdict = if runs.is_empty() { DeliveryOutcome::Skipped } else { DeliveryOutcome::Accepted };
                (delivery.runs, delivery.detail) = (runs, notes.join("; "));
            }
        }
        Ok(())
    }

    fn record(&mut self, key: Option<&str>, delivery: &Delivery) -> Result<(), StoreError> {
        let pipeline = delivery.pipeline.as_ref().map(|id| format!(" for `{id}`")).unwrap_or_default();
        self.batch.news.push(format!("{}{pipeline} {}: {}", delivery.kind, word(&delivery.verdict), delivery.detail));
        // A caller that has not proved itself leaves no digest, and must not be able to page anyone.
        let is_known = delivery.kind != "git" && (delivery.kind != "webhook" || delivery.digest.is_some());
        let has_failed = is_known && matches!(delivery.verdict, DeliveryOutcome::Rejected | DeliveryOutcome::Missed);
        self.tell(has_failed.then(|| {
            crate::daemon::notifications::content::of_trigger(
                delivery.pipeline.clone().unwrap_or_default(),
                &delivery.kind,
                &delivery.detail,
                delivery.at,
            )
        }))?;
        self.world.store.add_delivery(key, delivery)
    }
}
