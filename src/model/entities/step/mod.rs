//! Steps: the things that a stage does.

pub(super) mod action;
pub(super) mod approval;
pub(super) mod builtin;
pub(super) mod container;
pub(super) mod email;
pub(super) mod failure;
pub(super) mod http;
pub mod iterations;
pub(super) mod plugin;
pub(super) mod poll;
pub(super) mod script;
pub(super) mod steps;
pub(super) mod strategy;
pub(super) mod waits;

use std::collections::BTreeMap;

use super::{Action, FailureRule, Strategy, Variables};
use crate::base::diagnostic::Location;
use crate::base::expr::{Condition, Datum, Template};
use crate::base::time::Period;
use crate::model::step_kind::{AnyStepKind, Deploys, Effects, Undo, Upkeep};
use action::Group;

/// One step of a stage: its action, and the keys that every kind of step has.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub id: String,
    pub name: String,
    pub at: Location,
    pub condition: Option<Condition>,
    pub timeout: Option<Period>,
    pub on_failure: Vec<FailureRule>,
    pub env: Variables,
    /// The tags of the delegate that runs the step. Empty if the stage decides.
    pub delegate: Vec<Template>,
    /// The indexes of the earlier steps that this step waits for. `None` means the previous step.
    pub after: Option<Vec<usize>>,
    pub strategy: Option<Box<Strategy>>,
    pub action: Action,
    pub frame: Frame,
}

/// What the groups and loops around a step give it.
///
/// A step in a spec has an empty frame. The engine fills one in when it takes the step out to run it.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// The groups' ids, outermost first, each with its iteration.
    pub groups: Vec<String>,
    pub variables: Variables,
    pub matrix: BTreeMap<String, Datum>,
    pub strategy: Option<Datum>,
    /// The step's own iteration, if the step has a loop.
    pub iteration: Option<usize>,
    pub follows_failure: bool,
    /// For a health source's script, what its expressions read as `verify`.
    pub verify: Option<Datum>,
}

/// A frame is no part of what a step means, so all frames are equal.
impl PartialEq for Frame {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Joins the ids of groups and a step. No id can hold it.
pub const WITHIN: char = '\t';

impl Step {
    pub fn new(id: &str, name: &str, at: &Location, action: Action) -> Self {
        Self {
            id: id.to_owned(),
            name: name.to_owned(),
            at: at.clone(),
            condition: None,
            timeout: None,
            on_failure: Vec::new(),
            env: Variables::new(),
            delegate: Vec::new(),
            after: None,
            strategy: None,
            action,
            frame: Frame::default(),
        }
    }

    /// Lists the texts that are evaluated when the step itself starts.
    pub fn templates(&self) -> Vec<&Template> {
        let own: Vec<&Template> = match &self.action {
            Action::Execute(kind) => kind.templates(),
            Action::Poll(poll) => poll.script.templates(),
            Action::Approval(approval) => approval.message.iter().collect(),
            Action::Policy(policy) => policy.payload.iter().collect(),
            Action::Email(email) => email.templates(),
            Action::Wait(duration) => vec![duration],
            Action::Queue(queue) => vec![&queue.key],
            Action::Barrier(_) | Action::Group(_) => Vec::new(),
        };
        self.env.values().chain(&self.delegate).chain(own).collect()
    }

    /// Lists the texts that are evaluated against the step's result, such as an assertion about a response.
    pub fn result_templates(&self) -> Vec<&Template> {
        match &self.action {
            Action::Execute(kind) => kind.result_templates(),
            Action::Poll(poll) => poll.reject.iter().chain([&poll.approve]).map(Condition::template).collect(),
            _ => Vec::new(),
        }
    }

    /// Returns the inputs of a step that a runner executes. A step that only steers its run has none.
    pub fn kind(&self) -> Option<&AnyStepKind> {
        if let Action::Execute(kind) = &self.action { Some(kind) } else { None }
    }

    /// Returns what the step's kind declares. A step that only steers its run has no effects.
    pub fn effects(&self) -> Option<Effects> {
        self.kind().map(|kind| kind.effects())
    }

    pub fn deploys(&self) -> Deploys {
        self.effects().map_or(Deploys::Nothing, |effects| effects.deploys)
    }

    /// Returns the stages that restore, prune and remove what a declarative step applies.
    pub fn upkeep(&self) -> Option<&'static Upkeep> {
        match self.effects()?.undo {
            Undo::Restore(upkeep) => Some(upkeep),
            Undo::Replay | Undo::Nothing => None,
        }
    }

    /// Tells whether the step works from manifests, and keeps a record of what it applied. See [`Undo::Restore`].
    pub fn is_declarative(&self) -> bool {
        self.upkeep().is_some()
    }

    /// Tells whether the step makes changes that its kind can restore.
    pub fn is_restorable(&self) -> bool {
        self.is_declarative() && self.may_change_things()
    }

