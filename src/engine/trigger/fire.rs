//! Turns one firing of a pipeline into runs: by hand, by a schedule, by a webhook or by a new artifact.

use std::collections::BTreeSet;

use super::context::default_origin;
use super::inputs::{accept_inputs, check_stages, input_set_values, missing_input, plan_for_inputs, require_inputs};
use super::promotion::Demand;
use super::{
    Assessment, Context, KnownSecrets, Leniency, Promoter, Refusal, Request, Requested, TargetStatus, find_plan,
};
use crate::base::expr::{Template, Value};
use crate::engine::{Origin, Run, Trigger, Wait};
use crate::model::catalog::{TargetFilter, TargetId};
use crate::model::entities::given_for;
use crate::model::plan::{InputValues, Plan, PlanJob};

/// The most of an event, in bytes of JSON, that is stored with a run.
const LARGEST_EVENT: usize = 1 << 20;

/// Checks a request, and returns the runs to start: one from the tip, and any that promote.
///
/// There may be none, and then `skipped` says why.
pub fn fire(context: Context, mut request: Request) -> Result<Requested, Refusal> {
    let written_plan = find_plan(context.tip, &request.pipeline)?;
    let is_declared = |name: &str| written_plan.inputs().any(|(declared, _)| declared == name);

    // A value that the request gives wins over an input set's.
    let mut from_input_sets = input_set_values(context, written_plan, &request)?;
    from_input_sets.retain(|name, _| given_for(&request.inputs, name, is_declared).is_none());
    request.inputs.append(&mut from_input_sets);
    let known_secrets = KnownSecrets { supplied: context.secrets, revision: context.tip, pipeline: written_plan.id() };
    known_secrets.check(written_plan.inputs(), &request.inputs)?;

    // Inputs may choose the pipeline's targets or stages, and then it has to be planned again with their values.
    let shaped_plan =
        plan_for_inputs(context.tip, written_plan, &request.inputs, context.git_ref, context.history.objects())?;
    if let Some(shaped_plan) = &shaped_plan {
        // The targets that the inputs have chosen may declare more.
        known_secrets.check(shaped_plan.inputs(), &request.inputs)?;
    }
    let plan = shaped_plan.as_ref().unwrap_or(written_plan);
    check_stages(plan, &request)?;
    if let Some(name) = plan.pipeline.written.open.first() {
        // An input that chooses targets or stages has no value: either it was given an invalid one, or none.
        if let Some(value) = given_for(&request.inputs, name, is_declared) {
            accept_inputs(plan.inputs(), &InputValues::from([(name.clone(), value.clone())]), "the pipeline")?;
        }
        return Err(missing_input(name, request.trigger));
    }
    request.filter.resolve_names(&context.tip.catalog);
    check_filter(plan, &request.filter)?;

    let origin = Origin {
        actor: request.actor,
        inputs: accept_inputs(plan.inputs(), &request.inputs, &format!("the pipeline `{}`", plan.id()))?,
        event: event_fields_read(plan, &request.event)?,
        stages: request.stages,
        ..default_origin(plan, context.git_ref, request.trigger)
    };
    let firing = Firing {
        context,
        plan,
        origin,
        filter: request.filter,
        left_out: request.left_out,
        follows_promotion: plan.after(|job| job.promotion.is_some()),
    };
    if let Some(run) = firing.unfinished_previous_run() {
        return Ok(Requested { proposals: Vec::new(), skipped: vec![format!("run {} has not ended", run.id).into()] });
    }

    let mut requested = firing.direct_run()?;
    let leniency = Leniency { is_run_by_hand: request.trigger == Trigger::Manual, ..request.leniency };
    let promoted = Promoter::new(context, plan, leniency).promote(&firing.origin, |job| firing.demand_for(job));
    requested.proposals.extend(promoted.proposals);
    requested.skipped.extend(promoted.skipped);
    Ok(requested)
}

/// Refuses a filter that names something which the pipeline does not deploy.
fn check_filter(plan: &Plan, filter: &TargetFilter) -> Result<(), Refusal> {
    let targets: Vec<&TargetId> = plan.jobs.iter().flat_map(|job| &job.target).collect();
    match filter.check(&targets) {
        Ok(()) => Ok(()),
        Err((missing, hint)) => Err(Refusal::new(format!("the pipeline `{}` deploys {missing}", plan.id()), hint)),
    }
}

/// A request that has passed its checks. Decides which jobs it runs.
struct Firing<'a> {
    context: Context<'a>,
    plan: &'a Plan,
    origin: Origin,
    filter: TargetFilter,
    left_out: BTreeSet<TargetId>,
    /// For each node of the plan, whether it is a promotion or comes after one.
    follows_promotion: Vec<bool>,
}

