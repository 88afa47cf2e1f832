//! Says which changes to a job or a run may let other jobs move.
//!
//! Whatever one job's move reads of another job, or of their run, has to show here. Each field changes only a few times
//! in a job's life, so jobs cannot keep waking each other.

use crate::base::time::Time;
use crate::engine::scheduler::needless_gates;
use crate::engine::{Job, Phase, ReleaseId, ReleaseStatus, Run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobMilestones {
    pub phase: Phase,
    pub is_idle_gate: bool,
    pub is_failing: bool,
    /// Whether its outcome is settled, and only pruning or the stages that follow a failure are left.
    has_pending_outcome: bool,
    is_stopping: bool,
    can_be_unwound: bool,
    /// How many stages it has. Rolling back and pruning add some.
    stages: usize,
    passed_stages: usize,
    /// A job changes its target's state when it opens or closes its release.
    release: Option<(ReleaseId, ReleaseStatus)>,
}

impl JobMilestones {
    pub fn of(job: &Job) -> Self {
        Self {
            phase: job.phase(),
            is_idle_gate: needless_gates::is_idle_gate(job),
            is_failing: needless_gates::is_failing(job),
            has_pending_outcome: job.pending_outcome.is_some(),
            is_stopping: job.stopping.is_some(),
            can_be_unwound: job.can_be_unwound(),
            stages: job.stages.len(),
            passed_stages: job.stages.iter().filter(|stage| stage.passed()).count(),
            release: job.release.as_ref().map(|release| (release.id, release.status)),
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended(_))
    }
}

/// What a job's move may change for all of its run. An event that changes the run wakes all its jobs anyway.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunMilestones {
    is_stopped: bool,
    is_unwinding: bool,
    defaulted_inputs: usize,
    /// When the pipeline's timeout counts from, if it has one.
    timed_from: Option<Time>,
}

impl RunMilestones {
    pub fn of(run: &Run) -> Self {
        let progress = &run.progress;
        let has_timeout = run.jobs.first().is_some_and(|job| job.work.spec.pipeline.common.timeout.is_some());
        Self {
            is_stopped: progress.stop_reason.is_some(),
            is_unwinding: progress.is_unwinding,
            defaulted_inputs: progress.defaulted.len(),
            timed_from: if has_timeout { progress.restarted.or(progress.started) } else { None },
        }
    }
}
