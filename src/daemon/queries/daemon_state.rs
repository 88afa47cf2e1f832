//! Everything that the daemon knows: the engine's state, the tips of the watched refs, and the store.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::changes::ChangeFinder;
use super::known_targets::KnownTargets;
use super::revision_cache::RevisionCache;
use super::revisions::Revisions;
use super::rollback::RollbackPlanner;
use super::survey::Survey;
use super::{TargetSelector, Visible};
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::{Commit, RefName};
use crate::base::time::Time;
use crate::daemon::drift::Finding;
use crate::daemon::git::{PinnedRefs, WatchedRefs};
use crate::daemon::store::{RefRecord, Store, StoreError, recorded_settings};
use crate::daemon::writer::{DOUBTS_CHOSEN_TARGETS, DUE_LOOKS, MAY_BE_BEHIND};
use crate::engine::trigger::{Context, KnownSecrets, SuppliedSecrets};
use crate::engine::{Ledger, Run, RunId, State, look_at_all_deployed, look_at_deployed};
use crate::model::catalog::TargetId;
use crate::model::entities::{Kind, unscoped};
use crate::model::plan::{DeploymentSpec, HealthChecksByRef, ObserveScripts, OtherRefs, Revision};
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::secrets::{SecretStore, is_valid_id};

/// What the daemon knows at one moment. Only the writer changes it; queries borrow the parts that they read.
pub struct DaemonState {
    pub store: Store,
    pub state: State,
    pub refs: BTreeMap<RefName, RefRecord>,
    /// The active refs, read and planned.
    pub tips: BTreeMap<RefName, Arc<Revision>>,
    /// Other commits that have been read lately.
    pub revision_cache: RevisionCache,
    pub now: Time,
    /// `None` until a watched ref has been seen.
    pub source: Option<SourceRecord>,
    /// What is wrong with the repository as a whole, or with the state folder.
    pub problems: Vec<Diagnostic>,
    /// The result of each target's last drift check. It is not stored, so it is empty after a start.
    pub drift: BTreeMap<TargetId, Finding>,
    /// `None` for a state that is only being read, with no daemon running on it.
    pub secret_store: Option<SecretStore>,
}

/// What was being watched when refs were last seen.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceRecord {
    /// The repository's path or URL, without any password.
    pub location: String,
    pub refs: WatchedRefs,
    pub first_branch: String,
    pub settled: PinnedRefs,
}

impl SourceRecord {
    /// The key of its setting in the store.
    pub const KEY: &str = recorded_settings::SOURCE;
}

/// Loading from the store.
impl DaemonState {
    pub fn load(store: Store) -> Result<Self, StoreError> {
        let mut loaded = Self {
            store,
            state: State::new(BTreeMap::new(), Ledger::default(), 1),
            refs: BTreeMap::new(),
            tips: BTreeMap::new(),
            revision_cache: RevisionCache::default(),
            now: Time::now(),
            source: None,
            problems: Vec::new(),
            drift: BTreeMap::new(),
            secret_store: None,
        };
        loaded.reload()?;
        Ok(loaded)
    }

    /// Reads the store again, and so forgets whatever has not been committed.
    pub fn reload(&mut self) -> Result<(), StoreError> {
        self.source = self.store.settings().get(SourceRecord::KEY)?;
        self.refs = self.store.refs().all()?;
        self.load_tips()?;
        self.state = self.load_engine_state()?;
        self.load_gate_rules();
        self.state.ledger.doubts_chosen_targets = self.store.settings().get(DOUBTS_CHOSEN_TARGETS)? == Some(true);
        if self.store.settings().get(MAY_BE_BEHIND)? == Some(true) {
            look_at_all_deployed(&mut self.state.ledger);
        } else {
            look_at_deployed(&mut self.state.ledger, self.store.settings().get(DUE_LOOKS)?.unwrap_or_default());
        }
        // These two are not stored, and are found again in the history of releases.
        for (target, equivalents) in self.rollbacks().equivalents_of_shared_targets()? {
            self.state.ledger.targets.set_equivalents(target, equivalents);
        }
        for (target, bars) in self.rollbacks().bars_for_old_holds()? {
            self.state.ledger.add_bars(&target, bars);
        }
        Ok(())
    }

    /// Reads and plans the commit of each active ref, unless that tip is in memory already.
    fn load_tips(&mut self) -> Result<(), StoreError> {
        let mut old_tips = std::mem::take(&mut self.tips);
        for (name, record) in &self.refs {
            let Some(commit) = &record.active else { continue };
            let tip = match old_tips.remove(name) {
                Some(tip) if *tip.commit == *commit => tip,
                _ => Arc::new(self.revisions().read_from_store(commit, name, &record.remembered)?),
            };
            self.tips.insert(name.clone(), tip);
        }
        Ok(())
    }

    /// Loads the engine's state, in which a live release shares its spec with a tip that plans the same.
    ///
    /// That is so for most releases, and thousands of second copies would double the memory.
    fn load_engine_state(&self) -> Result<State, StoreError> {
        let mut planned_specs = HashMap::new();
        for job in self.revisions().planned_jobs() {
            if let Ok(content) = &job.content {
                planned_specs.insert(content.spec.subject, &content.spec);
            }
        }
        self.store.engine_state().load(|stored| match planned_specs.get(&stored.subject) {
            Some(planned) if are_stored_alike(planned, &stored) => Arc::clone(planned),
            _ => stored,
        })
    }

