//! Steps that change objects which are already there: delete, scale, patch and rollout.

use serde_json::{Value, json};

use super::blue_green::POD_HASH;
use super::session::Session;
use crate::cluster::{Address, Objection, Patch};
use crate::manifest::{Object, array, fields, merge, pods, text};
use crate::progress::Fallible;

/// Says which attempt last patched an object, as a JSON patch is not safe to repeat.
const PATCHED_BY: &str = "belay/patched-by";

impl Session<'_> {
    /// Reads an object that the step is to change.
    fn editable(&self, address: &Address) -> Fallible<Value> {
        let live = self.api.require(address)?;
        match self.other_owner(&live)? {
            Some(other) => {
                Err(format!("{} belongs to the target {other}; change it in a stage of that target", address.key)
                    .into())
            }
            None => Ok(live),
        }
    }

    fn workload(&self) -> Fallible<(Address, Value)> {
        let address = self.named("workload")?.pop().ok_or("`workload` is empty")?;
        self.editable(&address).map(|live| (address, live))
    }

    pub fn delete(&mut self) -> Fallible<()> {
        let is_given = |name| self.launch.step.built_in().is_some_and(|step| !step.input(name).is_empty());
        let inferred = ["resources", "manifests"].into_iter().find(|name| is_given(name)).unwrap_or("release");
        let selection = self.step.word("select_delete_resources")?.unwrap_or_else(|| inferred.to_owned());
        let is_whole = selection.starts_with("release");
        let mut addresses = match selection.as_str() {
            "resources" => self.named("resources")?,
            "manifests" => self.rendered()?.iter().map(Address::of).collect(),
            _ if is_whole => self.inventory.items.iter().map(|item| item.address.clone()).collect(),
            _ => return Err("`select_delete_resources` must be resources, manifests or release name".into()),
        };
        let deletes_namespaces = self.step.flag("delete_namespaces")?;
        addresses.retain(|address| !address.key.is("Namespace") || deletes_namespaces || selection == "resources");
        addresses.sort_by_key(|address| std::cmp::Reverse(address.key.order()));
        if self.is_dry {
            addresses.iter().for_each(|address| self.say(&format!("{} deleted (dry run)", address.key)));
            return Ok(());
        }
        self.record.entries.retain(|entry| addresses.iter().all(|address| address.key != entry.object.key()));
        if is_whole {
            self.end_detours()?;
            self.sweep(|item| !item.address.key.is("Namespace"))?;
            addresses.retain(|address| address.key.is("Namespace"));
        }
        let mut found = Vec::new();
        for address in &addresses {
            match self.api.get(address)? {
                Some(_) => found.push((address, self.editable(address)?)),
                None => self.say(&format!("{} is not there", address.key)),
            }
        }
        self.save_record()?;
        found.iter().try_for_each(|(address, live)| self.delete_by_request(address, live))?;
        found.iter().try_for_each(|(address, live)| self.api.await_deletion(address, live))
    }

    pub fn delete_by_request(&mut self, address: &Address, live: &Value) -> Fallible<()> {
        self.journal.begin_changes()?;
        self.api.delete(address, live)?;
        self.say(&format!("{} deleted", address.key));
        self.inventory.items.retain(|item| item.address.key != address.key);
        self.save_inventory()
    }

    pub fn scale(&mut self) -> Fallible<()> {
        let (address, live) = self.workload()?;
        let replicas: u64 = self.journal.decide("replicas", || self.step.instances(pods::replicas(&live)))?;
        self.patch_object(&address, &live, Patch::Merge, &json!({"spec": {"replicas": replicas}}))?;
        self.say(&format!("{} scaled to {replicas}", address.key));
        self.await_health(&[address])
    }

    fn patch_object(&mut self, address: &Address, live: &Value, form: Patch, body: &Value) -> Fallible<()> {
        let described = Object::new(live.clone(), &self.launch.step.at.file);
        self.api
            .patch(address, form, body, fields::BELAY_PATCH, true)
            .map_err(|fault| Objection::explain(&described, fault))?;
        self.amend(address, form, body)
    }

    pub fn patch(&mut self) -> Fallible<()> {
        let (address, live) = self.workload()?;
        let patches =
            Vec::from_iter(self.step.documents_in("files")?.into_iter().chain(self.step.document("content")?));
        let form = match self.step.word("strategy")?.as_deref() {
            Some("json") => Patch::Json,
            None if patches.first().is_some_and(Value::is_array) => Patch::Json,
            Some("merge") => Patch::Merge,
            // Only Kubernetes' own kinds can be patched strategically.
            None if !address.key.is(&address.key.kind) => Patch::Merge,
            Some("strategic") | None => Patch::Strategic,
            Some(other) => return Err(format!("`strategy` must be strategic, merge or json, and is `{other}`").into()),
        };
        if patches.is_empty()
            || patches.iter().any(|patch| if form == Patch::Json { !patch.is_array() } else { !patch.is_object() })
        {
            return Err("a JSON patch must be a list of operations, and any other patch a map".into());
        }
        let mark =
            self.journal.decide("mark", || Ok(format!("{} {}", self.launch.attempt, crate::time::Time::now().0)))?;
        if form != Patch::Json {
            patches.iter().try_for_each(|patch| self.patch_object(&address, &live, form, patch))?;
        } else if live["metadata"]["annotations"][PATCHED_BY] == mark {
            self.absorb(&address, &live)?;
        } else {
            let earlier = live["metadata"]["annotations"].get(PATCHED_BY).cloned();
            // The test fails if a try whose answer was lost has landed.
            let path = format!("/metadata/annotations/{}", PATCHED_BY.replace('/', "~1"));
            let mut operations = vec![json!({"op": "test", "path": path, "value": earlier})];
            if live["metadata"]["annotations"].is_null() {
                operations = vec![
                    json!({"op": "test", "path": "/metadata/annotations", "value": null}),
                    json!({"op": "add", "path": "/metadata/annotations", "value": {}}),
                ];
            }
            operations.extend(patches.iter().flat_map(array).cloned());
            operations.push(json!({"op": "add", "path": path, "value": mark}));
            self.patch_object(&address, &live, form, &operations.into())?;
        }
        self.say(&format!("{} patched", address.key));
        self.await_health(&[address])
    }

    pub fn rollout(&mut self) -> Fallible<()> {
        let command = self.step.word("command")?.unwrap_or_default();
        let mut addresses = self.named_or_own()?;
        addresses.retain(|address| pods::rolls(&address.key));
        if addresses.is_empty() {
            return Err("it has no Deployment, StatefulSet or DaemonSet; name one under `resources`".into());
        }
        for address in &addresses {
            match command.as_str() {
                "status" => {}
                "history" => self.list_revisions(address)?,
                "restart" => self.restart(address)?,
                "undo" => self.undo_rollout(address)?,
                "pause" | "resume" => {
                    let patch = json!({"spec": {"paused": (command == "pause").then_some(true)}});
                    self.patch_object(address, &self.editable(address)?, Patch::Merge, &patch)?;
                    self.say(&format!("{} {command}d", address.key));
                }
                other => {
                    return Err(format!(
                        "`command` must be restart, status, undo, pause, resume or history, and is `{other}`"
                    )
                    .into());
                }
            }
        }
        if matches!(command.as_str(), "history" | "pause") { Ok(()) } else { self.await_health(&addresses) }
    }

    fn list_revisions(&self, address: &Address) -> Fallible<()> {
        for (number, revision) in self.api.revisions(&self.api.require(address)?)? {
            let template = revision.get("data").unwrap_or(&revision)["spec"]["template"].clone();
            let images = Vec::from_iter(
                array(&template["spec"]["containers"]).iter().map(|container| text(&container["image"])),
            );
            self.say(&format!("{} revision {number}: {}", address.key, images.join(", ")));
        }
        Ok(())
    }

    /// Under a manager of its own, the mark outlasts later deployments, which then restart nothing again.
    fn restart(&mut self, address: &Address) -> Fallible<()> {
        self.editable(address)?;
        let time: String = self.journal.decide("time", || Ok(jiff::Timestamp::now().to_string()))?;
        let patch =
            json!({"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": time}}}}});
        self.journal.begin_changes()?;
        self.api.patch(address, Patch::Merge, &patch, "belay-restart", false)?;
        self.say(&format!("{} restarted", address.key));
        Ok(())
    }

    fn undo_rollout(&mut self, address: &Address) -> Fallible<()> {
        let live = self.editable(address)?;
        let revisions = self.api.revisions(&live)?;
        let before_last = revisions.iter().rev().nth(1).map(|(_, revision)| revision["metadata"]["name"].clone());
        let name = self.journal.decide(&address.key.to_string(), || {
            Ok(before_last.ok_or_else(|| format!("{} has no earlier revision", address.key))?)
        })?;
        let (_, revision) = revisions
            .iter()
            .find(|(_, revision)| revision["metadata"]["name"] == name)
            .ok_or("that revision is gone")?;
        let mut template = revision.get("data").unwrap_or(revision)["spec"]["template"].clone();
        template["metadata"]["labels"].as_object_mut().map(|labels| labels.remove(POD_HASH));
        merge(&mut template, json!({"$patch": "replace"}));
        self.patch_object(address, &live, Patch::Strategic, &json!({"spec": {"template": template}}))?;
        self.say(&format!("{} is back at the template of {}", address.key, text(&name)));
        Ok(())
    }
}
