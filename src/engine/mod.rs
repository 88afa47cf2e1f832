//! The state machine that runs stages, judges deployments and rolls them back.
//!
//! [`State::decide`] takes an event and returns commands. It reads no clock and touches no disk:
//! its caller stores [`Changes`] before it carries out any command, so a crash at any point loses
//! either all of a decision or none of it.

mod gates;
mod ids;
mod jobs;
mod ledger;
mod releases;
mod rollback;
mod runs;
mod scheduler;
mod steps;
pub mod trigger;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use gates::approvals::{Approval, Vote};
pub use gates::clearance::{ManualFreeze, Wait};
pub use ids::{AttemptId, JobId, WorkspaceId};
pub use jobs::job::{Job, Outcome, Phase, Promotion, Work};
pub use jobs::stage_run::{Role, StageRun, StageStatus};
pub use jobs::version_pins::{Pins, expected_inputs};
pub use ledger::renames::{HoldBasis, PAUSED_BY_BELAY, PipelineTarget, Succession};
pub use ledger::{Hold, Ledger, Mark, MarkKey, Pause, Proof, Release, ReleaseId, ReleaseStatus, TargetState};
pub use releases::change::{Unchanged, have_one_definition};
pub use releases::contents::{Contents, differing, is_of_pipeline};
pub use releases::equivalents::Equivalents;
pub use releases::late_health::LateHealth;
pub use rollback::bars::{Bar, MOST_BARS, file_at};
pub use rollback::gates_between::GateBetween;
pub use rollback::leftovers::left_as_is;
pub use runs::run::{Node, NodeKind, Origin, Proposal, Run, RunId, RunProgress, RunStatus, Trigger};
pub use steps::failure_rules::Choice;
pub use steps::launch::{Launch, Report, StageContext};
pub use steps::stalls::Stall;
pub use steps::step_run::{Awaits, Shape, StepRun, StepStatus};
pub use steps::verification::Verified;

use crate::base::time::Time;
use crate::model::catalog::TargetId;

/// The output under which a restore step says what it could not put back, as a sentence.
pub const LEFT_AS_IS: &str = "left-as-is";

/// The output with which the step that tidies up after a first deployment says that it has put back what was taken over.
pub const PUT_BACK: &str = "put-back";

#[derive(Debug)]
pub struct State {
    /// The runs that have not ended.
    pub runs: BTreeMap<RunId, Run>,
    pub ledger: Ledger,
    pub next_run: RunId,
}

#[derive(Debug)]
pub enum Event {
    Submit(Proposal),
    /// These jobs have not begun, and the repository no longer asks for them.
    Withdraw(Vec<JobId>, String),
    Finished(AttemptId, Report),
    /// An attempt has come to a halt, or goes on again.
    Stalled(AttemptId, Option<Stall>),
    /// With `force`, a rollback under way is stopped too.
    Cancel {
        run: RunId,
        by: String,
        force: bool,
    },
    /// `undone` lists the successful releases after `to`, and `bars` keeps triggers from deploying them again.
    RollBack {
        to: Arc<Release>,
        undone: Vec<Arc<Release>>,
        bars: Vec<Bar>,
        by: String,
    },
    Pause(TargetId, Pause),
    Resume(TargetId),
    Forget(TargetId),
    /// A commit has given a target, or its pipeline, a new name.
    Rename(Box<Succession>),
    /// Deletes a target's objects and then forgets it, for the person named.
    Remove(TargetId, String),
    /// Applies the live release again, because of the drift described.
    Heal(TargetId, String),
    /// A first deployment that had failed has been seen to be healthy.
    BecameHealthy(TargetId, ReleaseId),
    /// Notes fingerprints without deploying them.
    Record(Vec<(MarkKey, Mark)>),
    /// Takes the jobs' targets as deployed already.
    Adopt(Proposal),
    /// Sets how many scripts may run at once. Zero starts no more of any kind.
    Capacity(usize),

    /// A vote on each of the run's approvals with these keys.
    Vote(RunId, Vec<String>, Vote),
    /// What the person named says of a step.
    Intervene(AttemptId, Choice, String),
    /// Values for inputs that steps of a run ask for, and the names of those that keep their defaults.
    Answer(RunId, crate::model::plan::Values, Vec<String>),
    /// Lets one run deploy during freezes, for the reason given.
    OverrideFreeze(RunId, Option<String>),
    /// Takes back what a token has approved in a run.
    Unvote(RunId, String),
    /// Replaces the freezes that people have put on.
    ManualFreezes(Vec<ManualFreeze>),
    /// The state is from a backup, so nobody knows how its unfinished runs went on.
    Restored,
    /// A deadline may have passed, or the rules may have changed.
    Tick,
}

