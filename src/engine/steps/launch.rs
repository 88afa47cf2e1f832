//! The contract with runners: what an attempt is given, and what it reports.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::expr::{Datum, Scope};
use crate::base::time::Time;
use crate::engine::steps::outages;
use crate::engine::{
    AttemptId, Bar, FailureMessage, Job, JobId, LateHealth, Ledger, Origin, Release, ReleaseId, Role, RunId, Stall,
    StepRef, TargetState, Trigger, Undone,
};
use crate::model::analysis::Finding;
use crate::model::catalog::TargetId;
use crate::model::entities::{FailureKind, Stage, Step};
use crate::model::manifest::health::HealthChecks;
use crate::model::plan::{DeploymentSpec, InputValues, Outputs, RunFacts};

/// All that a runner needs for one attempt.
#[derive(Clone, Debug)]
pub struct Launch {
    pub attempt: AttemptId,
    pub role: Role,
    /// What the step's expressions read.
    pub context: StageContext,
    /// The job's target, if the spec is from before a rename and so has another.
    pub renamed_to: Option<TargetId>,
    pub stage: Arc<Stage>,
    pub step: Step,
    /// `None` if the step is part of no release, and its target has no live one.
    pub release: Option<LaunchRelease>,
    /// The [`Release::folder_stamp`] of that release.
    pub folder_stamp: Option<Time>,
    /// For a step of a rollback, the release to go back to.
    pub previous: Option<Arc<Release>>,
    /// The target's last good release.
    pub live: Option<Arc<Release>>,
    /// Whether a person has agreed to what [`Report::Unconfirmed`] asked.
    pub is_confirmed: bool,
    /// Whether the run puts the live release back after drift.
    pub is_healing: bool,
    /// Whether a restore puts back the secrets' old values too, because they are all that it has to undo.
    pub restores_secrets: bool,
    /// For a restore, what is not to be deployed again.
    pub undone: Option<Undone>,
    /// The target's bars on versions, for its summary.
    pub bars: Vec<Bar>,
    /// Whether the step's release is deployed over a rollout that has given way, or was cut off with the state.
    pub follows_unfinished_rollout: bool,
    /// Whether the engine tries it again after an outage, so that it need not wait for its infrastructure itself.
    pub is_retried_after_outage: bool,
    /// The repository's rules for health, as they are when the step starts.
    pub health_checks: HealthChecks,
    /// Where the history that a `verify` step compares with ends.
    pub quiet_until: Option<Time>,
    /// When the engine will stop it.
    pub deadline: Time,
    /// The tags of the delegate that is to run it; none for the daemon.
    pub delegate: Vec<String>,
    /// What the engine was last told of it.
    pub stall: Option<Stall>,
}

/// The release whose folder a step is given.
#[derive(Clone, Copy, Debug, Default)]
pub struct LaunchRelease {
    pub id: ReleaseId,
    /// Whether the step is part of the release. Otherwise the release is the target's live one.
    pub is_own: bool,
}

/// What a stage's expressions are evaluated against. A rollback uses a stored release's.
#[derive(Clone, Debug)]
pub struct StageContext {
    pub run: RunId,
    pub origin: Arc<Origin>,
    pub spec: Arc<DeploymentSpec>,
    pub inputs: InputValues,
    pub outputs: Outputs,
}

/// How an attempt has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    Succeeded(BTreeMap<String, String>),
    /// With whatever outputs it had published by then.
    Failed(FailureMessage, BTreeMap<String, String>),
    /// A declarative step of a first deployment has applied objects that did not become healthy.
    Unhealthy {
        message: FailureMessage,
        outputs: BTreeMap<String, String>,
        late_health: LateHealth,
    },
    /// A declarative step has left off its wait for health, as it was asked to. It says what was not ready.
    GaveWay(String),
    /// It was ended because it was told to stop.
    Stopped,
    /// It could not be started, so it changed nothing.
    Unstarted(String),
    /// A declarative step has failed before it changed anything.
    Refused(String),
    /// A declarative step has changed nothing, and wants a person to agree to this first.
    Unconfirmed(String),
    /// The verdict of a `verify` step, and whether a person is asked if it is inconclusive.
    Verified {
        finding: Finding,
        asks: bool,
    },
    /// It may have started, is certainly not running, and left no result.
    Lost,
    /// A failure of a kind that `on-failure` rules can tell from others.
    Because(FailureKind, Box<Report>),
}

