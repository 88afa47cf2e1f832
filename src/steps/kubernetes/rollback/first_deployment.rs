//! Undoes a first deployment that took over what was running, and then failed.

use std::collections::BTreeSet;

use crate::engine::PUT_BACK;
use crate::model::manifest::pods;
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::record::Record;
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

impl Session<'_> {
    /// Tells whether a failure would be undone although there is no release to go back to.
    pub fn has_takeover_to_undo(&self) -> bool {
        let is_first = self.launch.live.is_none() && self.launch.release.is_some_and(|(_, is_own)| is_own);
        is_first && self.inventory.items.iter().any(|item| item.was_adopted && !item.address.key.holds_data())
    }

    /// One that took nothing over is left standing, as there is nothing better to go back to.
    pub fn undo_takeover(&mut self) -> Fallible<()> {
        if !self.has_takeover_to_undo() {
            return Ok(());
        }
        for release in BTreeSet::from_iter(self.inventory.items.iter().filter_map(|item| item.helm.clone())) {
            self.give_release_back(&release)?;
        }
        self.restore(&mut Record::default(), 0)?;
        self.forget_emptied_releases(0)?;
        self.publish(PUT_BACK, true);
        self.save_inventory()
    }

    /// Rolls a Helm release back to the last revision that was not belay's, so that Helm's history stays true.
    fn give_release_back(&mut self, release: &HelmRelease) -> Fallible<()> {
        let history = self.history(release)?;
        let found = history.iter().rfind(|revision| {
            revision.owner_label().is_empty() && ["deployed", "superseded"].contains(&revision.status.as_str())
        });
        let Some(found) = found else { return Ok(()) };
        if history.last().is_some_and(|latest| latest.number != found.number) {
            let items = self.inventory.items_in(release).map(|item| item.address.clone());
            let rules = self.sparing_autoscaled(&Vec::from_iter(items), &[])?;
            self.roll_back_to(release, found.number, 0, &rules)?;
        }
        let workloads =
            self.inventory.items_in(release).filter(|item| item.was_adopted && pods::rolls(&item.address.key));
        let workloads: Vec<Address> = workloads.map(|item| item.address.clone()).collect();
        self.inventory.items.retain(|item| item.helm.as_ref() != Some(release));
        self.inventory.charts.retain(|chart| chart.release != *release);
        self.save_inventory()?;
        self.say(&format!("the Helm release `{}` is as it was at revision {}", release.name, found.number));
        self.await_health(&workloads)
    }
}
