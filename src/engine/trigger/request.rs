//! A request to run a pipeline, and the answer to it.

use std::collections::BTreeSet;

use super::{Context, Leniency, Refusal};
use crate::base::diagnostic::Hint;
use crate::base::expr::{ExprError, Scope, Template, Value, text_of};
use crate::engine::{Proposal, Trigger};
use crate::model::catalog::{TargetFilter, TargetId};
use crate::model::entities::{Kind, Rule};
use crate::model::plan::{InputValues, Plan, Revision, event_scope};
use crate::model::statement::Statement;

/// Asks for one firing of a pipeline.
pub struct Request {
    pub pipeline: String,
    pub trigger: Trigger,
    pub actor: String,
    pub inputs: InputValues,
    pub input_sets: Vec<String>,
    pub filter: TargetFilter,
    /// Targets that the firing is not for, whatever the filter says.
    pub left_out: BTreeSet<TargetId>,
    /// The stages to run. Empty means all of them.
    pub stages: Vec<String>,
    /// What expressions read as `trigger`, such as a webhook's payload.
    pub event: Value,
    /// Which checks its promotions may pass over.
    pub leniency: Leniency,
}

impl Request {
    /// Asks for the whole pipeline, with no inputs.
    pub fn new(pipeline: &str, trigger: Trigger, actor: &str) -> Self {
        Self {
            pipeline: pipeline.to_owned(),
            trigger,
            actor: actor.to_owned(),
            inputs: InputValues::new(),
            input_sets: Vec::new(),
            filter: TargetFilter::default(),
            left_out: BTreeSet::new(),
            stages: Vec::new(),
            event: Value::Null,
            leniency: Leniency::NONE,
        }
    }

    /// Applies a trigger's `if`, `inputs` and `select` to an event, and returns the request with what they give.
    ///
    /// The outer error is for an event that the rule cannot be evaluated on. The inner one says why the rule ignores
    /// the event.
    pub fn for_event(
        mut self,
        rule: &Rule,
        event: Value,
        context: Context,
    ) -> Result<Result<Self, &'static str>, Refusal> {
        let scope = event_scope(Some((&event, context.git_ref, &context.tip.commit)));
        if let Some(condition) = &rule.condition
            && !scope.holds(condition).map_err(unreadable_event)?
        {
            return Ok(Err("the trigger's `if` is false"));
        }

        for (name, template) in &rule.inputs {
            let value = evaluate(&scope, template)?;
            if !value.is_null() {
                self.inputs.insert(name.text.clone(), value);
            }
        }

        let filters = [&mut self.filter.services, &mut self.filter.environments, &mut self.filter.infrastructures];
        for (names, templates) in filters.into_iter().zip(&rule.select) {
            for template in templates.iter().flatten() {
                let selected = evaluate(&scope, template)?;
                match selected.as_array() {
                    Some(items) => names.extend(items.iter().map(text_of)),
                    None => names.push(text_of(&selected)),
                }
            }
            names.retain(|name| !name.is_empty());
            // An empty filter would mean everything.
            if templates.is_some() && names.is_empty() {
                return Ok(Err("the trigger's `select` chose nothing"));
            }
        }
        Ok(Ok(Self { event, stages: rule.stages.clone(), ..self }))
    }
}

fn evaluate(scope: &Scope, template: &Template) -> Result<Value, Refusal> {
    Ok(scope.value(template).map_err(unreadable_event)?.value)
}

fn unreadable_event(error: ExprError) -> Refusal {
    Refusal::new(error.explain(), "send what the pipeline's trigger reads, or guard it with has()")
}

/// The runs that a request starts.
#[derive(Default)]
pub struct Requested {
    pub proposals: Vec<Proposal>,
    /// Why targets that were asked for are in no run.
    pub skipped: Vec<Statement>,
}

impl Requested {
    /// Refuses a request that starts nothing. For a person, unlike a schedule, that is an error.
    pub fn or_refuse(self) -> Result<Self, Refusal> {
        if !self.proposals.is_empty() {
            return Ok(self);
        }
        if self.skipped.is_empty() {
            return Err(Refusal::new("there is nothing to run", "`belay status` shows how each target stands"));
        }
        let reasons = Statement::list(self.skipped);
        Err(Refusal::new(reasons.preceded_by("there is nothing to run: "), "`belay why SERVICE` says more"))
    }
}

/// Finds the plan of the pipeline that a request names.
pub fn find_plan<'a>(revision: &'a Revision, name: &str) -> Result<&'a Plan, Refusal> {
    let pipeline = revision.catalog.find(Kind::Pipeline, name);
    match pipeline.and_then(|(key, _)| revision.plans.get(&key.id)) {
        Some(Ok(plan)) => Ok(plan),
        Some(Err(problem)) => Err(Refusal::new(
            Statement::quoting(problem).preceded_by(format!("the pipeline `{name}` is broken: ")),
            "fix it and commit; `belay validate` shows every problem",
        )),
        None => {
            let known = revision.plans.keys().map(String::as_str);
            Err(Refusal::new(format!("there is no pipeline `{name}`"), Hint::choose_from(name, known)))
        }
    }
}
