//! Finds valid entities that apply to nothing, because a name in them is misspelt or out of place.
//!
//! Overrides for `Production` would leave `production` with the service's own values. So they count as broken
//! overrides for `production`. A name that is like no other is more likely left from something that was removed,
//! and only gets a warning.

use std::sync::Arc;

use super::broken::BrokenEntities;
use super::index::Index;
use super::parsed_files::ParsedFiles;
use super::{Broken, DEFAULT, Sources, health_checks, is_called};
use crate::base::diagnostic::{Code, Diagnostic, Hint, Location, is_typo_for};
use crate::model::entities::{
    Clues, Entity, Environment, Identity, Infrastructure, InfrastructureItem, Kind, Name, Overrides, ServiceItem,
    unscoped,
};

/// Adds such entities to the broken ones, and corrects the names in the clues of all of those. Returns the errors.
pub(super) fn mark_as_broken(
    index: &Index,
    files: &ParsedFiles,
    broken: &mut BrokenEntities,
    sources: &mut Sources,
) -> Vec<Diagnostic> {
    let spelling = SpellChecker::new(index, files);
    let mut misspelt = health_checks::misspelt(index, files);
    for slot in index.slots().values() {
        if let Ok(entity) = &slot.entity {
            misspelt.extend(spelling.check(entity, &slot.at));
        }
    }

    let mut errors = Vec::new();
    for entity in misspelt {
        let error = sources.attach(Arc::unwrap_or_clone(entity.problem));
        errors.push(error.clone());
        broken.push(Broken { problem: error.into(), ..entity });
    }
    for clues in broken.clues_mut() {
        spelling.correct(clues);
    }
    errors
}

enum Spelling {
    Defined,
    Misspelt { meant: String },
    Unknown,
}

/// Compares names with those of all entities, including the entities that are defined inline.
pub(super) struct SpellChecker<'a> {
    index: &'a Index,
    files: &'a ParsedFiles,
}

impl<'a> SpellChecker<'a> {
    pub fn new(index: &'a Index, files: &'a ParsedFiles) -> Self {
        Self { index, files }
    }

    /// Tells whether a name gets an error from [`mark_as_broken`], so that it needs no warning as well.
    pub fn is_misspelt(&self, kind: Kind, name: &str) -> bool {
        matches!(self.look_up(kind, name), Spelling::Misspelt { .. })
    }

    /// Returns a broken entity for each misspelt name in `entity`.
    fn check(&self, entity: &Entity, at: &Location) -> Vec<Broken> {
        let mut found = Vec::new();
        let mut add = |kind, error: Diagnostic, clues| {
            found.push(Broken { kind, id: entity.identity().id.clone(), problem: error.into(), clues });
        };
        match entity {
            Entity::Overrides(overrides) => {
                for error in self.check_overrides(overrides) {
                    add(Kind::Overrides, error, Clues::of(entity).unwrap_or_default());
                }
            }
            Entity::Environment(environment) => {
                for service in environment.service_overrides.keys() {
                    let Some(error) = self.check_name(Kind::Service, service) else { continue };
                    let clues = Clues {
                        environments: vec![environment.facts.identity.id.clone()],
                        service: Some(service.text.clone()),
                        ..Clues::default()
                    };
                    add(Kind::Overrides, error, clues);
                }
            }
            Entity::Infrastructure(infrastructure) => {
                if let Some((environment, error)) = self.check_infrastructure(infrastructure, at) {
                    let clues = Clues { environments: vec![environment.to_owned()], ..Clues::default() };
                    add(Kind::Infrastructure, error.pointing_at(environment), clues);
                }
            }
            Entity::Trigger(trigger) if trigger.enabled => {
                if let Some(error) = self.check_name(Kind::Pipeline, &trigger.pipeline) {
                    add(Kind::Trigger, error, Clues::of(entity).unwrap_or_default());
                }
            }
            _ => {}
        }
        found
    }

    fn check_overrides(&self, overrides: &Overrides) -> Vec<Diagnostic> {
        let mut errors = Vec::new();
        errors.extend(self.check_name(Kind::Environment, &overrides.environment));
        if let Some(service) = &overrides.service {
            errors.extend(self.check_name(Kind::Service, service));
        }
        if let Some(infrastructure) = &overrides.infrastructure {
            errors.extend(self.check_name(Kind::Infrastructure, infrastructure));
        }
        errors
    }

