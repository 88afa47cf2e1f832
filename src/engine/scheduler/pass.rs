//! Moves those of one run's jobs that are awake, visiting their stages in the order of the graph.

use std::collections::BTreeMap;

use crate::base::time::Time;
use crate::engine::jobs::context::JobContext;
use crate::engine::scheduler::agenda::Agenda;
use crate::engine::scheduler::flows::Flow;
use crate::engine::scheduler::next_move::Visit;
use crate::engine::scheduler::run_agenda::RunAgenda;
use crate::engine::scheduler::{barriers, needless_gates, next_move, pools};
use crate::engine::{Command, Job, JobId, Ledger, NodeKind, Phase, Run, Wait};

/// What each job that has been looked at during an event waited for before it.
pub type EarlierWaits = BTreeMap<JobId, Option<Wait>>;

/// One run, with everything that moving its jobs may touch.
pub struct RunContext<'a> {
    pub now: Time,
    pub run: &'a mut Run,
    pub ledger: &'a mut Ledger,
    pub commands: &'a mut Vec<Command>,
    pub agenda: &'a mut Agenda,
    pub earlier_waits: &'a mut EarlierWaits,
    /// The jobs that may have changed since the agenda was last updated.
    pub changed_jobs: Vec<usize>,
}

impl RunContext<'_> {
    /// Narrows the context to one job.
    pub fn job(&mut self, index: usize) -> JobContext<'_> {
        let id = JobId { run: self.run.id, index };
        self.earlier_waits.entry(id).or_insert_with(|| self.run.jobs[index].waiting.clone());
        if self.changed_jobs.last() != Some(&index) {
            self.changed_jobs.push(index);
        }
        JobContext::new(self.run, index, self.now, self.ledger, self.commands)
    }

    pub fn run_agenda(&mut self) -> &mut RunAgenda {
        self.agenda.run_mut(self.run.id)
    }

    fn update_agenda(&mut self) {
        self.agenda.update(self.run, &self.changed_jobs, &self.ledger.marks);
        self.changed_jobs.clear();
    }
}

/// Which jobs a pass moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PassKind {
    LockHolders,
    OtherJobs,
}

impl PassKind {
    pub fn includes(self, job: &Job) -> bool {
        job.holds_lock() == (self == Self::LockHolders)
    }
}

/// Moves the jobs of one kind that are awake, and returns whether there were any. Those that this wakes are left for
/// the next pass.
pub fn walk(context: &mut RunContext, kind: PassKind) -> bool {
    let jobs = context.agenda.run_mut(context.run.id).take_awake(context.run, kind);
    if jobs.is_empty() {
        return false;
    }
    let mut nodes = Vec::new();
    let mut waiting_to_begin = Vec::new();
    for index in jobs {
        let id = JobId { run: context.run.id, index };
        if context.ledger.slots.is_waiting_to_begin(id) {
            waiting_to_begin.push(id);
        }
        forget_wait(context, index);
        nodes.extend(&context.run.jobs[index].work.nodes);
    }
    nodes.sort_unstable();

    if context.run_agenda().take_needless_gates_check() {
        needless_gates::skip(context);
        context.update_agenda();
    }
    for node in nodes {
        visit(context, node);
        context.update_agenda();
    }
    if context.run_agenda().has_barriers() {
        barriers::open(context);
        context.update_agenda();
    }
    for id in waiting_to_begin {
        wake_target_if_out_of_line(context, id);
    }
    true
}

/// Newer runs stay off a target while a job is in line to begin there. It may leave the line without reaching a
/// milestone, as when a freeze begins.
fn wake_target_if_out_of_line(context: &mut RunContext, id: JobId) {
    if !context.ledger.slots.is_waiting_to_begin(id)
        && let Some(target) = &context.run.jobs[id.index].work.target
    {
        context.agenda.wake_target(target);
    }
}

/// What a job waits for is found anew in each pass, so that no reason outlives its cause.
fn forget_wait(context: &mut RunContext, index: usize) {
    let id = JobId { run: context.run.id, index };
    let job = &mut context.run.jobs[index];
    context.earlier_waits.entry(id).or_insert(job.waiting.take());
    if let Some(target) = &job.work.target {
        context.ledger.locks.remove_contender(target, id);
    }
}

fn visit(context: &mut RunContext, node: usize) {
    let NodeKind::Stage { job, index: stage } = context.run.nodes[node].kind else { return };
    context.changed_jobs.push(job);
    if stage == 0 {
        // The job asks again if it still wants a slot. Until here, its claim has kept its place.
        context.ledger.slots.withdraw_claims(JobId { run: context.run.id, index: job });
    }
    let before = context.run_agenda().flows().before(node);
    let may_enter = pools::apply(context, node);
    next_move::move_job(context, Visit { job, stage, before: before.flow, is_at_rest: before.is_at_rest, may_enter });
    if matches!(before.flow, Flow::Stopped(_)) && context.run.jobs[job].phase() == Phase::Pending {
        context.run_agenda().note_wait_after_failure(job);
    }
}
