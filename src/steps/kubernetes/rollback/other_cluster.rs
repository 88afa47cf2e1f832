//! Rolls back past a release that pointed the target at another cluster.

use std::time::Duration;

use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::state::inventory::Item;
use crate::system::cluster::{Access, Api};
use crate::system::progress::Fallible;

const PATIENCE: Duration = Duration::from_secs(30);

impl Session<'_> {
    /// Only what a failed release has made there is deleted. What has been live stays, as it may have the traffic.
    pub fn leave_other_cluster(&mut self) {
        let Some(context) = self.inventory.context.clone() else { return };
        let Some(newest) = self.inventory.last_applied() else { return };
        if context == self.api.access.context {
            return;
        }
        let has_failed = self.inventory.settled.is_some_and(|(settled, _)| settled < newest);
        let was_never_live = |item: &Item| has_failed && item.first == newest && !item.was_adopted;
        let leaves_something = self.inventory.items.iter().any(|item| item.last == newest && !was_never_live(item));

        let inventory = self.inventory.clone();
        let is_same_cluster = self.sweep_through(&context, was_never_live).unwrap_or_else(|fault| {
            self.say(&format!("warning: {fault}"));
            false
        });
        self.inventory = inventory;
        if leaves_something && !is_same_cluster {
            self.leave_as_is(&format!("the objects in the cluster of the context `{context}` are left running"));
        }
    }

    /// Returns whether the context is only another way into this step's own cluster.
    fn sweep_through(&mut self, context: &str, is_doomed: impl Fn(&Item) -> bool) -> Fallible<bool> {
        let other = Api::connect(Access::find(Some(context), None)?, self.api.observer, PATIENCE)?;
        let is_same_cluster = other.server() == self.api.server();
        if self.inventory.items.iter().any(&is_doomed) {
            self.say(&format!("deleting what was added through the context {context}"));
        }
        let own = std::mem::replace(&mut self.api, other);
        let swept = self.end_detours().and_then(|()| self.sweep(is_doomed));
        self.api = own;
        swept.map(|()| is_same_cluster)
    }
}
