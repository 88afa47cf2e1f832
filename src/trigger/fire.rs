//! Turns one firing of a pipeline into runs: by hand, by a schedule, by a webhook or by a new artifact.

use std::collections::BTreeSet;

use super::promotion::{History, Leniency, Promoter};
use super::propose::origin;
use super::request::{Refusal, Requested, choose, find_plan, refuse, skipped_jobs};
use super::{Assessment, Standing};
use crate::catalog::{TargetFilter, TargetId};
use crate::diagnostic::suggest;
use crate::engine::{Job, Origin, Run, State, Trigger};
use crate::expr::{Template, Value, text_of};
use crate::plan::{Plan, PlanJob, Revision, Values, event_scope};
use crate::snapshot::RefName;
use crate::spec::Rule;
use crate::time::Time;

const LARGEST_EVENT: usize = 1 << 20;

pub struct Request {
    pub pipeline: String,
    pub trigger: Trigger,
    pub actor: String,
    pub inputs: Values,
    pub filter: TargetFilter,
    pub event: Value,
    pub leniency: Leniency,
}

/// What a firing is decided against.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub state: &'a State,
    pub history: &'a dyn History,
    pub git_ref: &'a RefName,
    pub tip: &'a Revision,
    pub now: Time,
}

impl Request {
    pub fn new(pipeline: &str, trigger: Trigger, actor: &str) -> Self {
        let (inputs, filter, leniency) = Default::default();
        Self {
            pipeline: pipeline.to_owned(),
            trigger,
            actor: actor.to_owned(),
            inputs,
            filter,
            event: Value::Null,
            leniency,
        }
    }

    /// Applies a trigger's rule to an event. The inner error says why the rule passes it over.
    pub fn for_event(mut self, rule: &Rule, event: Value) -> Result<Result<Self, &'static str>, Refusal> {
        let scope = event_scope(Some(&event));
        let unfit = |error: crate::expr::ExprError| Refusal {
            message: error.explain(),
            hint: "send what the pipeline's trigger reads, or guard it with has()".to_owned(),
        };
        if !rule.condition.as_ref().map_or(Ok(true), |condition| scope.holds(condition)).map_err(unfit)? {
            return Ok(Err("the trigger's `if` is false"));
        }
        let value = |template: &Template| scope.value(template).map(|evaluated| evaluated.value).map_err(unfit);
        for (name, template) in &rule.inputs {
            self.inputs.extend(
                Some(value(template)?).filter(|value| !value.is_null()).map(|value| (name.text.clone(), value)),
            );
        }
        let lists = [&mut self.filter.services, &mut self.filter.environments, &mut self.filter.infrastructures];
        for (list, templates) in lists.into_iter().zip(&rule.select) {
            for chosen in templates.iter().flatten().map(value) {
                let chosen = chosen?;
                list.extend(
                    chosen
                        .as_array()
                        .map_or_else(|| vec![text_of(&chosen)], |items| items.iter().map(text_of).collect()),
                );
            }
            list.retain(|name| !name.is_empty());
            // An empty filter would mean everything.
            if templates.is_some() && list.is_empty() {
                return Ok(Err("the trigger's `select` chose nothing"));
            }
        }
        Ok(Ok(Self { event, ..self }))
    }
}

