//! Turns a pipeline's `service`, `environment` and `deploy-to` into the entities that they mean.

use std::collections::HashSet;
use std::sync::Arc;

use crate::base::diagnostic::{Code, Diagnostic};
use crate::model::catalog::{Catalog, DEFAULT, Found, Problem, is_called};
use crate::model::entities::{
    Entity, Environment, EnvironmentItem, EnvironmentSource, Infrastructure, Kind, Name, Pipeline, Selection, Service,
    ServiceChoice, ServiceItem, TagFilter, Tags,
};

pub struct SelectedService {
    pub id: String,
    pub service: Result<Arc<Service>, Problem>,
    /// The service's name as written, if the pipeline defines the service here or overrides some of its values.
    pub customized: Option<Name>,
}

pub struct SelectedEnvironment {
    pub id: String,
    pub environment: Result<Arc<Environment>, Problem>,
    /// For a broken environment, one stand-in with the same problem.
    pub infrastructures: Selection<Found<Infrastructure>>,
}

/// One of the three parts of a target.
#[derive(Clone, Copy)]
pub enum Level {
    Environment,
    Service,
    Infrastructure,
}

/// What is selected in one place: by a pipeline, a group or a stage.
struct Selected {
    /// `Some(None)` is `service: none`.
    services: Option<Option<Selection<SelectedService>>>,
    environments: Option<Selection<SelectedEnvironment>>,
}

impl Selected {
    fn selects(&self, level: Level) -> bool {
        match level {
            Level::Service => self.services.is_some(),
            Level::Environment | Level::Infrastructure => self.environments.is_some(),
        }
    }

    /// Reports every problem, where a job would show only its first.
    fn report_problems(&self, diagnostics: &mut Vec<Diagnostic>) {
        for selected in self.services.iter().flatten().flat_map(|selection| &selection.items) {
            if let Err(problem) = &selected.service {
                diagnostics.push(Diagnostic::clone(problem));
            }
        }
        for environment in self.environments.iter().flat_map(|selection| &selection.items) {
            for (_, infrastructure) in &environment.infrastructures.items {
                if let Err(problem) = infrastructure {
                    diagnostics.push(Diagnostic::clone(problem));
                }
            }
        }
    }
}

/// All that a pipeline, its groups and its stages select.
pub struct PipelineSelections<'a> {
    pipeline: &'a Pipeline,
    of_pipeline: Selected,
    of_groups: Vec<Selected>,
    of_stages: Vec<Selected>,
    /// For a stage that has a service and names no environment.
    default_environment: Selection<SelectedEnvironment>,
}

impl<'a> PipelineSelections<'a> {
    pub fn resolve(catalog: &Catalog, pipeline: &'a Pipeline, diagnostics: &mut Vec<Diagnostic>) -> Self {
        let mut selector = Selector { catalog, pipeline, diagnostics };
        let of_pipeline = selector.select(pipeline.service.as_ref(), pipeline.environment.as_ref());
        let mut of_groups = Vec::new();
        for group in &pipeline.groups {
            of_groups.push(selector.select(group.service.as_ref(), group.environment.as_ref()));
        }
        let mut of_stages = Vec::new();
        for stage in &pipeline.stages {
            of_stages.push(selector.select(stage.service.as_ref(), stage.environment.as_ref()));
        }
        let default_environment = selector.default_environment();
        for selected in of_stages.iter().chain(&of_groups).chain([&of_pipeline]) {
            selected.report_problems(diagnostics);
        }
        Self { pipeline, of_pipeline, of_groups, of_stages, default_environment }
    }

    pub fn has_targets(&self) -> bool {
        (0..self.of_stages.len()).any(|stage| self.services(stage).is_some())
    }

    /// Counts the stages' nodes without making any.
    pub(super) fn count_nodes(&self) -> usize {
        let mut total: usize = 0;
        for stage in 0..self.of_stages.len() {
            let infrastructures: usize = match self.environments(stage) {
                Some(environments) => environments.items.iter().map(|item| item.infrastructures.items.len()).sum(),
                None => 1,
            };
            let services = self.services(stage).map_or(1, |services| services.items.len());
            total = total.saturating_add(infrastructures.saturating_mul(services));
        }
        total
    }

    pub(super) fn services(&self, stage: usize) -> Option<&Selection<SelectedService>> {
        let (_, selected) = self.nearest(stage, Level::Service)?;
        selected.services.as_ref()?.as_ref()
    }

    pub(super) fn environments(&self, stage: usize) -> Option<&Selection<SelectedEnvironment>> {
        match self.nearest(stage, Level::Environment) {
            Some((_, selected)) => selected.environments.as_ref(),
            None if self.services(stage).is_some() => Some(&self.default_environment),
            None => None,
        }
    }

    /// Returns how deep the selection that holds for a stage is made: 0 by the pipeline, 1 by an entry of its list.
    pub(super) fn depth(&self, stage: usize, level: Level) -> Option<usize> {
        self.nearest(stage, level).map(|(depth, _)| depth)
    }

