//! Runs a service's `observe` script outside any run, for drift and for adoption.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::script::TIME_TO_EXIT;
use super::{Shared, helper_script};
use crate::base::time::{Time, format_duration};
use crate::engine::{AttemptId, JobId, Launch, LaunchRelease, Release, Report, Role, RunId, StageContext, WorkspaceId};
use crate::model::manifest::health::HealthChecks;
use crate::model::plan::{ObserveScript, VersionProbe};
use crate::model::running_version::{RunningVersion, UnclearVersion};

/// Runs are numbered from one, so no step's attempt has this.
pub(super) const NO_RUN: RunId = 0;

/// Why belay cannot tell what a target runs. No message shows a secret.
#[derive(Debug, thiserror::Error)]
pub enum ObserveError {
    #[error("only its delegate reaches it, where `observe` runs only to check a rollback")]
    Delegated,
    #[error("its scripts run as pods, where `observe` runs only to check a rollback")]
    RunsAsPod,
    #[error("its `observe` script cannot be run: {0}")]
    Run(io::Error),
    #[error("its `observe` script did not start: {0}")]
    Unstarted(String),
    #[error("its `observe` script {0}")]
    Failed(String),
    #[error("its `observe` script took more than {}; raise its `timeout`", format_duration(*.0, 2))]
    TimedOut(Duration),
    #[error("its `observe` script ended without a result")]
    Lost,
    #[error("its `observe` script {0}")]
    Unclear(UnclearVersion),
}

/// Blocks until the script has ended, has run out of time, or has been ended because `should_stop` holds.
pub(super) fn observe(
    runner: &Shared,
    release: &Release,
    probe: &VersionProbe,
    should_stop: impl Fn() -> bool,
) -> Result<RunningVersion, ObserveError> {
    if ObserveScript::is_delegated_for(&release.spec) {
        return Err(ObserveError::Delegated);
    }
    let timeout = probe.script.written.timeout.0;
    let launch = launch(runner, &release.observed_by(probe), timeout);
    let attempt = runner.attempt(launch.attempt);
    if attempt.runs_script_as_pod(&launch) {
        return Err(ObserveError::RunsAsPod);
    }

    let start = Instant::now();
    let output = helper_script::run(&attempt.helper(), &launch, || should_stop() || start.elapsed() > timeout);
    attempt.forget();
    runner.workspaces.release(attempt.id.workspace);

    let output = output.map_err(ObserveError::Run)?;
    match output.report {
        Report::Succeeded(_) => release.expected_version().compare(&output.printed).map_err(ObserveError::Unclear),
        Report::Failed(why, _) => Err(ObserveError::Failed(helper_script::with_last_error(&why, &output.errors))),
        _ if start.elapsed() > timeout => Err(ObserveError::TimedOut(timeout)),
        Report::Unstarted(why) => Err(ObserveError::Unstarted(why)),
        _ => Err(ObserveError::Lost),
    }
}

/// `observed` is a release whose only step is the script.
fn launch(runner: &Shared, observed: &Release, timeout: Duration) -> Launch {
    let stage = observed.spec.stages[0].clone();
    // A release that is only a candidate for adoption has no folder, and must not get one.
    let has_folder = runner.folder.release(observed.id).exists();
    Launch {
        attempt: new_attempt_id(),
        role: Role::Deploy,
        context: StageContext::of_release(observed),
        renamed_to: None,
        step: stage.steps[0].clone(),
        stage,
        release: has_folder.then_some(LaunchRelease { id: observed.id, is_own: true }),
        folder_stamp: observed.folder_stamp,
        previous: None,
        live: None,
        is_confirmed: false,
        is_healing: false,
        restores_secrets: false,
        undone: None,
        bars: Vec::new(),
        follows_unfinished_rollout: false,
        is_retried_after_outage: false,
        health_checks: HealthChecks::default(),
        quiet_until: None,
        // The supervisor keeps this itself, in case the daemon is gone by then.
        deadline: Time::now().plus(timeout + TIME_TO_EXIT),
        delegate: Vec::new(),
        stall: None,
    }
}

/// The process id keeps this apart from a script that an earlier daemon has left running.
fn new_attempt_id() -> AttemptId {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let job = JobId { run: NO_RUN, index: std::process::id() as usize };
    AttemptId { workspace: WorkspaceId { job, stage: NEXT.fetch_add(1, Ordering::Relaxed) }, step: 0 }
}
