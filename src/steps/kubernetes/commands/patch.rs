//! Steps that change objects which are already there: delete, scale and patch.

use serde_json::{Value, json};

use crate::model::manifest::{Object, SECRET_FIELDS, array, fields, pods};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::kind::KubernetesStep;
use crate::system::cluster::{self, Address, Objection, Patch};
use crate::system::progress::Fallible;

/// Says which attempt last patched an object, as a JSON patch is not safe to repeat.
const PATCHED_BY: &str = "belay/patched-by";

impl Session<'_> {
    /// Reads an object that the step is to change.
    pub fn editable(&self, address: &Address) -> Fallible<Value> {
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
        let is_given = |name| KubernetesStep::of(&self.launch.step).is_some_and(|step| !step.input(name).is_empty());
        let selection = self.step.word("select_delete_resources")?;
        let is_chosen = |name| selection.as_ref().map_or(is_given(name), |chosen| chosen == name);
        let is_whole = selection
            .as_ref()
            .map_or(!is_given("resources") && !is_given("manifests"), |chosen| chosen.starts_with("release"));
        let named = if is_chosen("resources") { self.named("resources")? } else { Vec::new() };
        let by_manifest = is_chosen("manifests");
        let mut addresses = named.clone();
        if by_manifest {
            addresses.extend(self.rendered()?.iter().map(Address::of));
        }
        if is_whole {
            let (wanted, own) = (self.step.release()?, self.step.own_release()?);
            if wanted != own || selection.is_none() && self.step.text("release")?.is_none() {
                let hint = "list the objects under `resources`";
                return Err(
                    format!("it can delete only its own release, `{own}`, and `release` is not that; {hint}").into()
                );
            }
            addresses.extend(self.inventory.items.iter().map(|item| item.address.clone()));
        } else if addresses.is_empty() {
            return Err("it names nothing to delete; give `resources` or `manifests`".into());
        }
        let deletes_namespaces = self.step.flag("delete_namespaces")?;
        addresses.retain(|address| !address.key.is("Namespace") || deletes_namespaces || named.contains(address));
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
        found.iter().try_for_each(|(address, live)| cluster::await_deletion(&self.api, address, live))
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

    pub fn patch_object(&mut self, address: &Address, live: &Value, form: Patch, body: &Value) -> Fallible<()> {
        let described = Object::new(live.clone(), &self.launch.step.at.file);
        self.api
            .dry_run_patch(address, form, body, fields::BELAY_PATCH)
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
        let mark = self
            .journal
            .decide("mark", || Ok(format!("{} {}", self.launch.attempt, crate::base::time::Time::now().0)))?;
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
        self.note_patched_secrets(&address)?;
        self.say(&format!("{} patched", address.key));
        self.await_health(&[address])
    }

    /// Says on the object where a patch has put a secret, so that a later difference does not show it.
    fn note_patched_secrets(&mut self, address: &Address) -> Fallible<()> {
        let mut live = Object::new(self.api.require(address)?, "");
        live.note_secret_fields(
            serde_json::from_str::<Vec<String>>(live.annotation(SECRET_FIELDS)).unwrap_or_default(),
        );
        let known = live.secret_fields.len();
        self.step.complete(std::slice::from_mut(&mut live))?;
        let patch = json!({"metadata": {"annotations": {SECRET_FIELDS: json!(live.secret_fields).to_string()}}});
        if live.secret_fields.len() > known { self.amend(address, Patch::Merge, &patch) } else { Ok(()) }
    }
}
