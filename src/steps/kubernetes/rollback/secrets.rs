//! Gives what a release once applied the current value of each secret, so that a revoked value does not return.
//!
//! A restore takes its objects from the release's record, and needs no rendering. Only when one of its secrets has
//! changed are the manifests rendered again, and then only the fields that were made from secrets are taken over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::StageContext;
use crate::model::manifest::variants::BlueGreen;
use crate::model::manifest::{CONFIG_HASH, Key, Object, diff, pods};
use crate::model::plan::DeploymentSpec;
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::kind::{KubernetesSpec, Operation};
use crate::steps::kubernetes::render::{Past, Rendered, Renderer};
use crate::steps::kubernetes::state::record::{Entry, Record};
use crate::system::progress::Fallible;

/// How a record's objects were made from secrets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretSources {
    /// What they were rendered from. A later release that only scales or patches inherits it.
    pub setting: StageContext,
    /// By expression, a hash of the value that it had.
    pub hashes: BTreeMap<String, String>,
}

/// A record with the current value of each secret.
pub struct Rotated {
    pub record: Record,
    pub changed: BTreeSet<Key>,
}

impl Session<'_> {
    /// Notes which secrets the objects that are being applied were made from.
    pub fn note_secret_sources(&mut self) {
        self.record.has_restored_secrets = false;
        let hashes = self.step.secret_hashes();
        if !hashes.is_empty() {
            self.record.secret_sources = Some(SecretSources { setting: self.launch.setting.clone(), hashes });
        }
    }

    /// Returns `None` if the record has the current values already. `current` has the repository's ciphertexts.
    /// `own` is the setting of the record's release, for a record of belay 0.1, which names none.
    pub fn rotated(
        &self,
        record: &Record,
        own: Option<&StageContext>,
        current: &DeploymentSpec,
    ) -> Fallible<Option<Rotated>> {
        let sources = record.secret_sources.as_ref();
        let Some(setting) = sources.map(|sources| &sources.setting).or(own) else { return Ok(None) };
        let mut spec = DeploymentSpec::clone(&setting.spec);
        spec.secrets.extend(current.secrets.clone());
        let setting = StageContext { spec: Arc::new(spec), ..setting.clone() };

        // A secret that no longer exists has no hash, and no other value than the recorded one.
        let hashes = self.host.with_renderer(&setting, None, false, |renderer| Ok(renderer.secret_hashes()))?;
        let is_known = |(expression, hash): (&String, &String)| {
            sources.is_some_and(|sources| sources.hashes.get(expression).is_none_or(|old| old == hash))
        };
        if hashes.iter().all(is_known) {
            return Ok(None);
        }
        let rendered = self.render_all(&setting).and_then(|first| Ok((first, self.render_all(&setting)?)));
        let (first, second) = match rendered {
            Ok(both) => both,
            // Nothing says that a secret has changed, so this is no reason to call a rollback failed.
            Err(fault) if sources.is_none() => {
                self.say(&format!("warning: its secrets get the values that they had then: {fault}"));
                return Ok(None);
            }
            Err(fault) => return Err(format!("its secrets have their old values again: {fault}").into()),
        };
        let mut record = record.clone();
        let mut changed = BTreeSet::new();
        for entry in record.entries.iter_mut().filter(|entry| entry.is_kept_up()) {
            let key = entry.object.key();
            if let (Some(first), Some(second)) = (first.get(&key), second.get(&key))
                && take_secret_fields(&mut entry.object, first, second)
            {
                changed.insert(key);
            }
        }
        for hook in record.hooks.values_mut().flatten() {
            if let (Some(first), Some(second)) = (first.get(&hook.key()), second.get(&hook.key())) {
                take_secret_fields(hook, first, second);
            }
        }
        restart_readers(&mut record.entries, &changed);
        record.secret_sources = Some(SecretSources { setting, hashes });
        Ok(Some(Rotated { record, changed }))
    }

    /// Must come before the record is restored.
    pub fn adopt_rotation(&mut self, Rotated { record, changed }: Rotated) -> Fallible<Record> {
        for entry in record.entries.iter().filter(|entry| changed.contains(&entry.object.key())) {
            self.say(&format!("{} gets the current value of each secret", entry.object.key()));
            // Helm's revision has the old values. Without it, the release is made anew from the record.
            if let Some(release) = &entry.helm {
                self.inventory.chart(release).revisions.remove(&record.revision_holder(release));
            }
        }
        self.save_inventory()?;
        Ok(record)
    }

    /// Renders what each of a spec's steps applies, in both colours where it has those.
    fn render_all(&self, setting: &StageContext) -> Fallible<BTreeMap<Key, Object>> {
        let mut all = BTreeMap::new();
        for (stage, step, _) in setting.spec.applying_kubernetes_steps() {
            let own = Some((stage, step, None));
            let objects = self.host.with_renderer(setting, own, true, |renderer| self.render_with(renderer))?;
            all.extend(objects.into_iter().map(|object| (object.key(), object)));
        }
        Ok(all)
    }

    fn render_with(&self, renderer: &Renderer) -> Fallible<Vec<Object>> {
        let namespace = renderer.namespace()?.unwrap_or_else(|| self.api.access.namespace().to_owned());
        let Rendered { mut objects, hooks, .. } =
            renderer.against(&self.api, &namespace, renderer.installer(), &Past::default())?;
        if matches!(renderer.operation(), Operation::BlueGreen | Operation::HelmBlueGreen) {
            let parts = BlueGreen::new(&objects)?;
            let coloured = [parts.side("blue"), parts.side("green")].concat();
            objects.extend(coloured);
        }
        // An ordinary object wins over a hook of its name.
        Ok([hooks, objects].concat())
    }
}

