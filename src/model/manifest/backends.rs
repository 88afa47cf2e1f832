//! Reads and makes the backends of a route's rules, in either provider's form.

use serde_json::{Value, json};

use super::routes::{Destination, Provider, Root, Route};
use super::{put, text};

/// What the weights add up to in a rule that has other services' backends too.
const SHARED_WEIGHTS: f64 = 10_000.0;

/// The backends of one provider, as they relate to one root Service.
#[derive(Clone, Copy)]
pub(super) struct Backends<'a> {
    pub provider: Provider,
    pub root: &'a Root,
}

#[derive(PartialEq)]
struct ServiceName<'a> {
    name: &'a str,
    namespace: &'a str,
}

impl<'a> Backends<'a> {
    /// Tells whether a backend is the root Service, or one of a route's destinations.
    pub fn is_root_or_destination(self, backend: &Value, route: &Route) -> bool {
        let is_destination = |host: &str| route.destinations.iter().any(|destination| destination.host == host);
        if let Some(service) = self.service_of(backend)
            && service.namespace == self.root.namespace
            && (service.name == self.root.name || is_destination(service.name))
        {
            return true;
        }
        let host = text(&backend["destination"]["host"]);
        host.contains('.') && is_destination(host)
    }

    /// Tells whether a backend has the port of one of a route's destinations. A destination without a port takes any.
    pub fn has_port_of(self, backend: &Value, route: &Route) -> bool {
        route.destinations.iter().any(|destination| destination.port.is_none() || destination.port == port_of(backend))
    }

    /// Has a route's destinations share the traffic of the backends that it replaces. The others keep their share.
    ///
    /// For example, a 90/10 canary of `api` turns `api: 1, legacy: 3` into `stable: 2250, canary: 250, legacy: 7500`.
    pub fn split(self, backends: &[Value], is_replaced: impl Fn(&Value) -> bool, route: &Route) -> Value {
        let (replaced, others): (Vec<&Value>, Vec<&Value>) = backends.iter().partition(|backend| is_replaced(backend));
        if others.is_empty() {
            return route.destinations.iter().map(|destination| self.replacement(destination, &replaced)).collect();
        }

        let total_weight: f64 = backends.iter().map(|backend| self.weight_of(backend)).sum();
        let replaced_weight: f64 = replaced.iter().map(|backend| self.weight_of(backend)).sum();
        let route_weight: u64 = route.destinations.iter().map(|destination| destination.weight).sum();
        let mut result = Vec::new();
        for destination in &route.destinations {
            let weight = replaced_weight * destination.weight as f64 / route_weight as f64;
            result.push(with_share(self.replacement(destination, &replaced), weight, total_weight));
        }
        for backend in others {
            result.push(with_share(backend.clone(), self.weight_of(backend), total_weight));
        }
        result.into()
    }

    /// Makes a destination's backend after the replaced one with the same Service, or else after the first.
    fn replacement(self, destination: &Destination, replaced: &[&Value]) -> Value {
        let is_same_service =
            |backend: &&&Value| self.service_of(backend).is_some_and(|service| service.name == destination.host);
        let original = replaced.iter().find(is_same_service).or(replaced.first());
        self.make(destination, original.copied().unwrap_or(&Value::Null))
    }

    /// Makes a backend with the port, filters and namespace of the `original` that it replaces, which may be null.
    pub fn make(self, destination: &Destination, original: &Value) -> Value {
        let mut backend = if original.is_null() { json!({}) } else { original.clone() };
        let default_port = if original.is_null() { self.root.port } else { port_of(original) };
        let port = destination.port.or(default_port);
        put(&mut backend, &["weight"], destination.weight.into());
        match self.provider {
            Provider::Gateway => {
                put(&mut backend, &["name"], destination.host.clone().into());
                put(&mut backend, &["port"], port.into());
                if self.is_root_in_other_namespace() {
                    put(&mut backend, &["namespace"], self.root.namespace.clone().into());
                }
            }
            Provider::Istio => {
                let wanted = ServiceName { name: &destination.host, namespace: &self.root.namespace };
                if self.service_of(original) != Some(wanted) {
                    // A subset is defined for one host, so the original's is dropped.
                    put(&mut backend, &["destination"], json!({"host": self.istio_host(destination, original)}));
                }
                if let Some(port) = port {
                    put(&mut backend, &["destination", "port"], json!({"number": port}));
                }
            }
        }
        backend
    }

    /// Gives a short host name the domain that the original has, or that it needs to reach the root's namespace.
    fn istio_host(self, destination: &Destination, original: &Value) -> String {
        let host = &destination.host;
        if host.contains('.') {
            return host.clone();
        }
        match text(&original["destination"]["host"]).split_once('.') {
            Some((_, domain)) => format!("{host}.{domain}"),
            None if self.is_root_in_other_namespace() => format!("{host}.{}.svc.cluster.local", self.root.namespace),
            None => host.clone(),
        }
    }

    fn is_root_in_other_namespace(self) -> bool {
        self.root.namespace != self.root.route_namespace
    }

    /// Returns `None` for a backend that is no Service, such as a host outside the cluster.
    fn service_of<'b>(self, backend: &'b Value) -> Option<ServiceName<'b>>
    where
        'a: 'b,
    {
        let route_namespace = self.root.route_namespace.as_str();
        match self.provider {
            Provider::Gateway => {
                if backend.get("kind").is_some_and(|kind| kind != "Service") {
                    return None;
                }
                let namespace = backend["namespace"].as_str().unwrap_or(route_namespace);
                Some(ServiceName { name: text(&backend["name"]), namespace })
            }
            Provider::Istio => {
                let labels: Vec<&str> = text(&backend["destination"]["host"]).split('.').collect();
                match labels[..] {
                    [name] => Some(ServiceName { name, namespace: route_namespace }),
                    [name, namespace] | [name, namespace, "svc", ..] => Some(ServiceName { name, namespace }),
                    _ => None,
                }
            }
        }
    }

    fn weight_of(self, backend: &Value) -> f64 {
        let default = match self.provider {
            Provider::Gateway => 1,
            Provider::Istio => 0,
        };
        backend["weight"].as_u64().unwrap_or(default) as f64
    }
}

fn port_of(backend: &Value) -> Option<u64> {
    backend.get("port").unwrap_or(&backend["destination"]["port"]["number"]).as_u64()
}

/// Gives a backend its part of [`SHARED_WEIGHTS`].
fn with_share(mut backend: Value, weight: f64, total_weight: f64) -> Value {
    let share = (weight / total_weight.max(1.0) * SHARED_WEIGHTS).round() as u64;
    put(&mut backend, &["weight"], share.into());
    backend
}
