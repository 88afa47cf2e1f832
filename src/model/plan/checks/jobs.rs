//! Checks the names in a pipeline's expressions against each of its targets.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::expressions::{output_keys, trace_stage};
use super::{lint, secrets};
use crate::base::diagnostic::{Code, Diagnostic, Location, nearest};
use crate::base::expr::{ExprError, Template, Trace};
use crate::base::snapshot::Tree;
use crate::model::catalog::Problem;
use crate::model::entities::{Pipeline, Stage};
use crate::model::plan::files::scripts;
use crate::model::plan::scope::stage::{static_scope, target_scope};
use crate::model::plan::scope::trace;
use crate::model::plan::{DeploymentSpec, Outputs};
use crate::model::running_version::ExpectedVersion;

/// With more stages than this, only those that are named are looked at, and a misspelt id gets no suggestion.
const MOST_SUGGESTED: usize = 50;

/// An error about a name that starts with one of these says which service lacks it.
const NAMES_OF_SERVICE: [&str; 4] = ["serviceVariables.", "service.variables.", "artifact", "sidecars."];

/// What planning one job has found, short of what makes it fail by itself.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub diagnostics: Vec<Diagnostic>,
    /// The first of the checker's own errors.
    first_error: Option<Problem>,
    /// Names under an `if` or in a branch may exist for some targets only. Each is an error only
    /// if every job that has its template lacks it.
    conditional: Vec<(ErrorKey, Diagnostic)>,
}

/// Tells when several jobs have the same error.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ErrorKey {
    template: Location,
    text: String,
}

pub struct CheckedJob<'a> {
    pub index: usize,
    pub spec: &'a DeploymentSpec,
    pub findings: &'a Findings,
}

/// Checks one job. It knows nothing of the others, which may have been taken over from an earlier plan.
pub struct JobChecker<'a> {
    pipeline: &'a Pipeline,
    /// The ids that expressions name after `stages.`.
    read_stages: BTreeSet<String>,
    /// The names in expressions that may be a loop's iterations, such as `deploy_0`.
    iterations: BTreeSet<String>,
}

impl<'a> JobChecker<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        Self { pipeline, read_stages: BTreeSet::new(), iterations: BTreeSet::new() }
    }

    /// Checks the job, and fills in what its spec says about inputs.
    pub fn check(mut self, spec: &mut DeploymentSpec, findings: &mut Findings) {
        let mut warnings = Vec::new();
        spec.undeclared = undeclared_inputs(spec, &mut warnings);
        // A promotion gets its inputs from the source's release.
        if !self.is_promotion(spec) {
            findings.diagnostics.extend(warnings);
        }

        self.note_names_read(spec);
        let mut trace = Trace::default();
        for stage in &spec.stages {
            trace_stage(spec, stage, self.outputs_before(stage), &self.iterations, &mut trace);
        }

        let mut errors = secrets::misplaced(spec);
        errors.extend(asked_input_in_condition(spec));
        errors.extend(lint::empty_tag(spec));
        errors.extend(lint::destination_by_branch(spec, self.pipeline));
        for (error, template, is_conditional) in trace.errors {
            if is_conditional {
                let text = format!("{} {}", error.written, error.message);
                let key = ErrorKey { template: template.at().clone(), text };
                findings.conditional.push((key, error.diagnostic(template.at())));
            } else {
                errors.push(expression_error(&error, &template, spec));
            }
        }
        errors.extend(self.check_observe_script(spec));
        findings.first_error = errors.first().cloned().map(Arc::new);
        findings.diagnostics.extend(errors);

        let holes = trace.inputs.iter().filter(|name| is_hole(spec, name));
        let needed = trace.needed_inputs.iter().chain(holes);
        spec.required = needed.filter(|name| spec.needs_input(name)).cloned().collect();
        spec.read_inputs = trace.inputs;
        spec.version_inputs = version_inputs(spec);
    }

    /// Checks the names in the `observe` script. It has a trace of its own, as what a job reads is fingerprinted.
    fn check_observe_script(&self, deployment: &DeploymentSpec) -> Vec<Diagnostic> {
        let Some(script) = &deployment.observe else { return Vec::new() };
        let spec = script.spec_for(deployment, ExpectedVersion::Commit(String::new()));
        let stage = &spec.stages[0];
        // The script runs after the whole deployment, so any step may have published outputs.
        let mut outputs = Outputs::new();
        for entry in &self.pipeline.stages {
            outputs.insert(entry.stage.id.clone(), output_keys(&entry.stage.steps, "", &self.iterations));
        }
        let scope = spec.step_scope(stage, &stage.steps[0], None, &outputs, None);
        let mut trace = Trace::default();
        for template in script.written.templates() {
            scope.trace(template, false, &mut trace);
        }

        let mut errors = secrets::misplaced(&spec);
        for (error, template, is_conditional) in trace.errors {
            if !is_conditional {
                errors.push(expression_error(&error, &template, &spec));
            }
        }
        errors
    }

    fn is_promotion(&self, spec: &DeploymentSpec) -> bool {
        self.pipeline.stages.iter().any(|entry| entry.promote.is_some() && spec.has_stage(&entry.stage.id))
    }

    fn note_names_read(&mut self, spec: &DeploymentSpec) {
        let of_observe_script = spec.observe.iter().flat_map(|script| script.written.templates());
        for reference in spec.templates().into_iter().chain(of_observe_script).flat_map(Template::references) {
            if let Some(stage) = reference.path.iter().skip_while(|part| *part != "stages").nth(1) {
                self.read_stages.insert(stage.clone());
            }
            for part in &reference.path {
                if part.contains('_') && part.ends_with(|c: char| c.is_ascii_digit()) {
                    self.iterations.insert(part.clone());
                }
            }
        }
    }

    /// Lists the steps of the stages before `stage`, as only those have outputs for it to read.
    fn outputs_before(&self, stage: &Stage) -> Outputs {
        let mut outputs = Outputs::new();
        for other in self.pipeline.stages.iter().map(|entry| &entry.stage) {
            if other.id == stage.id {
                break;
            }
            if self.read_stages.contains(&other.id) || self.pipeline.stages.len() < MOST_SUGGESTED {
                outputs.insert(other.id.clone(), output_keys(&other.steps, "", &self.iterations));
            }
        }
        outputs
    }
}

