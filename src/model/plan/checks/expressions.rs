//! Traces each expression of a stage against the names that it will have when it is evaluated.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::expr::{Condition, Datum, Scope, Template, Trace};
use crate::model::entities::{Action, Frame, Stage, Step, WITHIN, awaited_by};
use crate::model::plan::scope::stage::{for_step, with_outputs};
use crate::model::plan::{DeploymentSpec, Outputs, add_own_outputs};

type Keys = BTreeMap<String, BTreeMap<String, String>>;

/// Lists the keys that steps publish under. Of a loop's iterations, it has those that are among `numbered`.
pub fn keys(steps: &[Step], prefix: &str, numbered: &BTreeSet<String>) -> Keys {
    let mut all = Keys::new();
    for step in steps {
        let is_iteration =
            |name: &&String| step.strategy.is_some() && name.rsplit_once('_').is_some_and(|(id, _)| id == step.id);
        for id in numbered.iter().filter(is_iteration).chain([&step.id]) {
            all.insert(format!("{prefix}{id}"), BTreeMap::new());
            all.extend(keys(step.inner(), &format!("{prefix}{id}{WITHIN}"), numbered));
        }
    }
    all
}

pub struct Walk<'a> {
    pub spec: &'a DeploymentSpec,
    pub stage: &'a Stage,
    /// The stage's scope without outputs, which grow from step to step.
    pub base: Scope,
    pub outputs: Outputs,
    pub numbered: &'a BTreeSet<String>,
    pub trace: &'a mut Trace,
}

impl Walk<'_> {
    pub fn stage(mut self) {
        let Self { spec, stage, .. } = self;
        let scope = self.scope();
        let conditions = [&spec.pipeline.common.condition, &stage.common.condition];
        let guarded = conditions.iter().any(|condition| condition.is_some());
        let first = conditions.into_iter().flatten().map(Condition::template).chain(spec.target_templates());
        first
            .chain(spec.pipeline.concurrency.iter().map(|queue| &queue.key))
            .for_each(|template| scope.trace(template, false, self.trace));

        self.list(&stage.steps, &Frame::default(), guarded, None);
        if !stage.outputs.is_empty() {
            let last = self.scope();
            stage.outputs.values().for_each(|template| last.trace(template, guarded, self.trace));
        }
        if !stage.rollback.is_empty() {
            self.list(&stage.rollback, &Frame::default(), guarded, Some(&previous_release(&scope)));
        }
    }

    fn scope(&self) -> Scope {
        with_outputs(self.base.clone(), self.stage, &self.outputs, false)
    }

    fn own(&mut self) -> &mut Keys {
        self.outputs.entry(self.stage.id.clone()).or_default()
    }

    /// A step sees the outputs of those that it waits for, and not of those that run beside it.
    fn list(&mut self, steps: &[Step], frame: &Frame, guarded: bool, previous: Option<&Datum>) {
        let prefix = String::from_iter(frame.groups.iter().map(|group| format!("{group}{WITHIN}")));
        let (before, numbered) = (self.own().clone(), self.numbered);
        let of = |index: usize| keys(&steps[index..=index], &prefix, numbered);
        for (index, step) in steps.iter().enumerate() {
            if let Some(after) = &step.after {
                let (mut pending, mut seen) = (after.clone(), BTreeSet::new());
                while let Some(earlier) = pending.pop() {
                    pending.extend(seen.insert(earlier).then(|| awaited_by(steps, earlier)).into_iter().flatten());
                }
                *self.own() = before.clone().into_iter().chain(seen.into_iter().flat_map(of)).collect();
            }
            self.step(step, frame.clone(), guarded, previous);
            self.own().extend(of(index));
        }
        self.own().extend(keys(steps, &prefix, numbered));
    }

    fn step(&mut self, step: &Step, mut frame: Frame, guarded: bool, previous: Option<&Datum>) {
        let Self { spec, stage, .. } = *self;
        let scope =
            |walk: &Self, step: &Step| for_step(walk.scope(), stage, step, &walk.outputs, false, previous.cloned());
        if let Some(strategy) = &step.strategy {
            self.all(&scope(self, &step.framed(frame.clone())), strategy.templates(), guarded);
            strategy.outline(&mut frame);
        }
        // Most steps are in no group or loop, and need no copy.
        let framed = (!frame.groups.is_empty() || frame.strategy.is_some()).then(|| step.framed(frame));
        let framed = framed.as_ref().unwrap_or(step);
        let mut names = scope(self, framed);
        self.all(
            &names,
            step.condition.iter().map(Condition::template).chain(step.strategy.iter().flat_map(|loop_| &loop_.label)),
            guarded,
        );
        let guarded = guarded || step.condition.is_some();
        if step.inner().is_empty() {
            self.all(&names, spec.variables(stage, framed).into_values().chain(step.templates()), guarded);
            let inherited = spec.delegate(stage, step).iter().filter(|_| step.delegate.is_empty());
            self.all(&names, spec.surroundings(stage, step).into_iter().chain(inherited), guarded);
        } else {
            self.list(step.inner(), &framed.inner_frame(), guarded, previous);
        }
        match &step.action {
            Action::Execute(kind) => kind.add_result_names(&mut names),
            Action::Poll(_) => add_own_outputs(&mut names, None),
            _ => {}
        }
        if step.is_declarative() {
            // Only rendering tells which of a file's expressions are evaluated, so their errors wait for that.
            let known = self.trace.errors.len();
            self.all(&names, &spec.file_expressions, true);
            self.trace.errors.truncate(known);
        }
        self.all(&names, step.verdicts(), guarded);
        if let Some(condition) = step.strategy.as_ref().and_then(|strategy| strategy.condition()) {
            self.own().insert(framed.key(false), BTreeMap::new());
            let mut names = scope(self, framed);
            names.set("status", Datum::Later);
            names.trace(condition.template(), guarded, self.trace);
        }
    }

    fn all<'t>(&mut self, scope: &Scope, templates: impl IntoIterator<Item = &'t Template>, guarded: bool) {
        templates.into_iter().for_each(|template| scope.trace(template, guarded, self.trace));
    }
}

/// The previous release is taken to have the same artifacts as this one.
fn previous_release(scope: &Scope) -> Datum {
    let later = ["release", "commit", "dir", "variables", "inputs"].map(|name| (name, Datum::Later));
    Datum::map(later.into_iter().chain([("artifacts", scope.shape("artifacts"))]))
}
