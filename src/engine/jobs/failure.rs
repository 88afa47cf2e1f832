//! Why a step or a job cannot go on.

use crate::base::time::Period;
use crate::engine::{Hold, Outcome};
use crate::model::entities::{Decision, FailureKind};

/// A failure, or a cancel, on its way from a step through the `on-failure` rules to the end of its job.
#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// How the job ends, unless a rollback says more.
    pub outcome: Outcome,
    /// The hold that the job's fingerprint gets. With `None`, a trigger may propose the same work again.
    pub hold: Option<Hold>,
    /// What the rules have made of it, once they have.
    pub decision: Option<Decision>,
    pub group_retry: Option<Box<GroupRetry>>,
    /// Whether it is a verification that is inconclusive, and no rule has been applied to it yet.
    pub is_inconclusive: bool,
    /// Whether newer work is about to deploy over what the job has done, so that nothing needs undoing.
    pub is_taken_over: bool,
    /// Whether it is the stage's failure rather than a step's, so that no rule can retry or ignore the step that met
    /// it.
    pub is_of_stage: bool,
}

/// Has a group run again once it has ended with this failure.
#[derive(Clone, Debug)]
pub struct GroupRetry {
    /// The index of the group's record in its stage.
    pub group: usize,
    /// The key of the rule whose retries this counts towards.
    pub rule: String,
    pub pause: Period,
}

impl Failure {
    /// Returns a fault of a kind that `on-failure` rules can name. It fails the job and holds its fingerprint.
    pub fn of(kind: FailureKind, message: String) -> Self {
        Self {
            kind,
            message,
            outcome: Outcome::Failed,
            hold: Some(Hold::Failed),
            decision: None,
            group_retry: None,
            is_inconclusive: false,
            is_taken_over: false,
            is_of_stage: false,
        }
    }

    /// Returns a fault of no particular kind.
    pub fn new(message: String) -> Self {
        Self::of(FailureKind::Unknown, message)
    }

    pub fn cancelled(message: String) -> Self {
        Self { kind: FailureKind::All, outcome: Outcome::Cancelled, hold: Some(Hold::Cancelled), ..Self::new(message) }
    }

    /// For work that has done nothing wrong itself, and is not to go on.
    pub fn ending_as(outcome: Outcome, message: String, hold: Option<Hold>) -> Self {
        Self { outcome, hold, ..Self::new(message) }
    }

    pub fn paused() -> Self {
        Self::ending_as(Outcome::Blocked, "the target was paused".to_owned(), None)
    }

    /// For an approval that was refused, or did not come in time.
    pub fn rejected(kind: FailureKind, message: String) -> Self {
        Self { hold: Some(Hold::Rejected), ..Self::of(kind, message) }
    }

    /// Keeps the rules of the step at hand from applying to it.
    pub fn of_stage(self) -> Self {
        Self { is_of_stage: true, ..self }
    }
}
