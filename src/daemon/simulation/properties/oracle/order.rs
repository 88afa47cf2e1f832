//! Deployments take a target one at a time, and production gets only what staging has passed.

use std::collections::{BTreeMap, BTreeSet};

use super::{Build, Checked, Step, fault};
use crate::base::time::Time;
use crate::daemon::simulation::properties::repository::Place;
use crate::daemon::simulation::properties::shapes::{SOAK, Shape};
use crate::engine::{AttemptId, JobId, Report};

#[derive(Default)]
pub struct Order {
    has_smoke_test: bool,
    running: BTreeMap<AttemptId, Place>,
    last_job: BTreeMap<Place, JobId>,
    past_jobs: BTreeSet<(Place, JobId)>,
    /// When each service's version first passed its smoke test in staging.
    passed: BTreeMap<(String, String), Time>,
}

impl Order {
    pub fn new(shape: &Shape) -> Self {
        Self { has_smoke_test: shape.has_smoke_test, ..Self::default() }
    }

    /// That no script starts twice is checked by the simulation itself.
    pub fn start(&mut self, step: &Step, now: Time) -> Checked {
        self.take_place(step)?;
        self.check_staging(step, now)
    }

    fn take_place(&mut self, step: &Step) -> Checked {
        let Step { attempt, place, .. } = step;
        if self.running.iter().any(|(other, there)| there == place && other.workspace != attempt.workspace) {
            return fault("overlap", format!("two stages are running on {place}"));
        }
        self.running.insert(*attempt, place.clone());

        let job = attempt.workspace.job;
        let previous_job = self.last_job.insert(place.clone(), job);
        if previous_job == Some(job) {
            return Ok(());
        }
        let is_new_here = self.past_jobs.insert((place.clone(), job));
        if !is_new_here {
            return fault("overlap", format!("two deployments took turns on {place}"));
        }
        Ok(())
    }

    fn check_staging(&self, step: &Step, now: Time) -> Checked {
        let Step { place, build, .. } = step;
        if !step.deploys || !place.is_production() || build.pipeline == "hotfix" {
            return Ok(());
        }
        if !self.passed.contains_key(&(place.service().to_owned(), build.version.clone())) {
            return fault("staging", format!("{} reached {place} without passing staging", build.version));
        }
        if build.pipeline == "promote" && !self.has_soaked(place, &build.version, now) {
            return fault("staging", format!("{} reached {place} before it had soaked", build.version));
        }
        Ok(())
    }

    pub fn finish(&mut self, step: &Step, report: &Report, now: Time) {
        self.running.remove(&step.attempt);
        let is_test = if self.has_smoke_test { step.text.starts_with("smoke") } else { step.deploys && step.installs };
        if is_test && matches!(report, Report::Succeeded(_)) {
            self.pass(&step.place, &step.build, now);
        }
    }

    /// Records that a build has passed its test. Only staging counts.
    pub fn pass(&mut self, place: &Place, build: &Build, now: Time) {
        if !place.is_production() {
            self.passed.entry((place.service().to_owned(), build.version.clone())).or_insert(now);
        }
    }

    /// Only a deployment gives way, and only if nothing else of it is running.
    pub fn give_way(&self, step: &Step) -> Checked {
        let has_company = self.running.iter().any(|(other, place)| *place == step.place && *other != step.attempt);
        if !step.deploys || has_company {
            return fault("give way", format!("{} was asked to give way on {}", step.attempt, step.place));
        }
        Ok(())
    }

    /// Tells whether a version of a place's service passed staging long enough ago to be promoted.
    pub fn has_soaked(&self, place: &Place, version: &str, now: Time) -> bool {
        let passed = self.passed.get(&(place.service().to_owned(), version.to_owned()));
        passed.is_some_and(|passed| now.since(*passed) >= SOAK)
    }
}
