//! Names what a rollback leaves as it is, so that "rolled back" claims no more than is true.

use crate::base::expr::{Value, text_of};
use crate::engine::Release;
use crate::engine::releases::contents;
use crate::engine::rollback::undo_stages;
use crate::model::entities::{Stage, Step, WITHIN};
use crate::model::image_tag::is_moving_tag;
use crate::model::plan::STATUS;

/// Lists, as sentences, what going from one release back to another does not undo.
pub fn left_as_is(from: &Release, to: &Release) -> Vec<String> {
    let mut left = Vec::new();
    for stage in undo_stages::stages_not_undone(from, to) {
        if stage.all_steps().any(|step| has_own_effects(step) && has_run(from, stage, step)) {
            left.push(format!(
                "the scripts and requests of the stage `{}` are not undone, as it has no `rollback` steps",
                stage.name
            ));
        }
    }
    for id in from.taken_over.iter().flat_map(|taken_over| &taken_over.unrestorable_stages) {
        if from.stages_run.iter().all(|index| from.spec.stages[*index].id != *id) {
            left.push(format!("what the stage `{id}` did for the rollout that it replaced is not undone"));
        }
    }
    for (id, old) in contents::each_artifact(&to.spec, &to.artifacts) {
        let new = contents::each_artifact(&from.spec, &from.artifacts).find(|(other, _)| *other == id);
        if may_have_moved(old, new.map(|(_, new)| new)) {
            left.push(format!(
                "belay cannot bring the old image back, as `{}` may have moved: give each build its own tag, or a digest",
                text_of(&old["image"])
            ));
        }
    }
    left
}

/// Tells whether a step makes changes that restoring a release does not undo, as a script or a request does.
fn has_own_effects(step: &Step) -> bool {
    step.inner().is_empty() && !step.is_declarative() && step.may_change_things()
}

/// Tells whether a step ran for a release. A release keeps no records of its steps, so this reads the status that each
/// has published.
fn has_run(release: &Release, stage: &Stage, step: &Step) -> bool {
    let is_this_step = |key: &str| {
        let id = key.rsplit(WITHIN).next().unwrap_or(key);
        // The iterations of a loop are numbered, as in `migrate_0`.
        id == step.id || id.rsplit_once('_').is_some_and(|(base, _)| base == step.id)
    };
    let mut published = release.outputs.get(&stage.id).into_iter().flatten();
    published.any(|(key, outputs)| is_this_step(key) && outputs.get(STATUS).is_some_and(|status| status != "SKIPPED"))
}

/// Tells whether an image's tag may stand for another image by now. `new` is the artifact that is being undone.
///
/// That is so for a tag such as `latest`, and for one without a digit that both releases have. An image with a digest
/// cannot move.
fn may_have_moved(old: &Value, new: Option<&Value>) -> bool {
    let image = text_of(&old["image"]);
    if image.is_empty() || image.contains('@') || !text_of(&old["digest"]).is_empty() {
        return false;
    }
    let name = image.rsplit('/').next().unwrap_or(&image);
    let tag = name.split_once(':').map_or("", |(_, tag)| tag).to_lowercase();
    let is_on_both = new.is_some_and(|new| new["image"] == old["image"]);
    is_moving_tag(&tag) || is_on_both && !tag.contains(|c: char| c.is_ascii_digit())
}
