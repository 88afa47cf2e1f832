//! A commit's notifications, with all that is needed to send one without that commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::diagnostic::{Code, Diagnostic, Hint, Location, nearest};
use crate::base::expr::{Datum, Scope, Template, Trace};
use crate::model::catalog::{Catalog, Found};
use crate::model::entities::{
    Action, Channel, Connector, ConnectorKind, Entity, Identity, Kind, Name, Notification, Pipeline, PipelineFacts,
    Variables, all_of,
};
use crate::model::plan::InputValues;
use crate::model::plan::scope::entities::{add_shared, identity, variable};

/// The route of what `email` steps send.
pub const EMAIL_STEPS: &str = "email steps";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routes {
    /// By name. Each has a queue of its own, so one that is down holds up no other.
    pub all: BTreeMap<String, Route>,
    /// The `smtp` connector.
    pub server: Option<Arc<Connector>>,
    pub shared: Variables,
    /// The ciphertext of the repository's secrets.
    pub secrets: BTreeMap<String, String>,
    /// The notifications, pipelines and connectors that could not be read.
    pub(in crate::model) broken: BTreeSet<(Kind, String)>,
}

/// One destination of one notification.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    /// With one address at most, unless it is for e-mail.
    pub rule: Notification,
    /// The pipeline that defines the notification, if one does.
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
    fn of_email_steps() -> Self {
        Self { rule: Notification::new(Identity::default(), Channel::Email), pipeline: None }
    }

    /// Returns `chat`, or `ship/chat` if the pipeline `ship` defines the notification.
    fn notification_name(&self) -> String {
        let id = &self.rule.identity.id;
        match &self.pipeline {
            Some(pipeline) => format!("{}/{id}", pipeline.identity.id),
            None => id.clone(),
        }
    }

    fn address(&self) -> Option<&str> {
        self.rule.to.first().map(Template::source)
    }

    /// Returns the entity that defines the route.
    fn owner(&self) -> (Kind, String) {
        match &self.pipeline {
            Some(pipeline) => (Kind::Pipeline, pipeline.identity.id.clone()),
            None => (Kind::Notification, self.rule.identity.id.clone()),
        }
    }
}

impl Routes {
    pub(in crate::model::plan) fn read(
        catalog: &Catalog,
        pipelines: &[Found<Pipeline>],
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Self {
        let mut routes = Self::default();
        let mut rules = Vec::new();
        let mut servers = Vec::new();
        let kinds = [Kind::Notification, Kind::Connector, Kind::Variable, Kind::Secret];
        for (key, slot) in kinds.into_iter().flat_map(|kind| catalog.of_kind(kind)) {
            match &slot.entity {
                Ok(Entity::Notification(rule)) => rules.push((&**rule, None)),
                Ok(Entity::Connector(server)) if server.kind == ConnectorKind::Smtp => servers.push((server, &slot.at)),
                Ok(Entity::Variable(variable)) => {
                    routes.shared.insert(key.id.clone(), variable.value.clone());
                }
                Ok(Entity::Secret(secret)) => {
                    routes.secrets.insert(key.id.clone(), secret.age.clone());
                }
                Ok(_) => {}
                Err(_) => {
                    routes.broken.insert((key.kind, key.id.clone()));
                }
            }
        }

        let mut email_senders: Vec<&Location> = Vec::new();
        for (id, pipeline) in pipelines {
            let Ok(pipeline) = pipeline else {
                routes.broken.insert((Kind::Pipeline, id.clone()));
                continue;
            };
            rules.extend(pipeline.notifications.iter().map(|rule| (rule, Some(pipeline.facts.clone()))));
            email_senders.extend(email_steps(pipeline));
        }
        if !email_senders.is_empty() {
            routes.all.insert(EMAIL_STEPS.to_owned(), Route::of_email_steps());
        }

        for (rule, pipeline) in rules {
            if rule.on.is_empty() {
                continue;
            }
            if rule.uses == Channel::Email {
                email_senders.push(&rule.at);
            }
            routes.add(Route { rule: rule.clone(), pipeline }, catalog, diagnostics);
        }
        routes.choose_server(&servers, diagnostics);
        routes.check_has_server(&email_senders, diagnostics);
        routes
    }

    /// Adds a route for each address of a notification. All the addresses of an e-mail share one.
    fn add(&mut self, mut route: Route, catalog: &Catalog, diagnostics: &mut Vec<Diagnostic>) {
        let problems = self.check_templates(&route, route.rule.templates());
        if !problems.is_empty() {
            self.broken.insert(route.owner());
            diagnostics.extend(problems);
            return;
        }
        let Notification { services, environments, pipelines, .. } = &mut route.rule;
        let filters = [(Kind::Service, services), (Kind::Environment, environments), (Kind::Pipeline, pipelines)];
        for (kind, names) in filters {
            for name in names {
                diagnostics.extend(resolve(catalog, kind, name));
            }
        }

        let name = route.notification_name();
        if route.rule.uses != Channel::Email && route.rule.to.len() > 1 {
            for (address, number) in route.rule.to.split_off(1).into_iter().zip(2..) {
                let rule = Notification { to: vec![address], ..route.rule.clone() };
                self.all.insert(format!("{name}#{number}"), Route { rule, pipeline: route.pipeline.clone() });
            }
        }
        self.all.insert(name, route);
    }

    fn choose_server(&mut self, servers: &[(&Arc<Connector>, &Location)], diagnostics: &mut Vec<Diagnostic>) {
        let [(server, _), others @ ..] = servers else { return };
        self.server = Some(Arc::clone(server));
        diagnostics.extend(self.check_templates(&Route::of_email_steps(), server.login.values()));
        for (_, at) in others {
            let message = "a repository has one `smtp` connector, so this one is not used";
            diagnostics.push(Diagnostic::error(Code::Duplicate, at, message).hint("remove one"));
        }
    }

    fn check_has_server(&self, email_senders: &[&Location], diagnostics: &mut Vec<Diagnostic>) {
        let may_be_broken = self.broken.iter().any(|(kind, _)| *kind == Kind::Connector);
        if self.server.is_some() || may_be_broken {
            return;
        }
        for at in email_senders {
            let message = "there is no `smtp` connector, so this e-mail cannot be sent";
            let hint = "add: connector: {name: mail, type: smtp, url: \"smtp://HOST:587\", from: ADDRESS}";
            diagnostics.push(Diagnostic::warning(Code::Undefined, at, message).hint(hint));
        }
    }

    fn check_templates<'a>(&self, route: &Route, templates: impl Iterator<Item = &'a Template>) -> Vec<Diagnostic> {
        let scope = self.scope(route, &InputValues::new());
        let mut trace = Trace::default();
        for template in templates {
            scope.trace(template, false, &mut trace);
        }
        trace.errors.into_iter().map(|(error, template, _)| error.diagnostic(template.at())).collect()
    }

