//! What befalls built-in steps alone: outages, rollouts that give way, and health that comes late.

use std::time::Duration;

use super::oracle::{Checked, fault};
use super::repository::{Place, SERVICES};
use super::situations::Situation;
use super::world::Campaign;
use crate::daemon::queries::TargetCondition;
use crate::daemon::simulation::rollouts::outage;
use crate::engine::{AttemptId, LateHealth, Outcome, Report, Role};
use crate::steps::kubernetes::KubernetesStep;

impl Campaign {
    /// Tells whether an attempt applies a new release's manifests.
    pub fn is_rollout(&self, attempt: AttemptId) -> bool {
        let launch = &self.simulation.script(attempt).launch;
        launch.role == Role::Deploy && KubernetesStep::of(&launch.step).is_some_and(|step| step.uses.renders())
    }

    pub fn trouble_rollout(&mut self, attempt: AttemptId) -> Checked {
        match self.random.u8(..5) {
            0..2 => self.cut_off(attempt),
            2 => self.fail_on_health(attempt),
            _ => self.push_during(attempt),
        }
    }

    pub fn fail_on_health(&mut self, attempt: AttemptId) -> Checked {
        let message = "failed: a pod keeps crashing".to_owned();
        let outputs = Default::default();
        let report = match self.simulation.script(attempt).launch.live {
            Some(_) => Report::Failed(message, outputs),
            None => Report::Unhealthy { message, outputs, late_health: LateHealth::MakesItLive },
        };
        self.finish(attempt, report)
    }

    fn cut_off(&mut self, attempt: AttemptId) -> Checked {
        let is_stopped = self.simulation.running[&attempt];
        let is_first_step = self
            .simulation
            .started
            .iter()
            .all(|script| script.attempt.workspace.job != attempt.workspace.job || script.attempt == attempt);
        self.finish(attempt, outage())?;
        if is_stopped || !is_first_step {
            return Ok(());
        }
        let id = attempt.workspace.job;
        match self.simulation.stored_run(id.run).jobs[id.index].outcome() {
            Some(Outcome::Failed | Outcome::RolledBack) => {
                fault("outage", format!("run {} failed in an outage", id.run))
            }
            _ if self.random.bool() => Ok(()),
            _ => {
                self.wait(Duration::from_secs(30))?;
                if self.simulation.running.contains_key(&attempt) {
                    self.reached.note(Situation::TryAfterOutage);
                }
                Ok(())
            }
        }
    }

    /// Commits a new version of the rollout's service, or the one before, while it waits for health.
    fn push_during(&mut self, attempt: AttemptId) -> Checked {
        let script = self.simulation.script(attempt);
        let place = Place::of(script.target.as_ref().unwrap());
        let live = script.launch.live.as_ref().and_then(|live| live.version().map(str::to_owned));
        let version = match live {
            Some(live) if self.random.bool() => live,
            _ => format!("v{}", self.random.u32(1..1_000_000)),
        };
        let mut repository = self.tip().clone();
        let service = SERVICES.iter().position(|service| *service == place.service()).unwrap();
        repository.versions[service].clone_from(&version);
        self.commit_to_main(&format!("{} is {version}", place.service()), repository)
    }

    /// Lets each rollout that has been left unhealthy turn healthy.
    pub fn heal_first_deployments(&mut self) -> Checked {
        for place in Place::all() {
            let target = self.tip().target(&place);
            let Some(build) = self.machines.unhealthy(&place).cloned() else { continue };
            // A finding that a crash has swallowed is delivered again.
            self.simulation.crash = None;
            if !self.simulation.report_health(&target) {
                continue;
            }
            self.story.push(format!("{target} turns healthy"));
            self.machines.turn_healthy(&place);
            if !self.shape.has_smoke_test {
                self.order.pass(&place, &build, self.simulation.now);
            }
            let view = self.simulation.daemon.daemon_state().survey().view(&target);
            if view.state == TargetCondition::Live {
                if self.shape.has_smoke_test && build.pipeline == "ship" {
                    return fault("late health", format!("{target} is live, although its smoke test has not run"));
                }
                self.reached.note(Situation::LiveOnLateHealth);
            }
            self.check_scripts()?;
        }
        Ok(())
    }
}
