//! How a story begins, which move comes next, and how it must end.

use std::time::Duration;

use super::oracle::{Checked, fault};
use super::repository::{Place, Repository};
use super::world::Campaign;
use crate::daemon::queries::TargetCondition;
use crate::daemon::simulation::Crash;
use crate::daemon::simulation::source::main_branch;
use crate::engine::Report;
use crate::engine::trigger::{Assessment, TargetStatus};

type Move = fn(&mut Campaign) -> Checked;

/// Each move, after its weight.
const MOVES: [(usize, Move); 21] = [
    (2, Campaign::incident),
    (10, Campaign::edit),
    (3, Campaign::commit_unrelated),
    (3, Campaign::rename),
    (2, Campaign::toggle_branch),
    (1, Campaign::change_approvals),
    (1, Campaign::commit_freeze),
    (2, Campaign::freeze),
    (3, Campaign::unfreeze),
    (6, Campaign::roll_back),
    (1, Campaign::pause),
    (3, Campaign::resume_all),
    (1, Campaign::cancel),
    (2, Campaign::retry),
    (3, Campaign::run_by_hand),
    (12, Campaign::vote),
    (2, Campaign::intervene),
    (3, Campaign::follow_hint),
    (7, Campaign::let_time_pass),
    (4, Campaign::drift),
    (36, Campaign::end_scripts),
];

impl Campaign {
    /// Most stories start from a fleet that is deployed, since only that can be rolled back.
    pub fn begin(&mut self) -> Checked {
        let approvals = self.any_approvals();
        let has_typed_production = self.random.bool();
        let first = Repository {
            versions: ["v0"; 3].map(String::from),
            approvals,
            has_typed_production,
            ..Repository::default()
        };
        self.commit(&main_branch(), "ann", &format!("everything is v0, with {approvals:?}"), first);
        self.fetch()?;
        if let Some(&first) = self.simulation.running.keys().next()
            && self.is_rollout(first)
        {
            self.fail_on_health(first)?;
            if self.random.u8(..3) > 0 {
                self.finish_all()?;
                self.heal_first_deployments()?;
            }
        }
        if self.random.u8(..4) > 0 { self.settle() } else { Ok(()) }
    }

    pub fn make_move(&mut self) -> Checked {
        self.simulation.crash = match self.random.u8(..20) {
            0 => Some(Crash::BeforeCommit),
            1 => Some(Crash::AfterCommands(self.random.usize(..3))),
            _ => None,
        };
        self.story.extend(self.simulation.crash.map(|crash| format!("the next transaction crashes: {crash:?}")));
        let weighted = Vec::from_iter(MOVES.iter().flat_map(|(weight, make)| std::iter::repeat_n(make, *weight)));
        self.random.choice(weighted).unwrap()(self)?;
        self.check_status()
    }

    fn let_time_pass(&mut self) -> Checked {
        let seconds = self.random.choice([30, 90, 150]).unwrap();
        self.wait(Duration::from_secs(seconds))
    }

    fn drift(&mut self) -> Checked {
        self.heal_first_deployments()?;
        let mut places = Place::all();
        self.random.shuffle(&mut places);
        for place in places {
            let target = self.tip().target(&place);
            if self.simulation.drift(&target) {
                self.story.push(format!("{target} drifts"));
                break;
            }
        }
        self.check_scripts()
    }

    fn end_scripts(&mut self) -> Checked {
        let running = Vec::from_iter(self.simulation.running.keys().copied());
        let Some(attempt) = self.random.choice(running) else { return Ok(()) };
        if self.is_rollout(attempt) && self.random.bool() {
            return self.trouble_rollout(attempt);
        }
        match self.random.u8(..30) {
            0 => self.finish(attempt, Report::Lost),
            1 => self.finish(attempt, Report::Unstarted("no".into())),
            2..4 => self.finish(attempt, Report::Failed("flaked".into(), Default::default())),
            4..6 => {
                // What fails for this reason fails again, in the rollback.
                self.doomed.insert(attempt.workspace.job.run);
                self.finish(attempt, Report::Failed("the host is down".into(), Default::default()))
            }
            6..9 if self.simulation.script(attempt).may_ask => {
                self.finish(attempt, Report::Unconfirmed("sure?".into()))
            }
            9..16 => self.finish_all(),
            _ => self.finish_naturally(attempt),
        }
    }

    /// Whatever has happened, one good commit puts everything right.
    pub fn end(&mut self) -> Checked {
        self.simulation.crash = None;
        self.doomed.clear();
        self.delete_branches()?;
        self.unfreeze()?;
        self.resume_all()?;
        self.settle()?;

        let versions = ["final"; 3].map(String::from);
        let last = Repository { versions, is_broken: false, freeze: None, ..self.tip().clone() };
        self.commit(&main_branch(), "ann", "everything is final", last);
        self.fetch()?;
        self.settle()?;

        let mut views = self.status().targets;
        // An old name that has objects in a cluster stays listed until someone removes it.
        views.retain(|view| {
            view.state != TargetCondition::Orphaned || view.target == self.tip().target(&Place::of(&view.target))
        });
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
        // This is long enough for a release to soak, and then for a schedule to promote it.
        let mut idle_waits = if self.shape.promotes_on.is_some() { 2 } else { 0 };
        for _ in 0..500 {
            self.finish_all()?;
            let state = self.simulation.state();
            if let Some((run, id)) = self.simulation.awaited_approvals().into_iter().next() {
                self.approve(run, &id)?;
            } else if let Some(deadline) = state.next_deadline() {
                let wait = deadline.since(self.simulation.now);
                if wait > Duration::from_mins(7) {
                    return fault("progress", "only a stage's timeout can end the wait".to_owned());
                }
                self.wait(wait)?;
            } else if let Some(run) = state.runs.keys().next() {
                return fault("progress", format!("run {run} is stuck"));
            } else if idle_waits > 0 {
                idle_waits -= 1;
                self.wait(Duration::from_mins(3))?;
            } else {
                self.check_nothing_is_owed()?;
                return self.check_status();
            }
        }
        fault("progress", "the runs never end".to_owned())
    }

    fn check_nothing_is_owed(&self) -> Checked {
        let Ok(plan) = &self.simulation.tip().plans[self.tip().name("ship")] else { return Ok(()) };
        let statuses = Assessment::for_push(plan, &main_branch(), self.simulation.state()).statuses;
        if statuses.iter().any(|status| matches!(status, TargetStatus::Owed | TargetStatus::InRun(_))) {
            return fault("progress", format!("no run is under way, but work is owed: {statuses:?}"));
        }
        Ok(())
    }
}
