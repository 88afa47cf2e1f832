//! Finds the names under which a ref would deploy to something that the first branch deploys under another name.
//!
//! Each name would have its own releases, pause and bars, and neither would know what the other had done. So the second
//! name is paused for as long as a ref has it.

use std::collections::BTreeSet;

use super::renames::Doubt;
use crate::daemon::queries::DaemonState;
use crate::daemon::writer::transaction::Transaction;
use crate::engine::Event;
use crate::engine::trigger::Renames;
use crate::model::catalog::TargetId;
use crate::model::plan::Plan;

/// Lists the second names among one ref's renames. Call this before their releases have moved to the new names.
///
/// If the first branch has renamed a target, the second name is the old one, which another branch still has. If another
/// ref has, it is the new one.
pub(super) fn find(daemon: &DaemonState, is_first_branch: bool, renames: &Renames) -> Vec<Doubt> {
    if renames.successors.is_empty() {
        return Vec::new();
    }
    let Some((first_branch, first_tip)) = daemon.first_tip() else { return Vec::new() };
    let ledger = &daemon.state.ledger;
    let in_first_branch = targets_of(first_tip.healthy_plans());
    let deployed_on_push = targets_of(all_plans(daemon).filter(|plan| plan.on_push));
    let first_branchs_marks = ledger.marks.keys().filter(|key| key.git_ref == *first_branch);
    let deployed_by_first_branch: BTreeSet<&TargetId> = first_branchs_marks.flat_map(|key| &key.target).collect();

    let mut doubts = Vec::new();
    for (old, new) in &renames.successors {
        let is_installed = ledger.good(&old.target).is_some() && deployed_by_first_branch.contains(&old.target);
        let is_same_installation =
            renames.before.get(old).is_some_and(|before| before.is_same_installation(&renames.after.known(new)));
        let first_name = if is_first_branch { &new.target } else { &old.target };
        let second_name = if is_first_branch { &old.target } else { &new.target };
        let has_two_names = in_first_branch.contains(first_name)
            && !in_first_branch.contains(second_name)
            && deployed_on_push.contains(second_name);
        if is_installed && is_same_installation && has_two_names {
            let reason = format!(
                "the first branch calls it {first_name}; give the other branch that name too, \
                 or run `belay resume {}` to deploy it as a separate target",
                second_name.arguments()
            );
            doubts.push(Doubt { target: second_name.clone(), reason });
        }
    }
    doubts
}

/// Lifts the pause of each second name that no ref has any longer.
pub(super) fn unpause_unused(transaction: &mut Transaction) {
    let daemon = &*transaction.daemon;
    let mut events = Vec::new();
    for (target, state) in &daemon.state.ledger.targets {
        let is_second_name = state.paused.as_ref().is_some_and(|pause| pause.is_for_second_name);
        if !is_second_name || all_plans(daemon).any(|plan| plan.job_for(target).is_some()) {
            continue;
        }
        // A broken pipeline may still have the name.
        if daemon.tips.values().any(|tip| tip.plans.values().any(Result::is_err)) {
            return;
        }
        let has_releases = state.good.is_some() || state.unconfirmed_release.is_some();
        events.push(if has_releases { Event::Resume(target.clone()) } else { Event::Forget(target.clone()) });
    }
    for event in events {
        transaction.decide(event);
    }
}

fn all_plans(daemon: &DaemonState) -> impl Iterator<Item = &Plan> {
    daemon.tips.values().flat_map(|tip| tip.healthy_plans())
}

fn targets_of<'a>(plans: impl Iterator<Item = &'a Plan>) -> BTreeSet<&'a TargetId> {
    plans.flat_map(|plan| &plan.jobs).flat_map(|job| &job.target).collect()
}
