//! The moves that nobody chooses: crashes, failing scripts, drift, outages, and health that comes late.

use std::time::Duration;

use fastrand::Rng;

use super::developer::{Developer, good_version};
use super::oracle::{Checked, fault};
use super::repository::Place;
use super::situations::Situation;
use super::world::World;
use crate::daemon::queries::{TargetCondition, TargetView};
use crate::daemon::simulation::Crash;
use crate::daemon::simulation::runner::outage;
use crate::daemon::simulation::script::Script;
use crate::engine::{AttemptId, FailureMessage, LateHealth, Outcome, Report, Role};
use crate::steps::kubernetes::KubernetesStep;

/// Decides at random how scripts end, and what goes wrong around the daemon.
pub struct Mishaps<'a> {
    world: &'a mut World,
    random: &'a mut Rng,
}

impl<'a> Mishaps<'a> {
    pub fn new(world: &'a mut World, random: &'a mut Rng) -> Self {
        Self { world, random }
    }

    /// Decides whether the next transaction crashes, and where.
    pub fn maybe_plan_crash(&mut self) {
        let crash = match self.random.u8(..20) {
            0 => Some(Crash::BeforeCommit),
            1 => Some(Crash::AfterCommands(self.random.usize(..3))),
            _ => None,
        };
        self.world.simulation.crash = crash;
        if let Some(crash) = crash {
            self.world.record(format!("the next transaction crashes: {crash:?}"));
        }
    }

    /// Loses the state, with the scripts that are running. The record has all but the progress of those.
    pub fn lose_state(&mut self) -> Checked {
        let world = &mut *self.world;
        world.simulation.crash = None;
        // A crash may have swallowed a commit, which the next daemon would be the first to see.
        world.fetch()?;
        let before = world.status();
        world.record("the state is lost".to_owned());
        for attempt in world.simulation.runner.running() {
            world.oracle.finish(attempt, &Report::Lost, world.simulation.now)?;
        }
        world.simulation.lose_state();
        world.check_scripts()?;

        // A rename waits for the deployments under its old name, which the loss has ended.
        let has_old_names = before.targets.iter().any(|view| !world.tip().has_target(&view.target));
        if has_old_names && !before.active_runs.is_empty() {
            return world.check_status();
        }
        let summarize = if before.active_runs.is_empty() { standing } else { decisions };
        let was: Vec<String> = before.targets.iter().map(summarize).collect();
        let is: Vec<String> = world.status().targets.iter().map(summarize).collect();
        let differences: Vec<_> = was.iter().zip(&is).filter(|(was, is)| was != is).collect();
        if was.len() != is.len() || !differences.is_empty() {
            return fault("rebuild", format!("of {} targets, {} came back: {differences:#?}", was.len(), is.len()));
        }
        world.check_status()
    }

    /// Lets unhealthy rollouts turn healthy, and then has one of the watched targets drift.
    pub fn drift(&mut self) -> Checked {
        self.heal_first_deployments()?;
        let mut places = Place::all();
        self.random.shuffle(&mut places);
        for place in places {
            let target = self.world.tip().target(&place);
            if self.world.simulation.report_drift(&target) {
                self.world.record(format!("{target} drifts"));
                break;
            }
        }
        self.world.check_scripts()
    }

    /// Ends one running script, well or badly, or lets all of them end.
    pub fn end_scripts(&mut self) -> Checked {
        let Some(attempt) = self.random.choice(self.world.simulation.runner.running()) else { return Ok(()) };
        if self.is_rollout(attempt) && self.random.bool() {
            return self.trouble_rollout(attempt);
        }
        match self.random.u8(..30) {
            0 => self.world.finish(attempt, Report::Lost),
            1 => self.world.finish(attempt, Report::Unstarted("no".into())),
            2..4 => self.world.finish(attempt, Report::Failed("flaked".into(), Default::default())),
            4..6 => {
                // What fails for this reason fails again, in the rollback.
                self.world.doom(attempt.workspace.job.run);
                self.world.finish(attempt, Report::Failed("the host is down".into(), Default::default()))
            }
            6..9 if self.script(attempt).may_ask => self.world.finish(attempt, Report::Unconfirmed("sure?".into())),
            9..16 => self.world.finish_all(),
            _ => self.world.finish_naturally(attempt),
        }
    }

