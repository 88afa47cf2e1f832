//! Keeps Helm from doing what belay would not: deleting early, resetting an autoscaler's replicas, and
//! leaving pods on their old configuration.

use serde_json::{Value, json};

use crate::base::snapshot::ObjectId;
use crate::model::manifest::fields::{self, TakeoverScope};
use crate::model::manifest::{CONFIG_HASH, Key, Object, pods};
use crate::steps::kubernetes::apply::restarts::template_hash;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::inventory::{Inventory, WorkloadHash, WorkloadHashes};
use crate::steps::kubernetes::state::journal::Journal;
use crate::system::cluster::{self, Address, Api, Autoscalers, GatewayRules, Patch};
use crate::system::progress::Fallible;

pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";
/// Says that [`RESOURCE_POLICY`] is belay's doing, and no wish of the object's authors.
pub const HELD_FROM_HELM: &str = "belay/held-from-helm";

/// Surrounds one run of helm that takes a release to `objects`. What that no longer has is left for belay to prune.
#[must_use = "a guard must be finished, even if helm fails"]
pub struct Guard<'a> {
    step: &'a StepContext<'a>,
    release: &'a HelmRelease,
    objects: &'a [Object],
    /// Those of the objects that were there, each with its live form.
    found: Vec<(&'a Object, Value)>,
    workloads_before: WorkloadHashes,
    rules: GatewayRules,
}

impl<'a> Guard<'a> {
    pub fn begin(
        step: &'a StepContext<'a>,
        journal: &mut Journal,
        inventory: &mut Inventory,
        release: &'a HelmRelease,
        objects: &'a [Object],
    ) -> Fallible<Self> {
        let api = step.api();
        journal.begin_changes()?;
        for item in inventory.items_in(release) {
            if objects.iter().all(|object| object.key() != *item.key()) {
                hold(api, &item.address)?;
            }
        }
        let mut found = Vec::new();
        // Helm 4 applies on the server, which keeps a default or a field of Helm 3's even if it clashes with the chart.
        for object in objects {
            if let Some(live) = api.get(&Address::of(object))? {
                cluster::take_over(api, object, &live, fields::HELM, TakeoverScope::Clashes)?;
                found.push((object, live));
            }
        }
        let mut workloads_before = hash_workloads(api, objects)?;
        let chart = inventory.chart_mut(release);
        // An earlier try may have changed the configuration, and ended before it restarted the pods.
        for (name, earlier) in std::mem::take(&mut chart.unsettled) {
            if let Some(now) = workloads_before.get_mut(&name)
                && now.template == earlier.template
            {
                *now = earlier;
            }
        }
        chart.unsettled = workloads_before.clone();
        inventory.save(step)?;
        let addresses: Vec<Address> = objects.iter().map(Address::of).collect();
        let rules = sparing_autoscaled(api, &addresses, objects)?;
        Ok(Self { step, release, objects, found, workloads_before, rules })
    }

    /// The rules that helm must run under.
    pub fn rules(&self) -> &GatewayRules {
        &self.rules
    }

    pub fn finish(self, inventory: &mut Inventory, helm_result: Fallible<()>) -> Fallible<()> {
        // Even a helm that fails may have overwritten what others had filled in.
        let api = self.step.api();
        let undone = self.found.iter().try_for_each(|(object, live)| cluster::undo_overwrites(api, object, live));
        helm_result?;
        undone?;
        self.restart_reconfigured()?;
        inventory.chart_mut(self.release).unsettled.clear();
        inventory.save(self.step)
    }

    fn restart_reconfigured(&self) -> Fallible<()> {
        let api = self.step.api();
        let workloads_after = hash_workloads(api, self.objects)?;
        for address in self.objects.iter().map(Address::of) {
            let name = workload_name(&address.key);
            let Some((before, after)) = self.workloads_before.get(&name).zip(workloads_after.get(&name)) else {
                continue;
            };
            if before.template == after.template && before.config != after.config {
                let patch = restart_patch(&api.require(&address)?, &before.config, &after.config);
                api.patch(&address, Patch::Merge, &patch, fields::BELAY_HELM)?;
                self.step.say(&format!("{} restarted, as only its configuration has changed", address.key));
            }
        }
        Ok(())
    }
}

