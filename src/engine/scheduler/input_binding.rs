//! Settles the versions and inputs of a pending job, and checks that those versions have passed the stages before it.

use std::collections::BTreeMap;

use crate::base::expr::text_of;
use crate::engine::adoption::defaults;
use crate::engine::jobs::failure::Failure;
use crate::engine::jobs::version_pins;
use crate::engine::jobs::version_pins::Pin;
use crate::engine::scheduler::pass::RunContext;
use crate::engine::{Job, Ledger, NodeKind, Outcome, Phase, Pins, Run};
use crate::model::plan::InputValues;

/// Works out the inputs that a job would run with if it began now. Fails if a required one has no value.
pub fn bind(context: &mut RunContext, index: usize) -> Result<(), Failure> {
    bind_own_versions(context, index);
    if reads_later_jobs(context, index) {
        let kept = versions_after_gate(context, index);
        context.run.jobs[index].inputs.extend(kept);
    }
    let job = &context.run.jobs[index];
    check_not_guessed(context.run, context.ledger, job)?;
    let Some(name) = job.work.spec.required.iter().find(|name| !job.inputs.contains_key(*name)) else { return Ok(()) };
    Err(Failure::new(format!(
        "the input `{name}` has no value: give it a default, or start with `belay run {} --input {name}=VALUE`",
        context.run.origin.pipeline
    )))
}

/// Tells whether a job is a gate that takes its versions from the deployments after it.
pub fn reads_later_jobs(context: &RunContext, index: usize) -> bool {
    let run = &*context.run;
    run.jobs[index].work.target.is_none()
        && run.origin.keeps_versions
        && context.agenda.run(run.id).has_version_inputs()
}

/// Triggers leave out what would get a guessed version. This catches the runs that started before belay had looked.
fn check_not_guessed(run: &Run, ledger: &Ledger, job: &Job) -> Result<(), Failure> {
    let Some(target) = &job.work.target else { return Ok(()) };
    let Some(why) = defaults::objection(ledger, target, &job.work.spec, &run.origin, &job.inputs) else {
        return Ok(());
    };
    let message = format!("{why}; `belay why {}` says how to go on", target.arguments());
    Err(Failure::ending_as(Outcome::Blocked, message, None))
}

/// A version that was inherited from superseded work goes on only if the service's earlier
/// deployments had it too. It may have failed in one of them since.
///
/// This sets the versions and inputs of the job at `index`, with only the inherited versions that may go on.
fn bind_own_versions(context: &mut RunContext, index: usize) {
    let job = &context.run.jobs[index];
    let mut inherited = job.inherited.clone();
    if !inherited.is_empty() {
        for earlier in earlier_deployments(context.run, job) {
            inherited
                .retain(|artifact, pin| earlier.pins.get(artifact).is_some_and(|theirs| theirs.values == pin.values));
        }
    }
    version_pins::bind(&mut context.job(index), &inherited);
}

/// Returns the version inputs of the unfinished deployments after a gate, so that the gate tests what is about to pass
/// it. An input that those deployments disagree on is left out.
///
/// The deployments that are still pending have their own versions set on the way.
fn versions_after_gate(context: &mut RunContext, gate: usize) -> InputValues {
    // `None` stands for an input on which the jobs disagree.
    let mut values = BTreeMap::new();
    for index in jobs_from(context.run, context.run.jobs[gate].work.nodes[0]) {
        let job = &context.run.jobs[index];
        if job.work.spec.version_inputs.is_empty() || job.outcome().is_some() {
            continue;
        }
        if job.phase() == Phase::Pending {
            bind_own_versions(context, index);
        }
        for (name, value) in context.run.jobs[index].pins.values().flat_map(|pin| &pin.values) {
            let agreed = values.entry(name.clone()).or_insert_with(|| Some(value.clone()));
            if agreed.as_ref() != Some(value) {
                *agreed = None;
            }
        }
    }
    values.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// Lists the job of the node `first`, and of each stage that comes after it.
fn jobs_from(run: &Run, first: usize) -> Vec<usize> {
    let mut is_reached = vec![false; run.nodes.len()];
    let mut jobs = Vec::new();
    for (at, node) in run.nodes.iter().enumerate().skip(first) {
        is_reached[at] = at == first || node.after.iter().any(|earlier| is_reached[*earlier]);
        if is_reached[at]
            && let NodeKind::Stage { job, .. } = node.kind
        {
            jobs.push(job);
        }
    }
    jobs
}

/// A deployment of the same service that comes before a job, in this run or in one that it rests on.
struct EarlierDeployment<'a> {
    pins: &'a Pins,
    /// The versions that have failed there.
    failed: &'a [InputValues],
}

