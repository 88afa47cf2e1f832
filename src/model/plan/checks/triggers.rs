//! Checks what a pipeline says about triggers, promotions and policy sets. An error here stops the whole pipeline.

use std::collections::BTreeSet;

use super::knows_all_inputs;
use super::secrets::cannot_read_secret;
use crate::base::diagnostic::{Code, Diagnostic, Hint, is_typo_for};
use crate::base::expr::Scope;
use crate::base::policy::Policies;
use crate::model::catalog::Catalog;
use crate::model::entities::{Action, Kind, Name, Rule, Stage, is_given_by, is_hint};
use crate::model::plan::scope::trace;
use crate::model::plan::{Plan, PlanJob, event_scope};

pub fn check(plan: &Plan, catalog: &Catalog, policies: &Policies) -> Vec<Diagnostic> {
    let pipeline = &plan.pipeline;
    let mut problems = Vec::new();
    let scope = event_scope(None);
    for rule in pipeline.events.rules().chain(pipeline.on_push.iter().map(|trigger| &trigger.rule)) {
        for problem in check_rule(rule, plan, &scope) {
            // A trigger file that is wrong cannot fire, and does not stop its pipeline.
            let is_in_trigger_file = problem.at.file != pipeline.at.file;
            problems.push(if is_in_trigger_file { problem.into_warning() } else { problem });
        }
    }
    for problem in misspelt_push_inputs(plan) {
        problems.retain(|other| other.at != problem.at);
        problems.push(problem);
    }
    for entry in &pipeline.stages {
        check_policy_sets(&entry.stage, policies, &mut problems);
        if let Some(promote) = &entry.promote {
            problems.extend(unknown_promotion_source(&promote.from, plan, catalog));
            problems.extend(pointless_promotion(&entry.stage, &promote.from, plan));
        }
    }
    problems
}

fn check_rule(rule: &Rule, plan: &Plan, scope: &Scope) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for template in rule.templates() {
        let trace = trace(scope, template);
        problems.extend(trace.errors.iter().map(|(error, template, _)| error.diagnostic(template.at())));
        if !trace.secrets.is_empty() {
            problems.push(cannot_read_secret(template));
        }
    }
    if knows_all_inputs(plan) {
        let known: BTreeSet<&str> = plan.inputs().map(|(name, _)| name.as_str()).collect();
        for name in rule.inputs.keys() {
            if !is_hint(&name.text) && !known.iter().any(|known| is_given_by(known, &name.text)) {
                problems.push(no_such_input(name).hint(Hint::choose_from(&name.text, known.iter().copied())));
            }
        }
    }
    if let Some((message, hint)) = plan.unknown_stage(&rule.stages) {
        problems.push(Diagnostic::error(Code::Undefined, &rule.at, message).hint(hint));
    }
    problems
}

/// A push would deploy with the default of the input that was meant, so this stops the pipeline from any file.
fn misspelt_push_inputs(plan: &Plan) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    if !knows_all_inputs(plan) {
        return problems;
    }
    for name in plan.pipeline.on_push.iter().flat_map(|trigger| trigger.rule.inputs.keys()) {
        if is_hint(&name.text) || plan.inputs().any(|(known, _)| is_given_by(known, &name.text)) {
            continue;
        }
        let mut spellings = plan.inputs().flat_map(|(known, _)| [known.as_str(), last_part(known)]);
        if let Some(meant) = spellings.find(|known| is_typo_for(&name.text, known)) {
            problems.push(no_such_input(name).hint(Hint::did_you_mean(meant)));
        }
    }
    problems
}

/// Returns `tag` for `api.tag`.
fn last_part(input: &str) -> &str {
    input.rsplit_once('.').map_or(input, |(_, last)| last)
}

fn no_such_input(name: &Name) -> Diagnostic {
    Diagnostic::error(Code::Undefined, &name.at, format!("the pipeline has no input `{}`", name.text))
}

fn check_policy_sets(stage: &Stage, policies: &Policies, problems: &mut Vec<Diagnostic>) {
    if policies.problem.is_some() {
        return;
    }
    for step in stage.all_steps() {
        let Action::Policy(policy) = &step.action else { continue };
        for set in &policy.sets {
            if policies.sets().all(|known| known != set) {
                let problem = Diagnostic::error(Code::Undefined, &step.at, format!("there is no policy set `{set}`"));
                problems.push(problem.hint(format!("start a .rego file with `package belay.{set}`")));
            }
        }
    }
}

fn unknown_promotion_source(source: &Name, plan: &Plan, catalog: &Catalog) -> Option<Diagnostic> {
    let mut items = plan.pipeline.environment_items();
    let is_inline = items.any(|item| item.inline.is_some() && item.name.text == source.text);
    if is_inline || catalog.find(Kind::Environment, &source.text).is_some() {
        return None;
    }
    let (_, environment) = catalog.environment(source);
    environment.err().as_deref().cloned()
}

fn pointless_promotion(stage: &Stage, source: &Name, plan: &Plan) -> Option<Diagnostic> {
    let has_stage = |job: &PlanJob| job.content.as_ref().is_ok_and(|content| content.spec.has_stage(&stage.id));
    if plan.jobs.iter().filter(|job| has_stage(job)).all(promotes_to_other_environment) {
        return None;
    }
    let message = "a promotion needs a service, and an environment other than the one that it is from";
    let hint = "give this stage a `service`, and the `environment` to promote to";
    Some(Diagnostic::error(Code::InvalidValue, &source.at, message).hint(hint))
}

fn promotes_to_other_environment(job: &PlanJob) -> bool {
    match (&job.target, &job.promotion) {
        (Some(target), Some(promotion)) => target.environment != promotion.from,
        _ => false,
    }
}
