//! Shortcuts to the queries, for callers that do not name them.

use std::sync::Arc;

use super::*;
use crate::base::snapshot::ObjectId;
use crate::daemon::store::StoreError;
use crate::engine::{Bar, Job, JobId, Origin, Release};
use crate::model::catalog::TargetId;
use crate::model::plan::Change;
use crate::system::access::Principal;

impl World {
    pub fn answer(&self, query: &Query, who: &Principal) -> Result<serde_json::Value, Rejection> {
        query.answer(self, who)
    }

    pub fn status(&self) -> Result<Status, Rejection> {
        status(self)
    }

    pub fn why(&self, wanted: &Targets) -> Result<Vec<Why>, Rejection> {
        why(self, wanted)
    }

    pub fn logins(&self, is_valid: impl Fn(ObjectId) -> bool) -> Result<Vec<LoginView>, Rejection> {
        logins(&self.store, self.now, is_valid)
    }

    pub fn letters(&self, query: &OutboxQuery) -> Result<Vec<OutboxMessageView>, Rejection> {
        outbox_messages(&self.store, query)
    }

    pub fn target_view(&self, target: &TargetId) -> TargetView {
        self.survey().view(target)
    }

    pub fn is_orphaned(&self, target: &TargetId) -> bool {
        self.survey().is_orphaned(target)
    }

    pub fn changes_of(&self, job: &Job, origin: &Origin) -> Result<Option<Vec<Change>>, StoreError> {
        self.changes().of_job(job, origin)
    }

    pub fn changes_of_rollback(&self, from: &Release, to: &Release) -> Result<Vec<Change>, StoreError> {
        self.changes().of_rollback(from, to)
    }

    pub fn rollback_destination(&self, target: &TargetId) -> Result<Option<Arc<Release>>, StoreError> {
        self.rollbacks().destination(target)
    }

    pub fn release_to_repeat(&self, destination: &Release, undone: &Release) -> Result<Arc<Release>, StoreError> {
        self.rollbacks().release_to_repeat(destination, undone)
    }

    pub fn bars_for(&self, undone: &[Arc<Release>], restored: &Release) -> Result<Vec<Bar>, StoreError> {
        self.rollbacks().bars_for(undone, restored)
    }

    pub fn check_visible(&self, job: JobId, who: &Principal) -> Result<(), Rejection> {
        self.seen_by(who).check_job(job)
    }
}
