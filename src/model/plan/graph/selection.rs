//! Turns a pipeline's `service`, `environment` and `deploy-to` into the entities that they mean.

use std::collections::HashSet;
use std::sync::Arc;

use crate::base::diagnostic::{Code, Diagnostic};
use crate::model::catalog::{Catalog, DEFAULT, Found, Problem, is_called};
use crate::model::entities::{
    Entity, Environment, EnvironmentItem, EnvironmentSource, Infrastructure, Kind, Name, Pipeline, Selection, Service,
    ServiceChoice, ServiceItem,
};

pub struct ServicePick {
    pub id: String,
    pub service: Result<Arc<Service>, Problem>,
    /// Whether the pipeline says something of its own about the service here.
    pub tailored: Option<Name>,
}

pub struct EnvironmentPick {
    pub id: String,
    pub environment: Result<Arc<Environment>, Problem>,
    /// For a broken environment, one stand-in with the same problem.
    pub infrastructures: Selection<Found<Infrastructure>>,
}

/// The choices made at one level: by a pipeline, or by one of its stages.
pub struct Picks {
    /// `Some(None)` is `service: none`.
    pub services: Option<Option<Selection<ServicePick>>>,
    pub environments: Option<Selection<EnvironmentPick>>,
}

impl Picks {
    /// Lists every problem, where a job would show only its first.
    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        let services = self.services.iter().flatten().flat_map(|selection| &selection.items);
        let places = self
            .environments
            .iter()
            .flat_map(|selection| &selection.items)
            .flat_map(|pick| &pick.infrastructures.items);
        services
            .filter_map(|pick| pick.service.as_ref().err())
            .chain(places.filter_map(|(_, found)| found.as_ref().err()))
    }
}

pub struct Picker<'a> {
    pub catalog: &'a Catalog,
    pub pipeline: &'a Pipeline,
    pub diagnostics: &'a mut Vec<Diagnostic>,
}

