//! Checks the names in a pipeline's expressions against each of its targets.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::lint::{foreseeable, misplaced_secrets};
use super::{Outputs, Recipe};
use crate::catalog::Problem;
use crate::diagnostic::{Code, Diagnostic, Location, nearest};
use crate::expr::{Condition, Datum, Scope, Template, Trace};
use crate::spec::{Pipeline, Stage, Step};

pub(super) struct Checker<'a> {
    pipeline: &'a Pipeline,
    problems: BTreeMap<usize, Problem>,
    /// Names under an `if` or in a branch may exist for some targets only. Each is an error only
    /// if every job that has its text lacks it.
    guarded: BTreeMap<(Location, String), (Diagnostic, BTreeSet<usize>)>,
    jobs_with_text: HashMap<Location, usize>,
    tried_stages: BTreeSet<String>,
}

impl<'a> Checker<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        Self {
            pipeline,
            problems: BTreeMap::new(),
            guarded: BTreeMap::new(),
            jobs_with_text: HashMap::new(),
            tried_stages: BTreeSet::new(),
        }
    }

    /// Checks one job, and fills in what its recipe says about inputs.
    pub fn check(&mut self, job: usize, recipe: &mut Recipe, diagnostics: &mut Vec<Diagnostic>) {
        // A promotion gets its inputs from the source's release.
        let is_promoted = self
            .pipeline
            .stages
            .iter()
            .any(|entry| entry.promote.is_some() && recipe.stages.iter().any(|stage| stage.id == entry.stage.id));
        let mut warnings = Vec::new();
        recipe.undeclared = undeclared_inputs(recipe, &mut warnings);
        diagnostics.extend(warnings.into_iter().filter(|_| !is_promoted));
        let texts = recipe.templates().into_iter().filter(|template| template.as_literal().is_none());
        for at in texts.map(Template::at).collect::<BTreeSet<_>>() {
            *self.jobs_with_text.entry(at.clone()).or_default() += 1;
        }

        let mut trace = Trace::default();
        for stage in &recipe.stages {
            self.trace_stage(recipe, stage, &mut trace);
        }
        for problem in misplaced_secrets(recipe) {
            self.problems.entry(job).or_insert_with(|| Arc::new(problem.clone()));
            diagnostics.push(problem);
        }
        for (error, template, guarded) in trace.errors {
            let mut diagnostic = error.diagnostic(template.at());
            let key = (template.at().clone(), format!("{} {}", error.written, error.message));
            if guarded {
                self.guarded.entry(key).or_insert_with(|| (diagnostic, BTreeSet::new())).1.insert(job);
                continue;
            }
            let per_service = ["`serviceVariables.", "`service.variables.", "`artifact", "`sidecars."];
            if let Some(service) =
                recipe.service.as_ref().filter(|_| per_service.iter().any(|name| error.message.contains(name)))
            {
                diagnostic.message = format!("{} for the service `{}`", error.message, service.identity.id);
            }
            self.problems.entry(job).or_insert_with(|| Arc::new(diagnostic.clone()));
            diagnostics.push(diagnostic);
        }

        let has_default =
            |name: &String| recipe.declared_inputs().any(|(declared, input)| declared == name && !input.needs_value());
        recipe.required = trace.needed_inputs.into_iter().filter(|name| !has_default(name)).collect();
        recipe.read_inputs = trace.inputs;
        recipe.version_inputs = version_inputs(recipe);
        // This evaluates expressions, which is too slow to do for each of thousands of targets.
        if self.tried_stages.insert(recipe.stages[0].id.clone()) {
            diagnostics.extend(foreseeable(recipe, self.pipeline));
        }
    }

    fn trace_stage(&self, recipe: &Recipe, stage: &Stage, trace: &mut Trace) {
        // Only what comes earlier has outputs to read.
        let earlier = self.pipeline.stages.iter().map(|entry| &entry.stage).take_while(|other| other.id != stage.id);
        let ids = |steps: &[Step]| steps.iter().map(|step| (step.id.clone(), BTreeMap::new())).collect();
        let mut outputs: Outputs = earlier.map(|other| (other.id.clone(), ids(&other.steps))).collect();

        let scope = recipe.scope(stage, None, &outputs);
        let conditions = [&recipe.pipeline.common.condition, &stage.common.condition];
        let stage_guarded = conditions.iter().any(|condition| condition.is_some());
        let before_steps = conditions.into_iter().flatten().map(Condition::template).chain(recipe.target_templates());
        before_steps.for_each(|template| scope.trace(template, false, trace));

        let steps = stage
            .steps
            .iter()
            .map(|step| (step, None))
            .chain(stage.rollback.iter().map(|step| (step, Some(previous_release(&scope)))));
        for (step, previous) in steps {
            let scope = recipe.step_scope(stage, step, None, &outputs, previous);
            step.condition.iter().for_each(|condition| scope.trace(condition.template(), stage_guarded, trace));
            let guarded = stage_guarded || step.condition.is_some();
            let templates = recipe.variables(stage, step).into_values().chain(step.templates());
            templates.for_each(|template| scope.trace(template, guarded, trace));
            // Only rendering tells which of a file's expressions are evaluated, so their errors wait for that.
            let known = trace.errors.len();
            recipe
                .file_expressions
                .iter()
                .filter(|_| step.built_in().is_some())
                .for_each(|template| scope.trace(template, true, trace));
            trace.errors.truncate(known);
            outputs.entry(stage.id.clone()).or_default().insert(step.id.clone(), BTreeMap::new());
        }
    }

    /// Returns the first problem of each job that has one.
    pub fn finish(mut self, diagnostics: &mut Vec<Diagnostic>) -> BTreeMap<usize, Problem> {
        for ((at, _), (diagnostic, jobs)) in self.guarded {
            if self.jobs_with_text.get(&at) == Some(&jobs.len()) {
                let problem = Arc::new(diagnostic.clone());
                for job in jobs {
                    self.problems.entry(job).or_insert_with(|| problem.clone());
                }
                diagnostics.push(diagnostic);
            }
        }
        self.problems
    }
}

