//! Gives what a release once applied the current value of each secret, so that a revoked value does not return.
//!
//! A restore takes its objects from the release's record, and needs no rendering. Only when one of its secrets has
//! changed are the manifests rendered again, and then only the fields that were made from secrets are taken over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::engine::StageContext;
use crate::model::manifest::variants::BlueGreen;
use crate::model::manifest::{CONFIG_HASH, Key, Object, diff, pods};
use crate::model::plan::DeploymentSpec;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::host::{RepositoryFiles, StepScope};
use crate::steps::kubernetes::kind::{KubernetesSpec, Operation};
use crate::steps::kubernetes::render::{InstallHistory, Rendered, Renderer};
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::record::{Entry, Record, SecretSources, objects_of};
use crate::system::cluster::Api;
use crate::system::progress::Fallible;

/// A record with the current value of each secret.
pub struct Rotated {
    pub record: Record,
    changed: BTreeSet<Key>,
}

impl Rotated {
    /// Returns `None` if the record has the current values already. `current` has the repository's ciphertexts.
    /// `fallback` is the context of the record's release, for a record of belay 0.1, which names none.
    pub fn find(
        step: &StepContext,
        record: &Record,
        fallback: Option<&StageContext>,
        current: &DeploymentSpec,
    ) -> Fallible<Option<Self>> {
        let sources = record.secret_sources();
        let Some(original) = sources.map(|sources| &sources.context).or(fallback) else { return Ok(None) };
        let mut spec = DeploymentSpec::clone(&original.spec);
        spec.secrets.extend(current.secrets.clone());
        let stage_context = StageContext { spec: Arc::new(spec), ..original.clone() };

        // A secret that no longer exists has no hash, and no other value than the recorded one.
        let hash_secrets = |renderer: &Renderer| Ok(renderer.secret_hashes());
        let hashes = step.host().with_renderer(&stage_context, None, RepositoryFiles::Unneeded, hash_secrets)?;
        if !may_have_changed(sources, &hashes) {
            return Ok(None);
        }
        let renders = match Renders::of(step, &stage_context) {
            Ok(renders) => renders,
            // Nothing says that a secret has changed, so this is no reason to call a rollback failed.
            Err(fault) if sources.is_none() => {
                step.say(&format!("warning: its secrets get the values that they had then: {fault}"));
                return Ok(None);
            }
            Err(fault) => return Err(format!("its secrets have their old values again: {fault}").into()),
        };
        let mut record = record.clone();
        let mut changed = BTreeSet::new();
        for entry in record.entries_mut().iter_mut().filter(|entry| entry.is_kept_up()) {
            let key = entry.key();
            if renders.update(&mut entry.object) {
                changed.insert(key);
            }
        }
        for hook in record.hooks_mut() {
            renders.update(hook);
        }
        restart_readers(record.entries_mut(), &changed);
        record.set_secret_sources(Some(SecretSources { context: stage_context, hashes }));
        Ok(Some(Self { record, changed }))
    }

    /// Forgets the Helm revisions that have the old values. Must come before the record is restored.
    pub fn adopt(self, step: &StepContext, inventory: &mut Inventory) -> Fallible<Record> {
        for entry in self.record.entries().iter().filter(|entry| self.changed.contains(&entry.key())) {
            step.say(&format!("{} gets the current value of each secret", entry.key()));
            if let Some(release) = &entry.helm {
                inventory.forget_revision_of(&self.record, release);
            }
        }
        inventory.save(step)?;
        Ok(self.record)
    }
}

fn may_have_changed(sources: Option<&SecretSources>, hashes: &BTreeMap<String, String>) -> bool {
    let Some(sources) = sources else { return !hashes.is_empty() };
    hashes.iter().any(|(expression, hash)| sources.hashes.get(expression).is_some_and(|old| old != hash))
}

/// The same manifests rendered twice, which shows the fields that are random.
struct Renders {
    first: BTreeMap<Key, Object>,
    second: BTreeMap<Key, Object>,
}

impl Renders {
    fn of(step: &StepContext, stage_context: &StageContext) -> Fallible<Self> {
        Ok(Self { first: render_all(step, stage_context)?, second: render_all(step, stage_context)? })
    }

    /// Returns whether any field has changed.
    fn update(&self, recorded: &mut Object) -> bool {
        let key = recorded.key();
        match (self.first.get(&key), self.second.get(&key)) {
            (Some(first), Some(second)) => take_secret_fields(recorded, first, second),
            _ => false,
        }
    }
}

/// Renders what each of a spec's steps applies, in both colours where it has those.
fn render_all(step: &StepContext, stage_context: &StageContext) -> Fallible<BTreeMap<Key, Object>> {
    let mut all = BTreeMap::new();
    for (stage, applying, _) in stage_context.spec.applying_kubernetes_steps() {
        let scope = StepScope { stage, step: applying, previous: None };
        let render = |renderer: &Renderer| render_step(step.api(), renderer);
        for object in step.host().with_renderer(stage_context, Some(scope), RepositoryFiles::Needed, render)? {
            all.insert(object.key(), object);
        }
    }
    Ok(all)
}

fn render_step(api: &Api, renderer: &Renderer) -> Fallible<Vec<Object>> {
    let namespace = renderer.namespace()?.unwrap_or_else(|| api.access.namespace().to_owned());
    let Rendered { mut objects, hooks, .. } =
        renderer.render_against(api, &namespace, renderer.installer(), &InstallHistory::default())?;
    if matches!(renderer.operation(), Operation::BlueGreen | Operation::HelmBlueGreen) {
        let parts = BlueGreen::new(&objects)?;
        let coloured = [parts.side("blue"), parts.side("green")].concat();
        objects.extend(coloured);
    }
    // An ordinary object wins over a hook of its name.
    Ok([hooks, objects].concat())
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

/// Renews the hash on the pods that read a changed object, so that they restart. For Helm, its `Guard` does that.
fn restart_readers(entries: &mut [Entry], changed: &BTreeSet<Key>) {
    let mut objects = objects_of(entries);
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