    /// If the first running step is a rollout, it fails on health, and in most stories turns healthy later.
    pub fn fail_first_rollout(&mut self) -> Checked {
        let Some(&first) = self.world.simulation.runner.running().first() else { return Ok(()) };
        if !self.is_rollout(first) {
            return Ok(());
        }
        self.fail_on_health(first)?;
        if self.random.u8(..3) > 0 {
            self.world.finish_all()?;
            self.heal_first_deployments()?;
        }
        Ok(())
    }

    fn script(&self, attempt: AttemptId) -> &Script {
        self.world.simulation.runner.script(attempt)
    }

    /// Tells whether an attempt applies a new release's manifests.
    fn is_rollout(&self, attempt: AttemptId) -> bool {
        let launch = &self.script(attempt).launch;
        launch.role == Role::Deploy && KubernetesStep::of(&launch.step).is_some_and(|step| step.uses.renders())
    }

    fn trouble_rollout(&mut self, attempt: AttemptId) -> Checked {
        match self.random.u8(..5) {
            0..2 => self.cut_off(attempt),
            2 => self.fail_on_health(attempt),
            _ => self.push_during(attempt),
        }
    }

    fn fail_on_health(&mut self, attempt: AttemptId) -> Checked {
        let message = FailureMessage::Cause("a pod keeps crashing".to_owned());
        let outputs = Default::default();
        let report = match self.script(attempt).launch.live {
            Some(_) => Report::Failed(message, outputs),
            None => Report::Unhealthy { message, outputs, late_health: LateHealth::MakesItLive },
        };
        self.world.finish(attempt, report)
    }

    /// Has a rollout meet an outage. If it is its job's first step, the job must not fail for that.
    fn cut_off(&mut self, attempt: AttemptId) -> Checked {
        let job = attempt.workspace.job;
        let runner = &self.world.simulation.runner;
        let is_stopped = runner.was_told_to_stop(attempt);
        let has_other_steps =
            runner.started().iter().any(|script| script.attempt.workspace.job == job && script.attempt != attempt);
        self.world.finish(attempt, outage())?;
        if is_stopped || has_other_steps {
            return Ok(());
        }

        let run = self.world.simulation.stored_run(job.run);
        if matches!(run.jobs[job.index].outcome(), Some(Outcome::Failed | Outcome::RolledBack)) {
            return fault("outage", format!("run {} failed in an outage", job.run));
        }
        if self.random.bool() {
            return Ok(());
        }
        self.world.wait(Duration::from_secs(30))?;
        if self.world.simulation.runner.is_running(attempt) {
            self.world.oracle.reached.note(Situation::TryAfterOutage);
        }
        Ok(())
    }

    /// Commits a new version of the rollout's service, or the one before, while the rollout waits for health.
    fn push_during(&mut self, attempt: AttemptId) -> Checked {
        let script = self.script(attempt);
        let place = Place::of(script.target.as_ref().unwrap());
        let live_version = script.launch.live.as_ref().and_then(|live| live.version()).map(str::to_owned);
        let version = match live_version {
            Some(live_version) if self.random.bool() => live_version,
            _ => good_version(self.random),
        };
        let mut repository = self.world.tip().clone();
        repository.set_version(&place, &version);
        Developer::new(self.world, self.random).commit_to_main(&format!("{} is {version}", place.service()), repository)
    }

    /// Lets each rollout that has been left unhealthy turn healthy.
    fn heal_first_deployments(&mut self) -> Checked {
        let world = &mut *self.world;
        for place in Place::all() {
            let target = world.tip().target(&place);
            let Some(build) = world.oracle.machines.unhealthy(&place).cloned() else { continue };
            // A finding that a crash has swallowed is delivered again.
            world.simulation.crash = None;
            if !world.simulation.report_health(&target) {
                continue;
            }
            world.record(format!("{target} turns healthy"));
            world.oracle.turn_healthy(&place, &build, world.simulation.now);
            if world.simulation.view(&target).state == TargetCondition::Live {
                if world.shape.has_smoke_test && build.pipeline == "ship" {
                    return fault("late health", format!("{target} is live, although its smoke test has not run"));
                }
                world.oracle.reached.note(Situation::LiveOnLateHealth);
            }
            world.check_scripts()?;
        }
        Ok(())
    }
}

/// Describes what people have decided about a target.
fn decisions(view: &TargetView) -> String {
    format!("{}: paused {}, frozen {:?}, barred {:?}", view.target, view.paused, view.frozen, view.barred)
}

/// Describes that, and what is live on it.
fn standing(view: &TargetView) -> String {
    let doubt = if view.may_be_running { "?" } else { "" };
    format!("{}, {:?} at {:?}{doubt}, release {:?}", decisions(view), view.state, view.version, view.release)
}
