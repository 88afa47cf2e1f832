//! Takes in what the source lists, and starts the runs that follow.

use crate::base::text::redact;
use std::collections::HashSet;

use super::core::Core;
use super::grafts::{grafts, with_grafts};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::snapshot::Commit;
use crate::base::snapshot::{RefName, SeenCommit, short};
use crate::base::text::version_order;
use crate::daemon::git::{self, Listing, Reader, SourceError};
use crate::daemon::notifications::content;
use crate::daemon::queries::SourceRecord;
use crate::daemon::store::{RefRecord, Rewrite, StoreError};
use crate::engine::trigger::{self, Assessment, TargetStatus};
use crate::model::plan::Revision;

const REMEMBERED_TIPS: usize = 200;

impl Core {
    pub fn observe(&mut self, listing: Result<Listing, SourceError>) -> Result<(), StoreError> {
        let location = redact(&self.config.source.location);
        let problem = |error: SourceError| {
            Diagnostic::error(Code::Source, &Location::start_of(&location), error.message).hint(error.hint)
        };
        let mut problems = Vec::new();
        let listing = match listing {
            Ok(listing) => self.check_project(&listing)?.map(|()| listing),
            Err(error) => Err(error),
        };
        match listing {
            Err(error) => problems.push(problem(error)),
            Ok(listing) => {
                problems.extend(self.take_in(&listing, &location)?.into_iter().map(problem));
                // A daemon can wait for its branch. A single pass that finds none has failed.
                let missing = self.missing_first_branch(&listing).map(problem);
                problems.extend(missing.map(|missing| if self.config.once { missing } else { missing.into_warning() }));
                self.has_read_source = true;
                let last_sync = listing.reader.last_sync();
                let answered_at = last_sync.map_or(self.world.now, |sync| sync.at.min(self.world.now));
                self.handle.meters.source_read_at.set(answered_at.0 / 1000);
                if last_sync.is_some_and(|sync| sync.is_overdue) {
                    let message = format!("git-sync has not reached the repository since {answered_at}");
                    problems.push(problem(SourceError::new(message, "read git-sync's log")).into_warning());
                }
                self.use_history(listing.reader);
            }
        }
        for problem in problems.iter().filter(|problem| !self.source_problems.contains(problem)) {
            log(problem);
        }
        if problems.is_empty() && !self.source_problems.is_empty() {
            self.batch.news.push(format!("{location} can be read again"));
        }
        self.source_problems = problems;
        if self.batch.new_tip {
            self.others.wake();
        }
        self.watch_others();
        let is_first = !std::mem::replace(&mut self.listed, true);
        self.batch.reconcile |= is_first;
        self.batch.new_tip |= is_first;
        Ok(())
    }

    fn missing_first_branch(&self, listing: &Listing) -> Option<SourceError> {
        let name = RefName::Branch(listing.first_branch.clone());
        let error = match self.world.tips.get(&name) {
            _ if listing.refs.contains_key(&name) => return None,
            Some(tip) => SourceError::new(
                format!(
                    "{name} is gone, so belay keeps its last commit, {}, and deletes nothing",
                    short(&tip.commit.id)
                ),
                "push the branch again, or start belay with another `--branch`",
            ),
            None => SourceError::new(
                format!("{name} has no commits yet"),
                "commit to it, or start belay with another `--branch`",
            ),
        };
        Some(error)
    }

