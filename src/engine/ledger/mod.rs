//! What outlives runs: releases, the state of each target, and how far each pipeline has got.

pub(super) mod renames;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::expr::Value;
use crate::base::expr::text_of;
use crate::base::snapshot::ObjectId;
use crate::base::snapshot::{Commit, RefName};
use crate::base::time::Time;
use crate::engine::ManualFreeze;
use crate::engine::Verified;
use crate::engine::releases::contents::each_artifact;
use crate::engine::scheduler::replacement::TakenOver;
use crate::engine::{Bar, Changes, Equivalents, GateBetween, JobId, LateHealth, Origin, Pins, RunId, Succession};
use crate::model::catalog::TargetId;
use crate::model::plan::Plan;
use crate::model::plan::{DeploymentSpec, Fingerprint, HealthChecksByRef, Outputs, Values};
use crate::model::plan::{GateRules, Promoted, Revision};
use schemars::JsonSchema;

pub type ReleaseId = u64;

/// The record of one deployment, with everything needed to run it again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release {
    pub id: ReleaseId,
    pub target: TargetId,
    /// Zero for an adopted release, which no run made.
    pub run: RunId,
    pub origin: Arc<Origin>,
    pub fingerprint: Fingerprint,
    #[serde(rename = "recipe")]
    pub spec: Arc<DeploymentSpec>,
    pub inputs: Values,
    pub pins: Pins,
    pub outputs: Outputs,
    /// As expressions saw them.
    pub artifacts: Value,
    pub variables: Value,
    /// The spec's stages that started a step.
    pub stages_run: Vec<usize>,
    pub status: ReleaseStatus,
    /// Whether it ever succeeded, so that it can be restored by hand even after a rollback.
    pub succeeded: bool,
    pub started: Time,
    pub ended: Option<Time>,
    /// When its changes left the target again. One that is rolled back by hand has none until the rollback has worked.
    pub undone: Option<Time>,
    /// The source's releases, if it is a promotion.
    pub promoted_from: Vec<ReleaseId>,
    /// The gates right after it, such as end-to-end tests, that it has not passed.
    pub failed_gates: BTreeSet<String>,
    pub verifications: Vec<Verified>,
    /// Until when the release before it had the target to itself, and so gives a baseline.
    pub quiet_until: Time,
    /// When the change that it carries was made; `None` if it repeats what was live.
    pub changed_at: Option<Time>,
    /// Describes the release that was live before it.
    pub replaces: Option<String>,
    /// That release's id, which release 0.1 did not store.
    #[serde(default)]
    pub replaces_id: Option<ReleaseId>,
    /// For the first release after its pipeline was renamed, the old name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_pipeline: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gates_between: Vec<GateBetween>,
    /// Set if it was deployed over a rollout that had given way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_over: Option<TakenOver>,
    /// Set while it is a first deployment that has failed only on health.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late_health: Option<LateHealth>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ReleaseStatus {
    Deploying,
    Succeeded,
    Failed,
    RolledBack,
    /// Newer work took its place before it had succeeded or failed.
    Superseded,
}

impl Release {
    /// Names it for people: by its artifact's tag where it has one.
    pub fn version(&self) -> Option<&str> {
        let primary = &self.artifacts["primary"];
        ["tag", "digest"].into_iter().filter_map(|field| primary[field].as_str()).find(|text| !text.is_empty())
    }

    /// Returns each artifact's version, without its image, which may differ by environment.
    pub fn versions(&self) -> BTreeMap<String, Promoted> {
        let version = |(id, artifact): (&String, &Value)| {
            (id.clone(), Promoted { tag: text_of(&artifact["tag"]), digest: text_of(&artifact["digest"]) })
        };
        each_artifact(&self.spec, &self.artifacts).map(version).collect()
    }

    /// Returns all the versions that a promotion of it carries.
    pub fn versions_with_pins(&self) -> BTreeMap<String, Promoted> {
        let mut versions = self.versions();
        versions.extend(self.spec.promoted_pins(&self.outputs));
        versions
    }

    /// Tells whether two releases deployed the very same.
    pub fn repeats(&self, other: &Self) -> bool {
        (self.spec.subject, &self.inputs) == (other.spec.subject, &other.inputs)
            && self.versions_with_pins() == other.versions_with_pins()
    }

    /// Returns its target's name at the time. [`Self::target`] follows renames.
    pub fn deployed_as(&self) -> TargetId {
        self.spec.target().unwrap_or_else(|| self.target.clone())
    }

    /// Tells whether its pipeline asks for the same at `revision`.
    pub fn is_meant_by(&self, revision: &Revision) -> bool {
        let plan = revision.plans.get(&self.origin.pipeline).and_then(|plan| plan.as_ref().ok());
        plan.and_then(|plan| plan.job_for(&self.target)?.content.as_ref().ok())
            .is_some_and(|content| content.spec.subject == self.spec.subject)
    }

