//! Whole entities that apply to nothing, because a name in them is misspelt or out of place.
//!
//! Overrides for `Production` would leave `production` with the service's own values. So they count as broken
//! overrides for `production`. A name that is like no other is more likely left from something that was removed,
//! and only gets a warning.

use super::{Broken, Catalog, Sources, is_called};
use crate::base::diagnostic::{Code, Diagnostic, Location, is_slip_for};
use crate::model::entities::{
    Clues, Entity, Identity, Infrastructure, InfrastructureItem, Kind, ServiceItem, unscoped,
};

enum Lookup {
    Defined,
    /// With the id that was meant.
    Misspelt(String),
    Unknown,
}

impl Catalog {
    /// Adds these entities to the broken ones, and corrects the names in the clues of all. Returns the errors.
    pub(super) fn find_misspelt_names(&mut self, sources: &mut Sources) -> Vec<Diagnostic> {
        let mut found = self.misspelt_health_checks();
        for slot in self.slots.values() {
            if let Ok(entity) = &slot.entity {
                found.extend(self.misspelt_in(entity, &slot.at));
            }
        }
        let errors: Vec<Diagnostic> = found.iter().map(|broken| sources.attach((*broken.problem).clone())).collect();
        for (broken, error) in found.iter_mut().zip(&errors) {
            broken.problem = error.clone().into();
        }
        let mut all = std::mem::take(&mut self.broken);
        all.append(&mut found);
        for broken in &mut all {
            self.correct(&mut broken.clues);
        }
        self.broken = all;
        errors
    }

    fn misspelt_in(&self, entity: &Entity, at: &Location) -> Vec<Broken> {
        let broken = |kind, problem: Diagnostic, clues| Broken {
            kind,
            id: entity.identity().id.clone(),
            problem: problem.into(),
            clues,
        };
        let mut found = Vec::new();
        match entity {
            Entity::Overrides(overrides) => {
                let names = [
                    (Kind::Environment, Some(&overrides.environment)),
                    (Kind::Service, overrides.service.as_ref()),
                    (Kind::Infrastructure, overrides.infrastructure.as_ref()),
                ];
                for (kind, name) in names {
                    if let Some(name) = name
                        && let Some(problem) = self.misspelling(kind, &name.text, &name.at)
                    {
                        found.push(broken(Kind::Overrides, problem, Clues::of(entity).unwrap_or_default()));
                    }
                }
            }
            Entity::Environment(environment) => {
                for name in environment.service_overrides.keys() {
                    let Some(problem) = self.misspelling(Kind::Service, &name.text, &name.at) else { continue };
                    let mut clues = Clues::default();
                    clues.environments = vec![environment.facts.identity.id.clone()];
                    clues.service = Some(name.text.clone());
                    found.push(broken(Kind::Overrides, problem, clues));
                }
            }
            Entity::Infrastructure(infrastructure) => {
                let slip = match &infrastructure.environment {
                    Some(name) => self.misspelling(Kind::Environment, name, at).map(|problem| (name.clone(), problem)),
                    None => self.misplaced_environment(infrastructure, at),
                };
                if let Some((environment, problem)) = slip {
                    let mut clues = Clues::default();
                    let problem = problem.pointing_at(&environment);
                    clues.environments = vec![environment];
                    found.push(broken(Kind::Infrastructure, problem, clues));
                }
            }
            Entity::Trigger(trigger) if trigger.enabled => {
                if let Some(problem) = self.misspelling(Kind::Pipeline, &trigger.pipeline.text, &trigger.pipeline.at) {
                    found.push(broken(Kind::Trigger, problem, Clues::of(entity).unwrap_or_default()));
                }
            }
            _ => {}
        }
        found
    }

    /// Tells whether a name has been reported here, so that it needs no warning as well.
    pub(super) fn is_misspelt(&self, kind: Kind, name: &str) -> bool {
        matches!(self.look_up(kind, name), Lookup::Misspelt(_))
    }

    fn misspelling(&self, kind: Kind, name: &str, at: &Location) -> Option<Diagnostic> {
        let Lookup::Misspelt(meant) = self.look_up(kind, name) else { return None };
        let problem = Diagnostic::error(Code::Undefined, at, format!("the {kind} `{name}` is not defined"));
        Some(problem.hint(format!("did you mean `{meant}`?")))
    }

