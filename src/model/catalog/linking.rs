//! Gives pipelines the templates, chained pipelines, input sets and triggers that the repository has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::broken::BrokenEntities;
use super::index::Index;
use super::misspelt::SpellChecker;
use super::parsed_files::ParsedFiles;
use super::{Key, Problem, Sources, is_called};
use crate::base::diagnostic::{Code, Diagnostic, Hint};
use crate::base::expr::Value;
use crate::model::entities::{Entity, EntitySource, Kind, Pipeline, Trigger, UserTemplate};

/// The result of linking one pipeline.
pub(super) struct Linked {
    pub pipeline: Result<Arc<Pipeline>, Problem>,
    pub diagnostics: Vec<Diagnostic>,
}

/// The result of linking all pipelines.
pub(super) struct LinkReport {
    pub diagnostics: Vec<Diagnostic>,
    /// For each linked pipeline, the paths that it names now that its templates are copied in.
    pub named_paths: Vec<Vec<String>>,
}

/// Links a pipeline, with these values for the inputs that shape it.
pub(super) fn link(index: &Index, pipeline: &Pipeline, given: &BTreeMap<String, Value>) -> Linked {
    let (linked, mut diagnostics) = pipeline.written.link(Some(index), &triggers_of(index, pipeline), given);
    let first_error = diagnostics.iter().find(|diagnostic| diagnostic.is_error()).cloned();
    // An error in a trigger file is reported too, but it does not break the pipeline.
    if let Some(linked) = &linked {
        diagnostics.extend_from_slice(&linked.written.of_triggers);
    }
    let pipeline = match (first_error, linked) {
        (Some(error), _) => Err(error.into()),
        (None, Some(linked)) => Ok(linked.into()),
        (None, None) => Err(Diagnostic::error(Code::InvalidValue, &pipeline.at, "this pipeline cannot be read").into()),
    };
    Linked { pipeline, diagnostics }
}

/// Replaces each pipeline that depends on other entities by its linked form.
pub(super) fn link_all(
    index: &mut Index,
    files: &ParsedFiles,
    broken: &BrokenEntities,
    sources: &mut Sources,
) -> LinkReport {
    let replacements = linked_pipelines(index, broken);
    let mut diagnostics = triggers_without_pipeline(index, files);
    let mut named_paths = Vec::new();
    for (key, linked) in replacements {
        diagnostics.extend(linked.diagnostics);
        let entity = match linked.pipeline {
            Ok(pipeline) => Ok(Entity::Pipeline(pipeline)),
            Err(problem) => Err(sources.attach(Arc::unwrap_or_clone(problem)).into()),
        };
        if let Ok(entity) = &entity {
            named_paths.push(entity.named_paths());
        }
        index.replace(&key, entity);
    }
    if diagnostics.iter().all(|diagnostic| diagnostic.code != Code::Cycle) {
        diagnostics.extend(template_cycles(index));
    }
    let diagnostics = diagnostics.into_iter().map(|diagnostic| sources.attach(diagnostic)).collect();
    LinkReport { diagnostics, named_paths }
}

/// Lists what to put in the pipelines' slots. Where a pipeline is listed twice, the later entry wins.
fn linked_pipelines(index: &Index, broken: &BrokenEntities) -> Vec<(Key, Linked)> {
    let mut replacements = Vec::new();
    for (key, slot) in index.of_kind(Kind::Pipeline) {
        let Ok(Entity::Pipeline(pipeline)) = &slot.entity else { continue };
        if pipeline.written.refers_to_others || !triggers_of(index, pipeline).is_empty() {
            replacements.push((key.clone(), link(index, pipeline, &BTreeMap::new())));
        }
    }
    for (key, slot) in index.of_kind(Kind::Pipeline) {
        if let Ok(pipeline) = &slot.entity
            && let Some(problem) = broken.push_trigger_of(pipeline.identity())
        {
            replacements.push((key.clone(), Linked { pipeline: Err(problem.clone()), diagnostics: Vec::new() }));
        }
    }
    replacements
}

fn triggers(index: &Index) -> impl Iterator<Item = &Arc<Trigger>> {
    index.valid(Kind::Trigger).filter_map(|entity| match entity {
        Entity::Trigger(trigger) => Some(trigger),
        _ => None,
    })
}

/// Lists the enabled trigger files that name a pipeline.
fn triggers_of(index: &Index, pipeline: &Pipeline) -> Vec<Arc<Trigger>> {
    triggers(index)
        .filter(|trigger| trigger.enabled && is_called(&pipeline.facts.identity, &trigger.pipeline.text))
        .cloned()
        .collect()
}

fn triggers_without_pipeline(index: &Index, files: &ParsedFiles) -> Vec<Diagnostic> {
    let spelling = SpellChecker::new(index, files);
    let mut warnings = Vec::new();
    for trigger in triggers(index) {
        let name = &trigger.pipeline;
        if index.find(Kind::Pipeline, &name.text).is_some() || spelling.is_misspelt(Kind::Pipeline, &name.text) {
            continue;
        }
        let message = format!("the pipeline `{}` is not defined, so this trigger never fires", name.text);
        let hint = Hint::choose_from(&name.text, index.ids(Kind::Pipeline));
        warnings.push(Diagnostic::warning(Code::Undefined, &name.at, message).hint(hint));
    }
    warnings
}

/// Finds the templates that come to use themselves. Linking notices that only once a pipeline uses them.
fn template_cycles(index: &Index) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    for entity in index.valid(Kind::Template) {
        if let Entity::Template(template) = entity
            && let Some(error) = cycle_through(index, template)
        {
            errors.push(error);
        }
    }
    errors
}

fn cycle_through(index: &Index, template: &Arc<UserTemplate>) -> Option<Diagnostic> {
    let mut pending = template.uses();
    let mut seen = BTreeSet::new();
    while let Some(name) = pending.pop() {
        let Some(slot) = index.find_template(&name.text) else { continue };
        let Ok(Entity::Template(used)) = &slot.entity else { continue };
        if !seen.insert(&used.identity.id) {
            continue;
        }
        if Arc::ptr_eq(used, template) {
            let message = format!("through this, the template `{}` uses itself", used.identity.id);
            return Some(Diagnostic::error(Code::Cycle, &name.at, message).hint("remove one of these uses"));
        }
        pending.extend(used.uses());
    }
    None
}
