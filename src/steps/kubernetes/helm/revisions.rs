//! Makes a revision of a Helm release, and recovers from one that was cut short.

use std::ffi::OsString;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::cli;
use super::guard::Guard;
use super::history::{self, HelmRevision};
use crate::engine::ReleaseId;
use crate::model::manifest::Object;
use crate::steps::kubernetes::apply::change::Change;
use crate::steps::kubernetes::apply::hook_failure;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::kind::Operation;
use crate::steps::kubernetes::render::{HelmRelease, is_cluster_outage};
use crate::steps::kubernetes::state::inventory::{Inventory, NO_RELEASE};
use crate::steps::kubernetes::state::journal::Journal;
use crate::steps::kubernetes::state::outputs::Outputs;
use crate::steps::kubernetes::state::{StateParts, StepState};
use crate::system::cluster::GatewayRules;
use crate::system::progress::{Fallible, Fault};

/// Upgrades or rolls back one Helm release.
pub struct RevisionMaker<'a> {
    step: &'a StepContext<'a>,
    journal: &'a mut Journal,
    inventory: &'a mut Inventory,
    outputs: &'a mut Outputs,
    release: &'a HelmRelease,
    /// The release of belay's that the new revision will stand for.
    holds: ReleaseId,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Upgrade,
    Rollback,
}

impl<'a> RevisionMaker<'a> {
    pub fn new(
        step: &'a StepContext<'a>,
        state: &'a mut StepState,
        release: &'a HelmRelease,
        holds: ReleaseId,
    ) -> Self {
        let StateParts { journal, inventory, outputs, .. } = state.parts();
        Self { step, journal, inventory, outputs, release, holds }
    }

    /// `chart` has the arguments that name the chart and its values, and `changes` what that renders.
    pub fn upgrade(&mut self, chart: Vec<OsString>, changes: &[Change]) -> Fallible<()> {
        let mut helm = self.upgrade_command(chart, changes)?;
        // Any other step installs objects that have been rendered and checked already.
        let is_own_chart = self.step.operation() == Operation::HelmDeploy;
        let confined = if is_own_chart { self.step.inputs().confined_chart(&self.release.namespace)? } else { None };
        let objects: Vec<Object> = changes.iter().map(|change| change.anew().clone()).collect();

        let guard = Guard::begin(self.step, self.journal, self.inventory, self.release, &objects)?;
        let rules = GatewayRules { confined, ..guard.rules().clone() };
        let made = self.make(Direction::Upgrade, &mut helm, &rules);
        guard.finish(self.inventory, made)
    }

    /// `objects` are those that the revision has.
    pub fn roll_back(&mut self, revision: u64, objects: &[Object]) -> Fallible<()> {
        let guard = Guard::begin(self.step, self.journal, self.inventory, self.release, objects)?;
        let made = self.roll_back_unguarded(revision, guard.rules());
        guard.finish(self.inventory, made)
    }

    /// Lets Helm delete what the revision does not have.
    pub fn roll_back_unguarded(&mut self, revision: u64, rules: &GatewayRules) -> Fallible<()> {
        let inputs = self.step.inputs();
        let mut helm = cli::command(self.step, "rollback", self.release)?;
        helm.arg(revision.to_string()).args(inputs.helm_version()?.forcing_flags());
        helm.args(inputs.arguments("flags")?);
        self.make(Direction::Rollback, &mut helm, rules)
    }

    fn upgrade_command(&self, chart: Vec<OsString>, changes: &[Change]) -> Fallible<Command> {
        let inputs = self.step.inputs();
        let mut helm = cli::command(self.step, "upgrade --install", self.release)?;
        helm.args(chart).args(inputs.helm_version()?.forcing_flags());
        helm.arg(history::labels_flag(self.inventory.owner(), self.holds));
        if changes.iter().filter_map(Change::live).any(|live| self.must_take_ownership(live)) {
            helm.arg("--take-ownership");
        }
        let flags = if self.step.operation() == Operation::Restore { Vec::new() } else { inputs.upgrade_flags()? };
        // Given no values at all, Helm would use the last revision's again.
        if !flags.iter().any(|flag| flag.contains("reuse-values")) {
            helm.arg("--reset-values");
        }
        helm.args(flags);
        Ok(helm)
    }

    /// Objects that belay or kubectl applied, or that another of the target's releases has, become this release's.
    fn must_take_ownership(&self, live: &Value) -> bool {
        match HelmRelease::owning(live) {
            Some(other) => other != *self.release && self.inventory.chart(&other).is_some(),
            None => true,
        }
    }

    /// Runs `helm` until the history shows that it has made one revision.
    fn make(&mut self, direction: Direction, helm: &mut Command, rules: &GatewayRules) -> Fallible<()> {
        let deadline = Deadline { start: Instant::now(), limit: self.step.apply_timeout()? };
        let number = loop {
            let revisions = history::claim(self.step, self.inventory, self.release)?;
            if let Some(latest) = revisions.last()
                && latest.is_deployed()
                && Some(latest.number) == self.journal.recall(&self.journal_key())
            {
                break latest.number;
            }
            self.try_once(direction, helm, rules, revisions, &deadline)?;
        };
        self.step.say(&format!("the Helm release `{}` is at revision {number}", self.release.name));
        self.inventory.chart_mut(self.release).revisions.insert(self.holds, number);
        self.outputs.publish("revision", number);
        self.outputs.publish("previousRevision", number - 1);
        self.inventory.save(self.step)
    }