    /// Finds an `environment` that is indented too far, and so leaves that environment with no infrastructure.
    /// Its services would then go to wherever the daemon's kubeconfig points.
    fn misplaced_environment(&self, infrastructure: &Infrastructure, at: &Location) -> Option<(String, Diagnostic)> {
        let variable = infrastructure.variables.get("environment").and_then(|value| value.as_literal());
        let name = variable.or(infrastructure.identity.tags.get("environment").map(String::as_str))?;
        let environment = self.find(Kind::Environment, name)?.1.entity.as_ref().ok()?.as_environment()?;
        let is_joined = self
            .of_kind(Kind::Infrastructure)
            .any(|(key, _)| key.within.as_ref().is_some_and(|within| is_called(&environment.facts.identity, within)));
        let mut choices = self
            .whole(Kind::Pipeline)
            .filter_map(Entity::as_pipeline)
            .flat_map(|pipeline| pipeline.environment_items());
        let is_chosen = choices
            .any(|item| is_called(&environment.facts.identity, &item.name.text) && item.deploy_to.names.is_some());
        if !environment.infrastructures.is_empty() || is_joined || is_chosen {
            return None;
        }
        let message = format!("this infrastructure is in no environment, and `{name}` has no other");
        let problem = Diagnostic::error(Code::MissingKey, at, message);
        Some((
            name.to_owned(),
            problem.hint(format!("line up `environment: {name}` with the infrastructure's other keys")),
        ))
    }

    fn correct(&self, clues: &mut Clues) {
        for name in &mut clues.environments {
            if let Lookup::Misspelt(meant) = self.look_up(Kind::Environment, name) {
                *name = meant;
            }
        }
        let names = [
            (Kind::Service, &mut clues.service),
            (Kind::Infrastructure, &mut clues.infrastructure),
            (Kind::Pipeline, &mut clues.pipeline),
        ];
        for (kind, written) in names {
            let Some(name) = written else { continue };
            match self.look_up(kind, name) {
                Lookup::Defined => {}
                Lookup::Misspelt(meant) => *name = meant,
                // It may be a variable that has lost its indent, so it narrows nothing.
                Lookup::Unknown => *written = None,
            }
        }
    }

    fn look_up(&self, kind: Kind, name: &str) -> Lookup {
        if self.find(kind, name).is_some() {
            return Lookup::Defined;
        }
        // Each as its id and a name that it goes by.
        let mut known: Vec<(&str, &str)> = self.of_kind(kind).map(|(key, _)| (&*key.id, &*key.id)).collect();
        for identity in self.whole(kind).map(Entity::identity).chain(self.defined_inline(kind)) {
            known.extend([(&*identity.id, &*identity.id), (&*identity.id, &*identity.name)]);
        }
        let name = unscoped(name);
        if name == super::DEFAULT || known.iter().any(|(_, known)| *known == name) {
            return Lookup::Defined;
        }
        match known.into_iter().find(|(_, known)| is_slip_for(name, known)) {
            Some((id, _)) => Lookup::Misspelt(id.to_owned()),
            None => Lookup::Unknown,
        }
    }

    fn whole(&self, kind: Kind) -> impl Iterator<Item = &Entity> {
        self.of_kind(kind).filter_map(|(_, slot)| slot.entity.as_ref().ok())
    }

    /// Lists the entities of a kind that are defined inside a pipeline or an environment.
    fn defined_inline(&self, kind: Kind) -> Vec<&Identity> {
        let mut services = Vec::new();
        let mut inline_environments = Vec::new();
        // A broken pipeline still defines them, and what names them is not at fault.
        let entities = self.parsed.values().flat_map(|(_, file)| &file.documents).flat_map(|document| &document.entity);
        for pipeline in entities.filter_map(Entity::as_pipeline) {
            for item in pipeline.service_items() {
                if let ServiceItem::Inline(_, service) = item {
                    services.push(&service.identity);
                }
            }
            inline_environments.extend(pipeline.environment_items().flat_map(|item| &item.inline));
        }
        match kind {
            Kind::Service => services,
            Kind::Environment => inline_environments.into_iter().map(|inline| &inline.facts.identity).collect(),
            Kind::Infrastructure => {
                let environments = self.whole(Kind::Environment).filter_map(Entity::as_environment);
                let items = environments.chain(inline_environments).flat_map(|found| &found.infrastructures);
                let inline = items.filter_map(|item| match item {
                    InfrastructureItem::Inline(inline) => Some(&inline.identity),
                    InfrastructureItem::Named(_) => None,
                });
                inline.collect()
            }
            _ => Vec::new(),
        }
    }
}
