//! Checks the names in a pipeline's expressions against each of its targets.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::base::diagnostic::{Code, Diagnostic, Location, nearest};
use crate::base::expr::{Scope, Template, Trace};
use crate::base::snapshot::Tree;
use crate::model::catalog::Problem;
use crate::model::entities::{Pipeline, Stage};
use crate::model::plan::checks::expressions::{self, Walk};
use crate::model::plan::checks::lint::{empty_tag, foreseeable, misplaced_secrets, place_by_branch};
use crate::model::plan::{DeploymentSpec, Outputs, files::scripts};

/// With more stages than this, only those that are named are looked at, and a misspelt id gets no suggestion.
const MOST_SUGGESTED: usize = 50;

/// What planning one job has found, short of what makes it fail by itself.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub diagnostics: Vec<Diagnostic>,
    /// Names under an `if` or in a branch may exist for some targets only. Each is an error only
    /// if every job that has its text lacks it.
    guarded: Vec<((Location, String), Diagnostic)>,
}

pub struct Checker<'a> {
    pipeline: &'a Pipeline,
    problems: BTreeMap<usize, Problem>,
    tried_stages: BTreeSet<String>,
    /// The ids that expressions name after `stages.`, and the names that end in a number, as an iteration's do.
    read_stages: BTreeSet<String>,
    numbered: BTreeSet<String>,
}

impl<'a> Checker<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        Self {
            pipeline,
            problems: BTreeMap::new(),

            tried_stages: BTreeSet::new(),
            read_stages: BTreeSet::new(),
            numbered: BTreeSet::new(),
        }
    }

    /// Checks one job, and fills in what its spec says about inputs.
    pub fn check(&mut self, job: usize, spec: &mut DeploymentSpec, findings: &mut Findings) {
        let diagnostics = &mut findings.diagnostics;
        // A promotion gets its inputs from the source's release.
        let is_promoted = self
            .pipeline
            .stages
            .iter()
            .any(|entry| entry.promote.is_some() && spec.stages.iter().any(|stage| stage.id == entry.stage.id));
        let mut warnings = Vec::new();
        spec.undeclared = undeclared_inputs(spec, &mut warnings);
        diagnostics.extend(warnings.into_iter().filter(|_| !is_promoted));
        for path in spec.templates().into_iter().flat_map(Template::references).map(|name| &name.path) {
            self.read_stages.extend(path.iter().skip_while(|part| *part != "stages").nth(1).cloned());
            self.numbered.extend(
                path.iter().filter(|part| part.contains('_') && part.ends_with(|c: char| c.is_ascii_digit())).cloned(),
            );
        }
        let mut trace = Trace::default();
        for stage in &spec.stages {
            self.trace_stage(spec, stage, &mut trace);
        }
        let others = [unasked_inputs(spec), empty_tag(spec), place_by_branch(spec, self.pipeline)];
        for problem in misplaced_secrets(spec).into_iter().chain(others.into_iter().flatten()) {
            self.problems.entry(job).or_insert_with(|| Arc::new(problem.clone()));
            diagnostics.push(problem);
        }
        for (error, template, guarded) in trace.errors {
            let mut diagnostic = error.diagnostic(template.at());
            let key = (template.at().clone(), format!("{} {}", error.written, error.message));
            if guarded {
                findings.guarded.push((key, diagnostic));
                continue;
            }
            let per_service = ["`serviceVariables.", "`service.variables.", "`artifact", "`sidecars."];
            if let Some(service) =
                spec.service.as_ref().filter(|_| per_service.iter().any(|name| error.message.contains(name)))
            {
                diagnostic.message = format!("{} for the service `{}`", error.message, service.identity.id);
            }
            self.problems.entry(job).or_insert_with(|| Arc::new(diagnostic.clone()));
            diagnostics.push(diagnostic);
        }

        let is_hole = |name: &&String| spec.declared_inputs().any(|(declared, input)| declared == *name && input.hole);
        let needed = trace.needed_inputs.iter().chain(trace.inputs.iter().filter(is_hole));
        spec.required = needed.filter(|name| spec.needs_input(name)).cloned().collect();
        spec.read_inputs = trace.inputs;
        spec.version_inputs = version_inputs(spec);
    }

    /// This evaluates expressions, which is too slow to do for each of thousands of targets.
    pub fn foresee(&mut self, spec: &DeploymentSpec, tree: &Tree, diagnostics: &mut Vec<Diagnostic>) {
        if self.tried_stages.insert(spec.stages[0].id.clone()) {
            diagnostics.extend(foreseeable(spec, self.pipeline));
            diagnostics.extend(scripts::check(spec, tree));
        }
    }

    fn trace_stage(&self, spec: &DeploymentSpec, stage: &Stage, trace: &mut Trace) {
        // Only what comes earlier has outputs to read.
        let earlier = self.pipeline.stages.iter().map(|entry| &entry.stage).take_while(|other| other.id != stage.id);
        let earlier =
            earlier.filter(|other| self.read_stages.contains(&other.id) || self.pipeline.stages.len() < MOST_SUGGESTED);
        let outputs = earlier.map(|other| (other.id.clone(), expressions::keys(&other.steps, "", &self.numbered))).collect();
        let base = spec.scope_without_outputs(stage, None);
        Walk { spec, stage, base, outputs, numbered: &self.numbered, trace }.stage();
    }

    /// Returns the first problem of each job that has one.
    pub fn finish<'j>(
        mut self,
        jobs: impl Iterator<Item = (usize, &'j DeploymentSpec, &'j Findings)> + Clone,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> BTreeMap<usize, Problem> {
        let (mut guarded, mut jobs_with_text) = (BTreeMap::new(), HashMap::new());
        for (job, _, findings) in jobs.clone() {
            findings.guarded.iter().for_each(|(key, diagnostic)| {
                _ = guarded.entry(key).or_insert((diagnostic, BTreeSet::new())).1.insert(job)
            });
        }
        for (_, spec, _) in jobs.take_while(|_| !guarded.is_empty()) {
            let texts = spec.templates().into_iter().filter(|template| template.as_literal().is_none());
            BTreeSet::from_iter(texts.map(Template::at))
                .into_iter()
                .for_each(|at| *jobs_with_text.entry(at).or_default() += 1);
        }
        for ((at, _), (diagnostic, jobs)) in guarded {
            if jobs_with_text.get(at) == Some(&jobs.len()) {
                let problem = Arc::new(diagnostic.clone());
                for job in jobs {
                    self.problems.entry(job).or_insert_with(|| problem.clone());
                }
                diagnostics.push(diagnostic.clone());
            }
        }
        self.problems
    }
}

