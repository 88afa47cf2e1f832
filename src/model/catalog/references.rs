//! Checks the names that environments, infrastructures and overrides give to other entities.

use std::sync::Arc;

use super::misspelt::SpellChecker;
use super::{Catalog, DEFAULT};
use crate::base::diagnostic::{Code, Diagnostic, Hint, nearest};
use crate::model::entities::{Entity, EntitySource, Kind, Name};

const OVERRIDES_UNUSED: &str = "these overrides are not used";

pub(super) fn check(catalog: &Catalog, is_inline_service: &dyn Fn(&str) -> bool) -> Vec<Diagnostic> {
    let is_service = |name: &Name| catalog.find(Kind::Service, &name.text).is_some() || is_inline_service(&name.text);
    let mut diagnostics = Vec::new();
    for (key, slot) in catalog.slots() {
        if let Ok(Entity::Environment(environment)) = &slot.entity {
            for (_, infrastructure) in catalog.infrastructures(environment) {
                if let Err(problem) = infrastructure {
                    diagnostics.push(Arc::unwrap_or_clone(problem));
                }
            }
            for service in environment.service_overrides.keys() {
                if !is_service(service) {
                    diagnostics.extend(dangling(catalog, Kind::Service, service, "these overrides have no effect"));
                }
            }
        }

        let consequence = match key.kind {
            Kind::Infrastructure => "this infrastructure is not used",
            Kind::Overrides => OVERRIDES_UNUSED,
            _ => continue,
        };
        if let Some(environment) = &key.within
            && environment != DEFAULT
            && catalog.find(Kind::Environment, environment).is_none()
        {
            let environment = Name { text: environment.clone(), at: slot.at.clone() };
            diagnostics.extend(dangling(catalog, Kind::Environment, &environment, consequence));
        }
        if let Ok(Entity::Overrides(overrides)) = &slot.entity
            && let Some(service) = &overrides.service
            && !is_service(service)
        {
            diagnostics.extend(dangling(catalog, Kind::Service, service, OVERRIDES_UNUSED));
        }
    }
    diagnostics
}

/// Warns of a name that no entity has, unless it is misspelt. A misspelt name has been reported as an error already.
fn dangling(catalog: &Catalog, kind: Kind, name: &Name, consequence: &str) -> Option<Diagnostic> {
    let spelling = SpellChecker::new(&catalog.index, &catalog.files);
    if spelling.is_misspelt(kind, &name.text) {
        return None;
    }
    let message = format!("the {kind} `{}` is not defined, so {consequence}", name.text);
    let hint = match nearest(&name.text, catalog.ids(kind)) {
        Some(near) => Hint::did_you_mean(near),
        None => format!("remove this, or define the {kind}").into(),
    };
    Some(Diagnostic::warning(Code::Undefined, &name.at, message).hint(hint))
}
