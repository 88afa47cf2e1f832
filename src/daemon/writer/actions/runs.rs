//! Starts runs by hand: `belay run` and `belay promote`.

use super::permissions::{check_exception, check_reaches_jobs};
use super::{first_wait, freezes};
use crate::daemon::writer::transaction::{Started, Transaction};
use crate::daemon::writer::{Acted, Note, PromoteRequest, RunRequest};
use crate::engine::Trigger;
use crate::engine::trigger::{self, Leniency, Request, Requested};
use crate::model::catalog::TargetFilter;
use crate::model::plan::{PlanJob, Revision};
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};

/// The gates that a person asks to pass over. An admin's exceptions each come with a reason.
struct Exceptions {
    override_freeze: Option<String>,
    skip_soak: Option<String>,
    force_promotion: bool,
}

pub(super) fn start(transaction: &mut Transaction, request: RunRequest, who: &Principal) -> Result<Acted, Rejection> {
    let RunRequest { pipeline, inputs, input_sets, stages, filter, override_freeze, skip_soak } = request;
    let request = Request { inputs, input_sets, stages, filter, ..Request::new(&pipeline, Trigger::Manual, &who.name) };
    fire(transaction, request, Exceptions { override_freeze, skip_soak, force_promotion: false }, who)
}

pub(super) fn promote(
    transaction: &mut Transaction,
    request: PromoteRequest,
    who: &Principal,
) -> Result<Acted, Rejection> {
    let PromoteRequest { targets, pipeline, force, override_freeze, skip_soak } = request;
    let tip = transaction.trigger_context()?.tip;
    let mut filter = targets.filter();
    filter.resolve_names(&tip.catalog);
    let Some(environment) = &targets.environment else {
        return Err(RejectionCode::Invalid.because("a promotion needs an environment", "name the one to promote to"));
    };
    let pipeline = match pipeline {
        Some(named) => named,
        None => only_promoting_pipeline(tip, &filter, &format!("`{}` to `{environment}`", targets.service))?,
    };
    let request = Request { filter, ..Request::new(&pipeline, Trigger::Promote, &who.name) };
    fire(transaction, request, Exceptions { override_freeze, skip_soak, force_promotion: force }, who)
}

/// Finds the one pipeline that promotes to the chosen targets. `what` describes them in a refusal.
fn only_promoting_pipeline(tip: &Revision, filter: &TargetFilter, what: &str) -> Result<String, Rejection> {
    let promotes =
        |job: &PlanJob| job.promotion.is_some() && job.target.as_ref().is_some_and(|target| filter.matches(target));
    let pipelines: Vec<&str> =
        tip.healthy_plans().filter(|plan| plan.jobs.iter().any(promotes)).map(|plan| plan.id()).collect();
    match pipelines.as_slice() {
        [only] => Ok((*only).to_owned()),
        [] => Err(RejectionCode::NotFound.because(
            format!("no working pipeline promotes {what}"),
            "give the stage that deploys it there `promote: {from: staging}`",
        )),
        several => Err(RejectionCode::Invalid.because(
            format!("several pipelines promote {what}: {}", several.join(", ")),
            "choose one with `--pipeline`",
        )),
    }
}

/// Starts the runs that a person asks for, and puts each exception in the audit trail. It is refused if nothing would
/// run.
fn fire(
    transaction: &mut Transaction,
    mut request: Request,
    exceptions: Exceptions,
    who: &Principal,
) -> Result<Acted, Rejection> {
    let Exceptions { override_freeze, skip_soak, force_promotion } = exceptions;
    check_exception(who, "--skip-soak", skip_soak.as_deref())?;
    request.leniency = Leniency { skip_soak: skip_soak.is_some(), force: force_promotion, ..Leniency::NONE };
    let requested = trigger::fire(transaction.trigger_context()?, request)?.or_refuse()?;
    let acted = submit(transaction, requested, override_freeze.as_deref(), who)?;
    if let Some(reason) = &skip_soak {
        for run in &acted.runs {
            transaction.audit(&who.name, "skip-soak", reason).run = Some(*run);
        }
    }
    if force_promotion {
        for run in &acted.runs {
            transaction.audit(&who.name, "force-promotion", "").run = Some(*run);
        }
    }
    Ok(acted)
}

/// Starts the proposed runs if the token reaches all of them, and says what each waits for.
pub(super) fn submit(
    transaction: &mut Transaction,
    requested: Requested,
    override_freeze: Option<&str>,
    who: &Principal,
) -> Result<Acted, Rejection> {
    check_exception(who, "--override-freeze", override_freeze)?;
    for proposal in &requested.proposals {
        check_reaches_jobs(who, &proposal.jobs)?;
    }
    let Started { runs, notes } = transaction.start_runs(requested);
    let mut acted = Acted::new(runs, notes);
    for &run in &acted.runs {
        if let Some(reason) = override_freeze {
            freezes::override_for_run(transaction, run, reason, who);
        }
        if let Some(wait) = first_wait(transaction.daemon, run) {
            acted.notes.push(Note::wait(format!("run {run} waits for {wait}"), run, wait));
        }
    }
    Ok(acted)
}