/// Lists the deployments of a job's service that come before its first stage, such as staging's for production.
fn earlier_deployments<'a>(run: &'a Run, job: &Job) -> Vec<EarlierDeployment<'a>> {
    let Some(service) = job.service() else { return Vec::new() };
    let mut deployments = Vec::new();
    for kind in run.nodes_before(job.work.nodes[0]) {
        match kind {
            NodeKind::Stage { job: other, .. } if run.jobs[*other].service() == Some(service) => {
                deployments.push(EarlierDeployment { pins: &run.jobs[*other].pins, failed: &[] });
            }
            NodeKind::Proved { target, proof } if target.service == service => {
                deployments.push(EarlierDeployment { pins: &proof.pins, failed: &proof.failed });
            }
            // Another run deploys an awaited promotion, so this one does not know its inputs.
            NodeKind::Awaited { .. } => {}
            NodeKind::Stage { .. } | NodeKind::Proved { .. } | NodeKind::Join => {}
        }
    }
    deployments
}

/// Fails if the job would deploy a version that is new to its target, and has not passed the stages before it.
///
/// Inputs are no part of a fingerprint, so an earlier success may have been with another version.
pub fn check_versions(run: &Run, ledger: &Ledger, index: usize) -> Result<(), Failure> {
    let job = &run.jobs[index];
    let live = ledger.live_release_for(job);
    for (artifact, pin) in &job.pins {
        let is_live = live.and_then(|live| live.pins.get(artifact)).is_some_and(|theirs| theirs.values == pin.values);
        if is_live || has_passed_earlier_stages(run, job, artifact, pin) {
            continue;
        }
        let inputs: String =
            pin.values.iter().map(|(name, value)| format!(" --input {name}={}", text_of(value))).collect();
        let pipeline = &run.origin.pipeline;
        return Err(Failure::new(format!(
            "this version has not passed the stages before it; `belay run {pipeline}{inputs}` takes it through them"
        )));
    }
    Ok(())
}

/// Tells whether nothing before a job speaks against the version in `pin`.
///
/// No earlier deployment of the service may have failed with that version, and no gate may have tested another. The
/// earlier deployments must also have had that very version, unless the run names it, as with `--input version=2.0`.
fn has_passed_earlier_stages(run: &Run, job: &Job, artifact: &str, pin: &Pin) -> bool {
    let is_named = pin.values.keys().any(|name| run.origin.inputs.contains_key(name));
    for earlier in earlier_deployments(run, job) {
        let had_another = earlier.pins.get(artifact).is_some_and(|theirs| theirs.values != pin.values);
        if earlier.failed.contains(&pin.values) || had_another && !is_named {
            return false;
        }
    }
    !run.jobs_before(job).any(|earlier| has_tested_another_version(earlier, pin))
}

/// Tells whether `gate` has no target, has ended, and read one of the version's inputs with another value than `pin`'s.
fn has_tested_another_version(gate: &Job, pin: &Pin) -> bool {
    if gate.work.target.is_some() || gate.outcome().is_none() {
        return false;
    }
    pin.inputs
        .iter()
        .any(|(name, value)| gate.work.spec.read_inputs.contains(name) && gate.inputs.get(name) != Some(value))
}