    /// Returns why any refs could not be read. Those keep their last tips, and are tried again.
    fn take_in(&mut self, listing: &Listing, location: &str) -> Result<Vec<SourceError>, StoreError> {
        let before = self.world.source.clone();
        let first = RefName::Branch(listing.first_branch.clone());
        self.first_branch = Some(first.clone());
        if let Some(tip) = self
            .world
            .tips
            .get(&first)
            .filter(|_| before.as_ref().is_some_and(|old| old.first_branch != listing.first_branch))
        {
            self.reroute(&tip.clone())?;
        }
        let mut errors = Vec::new();
        let mut new_refs = Vec::new();
        for (name, id) in &listing.refs {
            let record = self.world.refs.get(name);
            let is_new = record.is_none() && self.world.state.next_run == 1;
            // A ref that was there before belay watched it is old news.
            let only_record = record.is_none()
                && *name != first
                && before.as_ref().is_none_or(|old| !old.refs.includes(name, &old.first_branch));
            let unmoved = record.is_some_and(|record| record.commit_id == *id);
            // A branch that was deleted and is made again at another commit is new too.
            let has_appeared = record.is_none_or(|record| !name.is_tag() && record.active.is_none() && !unmoved);
            let is_current = |tip: &Revision| self.has_read_source && tip.catalog.tree.is_complete();
            if name.is_tag() && only_record {
                self.set_ref(name, RefRecord { commit_id: id.clone(), ..RefRecord::default() })?;
            } else if !unmoved || !name.is_tag() && !self.world.tips.get(name).is_some_and(|tip| is_current(tip)) {
                match self.read_tip(name, id, &*listing.reader)? {
                    Err(error) => {
                        let problem = Diagnostic::error(Code::Source, &Location::start_of(location), &error.message)
                            .hint(&error.hint);
                        let unread = Commit::without_history(id, crate::base::snapshot::Tree::empty().id());
                        self.tell(content::of_commit(name, &unread, &[problem], &[], self.world.now))?;
                        errors.push(SourceError { message: format!("{name}: {}", error.message), ..error });
                    }
                    Ok(()) if only_record => self.decide(trigger::record(name, &self.world.tips[name])),
                    Ok(()) if *name == first && self.config.adopt && is_new => {
                        trigger::adopt(&mut self.world.state, self.world.now, name, &self.world.tips[name]);
                        self.batch.news.push(format!("adopted {} as live", short(id)));
                    }
                    Ok(()) if has_appeared => new_refs.push(name),
                    Ok(()) => {}
                }
            }
        }
        for name in new_refs {
            self.record_where_behind(name, &first, &*listing.reader);
        }
        let is_dropped = |name: &&RefName| match name {
            RefName::Tag(_) => !self.config.source.refs.includes(name, &listing.first_branch),
            RefName::Branch(_) => **name != first && !listing.refs.contains_key(name),
        };
        for name in self.world.tips.keys().filter(is_dropped).cloned().collect::<Vec<_>>() {
            self.set_aside(&name)?;
        }

        let (first_branch, settled) = (listing.first_branch.clone(), listing.settled.clone());
        let source = SourceRecord {
            location: location.to_owned(),
            refs: self.config.source.refs.clone(),
            first_branch,
            settled,
        };
        if (before.is_some() || !listing.refs.is_empty()) && serde_json::json!(before) != serde_json::json!(source) {
            self.world.store.set_setting(SourceRecord::KEY, &source)?;
            self.world.source = Some(source);
        }
        self.world.load_gate_rules();
        Ok(errors)
    }

    /// Copies a commit into the store, and makes it the ref's tip.
    fn read_tip(
        &mut self,
        name: &RefName,
        id: &str,
        reader: &dyn Reader,
    ) -> Result<Result<(), SourceError>, StoreError> {
        if let Some(Err(error)) = self
            .config
            .allowed_signers
            .as_ref()
            .map(|signers| git::verify(signers, reader.signature(id), self.world.now))
        {
            // It may have been taken in before signatures were asked for.
            if self.world.tips.get(name).is_some_and(|tip| tip.commit.id == id) {
                self.set_aside(name)?;
            }
            return Ok(Err(error));
        }
        let (commit, tree) = match reader.commit(id) {
            Ok(found) => found,
            Err(error) => return Ok(Err(error)),
        };
        let (store, old) = (&self.world.store, self.world.tips.get(name));
        let (commit, tree) = with_grafts(commit, tree, old.and_then(|old| grafts(&old.catalog.tree)));
        if old.is_some_and(|old| *old.commit == commit) {
            return Ok(Ok(()));
        }
        match store.import(&tree, old.map(|old| &*old.catalog.tree), reader) {
            Err(StoreError::Files(error)) => {
                return Ok(Err(SourceError::new(
                    format!("cannot copy commit {}: {error}", short(id)),
                    "belay tries again; `git fsck` finds damage",
                )));
            }
            other => other?,
        }
        let tip = match old {
            Some(old) => old.next(commit.clone(), tree, Some(name), store)?,
            None => Revision::read(commit.clone(), tree, Some(name), store)?,
        };
        let tip = self.regraft(name, &tip, old.map(|old| &**old))?.unwrap_or(tip);
        let from = self.world.refs.get(name).map(|record| record.commit_id.clone());
        if let Some(from) = from.filter(|from| from != id && (name.is_tag() || reader.rewrites(from, id))) {
            self.batch.news.push(format!("{name} was rewritten: {} is not before {}", short(&from), short(id)));
            store.add_rewrite(&Rewrite { name: name.clone(), from, to: id.to_owned(), at: self.world.now })?;
        }
        self.batch.news.push(format!("{name} is at {} {}", short(id), commit.subject()).trim_end().to_owned());
        self.set_tip(name, tip)?;
        if reader.is_shallow() {
            self.remember_tip(name, reader)?;
        }
        Ok(Ok(()))
    }

    /// Keeps what a shallow source will forget of its tip, so that the authors of a change can still be found.
    fn remember_tip(&mut self, name: &RefName, reader: &dyn Reader) -> Result<(), StoreError> {
        let commit = &self.world.tips[name].commit;
        let mut record = self.world.refs[name].clone();
        record.seen.retain(|seen| seen.id != commit.id);
        record.seen.push(SeenCommit { id: commit.id.clone(), tree: commit.tree, header: reader.header(&commit.id) });
        if record.seen.len() > REMEMBERED_TIPS {
            record.seen.remove(0);
        }
        self.set_ref(name, record)
    }

