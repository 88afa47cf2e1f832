//! Turns one firing of a pipeline into runs: by hand, by a schedule, by a webhook or by a new artifact.

use std::collections::BTreeSet;

use super::inputs::{accept_inputs, check_stages, missing, of_input_sets, require_inputs, shape};
use super::promotion::{History, Leniency, Promoter};
use super::propose::origin;
use super::request::{Refusal, Requested, choose, find_plan, refuse, skipped_jobs};
use super::{Assessment, TargetStatus};
use crate::base::expr::{Template, Value, text_of};
use crate::base::snapshot::RefName;
use crate::base::time::Time;
use crate::engine::{Run, State, Trigger};
use crate::model::catalog::{TargetFilter, TargetId};
use crate::model::entities::Rule;
use crate::model::entities::given_for;
use crate::model::plan::{Plan, PlanJob, Revision, Values, event_scope};

const LARGEST_EVENT: usize = 1 << 20;

pub struct Request {
    pub pipeline: String,
    pub trigger: Trigger,
    pub actor: String,
    pub inputs: Values,
    pub input_sets: Vec<String>,
    pub filter: TargetFilter,
    /// Targets that the firing is not for, whatever the filter says.
    pub left_out: BTreeSet<TargetId>,
    pub stages: Vec<String>,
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
        let (inputs, input_sets, filter, stages, leniency) = Default::default();
        Self {
            pipeline: pipeline.to_owned(),
            trigger,
            actor: actor.to_owned(),
            inputs,
            input_sets,
            filter,
            left_out: BTreeSet::new(),
            stages,
            event: Value::Null,
            leniency,
        }
    }

    /// Applies a trigger's rule to an event. The inner error says why the rule passes it over.
    pub fn for_event(
        mut self,
        rule: &Rule,
        event: Value,
        context: Context,
    ) -> Result<Result<Self, &'static str>, Refusal> {
        let scope = event_scope(Some((&event, context.git_ref, &context.tip.commit)));
        let unfit = |error: crate::base::expr::ExprError| Refusal {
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
        Ok(Ok(Self { event, stages: rule.stages.clone(), ..self }))
    }
}

/// Returns the runs to start. There may be none, and then `skipped` says why.
pub fn fire(context: Context, mut request: Request) -> Result<Requested, Refusal> {
    let Context { state, git_ref, tip, .. } = context;
    let plan = find_plan(tip, &request.pipeline)?;
    let mut inputs = of_input_sets(context, plan, &request)?;
    let is_whole = |name: &str| plan.inputs().any(|(declared, _)| declared == name);
    inputs.retain(|name, _| given_for(&request.inputs, name, is_whole).is_none());
    request.inputs.append(&mut inputs);
    let shaped = shape(tip, plan, &request.inputs, git_ref, context.history.objects())?;
    let plan = shaped.as_ref().unwrap_or(plan);
    check_stages(plan, &request)?;
    if let Some(name) = plan.pipeline.written.open.first() {
        // A value that its input refuses leaves the choice open too.
        accept_inputs(
            plan.inputs(),
            &Values::from_iter(given_for(&request.inputs, name, is_whole).map(|value| (name.clone(), value.clone()))),
            "the pipeline",
        )?;
        missing(name, request.trigger)?;
    }
    request.filter.resolve_names(&tip.catalog);
    let targets: Vec<&TargetId> = plan.jobs.iter().flat_map(|job| &job.target).collect();
    request
        .filter
        .check(&targets)
        .or_else(|(missing, hint)| refuse(format!("the pipeline `{}` deploys {missing}", plan.id()), hint))?;

    let is_schedule = request.trigger == Trigger::Schedule;
    let mut base = origin(plan, git_ref, request.trigger);
    (base.actor, base.inputs, base.event) = (
        request.actor,
        accept_inputs(plan.inputs(), &request.inputs, &format!("the pipeline `{}`", plan.id()))?,
        read_by_steps(plan, &request.event)?,
    );

    base.stages = request.stages;
    // Another of the pipeline's schedules, with inputs of its own, is other work.
    let is_same_work = |run: &Run| run.origin.pipeline == plan.id() && run.origin.inputs == base.inputs;
    let is_unfinished = |run: &Run| run.origin.trigger == Trigger::Schedule && is_same_work(run);
    if let Some(run) = state.runs.values().find(|run| is_schedule && plan.fingerprint.is_some() && is_unfinished(run)) {
        return Ok(Requested { proposals: Vec::new(), skipped: vec![format!("run {} has not ended", run.id)] });
    }

    let is_wanted = |target: &TargetId| request.filter.matches(target) && !request.left_out.contains(target);
    let is_chosen = |job: &PlanJob| job.target.as_ref().is_none_or(is_wanted);
    let deploys = |job: &PlanJob| job.content.as_ref().is_ok_and(|content| content.spec.deploys());
    let frozen = |job: &PlanJob| match &job.content {
        Ok(content) if is_schedule && content.spec.is_governed() => state.ledger.freeze_on(&content.spec, context.now),
        _ => None,
    };
    let follows_promotion = plan.after(|job| job.promotion.is_some());
    let is_direct =
        |job: &PlanJob| request.trigger != Trigger::Promote && !job.nodes.iter().any(|node| follows_promotion[*node]);
    let mut assessment = Assessment::for_firing(plan, &base, state, |job, standing| match (standing, frozen(job)) {
        (standing, _) if !is_chosen(job) || !is_direct(job) => choose(false, standing),
        (_, Some(freeze)) => TargetStatus::Frozen(freeze),
        // Only a deployment is held. A backup that failed last night runs again tonight.
        (held @ TargetStatus::Held(..), _) if is_schedule && deploys(job) => held,
        (TargetStatus::InRun(run), _)
            if is_schedule && (deploys(job) || state.runs.get(&run).is_some_and(is_same_work)) =>
        {
            TargetStatus::InRun(run)
        }
        _ => TargetStatus::Owed,
    });
    assessment.repeats_closing_gates |= !base.stages.is_empty();
    let mut skipped = skipped_jobs(&assessment, |job| is_chosen(job) && is_direct(job));
    let is_whole = plan.fingerprint.is_none() || skipped.is_empty();
    let mut proposals = Vec::from_iter(assessment.propose(base.clone()).filter(|_| is_whole));
    proposals.iter().try_for_each(|proposal| require_inputs(proposal, &state.ledger))?;

    let leniency = Leniency { is_run_by_hand: request.trigger == Trigger::Manual, ..request.leniency };
    let promoted = Promoter::new(context, plan, leniency).promote(&base, |job| is_chosen(job).then(|| frozen(job)));
    proposals.extend(promoted.requested.proposals);
    skipped.extend(promoted.requested.skipped);
    Ok(Requested { proposals, skipped })
}

/// Keeps only what the pipeline's own expressions read of an event, since a run is stored for good.
fn read_by_steps(plan: &Plan, event: &Value) -> Result<Value, Refusal> {
    let mut kept = Value::Null;
    let specs = plan.jobs.iter().filter(|_| !event.is_null()).flat_map(|job| &job.content).map(|content| &content.spec);
    let references = specs
        .flat_map(|spec| spec.templates())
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