    /// Builds what a notification's settings may read. `inputs` are the run's.
    pub fn scope(&self, route: &Route, inputs: &InputValues) -> Scope {
        let mut scope = Scope::default();
        add_shared(&mut scope, &self.shared);
        if let Some(pipeline) = &route.pipeline {
            let declared = pipeline.common.inputs.iter();
            let inputs = declared.map(|(name, input)| (name, input.datum(name, inputs.get(name).cloned(), None)));
            let variables = Datum::map(inputs.clone().chain(pipeline.common.env.iter().map(variable)));
            scope.set("pipeline", Datum::map(identity(&pipeline.identity).chain([("variables", variables)])));
            scope.set("inputs", Datum::map(inputs));
        }
        scope
    }

    /// Returns the routes to use from this commit on. What the commit has broken stays as it was in `earlier`, or
    /// nobody would hear of that commit.
    pub fn after(&self, earlier: &Self, is_unreadable: bool) -> Self {
        let mut routes = if is_unreadable { earlier.clone() } else { self.named_as(earlier) };
        for (name, route) in &earlier.all {
            if self.broken.contains(&route.owner()) || name == EMAIL_STEPS {
                routes.all.entry(name.clone()).or_insert_with(|| route.clone());
            }
        }
        if routes.all.is_empty() {
            return Self::default();
        }
        if routes.server.is_none()
            && let Some(server) = &earlier.server
            && self.is_broken(Kind::Connector, &server.identity.id)
        {
            routes.server = Some(server.clone());
        }
        for (id, value) in &earlier.shared {
            if self.is_broken(Kind::Variable, id) {
                routes.shared.insert(id.clone(), value.clone());
            }
        }
        for (id, ciphertext) in &earlier.secrets {
            if self.is_broken(Kind::Secret, id) {
                routes.secrets.insert(id.clone(), ciphertext.clone());
            }
        }
        routes.broken.clear();
        routes
    }

    fn is_broken(&self, kind: Kind, id: &str) -> bool {
        self.broken.contains(&(kind, id.to_owned()))
    }

    /// Gives each address of a list the route that it had, so that its waiting messages stay its own when the list
    /// is edited. A new address takes over the route of one that has gone, as it may be that one's correction.
    fn named_as(&self, earlier: &Self) -> Self {
        let mut all = BTreeMap::new();
        let mut new_addresses = Vec::new();
        for (name, route) in &self.all {
            let mut old_routes = earlier.routes_of(notification_of(name));
            let same = old_routes.find(|(name, old)| old.address() == route.address() && !all.contains_key(*name));
            if let Some((old_name, _)) = same {
                all.insert(old_name.clone(), route.clone());
            } else {
                new_addresses.push((name, route));
            }
        }
        for (name, route) in new_addresses {
            let notification = notification_of(name);
            let old_names = earlier.routes_of(notification).map(|(name, _)| name.clone());
            let numbered = (2..).map(|number| format!("{notification}#{number}"));
            let mut candidates = old_names.chain([name.clone()]).chain(numbered);
            if let Some(free) = candidates.find(|name| !all.contains_key(name)) {
                all.insert(free, route.clone());
            }
        }
        Self { all, ..self.clone() }
    }

    fn routes_of(&self, notification: &str) -> impl Iterator<Item = (&String, &Route)> {
        // `$` is the character after `#`, so the range holds every numbered route.
        let near = self.all.range(notification.to_owned()..format!("{notification}$"));
        near.filter(move |(name, _)| notification_of(name) == notification)
    }
}

/// Lists where a pipeline has `email` steps.
fn email_steps(pipeline: &Pipeline) -> impl Iterator<Item = &Location> {
    let stages = pipeline.stages.iter().map(|entry| &entry.stage);
    let steps = stages.flat_map(|stage| stage.all_steps().chain(all_of(&stage.rollback)));
    steps.filter(|step| matches!(step.action, Action::Email(_))).map(|step| &step.at)
}

/// Turns a name into an id. Entities that a pipeline defines are not in the catalog, so only a near miss is a warning.
fn resolve(catalog: &Catalog, kind: Kind, name: &mut Name) -> Option<Diagnostic> {
    if let Some((key, _)) = catalog.find(kind, &name.text) {
        name.text.clone_from(&key.id);
        return None;
    }
    let near = nearest(&name.text, catalog.of_kind(kind).map(|(key, _)| key.id.as_str()))?;
    let message = format!("the {kind} `{}` is not defined, so nobody hears of it", name.text);
    Some(Diagnostic::warning(Code::Undefined, &name.at, message).hint(Hint::did_you_mean(near)))
}
