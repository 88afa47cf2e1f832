//! Makes the change set: for each entry, what is there and what is to be sent.

use serde_json::{Value, json};

use crate::engine::ReleaseId;
use crate::model::manifest::diff::is_terminating;
use crate::model::manifest::{OWNER, Object, SECRET_FIELDS, fields, hooks, pods, put};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::record::Entry;
use crate::system::cluster::{Address, Autoscalers, RefusalKind};
use crate::system::progress::Fallible;

/// What is to be done to one object.
pub struct Change {
    pub entry: Entry,
    /// The object as it is sent.
    pub object: Object,
    /// The object as it is sent once the live one has been deleted, which leaves no field to others.
    pub anew: Object,
    pub live: Option<Value>,
    pub outcome: DryRunOutcome,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DryRunOutcome {
    Same,
    Differs,
    Recreate,
    /// The object cannot be tried until an earlier wave has been written.
    Untried,
}

impl Change {
    /// Returns the live object, unless that is on its way out.
    pub fn lasting(&self) -> Option<&Value> {
        self.live.as_ref().filter(|live| !is_terminating(live))
    }

    pub fn describe(&self) -> String {
        let verb = match self.outcome {
            _ if self.lasting().is_none() => "created",
            DryRunOutcome::Same => "unchanged",
            DryRunOutcome::Recreate => "recreated",
            DryRunOutcome::Differs | DryRunOutcome::Untried => "configured",
        };
        format!("{} {verb}", self.object.key())
    }

    pub fn is_namespace(&self, name: &str) -> bool {
        self.object.is("Namespace") && self.object.name() == name
    }

    /// The journal's note that a Job has been started.
    pub fn started_note(&self) -> String {
        let key = self.object.key();
        format!("started {}/{key}", key.namespace)
    }

    /// Decides what to send. `sized` is the entry's object with the replicas that it is to have.
    fn plan(inventory: &Inventory, release: ReleaseId, entry: Entry, sized: Object, live: Option<Value>) -> Self {
        let lasting = live.as_ref().filter(|live| !is_terminating(live));
        let mut object = sized;
        if entry.helm.is_none() {
            object.annotate(OWNER, inventory.owner_after(release, &object.key(), lasting.is_some()));
        }
        if !object.secret_fields.is_empty() && !object.is("Secret") {
            object.annotate(SECRET_FIELDS, &json!(object.secret_fields).to_string());
        }
        let anew = object.clone();
        if let Some(live) = lasting
            && !is_sleeping_colour(&entry, live)
        {
            fields::leave_to_others(&mut object, live, entry.manager());
        }
        // This outcome stands in a step that skips its dry run.
        let is_leaving = live.as_ref().is_some_and(is_terminating);
        let outcome = if is_leaving { DryRunOutcome::Recreate } else { DryRunOutcome::Differs };
        Self { entry, object, anew, live, outcome }
    }
}

/// Reads what is there, and returns the changes in the order of applying. It tries none of them.
pub fn prepare(step: &StepContext, inventory: &Inventory, entries: Vec<Entry>) -> Fallible<Vec<Change>> {
    let mut autoscalers = Autoscalers::new(entries.iter().map(|entry| &entry.object));
    let mut changes = Vec::new();
    for entry in entries {
        let mut object = entry.object.clone();
        let live = step.api().find(&Address::of(&object)).map_err(|fault| RefusalKind::explain(&object, fault))?;
        let lasting = live.as_ref().filter(|live| !is_terminating(live));
        if lasting.is_some_and(|live| is_sleeping_colour(&entry, live)) {
            put(&mut object.body, &["spec", "replicas"], pods::replicas(&entry.object.body).into());
        } else {
            autoscalers.keep_replicas(step.api(), &mut object, lasting)?;
        }
        changes.push(Change::plan(inventory, step.release(), entry, object, live));
    }
    avoid_needless_restarts(inventory, &mut changes);
    changes.sort_by_cached_key(|change| (hooks::wave(&change.object), change.object.key().order()));
    Ok(changes)
}

/// An autoscaler does not wake a colour that has been scaled to nothing, so belay must.
fn is_sleeping_colour(entry: &Entry, live: &Value) -> bool {
    entry.side.is_some() && live["spec"]["replicas"] == 0
}

/// Lends the objects and their live forms to `spare_pods`, which needs to see them all at once.
fn avoid_needless_restarts(inventory: &Inventory, changes: &mut [Change]) {
    let mut objects = Vec::new();
    let mut all_live = Vec::new();
    for change in changes.iter_mut() {
        objects.push(std::mem::replace(&mut change.object, Object::new(Value::Null, "")));
        all_live.push(change.live.take());
    }
    super::restarts::avoid_needless(inventory, &mut objects, &all_live);
    for ((change, object), live) in changes.iter_mut().zip(objects).zip(all_live) {
        change.object = object;
        change.live = live;
    }
}

pub fn into_entries(changes: Vec<Change>) -> Vec<Entry> {
    changes.into_iter().map(|change| change.entry).collect()
}
