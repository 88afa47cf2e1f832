//! One try at a step. The records of a stage make a tree, with its groups and loops as the branches.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::engine::jobs::failure::Failure;
use crate::engine::scheduler::successor::Successor;
use crate::engine::steps::outages::Outage;
use crate::engine::{LateHealth, Stall};
use crate::model::entities::iterations::Iterations;
use crate::model::entities::{Action, Step};
use crate::model::step_kind::Occupancy;

/// The record of one try at a step, a group or a loop.
#[derive(Clone, Debug, Default)]
pub struct StepRun {
    /// The step's place in its stage, then in each group. So `[2, 0]` is the first step of the group that is third.
    pub path: Vec<usize>,
    /// The index of the record of the group or loop around it.
    pub parent: Option<usize>,
    pub shape: Shape,
    /// For a loop, all of its iterations.
    pub iterations: Option<Box<Iterations>>,
    /// For one iteration of a loop, which one it is.
    pub iteration: Option<usize>,
    /// What its loop's `node-name` gives.
    pub label: Option<String>,
    pub status: StepStatus,
    /// Whether something that it waited for has failed.
    pub follows_failure: bool,
    /// Whether it takes the place of an earlier try, whose `if` has held.
    pub is_repeat: bool,
    /// How many retries and unanswered questions of each `on-failure` rule it has used, by the rule's key.
    pub spent: BTreeMap<String, u32>,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    /// When its attempt, or its wait, is up.
    pub deadline: Option<Time>,
    /// When a custom approval stops asking, or when a timeout cuts a `wait` step short.
    pub gives_up: Option<Time>,
    /// Whether an attempt at it may have changed anything.
    pub has_acted: bool,
    /// Whether it costs the daemon's machine little, as a `verify` step or a delegate's does, and so takes no slot.
    pub is_light: bool,
    /// The tags of the delegate that its attempt is for.
    pub delegate: Vec<String>,
    pub stall: Option<Stall>,
    pub awaits: Option<Awaits>,
    /// Why it has been told to stop. An attempt keeps running until it reports.
    pub stopping: Option<Stop>,
    /// Why it has failed. It is also set while a person is asked what comes of that.
    pub failure: Option<Box<Failure>>,
    /// The newer work that its attempt has been asked to give way to.
    pub successor: Option<Successor>,
    /// What has kept its earlier tries from getting through.
    pub outage: Option<Box<Outage>>,
    /// Set if it has failed only on health.
    pub late_health: Option<LateHealth>,
    /// Why its verification could not tell.
    pub inconclusive_detail: Option<String>,
    pub message: Option<String>,
}

/// What kind of thing a record is of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shape {
    #[default]
    Step,
    /// What follows it does not wait for it, and it takes no slot.
    Background,
    Group,
    Loop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StepStatus {
    #[default]
    Pending,
    Waiting,
    Running,
    Succeeded,
    Skipped,
    Failed,
    /// It failed, and an `on-failure` rule said to go on.
    Ignored,
    /// A later try has taken its place.
    Retried,
    Cancelled,
}

/// What a step that is waiting waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Awaits {
    Approval,
    /// That a person agrees to what a declarative step would delete.
    Confirmation,
    Inputs(BTreeSet<String>),
    /// That a person says what comes of its failure.
    Intervention,
    /// Its deadline, at which it starts.
    Start,
    /// Its deadline, at which it tries again to reach what it could not.
    Outage,
    /// Its deadline, at which it is done.
    Time,
    Barrier(String),
    /// Its place at the head of the queue named.
    Queue(String),
}

/// Why a step has been told to stop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Timeout,
    /// Something beside it has failed, or its job is ending.
    Dropped,
    /// It is in the background, and its stage is over.
    Done,
    /// The person named says that it has failed.
    Marked(String),
}

/// Follows a record's `path` from the steps of its stage.
pub(crate) fn step_at<'a>(steps: &'a [Step], path: &[usize]) -> &'a Step {
    path[1..].iter().fold(&steps[path[0]], |group, place| &group.inner()[*place])
}

impl StepRun {
    /// Makes a pending record. A step that repeats gets a loop's record, and then one with an `iteration` for each time
    /// round.
    pub(crate) fn new(step: &Step, path: Vec<usize>, parent: Option<usize>, iteration: Option<usize>) -> Self {
        let shape = match &step.action {
            _ if step.strategy.is_some() && iteration.is_none() => Shape::Loop,
            Action::Group(_) => Shape::Group,
            Action::Execute(kind) if kind.effects().occupancy == Occupancy::Background => Shape::Background,
            _ => Shape::Step,
        };
        Self { path, parent, shape, iteration, ..Self::default() }
    }

    /// Tells whether it is a group or a loop.
    pub fn is_frame(&self) -> bool {
        matches!(self.shape, Shape::Group | Shape::Loop)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.status, StepStatus::Pending | StepStatus::Waiting | StepStatus::Running)
    }

    /// Tells whether a runner has it, and has yet to report.
    pub fn is_attempt(&self) -> bool {
        self.status == StepStatus::Running && !self.is_frame()
    }

    pub fn takes_slot(&self) -> bool {
        self.is_attempt() && self.shape == Shape::Step && !self.is_light
    }

    /// Tells whether the steps after it may go ahead. They may once it has ended, however it did. They wait for a
    /// background step only until that has first started.
    pub fn lets_go_on(&self) -> bool {
        !self.is_open() || self.shape == Shape::Background && (self.status == StepStatus::Running || self.is_repeat)
    }

    /// Returns when the engine must look at it again, whatever else happens.
    pub fn due(&self) -> Option<Time> {
        let is_timed = self.is_attempt() && self.stopping.is_none() && self.stall != Some(Stall::NoRoom);
        if self.status == StepStatus::Waiting || is_timed { self.deadline } else { None }
    }

    /// Returns the outage that it is waiting out, between two tries.
    pub(crate) fn awaited_outage(&self) -> Option<&Outage> {
        if self.is_open() && !self.is_attempt() { self.outage.as_deref() } else { None }
    }

    pub(crate) fn wait(&mut self, awaits: Awaits, deadline: Option<Time>) {
        self.status = StepStatus::Waiting;
        self.awaits = Some(awaits);
        self.deadline = deadline;
    }

    pub(crate) fn end(&mut self, status: StepStatus, now: Time) {
        self.status = status;
        self.ended = self.started.and(Some(now));
        self.awaits = None;
    }

    /// Returns a fresh record that takes this one's place in the tree.
    pub(crate) fn next_try(&self) -> Self {
        Self {
            path: self.path.clone(),
            parent: self.parent,
            shape: self.shape,
            iteration: self.iteration,
            label: self.label.clone(),
            follows_failure: self.follows_failure,
            spent: self.spent.clone(),
            is_repeat: self.started.is_some(),
            ..Self::default()
        }
    }
}
