//! The version that `status` calls live is the one that last ran, or is marked unknown.

use std::collections::{BTreeMap, BTreeSet};

use super::{Build, Checked, Step, fault};
use crate::daemon::queries::{TargetCondition, TargetView};
use crate::daemon::simulation::properties::repository::Place;
use crate::daemon::simulation::runner::outage;
use crate::engine::Report;

/// What is running in each place.
#[derive(Default)]
pub struct Machines(BTreeMap<Place, Machine>);

#[derive(Default)]
struct Machine {
    /// The last build that was installed whole, and then those whose scripts failed or were cut short.
    candidates: Vec<Build>,
    installing: Option<Build>,
    /// Whether the last of the candidates was applied whole, and only failed to become healthy.
    is_unhealthy: bool,
    /// Every commit that has been tried here.
    commits: BTreeSet<String>,
}

impl Machines {
    pub fn start(&mut self, step: &Step) {
        if step.installs {
            let machine = self.0.entry(step.place.clone()).or_default();
            machine.installing = Some(step.build.clone());
            machine.commits.insert(step.build.commit.clone());
        }
    }

    pub fn finish(&mut self, step: &Step, report: &Report) {
        if !step.installs {
            return;
        }
        let machine = self.0.entry(step.place.clone()).or_default();
        machine.installing = None;
        if matches!(report, Report::Unstarted(_) | Report::Unconfirmed(_)) || *report == outage() {
            return;
        }
        machine.is_unhealthy = matches!(report, Report::Unhealthy { .. });
        if let Report::Succeeded(_) = report {
            machine.candidates.clear();
        }
        machine.candidates.push(step.build.clone());
    }

    /// Returns the build that has been left in a place without becoming healthy.
    pub fn unhealthy(&self, place: &Place) -> Option<&Build> {
        let machine = self.0.get(place)?;
        if machine.is_unhealthy && machine.installing.is_none() { machine.candidates.last() } else { None }
    }

    /// Records that the last build has become healthy, so that no earlier build can still be running.
    pub fn turn_healthy(&mut self, place: &Place) {
        let machine = self.0.entry(place.clone()).or_default();
        machine.is_unhealthy = false;
        machine.candidates.drain(..machine.candidates.len() - 1);
    }

    /// Returns the build that a script last began to install.
    pub fn latest(&self, place: &Place) -> Option<&Build> {
        let machine = self.0.get(place)?;
        machine.installing.as_ref().or(machine.candidates.last())
    }

    /// Lists every commit that has been tried in a place.
    pub fn commits(&self, place: &Place) -> impl Iterator<Item = &str> {
        self.0.get(place).into_iter().flat_map(|machine| &machine.commits).map(String::as_str)
    }

    /// Lists the versions that may be running.
    pub fn versions(&self, place: &Place) -> BTreeSet<&str> {
        let Some(machine) = self.0.get(place) else { return BTreeSet::new() };
        let builds = machine.candidates.iter().chain(&machine.installing);
        builds.map(|build| build.version.as_str()).collect()
    }

    pub fn check(&self, view: &TargetView) -> Checked {
        let is_live = view.state == TargetCondition::Live;
        // While a run is at work, the state says so, and claims nothing.
        if view.active_run.is_some() && !is_live {
            return Ok(());
        }
        let running = self.versions(&Place::of(&view.target));
        let is_accurate =
            if view.may_be_running { !is_live } else { running == BTreeSet::from_iter(view.version.as_deref()) };
        if is_accurate {
            return Ok(());
        }
        let claim = format!("{:?} at {:?}", view.state, view.version);
        fault("live version", format!("`status` has {} {claim}, but what may be running is {running:?}", view.target))
    }
}
