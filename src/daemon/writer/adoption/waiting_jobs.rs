//! Withdraws the jobs that a trigger would not have started, had it known what a look has since found.

use crate::base::snapshot::Tree;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::daemon::writer::transaction::Transaction;
use crate::engine::{Event, Hold, Job, Origin, Trigger};
use crate::model::catalog::TargetId;

/// Call this once the ledger has the holds and bars that a target's summary brings.
pub(super) fn withdraw_kept_out(transaction: &mut Transaction, target: &TargetId) -> Result<(), StoreError> {
    let daemon = &*transaction.daemon;
    let mut withdrawals = Vec::new();
    for (id, job) in daemon.state.jobs() {
        if job.work.target.as_ref() != Some(target) || !job.has_yet_to_begin() {
            continue;
        }
        if let Some(reason) = objection(daemon, target, job, &daemon.state.runs[&id.run].origin)? {
            withdrawals.push(Event::Withdraw(vec![id], reason));
        }
    }
    for withdrawal in withdrawals {
        transaction.decide(withdrawal);
    }
    Ok(())
}

fn objection(
    daemon: &DaemonState,
    target: &TargetId,
    job: &Job,
    origin: &Origin,
) -> Result<Option<String>, StoreError> {
    if origin.trigger.is_by_hand() || origin.trigger.is_maintenance() || !job.work.spec.deploys() {
        return Ok(None);
    }
    let ledger = &daemon.state.ledger;
    // A webhook or a new artifact may deploy what is held, as it brings a version of its own.
    if origin.trigger == Trigger::Schedule
        && let Some(mark) = ledger.marks.get(&origin.mark_key(Some(target)))
        && mark.fingerprint == job.work.fingerprint
        && let Some(hold @ (Hold::Failed | Hold::RolledBack)) = &mark.hold
    {
        return Ok(Some(format!("the target is held: {}", hold.explain(mark.run.unwrap_or_default()))));
    }
    if !ledger.has_bars(target) {
        return Ok(None);
    }
    let similar_tree = daemon.tips.get(&origin.git_ref).map(|tip| &tip.catalog.tree);
    let tree = Tree::load(origin.commit.tree, &daemon.store, similar_tree)?;
    let bar = ledger.bar_on(target, &job.work.spec, origin, &job.outputs, &tree);
    Ok(bar.map(|bar| bar.explain()))
}
