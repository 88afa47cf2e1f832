//! What goes into the engine, and what it asks its caller to do.

use std::sync::Arc;

use crate::engine::{
    AttemptId, Bar, Choice, Conclusion, JobId, Launch, ManualFreeze, Mark, MarkKey, Pause, Proposal, Release,
    ReleaseId, Report, RunId, Stall, Succession, Vote, WorkspaceId,
};
use crate::model::catalog::TargetId;
use crate::model::plan::InputValues;

/// Something that has happened, or that someone asks for.
#[derive(Debug)]
pub enum Event {
    Submit(Proposal),
    /// These jobs have not begun, and the repository no longer asks for them.
    Withdraw(Vec<JobId>, String),
    Finished(AttemptId, Report),
    /// An attempt has stalled, or goes on again.
    Stalled(AttemptId, Option<Stall>),
    /// With `force`, a rollback under way is stopped too.
    Cancel {
        run: RunId,
        by: String,
        force: bool,
    },
    /// `undone` lists the successful releases after `to`, and `bars` keeps triggers from deploying them again.
    /// `has_drifted` tells whether the target is known to differ from its live release.
    RollBack {
        to: Arc<Release>,
        undone: Vec<Arc<Release>>,
        bars: Vec<Bar>,
        has_drifted: bool,
        by: String,
    },
    Pause(TargetId, Pause),
    Resume(TargetId),
    /// Drops a target's state and marks, and leaves whatever runs on it alone.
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
    /// Takes back what was recorded, so that it is deployed after all.
    Unrecord(Vec<MarkKey>),
    /// Supposes that the jobs have succeeded, for a forecast.
    Assume(Proposal),
    /// belay has found out what runs on a target, or that it cannot tell.
    Conclude(TargetId, Conclusion),
    /// Sets how many scripts may run at once. Zero starts no more of any kind.
    Capacity(usize),

    /// A vote on each of the run's approvals with these keys.
    Vote(RunId, Vec<String>, Vote),
    /// What the person named says of a step.
    Intervene(AttemptId, Choice, String),
    /// Values for inputs that steps of a run ask for, and the names of those that keep their defaults.
    Answer(RunId, InputValues, Vec<String>),
    /// Lets one run deploy during freezes, for the reason given.
    OverrideFreeze(RunId, Option<String>),
    /// Takes back what a token has approved in a run.
    Unvote(RunId, String),
    /// Replaces the freezes that people have put on.
    ManualFreezes(Vec<ManualFreeze>),
    /// The state is from a backup, so nobody knows how its unfinished runs went on.
    Restored,
    /// The state is from the record, which knows that its unfinished jobs had begun, and not how far they got.
    Rebuilt,
    /// A deadline may have passed, or [`State::note_new_rules`](crate::engine::State::note_new_rules) has been called.
    Tick,
}

/// An effect for the caller to carry out, once it has stored the [`Changes`].
#[derive(Debug)]
pub enum Command {
    /// Runs a step. Given again after a restart, it reattaches and never runs a script twice.
    Start(Box<Launch>),
    Stop(AttemptId),
    /// Asks an attempt to end if it only waits for health, or takes that request back.
    GiveWay(AttemptId, bool),
    /// The attempt's result is recorded, so the runner need not keep it.
    Acknowledge(AttemptId),
    /// The stage has ended, so the runner may give up its workspace. This has nothing to do with a [`Release`].
    Release(WorkspaceId),
}
