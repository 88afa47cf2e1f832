//! Keeps what steps and stages publish for later ones to read: their outputs, and how they ended.

use std::collections::BTreeMap;

use crate::base::text::word;
use crate::engine::{Job, Shape, StageStatus, StepRef, StepStatus};
use crate::model::entities::{Step, WITHIN};
use crate::model::plan::{OF_TARGET, STAGE_OUTPUTS, STATUS, published_as};

/// One step's outputs, by name.
pub type StepOutputs = BTreeMap<String, String>;

/// Keeps the outputs of an attempt, under its step's key and under its script's alias.
pub fn set_step_outputs(job: &mut Job, at: StepRef, step: &Step, outputs: &StepOutputs) {
    if let Some(alias) = step.action.script().and_then(|script| script.alias.as_deref()) {
        of_stage(job, at.stage).entry(published_as(alias)).or_default().extend(outputs.clone());
    }
    if let Some(own) = of_step(job, at) {
        own.clone_from(outputs);
    }
}

pub fn add_step_output(job: &mut Job, at: StepRef, name: &str, value: String) {
    if let Some(own) = of_step(job, at) {
        own.insert(name.to_owned(), value);
    }
}

/// Publishes how a step has ended, in the words that Harness's expressions use.
pub fn set_step_status(job: &mut Job, at: StepRef, status: StepStatus) {
    let word = match status {
        StepStatus::Succeeded => "SUCCEEDED",
        StepStatus::Skipped => "SKIPPED",
        StepStatus::Ignored => "IGNORE_FAILED",
        StepStatus::Cancelled => "ABORTED",
        _ => "FAILED",
    };
    add_step_output(job, at, STATUS, word.to_owned());
    let record = job.record(at);
    if record.iteration.is_some() && record.shape != Shape::Loop {
        share_with_loop(job, at);
    }
}

pub fn set_stage_outputs(job: &mut Job, position: usize, outputs: StepOutputs) {
    of_stage(job, position).insert(STAGE_OUTPUTS.to_owned(), outputs);
}

/// Publishes how a stage has ended, and whether it ran on a target. A later job that reads a target's stage is deployed
/// again when those outputs change.
pub fn set_stage_status(job: &mut Job, position: usize, status: StageStatus) {
    let has_target = job.work.target.is_some();
    let own = of_stage(job, position).entry(STAGE_OUTPUTS.to_owned()).or_default();
    own.insert(STATUS.to_owned(), word(&status).to_uppercase());
    if has_target {
        own.insert(OF_TARGET.to_owned(), String::new());
    }
}

/// Gives a loop's own id what its latest iteration has published, so `build` reads what `build_2` does.
///
/// An iteration keeps its own entry only if it has more than a status.
fn share_with_loop(job: &mut Job, at: StepRef) {
    let step = job.framed(at);
    let iteration_key = step.key(true);
    let loop_key = step.key(false);
    let outputs = of_stage(job, at.stage);
    let mut keys = Vec::new();
    for (key, _) in outputs.range(iteration_key.clone()..) {
        let Some(rest) = key.strip_prefix(&iteration_key) else { break };
        if rest.is_empty() || rest.starts_with(WITHIN) {
            keys.push(key.clone());
        }
    }
    for key in keys {
        let values = outputs.remove(&key).unwrap_or_default();
        if values.len() > 1 {
            outputs.insert(key.clone(), values.clone());
        }
        outputs.insert(format!("{loop_key}{}", &key[iteration_key.len()..]), values);
    }
}

/// Returns a step's outputs for changing, or `None` for belay's own steps, which are in no file and publish nothing.
fn of_step(job: &mut Job, at: StepRef) -> Option<&mut StepOutputs> {
    let step = job.framed(at);
    if step.at.file.is_empty() {
        return None;
    }
    Some(of_stage(job, at.stage).entry(step.key(true)).or_default())
}

/// Returns a stage's outputs for changing, by the keys of its steps.
fn of_stage(job: &mut Job, position: usize) -> &mut BTreeMap<String, StepOutputs> {
    let id = job.stage_definition(position).id.clone();
    job.outputs_mut(job.stages[position].role).entry(id).or_default()
}