/// Lints only the first job that starts with each stage. Lints evaluate expressions, which is too slow to do for each of
/// thousands of targets.
pub struct Linter<'a> {
    pipeline: &'a Pipeline,
    tree: &'a Tree,
    linted_stages: BTreeSet<&'a str>,
}

impl<'a> Linter<'a> {
    pub fn new(pipeline: &'a Pipeline, tree: &'a Tree) -> Self {
        Self { pipeline, tree, linted_stages: BTreeSet::new() }
    }

    pub fn lint_once(&mut self, spec: &'a DeploymentSpec, diagnostics: &mut Vec<Diagnostic>) {
        if self.linted_stages.insert(&spec.stages[0].id) {
            diagnostics.extend(lint::sure_failures(spec, self.pipeline));
            diagnostics.extend(scripts::check(spec, self.tree));
        }
    }
}

/// Reports the conditional errors that hold for every job, and returns the first problem of each job.
pub fn first_problems<'j>(
    jobs: impl Iterator<Item = CheckedJob<'j>> + Clone,
    diagnostics: &mut Vec<Diagnostic>,
) -> BTreeMap<usize, Problem> {
    let mut problems = BTreeMap::new();
    let mut errors: BTreeMap<&ErrorKey, (&Diagnostic, BTreeSet<usize>)> = BTreeMap::new();
    for job in jobs.clone() {
        if let Some(problem) = &job.findings.first_error {
            problems.insert(job.index, problem.clone());
        }
        for (key, diagnostic) in &job.findings.conditional {
            let (_, failing_jobs) = errors.entry(key).or_insert((diagnostic, BTreeSet::new()));
            failing_jobs.insert(job.index);
        }
    }
    if errors.is_empty() {
        return problems;
    }

    let jobs_with_template = count_jobs_by_template(jobs);
    for (key, (diagnostic, failing_jobs)) in errors {
        if jobs_with_template.get(&key.template) != Some(&failing_jobs.len()) {
            continue;
        }
        let problem = Arc::new(diagnostic.clone());
        for job in failing_jobs {
            problems.entry(job).or_insert_with(|| problem.clone());
        }
        diagnostics.push(diagnostic.clone());
    }
    problems
}

