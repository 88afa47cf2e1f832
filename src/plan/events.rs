//! The names that a trigger's `if`, `inputs` and `select` can read, and the checks of what a
//! pipeline says about triggers, promotions and policy sets.

use std::collections::BTreeSet;

use super::Plan;
use crate::catalog::Catalog;
use crate::diagnostic::{Code, Diagnostic, suggest};
use crate::expr::{Datum, Scope, Trace, Value};
use crate::policy::Policies;
use crate::spec::{Action, Kind};

/// The parts of an event that a run's steps can read too.
pub const EVENT_FIELDS: [&str; 3] = ["payload", "artifact", "scheduled_at"];

/// Without an event, the scope has the right names and no values.
pub fn event_scope(event: Option<&Value>) -> Scope {
    let field = |name| event.map_or(Datum::Later, |event| Datum::Outside(event[name].clone()));
    let fields = EVENT_FIELDS.into_iter().chain(["type", "headers"]).map(|name| (name, field(name)));
    let mut scope = Scope::default();
    scope.set("trigger", Datum::map(fields.chain([("header", field("headers"))])));
    scope
}

pub(super) fn check(plan: &Plan, catalog: &Catalog, policies: &Policies) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    let scope = event_scope(None);
    for rule in plan.pipeline.events.rules() {
        for template in rule.templates() {
            let mut trace = Trace::default();
            scope.trace(template, false, &mut trace);
            problems.extend(trace.errors.iter().map(|(error, template, _)| error.diagnostic(template.at())));
            problems.extend((!trace.secrets.is_empty()).then(|| super::lint::misplaced_secret(template)));
        }
        let known: BTreeSet<&str> = plan.inputs().map(|(name, _)| name.as_str()).collect();
        // An input that only a broken service uses is not known.
        let is_whole = plan.jobs.iter().all(|job| job.content.is_ok());
        for name in rule.inputs.keys().filter(|name| is_whole && !known.contains(name.text.as_str())) {
            let problem =
                Diagnostic::error(Code::Undefined, &name.at, format!("the pipeline has no input `{}`", name.text));
            problems.push(problem.hint(suggest(&name.text, known.iter().copied())));
        }
    }
    for entry in &plan.pipeline.stages {
        for step in &entry.stage.steps {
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
                    .is_ok_and(|content| content.recipe.stages.iter().any(|stage| stage.id == entry.stage.id))
            })
        };
        let pointless = |job: &super::PlanJob| {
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