    pub fn set_tip(&mut self, name: &RefName, tip: Revision) -> Result<(), StoreError> {
        if self.first_branch.as_ref() == Some(name) {
            self.reroute(&tip)?;
            self.end_ignored_drift(&tip.gate_rules)?;
        }
        let before = self.world.tips.get(name).map_or(&[][..], |old| &old.diagnostics);
        self.tell(content::of_commit(name, &tip.commit, &tip.diagnostics, before, self.world.now))?;
        let (store, old) = (&self.world.store, self.world.tips.get(name));
        if let Some(old) = old.filter(|_| self.world.first_tip().is_some_and(|(first, _)| first == name)) {
            // A promotion is rendered from the last commit at which its source's fingerprint held.
            let state = &self.world.state;
            let under_way: HashSet<_> = state.jobs().filter_map(|(_, job)| job.work.spec.subject).collect();
            let is_deployed = |target, subject| {
                under_way.contains(&subject)
                    || state.ledger.good(target).is_some_and(|live| live.spec.subject == Some(subject))
            };
            let current: HashSet<_> = tip.subjects().collect();
            old.subjects()
                .filter(|key @ (_, target, subject)| !current.contains(key) && is_deployed(target, *subject))
                .try_for_each(|key| store.set_last_commit(key, &old.commit))?;
        }
        let known = |diagnostic: &&Diagnostic| old.is_some_and(|old| old.diagnostics.binary_search(diagnostic).is_ok());
        tip.diagnostics.iter().filter(|diagnostic| !known(diagnostic)).take(50).for_each(log);

        let (commit_id, active) = (tip.commit.id.clone(), Some(Commit::clone(&tip.commit)));
        let seen = self.world.refs.get(name).map(|record| record.seen.clone()).unwrap_or_default();
        self.set_ref(name, RefRecord { commit_id, active, remembered: tip.catalog.remembered.clone(), seen })?;
        let last_tip = self.world.tips.insert(name.clone(), tip.into());
        self.follow_renames(name, last_tip.as_deref())?;
        self.batch.replaced_tips.extend(last_tip);
        (self.batch.new_tip, self.batch.reconcile) = (true, true);
        Ok(())
    }

    fn set_ref(&mut self, name: &RefName, record: RefRecord) -> Result<(), StoreError> {
        self.world.store.set_ref(name, &record)?;
        self.world.refs.insert(name.clone(), record);
        Ok(())
    }

    /// The ref's record and marks stay, so if it comes back as it was, nothing is deployed again.
    fn set_aside(&mut self, name: &RefName) -> Result<(), StoreError> {
        self.tell([content::News::recovery(self.world.now, [content::Alert::Broken(name.clone())])])?;
        let Some(tip) = self.world.tips.remove(name) else { return Ok(()) };
        self.set_ref(name, RefRecord { commit_id: tip.commit.id.clone(), ..RefRecord::default() })
    }

    pub fn reconcile(&mut self) -> Result<(), StoreError> {
        let world = &mut self.world;
        let first_branch = world.source.as_ref().map_or("", |source| &source.first_branch);
        let mut tips: Vec<_> =
            world.tips.iter().filter(|(name, _)| self.config.source.refs.includes(name, first_branch)).collect();
        // Of several tags that arrive together, the highest version goes last, and so stays live.
        tips.sort_by_cached_key(|(name, _)| (name.is_tag(), version_order(&name.to_string())));
        for (name, tip) in &tips {
            self.batch.commands.extend(trigger::reconcile(&mut world.state, world.now, name, tip));
        }
        let has_work = |name: &RefName, tip: &Revision| {
            let mut assessments = tip
                .healthy_plans()
                .filter(|plan| plan.on_push)
                .map(|plan| Assessment::for_push(plan, name, &world.state));
            world.state.runs.values().any(|run| run.origin.git_ref == *name)
                || assessments.any(|found| found.standings.contains(&TargetStatus::Paused))
        };
        let spent: Vec<RefName> = tips
            .into_iter()
            .filter(|(name, tip)| name.is_tag() && !has_work(name, tip))
            .map(|(name, _)| name.clone())
            .collect();
        spent.iter().try_for_each(|name| self.set_aside(name))
    }
}

pub(super) fn log(diagnostic: &Diagnostic) {
    let hint = diagnostic.hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default();
    let line = crate::base::text::printable(&format!("{diagnostic}{hint}"));
    if diagnostic.is_error() { tracing::error!("{line}") } else { tracing::warn!("{line}") }
}
