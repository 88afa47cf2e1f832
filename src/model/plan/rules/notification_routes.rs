//! A commit's notifications, with all that is needed to send one without that commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::{Code, Diagnostic, Location, nearest};
use crate::base::expr::{Datum, Scope, Template, Trace};
use crate::model::catalog::{Catalog, Problem};
use crate::model::entities::{Action, Channel, Connector, ConnectorKind, Entity, Identity, Kind, Name, Notification};
use crate::model::entities::{Pipeline, PipelineFacts, Variables};
use crate::model::plan::Values;

/// The route of what `email` steps send.
pub const EMAIL_STEPS: &str = "email steps";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Routes {
    /// By name. Each has a queue of its own, so one that is down holds up no other.
    pub all: BTreeMap<String, Route>,
    pub server: Option<Arc<Connector>>,
    pub shared: Variables,
    /// The ciphertext of the repository's secrets.
    pub secrets: BTreeMap<String, String>,
    /// The notifications, pipelines and connectors that could not be read.
    #[serde(skip)]
    broken: BTreeSet<(Kind, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// With one address at most, unless it is for e-mail.
    pub rule: Notification,
    /// The pipeline that has it.
    pub pipeline: Option<Arc<PipelineFacts>>,
}

/// Returns the name of a route's notification. The routes of `chat`'s addresses are `chat`, `chat#2` and so on.
pub fn notification_of(route: &str) -> &str {
    match route.rsplit_once('#') {
        Some((name, number)) if number.parse::<usize>().is_ok() => name,
        _ => route,
    }
}

impl Route {
    fn address(&self) -> Option<&str> {
        self.rule.to.first().map(Template::source)
    }

    fn owner(&self) -> (Kind, String) {
        let own = (Kind::Notification, self.rule.identity.id.clone());
        self.pipeline.as_ref().map_or(own, |pipeline| (Kind::Pipeline, pipeline.identity.id.clone()))
    }
}

impl Routes {
    pub fn read(
        catalog: &Catalog,
        pipelines: &[(String, Result<Arc<Pipeline>, Problem>)],
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Self {
        let mut routes = Self::default();
        let kinds = [Kind::Notification, Kind::Connector, Kind::Variable, Kind::Secret];
        let (mut rules, mut servers) = (Vec::new(), Vec::new());
        for (key, slot) in kinds.into_iter().flat_map(|kind| catalog.of_kind(kind)) {
            match &slot.entity {
                Ok(Entity::Notification(rule)) => rules.push((&**rule, None)),
                Ok(Entity::Connector(server)) if server.kind == ConnectorKind::Smtp => servers.push((server, &slot.at)),
                Ok(Entity::Variable(found)) => _ = routes.shared.insert(key.id.clone(), found.value.clone()),
                Ok(Entity::Secret(secret)) => _ = routes.secrets.insert(key.id.clone(), secret.age.clone()),
                Ok(_) => {}
                Err(_) => _ = routes.broken.insert((key.kind, key.id.clone())),
            }
        }
        let mut mailers: Vec<&Location> = Vec::new();
        for (id, pipeline) in pipelines {
            let Ok(pipeline) = pipeline else {
                routes.broken.insert((Kind::Pipeline, id.clone()));
                continue;
            };
            rules.extend(pipeline.notifications.iter().map(|rule| (rule, Some(pipeline.facts.clone()))));
            let steps = pipeline
                .stages
                .iter()
                .flat_map(|entry| entry.stage.all_steps().chain(crate::model::entities::all_of(&entry.stage.rollback)));
            mailers.extend(steps.filter(|step| matches!(step.action, Action::Email(_))).map(|step| &step.at));
        }
        if !mailers.is_empty() {
            let rule = Notification::new(Identity::default(), Channel::Email);
            routes.all.insert(EMAIL_STEPS.to_owned(), Route { rule, pipeline: None });
        }
        rules.retain(|(rule, _)| !rule.on.is_empty());
        mailers.extend(rules.iter().filter(|(rule, _)| rule.uses == Channel::Email).map(|(rule, _)| &rule.at));
        rules
            .into_iter()
            .for_each(|(rule, pipeline)| routes.add(Route { rule: rule.clone(), pipeline }, catalog, diagnostics));
        routes.choose_server(&servers, &mailers, diagnostics);
        routes
    }

    fn add(&mut self, mut route: Route, catalog: &Catalog, diagnostics: &mut Vec<Diagnostic>) {
        let problems = self.problems(&route, route.rule.templates());
        if !problems.is_empty() {
            self.broken.insert(route.owner());
            return diagnostics.extend(problems);
        }
        let Notification { services, environments, pipelines, .. } = &mut route.rule;
        for (kind, names) in [(Kind::Service, services), (Kind::Environment, environments), (Kind::Pipeline, pipelines)]
        {
            diagnostics.extend(names.iter_mut().filter_map(|name| resolve(catalog, kind, name)));
        }
        let own = &route.rule.identity.id;
        let name =
            route.pipeline.as_ref().map_or_else(|| own.clone(), |pipeline| format!("{}/{own}", pipeline.identity.id));
        let others = if route.rule.uses == Channel::Email {
            Vec::new()
        } else {
            route.rule.to.split_off(route.rule.to.len().min(1))
        };
        for (address, number) in others.into_iter().zip(2..) {
            let rule = Notification { to: vec![address], ..route.rule.clone() };
            self.all.insert(format!("{name}#{number}"), Route { rule, ..route.clone() });
        }
        self.all.insert(name, route);
    }

    fn choose_server(
        &mut self,
        servers: &[(&Arc<Connector>, &Location)],
        mailers: &[&Location],
        diagnostics: &mut Vec<Diagnostic>,
    ) {
        self.server = servers.first().map(|(server, _)| Arc::clone(server));
        let plain = Route { rule: Notification::new(Identity::default(), Channel::Email), pipeline: None };
        diagnostics.extend(self.problems(&plain, self.server.iter().flat_map(|server| server.login.values())));
        diagnostics.extend(servers.iter().skip(1).map(|(_, at)| {
            Diagnostic::error(Code::Duplicate, at, "a repository has one `smtp` connector, so this one is not used")
                .hint("remove one")
        }));
        let is_lacking = self.server.is_none() && !self.broken.iter().any(|(kind, _)| *kind == Kind::Connector);
        diagnostics.extend(mailers.iter().filter(|_| is_lacking).map(|at| {
            Diagnostic::warning(Code::Undefined, at, "there is no `smtp` connector, so this e-mail cannot be sent")
                .hint("add: connector: {name: mail, type: smtp, url: \"smtp://HOST:587\", from: ADDRESS}")
        }));
    }

    fn problems<'a>(&self, route: &Route, templates: impl Iterator<Item = &'a Template>) -> Vec<Diagnostic> {
        let (scope, mut trace) = (self.scope(route, &Values::new()), Trace::default());
        templates.for_each(|template| scope.trace(template, false, &mut trace));
        trace.errors.into_iter().map(|(error, template, _)| error.diagnostic(template.at())).collect()
    }

    /// Builds what a notification's settings may read. `inputs` are the run's.
    pub fn scope(&self, route: &Route, inputs: &Values) -> Scope {
        let mut scope = Scope::default();
        crate::model::plan::scope::stage::add_shared(&mut scope, &self.shared);
        if let Some(pipeline) = &route.pipeline {
            let declared = pipeline.common.inputs.iter();
            let inputs = declared.map(|(name, input)| (name, input.datum(name, inputs.get(name).cloned(), None)));
            let variables = Datum::map(
                inputs.clone().chain(pipeline.common.env.iter().map(crate::model::plan::scope::stage::variable)),
            );
            scope.set(
                "pipeline",
                Datum::map(
                    crate::model::plan::scope::stage::identity(&pipeline.identity).chain([("variables", variables)]),
                ),
            );
            scope.set("inputs", Datum::map(inputs));
        }
        scope
    }

    /// Gives each address of a list the route that it had, so that its waiting messages stay its own when the list
    /// is edited. A new address takes over the route of one that has gone, as it may be that one's correction.
    fn named_as(&self, earlier: &Self) -> Self {
        let known = |name: &str| {
            let notification = notification_of(name).to_owned();
            let near = earlier.all.range(notification.clone()..format!("{notification}$"));
            near.filter(move |(name, _)| notification_of(name) == notification)
        };
        let mut all = BTreeMap::new();
        let mut new = Vec::new();
        for (name, route) in &self.all {
            match known(name).find(|(name, old)| old.address() == route.address() && !all.contains_key(*name)) {
                Some((name, _)) => _ = all.insert(name.clone(), route.clone()),
                None => new.push((name, route)),
            }
        }
        for (name, route) in new {
            let numbered = (2..).map(|number| format!("{}#{number}", notification_of(name)));
            let mut names = known(name).map(|(name, _)| name.clone()).chain([name.clone()]).chain(numbered);
            if let Some(free) = names.find(|name| !all.contains_key(name)) {
                all.insert(free, route.clone());
            }
        }
        Self { all, ..self.clone() }
    }

    /// What a commit has broken stays as it was, or nobody would hear of that commit.
    pub fn after(&self, earlier: &Self, is_unreadable: bool) -> Self {
        let mut routes = if is_unreadable { earlier.clone() } else { self.named_as(earlier) };
        let is_broken = |kind, id: &String| self.broken.contains(&(kind, id.clone()));
        for (name, route) in &earlier.all {
            if self.broken.contains(&route.owner()) || name == EMAIL_STEPS {
                routes.all.entry(name.clone()).or_insert_with(|| route.clone());
            }
        }
        routes.server =
            routes.server.or(earlier.server.clone().filter(|server| is_broken(Kind::Connector, &server.identity.id)));
        routes.shared.extend(earlier.shared.clone().into_iter().filter(|(id, _)| is_broken(Kind::Variable, id)));
        routes.secrets.extend(earlier.secrets.clone().into_iter().filter(|(id, _)| is_broken(Kind::Secret, id)));
        if routes.all.is_empty() { Self::default() } else { Self { broken: BTreeSet::new(), ..routes } }
    }
}

/// Turns a name into an id. Entities that a pipeline defines are not in the catalog, so only a near miss is a warning.
fn resolve(catalog: &Catalog, kind: Kind, name: &mut Name) -> Option<Diagnostic> {
    if let Some((key, _)) = catalog.find(kind, &name.text) {
        name.text.clone_from(&key.id);
        return None;
    }
    let near = nearest(&name.text, catalog.of_kind(kind).map(|(key, _)| key.id.as_str()))?;
    let message = format!("the {kind} `{}` is not defined, so nobody hears of it", name.text);
    Some(Diagnostic::warning(Code::Undefined, &name.at, message).hint(format!("did you mean `{near}`?")))
}
