//! Traces each expression of a stage against the names that it will have when it is evaluated.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::expr::{Condition, Datum, Scope, Template, Trace};
use crate::model::entities::{Action, Frame, Stage, Step, WITHIN, awaited_by};
use crate::model::plan::scope::Phase;
use crate::model::plan::scope::outputs::StageOutputs;
use crate::model::plan::scope::stage::{for_step, scope_without_outputs, with_outputs};
use crate::model::plan::{DeploymentSpec, Outputs, add_own_outputs};

/// Adds all that a stage's expressions read to `trace`. `outputs` has the steps of the stages before it.
pub fn trace_stage(
    spec: &DeploymentSpec,
    stage: &Stage,
    outputs: Outputs,
    iterations: &BTreeSet<String>,
    trace: &mut Trace,
) {
    let base = scope_without_outputs(spec, stage, None);
    StageTracer { spec, stage, base, outputs, iterations, trace }.trace_all();
}

/// Lists the keys that steps publish under, with no outputs. Of a loop's iterations, it has those in `iterations`.
pub fn output_keys(steps: &[Step], prefix: &str, iterations: &BTreeSet<String>) -> StageOutputs {
    let mut keys = StageOutputs::new();
    for step in steps {
        for id in iterations.iter().filter(|name| is_iteration_of(step, name)).chain([&step.id]) {
            keys.insert(format!("{prefix}{id}"), BTreeMap::new());
            keys.extend(output_keys(step.inner(), &format!("{prefix}{id}{WITHIN}"), iterations));
        }
    }
    keys
}

fn is_iteration_of(step: &Step, name: &str) -> bool {
    step.strategy.is_some() && name.rsplit_once('_').is_some_and(|(id, _)| id == step.id)
}

struct StageTracer<'a> {
    spec: &'a DeploymentSpec,
    stage: &'a Stage,
    /// The stage's scope without outputs, which grow from step to step.
    base: Scope,
    outputs: Outputs,
    iterations: &'a BTreeSet<String>,
    trace: &'a mut Trace,
}

/// What a step takes from the stage and groups around it.
#[derive(Clone, Copy)]
struct Context<'a> {
    /// Whether an `if` may keep the step from running.
    is_conditional: bool,
    /// What `rollback.previous` reads, in a rollback.
    previous_release: Option<&'a Datum>,
}

