//! Decides which fields of a live object become belay's before it applies a manifest.
//!
//! Server-side apply removes a field only if the applier is its one owner. So whatever is to be removed must first be
//! handed over, which changes nothing but `managedFields`.

use serde_json::{Value, json};

use super::{
    BELAY, BELAY_HELM, BELAY_PATCH, HELM, is_applied_by, is_by_hand, is_deployment_tool, one_of, prediction, set,
};
use crate::model::manifest::{array, text};

/// Whose fields are taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TakeoverScope {
    /// Only those that cannot stand beside the manifest, and those that Helm 3 wrote under the same manager's name.
    Clashes,
    /// Also what people have changed since belay applied the object. This is what counts as drift.
    HandEdits,
    /// Also all that an earlier deployment tool set, and anyone's share in a field that belay sets.
    Everything,
}

/// A plan to hand fields of a live object over to one manager.
pub struct Takeover {
    managed_fields: Vec<Value>,
    /// The manager's fields afterwards, and everyone else's.
    pub(super) ours: Value,
    pub(super) theirs: Value,
    changes_owners: bool,
}

impl Takeover {
    pub fn plan(live: &Value, manifest: &Value, manager: &str, reach: TakeoverScope) -> Self {
        let entries = array(&live["metadata"]["managedFields"]);
        let is_own = |entry: &&Value| entry["manager"] == manager && entry["subresource"].is_null();
        let own = set::of_entries(entries.iter().filter(is_own));
        let mut taken = one_of::displaced(manifest, live, &set::of_entries(entries), &own);
        for entry in entries.iter().filter(|entry| !is_own(entry)) {
            taken = set::union(&taken, &taken_from(entry, live, manager, reach));
        }
        let ours = set::union(&own, &taken);

        let has_updated = entries.iter().filter(is_own).any(|entry| entry["operation"] != "Apply");
        let mut changes_owners = !set::is_empty(&taken) || (has_updated && reach != TakeoverScope::HandEdits);
        let mut managed_fields = Vec::new();
        for entry in entries.iter().filter(|entry| !is_own(entry)) {
            let mut entry = entry.clone();
            if entry["subresource"].is_null() && entry["fieldsV1"].is_object() {
                let loses_its_share = reach == TakeoverScope::Everything && entry["manager"] != BELAY_HELM;
                let rest = set::subtract(&entry["fieldsV1"], if loses_its_share { &ours } else { &taken });
                changes_owners |= rest != entry["fieldsV1"];
                if set::is_empty(&rest) {
                    continue;
                }
                entry["fieldsV1"] = rest;
            }
            managed_fields.push(entry);
        }
        let theirs = set::of_entries(&managed_fields);
        managed_fields.push(json!({
            "manager": manager,
            "operation": "Apply",
            "apiVersion": live["apiVersion"],
            "fieldsType": "FieldsV1",
            "fieldsV1": ours,
        }));
        Self { managed_fields, ours, theirs, changes_owners }
    }

    /// Returns what the object's `managedFields` are to be, or `None` if they are right already.
    pub fn managed_fields(&self) -> Option<&[Value]> {
        self.changes_owners.then_some(&self.managed_fields)
    }

    /// Returns the object that applying the manifest would leave after this takeover, but for the server's defaults.
    pub fn predict(&self, live: &Value, manifest: &Value) -> Value {
        prediction::merged(live, manifest, &self.ours, &self.theirs)
    }
}

/// Returns the fields that are taken from one entry of `managedFields`.
fn taken_from(entry: &Value, live: &Value, manager: &str, reach: TakeoverScope) -> Value {
    let is_belays = [BELAY, BELAY_PATCH].contains(&text(&entry["manager"]));
    let is_taken = match reach {
        TakeoverScope::Clashes => false,
        // An adopted object is still wholly the work of whoever made it.
        TakeoverScope::HandEdits => is_by_hand(entry) && (manager == HELM || is_applied_by(live, manager)),
        TakeoverScope::Everything => is_by_hand(entry) || is_deployment_tool(entry) || is_belays,
    };
    if !is_taken || !entry["subresource"].is_null() {
        return json!({});
    }
    let fields = &entry["fieldsV1"];
    if is_belays {
        return fields.clone();
    }
    set::subtract(fields, &set::pick(fields, &|path| is_state(path, live)))
}

/// Tells whether a field is no setting that Git could have dropped, but something that has happened to the object.
fn is_state(path: &[&str], live: &Value) -> bool {
    match path {
        // Argo CD and Flux write these on their own kinds, as controllers.
        ["f:status" | "f:operation"] | ["f:metadata", "f:finalizers" | "f:ownerReferences"] => true,
        // Removing it would restart the pods again.
        [.., "f:kubectl.kubernetes.io/restartedAt"] => true,
        [.., "f:caBundle"] => true,
        ["f:spec", "f:volumeName" | "f:storageClassName"] => live["kind"] == "PersistentVolumeClaim",
        _ => false,
    }
}
