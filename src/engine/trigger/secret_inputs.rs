//! Refuses a secret's value where an input takes a secret's id.
//!
//! Inputs are stored, shown and recorded in Git in clear, and nothing in a text tells a password from an id. So such an
//! input takes only an id that belay knows already, and no refusal repeats what was given.

use std::collections::BTreeSet;

use super::Refusal;
use crate::base::expr::{Template, text_of};
use crate::model::entities::{Input, InputType, Kind, Pipeline, given_for, input_set};
use crate::model::plan::{InputValues, Revision};

/// The secrets that the operator has given the daemon, outside the repository.
pub trait SuppliedSecrets {
    fn is_supplied(&self, id: &str) -> bool;
}

/// The ids that one pipeline's inputs of the type `secret` may be given.
#[derive(Clone, Copy)]
pub struct KnownSecrets<'a> {
    pub supplied: &'a dyn SuppliedSecrets,
    /// The commit that the run is of.
    pub revision: &'a Revision,
    pub pipeline: &'a str,
}

impl KnownSecrets<'_> {
    /// Checks what is given for the declared inputs of the type `secret`.
    ///
    /// Call this before any other check of the values, since those quote what they refuse.
    pub fn check<'i>(
        self,
        declared: impl Iterator<Item = (&'i String, &'i Input)>,
        given: &InputValues,
    ) -> Result<(), Refusal> {
        let declared: Vec<(&String, &Input)> = declared.collect();
        let names: BTreeSet<&str> = declared.iter().map(|(name, _)| name.as_str()).collect();
        for (name, input) in declared {
            if input.kind != InputType::Secret || input.fixed {
                continue;
            }
            let Some(value) = given_for(given, name, |name| names.contains(name)) else { continue };
            let id = text_of(value);
            if !id.is_empty() && !self.is_known(&id, input) {
                return Err(Refusal::new(
                    format!("the input `{name}` must be the id of a secret, and belay knows none by what was given"),
                    "give the secret's id, and never its value; \
                     if only a delegate has the secret, list its id under the input's `enum`",
                ));
            }
        }
        Ok(())
    }

    /// A delegate's own secrets are unknown to the daemon. So an id also counts if the repository spells it out, as
    /// storing it then gives nothing away.
    fn is_known(self, id: &str, input: &Input) -> bool {
        self.supplied.is_supplied(id)
            || self.revision.catalog.find(Kind::Secret, id).is_some()
            || input.choices.iter().chain(&input.default).any(|written| text_of(written) == id)
            || self.is_written_for_pipeline(id)
    }

    /// Tells whether one of the pipeline's triggers or input sets gives `id` as a plain value.
    fn is_written_for_pipeline(self, id: &str) -> bool {
        let Some(Ok(plan)) = self.revision.plans.get(self.pipeline) else { return false };
        let is_id = |template: &Template| template.as_literal() == Some(id);
        if values_of_triggers(&plan.pipeline).any(is_id) {
            return true;
        }
        let catalog = &self.revision.catalog;
        catalog.of_kind(Kind::InputSet).any(|(key, _)| {
            let values = input_set(&plan.pipeline.written, catalog, std::slice::from_ref(&key.id));
            values.is_ok_and(|values| values.values().any(is_id))
        })
    }
}

fn values_of_triggers(pipeline: &Pipeline) -> impl Iterator<Item = &Template> {
    let pushes = pipeline.on_push.iter().map(|push| &push.rule);
    let schedules = pipeline.events.schedules.iter().map(|schedule| &schedule.rule);
    let webhooks = pipeline.events.webhooks.iter().map(|webhook| &webhook.rule);
    let artifacts = pipeline.events.artifacts.iter().map(|watch| &watch.rule);
    pushes.chain(schedules).chain(webhooks).chain(artifacts).flat_map(|rule| rule.inputs.values())
}
