//! Says what a deployment changes: always against the release that it replaces, whatever was tried in between.

use super::World;
use super::past::{Vantage, vantage};
use crate::daemon::store::StoreError;
use crate::engine::{Contents, Job, Origin, Release, differing, is_of_pipeline};
use crate::model::catalog::TargetId;
use crate::model::plan::{Change, Content, Revision, is_name};

impl World {
    /// Lists what a job changes; `None` if nothing was there before it.
    pub fn changes_of(&self, job: &Job, origin: &Origin) -> Result<Option<Vec<Change>>, StoreError> {
        let Some(target) = &job.work.target else { return Ok(None) };
        if let Some(undo) = job.undo.as_ref().filter(|_| origin.trigger.is_upkeep()) {
            return Ok(Some(self.changes_of_rollback(&undo.from, &undo.to)?));
        }
        if let Some(release) = &job.release
            && let Some(replaced) = release.replaces_id.map(|id| self.store.release(id)).transpose()?.flatten()
        {
            return Ok(Some(self.changes_between(&replaced, release)?));
        }
        let has_yet_to_begin = job.release.is_none() && job.outcome().is_none() && job.work.spec.deploys();
        if has_yet_to_begin && let Some(live) = self.state.ledger.good(target) {
            let inputs = job.expected_inputs(origin, Some(live));
            let contents = Contents::expected(&job.work.spec, origin, &inputs, &job.outputs);
            return Ok(Some(self.changes_from(live, target, vantage(origin), &contents)?));
        }
        let Some(since) = &job.work.since else { return Ok(None) };
        Ok(Some(self.changes_in_git((target, (&origin.pipeline, &origin.git_ref, since)), (target, vantage(origin)))?))
    }

    pub fn changes_between(&self, from: &Release, to: &Release) -> Result<Vec<Change>, StoreError> {
        self.changes_from(from, &to.deployed_as(), vantage(&to.origin), &to.contents())
    }

    /// A rollback keeps the secrets as they are, unless nothing else differs.
    pub fn changes_of_rollback(&self, from: &Release, to: &Release) -> Result<Vec<Change>, StoreError> {
        let mut changes = self.changes_between(from, to)?;
        // Scripts run again under the names that their target has now.
        changes.retain(|change| to.spec.manages_cluster() || !is_field(change, is_name));
        if !from.differs_only_in_secrets(to) {
            changes.retain(|change| !is_field(change, |field| field.starts_with("secrets.")));
        }
        Ok(changes)
    }

    /// Lists how a deployment with these contents, which a pipeline plans at `to`, differs from a release.
    pub(super) fn changes_from(
        &self,
        from: &Release,
        target: &TargetId,
        to: Vantage,
        contents: &Contents,
    ) -> Result<Vec<Change>, StoreError> {
        let old = from.contents();
        let field_change = |field: &String| Change::Field {
            field: field.clone(),
            from: old.get(field).cloned(),
            to: contents.get(field).cloned(),
        };
        // Git has only expressions for what comes from inputs, promotions and other stages.
        let inputs = differing(&old.settings, &contents.settings).filter(|field| field.starts_with("inputs."));
        let known = differing(&old.versions, &contents.versions).chain(inputs).chain(old.differing_outputs(contents));
        let mut changes = Vec::from_iter(known.map(field_change));

        let is_other_pipeline = from.origin.pipeline != to.0;
        for change in self.changes_in_git((&from.deployed_as(), vantage(&from.origin)), (target, to))? {
            let is_version =
                is_field(&change, |field| old.versions.contains_key(field) || contents.versions.contains_key(field));
            // Two pipelines differ in all their steps, and in the files that those may read.
            let comes_with_pipeline = matches!(change, Change::LooseFile { .. }) || is_field(&change, is_of_pipeline);
            if !(is_version || is_other_pipeline && comes_with_pipeline) {
                changes.push(change);
            }
        }
        Ok(changes)
    }

    /// Tells whether a release's scripts name a loose file.
    pub(super) fn is_named_by_scripts(&self, release: &Release, path: &str) -> Result<bool, StoreError> {
        let revision = self.revision(&release.origin.commit, &release.origin.git_ref)?;
        let planned = content(&revision, &release.origin.pipeline, &release.deployed_as());
        Ok(planned.is_some_and(|planned| planned.is_named_by_scripts(path)))
    }

    /// Lists how what Git says of a target differs between two commits. It may have had another name at the first.
    pub(super) fn changes_in_git(
        &self,
        (old_target, from): (&TargetId, Vantage),
        (target, to): (&TargetId, Vantage),
    ) -> Result<Vec<Change>, StoreError> {
        if !self.store.has(from.2.tree)? || !self.store.has(to.2.tree)? {
            return Ok(Vec::new());
        }
        let before = self.revision(from.2, from.1)?;
        let after = self.revision(to.2, to.1)?;
        match (content(&before, from.0, old_target), content(&after, to.0, target)) {
            (Some(before), Some(after)) => Ok(after.changes_since(before)),
            _ => Ok(Vec::new()),
        }
    }
}

fn content<'a>(revision: &'a Revision, pipeline: &str, target: &TargetId) -> Option<&'a Content> {
    revision.plans.get(pipeline)?.as_ref().ok()?.job_for(target)?.content.as_ref().ok()
}

fn is_field(change: &Change, is_meant: impl Fn(&str) -> bool) -> bool {
    matches!(change, Change::Field { field, .. } if is_meant(field))
}
