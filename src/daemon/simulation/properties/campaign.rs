//! One seed's story: how it begins, which move comes next, and how it must end.
//!
//! The default seeds are chosen for the situations that they reach. Drawing a random number more, fewer or in another
//! order gives every seed a different story.

use std::time::Duration;

use fastrand::Rng;

use super::developer::{Developer, any_approvals, good_version};
use super::hints::follow_hint;
use super::mishaps::Mishaps;
use super::operator::Operator;
use super::oracle::{Checked, fault};
use super::repository::{Place, Repository};
use super::shapes::Shape;
use super::world::World;
use crate::daemon::queries::{TargetCondition, TargetSelector};
use crate::daemon::simulation::operator::only;
use crate::daemon::simulation::source::main_branch;
use crate::daemon::writer::{Action, RollbackRequest};
use crate::engine::trigger::{Assessment, TargetStatus};

type Move = fn(&mut Campaign) -> Checked;

/// Each move, after its weight.
const MOVES: [(usize, Move); 21] = [
    (2, Campaign::incident),
    (10, |campaign| campaign.developer().edit()),
    (3, |campaign| campaign.developer().commit_unrelated()),
    (3, |campaign| campaign.developer().rename()),
    (2, |campaign| campaign.developer().toggle_branch()),
    (1, |campaign| campaign.developer().change_approvals()),
    (1, |campaign| campaign.developer().commit_freeze()),
    (2, |campaign| campaign.operator().freeze()),
    (3, |campaign| campaign.operator().unfreeze()),
    (6, |campaign| campaign.operator().roll_back()),
    (1, |campaign| campaign.operator().pause()),
    (3, |campaign| campaign.operator().resume_all()),
    (1, |campaign| campaign.operator().cancel()),
    (2, |campaign| campaign.operator().retry()),
    (3, |campaign| campaign.operator().run_by_hand()),
    (12, |campaign| campaign.operator().vote()),
    (2, |campaign| campaign.operator().intervene()),
    (3, |campaign| follow_hint(&mut campaign.world, &mut campaign.random)),
    (7, Campaign::let_time_pass),
    (4, |campaign| campaign.mishaps().drift()),
    (36, |campaign| campaign.mishaps().end_scripts()),
];

/// Where a story has a record, the state is lost after one move in this many.
const MOVES_PER_LOSS: u64 = 8;

/// Whether a story's daemon keeps a record, and so may lose its state.
#[derive(Clone, Copy, PartialEq)]
pub enum Losses {
    None,
    OfState,
}

pub struct Campaign {
    pub world: World,
    random: Rng,
    losses: Losses,
}

impl Campaign {
    pub fn new(shape: &'static Shape, mut random: Rng, losses: Losses) -> Self {
        let capacity = random.choice([1, 2, 16]).unwrap();
        let mut world = World::new(shape, capacity);
        if losses == Losses::OfState {
            world.simulation.daemon.keep_record();
        }
        Self { world, random, losses }
    }

    /// Plays a whole story. Each move has a seed of its own, so that leaving one out changes the others as little as
    /// possible.
    pub fn play(&mut self, move_seeds: &[u64]) -> Checked {
        self.begin()?;
        for &seed in move_seeds {
            self.random.seed(seed);
            self.make_move()?;
            if self.losses == Losses::OfState && seed.is_multiple_of(MOVES_PER_LOSS) {
                self.mishaps().lose_state()?;
            }
        }
        self.end()
    }

