//! Mistakes that checking names does not find.

use super::{Outputs, Recipe};
use crate::diagnostic::{Code, Diagnostic, nearest};
use crate::expr::{Condition, Template, Trace};
use crate::spec::{Action, BuiltIn, Pipeline, Step};

/// Warns of what is sure to go wrong in a run, though every name exists.
pub(super) fn foreseeable(recipe: &Recipe, pipeline: &Pipeline) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    let is_version = |name: &&String| recipe.version_inputs.values().any(|names| names.contains(*name));
    for name in recipe.required.iter().filter(|name| !pipeline.on_push.is_empty() && !is_version(name)) {
        let warning = Diagnostic::warning(
            Code::MissingKey,
            &pipeline.at,
            format!("a push cannot give the input `{name}` a value, so its runs fail"),
        );
        warnings.push(warning.hint("give the input a `default`"));
    }
    for stage in &recipe.stages {
        let scope = recipe.scope(stage, None, &Outputs::new());
        let is_fixed = |template: &Template| {
            let mut trace = Trace::default();
            scope.trace(template, false, &mut trace);
            trace.errors.is_empty() && trace.inputs.is_empty() && trace.secrets.is_empty() && !trace.needs_run
        };
        let conditions = stage.steps.iter().map(|step| &step.condition).chain([&stage.common.condition]).flatten();
        let conditions = conditions
            .filter(|condition| is_fixed(condition.template()))
            .map(|condition| (condition.template(), scope.holds(condition).err()));
        let texts = stage
            .steps
            .iter()
            .filter(|step| step.condition.is_none())
            .flat_map(Step::templates)
            .filter(|template| is_fixed(template));
        let errors = conditions.chain(texts.map(|template| (template, scope.render(template).err())));
        warnings.extend(errors.filter_map(|(template, error)| Some(error?.diagnostic(template.at()).into_warning())));
        for (step, template) in
            stage.steps.iter().flat_map(|step| step.templates().into_iter().map(move |template| (step, template)))
        {
            for (expression, reference) in template
                .expressions()
                .flat_map(|expression| expression.references.iter().map(move |reference| (expression, reference)))
            {
                let [root, id, .., key] = reference.path.as_slice() else { continue };
                let source = stage
                    .steps
                    .iter()
                    .find(|other| root == "steps" && other.id == *id && other.id != step.id)
                    .map(|other| &other.action);
                let Some(Action::Run(script)) = source else { continue };
                if let Some(near) = nearest(key, script.outputs.keys().map(String::as_str))
                    .filter(|near| near != key && !script.script.source().contains(&format!("{key}=")))
                {
                    let warning = Diagnostic::warning(
                        Code::Expression,
                        template.at(),
                        format!("the step `{id}` declares no output `{key}`"),
                    );
                    warnings.push(warning.hint(format!("did you mean `{near}`?")).pointing_at(&expression.written));
                }
            }
        }
    }
    warnings
}

/// Secrets are fetched only for a script, so nothing that belay decides or records can depend on one.
pub(super) fn misplaced_secrets(recipe: &Recipe) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    if recipe.templates().into_iter().flat_map(Template::expressions).all(|expression| expression.secrets.is_empty()) {
        return problems;
    }
    for stage in &recipe.stages {
        let scope = recipe.scope(stage, None, &Outputs::new());
        let steps = || stage.steps.iter().chain(&stage.rollback);
        let conditions =
            steps().map(|step| &step.condition).chain([&stage.common.condition, &recipe.pipeline.common.condition]);
        let versions = recipe
            .service
            .iter()
            .flat_map(|service| service.artifacts.values())
            .flat_map(|artifact| artifact.version());
        let checks = steps().filter(|step| step.action.is_check()).flat_map(Step::templates);
        for template in conditions
            .flatten()
            .map(Condition::template)
            .chain(versions)
            .chain(checks)
            .chain(recipe.layer.named_paths())
            .chain(steps().filter_map(Step::built_in).flat_map(BuiltIn::paths))
        {
            let mut trace = Trace::default();
            scope.trace(template, false, &mut trace);
            problems.extend((!trace.secrets.is_empty()).then(|| misplaced_secret(template)));
        }
    }
    problems
}

pub(super) fn misplaced_secret(template: &Template) -> Diagnostic {
    Diagnostic::error(Code::Expression, template.at(), "a secret cannot be read here")
        .hint("read it in a script, or in a variable that only scripts use")
}
