//! Sets the weights of a route. Those that lead to a canary or an idle colour last only as long as that does.

pub mod weights;

use serde_json::{Value, json};

use crate::model::manifest::routes::{Provider, Root, Route};
use crate::model::manifest::variants::{TRACK, selecting, sibling, suffixed};
use crate::model::manifest::{Object, pods, text};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::state::inventory::Part;
use crate::steps::kubernetes::strategies::blue_green::POD_HASH;
use crate::system::cluster::{self, Address};
use crate::system::progress::Fallible;

impl Session<'_> {
    pub fn route(&mut self) -> Fallible<()> {
        let mut routes = self.step.routes()?;
        let is_placeholder = |host: &str| matches!(host, "stable" | "canary" | "stage");
        let uses = |routes: &[Route], host: &str| {
            routes.iter().flat_map(|route| &route.destinations).any(|to| to.host == host)
        };
        let first =
            routes.first().and_then(|route| route.destinations.first()).ok_or("it has no `routes`")?.host.clone();
        let canary = self.canary_deployment()?;
        let service = self.root_service(canary.as_ref(), Some(first).filter(|host| !is_placeholder(host)))?;
        let (name, port) = (service.name().to_owned(), service.body["spec"]["ports"][0]["port"].as_u64());
        let is_detour = uses(&routes, "canary") || uses(&routes, "stage") || canary.is_some();
        let tracks = match &canary {
            Some(canary) => self.track_services(&service, canary)?,
            None if uses(&routes, "canary") => {
                return Err("there is no canary to route to; put a canary deployment before it".into());
            }
            None => Vec::new(),
        };
        for destination in routes.iter_mut().flat_map(|route| &mut route.destinations) {
            destination.host = match (destination.host.as_str(), &self.record.colours) {
                ("stage", Some(colours)) => colours.stage.key.name.clone(),
                ("stage", None) => {
                    return Err("there is no `stage` to route to; put a blue-green deployment before it".into());
                }
                (track @ ("stable" | "canary"), _) if canary.is_some() => suffixed("Service", &name, track),
                ("stable", _) => name.clone(),
                (host, _) => host.to_owned(),
            };
        }

        let (provider, address) = self.route_object(&service)?;
        let root =
            Root { name, namespace: service.key().namespace, port, route_namespace: address.key.namespace.clone() };
        let mut entries = self.entries(tracks, Part::Canary);
        let live = self.api.get(&address)?;
        let is_from_an_earlier_step =
            self.inventory.find(&address.key).is_some_and(|item| item.part == Part::Route && item.last != self.release);
        let is_update = self.step.word("config_type")?.is_some_and(|kind| kind != "new");
        match live {
            None if is_update => {
                return Err(format!("there is no {} to update; write `config_type: new`", address.key).into());
            }
            Some(_) if is_update || !is_from_an_earlier_step => {}
            _ => {
                let spec = provider.spec(&root, &self.step.list("hosts")?, &self.step.list("gateways")?);
                let metadata = json!({"name": address.key.name, "namespace": address.key.namespace});
                let (version, kind) = (&address.api_version, &address.key.kind);
                let body = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec});
                let made = self.entries(vec![Object::new(body, &self.launch.step.at.file)], Part::Route);
                self.record.add(made.clone());
                entries.extend(made);
            }
        }
        let changes = self.check(entries)?;
        self.save_record()?;
        self.write(changes)?;
        let live = self.set_routes(&address, provider, &routes, &root, is_detour)?;
        let weights =
            routes.iter().flat_map(|route| &route.destinations).map(|to| format!("{} to {}", to.weight, to.host));
        self.say(&format!("{} sends {}", address.key, Vec::from_iter(weights).join(", ")));
        if is_detour { Ok(()) } else { self.absorb(&address, &live) }
    }

    fn canary_deployment(&self) -> Fallible<Option<Value>> {
        let mut items =
            self.inventory.items.iter().filter(|item| item.part == Part::Canary && item.address.key.is("Deployment"));
        items.next().map_or(Ok(None), |item| self.api.get(&item.address))
    }

    /// Finds the Service that the route leads to when nothing is being tried out.
    fn root_service(&self, canary: Option<&Value>, first_host: Option<String>) -> Fallible<Object> {
        let named = |name: String| Address::new("v1", "Service", &self.namespace, &name);
        let known =
            self.step.text("service")?.map(named).or_else(|| Some(self.record.colours.as_ref()?.primary.clone()));
        let own =
            self.inventory.items.iter().filter(|item| item.address.key.is("Service") && item.part != Part::Canary);
        let mut found = Vec::new();
        for address in known.map_or_else(|| own.map(|item| item.address.clone()).collect(), |known| vec![known]) {
            found.push(self.api.require(&address)?);
        }
        if found.len() > 1 {
            found.retain(|service| {
                service["spec"]["clusterIP"] != "None" && canary.is_none_or(|canary| pods::selects(service, canary))
            });
        }
        let service = match (found.pop(), found.is_empty(), first_host) {
            (Some(service), true, _) => service,
            (_, _, Some(host)) => self.api.require(&named(host))?,
            _ => return Err("it cannot tell which Service to route; name it under `service`".into()),
        };
        Ok(Object::new(service, &self.launch.step.at.file))
    }

    /// Makes a Service for the canary's pods alone, and one for the stable pods alone.
    fn track_services(&self, service: &Object, canary: &Value) -> Fallible<Vec<Object>> {
        let name = text(&canary["metadata"]["name"]).strip_suffix("-canary").unwrap_or_default();
        let stable =
            self.api.get(&Address::new("apps/v1", "Deployment", text(&canary["metadata"]["namespace"]), name))?;
        // Pods from before there was a canary, or from Helm, have no track.
        let untracked = stable.filter(|stable| stable["spec"]["template"]["metadata"]["labels"][TRACK] != "stable");
        let newest =
            untracked.map(|stable| cluster::revisions(&self.api, &stable)).transpose()?.and_then(|mut all| all.pop());
        let (label, value) = newest
            .as_ref()
            .map_or((TRACK, "stable"), |(_, set)| (POD_HASH, text(&set["metadata"]["labels"][POD_HASH])));
        Ok(vec![
            selecting(&sibling(service, "stable"), label, value),
            selecting(&sibling(service, "canary"), TRACK, "canary"),
        ])
    }

    fn route_object(&self, service: &Object) -> Fallible<(Provider, Address)> {
        let given =
            self.step.word("provider")?.map(|word| if word == "istio" { Provider::Istio } else { Provider::Gateway });
        let name = self.step.text("resource_name")?;
        let providers = || {
            [Provider::Gateway, Provider::Istio]
                .into_iter()
                .filter(|provider| given.is_none_or(|given| given == *provider))
        };
        let addresses = self
            .inventory
            .items
            .iter()
            .map(|item| &item.address)
            .chain(self.inventory.detours.iter().map(|detour| &detour.address));
        let addresses = addresses.filter(|address| name.as_ref().is_none_or(|name| address.key.name == *name));
        let mut own = Vec::from_iter(addresses.filter_map(|address| {
            Some((providers().find(|provider| provider.kind().1 == address.key.kind)?, address.clone()))
        }));
        own.dedup();
        match own.len() {
            0 => {}
            1 => return Ok(own.remove(0)),
            _ => return Err("the service has several routes; give `provider` and `resource_name`".into()),
        }
        for provider in providers() {
            let (api_version, kind) = provider.kind();
            let address =
                Address::new(api_version, kind, &service.key().namespace, name.as_deref().unwrap_or(service.name()));
            let address = self.api.current(&address)?;
            if self.api.knows(&address)? {
                return Ok((provider, address));
            }
        }
        let kinds = Vec::from_iter(providers().map(|provider| provider.kind().1)).join(" or ");
        Err(format!("the cluster has no kind {kinds}; install the Gateway API or Istio").into())
    }
}