#[derive(Debug)]
pub enum Command {
    /// Runs a step. Given again after a restart, it reattaches and never runs a script twice.
    Start(Box<Launch>),
    Stop(AttemptId),
    /// Asks an attempt to end if it only waits for health, or takes that request back.
    GiveWay(AttemptId, bool),
    /// The attempt's result is recorded, so the runner need not keep it.
    Acknowledge(AttemptId),
    Release(WorkspaceId),
}

/// What has changed since the state was last stored.
#[derive(Debug, Default)]
pub struct Changes {
    pub new_runs: BTreeSet<RunId>,
    pub runs: BTreeSet<RunId>,
    pub jobs: BTreeSet<JobId>,
    /// Runs that have left the state, as they ended.
    pub ended: BTreeMap<RunId, Run>,
    pub targets: BTreeSet<TargetId>,
    pub marks: BTreeSet<MarkKey>,
    pub manual_freezes: bool,
    pub successions: bool,
    /// Targets whose releases have passed to another, each with that other.
    pub renamed: Vec<(TargetId, TargetId)>,
    /// Releases that have just succeeded.
    pub sealed: BTreeSet<ReleaseId>,
    /// Jobs that have begun to wait for something new.
    pub waits: BTreeSet<JobId>,
    pub releases: BTreeMap<ReleaseId, Arc<Release>>,
    pub verdicts: Vec<crate::model::analysis::Verdict>,
    pub job_events: Vec<(JobId, JobEvent)>,
}

/// A moment in a job that someone may want to hear of. Stages are named by their positions.
#[derive(Debug)]
pub enum JobEvent {
    StageStarted(usize),
    StageEnded(usize, StageStatus),
    StepFailed(usize, usize),
    Ended,
    /// Nothing is known of one of its attempts.
    Silent,
    /// It has been waiting for a while for something that is out of reach.
    LongOutage,
    Mail(Mail),
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Mail {
    pub to: Vec<String>,
    pub cc: Vec<String>,
    pub subject: String,
    pub body: String,
}

impl State {
    /// Puts a stored state back together. It starts nothing until it is given a capacity.
    pub fn new(runs: BTreeMap<RunId, Run>, mut ledger: Ledger, next_run: RunId) -> Self {
        for (id, job) in runs.values().flat_map(Run::jobs_with_ids) {
            ledger.locks.extend(job.work.target.clone().filter(|_| job.holds_lock()).map(|target| (target, id)));
            ledger.running += job.attempts().filter(|(.., record)| record.takes_slot()).count();
        }
        Self { runs, ledger, next_run }
    }

    pub fn decide(&mut self, now: Time, event: Event) -> Vec<Command> {
        let mut commands = Vec::new();
        let out = &mut commands;
        match event {
            Event::Submit(proposal) => self.submit(now, proposal, out),
            Event::Withdraw(jobs, reason) => self.withdraw(now, &jobs, &reason, out),
            Event::Finished(attempt, report) => {
                if let Report::GaveWay(_) = report {
                    self.prepare_successor(attempt);
                }
                self.with_job(now, attempt.workspace.job, out, |turn| turn.record(attempt, report));
                out.push(Command::Acknowledge(attempt));
            }
            Event::Cancel { run, by, force } => self.cancel(now, run, &by, force, out),
            Event::RollBack { to, undone, bars, by } => {
                self.ledger.add_bars(&to.target, bars);
                self.roll_back(now, &to, &undone, by, out);
            }
            Event::Pause(target, pause) => self.pause(now, &target, pause, out),
            Event::Stalled(attempt, stall) => {
                self.with_job(now, attempt.workspace.job, out, |turn| turn.stall(attempt, stall))
            }
            Event::Resume(target) => {
                self.ledger.resume(&target);
                self.ledger.lock_holder(&target).into_iter().for_each(|holder| self.give_up_silent(now, holder, out));
            }
            Event::Forget(target) => self.ledger.forget(&target),
            Event::Rename(succession) => self.rename(now, *succession, out),
            Event::Remove(target, by) => {
                let state = self.ledger.targets.get(&target).cloned().unwrap_or_default();
                if let Some(last) = state.unconfirmed_release.or(state.good) {
                    self.start_upkeep(now, Trigger::Remove, &Release { target, ..Release::clone(&last) }, by, None);
                }
            }
            Event::Heal(target, drift) => {
                self.ledger
                    .good(&target)
                    .cloned()
                    .inspect(|good| self.start_upkeep(now, Trigger::Heal, good, String::new(), Some(drift)));
            }
            Event::BecameHealthy(target, release) => self.ledger.accept_late_health(now, &target, release),
            Event::Record(marks) => marks.into_iter().for_each(|(key, mark)| self.ledger.set_mark(key, mark)),
            Event::Adopt(proposal) => self.adopt(now, proposal, out),
            Event::Capacity(capacity) => self.ledger.capacity = capacity,
            Event::Restored => self.drop_all_runs(now, out),
            Event::Vote(run, keys, vote) => self.with_run(run, |run| {
                run.approvals
                    .iter_mut()
                    .filter(|(key, _)| keys.contains(key))
                    .for_each(|(_, approval)| approval.votes.push(vote.clone()));
            }),
            Event::Intervene(AttemptId { workspace, step }, choice, by) => {
                self.with_job(now, workspace.job, out, |turn| {
                    turn.intervene(workspace.stage, step, choice, &by).unwrap_or_else(|failure| turn.fail(failure));
                })
            }
            Event::Answer(run, values, defaulted) => {
                self.with_run(run, |run| {
                    run.answers.extend(values.clone());
                    run.defaulted.extend(defaulted.clone());
                });
                for index in 0..self.runs.get(&run).map_or(0, |run| run.jobs.len()) {
                    self.with_job(now, JobId { run, index }, out, |turn| turn.take_answers());
                }
            }
            Event::OverrideFreeze(run, reason) => self.with_run(run, |run| run.freeze_override = reason),
            Event::Unvote(run, name) => self.with_run(run, |run| {
                run.approvals
                    .values_mut()
                    .for_each(|approval| approval.votes.retain(|vote| vote.by != name || !vote.approves));
            }),
            Event::ManualFreezes(manual_freezes) => {
                (self.ledger.manual_freezes, self.ledger.changes.manual_freezes) = (manual_freezes, true)
            }
            Event::Tick => {
                let attempts = self.jobs().flat_map(|(id, job)| job.attempts().map(move |attempt| (id, attempt)));
                let overdue = attempts.filter(|(_, (.., record))| record.due().is_some_and(|due| due <= now));
                for (id, position, index) in
                    Vec::from_iter(overdue.map(|(id, (position, index, _))| (id, position, index)))
                {
                    self.with_job(now, id, out, |turn| turn.stop(position, index, steps::step_run::Stop::Timeout));
                }
            }
        }
        self.advance(now, out);
        self.pass_on_to_successors();
        commands
    }

