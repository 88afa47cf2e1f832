//! Deploys the targets that differ from the tips of the watched refs.

use crate::base::snapshot::RefName;
use crate::base::text::version_order;
use crate::daemon::git::WatchedRefs;
use crate::daemon::store::StoreError;
use crate::daemon::writer::repositories::tips;
use crate::daemon::writer::transaction::Transaction;
use crate::engine::State;
use crate::engine::trigger::{self, Assessment, TargetStatus};
use crate::model::plan::Revision;

/// Starts the runs that the tips call for, and retires the tags that have nothing left to deploy.
///
/// A retired tag is no longer among the tips, so it is not compared with the targets again.
pub fn reconcile(transaction: &mut Transaction, watched: &WatchedRefs) -> Result<(), StoreError> {
    let daemon = &mut *transaction.daemon;
    let first_branch = daemon.source.as_ref().map_or("", |source| &source.first_branch);
    let mut tips: Vec<_> = daemon.tips.iter().filter(|(name, _)| watched.includes(name, first_branch)).collect();
    // Of several tags that arrive together, the highest version goes last, and so stays live.
    tips.sort_by_cached_key(|(name, _)| (name.is_tag(), version_order(&name.to_string())));

    let mut commands = Vec::new();
    for (name, tip) in &tips {
        commands.extend(trigger::reconcile(&mut daemon.state, daemon.now, name, tip));
    }
    let mut finished_tags = Vec::new();
    for (name, tip) in tips {
        if name.is_tag() && !has_work_left(&daemon.state, name, tip) {
            finished_tags.push(name.clone());
        }
    }
    transaction.queue_commands(commands);
    for name in &finished_tags {
        tips::retire(transaction, name)?;
    }
    Ok(())
}

/// Tells whether a ref has a run under way, or a target that it would deploy once that is no longer paused or in doubt.
fn has_work_left(state: &State, name: &RefName, tip: &Revision) -> bool {
    if state.runs.values().any(|run| run.origin.git_ref == *name) {
        return true;
    }
    let mut pushed = tip.healthy_plans().filter(|plan| plan.on_push);
    let waits = |status: &TargetStatus| {
        matches!(status, TargetStatus::Paused | TargetStatus::Unseen(_) | TargetStatus::NeedsVersion(_))
    };
    pushed.any(|plan| Assessment::for_push(plan, name, state).statuses.iter().any(waits))
}
