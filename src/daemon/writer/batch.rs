//! One transaction: everything is decided and stored, and only then acted on.

use super::Acted;
use super::core::Core;
use super::handle::Reply;
use super::news::Lines;
use crate::daemon::notifications::content;
use crate::daemon::queries::Rejection;
use crate::daemon::store::{AuditEntry, StoreError};
use crate::engine::{Command, Event, JobEvent, MarkKey};

/// Work that ends at once can make more work owed. This keeps a fault there from spinning for ever.
const MOST_ROUNDS: usize = 32;
const SMALLEST_STEP: std::time::Duration = std::time::Duration::from_secs(1);

/// What one transaction has decided, to be acted on once it is on disk.
#[derive(Default)]
pub(super) struct Batch {
    pub commands: Vec<Command>,
    /// Whether anything happened that could make a target owed.
    pub reconcile: bool,
    pub news: Lines,
    pub replies: Vec<(Reply<Acted>, Result<Acted, Rejection>)>,
    pub failed_run: bool,
    pub new_tip: bool,
    /// The services that have a target whose state has changed.
    pub changed_services: std::collections::BTreeSet<String>,
    pub tokens_changed: bool,
    pub audit: Vec<AuditEntry>,
    /// Freeing a large revision takes a while, so that waits until the steps have started.
    pub replaced_tips: Vec<std::sync::Arc<crate::model::plan::Revision>>,
}

impl Core {
    pub fn decide(&mut self, event: Event) {
        let commands = self.world.state.decide(self.world.now, event);
        self.batch.commands.extend(commands);
    }

    pub fn transact(&mut self, work: impl FnOnce(&mut Self) -> Result<(), StoreError>) -> Result<(), StoreError> {
        self.batch = Batch::default();
        // What was worked out by a clock that was ahead would otherwise wait for that time to come.
        let before = std::mem::replace(&mut self.world.now, self.config.clock.now());
        let has_stepped_back = before.since(self.world.now) > SMALLEST_STEP;
        (self.batch.reconcile, self.batch.new_tip) = (has_stepped_back, has_stepped_back);
        let stored = self.world.store.begin().and_then(|()| work(self)).and_then(|()| {
            self.save()?;
            // Until the source has answered, the stored tips may be out of date.
            for _ in 0..MOST_ROUNDS {
                if !std::mem::take(&mut self.batch.reconcile) || !self.listed {
                    break;
                }
                self.reconcile()?;
                self.withdraw_outdated_promotions();
                self.decide(Event::Tick);
                self.save()?;
                self.start_owed_promotions();
                self.offer_waiting_calls()?;
                self.save()?;
            }
            if self.listed && (self.batch.new_tip || self.next_schedule.is_some_and(|next| next <= self.world.now)) {
                self.fire_schedules()?;
                self.save()?;
            }
            let tokens = self.batch.tokens_changed.then(|| self.world.store.keys()).transpose()?;
            self.world.store.commit().map(|()| tokens)
        });
        stored.inspect_err(|_| self.world.store.abandon())?.into_iter().for_each(|keys| self.handle.keys.set(keys));
        if let Some(registries) = self.registries.as_ref().filter(|_| self.batch.new_tip) {
            let watches = self.watches();
            self.registry_problems.retain(|key, _| watches.iter().any(|watch| watch.key() == *key));
            let _ = registries.send(watches);
        }

        let batch = std::mem::take(&mut self.batch);
        batch
            .commands
            .into_iter()
            .filter_map(|command| self.handle.hub.execute(command))
            .for_each(|command| self.runner.execute(command));
        self.update_drift_watch(batch.new_tip);
        self.post();
        batch.news.publish(&self.handle.meters);
        batch.replies.into_iter().for_each(|(reply, result)| drop(reply.send(result)));
        self.saw_failure |= batch.failed_run;
        Ok(())
    }

    pub fn save(&mut self) -> Result<(), StoreError> {
        self.find_authors();
        let changes = self.world.state.take_changes();
        self.note(&changes);
        self.batch.changed_services.extend(changes.targets.iter().map(|target| target.service.clone()));
        self.batch.audit.drain(..).try_for_each(|entry| self.world.store.add_audit(&entry))?;
        let has_mail = changes.job_events.iter().any(|(_, job_event)| matches!(job_event, JobEvent::Mail(_)));
        if has_mail || !self.outbox.routes.all.is_empty() {
            let is_planned = |key: &MarkKey| {
                let plan =
                    self.world.tips.get(&key.git_ref).and_then(|tip| tip.plans.get(&key.pipeline)?.as_ref().ok());
                plan.zip(key.target.as_ref()).is_some_and(|(plan, target)| plan.job_for(target).is_some())
            };
            self.tell(content::of_changes(&self.world.state, &changes, &is_planned, self.world.now))?;
        }
        self.world.store.save(&self.world.state, &changes)
    }
}
