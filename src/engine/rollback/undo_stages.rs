//! Chooses the stages that take a target from one release back to another.

use std::sync::Arc;

use crate::engine::{Release, Role, StageRun};
use crate::model::entities::{Stage, Step};
use crate::model::plan::DeploymentSpec;

/// Chooses the stages that undo `from`, and take its target back to `to`.
///
/// Stages with `rollback` steps run those, last stage first. For the other stages, what the declarative steps of `to`
/// applied is restored. If `to` had only scripts, its stages run again instead.
///
/// Returns the stages, and a `to` that the caller must use from then on. Its spec may have gained approval stages,
/// which the returned stages refer to.
pub fn stages(from: &Release, to: Arc<Release>) -> (Vec<StageRun>, Arc<Release>) {
    let new = &from.spec.stages;
    let has_applied = from.stages_run.iter().any(|index| new[*index].is_restorable());
    // One restore undoes all of those stages. It takes the place of the last one that applied manifests. If none did,
    // but `to` has manifests, it takes the place of the last stage without `rollback` steps.
    let restores_at = without_rollback_steps(from)
        .into_iter()
        .rfind(|index| new[*index].is_restorable() || !has_applied && to.spec.is_restorable());

    let mut stages = Vec::new();
    // `from` failed before it applied anything, so the target still has the rollout that `from` took over.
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

/// Chooses the stages that put a target back as its live release left it. Returns them as [`stages`] does.
pub fn healing_stages(live: Arc<Release>) -> (Vec<StageRun>, Arc<Release>) {
    if live.spec.is_restorable() {
        return (vec![StageRun::new(Role::Restore, 0)], live);
    }
    let mut deploying = Vec::new();
    for (index, stage) in live.spec.stages.iter().enumerate() {
        if stage.deploys() && stage.is_among(&live.origin.stages) {
            deploying.push(index);
        }
    }
    // As in a rollback, a stage with `rollback` steps may not be safe to repeat, and is only a last resort.
    let is_safe_to_repeat = |index: &usize| !undoes_itself(&live.spec.stages[*index]);
    if deploying.iter().any(is_safe_to_repeat) {
        deploying.retain(is_safe_to_repeat);
    }
    let (replays, live) = with_approvals(deploying, live);
    (replays.into_iter().map(|index| StageRun::new(Role::Replay, index)).collect(), live)
}

/// Lists the stages of `from` whose scripts nothing undoes or overwrites.
pub fn stages_not_undone<'a>(from: &'a Release, to: &Release) -> Vec<&'a Stage> {
    let mut overwritten = Vec::new();
    for index in replayed(from, to) {
        // An old stage that has no counterpart may have become any of the new ones.
        let Some(new) = counterpart(from, to, index) else { return Vec::new() };
        overwritten.push(new);
    }
    let left = without_rollback_steps(from).into_iter().filter(|index| !overwritten.contains(index));
    left.map(|index| &*from.spec.stages[index]).collect()
}

fn undoes_itself(stage: &Stage) -> bool {
    !stage.rollback.is_empty()
}

fn without_rollback_steps(release: &Release) -> Vec<usize> {
    release.stages_run.iter().copied().filter(|index| !undoes_itself(&release.spec.stages[*index])).collect()
}

/// Finds the stage of `from` that the stage at `index` of `to` has become.
///
/// That is the one with the same id, or else with the same scripts. An id that belay made from the stage's position
/// does not count as the same. If either has such an id, and the two have equally many stages, the same position is the
/// last resort.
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

    let mut deploying = Vec::new();
    let mut safe_to_repeat = Vec::new();
    let mut without_counterpart = Vec::new();
    for (index, old) in to.spec.stages.iter().enumerate() {
        if !old.deploys() {
            continue;
        }
        deploying.push(index);
        let new = counterpart(from, to, index).map(|new| &from.spec.stages[new]);
        if !undoes_itself(new.unwrap_or(old)) {
            safe_to_repeat.push(index);
        }
        if new.is_none() {
            without_counterpart.push(index);
        }
    }
    // A stage with `rollback` steps may not be safe to repeat. It runs again only as a last
    // resort, when a stage without them has made changes that nothing else would undo.
    if !safe_to_repeat.is_empty() {
        safe_to_repeat
    } else if !without_counterpart.is_empty() {
        without_counterpart
    } else if to_overwrite.len() == from.stages_run.len() {
        deploying
    } else {
        Vec::new()
    }
}

/// Adds the approvals that the `replayed` stages of `to` came after. They are asked again, because an old script may do
/// something else to today's target: `tofu apply` may destroy what has been added since.
///
/// Each is a copy of its stage with only the approval and policy steps, added at the end of `to`'s spec. Returns the
/// indexes of all the stages to run, in order, and `to` with that spec.
fn with_approvals(replayed: Vec<usize>, to: Arc<Release>) -> (Vec<usize>, Arc<Release>) {
    let Some(&last) = replayed.last() else { return (replayed, to) };
    let mut stages = to.spec.stages.clone();
    let mut order = Vec::new();
    for index in 0..=last {
        let between = to.gates_between.iter().filter(|gate| gate.before == index);
        let mut may_ask: Vec<&Arc<Stage>> = between.map(|gate| &gate.stage).collect();
        let own = &to.spec.stages[index];
        let is_replayed = replayed.contains(&index);
        if !is_replayed && !own.deploys() {
            may_ask.push(own);
        }
        for stage in may_ask {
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