/// Changes the hash in a workload's pod template, for configuration that has gone from `before` to `after`.
///
/// Helm's own template has no hash. The workload notes which configuration that template ran with, so that a rollback
/// returns to those very pods.
fn restart_patch(live: &Value, before: &str, after: &str) -> Value {
    let in_template = |hash: Option<&str>| json!({"template": {"metadata": {"annotations": {CONFIG_HASH: hash}}}});
    let Some(running) = template_hash(live) else {
        return json!({"metadata": {"annotations": {CONFIG_HASH: before}}, "spec": in_template(Some(after))});
    };
    // An upgrade that changes the template too leaves the hash as it is, so that may be `after` already.
    if live["metadata"]["annotations"][CONFIG_HASH] == after || running == after {
        return json!({"metadata": {"annotations": {CONFIG_HASH: null}}, "spec": in_template(None)});
    }
    json!({"spec": in_template(Some(after))})
}

/// Returns the rules that keep Helm from scaling those of the addresses that have an autoscaler, in the cluster or
/// among the `rendered` objects.
pub fn sparing_autoscaled(api: &Api, addresses: &[Address], rendered: &[Object]) -> Fallible<GatewayRules> {
    let mut autoscalers = Autoscalers::new(rendered.iter());
    let mut rules = GatewayRules::default();
    for address in addresses.iter().filter(|address| pods::rolls(&address.key)) {
        if let Some(live) = api.get(address)?
            && autoscalers.is_autoscaled(api, &live)?
        {
            rules.autoscaled.push(address.clone());
        }
    }
    Ok(rules)
}

/// Keeps Helm from deleting an object that is leaving its release.
pub fn hold(api: &Api, address: &Address) -> Fallible<()> {
    if api.get(address)?.is_some_and(|live| live["metadata"]["annotations"][RESOURCE_POLICY] != "keep") {
        annotate(api, address, json!({RESOURCE_POLICY: "keep", HELD_FROM_HELM: "true"}))?;
    }
    Ok(())
}

/// Undoes [`hold`], for an object that is in a release again.
pub fn release_hold(api: &Api, address: &Address, live: &Value) -> Fallible<()> {
    if live["metadata"]["annotations"][HELD_FROM_HELM].is_string() {
        annotate(api, address, json!({RESOURCE_POLICY: null, HELD_FROM_HELM: null}))?;
    }
    Ok(())
}

fn annotate(api: &Api, address: &Address, annotations: Value) -> Fallible<()> {
    let patch = json!({"metadata": {"annotations": annotations}});
    api.patch(address, Patch::Merge, &patch, fields::BELAY_HELM).map(drop)
}

/// Hashes the workloads among `objects`, as they are in the cluster.
fn hash_workloads(api: &Api, objects: &[Object]) -> Fallible<WorkloadHashes> {
    let mut hashes = WorkloadHashes::new();
    for workload in objects.iter().filter(|object| pods::rolls(&object.key())) {
        let Some(live) = api.get(&Address::of(workload))? else { continue };
        let mut config = Vec::new();
        for object in pods::configuration(workload, objects) {
            let found = api.get(&Address::of(object))?.unwrap_or_default();
            config.push(json!([object.name(), found["data"], found["binaryData"]]));
        }
        let hash = WorkloadHash { template: short_hash(&live["spec"]["template"]), config: short_hash(&config.into()) };
        hashes.insert(workload_name(&workload.key()), hash);
    }
    Ok(hashes)
}

fn workload_name(key: &Key) -> String {
    format!("{}/{key}", key.namespace)
}

fn short_hash(value: &Value) -> String {
    ObjectId::sha256(value.to_string().as_bytes()).to_string()[..16].to_owned()
}
