//! Reads earlier commits of the watched refs, for releases that are adopted.

use std::sync::Arc;

use super::{OtherRepositories, WatchedRepository};
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::RefName;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::model::plan::Revision;

/// All the repositories that a commit's snapshot is made from.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub(in crate::daemon::writer) watched: &'a WatchedRepository,
    pub(in crate::daemon::writer) others: &'a OtherRepositories,
}

impl Source<'_> {
    pub(in crate::daemon::writer) fn has_been_read(self) -> bool {
        self.watched.has_been_read()
    }

    /// Tells whether the tips are the repository's own. Otherwise some are as the store had them.
    pub(in crate::daemon::writer) fn has_given_tips(self) -> bool {
        self.has_been_read() && !self.watched.problems().any(Diagnostic::is_error)
    }

    /// Returns the whole id of the commit whose id starts with `prefix`.
    pub(in crate::daemon::writer) fn full_id(self, prefix: &str) -> Option<String> {
        self.watched.reader()?.full_id(prefix)
    }

    /// Copies a commit into the store, and plans it, perhaps for [one service](Revision::only_service).
    ///
    /// The id comes from outside. So it gives `None` unless the commit is in the history of `git_ref`, and belay could
    /// have deployed it.
    pub(in crate::daemon::writer) fn past_revision(
        self,
        daemon: &DaemonState,
        git_ref: &RefName,
        id: &str,
        only_service: Option<&str>,
    ) -> Result<Option<Arc<Revision>>, StoreError> {
        if let Some(tip) = daemon.tips.get(git_ref)
            && tip.commit.id == id
        {
            return Ok(Some(tip.clone()));
        }
        let Some(record) = daemon.refs.get(git_ref) else { return Ok(None) };
        let Some(reader) = self.watched.reader() else { return Ok(None) };
        if record.commit_id != id && !reader.is_ancestor(id, &record.commit_id) {
            return Ok(None);
        }
        Ok(self.watched.read_commit(daemon, git_ref, id, self.others, only_service)?.map(Arc::new))
    }
}
