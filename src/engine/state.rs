//! All that the engine knows, and the questions that its caller asks of that.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::snapshot::RefName;
use crate::base::time::Time;
use crate::engine::dispatch::EventContext;
use crate::engine::ledger::renames;
use crate::engine::scheduler::advance;
use crate::engine::scheduler::agenda::Agenda;
use crate::engine::{
    Awaits, Changes, Command, Event, Job, JobId, Launch, Ledger, LostRuns, Run, RunId, StageStatus, StepRef, StepRun,
    WorkspaceId, dispatch,
};

/// The unfinished runs, and the ledger of what outlives them.
#[derive(Debug)]
pub struct State {
    /// The runs that have not ended.
    pub runs: BTreeMap<RunId, Run>,
    pub ledger: Ledger,
    pub next_run: RunId,
    pub lost_runs: LostRuns,
    pub(super) agenda: Agenda,
}

impl State {
    /// Puts a stored state back together, and works out from its jobs which locks and slots are taken.
    ///
    /// The state starts nothing until it is given an [`Event::Capacity`].
    pub fn new(runs: BTreeMap<RunId, Run>, mut ledger: Ledger, next_run: RunId) -> Self {
        for (id, job) in runs.values().flat_map(Run::jobs_with_ids) {
            if job.holds_lock()
                && let Some(target) = &job.work.target
            {
                ledger.locks.acquire(target.clone(), id);
            }
            for (_, record) in job.attempts() {
                if record.takes_slot() {
                    ledger.slots.occupy(id.run);
                }
            }
        }
        Self { agenda: Agenda::of(&runs), runs, ledger, next_run, lost_runs: LostRuns::default() }
    }

    /// Applies an event, moves everything that can move as a result, and returns the commands to carry out.
    pub fn decide(&mut self, now: Time, event: Event) -> Vec<Command> {
        let mut context = EventContext { now, state: self, commands: Vec::new() };
        dispatch::apply(&mut context, event);
        advance::advance(&mut context);
        #[cfg(test)]
        crate::engine::scheduler::full_walk::assert_finds_nothing(context.state, now);
        renames::carry_out_unblocked(context.state);
        context.commands
    }

    /// Lists the commands that may not have been carried out before a restart.
    pub fn recover(&self) -> Vec<Command> {
        let mut commands = Vec::new();
        for (id, job) in self.jobs() {
            for (at, record) in job.attempts() {
                let launch = Launch::of(id, job, at, &self.runs[&id.run].origin, &self.ledger);
                let attempt = launch.attempt;
                let is_interruptible = launch.step.effects().is_some_and(|effects| effects.is_interruptible);
                // Stopping comes first, so that a script that never started does not start now.
                if record.stopping.is_some() {
                    commands.push(Command::Stop(attempt));
                }
                commands.push(Command::Start(launch.into()));
                if is_interruptible {
                    commands.push(Command::GiveWay(attempt, record.successor.is_some()));
                }
            }
        }
        commands
    }

    /// Lists the workspaces of the stages that are under way.
    pub fn workspaces(&self) -> impl Iterator<Item = WorkspaceId> {
        self.jobs().flat_map(|(id, job)| {
            let open = job.stages.iter().enumerate().filter(|(_, stage)| stage.status == StageStatus::Running);
            open.map(move |(stage, _)| WorkspaceId { job: id, stage })
        })
    }

    /// Returns when the engine next needs an [`Event::Tick`].
    pub fn next_deadline(&self) -> Option<Time> {
        self.agenda.timers().next()
    }

    /// Has the next event look at every job again. Call this after changing the ledger's gate rules, or anything else
    /// in it that a waiting job goes by.
    pub fn note_new_rules(&mut self) {
        self.agenda.wake_all();
    }

    /// Counts the jobs of a run that have yet to end.
    pub fn unfinished_jobs(&self, run: RunId) -> usize {
        if self.runs.contains_key(&run) { self.agenda.run(run).unfinished_jobs() } else { 0 }
    }

    pub fn has_unfinished_promotions(&self) -> bool {
        self.agenda.targets().has_promotions()
    }

    /// Tells whether any step is running, or will go on by itself when a timer ends.
    ///
    /// Waiting for a person, a freeze or a long outage does not count.
    pub fn is_busy(&self) -> bool {
        self.ledger.running() > 0 || self.open_records().any(moves_by_itself)
    }

    /// Lists the jobs of unfinished runs, oldest run first.
    pub fn jobs(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.runs.values().flat_map(Run::jobs_with_ids)
    }

    /// Lists a pipeline's unfinished runs from one ref, oldest first.
    pub fn runs_of<'a>(&'a self, pipeline: &str, git_ref: &RefName) -> impl DoubleEndedIterator<Item = &'a Run> {
        let runs = self.agenda.runs_of(pipeline).map(|id| &self.runs[&id]);
        runs.filter(move |run| run.origin.git_ref == *git_ref)
    }

    /// Returns what has changed since the last call.
    pub fn take_changes(&mut self) -> Changes {
        let mut changes = self.ledger.take_changes();
        for id in &changes.jobs {
            let Some(run) = self.runs.get_mut(&id.run).or(changes.ended.get_mut(&id.run)) else { continue };
            for (position, stage) in run.jobs[id.index].stages.iter_mut().enumerate() {
                for index in stage.steps.take_unsaved() {
                    changes.records.push((*id, StepRef { stage: position, index }));
                }
            }
        }
        changes
    }

    /// Adds to the authors of the changes behind a run's approval `key`, who may not give it themselves. Returns
    /// whether that has changed anything. `are_some_hidden` says that Git's history may not show them all.
    ///
    /// The engine cannot read Git, so an approval that excludes authors lets nothing through until the caller has set
    /// them. This call moves no job. If it returns true, follow it with an [`Event::Tick`], which has the votes counted
    /// again.
    pub fn set_authors(&mut self, run: RunId, key: &str, mut authors: BTreeSet<String>, are_some_hidden: bool) -> bool {
        let Some(approval) = self.runs.get_mut(&run).and_then(|run| run.progress.approvals.get_mut(key)) else {
            return false;
        };
        authors.extend(approval.authors.iter().flatten().cloned());
        if approval.authors.as_ref() == Some(&authors) && approval.has_hidden_authors == are_some_hidden {
            return false;
        }
        approval.authors = Some(authors);
        approval.has_hidden_authors = are_some_hidden;
        self.ledger.changes.runs.insert(run);
        self.agenda.wake_run(run);
        true
    }

    /// Returns a job of an unfinished run. Panics if there is none.
    pub(crate) fn job(&self, id: JobId) -> &Job {
        &self.runs[&id.run].jobs[id.index]
    }

    pub(crate) fn find_jobs(&self, is_wanted: impl Fn(&Job) -> bool) -> Vec<JobId> {
        self.jobs().filter(|(_, job)| is_wanted(job)).map(|(id, _)| id).collect()
    }

    fn open_records(&self) -> impl Iterator<Item = &StepRun> {
        self.jobs().flat_map(|(_, job)| job.open_records()).map(|(_, record)| record)
    }
}

/// Tells whether a step will move with nobody's help, for the cases that the count of taken slots misses: a timer, a
/// short outage, and an attempt that is light or has been told to stop.
fn moves_by_itself(record: &StepRun) -> bool {
    let is_timer = match record.awaits {
        Some(Awaits::Start | Awaits::Time) => true,
        Some(Awaits::Outage) => record.outage.as_ref().is_some_and(|outage| !outage.is_long),
        _ => false,
    };
    is_timer || record.is_attempt() && (record.stopping.is_some() || record.is_light)
}
