//! Starts automatic promotions once their source has proved a release.

use crate::base::time::Time;
use crate::daemon::writer::transaction::Transaction;
use crate::engine::{Event, trigger};

#[derive(Default)]
pub struct Promotions {
    /// When the next soak time ends.
    next_due: Option<Time>,
}

impl Promotions {
    pub fn next_due(&self) -> Option<Time> {
        self.next_due
    }

    /// Withdraws the waiting promotions that their source no longer supports. Returns whether there were any.
    pub fn withdraw_outdated(transaction: &mut Transaction) -> bool {
        if !transaction.daemon.state.has_unfinished_promotions() {
            return false;
        }
        let Some(context) = transaction.daemon.context() else { return false };
        let outdated = trigger::outdated_promotions(context, |service: &str| transaction.may_have_changed(service));
        let has_found_any = !outdated.is_empty();
        for (job, reason) in outdated {
            transaction.decide(Event::Withdraw(vec![job], reason));
        }
        has_found_any
    }

    /// Starts the automatic promotions that are owed by now, and notes when the next soak time ends.
    pub fn start_due(&mut self, transaction: &mut Transaction) {
        let Some(context) = transaction.daemon.context() else { return };
        let trigger::OwedPromotions { proposals, next_due } = trigger::promotions_owed(context);
        self.next_due = next_due;
        for proposal in proposals {
            transaction.decide(Event::Submit(proposal));
        }
    }
}