    /// Succeeds if the revision has been made, or is worth another try.
    fn try_once(
        &mut self,
        direction: Direction,
        helm: &mut Command,
        rules: &GatewayRules,
        mut revisions: Vec<HelmRevision>,
        deadline: &Deadline,
    ) -> Fallible<()> {
        self.journal.begin_changes()?;
        let mut cleared_afterwards = None;
        if let Some(interrupted) = revisions.pop_if(|latest| latest.is_pending()) {
            // A rollback deletes what the last revision added, so it must still see an interrupted upgrade.
            if direction == Direction::Rollback && interrupted.status != "pending-rollback" {
                cleared_afterwards = Some(interrupted);
            } else {
                self.clear_pending(&interrupted)?;
            }
        }
        let number = cleared_afterwards.as_ref().or(revisions.last()).map_or(1, |latest| latest.number + 1);
        self.note_attempt(number, &revisions)?;

        let mut was_cut_off = false;
        match cli::run(self.step, helm, self.release, rules) {
            Ok(_) => {
                if let Some(interrupted) = &cleared_afterwards {
                    self.clear_pending(interrupted)?;
                }
            }
            Err(Fault::Program(said)) if is_cluster_outage(&said) && !deadline.has_passed() => {
                self.step.say(&said);
                self.step.api().observer.pause(Duration::from_secs(2))?;
                was_cut_off = true;
            }
            Err(Fault::Program(said)) => {
                let hook_failure = hook_failure::describe_helms(self.step.api(), &self.release.namespace, &said);
                return Err(blame_failed_hook(said, hook_failure.unwrap_or_default()));
            }
            Err(fault) => return Err(fault),
        }

        // Helm only warns when it cannot record how it ended, so the history must say.
        let latest = history::list(self.step.api(), self.release)?.pop();
        let is_made = latest.as_ref().is_some_and(|latest| latest.number == number && latest.is_deployed());
        let was_interrupted = was_cut_off || latest.is_some_and(|latest| latest.is_pending());
        if is_made || (was_interrupted && !deadline.has_passed()) {
            return Ok(());
        }
        let name = &self.release.name;
        Err(format!("helm ended without deploying revision {number} of `{name}`; check `flags` and `env_vars`").into())
    }

    /// Writes down the revision that helm is about to make.
    fn note_attempt(&mut self, number: u64, revisions: &[HelmRevision]) -> Fallible<()> {
        let chart = self.inventory.chart_mut(self.release);
        // A release that came with `--adopt` stands for the revision that belay has found.
        if let Some(live) = &self.step.launch().live
            && live.run == 0
            && let Some(latest) = revisions.last()
            && latest.is_deployed()
        {
            chart.revisions.entry(live.id).or_insert(latest.number);
        }
        chart.revisions.retain(|_, known| revisions.iter().any(|revision| revision.number == *known));
        chart.attempted = number;
        self.inventory.save(self.step)?;
        self.journal.note(&self.journal_key(), &number)
    }

    fn journal_key(&self) -> String {
        // One attempt may give a release back in one cluster, and then restore its namesake in another.
        let which = if self.holds == NO_RELEASE { "returned revision" } else { "revision" };
        format!("{which} of {}", self.release.name)
    }

    fn clear_pending(&self, revision: &HelmRevision) -> Fallible<()> {
        let HelmRevision { number, status, .. } = revision;
        self.step.say(&format!("clearing revision {number} of `{}`, which was left {status}", self.release.name));
        revision.forget(self.step.api(), self.release)
    }
}

/// Helm says only that a hook has failed, and not why. A hook's log is not helm's complaint, so it must not be read as
/// one.
fn blame_failed_hook(complaint: String, hook_failure: Option<String>) -> Fault {
    match hook_failure {
        Some(cause) => Fault::Other(format!("{cause}; {complaint}")),
        None => Fault::Program(complaint),
    }
}

/// How long helm is tried again after an outage.
struct Deadline {
    start: Instant,
    limit: Duration,
}

impl Deadline {
    fn has_passed(&self) -> bool {
        self.start.elapsed() > self.limit
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::steps::kubernetes::render::lacks_kept_object;

    #[test]
    fn a_hooks_log_is_not_taken_for_a_kept_object() {
        let kept_object = r#"no ConfigMap with the name "settings" found"#;
        assert!(lacks_kept_object(&blame_failed_hook(kept_object.to_owned(), None)));

        let cause = r#"the hook Job/migrate exited with status 1: no table with the name "orders" found"#;
        let fault = blame_failed_hook("job failed: BackoffLimitExceeded".to_owned(), Some(cause.to_owned()));
        assert!(!lacks_kept_object(&fault));
        assert_eq!(fault.to_string(), format!("{cause}; job failed: BackoffLimitExceeded"));
    }
}