    pub fn describe(&self) -> String {
        let commit = crate::base::snapshot::short(&self.origin.commit.id);
        format!("release {} ({})", self.id, self.version().unwrap_or(commit))
    }
}

#[derive(Clone, Debug, Default)]
pub struct TargetState {
    /// The last successful release that nobody rolled back.
    pub good: Option<Arc<Release>>,
    /// A release whose changes are on the target in place of the good one's: it is being
    /// deployed, is being undone, or failed and was left.
    pub unconfirmed_release: Option<Arc<Release>>,
    pub paused: Option<Pause>,
    /// Why a person has to look at it.
    pub attention: Option<String>,
    /// From when to when releases that have been undone were last on it.
    pub disturbed: Option<(Time, Time)>,
    /// What has been rolled back by hand, oldest first.
    pub bars: Vec<Bar>,
    /// Empty unless several pipelines have run since the last change. It is not stored, but found again in the history.
    pub equivalents: Equivalents,
}

impl TargetState {
    /// Returns the release that has failed or is being taken back, and that may still be running.
    pub fn unconfirmed(&self) -> Option<&Arc<Release>> {
        self.unconfirmed_release
            .as_ref()
            .filter(|unconfirmed_release| unconfirmed_release.status != ReleaseStatus::Deploying)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pause {
    pub by: String,
    pub reason: Option<String>,
    pub at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MarkKey {
    pub pipeline: String,
    pub git_ref: RefName,
    /// `None` for a pipeline without targets.
    pub target: Option<TargetId>,
}

/// The fingerprint that a pipeline last carried to an end, for one ref and target.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub fingerprint: Fingerprint,
    pub commit: Commit,
    /// `None` if the fingerprint was only recorded, which proves nothing. Zero if it was adopted.
    pub run: Option<RunId>,
    /// The run whose work this was at first, so that older work never displaces newer.
    pub age: RunId,
    pub proof: Proof,
    pub hold: Option<Hold>,
    /// Whether its target or pipeline had another name in that run.
    #[serde(default)]
    pub is_inherited: bool,
}

/// What a job that has ended leaves for the jobs after it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Proof {
    pub release: Option<ReleaseId>,
    pub outputs: Outputs,
    pub pins: Pins,
    /// The versions from inputs that have failed at this fingerprint, and not succeeded since.
    pub failed: Vec<Values>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hold {
    Failed,
    Cancelled,
    /// By hand, after it had succeeded.
    RolledBack,
    /// It turned out to be what had been rolled back by hand.
    Barred,
    /// By another pipeline or ref.
    Superseded,
    /// A gate before it failed. The hold lasts while the pipeline's gates mean the same.
    Gate(Fingerprint),
    /// Another target, or a gate, failed and took it along. The hold lasts while those mean the same.
    Halted(Fingerprint, Option<Box<(TargetId, Fingerprint)>>),
    /// Its approval was refused, or did not come in time.
    Rejected,
    /// The hold lasts while the policies stay the same.
    Policy(ObjectId),
}

impl Hold {
    pub fn is_lifted(&self, plan: &Plan, ledger: &Ledger) -> bool {
        match self {
            Self::Gate(then) => *then != plan.gates,
            Self::Halted(gates, culprit) => {
                let has_changed = |(target, then): &(TargetId, Fingerprint)| {
                    plan.job_for(target)
                        .is_none_or(|job| job.content.as_ref().is_ok_and(|now| now.fingerprint != *then))
                };
                *gates != plan.gates || culprit.as_deref().is_some_and(has_changed)
            }
            Self::Policy(then) => *then != ledger.gate_rules.policies.digest,
            _ => false,
        }
    }

    pub fn explain(&self, run: RunId) -> String {
        match self {
            Self::Failed => format!("it failed in run {run}"),
            Self::Cancelled => format!("it was cancelled in run {run}"),
            Self::RolledBack => format!("its release from run {run} was rolled back by hand"),
            Self::Barred => format!("run {run} was to deploy what had been rolled back by hand"),
            Self::Superseded => format!("other work superseded it in run {run}"),
            Self::Gate(_) => format!("a stage before it failed in run {run}"),
            Self::Halted(_, None) => format!("another stage failed in run {run}"),
            Self::Halted(_, Some(culprit)) => format!("{} failed in run {run}", culprit.0),
            Self::Rejected => format!("it was not approved in run {run}"),
            Self::Policy(_) => format!("a policy denied it in run {run}"),
        }
    }
}

impl Mark {
    pub fn recorded(fingerprint: Fingerprint, commit: &Commit) -> Self {
        let commit = Commit::without_history(&commit.id, commit.tree);
        Self { fingerprint, commit, run: None, age: 0, proof: Proof::default(), hold: None, is_inherited: false }
    }

    pub fn proves(&self, fingerprint: Fingerprint) -> bool {
        self.fingerprint == fingerprint && self.run.is_some() && self.hold.is_none()
    }
}

#[derive(Debug, Default)]
pub struct Ledger {
    pub targets: BTreeMap<TargetId, TargetState>,
    pub marks: BTreeMap<MarkKey, Mark>,
    pub last_release: ReleaseId,
    pub manual_freezes: Vec<ManualFreeze>,
    /// The renames that wait for a run to finish with the old target.
    pub successions: Vec<Succession>,
    /// The targets on which a rollout has given way, and nothing has been deployed over it yet.
    pub awaiting_successor: BTreeSet<TargetId>,
    /// Not stored: it is read from the tip, and must be set before any other event.
    pub gate_rules: Arc<GateRules>,
    /// Not stored either: the ciphertext of each secret at the tip of each ref.
    pub secrets: BTreeMap<RefName, BTreeMap<String, String>>,
    /// Not stored either: the `health_check` rules at the tips.
    pub health_checks: HealthChecksByRef,
    pub(in crate::engine) locks: HashMap<TargetId, JobId>,
    /// For such targets, and for those that are locked, the newest deployment that has passed its gates.
    pub(in crate::engine) ready: BTreeMap<TargetId, JobId>,
    pub(in crate::engine) running: usize,
    pub(in crate::engine) capacity: usize,
    pub(in crate::engine) changes: Changes,
}

impl Ledger {
    pub fn new(
        targets: BTreeMap<TargetId, TargetState>,
        marks: BTreeMap<MarkKey, Mark>,
        last_release: ReleaseId,
    ) -> Self {
        Self { targets, marks, last_release, ..Self::default() }
    }

    pub fn good(&self, target: &TargetId) -> Option<&Arc<Release>> {
        self.targets.get(target)?.good.as_ref()
    }

    pub fn paused(&self, target: &TargetId) -> Option<&Pause> {
        self.targets.get(target)?.paused.as_ref()
    }

    pub fn lock_holder(&self, target: &TargetId) -> Option<JobId> {
        self.locks.get(target).copied()
    }

    /// How many scripts have been started and have not reported.
    pub fn running(&self) -> usize {
        self.running
    }

    pub(in crate::engine) fn target_mut(&mut self, target: &TargetId) -> &mut TargetState {
        self.changes.targets.insert(target.clone());
        self.targets.entry(target.clone()).or_default()
    }

    /// Stores a release's new form, here and wherever its target refers to it.
    pub(in crate::engine) fn save(&mut self, release: Release) -> Arc<Release> {
        let release = Arc::new(release);
        let state = self.target_mut(&release.target);
        for slot in
            [&mut state.good, &mut state.unconfirmed_release].into_iter().flatten().filter(|old| old.id == release.id)
        {
            slot.clone_from(&release);
        }
        self.changes.releases.insert(release.id, release.clone());
        release
    }

    /// Makes a release that has just succeeded the one that is live.
    pub(in crate::engine) fn make_good(&mut self, release: Arc<Release>) {
        self.changes.sealed.insert(release.id);
        let state = self.target_mut(&release.target);
        state.lift_bars_for(&release);
        state.set_good(release);
        state.unconfirmed_release = None;
        state.attention = None;
        state.disturbed = None;
    }

    pub(in crate::engine) fn set_mark(&mut self, key: MarkKey, mark: Mark) {
        if self.marks.get(&key).is_none_or(|old| old.age <= mark.age || old.fingerprint == mark.fingerprint) {
            let age = self.marks.get(&key).map_or(0, |old| old.age).max(mark.age);
            self.changes.marks.insert(key.clone());
            self.marks.insert(key, Mark { age, ..mark });
        }
    }

    /// Holds, or lets go, the fingerprints that `release` was the proof of.
    pub(in crate::engine) fn set_hold(&mut self, release: ReleaseId, hold: Option<&Hold>) {
        for (key, mark) in self.marks.iter_mut().filter(|(_, mark)| mark.proof.release == Some(release)) {
            if mark.hold.as_ref().is_none_or(|hold| *hold == Hold::RolledBack) {
                mark.hold = hold.cloned();
                self.changes.marks.insert(key.clone());
            }
        }
    }

    pub(in crate::engine) fn resume(&mut self, target: &TargetId) {
        let state = self.target_mut(target);
        (state.paused, state.attention) = (None, None);
    }

    pub(in crate::engine) fn forget(&mut self, target: &TargetId) {
        self.targets.remove(target);
        self.awaiting_successor.remove(target);
        self.changes.targets.insert(target.clone());
        let forgotten = self.marks.extract_if(.., |key, _| key.target.as_ref() == Some(target));
        self.changes.marks.extend(forgotten.map(|(key, _)| key));
    }
}
