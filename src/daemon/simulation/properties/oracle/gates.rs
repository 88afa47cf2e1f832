//! No deployment begins without its votes, or during a freeze.

use std::collections::{BTreeMap, BTreeSet};

use super::{Checked, Step, fault};
use crate::base::time::Time;
use crate::daemon::simulation::properties::repository::{Approvals, Place, Repository};
use crate::daemon::simulation::properties::shapes::Shape;
use crate::daemon::simulation::properties::situations::{Reached, Situation};
use crate::daemon::simulation::runner::outage;
use crate::engine::{Report, RunId};

/// A `belay freeze`, whose scope has first names.
#[derive(Debug)]
pub struct EmergencyStop {
    pub service: Option<String>,
    pub environment: Option<String>,
    pub until: Option<Time>,
}

impl EmergencyStop {
    fn covers(&self, place: &Place, now: Time) -> bool {
        self.until.is_none_or(|until| now < until)
            && self.service.as_ref().is_none_or(|service| service == place.service())
            && self.environment.as_ref().is_none_or(|environment| environment == place.environment())
    }
}

#[derive(Default)]
pub struct Gates {
    /// The tip of the first branch, whose rules apply to every run.
    pub rules: Repository,
    has_approval_stage: bool,
    pub stops: Vec<EmergencyStop>,
    runs: BTreeMap<RunId, Requests>,
    /// How many steps each deployment has started, without those that met an outage.
    steps: BTreeMap<(RunId, Place), usize>,
}

/// What people have said about one run.
#[derive(Default)]
pub struct Requests {
    pub started_by: Option<&'static str>,
    pub approved_by: BTreeSet<&'static str>,
    pub overrides_freezes: bool,
}

impl Gates {
    pub fn new(shape: &Shape) -> Self {
        Self { has_approval_stage: shape.has_approval_stage, ..Self::default() }
    }

    pub fn requests(&mut self, run: RunId) -> &mut Requests {
        self.runs.entry(run).or_default()
    }

    pub fn is_in_freeze_window(&self, place: &Place, now: Time) -> bool {
        place.is_production() && self.rules.freeze.as_ref().is_some_and(|window| window.contains(&now))
    }

    pub fn is_stopped(&self, place: &Place, now: Time) -> bool {
        self.stops.iter().any(|stop| stop.covers(place, now))
    }

    /// Only a deployment's first step meets the gates. After that it goes on, whatever comes.
    pub fn start(&mut self, step: &Step, authors: &BTreeSet<&str>, now: Time, reached: &mut Reached) -> Checked {
        let Step { run, place, build, .. } = step;
        if !step.deploys {
            return Ok(());
        }
        let steps = self.steps.entry((*run, place.clone())).or_default();
        *steps += 1;
        if *steps > 1 {
            return Ok(());
        }
        self.check_freezes(step, now, reached)?;
        if !place.is_production() || build.pipeline == "hotfix" {
            return Ok(());
        }
        self.check_votes(step, authors, reached)
    }

    fn check_freezes(&mut self, step: &Step, now: Time, reached: &mut Reached) -> Checked {
        let Step { run, place, .. } = step;
        if !self.is_in_freeze_window(place, now) && !self.is_stopped(place, now) {
            return Ok(());
        }
        if !self.requests(*run).overrides_freezes {
            return fault("freeze", format!("run {run} began to deploy {place} during a freeze"));
        }
        reached.note(Situation::OverriddenFreeze);
        Ok(())
    }

    fn check_votes(&mut self, step: &Step, authors: &BTreeSet<&str>, reached: &mut Reached) -> Checked {
        let Step { run, place, .. } = step;
        let requests = self.runs.entry(*run).or_default();
        if self.has_approval_stage && requests.approved_by.is_empty() {
            return fault("votes", format!("run {run} reached {place} past its approval stage, with no vote"));
        }
        let Approvals { minimum, forbids_self_approval } = self.rules.approvals;
        let mut voters = requests.approved_by.clone();
        if forbids_self_approval {
            voters.retain(|voter| !authors.contains(voter) && requests.started_by != Some(voter));
        }
        if voters.len() < minimum {
            let votes = format!("{minimum} votes were needed, and of {:?} only {voters:?} count", requests.approved_by);
            return fault("votes", format!("run {run} began to deploy {place}, but {votes}"));
        }
        if minimum == 2 {
            reached.note(Situation::DeploymentWithTwoVotes);
        }
        Ok(())
    }

    /// A deployment whose first step could not reach its cluster has not begun.
    pub fn finish(&mut self, step: &Step, report: &Report) {
        if step.deploys && *report == outage() {
            *self.steps.entry((step.run, step.place.clone())).or_default() -= 1;
        }
    }
}