impl Report {
    /// Names the kind of a failure, if that is known.
    pub fn because(self, kind: Option<FailureKind>) -> Self {
        match kind {
            Some(kind) => Self::Because(kind, self.into()),
            None => self,
        }
    }
}

impl StageContext {
    /// Returns the values for a stage in `role`: a stored release's if the role has one, and else the job's own.
    pub(crate) fn of(run: RunId, job: &Job, origin: &Arc<Origin>, role: Role) -> Self {
        if let Some(release) = job.source(role) {
            return Self::of_release(release);
        }
        Self {
            run,
            origin: origin.clone(),
            spec: job.work.spec.clone(),
            inputs: job.inputs.clone(),
            outputs: job.outputs.clone(),
        }
    }

    pub fn of_release(release: &Release) -> Self {
        let Release { run, origin, spec, inputs, outputs, .. } = release.clone();
        Self { run, origin, spec, inputs, outputs }
    }

    pub fn facts(&self) -> RunFacts<'_> {
        self.origin.facts(self.run, &self.inputs)
    }
}

impl Launch {
    /// Returns the target that the step works for.
    pub fn target(&self) -> Option<TargetId> {
        self.renamed_to.clone().or_else(|| self.context.spec.target())
    }

    /// Lists the step's own release, the one to go back to, and the live one.
    pub fn nearby_releases(&self) -> BTreeSet<ReleaseId> {
        let others = self.previous.iter().chain(&self.live).map(|release| release.id);
        others.chain(self.release.map(|release| release.id)).collect()
    }

    /// Returns what its step's expressions read, but for secrets.
    pub fn scope(&self) -> Scope {
        let context = &self.context;
        let previous = self.previous.as_ref().map(|release| Datum::map(release.as_previous()));
        context.spec.step_scope(&self.stage, &self.step, Some(context.facts()), &context.outputs, previous)
    }

    /// Describes the attempt at `at`. Its record must have its deadline and delegate already.
    ///
    /// The state holds all of it, so the same call describes the attempt again after a restart.
    pub(crate) fn of(id: JobId, job: &Job, at: StepRef, origin: &Arc<Origin>, ledger: &Ledger) -> Self {
        let role = job.role(at);
        let record = job.record(at);
        let live = ledger.live_release_for(job).cloned();
        // A stage that follows a failure is no part of the job's release.
        let part_of = if role == Role::Finally { None } else { job.source(role).or(job.release.as_ref()) };
        let release = match part_of {
            Some(own) => Some(LaunchRelease { id: own.id, is_own: true }),
            None => live.as_ref().map(|live| LaunchRelease { id: live.id, is_own: false }),
        };
        let is_going_back = matches!(role, Role::Rollback | Role::Restore);
        let context = StageContext::of(id.run, job, origin, role);
        let target_state = job.work.target.as_ref().and_then(|target| ledger.targets.get(target));
        let is_renamed = job.work.target != context.spec.target();
        Self {
            attempt: AttemptId::new(id, at),
            role,
            context,
            renamed_to: if is_renamed { job.work.target.clone() } else { None },
            stage: job.stage_definition(at.stage).clone(),
            step: job.framed(at),
            release,
            folder_stamp: part_of.or(live.as_ref()).and_then(|release| release.folder_stamp),
            // The source of a replay is the release that the target goes back to.
            previous: if is_going_back { job.source(Role::Replay).cloned() } else { None },
            quiet_until: job.release.as_ref().or(live.as_ref()).map(|release| release.quiet_until),
            live,
            deadline: record.deadline.unwrap_or_default(),
            delegate: record.delegate.clone(),
            stall: record.stall.clone(),
            health_checks: ledger.health_checks.get(&origin.git_ref),
            is_confirmed: job.is_confirmed,
            follows_unfinished_rollout: job.release.as_ref().is_some_and(|own| own.taken_over.is_some()),
            is_retried_after_outage: outages::is_waited_out(job, at),
            is_healing: origin.trigger == Trigger::Heal,
            restores_secrets: job.undo.as_ref().is_some_and(|undo| undo.restores_secrets),
            undone: if role == Role::Restore { Undone::by(job, origin, ledger) } else { None },
            bars: target_state.map(TargetState::bars_on_versions).unwrap_or_default(),
        }
    }
}
