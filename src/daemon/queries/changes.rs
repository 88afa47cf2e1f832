//! Says what a deployment changes: always against the release that it replaces, whatever was tried in between.

use super::revisions::Revisions;
use crate::base::snapshot::{Commit, RefName};
use crate::daemon::store::{Store, StoreError};
use crate::engine::{Contents, Job, Ledger, Origin, Release, differing, is_of_pipeline, is_restart};
use crate::model::catalog::TargetId;
use crate::model::plan::{Change, JobContent, Revision, is_name, loose_changes};

/// A target as one pipeline plans it at one commit. It is one side of a comparison.
#[derive(Clone, Copy)]
pub(super) struct TargetAtCommit<'a> {
    pub target: &'a TargetId,
    pub pipeline: &'a str,
    pub git_ref: &'a RefName,
    pub commit: &'a Commit,
}

impl<'a> TargetAtCommit<'a> {
    pub fn in_run(target: &'a TargetId, origin: &'a Origin) -> Self {
        Self { target, pipeline: &origin.pipeline, git_ref: &origin.git_ref, commit: &origin.commit }
    }

    /// Finds what is planned for the target in `revision`, which is this commit.
    fn content_in(self, revision: &Revision) -> Option<&JobContent> {
        let plan = revision.plans.get(self.pipeline)?.as_ref().ok()?;
        plan.job_for(self.target)?.content.as_ref().ok()
    }
}

/// Compares releases, jobs and commits.
#[derive(Clone, Copy)]
pub struct ChangeFinder<'a> {
    store: &'a Store,
    revisions: Revisions<'a>,
    ledger: &'a Ledger,
}

impl<'a> ChangeFinder<'a> {
    pub(super) fn new(store: &'a Store, revisions: Revisions<'a>, ledger: &'a Ledger) -> Self {
        Self { store, revisions, ledger }
    }

    /// Lists what a job changes. Returns `None` if nothing was on its target before it.
    ///
    /// The first of these that applies gives the answer: what a rollback, heal or removal restores; the job's release
    /// against the one that it replaced; nothing, for a restart; what the job would deploy against what is live; or
    /// else Git's changes since the pipeline last finished with the target.
    pub fn of_job(&self, job: &Job, origin: &Origin) -> Result<Option<Vec<Change>>, StoreError> {
        let Some(target) = &job.work.target else { return Ok(None) };
        if let Some(undo) = &job.undo
            && origin.trigger.is_maintenance()
        {
            return Ok(Some(self.of_rollback(&undo.from, &undo.to)?));
        }
        if let Some(release) = &job.release
            && let Some(replaced_id) = release.replaces_id
            && let Some(replaced) = self.store.releases().get(replaced_id)?
        {
            return Ok(Some(self.between(&replaced, release)?));
        }

        if job.release.is_none() && is_restart(&job.work.spec, origin, self.ledger) {
            return Ok(Some(Vec::new()));
        }

        let in_run = TargetAtCommit::in_run(target, origin);
        let has_yet_to_begin = job.release.is_none() && job.outcome().is_none() && job.work.spec.deploys();
        if has_yet_to_begin && let Some(live) = self.ledger.good(target) {
            let inputs = job.expected_inputs(origin, Some(live));
            let contents = Contents::expected(&job.work.spec, origin, &inputs, &job.outputs);
            return Ok(Some(self.since_release(live, in_run, &contents)?));
        }
        let Some(since) = &job.work.since else { return Ok(None) };
        Ok(Some(self.in_git(TargetAtCommit { commit: since, ..in_run }, in_run)?))
    }

    /// Lists what a rollback changes. It keeps the secrets as they are, unless nothing else differs.
    pub fn of_rollback(&self, from: &Release, to: &Release) -> Result<Vec<Change>, StoreError> {
        let mut changes = self.between(from, to)?;
        // Scripts run again under the names that their target has now.
        if !to.spec.is_restorable() {
            changes.retain(|change| !changed_field(change).is_some_and(is_name));
        }
        if !from.differs_only_in_secrets(to) {
            changes.retain(|change| !changed_field(change).is_some_and(|field| field.starts_with("secrets.")));
        }
        Ok(changes)
    }