    fn developer(&mut self) -> Developer<'_> {
        Developer::new(&mut self.world, &mut self.random)
    }

    fn operator(&mut self) -> Operator<'_> {
        Operator::new(&mut self.world, &mut self.random)
    }

    fn mishaps(&mut self) -> Mishaps<'_> {
        Mishaps::new(&mut self.world, &mut self.random)
    }

    /// Most stories start from a fleet that is deployed, since only that can be rolled back.
    fn begin(&mut self) -> Checked {
        let approvals = any_approvals(&mut self.random);
        let has_typed_production = self.random.bool();
        let versions = ["v0"; 3].map(String::from);
        let first = Repository { versions, approvals, has_typed_production, ..Repository::default() };
        self.world.commit(&main_branch(), "ann", &format!("everything is v0, with {approvals:?}"), first);
        self.world.fetch()?;
        self.mishaps().fail_first_rollout()?;
        if self.random.u8(..4) > 0 {
            self.settle()?;
        }
        Ok(())
    }

    fn make_move(&mut self) -> Checked {
        self.mishaps().maybe_plan_crash();
        let mut weighted_moves = Vec::new();
        for (weight, make) in MOVES {
            weighted_moves.extend(std::iter::repeat_n(make, weight));
        }
        let make = self.random.choice(weighted_moves).unwrap();
        make(self)?;
        self.world.check_status()
    }

    fn let_time_pass(&mut self) -> Checked {
        let seconds = self.random.choice([30, 90, 150]).unwrap();
        self.world.wait(Duration::from_secs(seconds))
    }

    /// A version goes out, is rolled back by hand, and then has a chance to return. Single moves seldom add up to that.
    fn incident(&mut self) -> Checked {
        let mut places = Place::all();
        if self.world.shape.promotes_on.is_some() {
            places.retain(Place::is_production);
        }
        let place = self.random.choice(places).unwrap();
        let version = good_version(&mut self.random);
        let mut repository = self.world.tip().clone();
        repository.set_version(&place, &version);
        repository.is_broken = false;
        self.operator().unfreeze()?;
        self.developer().commit_to_main(&format!("{} is {version}", place.service()), repository)?;
        self.let_work_go_on()?;

        let targets = TargetSelector { infrastructure: None, ..only(&self.world.tip().target(&place)) };
        let _ = self.world.ask("ann", Action::Rollback(RollbackRequest { targets, to: None }))?;
        self.world.finish_all()?;
        self.operator().resume_all()?;
        self.world.check_status()?;

        if self.random.bool() {
            self.developer().commit_unrelated()?;
        } else {
            self.developer().rename()?;
        }
        self.let_work_go_on()
    }

    /// Gives a commit the votes and the time that it needs to reach production, unless something holds it up.
    fn let_work_go_on(&mut self) -> Checked {
        for _ in 0..3 {
            self.world.finish_all()?;
            self.operator().vote()?;
            for approval in self.world.simulation.awaited_approvals() {
                self.operator().approve(&approval)?;
            }
            self.world.finish_all()?;
            self.world.wait(Duration::from_mins(3))?;
        }
        self.world.finish_all()
    }

    /// Whatever has happened, one good commit puts everything right.
    fn end(&mut self) -> Checked {
        self.world.cancel_mishaps();
        self.developer().delete_branches()?;
        self.operator().unfreeze()?;
        self.operator().resume_all()?;
        self.settle()?;

        let versions = ["final"; 3].map(String::from);
        let last = Repository { versions, is_broken: false, freeze: None, ..self.world.tip().clone() };
        self.world.commit(&main_branch(), "ann", "everything is final", last);
        self.world.fetch()?;
        self.settle()?;
        self.check_all_are_final()
    }

    fn check_all_are_final(&self) -> Checked {
        let mut views = self.world.status().targets;
        // An old name that has objects in a cluster stays listed until someone removes it.
        views.retain(|view| view.state != TargetCondition::Orphaned || self.world.tip().has_target(&view.target));
        for view in &views {
            if view.state != TargetCondition::Live || view.version.as_deref() != Some("final") {
                return fault("progress", format!("the last commit has left {view:?}"));
            }
        }
        assert_eq!(views.len(), Place::all().len());
        Ok(())
    }

    /// Lets scripts end, approves what asks and lets time pass, until nothing is left to do.
    fn settle(&mut self) -> Checked {
        // Two waits are long enough for a release to soak, and then for a schedule to promote it.
        let mut idle_waits = if self.world.shape.promotes_on.is_some() { 2 } else { 0 };
        for _ in 0..500 {
            self.world.finish_all()?;
            let simulation = &self.world.simulation;
            if let Some(approval) = simulation.awaited_approvals().first() {
                self.operator().approve(approval)?;
            } else if let Some(deadline) = simulation.state().next_deadline() {
                let wait = deadline.since(simulation.now);
                if wait > Duration::from_mins(7) {
                    return fault("progress", "only a stage's timeout can end the wait".to_owned());
                }
                self.world.wait(wait)?;
            } else if let Some(run) = simulation.state().runs.keys().next() {
                return fault("progress", format!("run {run} is stuck"));
            } else if idle_waits > 0 {
                idle_waits -= 1;
                self.world.wait(Duration::from_mins(3))?;
            } else {
                self.check_nothing_is_owed()?;
                return self.world.check_status();
            }
        }
        fault("progress", "the runs never end".to_owned())
    }

    fn check_nothing_is_owed(&self) -> Checked {
        let simulation = &self.world.simulation;
        let Ok(plan) = &simulation.tip().plans[self.world.tip().name("ship")] else { return Ok(()) };
        let statuses = Assessment::for_push(plan, &main_branch(), simulation.state()).statuses;
        if statuses.iter().any(|status| matches!(status, TargetStatus::Owed | TargetStatus::InRun(_))) {
            return fault("progress", format!("no run is under way, but work is owed: {statuses:?}"));
        }
        Ok(())
    }
}
