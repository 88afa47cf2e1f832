//! Makes a revision the tip of its ref, and retires the refs that belay no longer deploys from.

use std::collections::HashSet;

use super::renames;
use crate::base::snapshot::{Commit, RefName, SeenCommit};
use crate::daemon::git::Reader;
use crate::daemon::notifications::activity::log_problem;
use crate::daemon::notifications::content::{self, Alert, Notification};
use crate::daemon::queries::World;
use crate::daemon::store::{FingerprintKey, RefRecord, StoreError};
use crate::daemon::writer::drift;
use crate::daemon::writer::transaction::Transaction;
use crate::model::plan::Revision;

const MOST_REMEMBERED_TIPS: usize = 200;
const MOST_LOGGED_PROBLEMS: usize = 50;

/// Replaces a ref's tip. `first_branch` is as the last listing had it, which may be ahead of the stored one.
pub(super) fn replace(
    transaction: &mut Transaction,
    first_branch: Option<&RefName>,
    name: &RefName,
    tip: Revision,
) -> Result<(), StoreError> {
    let now = transaction.world.now;
    if first_branch == Some(name) {
        transaction.outbox.update_routes(&transaction.world.store, &tip, now)?;
        drift::end_ignored_alerts(transaction, &tip.gate_rules)?;
    }
    let old_tip = transaction.world.tips.get(name).cloned();
    let old_problems = old_tip.as_ref().map_or(&[][..], |old| &old.diagnostics);
    for notification in content::of_commit(name, &tip.commit, &tip.diagnostics, old_problems, now) {
        transaction.notify(notification)?;
    }
    let world = &mut *transaction.world;
    if let Some(old_tip) = &old_tip
        && world.first_tip().is_some_and(|(first, _)| first == name)
    {
        record_last_commits(world, old_tip, &tip)?;
    }
    let new_problems = tip.diagnostics.iter().filter(|problem| old_problems.binary_search(problem).is_err());
    for problem in new_problems.take(MOST_LOGGED_PROBLEMS) {
        log_problem(problem);
    }

    let record = RefRecord {
        commit_id: tip.commit.id.clone(),
        active: Some(Commit::clone(&tip.commit)),
        remembered: tip.catalog.remembered.clone(),
        seen: world.refs.get(name).map(|record| record.seen.clone()).unwrap_or_default(),
    };
    save_ref(world, name, record)?;
    world.tips.insert(name.clone(), tip.into());
    renames::follow(transaction, first_branch, name, old_tip.as_deref())?;
    if let Some(old_tip) = old_tip {
        transaction.free_after_commit(old_tip);
    }
    transaction.note_new_tip();
    Ok(())
}

/// Records the old tip as the last commit of each deployed definition that the new tip changes.
///
/// A promotion is rendered from the last commit at which its source's fingerprint held.
fn record_last_commits(world: &World, old_tip: &Revision, new_tip: &Revision) -> Result<(), StoreError> {
    let under_way: HashSet<_> = world.state.jobs().filter_map(|(_, job)| job.work.spec.subject).collect();
    let current: HashSet<_> = new_tip.subjects().collect();
    for key @ (pipeline, target, subject) in old_tip.subjects() {
        if current.contains(&key) {
            continue;
        }
        let is_live = world.state.ledger.good(target).is_some_and(|live| live.spec.subject == Some(subject));
        if is_live || under_way.contains(&subject) {
            let key = FingerprintKey { pipeline, target, fingerprint: subject };
            world.store.fingerprints().set_last_commit(key, &old_tip.commit)?;
        }
    }
    Ok(())
}

/// Keeps what a shallow clone will forget of its tip, so that the authors of a change can still be found.
pub(super) fn remember(world: &mut World, name: &RefName, reader: &dyn Reader) -> Result<(), StoreError> {
    let commit = &world.tips[name].commit;
    let mut record = world.refs[name].clone();
    record.seen.retain(|seen| seen.id != commit.id);
    record.seen.push(SeenCommit { id: commit.id.clone(), tree: commit.tree, header: reader.header(&commit.id) });
    if record.seen.len() > MOST_REMEMBERED_TIPS {
        record.seen.remove(0);
    }
    save_ref(world, name, record)
}

/// Stops deploying from a ref. Its record and marks stay, so if it comes back as it was, nothing is deployed again.
pub fn retire(transaction: &mut Transaction, name: &RefName) -> Result<(), StoreError> {
    transaction.notify(Notification::recovery(transaction.world.now, [Alert::Broken(name.clone())]))?;
    let Some(tip) = transaction.world.tips.remove(name) else { return Ok(()) };
    save_inactive_ref(transaction.world, name, &tip.commit.id)
}

/// Records where a ref is, without giving it a tip to deploy from.
pub(super) fn save_inactive_ref(world: &mut World, name: &RefName, commit_id: &str) -> Result<(), StoreError> {
    save_ref(world, name, RefRecord { commit_id: commit_id.to_owned(), ..RefRecord::default() })
}

fn save_ref(world: &mut World, name: &RefName, record: RefRecord) -> Result<(), StoreError> {
    world.store.refs().set(name, &record)?;
    world.refs.insert(name.clone(), record);
    Ok(())
}
