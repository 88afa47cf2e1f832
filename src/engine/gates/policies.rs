//! Asks the repository's policies about a deployment, or about the payload of a `policy` step.

use crate::base::expr::Value;
use crate::base::snapshot::ObjectId;
use crate::engine::jobs::context::{JobContext, JobView};
use crate::engine::jobs::failure::Failure;
use crate::engine::{Hold, Ledger, Release};
use crate::model::entities::{FailureKind, PolicyStep, Step};
use crate::model::plan::{InputValues, Outputs};

/// All that the policies' answer for a job depends on. While it stays the same, they are not asked again.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyQuery {
    /// The digest of the policies.
    pub policies: ObjectId,
    pub inputs: InputValues,
    pub outputs: Outputs,
}

/// Fails if the policies that apply to every deployment deny this job's.
///
/// They are not evaluated again while the policies, inputs and outputs are those that the job last passed with. If the
/// policies are broken, this passes, and `clearance::request` has the job wait until they are mended.
pub fn check_deployment(context: &mut JobContext) -> Result<(), Failure> {
    let policies = &context.ledger.gate_rules.policies;
    let job = &mut *context.job;
    if policies.root_file().is_none() || policies.problem.is_some() || !job.work.spec.is_governed() {
        return Ok(());
    }
    let query = PolicyQuery { policies: policies.digest, inputs: job.inputs.clone(), outputs: job.outputs.clone() };
    if job.passed_policy_query.as_ref() == Some(&query) {
        return Ok(());
    }
    job.warnings.clear();
    let input = describe_deployment(context.view());
    judge(context, None, input)?;
    context.job.passed_policy_query = Some(query);
    Ok(())
}

/// Says why the policies that apply to every deployment deny a release, if they do.
///
/// They get no `input.run`, as in `belay plan`, because belay may not know who or what made the release.
pub fn denial_of(ledger: &Ledger, release: &Release) -> Option<String> {
    let policies = &ledger.gate_rules.policies;
    if policies.root_file().is_none() || policies.problem.is_some() || !release.spec.is_governed() {
        return None;
    }
    let input = release.spec.policy_input(release.origin.facts(0, &release.inputs), &release.outputs);
    match policies.judge(None, input) {
        Ok(verdict) if verdict.denials.is_empty() => None,
        Ok(verdict) => Some(verdict.denials.join("; ")),
        Err(error) => Some(error.to_string()),
    }
}

/// Asks each of a `policy` step's sets, and stops at the first that denies.
pub fn run_step(context: &mut JobContext, position: usize, step: &Step, policy: &PolicyStep) -> Result<(), Failure> {
    let input = step_input(context.view(), position, step, policy)?;
    for set in &policy.sets {
        judge(context, Some(set), input.clone())?;
    }
    Ok(())
}

/// Returns what a `policy` step gives its policies to judge: its payload, or else a description of the deployment.
fn step_input(view: JobView, position: usize, step: &Step, policy: &PolicyStep) -> Result<Value, Failure> {
    let Some(payload) = &policy.payload else { return Ok(describe_deployment(view)) };
    match view.evaluate(position, Some(step), |scope| scope.value(payload))?.value {
        Value::String(text) => text.parse().map_err(|error| Failure::new(format!("its payload is not JSON: {error}"))),
        value => Ok(value),
    }
}

fn describe_deployment(view: JobView) -> Value {
    view.job.work.spec.policy_input(view.facts(), &view.job.outputs)
}

/// Evaluates one named set of policies, or with `None` those that apply to every deployment.
///
/// A denial or an error fails the job, with a hold that lasts until the policies change. The job keeps any warnings.
fn judge(context: &mut JobContext, set: Option<&str>, input: Value) -> Result<(), Failure> {
    context.touch();
    let policies = &context.ledger.gate_rules.policies;
    let failure = |message| Failure {
        hold: Some(Hold::Policy(policies.digest)),
        ..Failure::of(FailureKind::PolicyEvaluation, message)
    };
    if let Some(problem) = &policies.problem {
        return Err(failure(problem.to_string()));
    }
    let verdict = policies.judge(set, input).map_err(|error| failure(error.to_string()))?;
    context.job.warnings.extend(verdict.warnings);
    if !verdict.denials.is_empty() {
        return Err(failure(format!("a policy denies it: {}", verdict.denials.join("; "))));
    }
    Ok(())
}
