//! The names that a trigger's `if`, `inputs` and `select` can read, and the checks of what a
//! pipeline says about triggers, promotions and policy sets.

use std::collections::BTreeSet;

use crate::base::diagnostic::{Code, Diagnostic, is_slip_for, suggest};
use crate::base::expr::{Datum, Scope, Trace, Value};
use crate::base::policy::Policies;
use crate::base::snapshot::{Commit, RefName};
use crate::model::catalog::Catalog;
use crate::model::entities::{Action, Kind};
use crate::model::entities::{Rule, is_given_by, is_hint};
use crate::model::plan::Plan;
use crate::model::plan::{Facts, Values};

/// The parts of an event that a run's steps can read too.
pub const EVENT_FIELDS: [&str; 3] = ["payload", "artifact", "scheduled_at"];

/// Without an event, the scope has the right names and no values.
pub fn event_scope(event: Option<(&Value, &RefName, &Commit)>) -> Scope {
    let (mut scope, inputs) = (Scope::default(), Values::new());
    let facts = event.map(|(event, git_ref, commit)| Facts {
        trigger: event["type"].as_str().unwrap_or("push"),
        event,
        ..Facts::of_push(git_ref, commit, &inputs)
    });
    crate::model::plan::scope::run::add_run(&mut scope, facts);
    let headers = event.map_or(Datum::Later, |(event, ..)| Datum::Outside(event["headers"].clone()));
    ["headers", "header"].into_iter().for_each(|name| scope.set_within("trigger", name, headers.clone()));
    scope
}

/// A condition that cannot be evaluated does not hold.
pub fn takes_push(rule: &Rule, git_ref: &RefName, commit: &Commit) -> bool {
    rule.condition
        .as_ref()
        .is_none_or(|condition| event_scope(Some((&Value::Null, git_ref, commit))).holds(condition) == Ok(true))
}

pub fn check(plan: &Plan, catalog: &Catalog, policies: &Policies) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    let scope = event_scope(None);
    for rule in plan.pipeline.events.rules().chain(plan.pipeline.on_push.iter().map(|trigger| &trigger.rule)) {
        let known_problems = problems.len();
        for template in rule.templates() {
            let mut trace = Trace::default();
            scope.trace(template, false, &mut trace);
            problems.extend(trace.errors.iter().map(|(error, template, _)| error.diagnostic(template.at())));
            problems.extend(
                (!trace.secrets.is_empty()).then(|| crate::model::plan::checks::lint::misplaced_secret(template)),
            );
        }
        let known: BTreeSet<&str> = plan.inputs().map(|(name, _)| name.as_str()).collect();
        // An input that only a broken service uses is not known.
        let is_whole = plan.jobs.iter().all(|job| job.content.is_ok()) && plan.pipeline.written.shaping.is_empty();
        for name in rule.inputs.keys().filter(|name| {
            is_whole && !is_hint(&name.text) && !known.iter().any(|known| is_given_by(known, &name.text))
        }) {
            let problem =
                Diagnostic::error(Code::Undefined, &name.at, format!("the pipeline has no input `{}`", name.text));
            problems.push(problem.hint(suggest(&name.text, known.iter().copied())));
        }
        problems.extend(
            plan.unknown_stage(&rule.stages)
                .map(|(message, hint)| Diagnostic::error(Code::Undefined, &rule.at, message).hint(hint)),
        );
        // A trigger file that is wrong cannot fire, and does not stop its pipeline.
        for problem in problems[known_problems..].iter_mut().filter(|problem| problem.at.file != plan.pipeline.at.file)
        {
            *problem = problem.clone().into_warning();
        }
    }
    for problem in misspelt_push_inputs(plan) {
        problems.retain(|other| other.at != problem.at);
        problems.push(problem);
    }
    for entry in &plan.pipeline.stages {
        for step in entry.stage.all_steps() {
            let Action::Policy(policy) = &step.action else { continue };
            let unknown = policy
                .sets
                .iter()
                .filter(|set| policies.problem.is_none() && policies.sets().all(|known| known != *set));
            problems.extend(unknown.map(|set| {
                Diagnostic::error(Code::Undefined, &step.at, format!("there is no policy set `{set}`"))
                    .hint(format!("start a .rego file with `package belay.{set}`"))
            }));
        }
        let Some(promote) = &entry.promote else { continue };
        let is_inline =
            plan.pipeline.environment_items().any(|item| item.inline.is_some() && item.name.text == promote.from.text);
        problems.extend(
            catalog
                .environment(&promote.from)
                .1
                .err()
                .filter(|_| !is_inline && catalog.find(Kind::Environment, &promote.from.text).is_none())
                .as_deref()
                .cloned(),
        );
        let jobs = || {
            plan.jobs.iter().filter(|job| {
                job.content
                    .as_ref()
                    .is_ok_and(|content| content.spec.stages.iter().any(|stage| stage.id == entry.stage.id))
            })
        };
        let pointless = |job: &crate::model::plan::PlanJob| {
            job.target
                .as_ref()
                .zip(job.promotion.as_ref())
                .is_none_or(|(target, promotion)| target.environment == promotion.from)
        };
        if jobs().any(pointless) {
            let problem = Diagnostic::error(
                Code::InvalidValue,
                &promote.from.at,
                "a promotion needs a service, and an environment other than the one that it is from",
            );
            problems.push(problem.hint("give this stage a `service`, and the `environment` to promote to"));
        }
    }
    problems
}

/// A push would deploy with the default of the input that was meant, so this stops the pipeline from any file.
fn misspelt_push_inputs(plan: &Plan) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    if plan.jobs.iter().any(|job| job.content.is_err()) || !plan.pipeline.written.shaping.is_empty() {
        return problems;
    }
    for name in plan.pipeline.on_push.iter().flat_map(|trigger| trigger.rule.inputs.keys()) {
        if is_hint(&name.text) || plan.inputs().any(|(known, _)| is_given_by(known, &name.text)) {
            continue;
        }
        let mut endings =
            plan.inputs().flat_map(|(known, _)| [known.as_str()].into_iter().chain(known.rsplit('.').next()));
        if let Some(meant) = endings.find(|known| is_slip_for(&name.text, known)) {
            let message = format!("the pipeline has no input `{}`", name.text);
            problems
                .push(Diagnostic::error(Code::Undefined, &name.at, message).hint(format!("did you mean `{meant}`?")));
        }
    }
    problems
}