    fn nearest(&self, stage: usize, level: Level) -> Option<(usize, &Selected)> {
        let of_groups = self.pipeline.stages[stage].groups.iter().map(|group| &self.of_groups[*group]);
        let outside_in = [&self.of_pipeline].into_iter().chain(of_groups).chain([&self.of_stages[stage]]);
        outside_in.enumerate().filter(|(_, selected)| selected.selects(level)).last()
    }
}

/// Looks names up among a pipeline's own definitions and in the catalog.
struct Selector<'a> {
    catalog: &'a Catalog,
    pipeline: &'a Pipeline,
    diagnostics: &'a mut Vec<Diagnostic>,
}

impl Selector<'_> {
    fn select(
        &mut self,
        services: Option<&ServiceChoice>,
        environments: Option<&Selection<EnvironmentItem>>,
    ) -> Selected {
        Selected {
            services: services.map(|choice| self.services(choice)),
            environments: environments.map(|selection| self.environments(selection)),
        }
    }

    fn services(&mut self, choice: &ServiceChoice) -> Option<Selection<SelectedService>> {
        match choice {
            ServiceChoice::None => None,
            ServiceChoice::Listed(Selection { items, sequential }) => {
                let items = distinct(items.iter().map(|item| self.service(item)), |service| &service.id);
                Some(Selection { items, sequential: *sequential })
            }
            ServiceChoice::Tagged { tags, sequential, at } => {
                let items = self.services_tagged(tags);
                if items.is_empty() {
                    let message = "no service matches, so nothing is deployed here";
                    let hint = "define a service, and give it any `tags` that are asked for here";
                    self.diagnostics.push(Diagnostic::warning(Code::Undefined, at, message).hint(hint));
                }
                Some(Selection { items, sequential: *sequential })
            }
        }
    }

    fn services_tagged(&self, tags: &Tags) -> Vec<SelectedService> {
        let mut services = Vec::new();
        for (key, slot) in self.catalog.of_kind(Kind::Service) {
            let has_all_tags = tags.iter().all(|(tag, value)| slot.tags.get(tag) == Some(value));
            if has_all_tags && let Some((id, service)) = slot.found(key, Entity::as_service) {
                services.push(SelectedService { id, service, customized: None });
            }
        }
        services
    }

    fn service(&mut self, item: &ServiceItem) -> SelectedService {
        let customized = item.definition().map(|_| item.name().clone());
        match item {
            ServiceItem::Inline(name, service) => {
                self.warn_if_hiding_service(name);
                SelectedService { id: service.identity.id.clone(), service: Ok(service.clone()), customized }
            }
            ServiceItem::Named(name, overrides) => {
                let (id, mut service) = self.service_named(name);
                if let (Ok(service), Some(overrides)) = (&mut service, overrides) {
                    Arc::make_mut(service).overlay(overrides);
                }
                SelectedService { id, service, customized }
            }
        }
    }

    fn warn_if_hiding_service(&mut self, name: &Name) {
        let Some((_, slot)) = self.catalog.find(Kind::Service, &name.text) else { return };
        let message = format!("this definition of `{}` hides the one at {}", name.text, slot.at);
        let hint = format!("to change only some of its values, write `ref: {}` in place of `name`", name.text);
        self.diagnostics.push(Diagnostic::warning(Code::Redefined, &name.at, message).hint(hint));
    }

    /// The pipeline's own definitions come before the catalog's.
    fn service_named(&self, name: &Name) -> Found<Service> {
        for item in self.pipeline.service_items() {
            if let ServiceItem::Inline(_, inline) = item
                && is_called(&inline.identity, &name.text)
            {
                return (inline.identity.id.clone(), Ok(inline.clone()));
            }
        }
        self.catalog.service(name)
    }

    fn default_environment(&self) -> Selection<SelectedEnvironment> {
        let name = Name { text: DEFAULT.to_owned(), at: self.pipeline.at.clone() };
        let item = EnvironmentItem { name, source: Default::default(), inline: None, deploy_to: Default::default() };
        Selection { items: vec![self.environment(&item)], sequential: false }
    }

    fn environments(&mut self, selection: &Selection<EnvironmentItem>) -> Selection<SelectedEnvironment> {
        let all = selection.items.iter().flat_map(|item| self.environments_of(item));
        Selection { items: distinct(all, |environment| &environment.id), sequential: selection.sequential }
    }

    /// Resolves one item of a list, which may be a group or a filter that stands for many environments.
    fn environments_of(&mut self, item: &EnvironmentItem) -> Vec<SelectedEnvironment> {
        let names = match self.environment_names(item) {
            Ok(names) => names,
            Err(problem) => return vec![broken_environment(&item.name, problem)],
        };
        let mut environments = Vec::new();
        for name in names {
            let mut environment = self.environment(&EnvironmentItem { name, ..item.clone() });
            environment.infrastructures.items.retain(|(_, found)| match found {
                Ok(infrastructure) => item.deploy_to.filter.matches(&infrastructure.identity.tags),
                Err(_) => true,
            });
            environments.push(environment);
        }
        if environments.iter().all(|environment| environment.infrastructures.items.is_empty()) {
            let message = "no infrastructure matches, so nothing is deployed here";
            let hint = "check the `filters`, and the `tags` of the environments and infrastructures";
            self.diagnostics.push(Diagnostic::warning(Code::Undefined, &item.name.at, message).hint(hint));
        }
        environments
    }

    fn environment_names(&self, item: &EnvironmentItem) -> Result<Vec<Name>, Problem> {
        match &item.source {
            EnvironmentSource::Named => Ok(vec![item.name.clone()]),
            EnvironmentSource::Member(group) => {
                self.check_membership(&item.name, group)?;
                Ok(vec![item.name.clone()])
            }
            EnvironmentSource::Group(filter) => {
                let (_, group) = self.catalog.group(&item.name);
                Ok(self.filter_environments(group?.environments.clone(), filter))
            }
            EnvironmentSource::Tagged(filter) => {
                let all = self.catalog.of_kind(Kind::Environment);
                let names = all.map(|(key, _)| Name { text: key.id.clone(), at: item.name.at.clone() });
                Ok(self.filter_environments(names.collect(), filter))
            }
        }
    }

    fn check_membership(&self, environment: &Name, group_name: &Name) -> Result<(), Problem> {
        let (_, group) = self.catalog.group(group_name);
        let id_of = |name: &Name| self.catalog.environment(name).0;
        if group?.environments.iter().any(|member| id_of(member) == id_of(environment)) {
            return Ok(());
        }
        let message = format!("the group `{}` does not have the environment `{}`", group_name.text, environment.text);
        Err(Diagnostic::error(Code::Undefined, &environment.at, message).hint("add it to the group").into())
    }

    /// Keeps the names whose tags match, and those that the catalog does not have.
    fn filter_environments(&self, mut names: Vec<Name>, filter: &TagFilter) -> Vec<Name> {
        names.retain(|name| match self.catalog.find(Kind::Environment, &name.text) {
            Some((_, slot)) => filter.matches(&slot.tags),
            None => true,
        });
        names
    }

    fn environment(&self, item: &EnvironmentItem) -> SelectedEnvironment {
        let (id, environment) = self.find_environment(item);
        let infrastructures = match (&environment, &item.deploy_to.names) {
            (Err(problem), None) => vec![(DEFAULT.to_owned(), Err(problem.clone()))],
            (Err(problem), Some(names)) => names.iter().map(|name| (name.text.clone(), Err(problem.clone()))).collect(),
            (Ok(environment), None) => self.catalog.infrastructures(environment),
            (Ok(environment), Some(names)) => {
                let own = self.catalog.infrastructures(environment);
                names.iter().map(|name| self.catalog.infrastructure(&id, &own, name)).collect()
            }
        };
        let items = distinct(infrastructures.into_iter(), |(id, _)| id);
        let infrastructures = Selection { items, sequential: item.deploy_to.sequential };
        SelectedEnvironment { id, environment, infrastructures }
    }

    fn find_environment(&self, item: &EnvironmentItem) -> Found<Environment> {
        let name = &item.name;
        let Some(inline) = item.inline.as_ref().or_else(|| self.inline_environment(name)) else {
            return self.catalog.environment(name);
        };
        let Some((key, slot)) = self.catalog.find(Kind::Environment, &name.text) else {
            return (inline.facts.identity.id.clone(), Ok(inline.clone()));
        };
        // A pipeline must not be able to redefine the rules that an environment sets.
        let message = format!("the environment `{}` is defined both in this pipeline and at {}", key.id, slot.at);
        let hint = "keep only `name` and `deploy-to` in the pipeline";
        (key.id.clone(), Err(Diagnostic::error(Code::Redefined, &name.at, message).hint(hint).into()))
    }

    fn inline_environment(&self, name: &Name) -> Option<&Arc<Environment>> {
        let mut inline = self.pipeline.environment_items().flat_map(|item| &item.inline);
        inline.find(|environment| is_called(&environment.facts.identity, &name.text))
    }
}

fn broken_environment(name: &Name, problem: Problem) -> SelectedEnvironment {
    let stand_in = (DEFAULT.to_owned(), Err(problem.clone()));
    let infrastructures = Selection { items: vec![stand_in], sequential: false };
    SelectedEnvironment { id: name.text.clone(), environment: Err(problem), infrastructures }
}

/// An entity that is listed under both its id and its name is deployed once.
fn distinct<T>(items: impl Iterator<Item = T>, id: impl Fn(&T) -> &String) -> Vec<T> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(id(item).clone())).collect()
}