impl Firing<'_> {
    fn is_schedule(&self) -> bool {
        self.origin.trigger == Trigger::Schedule
    }

    /// Tells whether a run is of this pipeline, with the same inputs. So two schedules of one pipeline that give
    /// different inputs do not skip each other.
    fn is_same_work(&self, run: &Run) -> bool {
        run.origin.pipeline == self.plan.id() && run.origin.inputs == self.origin.inputs
    }

    /// For a schedule of a pipeline without targets, finds the run of an earlier firing that has not ended.
    fn unfinished_previous_run(&self) -> Option<&Run> {
        if !self.is_schedule() || self.plan.has_targets() {
            return None;
        }
        self.context.state.runs.values().find(|run| run.origin.trigger == Trigger::Schedule && self.is_same_work(run))
    }

    /// Tells whether the request asks for a job. A gate is always chosen.
    fn is_chosen(&self, job: &PlanJob) -> bool {
        let Some(target) = &job.target else { return true };
        self.filter.matches(target) && !self.left_out.contains(target)
    }

    /// Tells whether a job is chosen and runs from the tip, as opposed to in the run of a promotion.
    fn runs_directly(&self, job: &PlanJob) -> bool {
        self.is_chosen(job)
            && self.origin.trigger != Trigger::Promote
            && !job.nodes.iter().any(|node| self.follows_promotion[*node])
    }

    /// Returns the freeze for which a schedule skips a job. Other triggers start the job, which then waits.
    fn freeze_that_skips(&self, job: &PlanJob) -> Option<Wait> {
        let spec = &job.content.as_ref().ok()?.spec;
        if !self.is_schedule() || !spec.is_governed() {
            return None;
        }
        self.context.state.ledger.freeze_on(spec, self.context.now)
    }

    fn demand_for(&self, job: &PlanJob) -> Demand {
        if !self.is_chosen(job) {
            return Demand::NotWanted;
        }
        match self.freeze_that_skips(job) {
            Some(freeze) => Demand::Frozen(freeze),
            None => Demand::Wanted,
        }
    }

    /// Returns a job's status in this firing, given the `own_status` that it has by its mark and the unfinished runs.
    ///
    /// A chosen job is owed even if it is up to date or held, unless this is a schedule that skips it.
    fn status_of(&self, job: &PlanJob, own_status: TargetStatus) -> TargetStatus {
        if !self.runs_directly(job) {
            return own_status.left_out();
        }
        if let Some(freeze) = self.freeze_that_skips(job) {
            return TargetStatus::Frozen(freeze);
        }
        if self.is_schedule() && self.schedule_skips(job, &own_status) {
            return own_status;
        }
        TargetStatus::Owed
    }

    /// Tells whether a schedule leaves out a job that has this status.
    ///
    /// It leaves out a deployment that is held or under way. It leaves out other work, such as a backup, only while a
    /// run with the same inputs is under way.
    fn schedule_skips(&self, job: &PlanJob, status: &TargetStatus) -> bool {
        let deploys = || job.content.as_ref().is_ok_and(|content| content.spec.deploys());
        match status {
            // Only a deployment is held. A backup that failed last night runs again tonight.
            TargetStatus::Held(..) => deploys(),
            TargetStatus::InRun(run) => {
                deploys() || self.context.state.runs.get(run).is_some_and(|run| self.is_same_work(run))
            }
            _ => false,
        }
    }

    /// Proposes the run of the jobs that do not depend on a promotion.
    fn direct_run(&self) -> Result<Requested, Refusal> {
        let state = self.context.state;
        let mut assessment =
            Assessment::for_firing(self.plan, &self.origin, state, |job, status| self.status_of(job, status));
        // The chosen stages may all be gates, which must then run although no target does.
        if !self.origin.stages.is_empty() {
            assessment.repeats_closing_gates = true;
        }
        let skipped = assessment.explain_skipped(|job| self.runs_directly(job));

        let mut proposals = Vec::new();
        // A pipeline without targets runs whole or not at all.
        let may_run = self.plan.has_targets() || skipped.is_empty();
        if may_run && let Some(proposal) = assessment.propose(self.origin.clone()) {
            require_inputs(&proposal, &state.ledger)?;
            proposals.push(proposal);
        }
        Ok(Requested { proposals, skipped })
    }
}

/// Keeps only what the pipeline's own expressions read of an event, since a run is stored for good.
///
/// Headers are never kept.
fn event_fields_read(plan: &Plan, event: &Value) -> Result<Value, Refusal> {
    let mut kept = Value::Null;
    if event.is_null() {
        return Ok(kept);
    }
    for path in event_paths_read(plan) {
        if path.first().is_none_or(|field| field == "headers") {
            continue;
        }
        let Some(found) = value_at(event, path) else { continue };
        let mut place = &mut kept;
        for name in path {
            place = &mut place[name];
        }
        *place = found.clone();
    }
    if kept.to_string().len() > LARGEST_EVENT {
        let message = "the steps read more than 1 MiB of the payload";
        return Err(Refusal::new(message, "read only the fields that they need"));
    }
    Ok(kept)
}

/// Lists the paths under `trigger` that a plan's expressions read: `["payload", "tag"]` for `trigger.payload.tag`.
fn event_paths_read(plan: &Plan) -> BTreeSet<&[String]> {
    let mut paths = BTreeSet::new();
    for content in plan.jobs.iter().flat_map(|job| &job.content) {
        for expression in content.spec.templates().into_iter().flat_map(Template::expressions) {
            for reference in &expression.references {
                if let Some((root, path)) = reference.path.split_first()
                    && root == "trigger"
                {
                    paths.insert(path);
                }
            }
        }
    }
    paths
}

fn value_at<'a>(mut value: &'a Value, path: &[String]) -> Option<&'a Value> {
    for name in path {
        value = value.as_object()?.get(name)?;
    }
    Some(value)
}
