//! Keeps Helm from doing what belay would not: deleting early, resetting an autoscaler's replicas, and
//! leaving pods on their old configuration.

use serde_json::{Value, json};

use crate::base::snapshot::ObjectId;
use crate::model::manifest::fields::{self, Reach};
use crate::model::manifest::{CONFIG_HASH, Key, Object, pods};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::inventory::{Workload, Workloads};
use crate::system::cluster::{self, Address, Autoscalers, GatewayRules, Patch};
use crate::system::progress::Fallible;

pub const KEEP: &str = "helm.sh/resource-policy";
/// Says that [`KEEP`] is belay's doing, and no wish of the object's authors.
pub const HELD: &str = "belay/held-from-helm";

fn hash(value: &Value) -> String {
    ObjectId::sha256(value.to_string().as_bytes()).to_string()[..16].to_owned()
}

impl Session<'_> {
    /// Has `change` take a release to these objects. What it no longer has is left for belay to prune.
    pub fn guarded(
        &mut self,
        release: &HelmRelease,
        objects: &[Object],
        change: impl FnOnce(&mut Self, &GatewayRules) -> Fallible<()>,
    ) -> Fallible<()> {
        let is_leaving = |key: &Key| objects.iter().all(|object| object.key() != *key);
        self.journal.begin_changes()?;
        for item in self
            .inventory
            .items
            .iter()
            .filter(|item| item.helm.as_ref() == Some(release) && is_leaving(&item.address.key))
        {
            if self.api.get(&item.address)?.is_some_and(|live| live["metadata"]["annotations"][KEEP] != "keep") {
                self.annotate(&item.address, json!({KEEP: "keep", HELD: "true"}))?;
            }
        }
        let mut found = Vec::new();
        // Helm 4 applies on the server, which keeps a default or a field of Helm 3's even if it clashes with the chart.
        for object in objects {
            if let Some(live) = self.api.get(&Address::of(object))? {
                cluster::take_over(&self.api, object, &live, fields::HELM, Reach::Clashes)?;
                found.push((object, live));
            }
        }
        let mut before = self.workloads(objects)?;
        // An earlier try may have changed the configuration, and ended before it restarted the pods.
        for (name, earlier) in std::mem::take(&mut self.inventory.chart(release).unsettled) {
            before
                .get_mut(&name)
                .filter(|now| now.template == earlier.template)
                .into_iter()
                .for_each(|now| *now = earlier.clone());
        }
        self.inventory.chart(release).unsettled = before.clone();
        self.save_inventory()?;
        let rules = self.sparing_autoscaled(&Vec::from_iter(objects.iter().map(Address::of)), objects)?;
        // Even a helm that fails may have overwritten what others had filled in.
        let changed = change(self, &rules);
        let undone = found.iter().try_for_each(|(object, live)| cluster::undo_overwrites(&self.api, object, live));
        changed.and(undone)?;

        let after = self.workloads(objects)?;
        for address in objects.iter().map(Address::of) {
            let name = format!("{}/{}", address.key.namespace, address.key);
            let Some((before, after)) = before.get(&name).zip(after.get(&name)) else { continue };
            if before.template == after.template && before.config != after.config {
                let patch = json!({"spec": {"template": {"metadata": {"annotations": {CONFIG_HASH: after.config}}}}});
                self.api.patch(&address, Patch::Merge, &patch, fields::BELAY_HELM)?;
                self.say(&format!("{} restarted, as only its configuration has changed", address.key));
            }
        }
        self.inventory.chart(release).unsettled.clear();
        self.save_inventory()
    }

    /// Returns the rules that keep Helm from scaling those of the addresses that have an autoscaler, in the cluster or
    /// among the `rendered` objects.
    pub fn sparing_autoscaled(&self, addresses: &[Address], rendered: &[Object]) -> Fallible<GatewayRules> {
        let mut autoscalers = Autoscalers::new(rendered.iter());
        let mut rules = GatewayRules::default();
        for address in addresses.iter().filter(|address| pods::rolls(&address.key)) {
            if let Some(live) = self.api.get(address)?
                && autoscalers.is_autoscaled(&self.api, &live)?
            {
                rules.autoscaled.push(address.clone());
            }
        }
        Ok(rules)
    }

    fn workloads(&self, objects: &[Object]) -> Fallible<Workloads> {
        let mut all = Workloads::new();
        for workload in objects.iter().filter(|object| pods::rolls(&object.key())) {
            let Some(live) = self.api.get(&Address::of(workload))? else { continue };
            let mut config = Vec::new();
            for object in pods::configuration(workload, objects) {
                let found = self.api.get(&Address::of(object))?.unwrap_or_default();
                config.push(json!([object.name(), found["data"], found["binaryData"]]));
            }
            let name = format!("{}/{}", workload.key().namespace, workload.key());
            all.insert(name, Workload { template: hash(&live["spec"]["template"]), config: hash(&config.into()) });
        }
        Ok(all)
    }

    /// For an object that is in a release again.
    pub fn release_hold(&self, address: &Address, live: &Value) -> Fallible<()> {
        let is_held = live["metadata"]["annotations"][HELD].is_string();
        if is_held { self.annotate(address, json!({KEEP: null, HELD: null})) } else { Ok(()) }
    }

    fn annotate(&self, address: &Address, annotations: Value) -> Fallible<()> {
        self.api
            .patch(address, Patch::Merge, &json!({"metadata": {"annotations": annotations}}), fields::BELAY_HELM)
            .map(drop)
    }
}