/// The previous release is taken to have the same artifacts as this one.
fn previous_release(scope: &Scope) -> Datum {
    let later = ["release", "commit", "dir", "variables", "inputs"].map(|name| (name, Datum::Later));
    Datum::map(later.into_iter().chain([("artifacts", scope.shape("artifacts"))]))
}

/// An input that is used but not declared is required, unless it looks like a slip for one that is.
fn undeclared_inputs(recipe: &Recipe, diagnostics: &mut Vec<Diagnostic>) -> BTreeSet<String> {
    let mut undeclared = BTreeSet::new();
    for template in recipe.templates() {
        for expression in template.expressions() {
            for reference in expression.references.iter().filter(|reference| reference.path[0] == "inputs") {
                let Some(name) = reference.path.get(1) else { continue };
                let declared = recipe.declared_inputs().map(|(name, _)| name.as_str());
                if nearest(name, declared).is_some() || !undeclared.insert(name.clone()) || reference.optional {
                    continue;
                }
                let pipeline = &recipe.pipeline.identity.id;
                let message =
                    format!("the pipeline `{pipeline}` does not declare the input `{name}`, so it is required");
                let hint = format!("add to the pipeline: inputs: {{{name}: {{type: string, required: true}}}}");
                diagnostics.push(
                    Diagnostic::warning(Code::Undefined, template.at(), message)
                        .hint(hint)
                        .pointing_at(&expression.written),
                );
            }
        }
    }
    undeclared
}

fn version_inputs(recipe: &Recipe) -> BTreeMap<String, BTreeSet<String>> {
    let mut scope: Option<Scope> = None;
    let artifacts = recipe.service.iter().flat_map(|service| &service.artifacts);
    let traced = artifacts.map(|(id, artifact)| {
        let mut trace = Trace::default();
        for template in artifact.version().filter(|template| template.as_literal().is_none()) {
            scope
                .get_or_insert_with(|| recipe.scope(&recipe.stages[0], None, &Outputs::new()))
                .trace(template, false, &mut trace);
        }
        (id.clone(), trace.inputs)
    });
    traced.filter(|(_, inputs)| !inputs.is_empty()).collect()
}