fn count_jobs_by_template<'j>(jobs: impl Iterator<Item = CheckedJob<'j>>) -> HashMap<&'j Location, usize> {
    let mut counts = HashMap::new();
    for job in jobs {
        let computed = job.spec.templates().into_iter().filter(|template| template.as_literal().is_none());
        let locations: BTreeSet<&Location> = computed.map(Template::at).collect();
        for location in locations {
            *counts.entry(location).or_default() += 1;
        }
    }
    counts
}

fn expression_error(error: &ExprError, template: &Template, spec: &DeploymentSpec) -> Diagnostic {
    let mut diagnostic = error.diagnostic(template.at());
    if let Some(service) = &spec.service
        && let Some(name) = error.unknown_name()
        && NAMES_OF_SERVICE.iter().any(|start| name.starts_with(start))
    {
        diagnostic.message = format!("{} for the service `{}`", error.message, service.identity.id);
    }
    diagnostic
}

/// Tells whether an input stands for a value that is left open with `<+input>`.
fn is_hole(spec: &DeploymentSpec, name: &str) -> bool {
    spec.declared_inputs().any(|(declared, input)| declared == name && input.hole)
}

/// An input that is used but not declared is required, unless it looks like a misspelling of a declared one.
fn undeclared_inputs(spec: &DeploymentSpec, warnings: &mut Vec<Diagnostic>) -> BTreeSet<String> {
    let mut undeclared = BTreeSet::new();
    for template in spec.templates() {
        for expression in template.expressions() {
            for reference in &expression.references {
                let [root, name, ..] = reference.path.as_slice() else { continue };
                let declared = spec.declared_inputs().map(|(name, _)| name.as_str());
                if root != "inputs" || nearest(name, declared).is_some() {
                    continue;
                }
                let is_new = undeclared.insert(name.clone());
                if is_new && !reference.optional {
                    warnings.push(undeclared_input(spec, name, template).pointing_at(&expression.written));
                }
            }
        }
    }
    undeclared
}

fn undeclared_input(spec: &DeploymentSpec, name: &str, template: &Template) -> Diagnostic {
    let pipeline = &spec.pipeline.identity.id;
    let message = format!("the pipeline `{pipeline}` does not declare the input `{name}`, so it is required");
    let hint = format!("add to the pipeline: inputs: {{{name}: {{type: string, required: true}}}}");
    Diagnostic::warning(Code::Undefined, template.at(), message).hint(hint)
}

/// Lists the inputs that each artifact's version depends on, where there are any.
fn version_inputs(spec: &DeploymentSpec) -> BTreeMap<String, BTreeSet<String>> {
    let mut inputs_by_artifact = BTreeMap::new();
    // Most versions are literal, and need no scope.
    let mut scope = None;
    for (id, artifact) in spec.service.iter().flat_map(|service| &service.artifacts) {
        let mut trace = Trace::default();
        for template in artifact.version().filter(|template| template.as_literal().is_none()) {
            let scope = scope.get_or_insert_with(|| target_scope(spec));
            scope.trace(template, false, &mut trace);
        }
        if !trace.inputs.is_empty() {
            inputs_by_artifact.insert(id.clone(), trace.inputs);
        }
    }
    inputs_by_artifact
}

/// Only a step waits for an input that is asked for during the run. A stage's `if` would silently take the default.
fn asked_input_in_condition(spec: &DeploymentSpec) -> Option<Diagnostic> {
    if !spec.declared_inputs().any(|(_, input)| input.asked) {
        return None;
    }
    let is_asked = |name: &str| spec.declared_inputs().any(|(declared, input)| declared == name && input.asked);
    for stage in &spec.stages {
        let Some(condition) = &stage.common.condition else { continue };
        let template = condition.template();
        let inputs = trace(&static_scope(spec, stage), template).inputs;
        if let Some(input) = inputs.iter().find(|name| is_asked(name)) {
            let message = format!("a stage's `if` cannot wait for the input `{input}`");
            let problem = Diagnostic::error(Code::InvalidValue, template.at(), message);
            return Some(problem.hint("put the `if` on a group of its steps"));
        }
    }
    None
}
