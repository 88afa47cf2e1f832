//! Makes a revision the tip of its ref, and retires the refs that belay no longer deploys from.

use std::collections::HashSet;

use super::renames;
use crate::base::snapshot::{Commit, RefName, SeenCommit};
use crate::daemon::git::Reader;
use crate::daemon::notifications::activity::log_problem;
use crate::daemon::notifications::content::{self, Alert, Notification};
use crate::daemon::queries::DaemonState;
use crate::daemon::store::{FingerprintKey, RefRecord, StoreError};
use crate::daemon::writer::transaction::Transaction;
use crate::model::catalog::TargetId;
use crate::model::plan::{Fingerprint, Plan, PlanJob, Revision};

const MOST_REMEMBERED_TIPS: usize = 200;
const MOST_LOGGED_PROBLEMS: usize = 50;

/// Replaces a ref's tip. `first_branch` is as the last listing had it, which may be ahead of the stored one.
///
/// The caller has to call `load_gate_rules` afterwards if the commit may have changed the rules.
pub(super) fn replace(
    transaction: &mut Transaction,
    first_branch: Option<&RefName>,
    name: &RefName,
    tip: Revision,
) -> Result<(), StoreError> {
    let now = transaction.daemon.now;
    if first_branch == Some(name) {
        transaction.outbox.update_routes(&transaction.daemon.store, &tip, now)?;
    }
    let old_tip = transaction.daemon.tips.get(name).cloned();
    let old_problems = old_tip.as_ref().map_or(&[][..], |old| &old.diagnostics);
    for notification in content::of_commit(name, &tip.commit, &tip.diagnostics, old_problems, now) {
        transaction.notify(notification)?;
    }
    if let Some(old_tip) = &old_tip
        && transaction.daemon.first_tip().is_some_and(|(first, _)| first == name)
    {
        for target in record_last_commits(transaction.daemon, name, old_tip, &tip)? {
            transaction.unrecorded().note_target(target);
        }
    }
    let daemon = &mut *transaction.daemon;
    let new_problems = tip.diagnostics.iter().filter(|problem| old_problems.binary_search(problem).is_err());
    for problem in new_problems.take(MOST_LOGGED_PROBLEMS) {
        log_problem(problem);
    }

    let record = RefRecord {
        commit_id: tip.commit.id.clone(),
        active: Some(Commit::clone(&tip.commit)),
        remembered: tip.catalog.remembered.clone(),
        seen: daemon.refs.get(name).map(|record| record.seen.clone()).unwrap_or_default(),
    };
    save_ref(daemon, name, record)?;
    daemon.tips.insert(name.clone(), tip.into());
    renames::follow(transaction, first_branch, name, old_tip.as_deref())?;
    if let Some(old_tip) = old_tip {
        transaction.free_after_commit(old_tip);
    }
    transaction.note_new_tip();
    Ok(())
}

/// Records the old tip as the last commit of each deployed definition that the new tip changes.
///
/// A promotion is rendered from the last commit at which its source's fingerprint held. Returns those targets.
fn record_last_commits<'a>(
    daemon: &DaemonState,
    git_ref: &RefName,
    old_tip: &'a Revision,
    new_tip: &'a Revision,
) -> Result<Vec<&'a TargetId>, StoreError> {
    let mut targets = Vec::new();
    let under_way: HashSet<_> = daemon.state.jobs().filter_map(|(_, job)| job.work.spec.subject).collect();
    let has_promotions = new_tip.healthy_plans().any(Plan::promotes);
    for (plan, job) in old_tip.jobs_not_in(new_tip) {
        let Some(target) = &job.target else { continue };
        let Some(subject) = subject_of(job) else { continue };
        if let Some(Ok(new_plan)) = new_tip.plans.get(plan.id())
            && new_plan.job_for(target).and_then(subject_of) == Some(subject)
        {
            continue;
        }
        let is_live = daemon.state.ledger.good(target).is_some_and(|live| live.spec.subject == Some(subject));
        if !is_live && !under_way.contains(&subject) {
            continue;
        }
        let key = FingerprintKey { pipeline: plan.id(), target, fingerprint: subject };
        daemon.store.fingerprints().set_last_commit(key, &old_tip.commit)?;
        targets.push(target);
        // Promotions are about to ask for these, which would otherwise have to be planned again.
        if has_promotions && old_tip.catalog.remembered.is_empty() {
            daemon.revision_cache.keep_service_jobs(old_tip, git_ref, &target.service);
        }
    }
    Ok(targets)
}

/// Returns what a release of a job would prove.
fn subject_of(job: &PlanJob) -> Option<Fingerprint> {
    job.content.as_ref().ok()?.spec.subject
}

/// Keeps what a shallow clone will forget of its tip, so that the authors of a change can still be found.
pub(super) fn remember(daemon: &mut DaemonState, name: &RefName, reader: &dyn Reader) -> Result<(), StoreError> {
    let commit = &daemon.tips[name].commit;
    let mut record = daemon.refs[name].clone();
    record.seen.retain(|seen| seen.id != commit.id);
    record.seen.push(SeenCommit { id: commit.id.clone(), tree: commit.tree, header: reader.header(&commit.id) });
    if record.seen.len() > MOST_REMEMBERED_TIPS {
        record.seen.remove(0);
    }
    save_ref(daemon, name, record)
}

/// Stops deploying from a ref. Its record and marks stay, so if it comes back as it was, nothing is deployed again.
pub fn retire(transaction: &mut Transaction, name: &RefName) -> Result<(), StoreError> {
    transaction.notify(Notification::recovery(transaction.daemon.now, [Alert::Broken(name.clone())]))?;
    let Some(tip) = transaction.daemon.tips.remove(name) else { return Ok(()) };
    save_inactive_ref(transaction.daemon, name, &tip.commit.id)
}

/// Records where a ref is, without giving it a tip to deploy from.
pub(super) fn save_inactive_ref(daemon: &mut DaemonState, name: &RefName, commit_id: &str) -> Result<(), StoreError> {
    save_ref(daemon, name, RefRecord { commit_id: commit_id.to_owned(), ..RefRecord::default() })
}

fn save_ref(daemon: &mut DaemonState, name: &RefName, record: RefRecord) -> Result<(), StoreError> {
    daemon.store.refs().set(name, &record)?;
    daemon.refs.insert(name.clone(), record);
    Ok(())
}
