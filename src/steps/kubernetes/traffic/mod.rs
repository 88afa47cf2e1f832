//! Sets the weights of a route. Those that lead to a canary or an idle colour last only as long as that does.

mod lookup;
pub mod weights;

use serde_json::{Value, json};

use self::weights::{Lasting, RouteEditor};
use super::apply::dry_run;
use super::context::StepContext;
use super::state::StepState;
use crate::model::manifest::routes::{Provider, Root, Route};
use crate::model::manifest::variants::{self, TRACK};
use crate::model::manifest::{Object, text};
use crate::steps::kubernetes::apply::patch::Patcher;
use crate::steps::kubernetes::apply::write::Writer;
use crate::steps::kubernetes::state::inventory::{Inventory, Part};
use crate::steps::kubernetes::state::record::Record;
use crate::steps::kubernetes::strategies::colours::POD_HASH;
use crate::system::cluster::{self, Address, Api};
use crate::system::progress::Fallible;

pub fn route(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let api = step.api();
    let mut routes = step.inputs().routes()?;
    let first = routes.first().and_then(|route| route.destinations.first()).ok_or("it has no `routes`")?;
    let is_placeholder = matches!(first.host.as_str(), "stable" | "canary" | "stage");
    let first_host = if is_placeholder { None } else { Some(first.host.as_str()) };
    let canary = lookup::canary_deployment(api, state.inventory())?;
    let service = lookup::root_service(step, state.inventory(), state.record(), canary.as_ref(), first_host)?;

    let is_detour = canary.is_some() || leads_to(&routes, "canary") || leads_to(&routes, "stage");
    let track_services = match &canary {
        Some(canary) => make_track_services(api, &service, canary)?,
        None if leads_to(&routes, "canary") => {
            return Err("there is no canary to route to; put a canary deployment before it".into());
        }
        None => Vec::new(),
    };
    for destination in routes.iter_mut().flat_map(|route| &mut route.destinations) {
        destination.host = resolve_host(&destination.host, service.name(), canary.as_ref(), state.record())?;
    }

    let (provider, address) = lookup::route_object(step, state.inventory(), &service)?;
    let root = Root {
        name: service.name().to_owned(),
        namespace: service.key().namespace,
        port: service.body["spec"]["ports"][0]["port"].as_u64(),
        route_namespace: address.key.namespace.clone(),
    };
    let mut entries = step.entries(track_services, Part::Canary);
    if must_make_route(step, state.inventory(), &address)? {
        let made = step.entries(vec![make_route(step, provider, &address, &root)?], Part::Route);
        state.record_mut().add(made.clone());
        entries.extend(made);
    }
    let changes = dry_run::check(step, state, entries)?;
    state.save_record(step)?;
    Writer::new(step, state).write(changes)?;

    let duration = if is_detour { Lasting::UntilDetourEnds } else { Lasting::ForGood };
    let live = RouteEditor::new(step, state).set_routes(&address, provider, &routes, &root, duration)?;
    let destinations = routes.iter().flat_map(|route| &route.destinations);
    let weights: Vec<String> = destinations.map(|to| format!("{} to {}", to.weight, to.host)).collect();
    step.say(&format!("{} sends {}", address.key, weights.join(", ")));
    if is_detour { Ok(()) } else { Patcher::new(step, state).record_result(&address, &live) }
}

fn leads_to(routes: &[Route], host: &str) -> bool {
    routes.iter().flat_map(|route| &route.destinations).any(|to| to.host == host)
}

/// Replaces `stable`, `canary` or `stage` with the name of a Service.
fn resolve_host(host: &str, service: &str, canary: Option<&Value>, record: &Record) -> Fallible<String> {
    match host {
        "stage" => match record.colours() {
            Some(colours) => Ok(colours.stage.key.name.clone()),
            None => Err("there is no `stage` to route to; put a blue-green deployment before it".into()),
        },
        "stable" | "canary" if canary.is_some() => Ok(variants::suffixed("Service", service, host)),
        "stable" => Ok(service.to_owned()),
        _ => Ok(host.to_owned()),
    }
}

/// Makes a Service for the stable pods alone, and one for the canary's pods alone.
fn make_track_services(api: &Api, service: &Object, canary: &Value) -> Fallible<Vec<Object>> {
    let name = text(&canary["metadata"]["name"]).strip_suffix("-canary").unwrap_or_default();
    let stable_address = Address::new("apps/v1", "Deployment", text(&canary["metadata"]["namespace"]), name);
    let stable_service = variants::sibling(service, "stable");
    // Pods from before there was a canary, or from Helm, have no track. Their ReplicaSet's hash selects them.
    let for_stable = if let Some(stable) = api.get(&stable_address)?
        && stable["spec"]["template"]["metadata"]["labels"][TRACK] != "stable"
        && let Some((_, newest)) = cluster::revisions(api, &stable)?.pop()
    {
        variants::selecting(&stable_service, POD_HASH, text(&newest["metadata"]["labels"][POD_HASH]))
    } else {
        variants::selecting(&stable_service, TRACK, "stable")
    };
    let for_canary = variants::selecting(&variants::sibling(service, "canary"), TRACK, "canary");
    Ok(vec![for_stable, for_canary])
}

/// A step makes a route that is not there, and makes anew one that an earlier release's step has made.
fn must_make_route(step: &StepContext, inventory: &Inventory, address: &Address) -> Fallible<bool> {
    let exists = step.api().get(address)?.is_some();
    let only_updates = step.inputs().word("config_type")?.is_some_and(|kind| kind != "new");
    if only_updates && !exists {
        return Err(format!("there is no {} to update; write `config_type: new`", address.key).into());
    }
    let is_from_earlier_release =
        inventory.item(&address.key).is_some_and(|item| item.part == Part::Route && item.last != step.release());
    Ok(!exists || (is_from_earlier_release && !only_updates))
}

fn make_route(step: &StepContext, provider: Provider, address: &Address, root: &Root) -> Fallible<Object> {
    let spec = provider.spec(root, &step.inputs().list("hosts")?, &step.inputs().list("gateways")?);
    let metadata = json!({"name": address.key.name, "namespace": address.key.namespace});
    let body = json!({"apiVersion": address.api_version, "kind": address.key.kind, "metadata": metadata, "spec": spec});
    Ok(Object::new(body, step.file()))
}