    /// Lists how the release `to` differs from the release `from`.
    pub(super) fn between(&self, from: &Release, to: &Release) -> Result<Vec<Change>, StoreError> {
        self.since_release(from, TargetAtCommit::in_run(&to.deployed_as(), &to.origin), &to.contents())
    }

    /// Lists how a deployment with the contents `new`, which is planned at `to`, differs from a release.
    pub(super) fn since_release(
        &self,
        release: &Release,
        to: TargetAtCommit,
        new: &Contents,
    ) -> Result<Vec<Change>, StoreError> {
        let old = release.contents();
        let mut changes = changes_of_values(&old, new);

        let is_other_pipeline = release.origin.pipeline != to.pipeline;
        for change in self.in_git(TargetAtCommit::in_run(&release.deployed_as(), &release.origin), to)? {
            let field = changed_field(&change);
            // Versions are listed above already, with their values.
            if field.is_some_and(|field| old.versions.contains_key(field) || new.versions.contains_key(field)) {
                continue;
            }
            // Two pipelines differ in all their steps, and in the files that those may read.
            if is_other_pipeline && (matches!(change, Change::LooseFile { .. }) || field.is_some_and(is_of_pipeline)) {
                continue;
            }
            changes.push(change);
        }
        Ok(changes)
    }

    /// Lists how what Git says of a target differs between two commits. The target may have been renamed between them.
    ///
    /// The list is empty if either commit is no longer stored, or does not plan the target.
    pub(super) fn in_git(&self, from: TargetAtCommit, to: TargetAtCommit) -> Result<Vec<Change>, StoreError> {
        let objects = self.store.objects();
        if !objects.contains(from.commit.tree)? || !objects.contains(to.commit.tree)? {
            return Ok(Vec::new());
        }
        let before = self.revisions.get(from.commit, from.git_ref)?;
        let after = self.revisions.get(to.commit, to.git_ref)?;
        match (from.content_in(&before), to.content_in(&after)) {
            (Some(before), Some(after)) => Ok(after.changes_since(before)),
            _ => Ok(Vec::new()),
        }
    }

    /// Lists the loose files that differ between the commits of two runs.
    ///
    /// The list is empty if either commit is no longer stored, as after a rebuild from a record that lacked its files.
    pub(super) fn in_loose_files(&self, from: &Origin, to: &Origin) -> Result<Vec<Change>, StoreError> {
        let objects = self.store.objects();
        if !objects.contains(from.commit.tree)? || !objects.contains(to.commit.tree)? {
            return Ok(Vec::new());
        }
        let before = self.revisions.get(&from.commit, &from.git_ref)?;
        let after = self.revisions.get(&to.commit, &to.git_ref)?;
        Ok(loose_changes(&before.catalog, &after.catalog))
    }

    /// Tells whether a release's scripts name a loose file. Its commit must still be stored.
    pub(super) fn is_named_by_scripts(&self, release: &Release, path: &str) -> Result<bool, StoreError> {
        let revision = self.revisions.get(&release.origin.commit, &release.origin.git_ref)?;
        let target = release.deployed_as();
        let content = TargetAtCommit::in_run(&target, &release.origin).content_in(&revision);
        Ok(content.is_some_and(|content| content.is_named_by_scripts(path)))
    }
}

/// Lists the versions, inputs and other stages' outputs that differ. For these, Git has only expressions.
fn changes_of_values(old: &Contents, new: &Contents) -> Vec<Change> {
    let versions = differing(&old.versions, &new.versions);
    let inputs = differing(&old.settings, &new.settings).filter(|field| field.starts_with("inputs."));
    let mut changes = Vec::new();
    for field in versions.chain(inputs).chain(old.differing_outputs(new)) {
        changes.push(Change::Field {
            field: field.clone(),
            from: old.get(field).cloned(),
            to: new.get(field).cloned(),
        });
    }
    changes
}

fn changed_field(change: &Change) -> Option<&str> {
    match change {
        Change::Field { field, .. } => Some(field),
        _ => None,
    }
}
