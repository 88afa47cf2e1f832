//! Weighted routes, as a Gateway API HTTPRoute or an Istio VirtualService.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::backends::Backends;
use super::{array, entries, text};
use crate::base::diagnostic::Hint;
use crate::base::expr::text_of;

/// The API by which traffic is split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Provider {
    Gateway,
    Istio,
}

/// Where a step wants requests to go.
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
    /// The Service's first port, for a rule that has none yet.
    pub port: Option<u64>,
    /// The namespace of the HTTPRoute or the VirtualService.
    pub route_namespace: String,
}

/// Why a route cannot be read, or cannot be put in place.
#[derive(Debug, thiserror::Error)]
pub enum RouteError {
    #[error("unknown key `{key}` on {what}")]
    UnknownKey { key: String, what: &'static str, known: &'static [&'static str] },
    #[error("belay routes only HTTP")]
    NotHttp,
    #[error("a route needs `destinations`, with a `weight` above zero")]
    NoDestination,
    #[error("a destination needs `host`")]
    NoHost,
    #[error("`{key}: {value}` is not a whole number")]
    InvalidNumber { key: &'static str, value: Value },
    #[error("none of its rules leads to the Service `{service}`")]
    NoRuleToReplace { service: String },
}

impl RouteError {
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::UnknownKey { key, known, .. } => Some(Hint::choose_from(key, known.to_vec()).to_string()),
            Self::NotHttp => Some("write `type: http`".to_owned()),
            Self::NoRuleToReplace { .. } => Some("name the rule".to_owned()),
            Self::NoDestination | Self::NoHost | Self::InvalidNumber { .. } => None,
        }
    }
}

impl Route {
    /// Reads `{name, type, matches, destinations: [{host, port, weight}]}`.
    pub fn read(route: &Value) -> Result<Self, RouteError> {
        check_keys(route, "a route", &["name", "type", "matches", "destinations"])?;
        if route.get("type").is_some_and(|kind| !text(kind).eq_ignore_ascii_case("http")) {
            return Err(RouteError::NotHttp);
        }
        let destinations =
            array(&route["destinations"]).iter().map(Destination::read).collect::<Result<Vec<_>, _>>()?;
        if destinations.iter().all(|destination| destination.weight == 0) {
            return Err(RouteError::NoDestination);
        }
        let matches = route.get("matches").filter(|matches| !array(matches).is_empty()).cloned();
        Ok(Self { name: route["name"].as_str().map(str::to_owned), matches, destinations })
    }
}

impl Destination {
    fn read(destination: &Value) -> Result<Self, RouteError> {
        check_keys(destination, "a destination", &["host", "port", "weight"])?;
        let host = destination["host"].as_str().ok_or(RouteError::NoHost)?.to_owned();
        let port = read_number(destination, "port")?;
        let weight = read_number(destination, "weight")?.unwrap_or(100);
        Ok(Self { host, port, weight })
    }
}

fn read_number(map: &Value, key: &'static str) -> Result<Option<u64>, RouteError> {
    let Some(value) = map.get(key) else { return Ok(None) };
    let number: u16 = text_of(value).parse().map_err(|_| RouteError::InvalidNumber { key, value: value.clone() })?;
    Ok(Some(number.into()))
}

fn check_keys(map: &Value, what: &'static str, known: &'static [&'static str]) -> Result<(), RouteError> {
    for (key, _) in entries(map) {
        if !known.contains(&key.as_str()) {
            return Err(RouteError::UnknownKey { key: key.clone(), what, known });
        }
    }
    Ok(())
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
        match self {
            Self::Gateway => "rules",
            Self::Istio => "http",
        }
    }

    /// Names the field of a rule that says which requests it is for.
    pub(super) fn matches_field(self) -> &'static str {
        match self {
            Self::Gateway => "matches",
            Self::Istio => "match",
        }
    }

    /// Names the field of a rule that says where its requests go.
    pub(super) fn backends_field(self) -> &'static str {
        match self {
            Self::Gateway => "backendRefs",
            Self::Istio => "route",
        }
    }

    /// Makes the `spec` of an object that sends everything to one Service. Without gateways, it is for the mesh.
    pub fn spec(self, root: &Root, hosts: &[String], gateways: &[String]) -> Value {
        let everything = Destination { host: root.name.clone(), port: None, weight: 100 };
        let backend = Backends { provider: self, root }.make(&everything, &Value::Null);
        let rules = json!([{self.backends_field(): [backend]}]);
        let mut spec = match self {
            Self::Gateway => json!({"parentRefs": parent_refs(root, gateways), "hostnames": hosts, "rules": rules}),
            Self::Istio => {
                let hosts = if hosts.is_empty() { std::slice::from_ref(&root.name) } else { hosts };
                json!({"hosts": hosts, "gateways": gateways, "http": rules})
            }
        };
        if let Value::Object(fields) = &mut spec {
            fields.retain(|_, list| !array(list).is_empty());
        }
        spec
    }
}

/// Gateways are written `NAME` or `NAMESPACE/NAME`. A route of the mesh has its Service as its parent.
fn parent_refs(root: &Root, gateways: &[String]) -> Vec<Value> {
    if gateways.is_empty() {
        return vec![json!({"group": "", "kind": "Service", "name": root.name})];
    }
    let parent = |gateway: &String| match gateway.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": gateway}),
    };
    gateways.iter().map(parent).collect()
}
