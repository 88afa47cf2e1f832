//! Keeps a target's summary up during one step. Nothing that goes wrong here fails the step.
//!
//! A deployment writes it twice: before it makes its first object, and once its release is live.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;

use super::format::{StoredRelease, StoredSummary};
use super::{LABEL, MANAGER, Place, signature};
use crate::base::time::Time;
use crate::engine::{Release, Role};
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::state::inventory::{ClusterCopy, Inventory};
use crate::system::cluster::{Access, Api, Patch};
use crate::system::progress::{Fallible, Fault};
use crate::system::secrets::LastingKey;

/// An admission webhook for ConfigMaps that is down must not hold a deployment up.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct SummaryKeeper {
    place: Place,
    key: Option<LastingKey>,
    /// What the cluster has, as far as the step knows.
    stored: RefCell<Option<StoredSummary>>,
    /// Why the last write failed, if it did.
    failure: RefCell<Option<Fault>>,
    /// Whether the step has written its last word, or deleted the summary.
    is_finished: Cell<bool>,
}

impl SummaryKeeper {
    pub fn new(host: &Host, api: &Api, namespace: String) -> Self {
        let place = Place { context: api.access.context.clone(), namespace };
        let key = signature::find_key(host).unwrap_or_else(|fault| {
            api.observer.say(&format!("the target's summary in the cluster cannot be signed: {fault}"));
            None
        });
        Self { place, key, stored: RefCell::default(), failure: RefCell::default(), is_finished: Cell::new(false) }
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    /// Reads the summary, as a step does before anything else.
    pub fn read(&self, step: &StepContext, inventory: &Inventory) -> Fallible<Option<StoredSummary>> {
        let Place { context, namespace } = &self.place;
        // Tidying may have nothing else to ask the cluster, and a rollback has work to do in the cluster that it leaves.
        let is_elsewhere = !step.is_deploying() && inventory.context().is_some_and(|last| last != context);
        let found = if step.launch().role == Role::Tidy || is_elsewhere {
            super::read(&impatient(step)?, inventory.owner(), namespace, self.key.as_ref()).unwrap_or_default()
        } else {
            super::read(step.api(), inventory.owner(), namespace, self.key.as_ref())?
        };
        self.stored.replace(found.clone());
        Ok(found)
    }

    /// Writes the summary if it lacks something of the inventory, or still says that nothing is under way. It must
    /// come before the step makes an object.
    pub fn write_ahead(&self, step: &StepContext, inventory: &Inventory) {
        if self.is_finished.get() || step.is_in_other_cluster() || self.is_refused() {
            return;
        }
        let summary = self.in_progress(step, inventory);
        let is_needed = match &*self.stored.borrow() {
            Some(stored) => stored.is_current != summary.is_current || lacks_inventory_of(stored, &summary),
            None => step.launch().role != Role::Remove,
        };
        if is_needed {
            self.write(step, inventory, summary);
        }
    }

    /// Saves the inventory, says that `release` is live, and deletes the summaries that are left in other places.
    pub fn write_live(&self, step: &StepContext, inventory: &mut Inventory, release: &Release) -> Fallible<()> {
        self.is_finished.set(true);
        inventory.save(step)?;
        let launch = step.launch();
        let is_rollback = launch.role != Role::Tidy && !launch.is_healing;
        let mut described = self.describe(step, release);
        if is_rollback {
            // What is still copied from the stored summary only keeps things out, and so may be signed.
            described.live_since = Time::now();
        }
        let summary = StoredSummary {
            release: Some(described),
            is_current: true,
            inventory: Some(copy_of(step, inventory)),
            is_trusted: is_proven(release) && (is_rollback || !self.has_only_claim_of(release)),
        };
        let written = self.write(step, inventory, summary);

        let left = inventory.take_summary_places_but(&self.place);
        if left.is_empty() {
            return Ok(());
        }
        delete_all(step, inventory.owner(), &left, written.as_ref());
        inventory.save(step)
    }

    /// Deletes all of the target's summaries.
    pub fn delete(&self, step: &StepContext, inventory: &mut Inventory) {
        self.is_finished.set(true);
        let mut places = inventory.take_summary_places_but(&self.place);
        places.insert(self.place.clone());
        delete_all(step, inventory.owner(), &places, None);
    }

    /// Ends a step that has changed the target.
    pub fn write_last(&self, step: &StepContext, inventory: &Inventory) {
        let summary = self.in_progress(step, inventory);
        if summary.is_current && !self.is_finished.get() {
            // The step was no part of a new release. A summary that is older than its changes would not be believed.
            self.write(step, inventory, summary);
        } else {
            self.write_ahead(step, inventory);
        }
    }

    pub fn log_failure(&self, step: &StepContext) {
        if let Some(fault) = self.failure.take() {
            step.say(&format!("the target's summary in the cluster is not up to date: {fault}"));
        }
    }

    /// A namespace that is missing may yet be made, and an outage may end. Other refusals stand.
    fn is_refused(&self) -> bool {
        self.failure.borrow().as_ref().and_then(Fault::code).is_some_and(|code| code != 404)
    }

    /// Only the end of a deployment or of a rollback makes a summary current, so a stale one never becomes so here.
    fn in_progress(&self, step: &StepContext, inventory: &Inventory) -> StoredSummary {
        let launch = step.launch();
        let live = launch.previous.as_deref().or(launch.live.as_deref());
        let is_of_live_release = live.is_some_and(|live| !step.is_part_of_release() || live.id == step.release());
        let keeps_release = match launch.role {
            Role::Deploy => is_of_live_release,
            Role::Remove => false,
            _ => true,
        };
        let was_current = match (&*self.stored.borrow(), live) {
            (Some(StoredSummary { release: Some(stored), is_current: true, .. }), Some(live)) => stored.is(live),
            _ => false,
        };
        StoredSummary {
            release: live.map(|live| self.describe(step, live)),
            is_current: keeps_release && was_current,
            inventory: Some(copy_of(step, inventory)),
            is_trusted: live.is_some_and(|live| is_proven(live) && !self.has_only_claim_of(live)),
        }
    }

    /// Tells whether the cluster's summary names the release, and is not signed. [`Self::describe`] copies from that,
    /// so its result must not be signed either.
    fn has_only_claim_of(&self, release: &Release) -> bool {
        match &*self.stored.borrow() {
            Some(StoredSummary { release: Some(stored), is_trusted: false, .. }) => stored.is(release),
            _ => false,
        }
    }

    /// Describes a release that has been live for a while, with what is to be kept out of its target.
    fn describe(&self, step: &StepContext, release: &Release) -> StoredRelease {
        let summary = self.stored.borrow();
        let stored = summary.as_ref().and_then(|summary| summary.release.as_ref()).filter(|stored| stored.is(release));
        let live_since = stored.map_or(release.ended.unwrap_or(release.started), |stored| stored.live_since);
        let mut described = StoredRelease::of(release, live_since, step.api().observer);
        let launch = step.launch();
        // Applying the live release again undoes nothing, so the rollback before that still stands.
        described.undone = launch.undone.clone().or_else(|| stored?.undone.clone());
        described.bars.clone_from(&launch.bars);
        described
    }

    /// Returns the ConfigMap as the server has stored it, if it has.
    fn write(&self, step: &StepContext, inventory: &Inventory, summary: StoredSummary) -> Option<Value> {
        let namespace = &self.place.namespace;
        let address = super::address(inventory.owner(), namespace);
        let mut config_map = summary.to_config_map(inventory.owner(), namespace, Time::now());
        if summary.is_trusted
            && let Some(key) = &self.key
        {
            signature::sign(&mut config_map, &step.api().server(), key);
        }
        match impatient(step).and_then(|api| api.patch(&address, Patch::Apply, &config_map, MANAGER)) {
            Ok(written) => {
                if written["data"]["inventory"].is_null() {
                    step.say("the target's inventory is too large for its summary in the cluster, and is left out");
                }
                self.stored.replace(Some(summary));
                self.failure.take();
                Some(written)
            }
            Err(fault) => {
                self.failure.replace(Some(fault));
                None
            }
        }
    }
}

/// A signature must not turn what belay was only told into proof for the next state.
fn is_proven(release: &Release) -> bool {
    !release.is_unverified() && release.defect().is_none()
}

fn impatient<'a>(step: &StepContext<'a>) -> Fallible<Api<'a>> {
    Api::connect(step.api().access.clone(), step.api().observer, PATIENCE)
}

