//! Mistakes that checking names does not find.

use std::collections::BTreeSet;

use crate::base::diagnostic::{Code, Diagnostic, nearest};
use crate::base::expr::{Condition, Template, Trace};
use crate::base::snapshot::{Commit, RefName, Tree};
use crate::model::entities::{Action, Container, Pipeline, Step, all_of};
use crate::model::plan::{DeploymentSpec, Facts, Outputs, Values};
use crate::model::step_kind::Occupancy;

/// Warns of what is sure to go wrong in a run, though every name exists.
pub fn foreseeable(spec: &DeploymentSpec, pipeline: &Pipeline) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    let is_version = |name: &&String| spec.version_inputs.values().any(|names| names.contains(*name));
    for name in spec.required.iter().filter(|name| !pipeline.on_push.is_empty() && !is_version(name)) {
        let warning = Diagnostic::warning(
            Code::MissingKey,
            &pipeline.at,
            format!("a push cannot give the input `{name}` a value, so its runs fail"),
        );
        warnings.push(warning.hint("give the input a `default`"));
    }
    let owners =
        || spec.target().into_iter().flat_map(|target| [target.service, target.environment, target.infrastructure]);
    let is_open =
        |name: &String| spec.layer.inputs.contains_key(name) || !owners().any(|id| name.starts_with(&format!("{id}.")));
    for (name, input) in
        spec.stages.iter().flat_map(|stage| &stage.common.inputs).filter(|(name, input)| input.hole && !is_open(name))
    {
        let at = input.computed.as_ref().map_or(&spec.stages[0].at, Template::at);
        let warning = Diagnostic::warning(
            Code::Undefined,
            at,
            format!("`{name}` is not left open with `<+input>`, so this value is not used"),
        );
        warnings.push(warning.hint("write `<+input>` there in its entity, or remove this value"));
    }
    for stage in &spec.stages {
        let scope = spec.scope(stage, None, &Outputs::new());
        let is_fixed = |template: &Template| {
            let mut trace = Trace::default();
            scope.trace(template, false, &mut trace);
            trace.errors.is_empty() && trace.inputs.is_empty() && trace.secrets.is_empty() && !trace.needs_run
        };
        let conditions = stage.all_steps().map(|step| &step.condition).chain([&stage.common.condition]).flatten();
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
                    .and_then(Step::kind)
                    .filter(|kind| kind.effects().occupancy != Occupancy::Background);
                let Some(script) = source.and_then(|kind| kind.script()) else { continue };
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

/// Finds a tag whose expression is empty in every run. A chart would fall back on its own version, or on `latest`.
pub fn empty_tag(spec: &DeploymentSpec) -> Option<Diagnostic> {
    let artifacts = spec.service.as_ref()?.artifacts.values().filter(|artifact| artifact.digest.is_none());
    for tag in artifacts.flat_map(|artifact| &artifact.tag).filter(|tag| tag.as_literal().is_none()) {
        if tag.references().any(|reference| reference.path[0] == "inputs") {
            continue;
        }
        let scope = spec.scope(&spec.stages[0], None, &Outputs::new());
        let mut trace = Trace::default();
        scope.trace(tag, false, &mut trace);
        let is_fixed = trace.inputs.is_empty() && trace.secrets.is_empty() && !trace.needs_run;
        if is_fixed && scope.render(tag).is_ok_and(|text| text.trim().is_empty()) {
            let problem = Diagnostic::error(Code::InvalidValue, tag.at(), "this artifact's tag is empty");
            return Some(problem.hint("give the variable that it reads a value"));
        }
    }
    None
}

/// Finds a destination, such as a namespace, that is named after the branch. A target is in one place, so each branch's deployment
/// would move it, and prune the last one's objects.
pub fn place_by_branch(spec: &DeploymentSpec, pipeline: &Pipeline) -> Option<Diagnostic> {
    if !spec.is_restorable() || matches!(&pipeline.on_push[..], [only] if only.is_for_one_branch()) {
        return None;
    }
    let place = spec.infrastructure.as_ref()?;
    let commit = Commit::without_history("", Tree::empty().id());
    let inputs = Values::new();
    for (stage, step) in spec.applying_steps() {
        let Some(kind) = step.kind() else { continue };
        for (key, template) in kind.destination(place) {
            // Most read only their target's names, and are not worth evaluating for each of thousands of targets.
            if template.as_literal().is_some() || template.references().all(|reference| is_target_name(&reference.path))
            {
                continue;
            }
            let mut places = BTreeSet::new();
            for branch in ["main", "master", "pr-1", "pr-2"] {
                let git_ref = RefName::Branch(branch.to_owned());
                let facts = Some(Facts::of_push(&git_ref, &commit, &inputs));
                let scope = spec.step_scope(stage, step, facts, &Outputs::new(), None);
                places.extend(scope.render(template).ok());
            }
            if places.len() > 1 {
                let message =
                    format!("this `{key}` depends on the branch, so one branch would delete another's objects");
                let hint = "give each branch an environment of its own, or limit `on.push.branches` to one";
                return Some(Diagnostic::error(Code::InvalidValue, template.at(), message).hint(hint));
            }
        }
    }
    None
}

fn is_target_name(path: &[String]) -> bool {
    let [entity, field] = path else { return false };
    ["service", "env", "infra"].contains(&entity.as_str()) && ["name", "id", "identifier"].contains(&field.as_str())
}

/// Secrets are fetched only for a script, so nothing that belay decides or records can depend on one.
pub fn misplaced_secrets(spec: &DeploymentSpec) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    if spec.templates().into_iter().flat_map(Template::expressions).all(|expression| expression.secrets.is_empty()) {
        return problems;
    }
    for stage in &spec.stages {
        let scope = spec.scope(stage, None, &Outputs::new());
        let steps = || stage.all_steps().chain(all_of(&stage.rollback));
        let conditions =
            steps().map(|step| &step.condition).chain([&stage.common.condition, &spec.pipeline.common.condition]);
        let versions =
            spec.service.iter().flat_map(|service| service.artifacts.values()).flat_map(|artifact| artifact.version());
        let is_decided = |step: &&Step| {
            matches!(
                step.action,
                Action::Approval(_) | Action::Policy(_) | Action::Wait(_) | Action::Queue(_) | Action::Email(_)
            )
        };
        let loops = steps().flat_map(|step| &step.strategy);
        let loops = loops
            .flat_map(|strategy| strategy.templates().into_iter().chain(strategy.condition().map(Condition::template)));
        let of_polls = steps().filter(|step| step.action.is_check()).flat_map(Step::verdicts);
        let checks = steps()
            .filter(is_decided)
            .flat_map(Step::templates)
            .chain(loops)
            .chain(of_polls)
            .chain(stage.outputs.values());
        for template in conditions
            .flatten()
            .map(Condition::template)
            .chain(versions)
            .chain(checks)
            .chain(spec.layer.named_paths())
            .chain(steps().flat_map(|step| spec.delegate(stage, step)))
            // Anyone who can list processes or pods can read these.
            .chain(steps().flat_map(crate::model::plan::spec::placement::containers).flat_map(Container::templates))
            .chain(steps().flat_map(Step::files))
        {
            let mut trace = Trace::default();
            scope.trace(template, false, &mut trace);
            problems.extend((!trace.secrets.is_empty()).then(|| misplaced_secret(template)));
        }
    }
    problems
}

pub fn misplaced_secret(template: &Template) -> Diagnostic {
    Diagnostic::error(Code::Expression, template.at(), "a secret cannot be read here")
        .hint("read it in a script, or in a variable that only scripts use")
}
