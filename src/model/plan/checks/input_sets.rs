//! Checks each input set against its pipeline, whether or not a trigger uses it.

use std::collections::BTreeMap;
use std::slice;

use super::knows_all_inputs;
use crate::base::diagnostic::{Code, Diagnostic, Hint};
use crate::base::expr::Template;
use crate::model::catalog::{Catalog, Problem};
use crate::model::entities::{Entity, Input, Kind, input_set, is_given_by, is_hint};
use crate::model::plan::Plan;

pub fn check(catalog: &Catalog, plans: &BTreeMap<String, Result<Plan, Problem>>) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for (_, slot) in catalog.of_kind(Kind::InputSet) {
        let Ok(Entity::InputSet(set)) = &slot.entity else { continue };
        let Some(pipeline) = &set.pipeline else { continue };
        let Some((key, _)) = catalog.find(Kind::Pipeline, pipeline) else { continue };
        let Some(Ok(plan)) = plans.get(&key.id) else { continue };
        match input_set(&plan.pipeline.written, catalog, slice::from_ref(&set.identity.id)) {
            Ok(values) => {
                for (name, value) in values {
                    problems.extend(check_value(plan, &name.text, &value));
                }
            }
            Err(problem) => problems.push(*problem),
        }
    }
    problems
}

fn check_value(plan: &Plan, name: &str, value: &Template) -> Option<Diagnostic> {
    if let Some(input) = input_meant(plan, name) {
        let why = input.accept(&value.as_literal()?.into()).err()?;
        let problem = Diagnostic::error(Code::InvalidValue, value.at(), format!("the input `{name}` {why}"));
        return Some(problem.hint("change the value, or the input"));
    }
    if !knows_all_inputs(plan) || is_hint(name) {
        return None;
    }
    let message = format!("the pipeline `{}` has no input `{name}`", plan.id());
    let hint = Hint::choose_from(name, plan.inputs().map(|(name, _)| name.as_str()));
    Some(Diagnostic::error(Code::UnknownKey, value.at(), message).hint(hint))
}

/// Returns the input with exactly this name, or else the first that the name gives a value.
fn input_meant<'a>(plan: &'a Plan, name: &str) -> Option<&'a Input> {
    let candidates: Vec<_> = plan.inputs().filter(|(declared, _)| is_given_by(declared, name)).collect();
    let exact = candidates.iter().find(|(declared, _)| *declared == name);
    let (_, input) = exact.or(candidates.first())?;
    Some(input)
}
