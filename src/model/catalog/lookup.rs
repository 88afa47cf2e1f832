//! Resolves the names that entities give each other.

use std::sync::Arc;

use super::{Catalog, Key, Problem, Slot};
use crate::base::diagnostic::{Code, Diagnostic, nearest};
use crate::model::entities::{
    Entity, Environment, Identity, Infrastructure, InfrastructureItem, Kind, Name, Service, unscoped,
};
use crate::model::entities::{EnvironmentGroup, Overrides};

/// The environment of a stage that names none, and the infrastructure of an environment that has none.
pub const DEFAULT: &str = "default";

/// An entity's id, with the entity or what is wrong with it.
pub type Found<T> = (String, Result<Arc<T>, Problem>);

impl Catalog {
    /// Finds an entity by id, else by name. A scope such as `account.` means this repository.
    pub fn find(&self, kind: Kind, text: &str) -> Option<(&Key, &Slot)> {
        let by_id = |id: &str| self.slots.get_key_value(&Key { kind, within: None, id: id.to_owned() });
        let find = |text: &str| by_id(text).or_else(|| by_id(self.ids_by_name.get(&(kind, text.to_owned()))?));
        find(text).or_else(|| find(unscoped(text)))
    }

    /// Returns the repository's encrypted value for a secret.
    pub fn ciphertext(&self, id: &str) -> Option<String> {
        Some(self.find(Kind::Secret, id)?.1.entity.as_ref().ok()?.as_secret()?.age.clone())
    }

    pub fn group(&self, name: &Name) -> Found<EnvironmentGroup> {
        self.resolve(Kind::EnvironmentGroup, name, |entity| {
            if let Entity::EnvironmentGroup(group) = entity { Some(group) } else { None }
        })
    }

    /// Lists the overrides in files of their own that are for an environment. See also [`Self::broken_overrides`].
    pub fn overrides(&self, environment: &Identity) -> Result<Vec<&Overrides>, Problem> {
        let mut found = Vec::new();
        for (key, slot) in self.of_kind(Kind::Overrides) {
            if !key.within.as_ref().is_some_and(|name| is_called(environment, name)) {
                continue;
            }
            match &slot.entity {
                Ok(Entity::Overrides(overrides)) => found.push(&**overrides),
                Err(problem) if problem.code == Code::Redefined => return Err(problem.clone()),
                _ => {}
            }
        }
        Ok(found)
    }

    pub fn service(&self, name: &Name) -> Found<Service> {
        self.resolve(Kind::Service, name, Entity::as_service)
    }

    pub fn environment(&self, name: &Name) -> Found<Environment> {
        if name.text == DEFAULT && self.find(Kind::Environment, DEFAULT).is_none() {
            return (DEFAULT.to_owned(), Ok(Environment::implicit(DEFAULT).into()));
        }
        self.resolve(Kind::Environment, name, Entity::as_environment)
    }

    fn resolve<T>(&self, kind: Kind, name: &Name, pick: fn(&Entity) -> Option<&Arc<T>>) -> Found<T> {
        let found = self.find(kind, &name.text).and_then(|(key, slot)| slot.found(key, pick));
        found.unwrap_or_else(|| undefined(kind, name, self.of_kind(kind).map(|(key, _)| key.id.as_str()), ""))
    }

    /// Lists an environment's infrastructures: those that it lists, then those that name it.
    pub fn infrastructures(&self, environment: &Environment) -> Vec<Found<Infrastructure>> {
        let identity = &environment.facts.identity;
        let joins = |key: &Key| key.within.as_deref().is_some_and(|text| is_called(identity, text));
        let joined = self.of_kind(Kind::Infrastructure).filter(|(key, _)| joins(key));
        let joined: Vec<_> = joined.filter_map(|(key, slot)| slot.found(key, Entity::as_infrastructure)).collect();
        let listed = environment.infrastructures.iter().map(|item| match item {
            InfrastructureItem::Inline(inline) => (inline.identity.id.clone(), Ok(inline.clone())),
            InfrastructureItem::Named(name) => self.infrastructure(&identity.id, &joined, name),
        });
        let mut all: Vec<_> = listed.collect();
        for found in joined {
            if all.iter().all(|(id, _)| *id != found.0) {
                all.push(found);
            }
        }
        for broken in self.broken(Kind::Infrastructure).filter(|broken| broken.names_environment(identity)) {
            let is_listed = |(id, found): &Found<Infrastructure>| {
                *id == broken.id || found.as_ref().is_err_and(|problem| *problem == broken.problem)
            };
            if !all.iter().any(is_listed) {
                all.push((broken.id.clone(), Err(broken.problem.clone())));
            }
        }
        if all.is_empty() {
            let identity = Identity { id: DEFAULT.to_owned(), name: DEFAULT.to_owned(), ..Identity::default() };
            all.push((DEFAULT.to_owned(), Ok(Infrastructure { identity, ..Infrastructure::default() }.into())));
        }
        all
    }

