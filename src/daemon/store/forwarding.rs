//! Shortcuts to the tables' methods, for callers that do not name the table.

use std::collections::BTreeSet;

use super::*;
use crate::base::snapshot::{Commit, ObjectId, Objects, RefName, Tree};
use crate::base::time::Time;
use crate::daemon::notifications::content::{Alert, Message};
use crate::engine::{Changes, Release, ReleaseId, Run, RunId, State};
use crate::model::catalog::TargetId;
use crate::model::plan::{Fingerprint, Route};
use crate::system::access::{Login, Token};

impl Store {
    pub fn setting<T: serde::de::DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.settings().get(key)
    }

    pub fn set_setting(&self, key: &str, value: &impl serde::Serialize) -> Result<()> {
        self.settings().set(key, value)
    }

    pub fn skip_release_ids(&self, last: ReleaseId) -> Result<()> {
        self.engine_state().skip_release_ids(last)
    }

    pub fn save(&self, state: &State, changes: &Changes) -> Result<()> {
        self.engine_state().save(state, changes)
    }

    #[allow(dead_code)]
    pub fn run_summary(&self, id: RunId) -> Result<Option<RunSummary>> {
        self.runs_table().summary(id)
    }

    pub fn run(&self, id: RunId) -> Result<Option<Run>> {
        self.runs_table().get(id)
    }

    pub fn runs(&self, pipeline: Option<&str>, before: RunId, limit: usize) -> Result<Vec<RunSummary>> {
        self.runs_table().list(pipeline, before, limit)
    }

    pub fn targets_of(&self, run: RunId) -> Result<Vec<TargetId>> {
        self.runs_table().targets_of(run)
    }

    pub fn runs_before(&self, time: Time) -> Result<Vec<RunId>> {
        self.runs_table().ended_before(time)
    }

    pub fn delete_run(&self, id: RunId) -> Result<()> {
        self.runs_table().delete(id)
    }

    pub fn release(&self, id: ReleaseId) -> Result<Option<Release>> {
        self.releases_table().get(id)
    }

    pub fn releases(&self, target: &TargetId, more: impl FnMut(&Release) -> bool) -> Result<Vec<Release>> {
        self.releases_table().list_while(target, more)
    }

    pub fn released_targets(&self, service: &str) -> Result<Vec<TargetId>> {
        self.releases_table().targets_of(service)
    }

    pub fn releases_before(&self, time: Time) -> Result<Vec<(TargetId, ReleaseId)>> {
        self.releases_table().started_before(time)
    }

    pub fn oldest_of_last(&self, target: &TargetId, count: usize, up_to: ReleaseId) -> Result<Option<ReleaseId>> {
        self.releases_table().oldest_of_last(target, count, up_to)
    }

    pub fn delete_releases(
        &self,
        target: &TargetId,
        ids: &[ReleaseId],
        is_under_way: impl Fn(&Release) -> bool,
    ) -> Result<()> {
        self.releases_table().delete(target, ids, is_under_way)
    }

    pub fn runs_of_releases(&self) -> Result<BTreeSet<RunId>> {
        self.releases_table().run_ids()
    }

    pub fn import(&self, tree: &Tree, stored: Option<&Tree>, source: &dyn Objects) -> Result<()> {
        self.objects().import(tree, stored, source)
    }

    pub fn has(&self, id: ObjectId) -> Result<bool> {
        self.objects().contains(id)
    }

    pub fn unused_objects(&self, roots: Vec<ObjectId>) -> Result<Vec<ObjectId>> {
        self.unused_objects_table().find(roots)
    }

    pub fn delete_objects(&self, ids: &[ObjectId]) -> Result<usize> {
        self.unused_objects_table().delete(ids)
    }

    pub fn watch_imports(&self) {
        self.unused_objects_table().watch_imports()
    }

    pub fn stop_watching_imports(&self) {
        self.unused_objects_table().stop_watching_imports()
    }

    pub fn set_ref(&self, name: &RefName, record: &RefRecord) -> Result<()> {
        self.refs().set(name, record)
    }

    pub fn add_rewrite(&self, rewrite: &Rewrite) -> Result<()> {
        self.refs().add_rewrite(rewrite)
    }

    pub fn add_letter(&self, route: &str, key: Option<&str>, message: Message) -> Result<()> {
        self.outbox().add(route, key, message)
    }

    pub fn save_letter(&self, message: &OutboxMessage) -> Result<()> {
        self.outbox().update(message)
    }

    pub fn next_letters(&self) -> Result<Vec<OutboxMessage>> {
        self.outbox().next_per_route()
    }

    pub fn last_letter(&self, route: &str) -> Result<Option<OutboxMessage>> {
        self.outbox().last_finished(route)
    }

    pub fn letters_waiting(&self) -> Result<i64> {
        self.outbox().count_waiting()
    }

    pub fn letters_of(&self, route: &str, prefix: &str) -> Result<usize> {
        self.outbox().count_with_key_prefix(route, prefix)
    }

    pub fn open_alert(&self, alert: &Alert, name: &str, route: &Route) -> Result<bool> {
        self.alerts().open(alert, name, route)
    }

    pub fn close_alert(&self, alert: &Alert) -> Result<Vec<(String, Route)>> {
        self.alerts().close(alert)
    }

    pub fn add_delivery(&self, key: Option<&str>, delivery: &Delivery) -> Result<()> {
        self.deliveries_table().add(key, delivery)
    }

    pub fn delivery(&self, pipeline: &str, key: &str) -> Result<Option<Delivery>> {
        self.deliveries_table().get(pipeline, key)
    }

    pub fn deliveries(&self, pipeline: Option<&str>, limit: usize) -> Result<Vec<Delivery>> {
        self.deliveries_table().list(pipeline, limit)
    }

    pub fn save_token(&self, token: &Token) -> Result<()> {
        self.credentials().save_token(token)
    }

    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.credentials().tokens()
    }

    pub fn keys(&self) -> Result<(Vec<Token>, Vec<Login>)> {
        self.credentials().tokens_and_logins()
    }

    pub fn add_login(&self, login: &Login, now: Time) -> Result<()> {
        self.credentials().add_login(login, now)
    }

    pub fn remove_login(&self, hash: ObjectId) -> Result<()> {
        self.credentials().remove_login(hash)
    }

    pub fn add_audit(&self, entry: &AuditEntry) -> Result<()> {
        self.audit_table().add(entry)
    }

    pub fn audit(&self, query: &AuditQuery) -> Result<Vec<AuditEntry>> {
        self.audit_table().list(query)
    }

    pub fn ids(&self) -> Result<[BTreeSet<u64>; 2]> {
        Ok([self.runs_table().ids()?, self.releases_table().ids()?])
    }

    pub fn delete_records(&self, firings_before: Time, figures_before: Time) -> Result<()> {
        self.deliveries_table().delete_firings_before(firings_before)?;
        self.dora_records().delete_before(figures_before)
    }

    pub fn set_last_commit(
        &self,
        (pipeline, target, fingerprint): (&str, &TargetId, Fingerprint),
        commit: &Commit,
    ) -> Result<()> {
        self.fingerprints().set_last_commit(FingerprintKey { pipeline, target, fingerprint }, commit)
    }
}
