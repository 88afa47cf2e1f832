//! The copy of an inventory that a target's summary holds, and how a state that is behind catches up with it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ChartHistory, Detour, Inventory, Item, NO_RELEASE, WorkloadHashes};
use crate::engine::{Release, ReleaseId};
use crate::model::manifest::Key;
use crate::steps::kubernetes::summary::Place;
use crate::steps::kubernetes::summary::format::StoredRelease;
use crate::system::cluster::Address;
use crate::system::progress::Observer;

/// It names no context and no former name of the target, as an edit of those would reach beyond the namespace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClusterCopy {
    pub generation: u64,
    pub items: Vec<Item>,
    pub detours: Vec<Detour>,
    pub pinned: Vec<Address>,
    pub charts: Vec<ChartHistory>,
    /// The namespaces of this cluster in which the target has a summary. There are two while it moves.
    pub namespaces: BTreeSet<String>,
}

impl ClusterCopy {
    /// Tells whether a state that read this copy would still find all that `newer` lists.
    pub fn covers(&self, newer: &Self) -> bool {
        let items: BTreeMap<&Key, &Item> = self.items.iter().map(|item| (item.key(), item)).collect();
        let has_item =
            |new: &Item| items.get(new.key()).is_some_and(|item| item.part == new.part && item.helm == new.helm);
        let has_chart = |new: &ChartHistory| {
            self.charts.iter().any(|chart| chart.release == new.release && chart.attempted == new.attempted)
        };
        newer.items.iter().all(has_item)
            && newer.charts.iter().filter(|chart| chart.attempted > 0).all(has_chart)
            && newer.pinned.iter().all(|service| self.pinned.contains(service))
            && json!(newer.detours) == json!(self.detours)
    }
}

/// Translates a copy's release numbers, which may be of a state that is gone, into this state's.
///
/// A rollback only asks whether an object came after the release that it restores. So each number becomes that of the
/// live release, or the one after it.
pub struct Renumbering {
    live: Option<ReleaseId>,
    /// The last of the copy's numbers that is no later than the live release.
    last_before: ReleaseId,
    /// The copy's number for what a failure would go back to, if the summary names that.
    same: Option<ReleaseId>,
}

impl Renumbering {
    /// `stored` is the release that the summary names, and `live` the one that this state takes to be live.
    pub fn new(stored: Option<&StoredRelease>, live: Option<&Release>) -> Self {
        let Some(live) = live else {
            return Self { live: None, last_before: ReleaseId::MAX, same: stored.map(|stored| stored.number) };
        };
        let (last_before, same) = match stored {
            Some(stored) if stored.is(live) => (stored.number, Some(stored.number)),
            Some(stored) if stored.started > live.started => (NO_RELEASE, None),
            _ => (ReleaseId::MAX, None),
        };
        Self { live: Some(live.id), last_before, same }
    }

    /// Without a live release, an object counts as older than any, so that a failed first deployment leaves it.
    fn translate(&self, number: ReleaseId) -> ReleaseId {
        match self.live {
            None => NO_RELEASE,
            Some(live) if number <= self.last_before => live,
            Some(live) => live + 1,
        }
    }

    /// Tells whether the copy was written during a target's first deployment, which nothing has ended since.
    fn is_of_first_deployment(&self) -> bool {
        self.live.is_none() && self.same.is_none()
    }

    /// Returns what a failure would go back to, with the Helm revision that holds it.
    fn live_revision(&self, chart: &ChartHistory) -> Option<(ReleaseId, u64)> {
        let (_, revision) = chart.revisions.range(..=self.same?).next_back()?;
        Some((self.live.unwrap_or(NO_RELEASE), *revision))
    }
}

impl Inventory {
    /// `log` knows the secrets that the step has met. A detour has parts of its route, which may hold one.
    pub fn copy_for_cluster(&self, context: &str, log: &dyn Observer) -> ClusterCopy {
        let mut charts = self.charts.clone();
        for chart in &mut charts {
            // These are hashes of what may be secret.
            chart.unsettled.clear();
        }
        let mut detours = self.detours.clone();
        detours.retain(|detour| !log.hides_any_of(&json!(detour.edits).to_string()));
        let places = self.summary_places.iter().filter(|place| place.context == context);
        ClusterCopy {
            generation: self.generation,
            items: self.select(|item| !item.is_inherited),
            detours,
            pinned: self.pinned.clone(),
            charts,
            namespaces: places.map(|place| place.namespace.clone()).collect(),
        }
    }

    pub fn is_older_than(&self, copy: &ClusterCopy) -> bool {
        self.generation < copy.generation
    }

    /// Adds what a newer copy has. The copy must have been checked against the cluster of `context`.
    pub fn catch_up(&mut self, copy: ClusterCopy, context: &str, numbers: &Renumbering) {
        self.generation = copy.generation;
        // Without a context, the objects of an adopted release are still to be listed.
        if self.context.is_some() {
            self.context = Some(context.to_owned());
        }
        for item in copy.items {
            self.catch_up_item(item, numbers);
        }
        for chart in copy.charts {
            let own = self.chart_mut(&chart.release);
            own.attempted = chart.attempted;
            own.unsettled = WorkloadHashes::new();
            own.revisions.extend(numbers.live_revision(&chart));
        }
        for detour in copy.detours {
            self.set_detour(detour);
        }
        for service in &copy.pinned {
            self.note_pinned(service);
        }
        for namespace in copy.namespaces {
            self.summary_places.insert(Place { context: context.to_owned(), namespace });
        }
    }

    /// This state knows best when an object that it lists was first applied.
    fn catch_up_item(&mut self, theirs: Item, numbers: &Renumbering) {
        let first = numbers.translate(theirs.first);
        let last = numbers.translate(theirs.last);
        match self.item_mut(theirs.key()) {
            Some(own) => {
                *own = Item {
                    first: own.first,
                    last: last.max(own.last),
                    was_adopted: own.was_adopted,
                    is_original_lost: own.is_original_lost,
                    ..theirs
                }
            }
            None => {
                // What it was before belay took it over is kept only in the state that is gone. A rollback cannot put
                // that back, and must not take the object for one that belay has added.
                let was_adopted = theirs.was_adopted && numbers.live.is_some_and(|live| first > live);
                let is_original_lost = theirs.was_adopted && numbers.is_of_first_deployment();
                self.items.push(Item { first, last, was_adopted, is_original_lost, ..theirs });
            }
        }
    }

    /// Forgets the places in which the target has left a summary, and returns them.
    pub fn take_summary_places_but(&mut self, kept: &Place) -> BTreeSet<Place> {
        self.summary_places.extract_if(.., |place| place != kept).collect()
    }
}