/// Returns whether any field has changed. One that differs between two renders is random, such as a password
/// that a chart generates, and keeps its value.
fn take_secret_fields(recorded: &mut Object, first: &Object, second: &Object) -> bool {
    recorded.note_secret_fields(first.secret_fields.clone());
    let fresh = diff::leaves(&first.body);
    let again = diff::leaves(&second.body);
    let mut has_changed = false;
    diff::visit_leaves(&mut recorded.body, "", &mut |path, leaf| {
        let Some(value) = fresh.get(path) else { return };
        if value != leaf && again.get(path) == Some(value) && recorded.secret_fields.iter().any(|field| field == path) {
            *leaf = value.clone();
            has_changed = true;
        }
    });
    has_changed
}

/// Renews the hash on the pods that read a changed object, so that they restart. For Helm, `guarded` does that.
fn restart_readers(entries: &mut [Entry], changed: &BTreeSet<Key>) {
    let mut objects = Vec::from_iter(entries.iter().map(|entry| entry.object.clone()));
    pods::hash_configuration(&mut objects);
    for (entry, rehashed) in entries.iter_mut().zip(&objects) {
        let has_hash = entry.object.body["spec"]["template"]["metadata"]["annotations"][CONFIG_HASH].is_string();
        if has_hash && pods::configuration(rehashed, &objects).iter().any(|read| changed.contains(&read.key())) {
            entry.object = rehashed.clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config(password: &str, generated: &str, greeting: &str) -> Object {
        let data = json!({"password": password, "generated": generated, "greeting": greeting});
        let mut object = Object::new(json!({"apiVersion": "v1", "kind": "ConfigMap", "data": data}), "");
        object.note_secret_fields(["data.password", "data.generated"].map(str::to_owned));
        object
    }

    #[test]
    fn only_fields_that_follow_from_secrets_are_taken_over() {
        let mut recorded = config("revoked", "first", "patched");
        let renders = [config("current", "second", "written"), config("current", "third", "written")];
        assert!(take_secret_fields(&mut recorded, &renders[0], &renders[1]));
        assert_eq!(recorded.body, config("current", "first", "patched").body);
        assert!(!take_secret_fields(&mut recorded, &renders[0], &renders[1]));
    }
}