/// An input that is used but not declared is required, unless it looks like a slip for one that is.
fn undeclared_inputs(spec: &DeploymentSpec, diagnostics: &mut Vec<Diagnostic>) -> BTreeSet<String> {
    let mut undeclared = BTreeSet::new();
    for template in spec.templates() {
        for expression in template.expressions() {
            for reference in expression.references.iter().filter(|reference| reference.path[0] == "inputs") {
                let Some(name) = reference.path.get(1) else { continue };
                let declared = spec.declared_inputs().map(|(name, _)| name.as_str());
                if nearest(name, declared).is_some() || !undeclared.insert(name.clone()) || reference.optional {
                    continue;
                }
                let pipeline = &spec.pipeline.identity.id;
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

fn version_inputs(spec: &DeploymentSpec) -> BTreeMap<String, BTreeSet<String>> {
    let mut scope: Option<Scope> = None;
    let artifacts = spec.service.iter().flat_map(|service| &service.artifacts);
    let traced = artifacts.map(|(id, artifact)| {
        let mut trace = Trace::default();
        for template in artifact.version().filter(|template| template.as_literal().is_none()) {
            scope
                .get_or_insert_with(|| spec.scope(&spec.stages[0], None, &Outputs::new()))
                .trace(template, false, &mut trace);
        }
        (id.clone(), trace.inputs)
    });
    traced.filter(|(_, inputs)| !inputs.is_empty()).collect()
}

/// Only a step waits for an input, so a stage's condition would silently take the default.
fn unasked_inputs(spec: &DeploymentSpec) -> Option<Diagnostic> {
    let is_asked = |name: &&String| spec.declared_inputs().any(|(declared, input)| declared == *name && input.asked);
    spec.declared_inputs().find(|(_, input)| input.asked)?;
    spec.stages.iter().find_map(|stage| {
        let (scope, mut trace) = (spec.scope(stage, None, &Outputs::new()), Trace::default());
        let condition = stage.common.condition.as_ref()?.template();
        scope.trace(condition, false, &mut trace);
        let message = format!("a stage's `if` cannot wait for the input `{}`", trace.inputs.iter().find(is_asked)?);
        Some(
            Diagnostic::error(Code::InvalidValue, condition.at(), message).hint("put the `if` on a group of its steps"),
        )
    })
}
