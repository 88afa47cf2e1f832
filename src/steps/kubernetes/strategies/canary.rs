//! A few pods of the new release beside the stable ones, with their own copy of the configuration.

use crate::model::manifest::variants::{self, TRACK};
use crate::model::manifest::{Object, pods, put};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::inventory::Part;
use crate::steps::kubernetes::state::record::awaited;
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

impl Session<'_> {
    pub fn deploy_canary(&mut self, as_release: bool) -> Fallible<()> {
        let objects = self.rendered()?;
        if objects.is_empty() {
            return Ok(());
        }
        let stable = variants::stable(&objects)?;
        let running = self.api.get(&Address::of(stable))?.as_ref().map(pods::replicas).filter(|count| *count > 0);
        let instances = self.step.instances(running.unwrap_or_else(|| pods::replicas(&stable.body)))?;
        if instances == 0 {
            return Err("a canary of no pods proves nothing; raise `instances`".into());
        }
        let mut copies = variants::copy(stable, &objects, TRACK, "canary");
        copies.last_mut().into_iter().for_each(|copy| put(&mut copy.body, &["spec", "replicas"], instances.into()));

        // All the manifests are tried now, as a canary of a release that cannot follow is of no use.
        let name = HelmRelease { namespace: self.namespace.clone(), name: self.step.release()? };
        let whole = self
            .entries(objects.clone(), Part::Support)
            .into_iter()
            .map(|entry| entry.in_release(as_release.then_some(&name)));
        let mut changes = self.check(whole.collect())?;
        let is_copied =
            |object: &Object| pods::configuration(stable, &objects).iter().any(|copied| copied.key() == object.key());
        changes.retain(|change| change.live.is_none() && may_be_needed(&change.object) && !is_copied(&change.object));

        let release =
            as_release.then(|| HelmRelease { name: variants::suffixed_release(&name.name, "canary"), ..name });
        let entries = Vec::from_iter(
            self.entries(copies, Part::Canary).into_iter().map(|entry| entry.in_release(release.as_ref())),
        );
        let addresses = awaited(&entries);
        // Tried together, so that the canary may need what is yet to be made.
        let changes = self.check(changes.into_iter().map(|change| change.entry).chain(entries).collect())?;
        if self.ends_as_dry_run(&changes) {
            return Ok(());
        }
        let routes = self.step.routes()?;
        self.write_partly_as(release.as_ref(), changes)?;
        self.publish_workloads("canaryWorkloads", &addresses);
        self.publish("isOpenshift", false);
        release.iter().for_each(|release| self.publish("canaryRelease", &release.name));
        self.await_health(&addresses)?;
        if routes.is_empty() { Ok(()) } else { self.route() }
    }

    pub fn delete_canary(&mut self) -> Fallible<()> {
        // What belay did not make is deleted only if it says that it is a canary.
        for address in self.named("resources")? {
            let is_ours = self.inventory.find(&address.key).is_some();
            let live = self
                .api
                .get(&address)?
                .filter(|live| !is_ours && live["spec"]["template"]["metadata"]["labels"][TRACK] == "canary");
            live.map_or(Ok(()), |live| self.delete_by_request(&address, &live))?;
        }
        if self.inventory.items.iter().all(|item| item.part != Part::Canary) {
            self.say("there is no canary");
        }
        self.end_detours()?;
        self.sweep(|item| item.part == Part::Canary)
    }
}

/// Picks what pods may need in order to start. Nothing that would run, or take traffic, comes early.
fn may_be_needed(object: &Object) -> bool {
    let kinds = [
        "Namespace",
        "ServiceAccount",
        "Role",
        "RoleBinding",
        "ClusterRole",
        "ClusterRoleBinding",
        "ConfigMap",
        "Secret",
        "PersistentVolumeClaim",
        "PriorityClass",
        "Service",
    ];
    kinds.iter().any(|kind| object.is(kind))
        || object.body["kind"].as_str().is_some_and(|kind| kind.contains("Secret") || kind == "Certificate")
}
