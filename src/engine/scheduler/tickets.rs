//! A run's places in queues, for `queue` steps and a pipeline's `concurrency`.

use crate::base::time::Time;
use crate::engine::{Awaits, Job, JobId, Phase, Run, RunId, RunProgress, StageStatus, StepRef};
use crate::model::entities::Queue;
use crate::model::plan::Outputs;

/// A place in a queue, from when it is asked for until it is given back.
#[derive(Clone, Debug)]
pub struct Ticket {
    /// The name of the queue. Tickets with the same key compete, whichever run or pipeline they are of.
    pub key: String,
    /// The step that asked. `None` for the run itself.
    pub asker: Option<QueueStep>,
    /// Whether it is kept until the run ends, rather than the stage.
    pub is_for_run: bool,
    /// How many holders the queue may have at once.
    pub limit: usize,
    /// Whether it has yet to cancel the older work in its queue.
    pub cancels: bool,
    pub is_granted: bool,
    /// Whether it has let another run go first, which has yet to give its place back.
    pub gives_way: bool,
    /// When it was asked for, which gives its place in the order.
    pub at: Time,
}

/// The place of a `queue` step's record within its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueStep {
    pub job: usize,
    pub stage: usize,
    pub index: usize,
}

/// Whom a ticket is for. Tickets with the same holder count as one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Holder {
    pub run: RunId,
    /// `None` for the whole run.
    pub job: Option<usize>,
}

impl QueueStep {
    pub fn new(job: JobId, at: StepRef) -> Self {
        Self { job: job.index, stage: at.stage, index: at.index }
    }
}

impl Ticket {
    pub(crate) fn new(key: String, queue: &Queue, asker: Option<QueueStep>, at: Time) -> Self {
        Self {
            key,
            asker,
            is_for_run: queue.is_for_run,
            limit: queue.limit,
            cancels: queue.cancels,
            is_granted: false,
            gives_way: false,
            at,
        }
    }

    /// Returns whom the ticket is for: the job that asked, or the whole of `run` if it is kept until that ends.
    pub fn holder(&self, run: RunId) -> Holder {
        let job = if self.is_for_run { None } else { self.asker.map(|asker| asker.job) };
        Holder { run, job }
    }

    /// Tells whether the ticket is still waited for, or in use. `jobs` are those of its run.
    pub fn is_wanted(&self, jobs: &[Job]) -> bool {
        let Some(asker) = self.asker else { return true };
        let job = &jobs[asker.job];
        let stage = &job.stages[asker.stage];
        if !self.is_granted {
            return matches!(stage.steps[asker.index].awaits, Some(Awaits::Queue(_)));
        }
        // A stage keeps its place through its rollback.
        let is_rolling_back = stage.status == StageStatus::Failed && job.phase() == Phase::Undoing;
        self.is_for_run || stage.status == StageStatus::Running || is_rolling_back
    }
}

pub fn is_granted(run: &RunProgress, asker: QueueStep) -> bool {
    run.tickets.iter().any(|ticket| ticket.asker == Some(asker) && ticket.is_granted)
}

/// Returns the key of the queue that a job without a lock must wait in, if there is one.
///
/// Every job waits until the run has its place in the pipeline's `concurrency` group. A job with a target also waits
/// while any of the run's tickets gives way to another run.
pub fn awaited_queue<'a>(run: &'a RunProgress, job: &Job) -> Option<&'a str> {
    let is_awaited = |ticket: &&Ticket| {
        ticket.asker.is_none() && !ticket.is_granted || ticket.gives_way && job.work.target.is_some()
    };
    run.tickets.iter().find(is_awaited).map(|ticket| ticket.key.as_str())
}

/// Puts a new run in its pipeline's `concurrency` group, if it has one.
pub fn join_pipeline_queue(run: &mut Run, now: Time) {
    let Some(spec) = run.jobs.first().map(|job| &job.work.spec) else { return };
    let Some(queue) = &spec.pipeline.concurrency else { return };
    let scope = spec.scope(&spec.stages[0], Some(run.origin.facts(run.id, &run.origin.inputs)), &Outputs::new());
    // A group that cannot be worked out is taken as it is written, which only makes more runs wait.
    let key = scope.render(&queue.key).unwrap_or_else(|_| queue.key.source().to_owned());
    run.progress.tickets.push(Ticket::new(key, queue, None, now));
}