/// Returns the runs to start. There may be none, and then `skipped` says why.
pub fn fire(context: Context, mut request: Request) -> Result<Requested, Refusal> {
    let Context { state, git_ref, tip, .. } = context;
    let plan = find_plan(tip, &request.pipeline)?;
    request.filter.resolve_names(&tip.catalog);
    let targets: Vec<&TargetId> = plan.jobs.iter().flat_map(|job| &job.target).collect();
    request
        .filter
        .check(&targets)
        .or_else(|(missing, hint)| refuse(format!("the pipeline `{}` deploys {missing}", plan.id()), hint))?;

    let is_schedule = request.trigger == Trigger::Schedule;
    let mut base = origin(tip, plan, git_ref, request.trigger);
    (base.actor, base.inputs, base.event) =
        (request.actor, accept_inputs(plan, &request.inputs)?, read_by_steps(plan, &request.event)?);
    // Another of the pipeline's schedules, with inputs of its own, is other work.
    let is_same_work = |run: &Run| run.origin.pipeline == plan.id() && run.origin.inputs == base.inputs;
    let is_unfinished = |run: &Run| run.origin.trigger == Trigger::Schedule && is_same_work(run);
    if let Some(run) = state.runs.values().find(|run| is_schedule && plan.fingerprint.is_some() && is_unfinished(run)) {
        return Ok(Requested { proposals: Vec::new(), skipped: vec![format!("run {} has not ended", run.id)] });
    }

    let is_chosen = |job: &PlanJob| job.target.as_ref().is_none_or(|target| request.filter.matches(target));
    let deploys = |job: &PlanJob| job.content.as_ref().is_ok_and(|content| content.recipe.deploys());
    let frozen = |job: &PlanJob| {
        job.content
            .as_ref()
            .ok()
            .filter(|content| is_schedule && content.recipe.deploys())
            .and_then(|content| state.ledger.freeze_on(&content.recipe, context.now))
    };
    let follows_promotion = plan.after(|job| job.promotion.is_some());
    let is_direct =
        |job: &PlanJob| request.trigger != Trigger::Promote && !job.nodes.iter().any(|node| follows_promotion[*node]);
    let assessment = Assessment::new(plan, git_ref, state, |job, standing| match (standing, frozen(job)) {
        (standing, _) if !is_chosen(job) || !is_direct(job) => choose(false, standing),
        (_, Some(freeze)) => Standing::Frozen(freeze),
        // Only a deployment is held. A backup that failed last night runs again tonight.
        (held @ Standing::Held(..), _) if is_schedule && deploys(job) => held,
        (Standing::InRun(run), _)
            if is_schedule && (deploys(job) || state.runs.get(&run).is_some_and(is_same_work)) =>
        {
            Standing::InRun(run)
        }
        _ => Standing::Owed,
    });
    let mut skipped = skipped_jobs(&assessment, |job| is_chosen(job) && is_direct(job));
    let is_whole = plan.fingerprint.is_none() || skipped.is_empty();
    let mut proposals = Vec::from_iter(assessment.propose(base.clone()).filter(|_| is_whole));
    proposals.iter().try_for_each(|proposal| require_inputs(&proposal.jobs, &proposal.origin))?;

    let promoted =
        Promoter::new(context, plan, request.leniency).promote(&base, |job| is_chosen(job).then(|| frozen(job)));
    proposals.extend(promoted.requested.proposals);
    skipped.extend(promoted.requested.skipped);
    Ok(Requested { proposals, skipped })
}

/// Checks the given values against every declaration.
fn accept_inputs(plan: &Plan, given: &Values) -> Result<Values, Refusal> {
    let mut accepted = Values::new();
    for (name, value) in given {
        for (_, input) in plan.inputs().filter(|(known, _)| *known == name) {
            // An unset variable in CI arrives as an empty one.
            let is_blank = input.needs_value() && value.as_str() == Some("");
            let value = if is_blank { Err("is required, and is empty".to_owned()) } else { input.accept(value) };
            let value = value.or_else(|why| {
                refuse(format!("the input `{name}` {why}"), format!("it is declared in {}", plan.pipeline.at.file))
            })?;
            accepted.insert(name.clone(), value);
        }
        if !accepted.contains_key(name) {
            let names: BTreeSet<&str> = plan.inputs().map(|(name, _)| name.as_str()).collect();
            return refuse(format!("the pipeline `{}` has no input `{name}`", plan.id()), suggest(name, names));
        }
    }
    Ok(accepted)
}

/// A version that the live release can supply is not required of a trigger.
fn require_inputs(jobs: &[Job], origin: &Origin) -> Result<(), Refusal> {
    let recipes = || jobs.iter().map(|job| &job.work.recipe);
    let declared = recipes().flat_map(|recipe| recipe.declared_inputs()).filter(|(_, input)| input.needs_value());
    let is_kept = |name: &String| {
        origin.keeps_versions
            && recipes().any(|recipe| recipe.version_inputs.values().any(|names| names.contains(name)))
    };
    let mut required = declared.map(|(name, _)| name).chain(recipes().flat_map(|recipe| &recipe.required));
    match required.find(|name| !origin.inputs.contains_key(*name) && !is_kept(name)) {
        Some(name) if origin.trigger == Trigger::Manual => {
            refuse(format!("the input `{name}` is required"), format!("add `--input {name}=VALUE`"))
        }
        Some(name) => refuse(format!("the input `{name}` is required"), "give it a value under the trigger's `inputs`"),
        None => Ok(()),
    }
}

/// Keeps only what the pipeline's own expressions read of an event, since a run is stored for good.
fn read_by_steps(plan: &Plan, event: &Value) -> Result<Value, Refusal> {
    let mut kept = Value::Null;
    let recipes =
        plan.jobs.iter().filter(|_| !event.is_null()).flat_map(|job| &job.content).map(|content| &content.recipe);
    let references = recipes
        .flat_map(|recipe| recipe.templates())
        .flat_map(Template::expressions)
        .flat_map(|expression| &expression.references);
    let paths: BTreeSet<&[String]> = references
        .filter_map(|reference| reference.path.split_first().filter(|(root, _)| *root == "trigger"))
        .map(|(_, path)| path)
        .collect();
    for path in paths.into_iter().filter(|path| path.first().is_some_and(|field| field != "headers")) {
        if let Some(found) = path.iter().try_fold(event, |value, name| value.as_object()?.get(name)) {
            *path.iter().fold(&mut kept, |value, name| &mut value[name]) = found.clone();
        }
    }
    if kept.to_string().len() > LARGEST_EVENT {
        return refuse("the steps read more than 1 MiB of the payload", "read only the fields that they need");
    }
    Ok(kept)
}
