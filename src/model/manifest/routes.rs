//! Weighted routes, as a Gateway API HTTPRoute or an Istio VirtualService.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{array, entries, text};
use crate::base::expr::text_of;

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

/// The Service that a route leads to when nothing is being tried out.
#[derive(Default)]
pub struct Root {
    pub name: String,
    pub namespace: String,
    /// Its first, for a rule that does not have one yet.
    pub port: Option<u64>,
    pub route_namespace: String,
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
            Err(format!("unknown key `{key}` on {what}; {}", crate::base::diagnostic::suggest(key, keys.to_vec())))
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
    pub(super) fn fields(self) -> (&'static str, &'static str) {
        if self == Self::Gateway { ("matches", "backendRefs") } else { ("match", "route") }
    }

    /// Makes the `spec` of an object that sends everything to one Service. Without gateways, it is the mesh's.
    pub fn spec(self, root: &Root, hosts: &[String], gateways: &[String]) -> Value {
        let (own, whole) = ([root.name.clone()], Destination { host: root.name.clone(), port: None, weight: 100 });
        let rules = json!([{self.fields().1: [self.backend(&whole, &Value::Null, root)]}]);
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
}
