//! Takes turns across runs, for `queue` steps and `concurrency`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::engine::jobs::ending::Failure;
use crate::engine::{Command, Hold, Job, JobId, Phase, Run, RunId, RunProgress, StageStatus, State, Trigger, Wait};
use crate::model::entities::Queue;

/// A place in a queue, from when it is asked for until it is given back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub key: String,
    /// The job, stage and step that asked. `None` for the run itself.
    asker: Option<(usize, usize, usize)>,
    is_for_run: bool,
    limit: usize,
    /// Whether it has yet to cancel the older work in its queue.
    cancels: bool,
    is_granted: bool,
    /// Whether it has let another run go first, which has yet to give the turn back.
    gives_way: bool,
    at: Time,
}

impl Ticket {
    pub(in crate::engine) fn new(key: String, queue: &Queue, asker: Option<(usize, usize, usize)>, at: Time) -> Self {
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

    /// Tickets with the same holder count as one.
    fn holder(&self, run: RunId) -> (RunId, Option<usize>) {
        (run, self.asker.filter(|_| !self.is_for_run).map(|(job, ..)| job))
    }

    /// A stage keeps its turn through its rollback.
    fn is_wanted(&self, run: &Run) -> bool {
        let Some((job, stage, step)) = self.asker.map(|(job, stage, step)| (&run.jobs[job], stage, step)) else {
            return true;
        };
        match job.stages[stage].status {
            _ if !self.is_granted => job.stages[stage].steps[step]
                .awaits
                .as_ref()
                .is_some_and(|awaits| matches!(awaits, crate::engine::Awaits::Turn(_))),
            StageStatus::Failed if job.phase == Phase::Undoing => true,
            status => self.is_for_run || status == StageStatus::Running,
        }
    }
}

impl RunProgress {
    pub(in crate::engine) fn has_turn(&self, job: usize, stage: usize, step: usize) -> bool {
        self.tickets.iter().any(|ticket| ticket.asker == Some((job, stage, step)) && ticket.is_granted)
    }

    /// Returns the key that a job without a lock must wait for, if there is one.
    pub(in crate::engine) fn awaited_turn(&self, has_target: bool) -> Option<&str> {
        let is_awaited =
            |ticket: &&Ticket| ticket.asker.is_none() && !ticket.is_granted || ticket.gives_way && has_target;
        self.tickets.iter().find(is_awaited).map(|ticket| ticket.key.as_str())
    }
}

impl Run {
    /// A group that cannot be worked out is taken as it is written, which only makes more runs wait.
    pub(in crate::engine) fn join_queue(&mut self, now: Time) {
        let Some(spec) = self.jobs.first().map(|job| &job.work.spec) else { return };
        let Some(queue) = &spec.pipeline.concurrency else { return };
        let scope =
            spec.scope(&spec.stages[0], Some(self.origin.facts(self.id, &self.origin.inputs)), &Default::default());
        let key = scope.render(&queue.key).unwrap_or_else(|_| queue.key.source().to_owned());
        self.progress.tickets.push(Ticket::new(key, queue, None, now));
    }
}

impl State {
    /// Grants turns in the order that they were asked for. Returns whether anything changed.
    pub(in crate::engine) fn grant_turns(&mut self, now: Time, commands: &mut Vec<Command>) -> bool {
        let mut queues = BTreeMap::<String, Vec<(RunId, usize)>>::new();
        for run in self.runs.values_mut().filter(|run| !run.progress.tickets.is_empty()) {
            let wanted = Vec::from_iter(run.progress.tickets.iter().filter(|ticket| ticket.is_wanted(run)).cloned());
            self.ledger.changes.runs.extend((wanted.len() < run.progress.tickets.len()).then_some(run.id));
            wanted
                .iter()
                .enumerate()
                .for_each(|(place, ticket)| queues.entry(ticket.key.clone()).or_default().push((run.id, place)));
            run.progress.tickets = wanted;
        }
        let mut has_changed = false;
        for mut queue in queues.into_values() {
            let ticket = |state: &Self, (run, place): (RunId, usize)| state.runs[&run].progress.tickets[place].clone();
            queue.sort_by_cached_key(|place| (!ticket(self, *place).is_granted, ticket(self, *place).at, *place));
            let mut holders = Vec::new();
            for &(run, place) in &queue {
                let mut own = ticket(self, (run, place));
                if std::mem::take(&mut own.cancels) {
                    let older = Vec::from_iter(
                        queue
                            .iter()
                            .filter(|(other, _)| *other < run)
                            .map(|place| ticket(self, *place).holder(place.0)),
                    );
                    older.into_iter().for_each(|holder| self.cancel_for(now, run, holder, commands));
                } else if own.is_granted
                    || holders.iter().filter(|holder| !self.waits_for_lock_of(**holder, run)).count() >= own.limit
                        && !holders.contains(&own.holder(run))
                        && !holders.contains(&(run, None))
                {
                    holders.extend(Some(own.holder(run)).filter(|holder| own.is_granted && !holders.contains(holder)));
                    continue;
                } else {
                    own.is_granted = true;
                    holders.extend(Some(own.holder(run)).filter(|holder| !holders.contains(holder)));
                }
                has_changed = true;
                self.with_run(run, |progress| progress.tickets[place] = own);
            }
            for &(run, place) in &queue {
                let own = ticket(self, (run, place));
                let others = Vec::from_iter(holders.iter().map(|(other, _)| *other).filter(|other| *other != run));
                let is_waiting = || others.iter().any(|other| self.waits_for_lock_of(own.holder(run), *other));
                let gives_way = own.is_granted && others.len() >= own.limit && (own.gives_way || is_waiting());
                if gives_way != own.gives_way {
                    has_changed = true;
                    self.with_run(run, |progress| progress.tickets[place].gives_way = gives_way);
                }
            }
        }
        has_changed
    }

    /// Tells whether the holder of a turn can do nothing until `other` lets go of a target. It must
    /// then let `other` go first, or each would wait for the other.
    fn waits_for_lock_of(&self, (run, job): (RunId, Option<usize>), other: RunId) -> bool {
        let jobs = &self.runs[&run].jobs;
        let own = job.map_or(&jobs[..], |job| &jobs[job..=job]);
        let is_idle = |job: &Job| !job.is_running() && matches!(job.waiting, None | Some(Wait::Turn(_)));
        let wanted = jobs.iter().filter(|job| job.phase == Phase::Pending).flat_map(|job| &job.work.target);
        run != other
            && own.iter().all(is_idle)
            && wanted.filter_map(|target| self.ledger.lock_holder(target)).any(|holder| holder.run == other)
    }

    /// What a push cancels of its own pipeline is owed again, and so is not lost. The run that takes that up
    /// is of the same commit, and must not cancel in its turn.
    fn cancel_for(&mut self, now: Time, newer: RunId, (run, job): (RunId, Option<usize>), commands: &mut Vec<Command>) {
        let (new, old) = (self.runs[&newer].origin.clone(), self.runs[&run].origin.clone());
        let is_push = new.trigger == Trigger::Push;
        let hold = (!is_push || new.mark_key(None) != old.mark_key(None)).then_some(Hold::Superseded);
        for index in (0..self.runs[&run].jobs.len())
            .filter(|index| job.is_none_or(|job| job == *index) && !(is_push && new.commit == old.commit))
        {
            let failure =
                Failure { hold: hold.clone(), ..Failure::cancelled(format!("cancelled, as run {newer} is newer")) };
            self.with_job(now, JobId { run, index }, commands, |turn| turn.cancel(failure, false));
        }
    }
}
