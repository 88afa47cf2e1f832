//! Starts automatic promotions once their source has proved a release.

use std::sync::Arc;

use crate::base::time::Time;
use crate::daemon::queries::DaemonState;
use crate::daemon::writer::transaction::Transaction;
use crate::engine::trigger::PromotionAgenda;
use crate::engine::{Changes, Event, State, trigger};
use crate::model::plan::Revision;

#[derive(Default)]
pub struct Promotions {
    agenda: PromotionAgenda,
    /// The first branch's tip, as the agenda knows it.
    tip: Option<Arc<Revision>>,
}

impl Promotions {
    /// Returns when the next soak time ends.
    pub fn next_due(&self) -> Option<Time> {
        self.agenda.next_due()
    }

    pub fn note_changes(&mut self, state: &State, changes: &Changes) {
        self.agenda.note_changes(state, changes);
    }

    /// Withdraws the waiting promotions that their source no longer supports. Returns whether there were any.
    pub fn withdraw_outdated(&mut self, transaction: &mut Transaction) -> bool {
        self.follow_tip(transaction.daemon);
        if !transaction.daemon.state.has_unfinished_promotions() {
            return false;
        }
        let Some(context) = transaction.daemon.context() else { return false };
        let may_have_changed = |service: &str| {
            // A new tip has woken every service whose jobs it changes.
            let may_have_new_jobs = transaction.has_new_tip() && self.agenda.is_awake(service);
            may_have_new_jobs || transaction.has_changed_targets_of(service)
        };
        let outdated = trigger::outdated_promotions(context, may_have_changed);
        let has_found_any = !outdated.is_empty();
        for (job, reason) in outdated {
            transaction.decide(Event::Withdraw(vec![job], reason));
        }
        has_found_any
    }

    /// Starts the automatic promotions that are owed by now.
    pub fn start_due(&mut self, transaction: &mut Transaction) {
        self.follow_tip(transaction.daemon);
        let Some(context) = transaction.daemon.context() else { return };
        let proposals = trigger::promotions_owed(context, &mut self.agenda);
        #[cfg(test)]
        self.assert_none_overslept(transaction.daemon, &proposals);
        for proposal in proposals {
            transaction.decide(Event::Submit(proposal));
        }
    }

    /// Tells the agenda of any change to the first branch's tip since the last call.
    fn follow_tip(&mut self, daemon: &DaemonState) {
        let tip = daemon.first_tip().map(|(_, tip)| tip.clone());
        match (&self.tip, &tip) {
            (Some(old), Some(new)) if Arc::ptr_eq(old, new) => {}
            (Some(old), Some(new)) => self.agenda.note_new_tip(old, new),
            _ => self.agenda = PromotionAgenda::default(),
        }
        self.tip = tip;
    }

    /// Has every simulation check that looking at all services, with nothing cached, would promote just the same.
    #[cfg(test)]
    fn assert_none_overslept(&self, daemon: &DaemonState, proposals: &[crate::engine::Proposal]) {
        let Some(context) = daemon.context() else { return };
        let mut all_awake = PromotionAgenda::default();
        let expected = daemon.revision_cache.without_entries(|| trigger::promotions_owed(context, &mut all_awake));
        let outline = |proposal: &crate::engine::Proposal| {
            let jobs = proposal.jobs.iter().map(|job| (job.work.target.clone(), job.work.fingerprint));
            (proposal.origin.commit.clone(), jobs.collect::<Vec<_>>())
        };
        let found: Vec<_> = proposals.iter().map(outline).collect();
        assert_eq!(found, expected.iter().map(outline).collect::<Vec<_>>(), "a promotion was asleep");
        if let Some(soak_end) = all_awake.next_due() {
            assert!(self.next_due().is_some_and(|due| due <= soak_end), "the end of a soak would be missed");
        }
    }
}