impl Picker<'_> {
    pub fn pick(
        &mut self,
        services: Option<&ServiceChoice>,
        environments: Option<&Selection<EnvironmentItem>>,
    ) -> Picks {
        Picks {
            services: services.map(|choice| self.services(choice)),
            environments: environments.map(|selection| Selection {
                items: distinct(selection.items.iter().flat_map(|item| self.environments(item)), |pick| &pick.id),
                sequential: selection.sequential,
            }),
        }
    }

    /// The environment of a stage that has a service and names none.
    pub fn default_environment(&mut self) -> Selection<EnvironmentPick> {
        let name = Name { text: DEFAULT.to_owned(), at: self.pipeline.at.clone() };
        let item = EnvironmentItem { name, source: Default::default(), inline: None, deploy_to: Default::default() };
        Selection { items: vec![self.environment(&item)], sequential: false }
    }

    fn services(&mut self, choice: &ServiceChoice) -> Option<Selection<ServicePick>> {
        match choice {
            ServiceChoice::None => None,
            ServiceChoice::Listed(Selection { items, sequential }) => {
                let items = distinct(items.iter().map(|item| self.service(item)), |pick| &pick.id);
                Some(Selection { items, sequential: *sequential })
            }
            ServiceChoice::Tagged { tags, sequential, at } => {
                let all = self.catalog.of_kind(Kind::Service);
                let tagged = all.filter(|(_, slot)| tags.iter().all(|(key, value)| slot.tags.get(key) == Some(value)));
                let found = tagged.filter_map(|(key, slot)| slot.found(key, Entity::as_service));
                let items: Vec<_> = found.map(|(id, service)| ServicePick { id, service, tailored: None }).collect();
                if items.is_empty() {
                    let warning =
                        Diagnostic::warning(Code::Undefined, at, "no service matches, so nothing is deployed here");
                    self.diagnostics
                        .push(warning.hint("define a service, and give it any `tags` that are asked for here"));
                }
                Some(Selection { items, sequential: *sequential })
            }
        }
    }

    fn service(&mut self, item: &ServiceItem) -> ServicePick {
        let tailored = item.definition().map(|_| item.name().clone());
        let (id, service) = match item {
            ServiceItem::Inline(name, service) => {
                if let Some((_, slot)) = self.catalog.find(Kind::Service, &name.text) {
                    let message = format!("this definition of `{}` hides the one at {}", name.text, slot.at);
                    let hint =
                        format!("to change only some of its values, write `ref: {}` in place of `name`", name.text);
                    self.diagnostics.push(Diagnostic::warning(Code::Redefined, &name.at, message).hint(hint));
                }
                (service.identity.id.clone(), Ok(service.clone()))
            }
            ServiceItem::Named(name, overrides) => {
                let inline = self.pipeline.service_items().find_map(|other| match other {
                    ServiceItem::Inline(_, inline) if is_called(&inline.identity, &name.text) => {
                        Some((inline.identity.id.clone(), Ok(inline.clone())))
                    }
                    _ => None,
                });
                let (id, mut service) = inline.unwrap_or_else(|| self.catalog.service(name));
                if let (Ok(service), Some(overrides)) = (&mut service, overrides) {
                    Arc::make_mut(service).overlay(overrides);
                }
                (id, service)
            }
        };
        ServicePick { id, service, tailored }
    }

    fn environments(&mut self, item: &EnvironmentItem) -> Vec<EnvironmentPick> {
        let broken = |problem: Problem| {
            let items = vec![(DEFAULT.to_owned(), Err(problem.clone()))];
            let infrastructures = Selection { items, sequential: false };
            vec![EnvironmentPick { id: item.name.text.clone(), environment: Err(problem), infrastructures }]
        };
        let id_of = |name: &Name| self.catalog.environment(name).0;
        let (mut names, filter) = match &item.source {
            EnvironmentSource::Named => (vec![item.name.clone()], None),
            EnvironmentSource::Member(name) => match self.catalog.group(name).1 {
                Ok(group) if group.environments.iter().any(|member| id_of(member) == id_of(&item.name)) => {
                    (vec![item.name.clone()], None)
                }
                Ok(_) => {
                    let message =
                        format!("the group `{}` does not have the environment `{}`", name.text, item.name.text);
                    return broken(
                        Diagnostic::error(Code::Undefined, &item.name.at, message).hint("add it to the group").into(),
                    );
                }
                Err(problem) => return broken(problem),
            },
            EnvironmentSource::Group(filter) => match self.catalog.group(&item.name).1 {
                Ok(group) => (group.environments.clone(), Some(filter)),
                Err(problem) => return broken(problem),
            },
            EnvironmentSource::Tagged(filter) => {
                let all = self.catalog.of_kind(Kind::Environment);
                (all.map(|(key, _)| Name { text: key.id.clone(), at: item.name.at.clone() }).collect(), Some(filter))
            }
        };
        let tags = |name: &Name| self.catalog.find(Kind::Environment, &name.text).map(|(_, slot)| &slot.tags);
        names.retain(|name| filter.zip(tags(name)).is_none_or(|(filter, tags)| filter.matches(tags)));
        let mut picks =
            Vec::from_iter(names.into_iter().map(|name| self.environment(&EnvironmentItem { name, ..item.clone() })));
        for places in picks.iter_mut().map(|pick| &mut pick.infrastructures.items) {
            places.retain(|(_, found)| {
                found.as_ref().map_or(true, |found| item.deploy_to.filter.matches(&found.identity.tags))
            });
        }
        if picks.iter().all(|pick| pick.infrastructures.items.is_empty()) {
            let warning = Diagnostic::warning(
                Code::Undefined,
                &item.name.at,
                "no infrastructure matches, so nothing is deployed here",
            );
            self.diagnostics
                .push(warning.hint("check the `filters`, and the `tags` of the environments and infrastructures"));
        }
        picks
    }

    fn environment(&self, item: &EnvironmentItem) -> EnvironmentPick {
        let defined_here = || {
            let mut inline = self.pipeline.environment_items().flat_map(|other| &other.inline);
            inline.find(|inline| is_called(&inline.facts.identity, &item.name.text))
        };
        let (id, environment) =
            match (item.inline.as_ref().or_else(defined_here), self.catalog.find(Kind::Environment, &item.name.text)) {
                // A pipeline must not be able to redefine the rules that an environment sets.
                (Some(_), Some((key, slot))) => {
                    let message =
                        format!("the environment `{}` is defined both in this pipeline and at {}", key.id, slot.at);
                    let problem = Diagnostic::error(Code::Redefined, &item.name.at, message)
                        .hint("keep only `name` and `deploy-to` in the pipeline");
                    (key.id.clone(), Err(problem.into()))
                }
                (Some(inline), None) => (inline.facts.identity.id.clone(), Ok(inline.clone())),
                (None, _) => self.catalog.environment(&item.name),
            };
        let items = match (&environment, &item.deploy_to.names) {
            (Err(problem), None) => vec![(DEFAULT.to_owned(), Err(problem.clone()))],
            (Err(problem), Some(names)) => names.iter().map(|name| (name.text.clone(), Err(problem.clone()))).collect(),
            (Ok(environment), None) => self.catalog.infrastructures(environment),
            (Ok(environment), Some(names)) => {
                let own = self.catalog.infrastructures(environment);
                names.iter().map(|name| self.catalog.infrastructure(&id, &own, name)).collect()
            }
        };
        let infrastructures =
            Selection { items: distinct(items.into_iter(), |(id, _)| id), sequential: item.deploy_to.sequential };
        EnvironmentPick { id, environment, infrastructures }
    }
}

/// An entity that is listed under both its id and its name is deployed once.
fn distinct<T>(items: impl Iterator<Item = T>, id: impl Fn(&T) -> &String) -> Vec<T> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(id(item).clone())).collect()
}
