//! Reads the refs that have moved in the repository that `--repo` names.

use std::path::PathBuf;

use super::{OtherRepositories, mounts, old_refs, tips};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::snapshot::{Commit, RefName, Tree, short};
use crate::base::text::redact;
use crate::base::time::Time;
use crate::daemon::config::Config;
use crate::daemon::git::{self, Listing, Reader, SourceConfig, SourceError, WatchedRefs};
use crate::daemon::meters::Meters;
use crate::daemon::notifications::activity::log_problem;
use crate::daemon::notifications::content;
use crate::daemon::project_identity::ProjectCheck;
use crate::daemon::queries::{DaemonState, SourceRecord};
use crate::daemon::store::{Rewrite, StoreError};
use crate::daemon::writer::drift_and_healing;
use crate::daemon::writer::transaction::Transaction;
use crate::engine::trigger;
use crate::model::plan::Revision;

/// What the writer knows of the watched repository, beside the refs and tips that are stored.
pub struct WatchedRepository {
    source: SourceConfig,
    /// The repository's address, without any password.
    location: String,
    allowed_signers: Option<PathBuf>,
    once: bool,
    meters: Meters,
    /// As the last listing had it, which may be ahead of the stored one.
    first_branch: Option<RefName>,
    /// From the last listing that could be read. `None` if there has been none since the daemon started.
    reader: Option<Box<dyn Reader>>,
    problems: Vec<Diagnostic>,
}

