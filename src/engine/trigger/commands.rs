//! Spells out the `belay` commands that hints suggest. Each command would be accepted as things stand.

use std::collections::BTreeSet;

use crate::base::snapshot::RefName;
use crate::base::time::Time;
use crate::engine::{Candidate, Doubt, Hold, Ledger, Mark, RunId, State, defaulted_inputs};
use crate::model::catalog::TargetId;
use crate::model::plan::{InputValues, Plan, PlanJob};

/// Names the commands with which a person deploys what is held or barred. `mark` is the mark that has the hold.
pub(super) fn deploy_again(
    state: &State,
    plan: &Plan,
    job: &PlanJob,
    target: &TargetId,
    mark: Option<&Mark>,
) -> String {
    let ledger = &state.ledger;
    let is_promotion = job.promotion.is_some();
    let was_rolled_back = mark.is_some_and(|mark| mark.hold == Some(Hold::RolledBack));
    // A retry would promote the files of that time, and the source may have proved newer ones since.
    let retry = if is_promotion && was_rolled_back { None } else { run_to_retry(state, target, mark) };
    let command = match retry {
        Some(run) => format!("`belay retry {run}`"),
        None if is_promotion => force_promotion(target),
        None => format!("`{}`", run_command(ledger, plan, job, target)),
    };
    if ledger.paused(target).is_some() {
        return format!("{} and then {command}", resume(target));
    }
    command
}

/// Returns the run that left a hold, if a retry of that run would deploy the target.
pub(super) fn run_to_retry(state: &State, target: &TargetId, mark: Option<&Mark>) -> Option<RunId> {
    let mark = mark?;
    let run = mark.run?;
    // The target had another name in the run of an inherited mark. Run 0 stands for an adoption.
    if mark.is_inherited || run == 0 || state.lost_runs.contains(run) {
        return None;
    }
    let has_later_release = state.ledger.good(target).is_some_and(|live| live.run > run);
    let is_in_run = state.jobs().any(|(_, job)| job.outcome().is_none() && job.work.target.as_ref() == Some(target));
    let has_not_ended = state.runs.contains_key(&run);
    if has_later_release || is_in_run || has_not_ended {
        return None;
    }
    Some(run)
}

/// Returns the `belay run` that deploys one target, with a placeholder for each input that it needs.
pub fn run_command(ledger: &Ledger, plan: &Plan, job: &PlanJob, target: &TargetId) -> String {
    let inputs = required_inputs(ledger, std::slice::from_ref(job));
    format!(
        "belay run {} --service {} --env {}{}{inputs}",
        plan.id(),
        target.service,
        target.environment,
        target.infra_flag()
    )
}

/// Returns the `belay run` that deploys several of a plan's jobs. It names only their environments, so it takes every
/// service there.
pub(super) fn run_together(ledger: &Ledger, plan: &Plan, jobs: &BTreeSet<usize>) -> String {
    let mut environment_flags = BTreeSet::new();
    let mut input_flags = BTreeSet::new();
    for index in jobs {
        let job = &plan.jobs[*index];
        if let Some(target) = &job.target {
            environment_flags.insert(format!(" --env {}", target.environment));
        }
        input_flags.insert(required_inputs(ledger, std::slice::from_ref(job)));
    }
    let flags: String = environment_flags.into_iter().chain(input_flags).collect();
    format!("belay run {}{}", plan.id(), flags)
}

/// Lists, as flags, the inputs that a run of these jobs would have no value for.
pub fn required_inputs(ledger: &Ledger, jobs: &[PlanJob]) -> String {
    let mut names = BTreeSet::new();
    for job in jobs {
        let Ok(content) = &job.content else { continue };
        let live = job.target.as_ref().and_then(|target| ledger.good(target));
        if job.target.as_ref().is_some_and(|target| ledger.doubt(target).is_some()) {
            names.extend(defaulted_inputs(&content.spec, &InputValues::new()));
        }
        for name in content.spec.required_inputs() {
            let has_live_value = live.is_some_and(|live| live.pins.values().any(|pin| pin.inputs.contains_key(name)));
            if !has_live_value {
                names.insert(name);
            }
        }
    }
    names.into_iter().map(|name| format!(" --input {name}=VALUE")).collect()
}

/// Returns the `belay adopt` with which a person says what runs on a target.
pub fn adopt_command(ledger: &Ledger, plan: &Plan, job: &PlanJob, target: &TargetId) -> String {
    let candidate = Candidate::of_job(plan, job, &RefName::Branch(String::new()), Time::default());
    let Some(candidate) = candidate else { return format!("belay adopt {}", target.arguments()) };
    // What a target prints must be safe to paste into a shell.
    let is_plain = |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || "._-+:".contains(c));
    let seen = ledger.doubt(target).and_then(Doubt::seen_version).filter(is_plain);
    let flag = if !candidate.has_primary_artifact() {
        format!("--commit {}", seen.unwrap_or("COMMIT"))
    } else if candidate.source_of_version().is_none() {
        "--commit COMMIT".to_owned()
    } else {
        format!("--version {}", seen.unwrap_or("VERSION"))
    };
    let inputs: String = candidate.inputs_beyond_sight().iter().map(|name| format!(" --input {name}=VALUE")).collect();
    format!("belay adopt {} {flag}{inputs}", target.arguments())
}

pub(super) fn resume(target: &TargetId) -> String {
    format!("`belay resume {}`", target.arguments())
}

pub(super) fn force_promotion(target: &TargetId) -> String {
    format!("`belay promote {} --to {}{} --force`", target.service, target.environment, target.infra_flag())
}