    /// Lists the files and folders of the repository that the step names.
    pub fn files(&self) -> Vec<&Template> {
        self.kind().map(|kind| kind.files()).unwrap_or_default()
    }

    /// Returns the steps in a group. Any other step has none.
    pub fn inner(&self) -> &[Self] {
        if let Action::Group(group) = &self.action { &group.steps } else { &[] }
    }

    /// Gives a delegate to the step, or to the steps in a group. A step that has its own delegate keeps it.
    fn inherit_delegate(&mut self, tags: &[Template]) {
        if let Action::Group(group) = &mut self.action {
            for step in &mut group.steps {
                step.inherit_delegate(tags);
            }
        } else if self.delegate.is_empty() {
            self.delegate = tags.to_vec();
        }
    }

    pub fn is_safe_to_repeat(&self) -> bool {
        self.effects().is_some_and(|effects| effects.is_repeatable)
    }

    pub fn may_change_things(&self) -> bool {
        match self.effects() {
            Some(effects) => effects.changes_target,
            None => self.inner().iter().any(Self::may_change_things),
        }
    }

    /// Tells whether the step waits for its environment's approvals and freezes.
    pub fn is_gated(&self, is_in_release: bool) -> bool {
        match &self.action {
            Action::Execute(kind) => kind.effects().is_gated(is_in_release),
            Action::Email(_) => is_in_release,
            Action::Group(group) => group.steps.iter().any(|step| step.is_gated(is_in_release)),
            Action::Poll(_)
            | Action::Approval(_)
            | Action::Policy(_)
            | Action::Barrier(_)
            | Action::Wait(_)
            | Action::Queue(_) => false,
        }
    }

    /// Tells whether the step, or a step in it, is asked again when its stage runs again for a rollback.
    ///
    /// A policy without a payload is not: it judges only the release, which has passed once.
    pub fn is_asked_again(&self) -> bool {
        match &self.action {
            Action::Policy(policy) => policy.payload.is_some(),
            action => action.is_veto() || self.inner().iter().any(Self::is_asked_again),
        }
    }

    /// Returns the text of a script that is part of the deployment.
    pub fn script(&self) -> Option<&str> {
        Some(self.kind()?.script()?.script.source())
    }

    /// Tells whether the step runs a script, which may read any file of the commit.
    pub fn reads_anything(&self) -> bool {
        self.kind().is_some_and(|kind| kind.script().is_some() || !kind.helper_scripts().is_empty())
    }

    /// Names the step among its stage's outputs: the ids of its groups and its own, joined by [`WITHIN`].
    ///
    /// With `with_iteration`, iteration 2 of the step `test` is `test_2`.
    pub fn key(&self, with_iteration: bool) -> String {
        let mut key = String::new();
        for group in &self.frame.groups {
            key.push_str(group);
            key.push(WITHIN);
        }
        key.push_str(&self.id);
        if with_iteration && let Some(iteration) = self.frame.iteration {
            key.push_str(&format!("_{iteration}"));
        }
        key
    }

    /// Returns the frame of the steps in this group.
    pub fn inner_frame(&self) -> Frame {
        let mut frame = Frame { iteration: None, ..self.frame.clone() };
        frame.groups = self.key(true).split(WITHIN).map(str::to_owned).collect();
        frame.variables.extend(self.env.clone());
        frame
    }

    /// Copies the step into a frame. A group is copied without its steps.
    pub fn framed(&self, frame: Frame) -> Self {
        let action = match &self.action {
            Action::Group(group) => Action::Group(Group { steps: Vec::new(), pace: group.pace }),
            other => other.clone(),
        };
        Self {
            condition: self.condition.clone(),
            timeout: self.timeout,
            on_failure: self.on_failure.clone(),
            env: self.env.clone(),
            delegate: self.delegate.clone(),
            strategy: self.strategy.clone(),
            frame,
            ..Self::new(&self.id, &self.name, &self.at, action)
        }
    }
}

/// Lists steps at every depth, each group before the steps in it.
pub fn all_of(steps: &[Step]) -> impl Iterator<Item = &Step> {
    let mut open_lists = vec![steps.iter()];
    std::iter::from_fn(move || {
        loop {
            let Some(step) = open_lists.last_mut()?.next() else {
                open_lists.pop();
                continue;
            };
            if !step.inner().is_empty() {
                open_lists.push(step.inner().iter());
            }
            return Some(step);
        }
    })
}

/// Lists the indexes of the steps that the step at `index` waits for.
pub fn awaited_by(steps: &[Step], index: usize) -> Vec<usize> {
    match &steps[index].after {
        Some(after) => after.clone(),
        None => previous_step(index),
    }
}

/// Lists what the step at `index` waits for by default: the previous step, if there is one.
fn previous_step(index: usize) -> Vec<usize> {
    if index == 0 { Vec::new() } else { vec![index - 1] }
}
