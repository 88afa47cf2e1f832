//! Chooses the stages that take a target from one release back to another.

use super::{Release, Role, StageRun};
use crate::spec::{Stage, Step};

/// Stages with `rollback` steps undo themselves, last first. In place of the rest, what `to` applied
/// to a cluster is restored, or if it had only scripts, those run again.
pub(super) fn stages(from: &Release, to: &Release) -> Vec<StageRun> {
    let (new, old) = (&from.recipe.stages, &to.recipe.stages);
    let undoes_itself = |stage: &Stage| !stage.rollback.is_empty();
    let (rollbacks, others): (Vec<usize>, Vec<usize>) =
        from.stages_run.iter().rev().partition(|index| undoes_itself(&new[**index]));

    // What an old stage has become. An id that only says its position proves nothing.
    let counterpart = |index: usize| {
        let stage = &old[index];
        let same_id = new.iter().find(|other| other.id == stage.id && !stage.has_generated_id());
        let same_scripts =
            || new.iter().find(|other| other.all_steps().map(Step::script).eq(stage.all_steps().map(Step::script)));
        same_id.or_else(same_scripts).or(new
            .get(index)
            .filter(|other| new.len() == old.len() && (other.has_generated_id() || stage.has_generated_id())))
    };
    let deploying = |keep: &dyn Fn(usize) -> bool| {
        (0..old.len()).filter(|index| old[*index].deploys() && keep(*index)).collect::<Vec<_>>()
    };
    // A stage with `rollback` steps may not be safe to repeat. It runs again only as a last
    // resort, when a stage without them has made changes that nothing else would undo.
    let choices = [
        deploying(&|index| !undoes_itself(counterpart(index).unwrap_or(&old[index]))),
        deploying(&|index| counterpart(index).is_none()),
        deploying(&|_| rollbacks.is_empty()),
    ];
    let replays = choices.into_iter().find(|choice| !choice.is_empty() && !others.is_empty());
    // Scripts beside built-in steps mostly test, and may look for a canary or a colour that is not there.
    let replays = replays.filter(|_| !to.recipe.manages_cluster()).unwrap_or_default();
    let has_applied = from.stages_run.iter().any(|index| new[*index].manages_cluster());
    let restores_at =
        others.iter().find(|index| new[**index].manages_cluster() || !has_applied && to.recipe.manages_cluster());
    let undoing = from.stages_run.iter().rev().filter_map(|index| match rollbacks.contains(index) {
        true => Some(StageRun::new(Role::Rollback, *index)),
        false => (Some(index) == restores_at).then(|| StageRun::new(Role::Restore, 0)),
    });
    undoing.chain(replays.into_iter().map(|index| StageRun::new(Role::Replay, index))).collect()
}
