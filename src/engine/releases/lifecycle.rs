//! Opens a job's release before its first change, and closes it with the verdict.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::base::expr::{ExprError, Value};
use crate::base::time::Time;
use crate::engine::jobs::context::{JobContext, JobView};
use crate::engine::jobs::failure::Failure;
use crate::engine::jobs::job::DisplacedRelease;
use crate::engine::releases::{late_health, restarts};
use crate::engine::scheduler::successor::TakenOver;
use crate::engine::{Contents, Hold, Ledger, Outcome, Release, ReleaseStatus, TargetState, Trigger};
use crate::model::catalog::TargetId;

/// How far back a `verify` step is taken to look for its baseline. A release that was undone longer ago than this
/// cannot spoil that.
const LONGEST_WINDOW: std::time::Duration = std::time::Duration::from_secs(3600);

const NO_RELEASE: &str =
    "it makes no release, as none of its steps uses the version or the variables that are new in Git";

/// A release's artifacts and variables, as expressions see them.
pub struct Resolved {
    pub artifacts: Result<Value, ExprError>,
    pub variables: Result<Value, ExprError>,
}

/// Notes that the stage at `position` is about to change the target. The first call makes the job's release, which is
/// then the target's unconfirmed one. A gate gets no release, and nor does a restart.
///
/// This fails if the artifacts or variables cannot be evaluated, or if the job would deploy what is barred.
pub fn open(context: &mut JobContext, position: usize) -> Result<(), Failure> {
    let mut release = match (&context.job.release, &context.job.work.target) {
        (Some(release), _) if release.stages_run.contains(&position) => return Ok(()),
        (Some(release), _) => Release::clone(release),
        (None, Some(_)) if restarts::is_restart(&context.job.work.spec, context.origin, context.ledger) => {
            context.job.note = Some(NO_RELEASE.to_owned());
            return Ok(());
        }
        (None, Some(target)) => create(context, target.clone(), position)?,
        (None, None) => return Ok(()),
    };
    release.stages_run.push(position);
    let release = context.ledger.save(release);
    context.ledger.targets.edit(&release.target).unconfirmed_release = Some(release.clone());
    context.job.release = Some(release);
    Ok(())
}

fn create(context: &mut JobContext, target: TargetId, position: usize) -> Result<Release, Failure> {
    let place = &context.job.work.spec.stages[position].at;
    let explain = |error: ExprError| Failure::new(format!("{place}: {}", error.explain()));
    let resolved = resolve(context.view(), position);
    let artifacts = resolved.artifacts.map_err(explain)?;
    let variables = resolved.variables.map_err(explain)?;
    check_bars(context.view(), context.ledger, &target)?;

    let mut release = new_release(context, target, artifacts, variables);
    displace_unconfirmed(context, &mut release);
    if context.run.may_unwind {
        context.job.replaced = context.ledger.targets.edit(&release.target).release_to_restore(&release);
    }
    Ok(release)
}

/// Notes what is on the target in place of its good release, as a new release begins there.
fn displace_unconfirmed(context: &mut JobContext, release: &mut Release) {
    let awaited_successor = context.ledger.targets.stop_awaiting_successor(&release.target);
    let unconfirmed = context.ledger.targets.edit(&release.target).unconfirmed_release.clone();
    context.job.found_clean = unconfirmed.is_none();
    let Some(unconfirmed) = unconfirmed else { return };
    release.taken_over = TakenOver::if_gave_way(&unconfirmed);
    // A rollout that gave way gets no rollback of its own. It counts as undone now, and this release's rollback covers it.
    if release.taken_over.is_some() {
        context.ledger.save(Release { undone: Some(context.now), ..Release::clone(&unconfirmed) });
    }
    context.job.displaced = Some(DisplacedRelease { release: unconfirmed, awaited_successor });
}

/// Puts the target's state back as the job found it, for a release that has changed nothing.
pub fn withdraw(context: &mut JobContext, release: &Release) {
    let ledger = &mut *context.ledger;
    ledger.save(Release { undone: Some(context.now), ..release.clone() });
    let displaced = context.job.displaced.take();
    if let Some(displaced) = &displaced {
        if displaced.awaited_successor {
            ledger.targets.await_successor(&release.target);
        }
        if release.taken_over.is_some() {
            ledger.save(Release::clone(&displaced.release));
        }
    }
    ledger.targets.edit(&release.target).unconfirmed_release = displaced.map(|displaced| displaced.release);
}