/// Why a ref's commit did not become its tip.
#[derive(Debug, thiserror::Error)]
enum ReadTipError {
    /// The ref keeps its last tip, and is tried again with the next listing.
    #[error("cannot read the commit: {}", .0.message)]
    Source(SourceError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl WatchedRepository {
    pub fn new(config: &Config, meters: Meters) -> Self {
        Self {
            source: config.source.clone(),
            location: redact(&config.source.location),
            allowed_signers: config.allowed_signers.clone(),
            once: config.once,
            meters,
            first_branch: None,
            reader: None,
            problems: Vec::new(),
        }
    }

    pub fn watched_refs(&self) -> &WatchedRefs {
        &self.source.refs
    }

    pub fn reader(&self) -> Option<&dyn Reader> {
        self.reader.as_deref()
    }

    pub fn has_been_read(&self) -> bool {
        self.reader.is_some()
    }

    pub fn problems(&self) -> impl Iterator<Item = &Diagnostic> {
        self.problems.iter()
    }

    /// Takes in one look at the repository. Returns false if it could not be read, or is another project's.
    pub fn take_listing(
        &mut self,
        transaction: &mut Transaction,
        mut listing: Result<Listing, SourceError>,
        others: &OtherRepositories,
    ) -> Result<bool, StoreError> {
        if let Ok(found) = &listing
            && let Some(refusal) = self.check_project(transaction.daemon, found)?
        {
            listing = Err(refusal);
        }
        let listing = match listing {
            Ok(listing) => listing,
            Err(error) => {
                self.set_problems(transaction, vec![self.problem(error)]);
                return Ok(false);
            }
        };

        let unread = self.update_refs(transaction, &listing, others)?;
        let mut problems: Vec<Diagnostic> = unread.into_iter().map(|error| self.problem(error)).collect();
        if let Some(error) = missing_first_branch(transaction.daemon, &listing) {
            // A daemon can wait for its branch. A single pass that finds none has failed.
            let problem = self.problem(error);
            problems.push(if self.once { problem } else { problem.into_warning() });
        }
        problems.extend(self.check_last_sync(&*listing.reader, transaction.daemon.now));
        self.reader = Some(listing.reader);
        self.set_problems(transaction, problems);
        Ok(true)
    }

    /// Gives every tip the files that the other repositories have now.
    pub fn update_mounts(&self, transaction: &mut Transaction, others: &OtherRepositories) -> Result<(), StoreError> {
        for (name, tip) in transaction.daemon.tips.clone() {
            if let Some(updated) = mounts::update(&transaction.daemon.store, others, &name, &tip, Some(&tip))? {
                tips::replace(transaction, self.first_branch.as_ref(), &name, updated)?;
            }
        }
        transaction.daemon.load_gate_rules();
        Ok(())
    }

    /// Copies a commit that is no tip into the store, and plans it. Returns `None` if it could not become a tip.
    pub(super) fn read_commit(
        &self,
        daemon: &DaemonState,
        name: &RefName,
        id: &str,
        others: &OtherRepositories,
        only_service: Option<&str>,
    ) -> Result<Option<Revision>, StoreError> {
        let Some(reader) = self.reader() else { return Ok(None) };
        if let Some(signers) = &self.allowed_signers
            && git::verify(signers, reader.signature(id), daemon.now).is_err()
        {
            return Ok(None);
        }
        match import_revision(daemon, name, id, reader, others, Purpose::Past { only_service }) {
            Ok(revision) => Ok(revision),
            Err(ReadTipError::Source(_)) => Ok(None),
            Err(ReadTipError::Store(error)) => Err(error),
        }
    }

    /// Returns the refusal of a listing that is another project's.
    fn check_project(&self, daemon: &DaemonState, listing: &Listing) -> Result<Option<SourceError>, StoreError> {
        let check = ProjectCheck::new(daemon, &self.source);
        if self.has_been_read() && check.has_nothing_new(listing) {
            return Ok(None);
        }
        check.admit(listing)
    }

    /// Notes when the repository last answered, and warns if git-sync has fallen behind.
    fn check_last_sync(&self, reader: &dyn Reader, now: Time) -> Option<Diagnostic> {
        let last_sync = reader.last_sync();
        let answered_at = last_sync.map_or(now, |sync| sync.at.min(now));
        self.meters.source_read_at.set(answered_at.0 / 1000);
        if !last_sync?.is_overdue {
            return None;
        }
        let message = format!("git-sync has not reached the repository since {answered_at}");
        Some(self.problem(SourceError::new(message, "read git-sync's log")).into_warning())
    }

    fn problem(&self, error: SourceError) -> Diagnostic {
        Diagnostic::error(Code::Source, &Location::start_of(&self.location), error.message).hint(error.hint)
    }

    /// Replaces the problems, and logs what has changed.
    fn set_problems(&mut self, transaction: &mut Transaction, problems: Vec<Diagnostic>) {
        for problem in &problems {
            if !self.problems.contains(problem) {
                log_problem(problem);
            }
        }
        if problems.is_empty() && !self.problems.is_empty() {
            transaction.log(format!("{} can be read again", self.location));
        }
        self.problems = problems;
    }

    /// Brings the tips up to date with a listing. Returns why any refs could not be read.
    fn update_refs(
        &mut self,
        transaction: &mut Transaction,
        listing: &Listing,
        others: &OtherRepositories,
    ) -> Result<Vec<SourceError>, StoreError> {
        let first = RefName::Branch(listing.first_branch.clone());
        self.first_branch = Some(first.clone());
        let daemon = &*transaction.daemon;
        let has_other_first_branch = daemon.source.as_ref().is_some_and(|old| old.first_branch != listing.first_branch);
        if has_other_first_branch && let Some(tip) = daemon.tips.get(&first) {
            transaction.outbox.update_routes(&daemon.store, tip, daemon.now)?;
        }

        let mut errors = Vec::new();
        let mut new_refs = Vec::new();
        for (name, id) in &listing.refs {
            let daemon = &mut *transaction.daemon;
            let record = daemon.refs.get(name);
            let is_unmoved = record.is_some_and(|record| record.commit_id == *id);
            // A ref that was there before belay watched it is recorded, and not deployed.
            let predates_watch = record.is_none()
                && *name != first
                && daemon.source.as_ref().is_none_or(|old| !old.refs.includes(name, &old.first_branch));
            // A branch that was deleted and is made again at another commit is new too.
            let is_new = record.is_none_or(|record| !name.is_tag() && record.active.is_none() && !is_unmoved);

            if name.is_tag() && predates_watch {
                tips::save_inactive_ref(daemon, name, id)?;
                continue;
            }
            if is_unmoved && (name.is_tag() || self.has_current_tip(daemon, name)) {
                continue;
            }
            match self.read_tip(transaction, name, id, &*listing.reader, others) {
                Err(ReadTipError::Store(error)) => return Err(error),
                Err(ReadTipError::Source(error)) => {
                    self.notify_unreadable(transaction, name, id, &error)?;
                    errors.push(SourceError { message: format!("{name}: {}", error.message), ..error });
                }
                Ok(()) if predates_watch => transaction.decide(trigger::record(name, &transaction.daemon.tips[name])),
                Ok(()) if is_new => new_refs.push(name),
                Ok(()) => {}
            }
        }
        for name in new_refs {
            old_refs::record_where_behind(transaction, name, &first, &*listing.reader);
        }
        self.retire_dropped_refs(transaction, listing, &first)?;
        self.save_source_record(transaction.daemon, listing)?;
        transaction.daemon.load_gate_rules();
        if transaction.has_new_tip() {
            drift_and_healing::end_ignored_alerts(transaction)?;
        }
        Ok(errors)
    }

    /// Tells whether a branch that has not moved can be left unread. It is read once after each start all the same, and
    /// again while files of it are missing, such as a submodule's.
    fn has_current_tip(&self, daemon: &DaemonState, name: &RefName) -> bool {
        self.has_been_read() && daemon.tips.get(name).is_some_and(|tip| tip.catalog.tree.is_complete())
    }

    /// Tells the routes of a commit that cannot be read or is not signed, as they would be told of a broken one.
    fn notify_unreadable(
        &self,
        transaction: &mut Transaction,
        name: &RefName,
        id: &str,
        error: &SourceError,
    ) -> Result<(), StoreError> {
        let commit = Commit::without_history(id, Tree::empty().id());
        let problems = [self.problem(error.clone())];
        for notification in content::of_commit(name, &commit, &problems, &[], transaction.daemon.now) {
            transaction.notify(notification)?;
        }
        Ok(())
    }

    /// Retires the branches that were deleted, and the tags that are no longer watched.
    fn retire_dropped_refs(
        &self,
        transaction: &mut Transaction,
        listing: &Listing,
        first: &RefName,
    ) -> Result<(), StoreError> {
        let is_dropped = |name: &RefName| match name {
            RefName::Tag(_) => !self.source.refs.includes(name, &listing.first_branch),
            RefName::Branch(_) => name != first && !listing.refs.contains_key(name),
        };
        let dropped: Vec<RefName> = transaction.daemon.tips.keys().filter(|name| is_dropped(name)).cloned().collect();
        for name in &dropped {
            tips::retire(transaction, name)?;
        }
        Ok(())
    }

    /// Records what is being watched, once a ref has been seen.
    fn save_source_record(&self, daemon: &mut DaemonState, listing: &Listing) -> Result<(), StoreError> {
        if daemon.source.is_none() && listing.refs.is_empty() {
            return Ok(());
        }
        let record = SourceRecord {
            location: self.location.clone(),
            refs: self.source.refs.clone(),
            first_branch: listing.first_branch.clone(),
            settled: listing.settled.clone(),
        };
        if serde_json::json!(daemon.source) != serde_json::json!(record) {
            daemon.store.settings().set(SourceRecord::KEY, &record)?;
            daemon.source = Some(record);
        }
        Ok(())
    }

    /// Copies a commit into the store, and makes it the ref's tip.
    fn read_tip(
        &self,
        transaction: &mut Transaction,
        name: &RefName,
        id: &str,
        reader: &dyn Reader,
        others: &OtherRepositories,
    ) -> Result<(), ReadTipError> {
        if let Some(signers) = &self.allowed_signers
            && let Err(error) = git::verify(signers, reader.signature(id), transaction.daemon.now)
        {
            // The commit may have been taken in before signatures were asked for.
            if transaction.daemon.tips.get(name).is_some_and(|tip| tip.commit.id == id) {
                tips::retire(transaction, name)?;
            }
            return Err(ReadTipError::Source(error));
        }
        let Some(tip) = import_revision(transaction.daemon, name, id, reader, others, Purpose::NextTip)? else {
            return Ok(());
        };
        record_rewrite(transaction, name, id, reader)?;
        transaction.log(format!("{name} is at {} {}", short(id), tip.commit.subject()).trim_end().to_owned());
        tips::replace(transaction, self.first_branch.as_ref(), name, tip)?;
        if reader.is_shallow() {
            tips::remember(transaction.daemon, name, reader)?;
        }
        Ok(())
    }
}

/// What a commit is read for.
#[derive(Clone, Copy)]
enum Purpose<'a> {
    /// It follows the ref's tip, which says what the files that have just broken used to hold.
    NextTip,
    /// It came before the ref's tip, so what its files hold today says nothing about them.
    Past { only_service: Option<&'a str> },
}

/// Copies a commit's files into the store, and plans them. Returns `None` if the commit is the ref's tip already.
fn import_revision(
    daemon: &DaemonState,
    name: &RefName,
    id: &str,
    reader: &dyn Reader,
    others: &OtherRepositories,
    purpose: Purpose,
) -> Result<Option<Revision>, ReadTipError> {
    let store = &daemon.store;
    let old = daemon.tips.get(name).map(|old| &**old);
    let (commit, tree) = reader.commit(id).map_err(ReadTipError::Source)?;
    let (commit, tree) = mounts::with_mounts(commit, tree, old.and_then(|old| mounts::mounts_of(&old.catalog.tree)));
    if old.is_some_and(|old| *old.commit == commit) {
        return Ok(None);
    }
    match store.objects().import(&tree, old.map(|old| &*old.catalog.tree), reader) {
        Ok(()) => {}
        Err(StoreError::Files(error)) => {
            let message = format!("cannot copy commit {}: {error}", short(id));
            return Err(ReadTipError::Source(SourceError::new(message, "belay tries again; `git fsck` finds damage")));
        }
        Err(error) => return Err(error.into()),
    }
    let planned = match (old, purpose) {
        (Some(old), Purpose::NextTip) => old.next(commit, tree, Some(name), store),
        (Some(old), Purpose::Past { only_service }) => old.read_similar(commit, tree, Some(name), store, only_service),
        (None, _) => Revision::read(commit, tree, Some(name), store),
    };
    let tip = planned.map_err(StoreError::from)?;
    Ok(Some(mounts::update(store, others, name, &tip, old)?.unwrap_or(tip)))
}

/// Records a force-push, or a tag that has been moved.
fn record_rewrite(
    transaction: &mut Transaction,
    name: &RefName,
    id: &str,
    reader: &dyn Reader,
) -> Result<(), StoreError> {
    let Some(record) = transaction.daemon.refs.get(name) else { return Ok(()) };
    let from = record.commit_id.clone();
    let is_rewritten = from != id && (name.is_tag() || reader.rewrites(&from, id));
    if !is_rewritten {
        return Ok(());
    }
    transaction.log(format!("{name} was rewritten: {} is not before {}", short(&from), short(id)));
    let rewrite = Rewrite { name: name.clone(), from, to: id.to_owned(), at: transaction.daemon.now };
    transaction.daemon.store.refs().add_rewrite(&rewrite)
}

/// Returns the problem to show if a listing lacks the first branch.
fn missing_first_branch(daemon: &DaemonState, listing: &Listing) -> Option<SourceError> {
    let name = RefName::Branch(listing.first_branch.clone());
    if listing.refs.contains_key(&name) {
        return None;
    }
    Some(match daemon.tips.get(&name) {
        Some(tip) => SourceError::new(
            format!("{name} is gone, so belay keeps its last commit, {}, and deletes nothing", short(&tip.commit.id)),
            "push the branch again, or start belay with another `--branch`",
        ),
        None => SourceError::new(
            format!("{name} has no commits yet"),
            "commit to it, or start belay with another `--branch`",
        ),
    })
}