    /// Lists the commands that may not have been carried out before a restart.
    pub fn recover(&self) -> Vec<Command> {
        let mut commands = Vec::new();
        for run in self.runs.values() {
            for (id, job) in run.jobs_with_ids() {
                for (position, index, record) in job.attempts() {
                    let launch = Launch::of(id, job, (position, index), &run.origin, &self.ledger);
                    // Stopping comes first, so that a script that never started does not start now.
                    commands.extend(record.stopping.as_ref().map(|_| Command::Stop(launch.attempt)));
                    let give_way = Command::GiveWay(launch.attempt, record.successor.is_some());
                    let is_interruptible = launch.step.effects().is_some_and(|effects| effects.is_interruptible);
                    commands.push(Command::Start(launch.into()));
                    if is_interruptible {
                        commands.push(give_way);
                    }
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

    pub fn next_deadline(&self) -> Option<Time> {
        let waits = self.jobs().filter_map(|(_, job)| job.waiting.as_ref()?.until());
        self.jobs().flat_map(|(_, job)| job.records()).filter_map(|(.., record)| record.due()).chain(waits).min()
    }

    /// Tells whether anything will move with no more than time, and no person, freeze or long outage is waited for.
    pub fn is_busy(&self) -> bool {
        let is_timer = |record: &StepRun| match record.awaits {
            Some(Awaits::Start | Awaits::Time) => true,
            Some(Awaits::Outage) => record.outage.as_ref().is_some_and(|outage| !outage.is_long),
            _ => false,
        };
        self.ledger.running > 0
            || self.jobs().flat_map(|(_, job)| job.records()).any(|(.., record)| {
                is_timer(record) || record.is_attempt() && (record.stopping.is_some() || record.is_light)
            })
    }

    /// Lists the jobs of unfinished runs, oldest run first.
    pub fn jobs(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.runs.values().flat_map(Run::jobs_with_ids)
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.ledger.changes)
    }

    fn with_run(&mut self, id: RunId, change: impl FnOnce(&mut RunProgress)) {
        if let Some(run) = self.runs.get_mut(&id) {
            change(&mut run.progress);
            self.ledger.changes.runs.insert(id);
        }
    }

    fn with_job(
        &mut self,
        now: Time,
        id: JobId,
        commands: &mut Vec<Command>,
        act: impl FnOnce(&mut jobs::stages::JobContext),
    ) {
        if let Some(run) = self.runs.get_mut(&id.run).filter(|run| id.index < run.jobs.len()) {
            act(&mut run.turn(id.index, now, &mut self.ledger, commands));
        }
    }
}