/// Blocks a job that would deploy what is barred, unless a person has asked for it.
///
/// Triggers leave out barred work already. This catches a version or an output that only the run itself could work out.
/// Bars that name files are left to the triggers, as the commit's files are not at hand here.
fn check_bars(view: JobView, ledger: &Ledger, target: &TargetId) -> Result<(), Failure> {
    let Some(TargetState { bars, .. }) = ledger.targets.get(target) else { return Ok(()) };
    if view.origin.trigger.is_by_hand() || bars.is_empty() {
        return Ok(());
    }
    let contents = Contents::expected(&view.job.work.spec, view.origin, &view.job.inputs, &view.job.outputs);
    match bars.iter().find(|bar| bar.files.is_empty() && bar.covers_fields(&contents)) {
        Some(bar) => Err(Failure::ending_as(Outcome::Blocked, bar.explain(), Some(Hold::Barred))),
        None => Ok(()),
    }
}

/// Evaluates the service's artifacts and variables as the stage at `position` sees them.
pub fn resolve(view: JobView, position: usize) -> Resolved {
    let spec = &view.job.work.spec;
    let scope = spec.scope(&spec.stages[position], Some(view.facts()), &view.job.outputs);
    Resolved { artifacts: scope.get(&["artifacts"]), variables: scope.get(&["serviceVariables"]) }
}

/// Makes a release of the job's work, with the next number and no stage run yet. The caller has to save it.
pub fn new_release(context: &mut JobContext, target: TargetId, artifacts: Value, variables: Value) -> Release {
    context.ledger.last_release += 1;
    let JobView { now, id, job, origin, .. } = context.view();
    let ledger = &*context.ledger;
    let live = ledger.good(&target);
    let mark = ledger.marks.get(&origin.mark_key(Some(&target)));
    let former_pipeline = match (live, mark) {
        (Some(live), Some(mark)) if mark.is_inherited && mark.proof.release == Some(live.id) => {
            Some(live.origin.pipeline.clone())
        }
        _ => None,
    };
    let changed_at = match (origin.trigger, origin.commit.time) {
        (Trigger::Push | Trigger::Retry, Some(committed)) => committed,
        _ => origin.created,
    };
    let quiet_until = ledger.targets.get(&target).and_then(|state| end_of_baseline(state, now));
    let mut release = Release {
        id: ledger.last_release,
        target,
        run: id.run,
        origin: origin.clone(),
        fingerprint: job.work.fingerprint,
        spec: job.work.spec.clone(),
        inputs: job.inputs.clone(),
        pins: job.pins.clone(),
        outputs: job.outputs.clone(),
        artifacts,
        variables,
        stages_run: Vec::new(),
        status: ReleaseStatus::Deploying,
        succeeded: false,
        started: now,
        ended: None,
        undone: None,
        promoted_from: job.work.promotion.iter().flat_map(|promotion| promotion.sources.clone()).collect(),
        failed_gates: BTreeSet::new(),
        is_result_lost: false,
        verifications: Vec::new(),
        quiet_until: quiet_until.unwrap_or(now),
        changed_at: Some(changed_at),
        replaces: live.map(|live| live.describe()),
        replaces_id: live.map(|live| live.id),
        former_pipeline,
        gates_between: job.gates_between.clone(),
        taken_over: None,
        late_health: None,
        folder_stamp: Some(context.now),
        was_cut_off: false,
        adoption: None,
    };
    if live.is_some_and(|live| live.repeats(&release)) {
        release.changed_at = None;
    }
    release
}

/// Returns when the good release last had the target to itself, if another release is on it or has been lately. Metrics
/// from after that would not be the good release's alone.
fn end_of_baseline(state: &TargetState, now: Time) -> Option<Time> {
    if let Some(unconfirmed) = &state.unconfirmed_release {
        return Some(unconfirmed.quiet_until);
    }
    let (start, end) = state.disturbed?;
    (now.since(end) < LONGEST_WINDOW).then_some(start)
}

/// Ends the job's release with `status`, and saves it with the job's final outputs and inputs. Returns `None` if the
/// job has no release, or that is closed already.
pub fn close(context: &mut JobContext, status: ReleaseStatus) -> Option<Arc<Release>> {
    let job = &mut *context.job;
    let open = job.open_release()?;
    let closed = Release {
        status,
        succeeded: status == ReleaseStatus::Succeeded,
        ended: Some(context.now),
        outputs: job.outputs.clone(),
        inputs: job.inputs.clone(),
        late_health: if status == ReleaseStatus::Failed {
            late_health::of_failed_job(job, context.origin)
        } else {
            None
        },
        ..Release::clone(open)
    };
    job.release = Some(context.ledger.save(closed));
    job.release.clone()
}

/// Closes the job's release as a success, and makes it the live one.
pub fn seal(context: &mut JobContext) {
    if let Some(release) = close(context, ReleaseStatus::Succeeded) {
        context.ledger.make_good(release);
    }
}
