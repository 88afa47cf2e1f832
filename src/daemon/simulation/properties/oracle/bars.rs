//! What a manual rollback undid never returns by a trigger.

use std::collections::{BTreeMap, BTreeSet};

use super::{Build, Checked, Step, fault};
use crate::daemon::simulation::properties::repository::{Place, Repository};
use crate::daemon::simulation::properties::situations::{Reached, Situation};
use crate::engine::RunId;

#[derive(Default)]
pub struct Bars {
    /// Manual rollbacks that have yet to install anything, each with what was there when it was asked for.
    asked: BTreeMap<(RunId, Place), Build>,
    bars: Vec<Bar>,
    /// Runs that people have started, which no bar stops.
    by_hand: BTreeSet<RunId>,
}

/// Keeps the build that a manual rollback undid out of one place.
struct Bar {
    place: Place,
    undone: Build,
    restored: Build,
}

impl Bar {
    /// Tells whether the version is barred with any setting. If the rollback changed only the setting, it is not.
    fn bars_version(&self) -> bool {
        self.undone.version != self.restored.version
    }

    fn covers(&self, version: &str, setting: &str) -> bool {
        version == self.undone.version && (self.bars_version() || setting == self.undone.setting)
    }

    /// A bar is lifted by a build that is neither what was undone nor what was restored.
    fn is_lifted_by(&self, build: &Build) -> bool {
        let is_known = |known: &Build| {
            build.version == known.version
                && (self.bars_version() || (build.setting == known.setting && build.pipeline == known.pipeline))
        };
        !is_known(&self.undone) && !is_known(&self.restored)
    }
}

impl Bars {
    pub fn rollback_asked(&mut self, run: RunId, place: Place, running: Build) {
        self.asked.insert((run, place), running);
    }

    /// A person's `run`, `retry` or `promote` lifts the bars of the places that it takes.
    pub fn run_asked(&mut self, run: RunId, places: &[Place], reached: &mut Reached) {
        self.by_hand.insert(run);
        self.asked.retain(|(_, place), _| !places.contains(place));
        for _ in self.bars.extract_if(.., |bar| places.contains(&bar.place)) {
            reached.note(Situation::BarLiftedByPerson);
        }
    }

    /// A commit that goes back to what was barred asks for it anew.
    pub fn committed(&mut self, before: &Repository, after: &Repository) {
        let asks_for = |repository: &Repository, bar: &Bar| {
            bar.covers(repository.version(&bar.place), &repository.setting(&bar.place))
        };
        self.bars.retain(|bar| asks_for(before, bar) || !asks_for(after, bar));
    }

    pub fn is_barred(&self, place: &Place, version: &str, setting: &str) -> bool {
        self.bars.iter().any(|bar| bar.place == *place && bar.covers(version, setting))
    }

    pub fn start(&mut self, step: &Step, reached: &mut Reached) -> Checked {
        if !step.installs {
            return Ok(());
        }
        let Step { place, build, run, .. } = step;
        if let Some(undone) = self.asked.remove(&(*run, place.clone())) {
            self.by_hand.insert(*run);
            self.restore(Bar { place: place.clone(), undone, restored: build.clone() }, reached);
        }
        if !self.by_hand.contains(run) && self.is_barred(place, &build.version, &build.setting) {
            return fault("bar", format!("run {run} brought {build:?} back to {place}"));
        }
        if step.deploys {
            for _ in self.bars.extract_if(.., |bar| bar.place == *place && bar.is_lifted_by(build)) {
                reached.note(Situation::BarLiftedByNewVersion);
            }
        }
        Ok(())
    }

    /// Sets the bar of a rollback that has begun, and lifts any bar on what the rollback restores.
    fn restore(&mut self, bar: Bar, reached: &mut Reached) {
        let Bar { place, undone, restored } = &bar;
        self.bars.retain(|old| old.place != *place || !old.covers(&restored.version, &restored.setting));
        if bar.bars_version() {
            self.bars.push(bar);
        } else if undone.setting != restored.setting && undone.pipeline == restored.pipeline {
            reached.note(Situation::BarredSetting);
            self.bars.push(bar);
        }
    }
}