    /// Finds an infrastructure among an environment's `own`, else among those that belong to none.
    pub fn infrastructure(
        &self,
        environment: &str,
        own: &[Found<Infrastructure>],
        name: &Name,
    ) -> Found<Infrastructure> {
        let is_named = |(id, found): &&Found<Infrastructure>| {
            *id == name.text || found.as_ref().is_ok_and(|found| is_called(&found.identity, &name.text))
        };
        let shared = || {
            self.find(Kind::Infrastructure, &name.text)
                .and_then(|(key, slot)| slot.found(key, Entity::as_infrastructure))
        };
        own.iter().find(is_named).cloned().or_else(shared).unwrap_or_else(|| {
            let free = self.of_kind(Kind::Infrastructure).filter(|(key, _)| key.within.is_none());
            let known = own.iter().map(|(id, _)| id.as_str()).chain(free.map(|(key, _)| key.id.as_str()));
            undefined(Kind::Infrastructure, name, known, &format!("\n  environment: {}", quoted(environment)))
        })
    }

    /// Checks the references that entities other than pipelines make.
    pub fn check_references(&self, is_inline_service: impl Fn(&str) -> bool) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        for (key, slot) in &self.slots {
            if let Ok(Entity::Environment(environment)) = &slot.entity {
                let missing = self.infrastructures(environment).into_iter().filter_map(|(_, found)| found.err());
                diagnostics.extend(missing.map(Arc::unwrap_or_clone));
                let names = environment.service_overrides.keys();
                for name in names
                    .filter(|name| self.find(Kind::Service, &name.text).is_none() && !is_inline_service(&name.text))
                {
                    diagnostics.extend(self.stray(Kind::Service, name, "these overrides have no effect"));
                }
            }
            let consequence =
                format!("this {} is not used", key.kind).replace("this overrides is", "these overrides are");
            let owner = key.within.clone().filter(|_| matches!(key.kind, Kind::Infrastructure | Kind::Overrides));
            if let Some(text) = owner.filter(|text| self.find(Kind::Environment, text).is_none() && text != DEFAULT) {
                diagnostics.extend(self.stray(Kind::Environment, &Name { text, at: slot.at.clone() }, &consequence));
            }
            let Ok(Entity::Overrides(overrides)) = &slot.entity else { continue };
            let is_unknown =
                |name: &&Name| self.find(Kind::Service, &name.text).is_none() && !is_inline_service(&name.text);
            diagnostics.extend(
                overrides
                    .service
                    .iter()
                    .filter(is_unknown)
                    .filter_map(|name| self.stray(Kind::Service, name, &consequence)),
            );
        }
        diagnostics
    }

    fn stray(&self, kind: Kind, name: &Name, consequence: &str) -> Option<Diagnostic> {
        if self.is_misspelt(kind, &name.text) {
            return None;
        }
        let message = format!("the {kind} `{}` is not defined, so {consequence}", name.text);
        let hint = match nearest(&name.text, self.of_kind(kind).map(|(key, _)| key.id.as_str())) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("remove this, or define the {kind}"),
        };
        Some(Diagnostic::warning(Code::Undefined, &name.at, message).hint(hint))
    }
}

impl Slot {
    pub fn found<T>(&self, key: &Key, pick: fn(&Entity) -> Option<&Arc<T>>) -> Option<Found<T>> {
        let entity = match &self.entity {
            Ok(entity) => Ok(pick(entity)?.clone()),
            Err(problem) => Err(problem.clone()),
        };
        Some((key.id.clone(), entity))
    }
}

pub fn is_called(identity: &Identity, text: &str) -> bool {
    [text, unscoped(text)].into_iter().any(|text| identity.id == text || identity.name == text)
}

fn undefined<'a, T>(kind: Kind, name: &Name, known: impl Iterator<Item = &'a str>, more_of_stub: &str) -> Found<T> {
    let id = unscoped(&name.text);
    let stub = format!("add this to a YAML file:\n{}:\n  name: {}{more_of_stub}", kind.key(), quoted(id));
    let hint = match nearest(id, known) {
        Some(near) => format!("did you mean `{near}`? If not, {stub}"),
        None => stub,
    };
    let problem =
        Diagnostic::error(Code::Undefined, &name.at, format!("the {kind} `{}` is not defined", name.text)).hint(hint);
    (id.to_owned(), Err(problem.into()))
}

fn quoted(text: &str) -> String {
    let plain =
        text.starts_with(char::is_alphanumeric) && text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    if plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}