    /// Gives the engine what it takes from the tips: the first branch's gate rules, and each ref's approvals, health
    /// checks, `observe` scripts and encrypted secrets.
    pub fn load_gate_rules(&mut self) {
        let first_tip = self.first_tip().map(|(_, tip)| Arc::clone(tip));
        let observe_scripts = ObserveScripts::read(self.first_tip().map(|(name, _)| name), &self.tips);
        self.state.note_new_rules();
        let ledger = &mut self.state.ledger;
        ledger.observe_scripts = observe_scripts;
        if let Some(tip) = &first_tip {
            ledger.gate_rules = tip.gate_rules.clone();
            ledger.other_refs = OtherRefs::new(Arc::clone(tip), self.tips.values().cloned().collect());
        }
        let tips = self.tips.iter().map(|(name, tip)| (name, &**tip));
        ledger.health_checks = HealthChecksByRef::read(first_tip.as_deref(), tips);

        let secrets_at = |tip: &Revision| {
            let ids = tip.catalog.of_kind(Kind::Secret).map(|(key, _)| &key.id);
            ids.filter_map(|id| Some((id.clone(), tip.catalog.ciphertext(id)?))).collect()
        };
        ledger.secrets = self.tips.iter().map(|(name, tip)| (name.clone(), secrets_at(tip))).collect();
    }
}

/// Looking things up.
impl DaemonState {
    /// Returns the first watched branch and its tip, which gates and triggers are read from.
    pub fn first_tip(&self) -> Option<(&RefName, &Arc<Revision>)> {
        let first_branch = RefName::Branch(self.source.as_ref()?.first_branch.clone());
        self.tips.get_key_value(&first_branch)
    }

    /// Returns a commit, read and planned.
    pub fn revision(&self, commit: &Commit, git_ref: &RefName) -> Result<Arc<Revision>, StoreError> {
        self.revisions().get(commit, git_ref)
    }

    /// Returns a run, whether or not it has ended.
    pub fn run(&self, id: RunId) -> Result<Run, Rejection> {
        if let Some(run) = self.state.runs.get(&id).or_else(|| self.state.ledger.just_ended(id)) {
            return Ok(run.clone());
        }
        match self.store.runs().get(id)? {
            Some(run) => Ok(run),
            None if id > 0 && self.state.lost_runs.contains(id) => Err(RejectionCode::NotFound.because(
                format!("run {id} had ended before the state was rebuilt, and the record keeps no such run"),
                "`git log` of the record's branch has what came of it; `belay status` shows what is live",
            )),
            None => Err(RejectionCode::NotFound.because(format!("there is no run {id}"), "`belay runs` lists them")),
        }
    }

    /// Lists every target that a pipeline names, that a run has yet to finish, or that has a state.
    pub fn known_targets(&self) -> BTreeSet<&TargetId> {
        self.targets().all()
    }

    /// Finds the targets that a person means, among the known ones and `others`.
    pub fn find_targets(&self, wanted: &TargetSelector, others: &[TargetId]) -> Result<Vec<TargetId>, Rejection> {
        self.targets().find(wanted, others)
    }

    /// Returns what triggers are decided against: the tip of the first branch, now.
    pub fn context(&self) -> Option<Context<'_>> {
        let (git_ref, tip) = self.first_tip()?;
        Some(Context { state: &self.state, history: self, secrets: &self.secret_store, git_ref, tip, now: self.now })
    }

    /// Returns the ids that a run of `pipeline` at `revision` may give to its inputs of the type `secret`.
    pub fn known_secrets<'a>(&'a self, revision: &'a Revision, pipeline: &'a str) -> KnownSecrets<'a> {
        KnownSecrets { supplied: &self.secret_store, revision, pipeline }
    }
}

impl SuppliedSecrets for Option<SecretStore> {
    fn is_supplied(&self, id: &str) -> bool {
        let id = unscoped(id);
        is_valid_id(id) && self.as_ref().is_some_and(|secret_store| secret_store.is_supplied(id))
    }
}

/// The queries, each with the parts that it reads.
impl DaemonState {
    pub fn changes(&self) -> ChangeFinder<'_> {
        ChangeFinder::new(&self.store, self.revisions(), &self.state.ledger)
    }

    pub fn rollbacks(&self) -> RollbackPlanner<'_> {
        RollbackPlanner::new(self.store.releases(), self.revisions(), &self.state.ledger, self.changes())
    }

    pub fn survey(&self) -> Survey<'_> {
        Survey::new(self.revisions(), &self.state, &self.drift, self.now)
    }

    pub fn seen_by<'a>(&'a self, who: &'a Principal) -> Visible<'a> {
        Visible { daemon: self, who }
    }

    pub(super) fn revisions(&self) -> Revisions<'_> {
        Revisions::new(&self.store, &self.tips, self.first_tip(), &self.revision_cache)
    }

    pub(super) fn targets(&self) -> KnownTargets<'_> {
        KnownTargets::new(self.revisions(), &self.state)
    }
}

/// Tells whether two specs would be stored as the same JSON, so that either can stand for the other.
fn are_stored_alike(one: &DeploymentSpec, other: &DeploymentSpec) -> bool {
    match (serde_json::to_string(one), serde_json::to_string(other)) {
        (Ok(one), Ok(other)) => one == other,
        _ => false,
    }
}
