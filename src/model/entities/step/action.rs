//! What a step does: either it steers its run, or a runner executes it.

use crate::base::expr::Template;
use crate::model::entities::{ApprovalStep, Email, Pace, Poll, Queue, Script, Step};
use crate::model::step_kind::AnyStepKind;

/// The engine carries out every variant itself, except [`Action::Execute`] and a poll's script.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Approval(ApprovalStep),
    Poll(Box<Poll>),
    Policy(PolicyStep),
    Email(Box<Email>),
    Wait(Template),
    Barrier(String),
    Queue(Queue),
    Group(Group),
    /// A step of one of the kinds under `steps/`.
    Execute(AnyStepKind),
}

/// The steps of a `group` or a `parallel`. Their `after` says which of them run side by side.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub steps: Vec<Step>,
    pub pace: Pace,
}

/// A step that asks policy sets whether the run may go on.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyStep {
    pub sets: Vec<String>,
    /// JSON to judge in place of the deployment.
    pub payload: Option<Template>,
}

impl Action {
    /// Names the kind for users and policies.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Approval(_) | Self::Poll(_) => "approval",
            Self::Policy(_) => "policy",
            Self::Email(_) => "email",
            Self::Wait(_) => "wait",
            Self::Barrier(_) => "barrier",
            Self::Queue(_) => "queue",
            Self::Group(_) => "group",
            Self::Execute(kind) => kind.tag(),
        }
    }

    /// Tells whether the step only decides if the work may go on. Such a step changes nothing, takes no
    /// lock, and is no part of a fingerprint.
    pub fn is_check(&self) -> bool {
        match self {
            Self::Approval(_) | Self::Poll(_) | Self::Policy(_) | Self::Barrier(_) | Self::Queue(_) => true,
            Self::Group(group) => group.steps.iter().all(|step| step.action.is_check()),
            Self::Email(_) | Self::Wait(_) | Self::Execute(_) => false,
        }
    }

    /// Tells whether the step stands for someone's permission.
    pub fn is_veto(&self) -> bool {
        matches!(self, Self::Approval(_) | Self::Poll(_) | Self::Policy(_))
    }

    pub fn script(&self) -> Option<&Script> {
        match self {
            Self::Execute(kind) => kind.script(),
            Self::Poll(poll) => Some(&poll.script),
            _ => None,
        }
    }
}