impl StageTracer<'_> {
    fn trace_all(mut self) {
        let Self { spec, stage, .. } = self;
        let scope = self.stage_scope();
        let conditions = [&spec.pipeline.common.condition, &stage.common.condition];
        let always = Context { is_conditional: false, previous_release: None };
        self.trace_templates(&scope, conditions.into_iter().flatten().map(Condition::template), always);
        self.trace_templates(&scope, spec.target_templates(), always);
        self.trace_templates(&scope, spec.pipeline.concurrency.iter().map(|queue| &queue.key), always);

        let context = Context { is_conditional: conditions.iter().any(|condition| condition.is_some()), ..always };
        self.trace_steps(&stage.steps, &Frame::default(), context);
        if !stage.outputs.is_empty() {
            self.trace_templates(&self.stage_scope(), stage.outputs.values(), context);
        }
        if !stage.rollback.is_empty() {
            let previous = previous_release(&scope);
            let in_rollback = Context { previous_release: Some(&previous), ..context };
            self.trace_steps(&stage.rollback, &Frame::default(), in_rollback);
        }
    }

    /// A step sees the outputs of the steps that it waits for, and not of those that run beside it.
    fn trace_steps(&mut self, steps: &[Step], frame: &Frame, context: Context) {
        let prefix: String = frame.groups.iter().map(|group| format!("{group}{WITHIN}")).collect();
        let iterations = self.iterations;
        let keys_of = |index: usize| output_keys(&steps[index..=index], &prefix, iterations);
        let keys_before = self.own_outputs().clone();
        for (index, step) in steps.iter().enumerate() {
            if let Some(after) = &step.after {
                let mut visible = keys_before.clone();
                for earlier in with_all_awaited(steps, after) {
                    visible.extend(keys_of(earlier));
                }
                *self.own_outputs() = visible;
            }
            self.trace_step(step, frame.clone(), context);
            self.own_outputs().extend(keys_of(index));
        }
        self.own_outputs().extend(output_keys(steps, &prefix, iterations));
    }

    fn trace_step(&mut self, step: &Step, mut frame: Frame, mut context: Context) {
        if let Some(strategy) = &step.strategy {
            let outside_loop = self.step_scope(&step.framed(frame.clone()), context);
            self.trace_templates(&outside_loop, strategy.templates(), context);
            strategy.outline(&mut frame);
        }
        // Most steps are in no group or loop, and need no copy.
        let needs_frame = !frame.groups.is_empty() || frame.strategy.is_some();
        let framed = if needs_frame { &step.framed(frame) } else { step };

        let mut scope = self.step_scope(framed, context);
        self.trace_templates(&scope, step.condition.iter().map(Condition::template), context);
        self.trace_templates(&scope, step.strategy.iter().flat_map(|strategy| &strategy.label), context);
        context.is_conditional |= step.condition.is_some();

        if step.inner().is_empty() {
            self.trace_inputs(&scope, step, framed, context);
        } else {
            self.trace_steps(step.inner(), &framed.inner_frame(), context);
        }

        match &step.action {
            Action::Execute(kind) => kind.add_result_names(&mut scope),
            Action::Poll(_) => add_own_outputs(&mut scope, None),
            _ => {}
        }
        if step.is_declarative() {
            self.trace_file_expressions(&scope, context);
        }
        self.trace_templates(&scope, step.result_templates(), context);

        // A loop's condition reads the outputs and status of the iteration that has just ended.
        if let Some(condition) = step.strategy.as_ref().and_then(|strategy| strategy.condition()) {
            self.own_outputs().insert(framed.key(false), BTreeMap::new());
            let mut scope = self.step_scope(framed, context);
            scope.set("status", Datum::Later);
            self.trace_templates(&scope, [condition.template()], context);
        }
    }

    /// Traces what is evaluated to start a step that is not a group.
    fn trace_inputs(&mut self, scope: &Scope, step: &Step, framed: &Step, context: Context) {
        let Self { spec, stage, .. } = *self;
        self.trace_templates(scope, spec.variables(stage, framed).into_values(), context);
        self.trace_templates(scope, step.templates(), context);
        self.trace_templates(scope, spec.runtime_templates(stage, step), context);
        if step.delegate.is_empty() {
            self.trace_templates(scope, spec.delegate(stage, step), context);
        }
    }

    /// Only rendering tells which of a file's expressions are evaluated, so their errors wait for that.
    fn trace_file_expressions(&mut self, scope: &Scope, context: Context) {
        let spec = self.spec;
        let errors_before = self.trace.errors.len();
        self.trace_templates(scope, &spec.file_expressions, Context { is_conditional: true, ..context });
        self.trace.errors.truncate(errors_before);
    }

    fn trace_templates<'t>(
        &mut self,
        scope: &Scope,
        templates: impl IntoIterator<Item = &'t Template>,
        context: Context,
    ) {
        for template in templates {
            scope.trace(template, context.is_conditional, self.trace);
        }
    }

    fn stage_scope(&self) -> Scope {
        with_outputs(self.base.clone(), self.stage, &self.outputs, Phase::Checking)
    }

    fn step_scope(&self, step: &Step, context: Context) -> Scope {
        let previous_release = context.previous_release.cloned();
        for_step(self.stage_scope(), self.stage, step, &self.outputs, Phase::Checking, previous_release)
    }

    fn own_outputs(&mut self) -> &mut StageOutputs {
        self.outputs.entry(self.stage.id.clone()).or_default()
    }
}

/// Returns the steps at `indexes`, and all that they wait for, directly or not.
fn with_all_awaited(steps: &[Step], indexes: &[usize]) -> BTreeSet<usize> {
    let mut all = BTreeSet::new();
    let mut pending = indexes.to_vec();
    while let Some(index) = pending.pop() {
        if all.insert(index) {
            pending.extend(awaited_by(steps, index));
        }
    }
    all
}

/// The previous release is taken to have the same artifacts as this one.
fn previous_release(scope: &Scope) -> Datum {
    let later = ["release", "commit", "dir", "variables", "inputs"].map(|name| (name, Datum::Later));
    Datum::map(later.into_iter().chain([("artifacts", scope.shape("artifacts"))]))
}
