//! Chooses the stages that take a target from one release back to another.

use std::sync::Arc;

use crate::engine::{Release, Role, StageRun};
use crate::model::entities::{Stage, Step};
use crate::model::plan::DeploymentSpec;

/// Stages with `rollback` steps undo themselves, last first. In place of the rest, what the declarative steps
/// of `to` applied is restored, or if it had only scripts, those run again.
///
/// Returns the stages, and `to` with every stage that they refer to.
pub fn stages(from: &Release, to: Arc<Release>) -> (Vec<StageRun>, Arc<Release>) {
    let new = &from.spec.stages;
    let has_applied = from.stages_run.iter().any(|index| new[*index].is_restorable());
    let restores_at = without_rollback_steps(from)
        .into_iter()
        .rfind(|index| new[*index].is_restorable() || !has_applied && to.spec.is_restorable());

    let mut stages = Vec::new();
    // It has failed before it applied anything, so the target still has the rollout that it took over.
    if from.taken_over.is_some() && !has_applied && restores_at.is_none() && to.spec.is_restorable() {
        stages.push(StageRun::new(Role::Restore, 0));
    }
    for &index in from.stages_run.iter().rev() {
        if undoes_itself(&new[index]) {
            stages.push(StageRun::new(Role::Rollback, index));
        } else if restores_at == Some(index) {
            stages.push(StageRun::new(Role::Restore, 0));
        }
    }
    let (replays, to) = with_approvals(replayed(from, &to), to);
    stages.extend(replays.into_iter().map(|index| StageRun::new(Role::Replay, index)));
    (stages, to)
}

/// Lists the stages of `from` whose scripts nothing undoes or overwrites.
pub fn stages_not_undone<'a>(from: &'a Release, to: &Release) -> Vec<&'a Stage> {
    let overwritten = Vec::from_iter(replayed(from, to).into_iter().map(|index| counterpart(from, to, index)));
    // An old stage that has no counterpart may have become any of the new ones.
    if overwritten.contains(&None) {
        return Vec::new();
    }
    let left = without_rollback_steps(from).into_iter().filter(|index| !overwritten.contains(&Some(*index)));
    left.map(|index| &*from.spec.stages[index]).collect()
}

fn undoes_itself(stage: &Stage) -> bool {
    !stage.rollback.is_empty()
}

fn without_rollback_steps(release: &Release) -> Vec<usize> {
    release.stages_run.iter().copied().filter(|index| !undoes_itself(&release.spec.stages[*index])).collect()
}

/// Finds the stage of `from` that a stage of `to` has become. An id that only says its position proves nothing.
fn counterpart(from: &Release, to: &Release, index: usize) -> Option<usize> {
    let new = &from.spec.stages;
    let old = &to.spec.stages[index];
    let same_id = new.iter().position(|other| other.id == old.id && !old.has_generated_id());
    let same_scripts =
        new.iter().position(|other| other.all_steps().map(Step::script).eq(old.all_steps().map(Step::script)));
    let has_same_place = new.len() == to.spec.stages.len() && (new[index].has_generated_id() || old.has_generated_id());
    same_id.or(same_scripts).or(has_same_place.then_some(index))
}

/// Lists the stages of `to` whose scripts run again.
fn replayed(from: &Release, to: &Release) -> Vec<usize> {
    let to_overwrite = without_rollback_steps(from);
    // Scripts beside declarative steps mostly test, and may look for a trial or second copy that is not there.
    if to_overwrite.is_empty() || to.spec.is_restorable() {
        return Vec::new();
    }
    let old = &to.spec.stages;
    let deploying = |keep: &dyn Fn(usize) -> bool| {
        Vec::from_iter((0..old.len()).filter(|index| old[*index].deploys() && keep(*index)))
    };
    let as_it_is_now = |index| counterpart(from, to, index).map_or(&old[index], |new| &from.spec.stages[new]);
    // A stage with `rollback` steps may not be safe to repeat. It runs again only as a last
    // resort, when a stage without them has made changes that nothing else would undo.
    let choices = [
        deploying(&|index| !undoes_itself(as_it_is_now(index))),
        deploying(&|index| counterpart(from, to, index).is_none()),
        deploying(&|_| to_overwrite.len() == from.stages_run.len()),
    ];
    choices.into_iter().find(|choice| !choice.is_empty()).unwrap_or_default()
}

/// Adds the stages in which someone approved what the replayed ones do. They are asked again, because an old
/// script may do something else to today's target: `tofu apply` may destroy what has been added since.
fn with_approvals(replayed: Vec<usize>, to: Arc<Release>) -> (Vec<usize>, Arc<Release>) {
    let Some(&last) = replayed.last() else { return (replayed, to) };
    let mut stages = to.spec.stages.clone();
    let mut order = Vec::new();
    for index in 0..=last {
        let between = to.gates_between.iter().filter(|gate| gate.before == index).map(|gate| &gate.stage);
        let own = &to.spec.stages[index];
        let is_replayed = replayed.contains(&index);
        for stage in between.chain((!is_replayed && !own.deploys()).then_some(own)) {
            if let Some(approvals) = stage.only_vetoes() {
                order.push(stages.len());
                stages.push(approvals.into());
            }
        }
        if is_replayed {
            order.push(index);
        }
    }
    if stages.len() == to.spec.stages.len() {
        return (order, to);
    }
    let spec = DeploymentSpec { stages, ..DeploymentSpec::clone(&to.spec) };
    (order, Release { spec: spec.into(), ..Release::clone(&to) }.into())
}