fn copy_of(step: &StepContext, inventory: &Inventory) -> ClusterCopy {
    inventory.copy_for_cluster(&step.api().access.context, step.api().observer)
}

fn lacks_inventory_of(stored: &StoredSummary, wanted: &StoredSummary) -> bool {
    match (&stored.inventory, &wanted.inventory) {
        (Some(stored), Some(wanted)) => !stored.covers(wanted),
        _ => true,
    }
}

/// `kept` is the summary that stays. Two contexts may lead to one cluster, so another place may have that very object.
fn delete_all(step: &StepContext, owner: &str, places: &BTreeSet<Place>, kept: Option<&Value>) {
    for place in places {
        if let Err(fault) = delete_one(step, owner, place, kept) {
            let Place { context, namespace } = place;
            let key = super::address(owner, namespace).key;
            step.say(&format!("the summary {key} is left in the namespace `{namespace}` of `{context}`: {fault}"));
        }
    }
}

fn delete_one(step: &StepContext, owner: &str, place: &Place, kept: Option<&Value>) -> Fallible<()> {
    let api = if place.context == step.api().access.context {
        impatient(step)?
    } else {
        Api::connect(Access::find(Some(&place.context), None)?, step.api().observer, Duration::ZERO)?
    };
    let address = super::address(owner, &place.namespace);
    let found = match api.get(&address) {
        // An account that may not read it has not written it either.
        Err(fault) if fault.code() == Some(403) => None,
        read => read?,
    };
    let Some(found) = found else { return Ok(()) };
    let is_kept = kept.is_some_and(|kept| kept["metadata"]["uid"] == found["metadata"]["uid"]);
    if is_kept || found["metadata"]["labels"][LABEL].is_null() {
        return Ok(());
    }
    api.delete(&address, &found)
}
