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

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub id: String,
    pub name: String,
    /// Keys named `@` are left out of fingerprints.
    pub at: Location,
    pub condition: Option<Condition>,
    pub timeout: Option<Period>,
    pub on_failure: Vec<FailureRule>,
    pub env: Variables,
    /// The tags of the delegate that runs it, if it has its own.
    pub delegate: Vec<Template>,
    /// The places of the earlier steps that it waits for. `None` is the one before it.
    pub after: Option<Vec<usize>>,
    pub strategy: Option<Box<Strategy>>,
    pub action: Action,
    pub frame: Frame,
}

/// What the groups and loops around a step give it. Only a step that is taken out of them has this.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// The groups' ids, outermost first, each with its iteration.
    pub groups: Vec<String>,
    pub variables: Variables,
    pub matrix: BTreeMap<String, Datum>,
    pub strategy: Option<Datum>,
    /// Its own iteration, if it is repeated.
    pub iteration: Option<usize>,
    pub follows_failure: bool,
    /// For a health source's script, what its expressions read as `verify`.
    pub verify: Option<Datum>,
}

impl PartialEq for Frame {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Joins the ids of groups and a step. No id can hold it.
pub const WITHIN: char = '\t';

impl Step {
    pub fn new(id: &str, name: &str, at: &Location, action: Action) -> Self {
        let (id, name, at) = (id.to_owned(), name.to_owned(), at.clone());
        let (on_failure, env, delegate, frame) = Default::default();
        Self {
            id,
            name,
            at,
            condition: None,
            timeout: None,
            on_failure,
            env,
            delegate,
            after: None,
            strategy: None,
            action,
            frame,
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

    /// Lists the texts that read what the step has found out.
    pub fn verdicts(&self) -> Vec<&Template> {
        match &self.action {
            Action::Execute(kind) => kind.result_templates(),
            Action::Poll(poll) => poll.reject.iter().chain([&poll.approve]).map(Condition::template).collect(),
            _ => Vec::new(),
        }
    }

    /// Returns the step's own inputs, unless it only steers its run.
    pub fn kind(&self) -> Option<&AnyStepKind> {
        if let Action::Execute(kind) = &self.action { Some(kind) } else { None }
    }

    /// Returns what its kind declares, unless it only steers its run.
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

    /// Tells whether its kind works from manifests, and keeps a record of what it applied. See [`Undo::Restore`].
    pub fn is_declarative(&self) -> bool {
        self.upkeep().is_some()
    }

    /// Tells whether it makes changes that its kind can restore.
    pub fn is_restorable(&self) -> bool {
        self.is_declarative() && self.may_change_things()
    }

    /// Lists the files and folders of the repository that it names.
    pub fn files(&self) -> Vec<&Template> {
        self.kind().map(|kind| kind.files()).unwrap_or_default()
    }

    pub fn inner(&self) -> &[Self] {
        if let Action::Group(group) = &self.action { &group.steps } else { &[] }
    }

    /// Gives it, and the steps in it, a delegate, unless they have their own.
    pub(super) fn hand_to(&mut self, tags: &[Template]) {
        match &mut self.action {
            Action::Group(group) => group.steps.iter_mut().for_each(|step| step.hand_to(tags)),
            _ if self.delegate.is_empty() => self.delegate = tags.to_vec(),
            _ => {}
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

    /// Tells whether it waits for its environment's approvals and freezes.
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

    /// Tells whether it, or a step in it, is asked again when its stage runs again for a rollback.
    /// A policy without a payload judges only the release, which has passed once.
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

    /// Tells whether it runs a script that may read any file of the commit.
    pub fn reads_anything(&self) -> bool {
        self.kind().is_some_and(|kind| kind.script().is_some() || !kind.helper_scripts().is_empty())
    }

    /// Names it among its stage's outputs. The iteration counts only if it is `exact`.
    pub fn key(&self, exact: bool) -> String {
        let own =
            self.frame.iteration.filter(|_| exact).map_or_else(|| self.id.clone(), |n| format!("{}_{n}", self.id));
        self.frame.groups.iter().flat_map(|group| [group.clone(), WITHIN.into()]).chain([own]).collect()
    }

    /// Returns the frame of the steps in this group.
    pub fn inner_frame(&self) -> Frame {
        let mut frame = Frame { iteration: None, ..self.frame.clone() };
        frame.groups = self.key(true).split(WITHIN).map(str::to_owned).collect();
        frame.variables.extend(self.env.clone());
        frame
    }

    /// Copies it into a frame, without the steps that are in it.
    pub fn framed(&self, frame: Frame) -> Self {
        let action = match &self.action {
            Action::Group(group) => Action::Group(Group { steps: Vec::new(), pace: group.pace }),
            other => other.clone(),
        };
        let Self { id, name, at, condition, timeout, on_failure, env, strategy, .. } = self;
        let (condition, on_failure, env, strategy) =
            (condition.clone(), on_failure.clone(), env.clone(), strategy.clone());
        Self {
            condition,
            timeout: *timeout,
            on_failure,
            env,
            delegate: self.delegate.clone(),
            strategy,
            frame,
            ..Self::new(id, name, at, action)
        }
    }
}

/// Lists steps at every depth, each group before what is in it.
pub fn all_of(steps: &[Step]) -> impl Iterator<Item = &Step> {
    let mut pending = vec![steps.iter()];
    std::iter::from_fn(move || {
        loop {
            if let Some(step) = pending.last_mut()?.next() {
                pending.extend((!step.inner().is_empty()).then(|| step.inner().iter()));
                return Some(step);
            }
            pending.pop();
        }
    })
}

/// Lists the places of the steps that the one at `index` waits for.
pub fn awaited_by(steps: &[Step], index: usize) -> Vec<usize> {
    steps[index].after.clone().unwrap_or_else(|| Vec::from_iter(index.checked_sub(1)))
}
