//! Edits the rules of a route, which other services may share, and undoes just that.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::diff::leaves;
use super::routes::{Destination, Provider, Root, Route};
use super::{array, entries, put, text};

/// What the weights add up to in a rule that has other backends too.
const SHARED_WEIGHTS: f64 = 10_000.0;

impl Provider {
    /// Splits a backend into its Service's name and namespace. Any other host has neither.
    fn service_of<'a>(self, backend: &'a Value, root: &'a Root) -> Option<(&'a str, &'a str)> {
        if self == Self::Gateway {
            let namespace = backend["namespace"].as_str().unwrap_or(&root.route_namespace);
            return backend
                .get("kind")
                .is_none_or(|kind| kind == "Service")
                .then(|| (text(&backend["name"]), namespace));
        }
        match Vec::from_iter(text(&backend["destination"]["host"]).split('.'))[..] {
            [name] => Some((name, &root.route_namespace)),
            [name, namespace] | [name, namespace, "svc", ..] => Some((name, namespace)),
            _ => None,
        }
    }

    fn port_of(self, backend: &Value) -> Option<u64> {
        backend.get("port").unwrap_or(&backend["destination"]["port"]["number"]).as_u64()
    }

    /// Makes a backend like `usual`, the one that it replaces, with its port, filters and namespace.
    pub(super) fn backend(self, to: &Destination, usual: &Value, root: &Root) -> Value {
        let mut backend = if usual.is_null() { json!({}) } else { usual.clone() };
        let port = to.port.or(if usual.is_null() { root.port } else { self.port_of(usual) });
        let is_elsewhere = root.namespace != root.route_namespace;
        put(&mut backend, &["weight"], to.weight.into());
        if self == Self::Gateway {
            put(&mut backend, &["name"], to.host.clone().into());
            put(&mut backend, &["port"], port.into());
            is_elsewhere.then(|| put(&mut backend, &["namespace"], root.namespace.clone().into()));
            return backend;
        }
        if self.service_of(usual, root) != Some((&to.host, &root.namespace)) {
            let domain = format!(".{}.svc.cluster.local", root.namespace);
            let usual_host = text(&usual["destination"]["host"]);
            let domain = usual_host.find('.').map_or(if is_elsewhere { &domain } else { "" }, |at| &usual_host[at..]);
            let host = format!("{}{}", to.host, if to.host.contains('.') { "" } else { domain });
            // A subset is defined for one host.
            put(&mut backend, &["destination"], json!({"host": host}));
        }
        port.inspect(|port| put(&mut backend, &["destination", "port"], json!({"number": port})));
        backend
    }

    /// Has the route's destinations share what the backends that are `ours` had. The rest keep their share.
    fn split(self, usual: &[Value], ours: impl Fn(&Value) -> bool, route: &Route, root: &Root) -> Value {
        let (own, rest): (Vec<_>, Vec<_>) = usual.iter().partition(|backend| ours(backend));
        let weight = |backend: &Value| backend["weight"].as_u64().unwrap_or((self == Self::Gateway).into()) as f64;
        let share = own.iter().copied().map(weight).sum::<f64>();
        let (all, parts) =
            (usual.iter().map(weight).sum::<f64>(), route.destinations.iter().map(|to| to.weight).sum::<u64>());
        let like = |to: &Destination| {
            let same =
                own.iter().find(|backend| self.service_of(backend, root).is_some_and(|(name, _)| name == to.host));
            self.backend(to, same.or(own.first()).unwrap_or(&&Value::Null), root)
        };
        let weighted = |mut backend: Value, weight: f64| {
            put(&mut backend, &["weight"], ((weight / all.max(1.0) * SHARED_WEIGHTS).round() as u64).into());
            backend
        };
        if rest.is_empty() {
            return route.destinations.iter().map(like).collect();
        }
        let own = route.destinations.iter().map(|to| weighted(like(to), share * to.weight as f64 / parts as f64));
        own.chain(rest.into_iter().map(|backend| weighted(backend.clone(), weight(backend)))).collect()
    }

    /// Returns `rules` with the routes in place, and how to undo that. A route replaces the backends of
    /// the rule with its name or its matches. Otherwise one with matches is a new first rule, and one
    /// without replaces, in every rule, the backends that are the root Service or its own destinations.
    pub fn reroute(self, rules: &Value, routes: &[Route], root: &Root) -> Result<(Value, Vec<Edit>), String> {
        let (matches, backends) = self.fields();
        let mut rules = Vec::from_iter(array(rules).iter().map(|rule| (Some(rule.clone()), rule.clone())));
        let mut added = 0;
        for route in routes {
            let is_named = |rule: &Value| {
                route.name.as_ref().is_some_and(|name| rule["name"] == *name)
                    || route.matches.as_ref() == Some(&rule[matches])
            };
            let is_destination = |host: &str| route.destinations.iter().any(|to| to.host == host);
            let leads_there = |backend: &Value| {
                let service = self.service_of(backend, root).filter(|(_, namespace)| *namespace == root.namespace);
                service.is_some_and(|(name, _)| name == root.name || is_destination(name))
                    || text(&backend["destination"]["host"]).contains('.')
                        && is_destination(text(&backend["destination"]["host"]))
            };
            let has_its_port = |backend: &Value| {
                route.destinations.iter().any(|to| to.port.is_none() || to.port == self.port_of(backend))
            };
            let mut all = rules[added..].iter().flat_map(|(_, rule)| array(&rule[backends]));
            let by_port = all.any(|backend| leads_there(backend) && has_its_port(backend));
            let is_ours = |backend: &Value| leads_there(backend) && (!by_port || has_its_port(backend));

            let by_name = rules.iter().any(|(_, rule)| is_named(rule));
            if let Some(wanted) = route.matches.as_ref().filter(|_| !by_name) {
                rules.insert(added, (None, json!({matches: wanted, backends: self.split(&[], is_ours, route, root)})));
                added += 1;
                continue;
            }
            let is_chosen =
                |rule: &Value| if by_name { is_named(rule) } else { array(&rule[backends]).iter().any(is_ours) };
            let mut chosen = rules[added..].iter_mut().map(|(_, rule)| rule).filter(|rule| is_chosen(rule)).peekable();
            chosen
                .peek()
                .ok_or_else(|| format!("none of its rules leads to the Service `{}`; name the rule", root.name))?;
            for rule in chosen {
                let mut usual = array(&rule[backends]).to_vec();
                usual.retain(|backend| !by_name || leads_there(backend));
                put(rule, &[backends], self.split(&usual, |backend| by_name || is_ours(backend), route, root));
                route.matches.iter().for_each(|wanted| put(rule, &[matches], wanted.clone()));
            }
        }
        let edited = rules.iter().filter(|(usual, rule)| usual.as_ref() != Some(rule));
        let edits = edited.map(|(usual, rule)| Edit { usual: usual.clone(), made: rule.clone() }).collect();
        Ok((rules.into_iter().map(|(_, rule)| rule).collect(), edits))
    }

    /// Leaves every other rule as it is now, since other services may share the route. An edit that is
    /// not there any more is passed over.
    pub fn undo(self, rules: &Value, edits: &[Edit]) -> Value {
        let (matches, backends) = self.fields();
        let mut rules = array(rules).to_vec();
        for Edit { usual, made } in edits {
            // The server may have added defaults.
            let is_made = |rule: &Value| {
                let present = leaves(rule);
                let is_kept = |(path, leaf): (&String, &Value)| {
                    present.get(path) == Some(leaf) || !path.starts_with(matches) && !path.starts_with(backends)
                };
                self.hosts(rule) == self.hosts(made) && leaves(made).iter().all(is_kept)
            };
            match (rules.iter().position(is_made), usual) {
                (Some(position), Some(usual)) => {
                    let Some(rule) = rules[position].as_object_mut() else { continue };
                    rule.retain(|key, _| key != matches && key != backends);
                    rule.extend(
                        entries(usual)
                            .filter(|(key, _)| *key == matches || *key == backends)
                            .map(|(key, value)| (key.clone(), value.clone())),
                    );
                }
                (Some(position), None) => drop(rules.remove(position)),
                (None, _) => {}
            }
        }
        rules.into()
    }

    fn hosts(self, rule: &Value) -> Vec<&str> {
        array(&rule[self.fields().1])
            .iter()
            .map(|backend| text(backend.get("name").unwrap_or(&backend["destination"]["host"])))
            .collect()
    }
}

/// One rule that has been changed, or with no `usual` form, added.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    usual: Option<Value>,
    made: Value,
}
