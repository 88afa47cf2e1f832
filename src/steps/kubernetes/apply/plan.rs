//! Decides what a deployment sends for each object, in which order, and what it takes over.
//!
//! Everything here is pure: it takes the inventory, the entries and what has been read from the cluster.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::change::{Change, DryRunOutcome};
use super::restarts;
use crate::engine::ReleaseId;
use crate::model::manifest::diff::is_terminating;
use crate::model::manifest::hooks::{self, Hook, Moment};
use crate::model::manifest::{Key, OWNER, Object, SECRET_FIELDS, fields, pods, put};
use crate::steps::kubernetes::ownership::annotated_owner;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::record::{Entry, awaited};
use crate::system::cluster::Address;

/// An entry, with what the cluster says of it.
pub struct Observed {
    pub entry: Entry,
    pub live: Option<Value>,
    /// The entry's object, with its replicas left to an autoscaler if it has one.
    pub autoscaled: Object,
}

impl Observed {
    fn lasting(&self) -> Option<&Value> {
        self.live.as_ref().filter(|live| !is_terminating(live))
    }

    /// An autoscaler does not wake a colour that has been scaled to nothing, so belay must.
    fn is_sleeping_colour(&self) -> bool {
        self.entry.side.is_some() && self.lasting().is_some_and(|live| live["spec"]["replicas"] == 0)
    }
}

/// Returns the change set of a release, in the order of applying.
pub fn changes(inventory: &Inventory, release: ReleaseId, all_observed: Vec<Observed>) -> Vec<Change> {
    let mut objects = Vec::new();
    let mut whole_objects = Vec::new();
    let mut entries = Vec::new();
    let mut all_live = Vec::new();
    for observed in all_observed {
        let whole = whole_object(inventory, release, &observed);
        objects.push(without_others_fields(&whole, &observed));
        whole_objects.push(whole);
        entries.push(observed.entry);
        all_live.push(observed.live);
    }
    restarts::avoid_needless(inventory, &mut objects, &all_live);

    let mut changes = Vec::new();
    for (((entry, object), whole), live) in entries.into_iter().zip(objects).zip(whole_objects).zip(all_live) {
        changes.push(Change::new(entry, object, whole, live));
    }
    changes.sort_by_cached_key(|change| (hooks::wave(change.object()), change.key().order()));
    changes
}

/// Gives an entry's object its replicas and belay's annotations.
fn whole_object(inventory: &Inventory, release: ReleaseId, observed: &Observed) -> Object {
    let Observed { entry, autoscaled, .. } = observed;
    let mut object = autoscaled.clone();
    if observed.is_sleeping_colour() {
        put(&mut object.body, &["spec", "replicas"], pods::replicas(&entry.object.body).into());
    }
    if entry.helm.is_none() {
        object.annotate(OWNER, inventory.owner_after(release, &object.key(), observed.lasting().is_some()));
    }
    if !object.secret_fields.is_empty() && !object.is("Secret") {
        object.annotate(SECRET_FIELDS, &json!(object.secret_fields).to_string());
    }
    object
}

fn without_others_fields(whole: &Object, observed: &Observed) -> Object {
    let mut object = whole.clone();
    if let Some(live) = observed.lasting()
        && !observed.is_sleeping_colour()
    {
        fields::leave_to_others(&mut object, live, observed.entry.manager());
    }
    object
}

/// Returns a copy of each object that `release` is about to take over, but for those that it has `noted` already.
pub fn takeovers(inventory: &Inventory, release: ReleaseId, noted: &[Object], changes: &[Change]) -> Vec<Object> {
    let mut found: Vec<Object> = Vec::new();
    for change in changes {
        let Some(live) = change.lasting() else { continue };
        let key = change.key();
        if is_takeover(inventory, release, &key, live) && noted.iter().chain(&found).all(|other| other.key() != key) {
            found.push(Object::new(fields::snapshot(live), &change.object().file));
        }
    }
    found
}

/// An object that the inventory lists may still be a stranger, as when the target has moved to another cluster.
fn is_takeover(inventory: &Inventory, release: ReleaseId, key: &Key, live: &Value) -> bool {
    let Some(item) = inventory.item(key) else { return true };
    if item.is_older_than_state(release) {
        return true;
    }
    let is_own = annotated_owner(live).is_some_and(|owner| inventory.counts_as_own(key, owner));
    item.last != release && !is_own && !item.is_applied_as(live)
}

/// Tells whether the changes make an object in a namespace that they do not make themselves.
pub fn needs_namespace(changes: &[Change], namespace: &str) -> bool {
    let is_new = |change: &&Change| change.live().is_none() && change.outcome() != DryRunOutcome::Same;
    let is_needed = changes.iter().filter(is_new).any(|change| change.key().namespace == namespace);
    is_needed && !changes.iter().any(|change| change.is_namespace(namespace))
}

/// Changes that are written together.
pub struct Wave {
    pub number: i64,
    pub changes: Vec<Change>,
    /// What must be ready before the next wave.
    pub awaited: Vec<Address>,
}

/// Splits a change set into at least one wave. A wave that has only hooks has no changes.
pub fn waves(changes: Vec<Change>, hook_objects: &[Object]) -> Vec<Wave> {
    let mut by_number = BTreeMap::<i64, Vec<Change>>::new();
    for change in changes {
        by_number.entry(hooks::wave(change.object())).or_default().push(change);
    }
    for hook in hook_objects.iter().filter_map(Hook::of) {
        if runs_in_a_wave(hook) {
            by_number.entry(hook.order()).or_default();
        }
    }
    // Writing establishes these before it goes on, so they need no wave of their own.
    let foundation = by_number.remove(&hooks::FOUNDATION).unwrap_or_default();
    if by_number.is_empty() {
        by_number.insert(0, Vec::new());
    }
    let mut waves = Vec::new();
    for (number, changes) in by_number {
        waves.push(Wave { number, awaited: awaited(changes.iter().map(Change::entry)), changes });
    }
    waves[0].changes.splice(..0, foundation);
    waves
}

pub fn runs_in_a_wave(hook: Hook) -> bool {
    hook.name_for(Moment::InWave(hook.order())).is_some()
}
