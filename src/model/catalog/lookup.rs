//! Resolves the names that entities give each other.

use std::sync::{Arc, LazyLock};

use super::{Catalog, Problem};
use crate::base::diagnostic::{Code, Diagnostic, nearest};
use crate::model::entities::{
    Entity, Environment, EnvironmentGroup, Identity, Infrastructure, InfrastructureItem, Kind, Name, Overrides,
    Service, unscoped,
};

/// The environment of a stage that names none, and the infrastructure of an environment that has none.
pub const DEFAULT: &str = "default";

/// An entity's id, with the entity or what is wrong with it.
pub type Found<T> = (String, Result<Arc<T>, Problem>);

impl Catalog {
    /// Returns the repository's encrypted value for a secret.
    pub fn ciphertext(&self, id: &str) -> Option<String> {
        let secret = self.index.find_valid(Kind::Secret, id)?.as_secret()?;
        Some(secret.age.clone())
    }

    pub fn service(&self, name: &Name) -> Found<Service> {
        self.resolve(Kind::Service, name, Entity::as_service)
    }

    pub fn environment(&self, name: &Name) -> Found<Environment> {
        if name.text == DEFAULT && self.find(Kind::Environment, DEFAULT).is_none() {
            // One value serves every commit, as a job is planned again when its environment is another.
            static IMPLICIT: LazyLock<Arc<Environment>> = LazyLock::new(|| Environment::implicit(DEFAULT).into());
            return (DEFAULT.to_owned(), Ok(IMPLICIT.clone()));
        }
        self.resolve(Kind::Environment, name, Entity::as_environment)
    }

    pub fn group(&self, name: &Name) -> Found<EnvironmentGroup> {
        self.resolve(Kind::EnvironmentGroup, name, |entity| match entity {
            Entity::EnvironmentGroup(group) => Some(group),
            _ => None,
        })
    }

    /// Lists an environment's overrides that are in files of their own. See also [`Self::broken_overrides`].
    pub fn overrides(&self, environment: &Identity) -> Result<Vec<&Overrides>, Problem> {
        let mut found = Vec::new();
        for (key, slot) in self.of_kind(Kind::Overrides) {
            if !key.is_within(environment) {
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

    /// Lists an environment's infrastructures: first those that it lists, then those that name it.
    pub fn infrastructures(&self, environment: &Environment) -> Vec<Found<Infrastructure>> {
        let identity = &environment.facts.identity;
        let joined: Vec<Found<Infrastructure>> = self
            .of_kind(Kind::Infrastructure)
            .filter(|(key, _)| key.is_within(identity))
            .filter_map(|(key, slot)| slot.found(key, Entity::as_infrastructure))
            .collect();

        let mut all = Vec::new();
        for item in &environment.infrastructures {
            all.push(match item {
                InfrastructureItem::Inline(inline) => (inline.identity.id.clone(), Ok(inline.clone())),
                InfrastructureItem::Named(name) => self.infrastructure(&identity.id, &joined, name),
            });
        }
        for (id, infrastructure) in joined {
            if all.iter().all(|(listed, _)| *listed != id) {
                all.push((id, infrastructure));
            }
        }
        for broken in self.broken(Kind::Infrastructure) {
            let is_same = |(id, found): &Found<Infrastructure>| {
                *id == broken.id || found.as_ref().is_err_and(|problem| *problem == broken.problem)
            };
            if broken.names_environment(identity) && !all.iter().any(is_same) {
                all.push((broken.id.clone(), Err(broken.problem.clone())));
            }
        }
        if all.is_empty() {
            all.push(default_infrastructure());
        }
        all
    }

    /// Finds an infrastructure among an environment's `own`, else among those that belong to no environment.
    pub fn infrastructure(
        &self,
        environment: &str,
        own: &[Found<Infrastructure>],
        name: &Name,
    ) -> Found<Infrastructure> {
        for (id, found) in own {
            if *id == name.text || found.as_ref().is_ok_and(|found| is_called(&found.identity, &name.text)) {
                return (id.clone(), found.clone());
            }
        }
        if let Some(shared) = self.find_as(Kind::Infrastructure, name, Entity::as_infrastructure) {
            return shared;
        }
        let own_ids = own.iter().map(|(id, _)| id.as_str());
        let shared = self.of_kind(Kind::Infrastructure).filter(|(key, _)| key.within.is_none());
        let known = own_ids.chain(shared.map(|(key, _)| key.id.as_str()));
        undefined(Kind::Infrastructure, name, known, &format!("\n  environment: {}", yaml_scalar(environment)))
    }

    fn resolve<T>(&self, kind: Kind, name: &Name, pick: fn(&Entity) -> Option<&Arc<T>>) -> Found<T> {
        match self.find_as(kind, name, pick) {
            Some(found) => found,
            None => undefined(kind, name, self.of_kind(kind).map(|(key, _)| key.id.as_str()), ""),
        }
    }

    fn find_as<T>(&self, kind: Kind, name: &Name, pick: fn(&Entity) -> Option<&Arc<T>>) -> Option<Found<T>> {
        let (key, slot) = self.find(kind, &name.text)?;
        slot.found(key, pick)
    }
}

/// Tells whether `text` is an entity's id or name, with or without a scope such as `account.`.
pub fn is_called(identity: &Identity, text: &str) -> bool {
    [text, unscoped(text)].into_iter().any(|text| identity.id == text || identity.name == text)
}

fn default_infrastructure() -> Found<Infrastructure> {
    static IMPLICIT: LazyLock<Arc<Infrastructure>> = LazyLock::new(|| {
        let identity = Identity { id: DEFAULT.to_owned(), name: DEFAULT.to_owned(), ..Identity::default() };
        Infrastructure { identity, ..Infrastructure::default() }.into()
    });
    (DEFAULT.to_owned(), Ok(IMPLICIT.clone()))
}

/// Makes the error for a name that nothing has. Its hint shows a definition, which ends with `extra_lines`.
fn undefined<'a, T>(kind: Kind, name: &Name, known: impl Iterator<Item = &'a str>, extra_lines: &str) -> Found<T> {
    let id = unscoped(&name.text);
    let how_to_define = format!("add this to a YAML file:\n{}:\n  name: {}{extra_lines}", kind.key(), yaml_scalar(id));
    let hint = match nearest(id, known) {
        Some(near) => format!("did you mean `{near}`? If not, {how_to_define}"),
        None => how_to_define,
    };
    let message = format!("the {kind} `{}` is not defined", name.text);
    let problem = Diagnostic::error(Code::Undefined, &name.at, message).hint(hint);
    (id.to_owned(), Err(problem.into()))
}

/// Quotes text if YAML might need that.
fn yaml_scalar(text: &str) -> String {
    let is_plain =
        text.starts_with(char::is_alphanumeric) && text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}
