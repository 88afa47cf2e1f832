//! Says what must hold, from what the campaign did and which scripts ran.
//!
//! It must never read the engine's state or the store. Where the manual leaves a choice open, it allows either.

mod bars;
mod gates;
mod machines;
mod order;
mod step;

use std::collections::{BTreeMap, BTreeSet};

use self::bars::Bars;
pub use self::gates::EmergencyStop;
use self::gates::Gates;
use self::machines::Machines;
use self::order::Order;
pub use self::step::{Build, Step};
use super::history::History;
use super::repository::{Place, Repository};
use super::shapes::Shape;
use super::situations::{Reached, Situation};
use crate::base::time::Time;
use crate::daemon::queries::{TargetCondition, TargetView};
use crate::daemon::simulation::source::main_branch;
use crate::engine::{AttemptId, Launch, Report, RunId, Trigger};

/// A check that has failed.
#[derive(Debug)]
pub struct Fault {
    pub check: &'static str,
    pub message: String,
}

pub type Checked = Result<(), Fault>;

pub fn fault(check: &'static str, message: String) -> Checked {
    Err(Fault { check, message })
}

/// Hands each event to the checks that it concerns, and counts the situations that come up.
pub struct Oracle {
    pub machines: Machines,
    pub bars: Bars,
    pub gates: Gates,
    pub reached: Reached,
    order: Order,
    shape: &'static Shape,
    manual_rollbacks: BTreeSet<RunId>,
    running: BTreeMap<AttemptId, Step>,
}

impl Oracle {
    pub fn new(shape: &'static Shape) -> Self {
        Self {
            machines: Machines::default(),
            bars: Bars::default(),
            gates: Gates::new(shape),
            reached: Reached::default(),
            order: Order::new(shape),
            shape,
            manual_rollbacks: BTreeSet::new(),
            running: BTreeMap::new(),
        }
    }

    /// Returns what the first branch holds.
    pub fn tip(&self) -> &Repository {
        &self.gates.rules
    }

    /// Lists who wrote the changes to a place that a commit has, and that have never been tried there.
    pub fn authors(&self, history: &History, place: &Place, commit: &str) -> BTreeSet<&'static str> {
        let mut tried = BTreeSet::new();
        for id in self.machines.commits(place) {
            tried.extend(history.ancestry(id));
        }
        let mut authors = BTreeSet::new();
        for id in history.ancestry(commit) {
            if tried.contains(id) {
                break;
            }
            if history.has_changed(id, place) {
                authors.insert(history.get(id).author);
            }
        }
        authors
    }

    /// Records that a person has started a run, by `run`, `retry` or `promote`.
    pub fn run_asked(&mut self, run: RunId, who: &'static str, places: &[Place]) {
        self.bars.run_asked(run, places, &mut self.reached);
        self.gates.requests(run).started_by = Some(who);
    }

    pub fn rollback_asked(&mut self, run: RunId, places: Vec<Place>) {
        self.manual_rollbacks.insert(run);
        for place in places {
            let running = self.machines.latest(&place).expect("only what was deployed is rolled back");
            self.bars.rollback_asked(run, place, running.clone());
        }
    }

    /// Checks that a step may start now.
    pub fn start(&mut self, step: Step, launch: &Launch, history: &History, now: Time) -> Checked {
        let authors = self.authors(history, &step.place, &step.build.commit);
        self.order.start(&step, now)?;
        self.gates.start(&step, &authors, now, &mut self.reached)?;
        self.bars.start(&step, &mut self.reached)?;
        self.machines.start(&step);
        if let Some(situation) = self.situation_of(&step, launch) {
            self.reached.note(situation);
        }
        self.running.insert(step.attempt, step);
        Ok(())
    }

    fn situation_of(&self, step: &Step, launch: &Launch) -> Option<Situation> {
        if launch.is_healing {
            return Some(Situation::Heal);
        }
        if step.restores() && !self.manual_rollbacks.contains(&step.run) {
            return Some(Situation::AutomaticRollback);
        }
        if !step.deploys {
            return None;
        }
        let origin = &launch.context.origin;
        let is_promotion = step.build.pipeline == "promote";
        match origin.trigger {
            Trigger::Push if is_promotion => Some(Situation::PromotionOnPush),
            Trigger::Schedule if is_promotion => Some(Situation::PromotionOnSchedule),
            _ if origin.git_ref != main_branch() => Some(Situation::DeploymentFromAnotherBranch),
            _ => None,
        }
    }

    pub fn finish(&mut self, attempt: AttemptId, report: &Report, now: Time) -> Checked {
        let Some(step) = self.running.remove(&attempt) else { return Ok(()) };
        self.machines.finish(&step, report);
        self.gates.finish(&step, report);
        if let Report::GaveWay(_) = report {
            self.order.give_way(&step)?;
            self.reached.note(Situation::RolloutGaveWay);
        }
        self.order.finish(&step, report, now);
        if step.restores() && matches!(report, Report::Failed(..)) {
            if self.manual_rollbacks.contains(&step.run) {
                self.reached.note(Situation::FailedManualRollback);
            } else {
                self.reached.note(Situation::FailedAutomaticRollback);
            }
        }
        Ok(())
    }

    /// Records that a build which was left unhealthy has become healthy.
    pub fn turn_healthy(&mut self, place: &Place, build: &Build, now: Time) {
        self.machines.turn_healthy(place);
        if !self.shape.has_smoke_test {
            self.order.pass(place, build, now);
        }
    }

    /// Checks what `belay status` says of one target.
    pub fn check_view(&mut self, view: &TargetView, now: Time) -> Checked {
        // A target under a name that has gone makes no claim about the machine, unless it is called live.
        if !self.tip().has_target(&view.target) && view.state != TargetCondition::Live {
            return Ok(());
        }
        self.machines.check(view)?;
        self.note_situations_in(view, now);
        Ok(())
    }

    fn note_situations_in(&mut self, view: &TargetView, now: Time) {
        let place = Place::of(&view.target);
        if view.active_run.is_none() && self.machines.versions(&place).len() > 1 {
            self.reached.note(Situation::UnknownVersion);
        }
        let is_frozen = view.detail.as_ref().is_some_and(|detail| detail.contains("waits for the end of"));
        if is_frozen && self.gates.is_stopped(&place, now) {
            self.reached.note(Situation::WaitForEmergencyStop);
        } else if is_frozen && self.gates.is_in_freeze_window(&place, now) {
            self.reached.note(Situation::WaitForFreezeWindow);
        }
        if self.shape.promotes_on.is_some() && place.is_production() && !view.paused {
            let version = self.tip().version(&place);
            if self.order.has_soaked(&place, version, now) && self.bars.is_barred(&place, version, "") {
                self.reached.note(Situation::BarMetPromotion);
            }
        }
    }
}
