//! Checks each input set against its pipeline, whether or not a trigger uses it.

use std::collections::BTreeMap;

use crate::base::diagnostic::{Code, Diagnostic, suggest};
use crate::model::catalog::{Catalog, Problem};
use crate::model::entities::{Entity, Kind, input_set, is_given_by, is_hint};
use crate::model::plan::Plan;

pub fn check(catalog: &Catalog, plans: &BTreeMap<String, Result<Plan, Problem>>) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    for (_, slot) in catalog.of_kind(Kind::InputSet) {
        let Ok(Entity::InputSet(set)) = &slot.entity else { continue };
        let named = set.pipeline.as_ref().and_then(|name| catalog.find(Kind::Pipeline, name));
        let Some(Ok(plan)) = named.and_then(|(key, _)| plans.get(&key.id)) else { continue };
        let values = input_set(&plan.pipeline.written, catalog, std::slice::from_ref(&set.identity.id));
        for (name, value) in values.map_err(|problem| found.push(*problem)).unwrap_or_default() {
            let meant = Vec::from_iter(plan.inputs().filter(|(declared, _)| is_given_by(declared, &name.text)));
            let own = meant.iter().find(|(declared, _)| **declared == name.text).or(meant.first());
            // The targets that an input chooses bring inputs of their own.
            let is_settled =
                plan.pipeline.written.shaping.is_empty() && plan.jobs.iter().all(|job| job.content.is_ok());
            match own.zip(value.as_literal()).map(|((_, input), text)| input.accept(&text.into())) {
                Some(Err(why)) => {
                    let problem =
                        Diagnostic::error(Code::InvalidValue, value.at(), format!("the input `{}` {why}", name.text));
                    found.push(problem.hint("change the value, or the input"));
                }
                _ if own.is_none() && is_settled && !is_hint(&name.text) => {
                    let message = format!("the pipeline `{}` has no input `{}`", plan.id(), name.text);
                    let hint = suggest(&name.text, plan.inputs().map(|(name, _)| name.as_str()));
                    found.push(Diagnostic::error(Code::UnknownKey, value.at(), message).hint(hint));
                }
                _ => {}
            }
        }
    }
    found
}