    /// Returns the environment as it is written, with the error about it.
    fn check_infrastructure<'i>(
        &self,
        infrastructure: &'i Infrastructure,
        at: &Location,
    ) -> Option<(&'i str, Diagnostic)> {
        if let Some(environment) = &infrastructure.environment {
            return Some((environment, self.check_text(Kind::Environment, environment, at)?));
        }

        // An `environment` that is indented too far becomes a variable or a tag. If that leaves the environment with
        // no infrastructure, its services would go to wherever the daemon's kubeconfig points.
        let variable = infrastructure.variables.get("environment").and_then(|value| value.as_literal());
        let tag = infrastructure.identity.tags.get("environment").map(String::as_str);
        let name = variable.or(tag)?;
        let environment = self.index.find_valid(Kind::Environment, name)?.as_environment()?;
        if self.has_infrastructure(environment) {
            return None;
        }
        let message = format!("this infrastructure is in no environment, and `{name}` has no other");
        let hint = format!("line up `environment: {name}` with the infrastructure's other keys");
        Some((name, Diagnostic::error(Code::MissingKey, at, message).hint(hint)))
    }

    /// Tells whether an environment lists an infrastructure, is joined by one, or is given one by a pipeline.
    fn has_infrastructure(&self, environment: &Environment) -> bool {
        let identity = &environment.facts.identity;
        let is_joined = self.index.of_kind(Kind::Infrastructure).any(|(key, _)| key.is_within(identity));
        let pipelines = self.index.valid(Kind::Pipeline).filter_map(Entity::as_pipeline);
        let is_given = pipelines
            .flat_map(|pipeline| pipeline.environment_items())
            .any(|item| is_called(identity, &item.name.text) && item.deploy_to.names.is_some());
        !environment.infrastructures.is_empty() || is_joined || is_given
    }

    fn check_name(&self, kind: Kind, name: &Name) -> Option<Diagnostic> {
        self.check_text(kind, &name.text, &name.at)
    }

    fn check_text(&self, kind: Kind, name: &str, at: &Location) -> Option<Diagnostic> {
        let Spelling::Misspelt { meant } = self.look_up(kind, name) else { return None };
        let error = Diagnostic::error(Code::Undefined, at, format!("the {kind} `{name}` is not defined"));
        Some(error.hint(Hint::did_you_mean(meant)))
    }

    fn correct(&self, clues: &mut Clues) {
        for name in &mut clues.environments {
            if let Spelling::Misspelt { meant } = self.look_up(Kind::Environment, name) {
                *name = meant;
            }
        }
        self.correct_clue(Kind::Service, &mut clues.service);
        self.correct_clue(Kind::Infrastructure, &mut clues.infrastructure);
        self.correct_clue(Kind::Pipeline, &mut clues.pipeline);
    }

    fn correct_clue(&self, kind: Kind, clue: &mut Option<String>) {
        let Some(name) = clue else { return };
        match self.look_up(kind, name) {
            Spelling::Defined => {}
            Spelling::Misspelt { meant } => *name = meant,
            // The clue may be a variable that has lost its indent, so it narrows nothing.
            Spelling::Unknown => *clue = None,
        }
    }

    fn look_up(&self, kind: Kind, name: &str) -> Spelling {
        if self.index.find(kind, name).is_some() {
            return Spelling::Defined;
        }
        let aliases = self.aliases(kind);
        let name = unscoped(name);
        if name == DEFAULT || aliases.iter().any(|alias| alias.text == name) {
            return Spelling::Defined;
        }
        match aliases.iter().find(|alias| is_typo_for(name, alias.text)) {
            Some(alias) => Spelling::Misspelt { meant: alias.id.to_owned() },
            None => Spelling::Unknown,
        }
    }

    /// Lists every id and name that the entities of a kind go by.
    fn aliases(&self, kind: Kind) -> Vec<Alias<'a>> {
        let mut aliases = Vec::new();
        for (key, _) in self.index.of_kind(kind) {
            aliases.push(Alias { text: &key.id, id: &key.id });
        }
        for identity in self.index.valid(kind).map(Entity::identity).chain(self.defined_inline(kind)) {
            aliases.push(Alias { text: &identity.id, id: &identity.id });
            aliases.push(Alias { text: &identity.name, id: &identity.id });
        }
        aliases
    }

    /// Lists the entities of a kind that are defined inside a pipeline or an environment.
    ///
    /// Broken pipelines count too: they still define these entities, and what names them is not at fault.
    fn defined_inline(&self, kind: Kind) -> Vec<&'a Identity> {
        let mut identities = Vec::new();
        match kind {
            Kind::Service => {
                for item in self.files.pipelines().flat_map(|pipeline| pipeline.service_items()) {
                    if let ServiceItem::Inline(_, service) = item {
                        identities.push(&service.identity);
                    }
                }
            }
            Kind::Environment => {
                identities.extend(self.inline_environments().map(|environment| &environment.facts.identity));
            }
            Kind::Infrastructure => {
                let environments = self.index.valid(Kind::Environment).filter_map(Entity::as_environment);
                for environment in environments.chain(self.inline_environments()) {
                    for item in &environment.infrastructures {
                        if let InfrastructureItem::Inline(infrastructure) = item {
                            identities.push(&infrastructure.identity);
                        }
                    }
                }
            }
            _ => {}
        }
        identities
    }

    fn inline_environments(&self) -> impl Iterator<Item = &'a Arc<Environment>> {
        let items = self.files.pipelines().flat_map(|pipeline| pipeline.environment_items());
        items.filter_map(|item| item.inline.as_ref())
    }
}

/// An id or a name, with the id of the entity that goes by it.
struct Alias<'a> {
    text: &'a str,
    id: &'a str,
}
