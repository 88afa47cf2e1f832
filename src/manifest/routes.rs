//! Weighted routes, as a Gateway API HTTPRoute or an Istio VirtualService.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::diff::leaves;
use super::{array, entries, put, text};
use crate::expr::text_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Provider {
    Gateway,
    Istio,
}

pub struct Route {
    pub name: Option<String>,
    /// In the provider's own form.
    pub matches: Option<Value>,
    pub destinations: Vec<Destination>,
}

pub struct Destination {
    pub host: String,
    pub port: Option<u64>,
    pub weight: u64,
}

impl Route {
    /// Reads `{name, type, matches, destinations: [{host, port, weight}]}`.
    pub fn read(route: &Value) -> Result<Self, String> {
        known_keys(route, "a route", &["name", "type", "matches", "destinations"])?;
        if route.get("type").is_some_and(|kind| !text(kind).eq_ignore_ascii_case("http")) {
            return Err("belay routes only HTTP; write `type: http`".to_owned());
        }
        let destinations = array(&route["destinations"]).iter().map(|destination| {
            known_keys(destination, "a destination", &["host", "port", "weight"])?;
            let number = |key: &str| {
                let parse = |value| {
                    text_of(value).parse::<u16>().map_err(|_| format!("`{key}: {value}` is not a whole number"))
                };
                Ok::<_, String>(destination.get(key).map(parse).transpose()?.map(u64::from))
            };
            let host = destination["host"].as_str().ok_or("a destination needs `host`")?.to_owned();
            Ok(Destination { host, port: number("port")?, weight: number("weight")?.unwrap_or(100) })
        });
        let destinations = destinations.collect::<Result<Vec<_>, String>>()?;
        if destinations.iter().all(|destination| destination.weight == 0) {
            return Err("a route needs `destinations`, with a `weight` above zero".to_owned());
        }
        let matches = route.get("matches").filter(|matches| !array(matches).is_empty()).cloned();
        Ok(Self { name: route["name"].as_str().map(str::to_owned), matches, destinations })
    }
}

fn known_keys(value: &Value, what: &str, keys: &[&str]) -> Result<(), String> {
    match entries(value).find(|(key, _)| !keys.contains(&key.as_str())) {
        Some((key, _)) => {
            Err(format!("unknown key `{key}` on {what}; {}", crate::diagnostic::suggest(key, keys.to_vec())))
        }
        None => Ok(()),
    }
}

impl Provider {
    /// Returns the object's API version and kind.
    pub fn kind(self) -> (&'static str, &'static str) {
        match self {
            Self::Gateway => ("gateway.networking.k8s.io/v1", "HTTPRoute"),
            Self::Istio => ("networking.istio.io/v1beta1", "VirtualService"),
        }
    }

    /// Names the field of `spec` that lists the rules.
    pub fn rules(self) -> &'static str {
        if self == Self::Gateway { "rules" } else { "http" }
    }

    /// Returns the fields of a rule that hold its matches and its backends.
    fn fields(self) -> (&'static str, &'static str) {
        if self == Self::Gateway { ("matches", "backendRefs") } else { ("match", "route") }
    }

    /// Makes the `spec` of an object that sends everything to one Service. Without gateways, it is the mesh's.
    pub fn spec(self, whole: Destination, hosts: &[String], gateways: &[String]) -> Value {
        let own = [whole.host.clone()];
        let rules = json!([{self.fields().1: self.backends(&[whole])}]);
        let parent = |gateway: &String| match gateway.split_once('/') {
            Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
            None => json!({"name": gateway}),
        };
        let parents = match gateways {
            [] => vec![json!({"group": "", "kind": "Service", "name": own[0]})],
            gateways => gateways.iter().map(parent).collect(),
        };
        let spec = match self {
            Self::Gateway => json!({"parentRefs": parents, "hostnames": hosts, "rules": rules}),
            Self::Istio => {
                json!({"hosts": if hosts.is_empty() { &own } else { hosts }, "gateways": gateways, "http": rules})
            }
        };
        entries(&spec)
            .filter(|(_, list)| !array(list).is_empty())
            .map(|(key, list)| (key.clone(), list.clone()))
            .collect()
    }

    fn backends(self, destinations: &[Destination]) -> Value {
        let backend = |Destination { host, port, weight }: &Destination| match (self, port) {
            (Self::Gateway, _) => json!({"name": host, "port": port, "weight": weight}),
            (Self::Istio, Some(port)) => {
                json!({"destination": {"host": host, "port": {"number": port}}, "weight": weight})
            }
            (Self::Istio, None) => json!({"destination": {"host": host}, "weight": weight}),
        };
        destinations.iter().map(backend).collect()
    }

    /// Returns `rules` with the routes in place, and how to undo that. A route replaces the backends of
    /// the rule with its name or its matches. Otherwise one with matches is a new first rule, and one
    /// without takes every rule that leads to `service` or to one of its own destinations.
    pub fn reroute(self, rules: &Value, routes: &[Route], service: &str) -> Result<(Value, Vec<Edit>), String> {
        let (matches, backends) = self.fields();
        let mut rules = Vec::from_iter(array(rules).iter().map(|rule| (Some(rule.clone()), rule.clone())));
        let mut added = 0;
        for route in routes {
            let is_named = |rule: &Value| {
                route.name.as_ref().is_some_and(|name| rule["name"] == *name)
                    || route.matches.as_ref() == Some(&rule[matches])
            };
            let leads_there = |rule: &Value| {
                let is_ours = |host: &str| {
                    host == service || route.destinations.iter().any(|destination| destination.host == host)
                };
                self.hosts(rule).iter().filter_map(|host| host.split('.').next()).any(is_ours)
            };
            let by_name = rules.iter().any(|(_, rule)| is_named(rule));
            if let Some(wanted) = route.matches.as_ref().filter(|_| !by_name) {
                rules.insert(added, (None, json!({matches: wanted, backends: self.backends(&route.destinations)})));
                added += 1;
                continue;
            }
            let is_chosen = |rule: &Value| if by_name { is_named(rule) } else { leads_there(rule) };
            let mut chosen = rules[added..].iter_mut().map(|(_, rule)| rule).filter(|rule| is_chosen(rule)).peekable();
            chosen
                .peek()
                .ok_or_else(|| format!("none of its rules leads to the Service `{service}`; name the rule"))?;
            for rule in chosen {
                put(rule, &[backends], self.backends(&route.destinations));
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
