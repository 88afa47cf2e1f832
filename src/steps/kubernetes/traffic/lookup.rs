//! Finds the Service, the canary and the route that a traffic step is about.

use serde_json::Value;

use crate::model::manifest::routes::Provider;
use crate::model::manifest::{Object, pods};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::state::inventory::{Inventory, Part};
use crate::steps::kubernetes::state::record::Record;
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;

pub fn canary_deployment(api: &Api, inventory: &Inventory) -> Fallible<Option<Value>> {
    match inventory.items().iter().find(|item| item.part == Part::Canary && item.key().is("Deployment")) {
        Some(item) => api.get(&item.address),
        None => Ok(None),
    }
}

/// Finds the Service that the route leads to when nothing is being tried out. `first_host` is the last resort.
pub fn root_service(
    step: &StepContext,
    inventory: &Inventory,
    record: &Record,
    canary: Option<&Value>,
    first_host: Option<&str>,
) -> Fallible<Object> {
    let named = |name: &str| Address::new("v1", "Service", step.namespace(), name);
    let candidates = if let Some(name) = step.inputs().text("service")? {
        vec![named(&name)]
    } else if let Some(colours) = record.colours() {
        vec![colours.primary.clone()]
    } else {
        let own = inventory.items().iter().filter(|item| item.key().is("Service") && item.part != Part::Canary);
        own.map(|item| item.address.clone()).collect()
    };
    let mut found = Vec::new();
    for address in &candidates {
        found.push(step.api().require(address)?);
    }
    if found.len() > 1 {
        found.retain(|service| {
            service["spec"]["clusterIP"] != "None" && canary.is_none_or(|canary| pods::selects(service, canary))
        });
    }
    let service = if found.len() == 1 {
        found.remove(0)
    } else if let Some(host) = first_host {
        step.api().require(&named(host))?
    } else {
        return Err("it cannot tell which Service to route; name it under `service`".into());
    };
    Ok(Object::new(service, step.file()))
}

/// Finds the target's one route, or else names one of the first kind that the cluster has.
pub fn route_object(step: &StepContext, inventory: &Inventory, service: &Object) -> Fallible<(Provider, Address)> {
    let providers: &[Provider] = match step.inputs().word("provider")?.as_deref() {
        None => &[Provider::Gateway, Provider::Istio],
        Some("istio") => &[Provider::Istio],
        Some(_) => &[Provider::Gateway],
    };
    let name = step.inputs().text("resource_name")?;
    let mut own = known_routes(inventory, providers, name.as_deref());
    if own.len() > 1 {
        return Err("the service has several routes; give `provider` and `resource_name`".into());
    }
    if let Some(route) = own.pop() {
        return Ok(route);
    }
    let name = name.as_deref().unwrap_or(service.name());
    let mut lacking = Vec::new();
    for provider in providers {
        let (api_version, kind) = provider.kind();
        let address = step.api().served_address(&Address::new(api_version, kind, &service.key().namespace, name))?;
        if step.api().knows(&address)? {
            return Ok((*provider, address));
        }
        lacking.push(kind);
    }
    Err(format!("the cluster has no kind {}; install the Gateway API or Istio", lacking.join(" or ")).into())
}

/// Lists the routes that the target has applied, or has a detour on.
fn known_routes(inventory: &Inventory, providers: &[Provider], name: Option<&str>) -> Vec<(Provider, Address)> {
    let applied = inventory.items().iter().map(|item| &item.address);
    let detoured = inventory.detours().iter().map(|detour| &detour.address);
    let mut routes = Vec::new();
    for address in applied.chain(detoured) {
        if name.is_none_or(|name| address.key.name == name)
            && let Some(provider) = providers.iter().find(|provider| provider.kind().1 == address.key.kind)
        {
            routes.push((*provider, address.clone()));
        }
    }
    routes.dedup();
    routes
}
