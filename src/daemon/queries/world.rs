//! Everything that is known: the engine's state, the tips of the watched refs, and the store.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Rejection, RejectionCode, Targets};
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::{Commit, RefName, Tree};
use crate::base::time::Time;
use crate::daemon::git::{Settled, WatchedRefs};
use crate::daemon::store::{RefRecord, Store, StoreError};
use crate::engine::{Run, RunId, State};
use crate::model::catalog::{Catalog, Remembered, TargetId};
use crate::model::entities::Kind;
use crate::model::plan::{DeploymentSpec, HealthChecksByRef, Revision};

pub struct World {
    pub store: Store,
    pub state: State,
    pub refs: BTreeMap<RefName, RefRecord>,
    /// The active refs, read and planned.
    pub tips: BTreeMap<RefName, Arc<Revision>>,
    /// Other commits that have been read lately.
    pub past: RefCell<Vec<(RefName, Arc<Revision>)>>,
    pub now: Time,
    /// `None` until a watched ref has been seen.
    pub source: Option<SourceRecord>,
    /// What is wrong with the repository as a whole, or with the state folder.
    pub problems: Vec<Diagnostic>,
    /// Not stored: it is found anew after a start.
    pub drift: BTreeMap<TargetId, crate::daemon::drift::Finding>,
}

/// What was being watched when refs were last seen.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceRecord {
    /// Without any password.
    pub location: String,
    pub refs: WatchedRefs,
    pub first_branch: String,
    pub settled: Settled,
}

impl SourceRecord {
    pub const KEY: &str = "source";
}

impl World {
    pub fn load(store: Store) -> Result<Self, StoreError> {
        let state = State::new(BTreeMap::new(), Default::default(), 1);
        let mut world = Self {
            store,
            state,
            refs: BTreeMap::new(),
            tips: BTreeMap::new(),
            past: RefCell::default(),
            now: Time::now(),
            source: None,
            problems: Vec::new(),
            drift: BTreeMap::new(),
        };
        world.reload()?;
        Ok(world)
    }

    /// Forgets whatever has not been committed.
    pub fn reload(&mut self) -> Result<(), StoreError> {
        self.source = self.store.setting(SourceRecord::KEY)?;
        self.refs = self.store.refs()?;
        let mut old = std::mem::take(&mut self.tips);
        for (name, record) in &self.refs {
            let Some(commit) = &record.active else { continue };
            let tip = match old.remove(name).filter(|tip| *tip.commit == *commit) {
                Some(tip) => tip,
                None => self.stored_revision(commit, name, &record.remembered)?.into(),
            };
            self.tips.insert(name.clone(), tip);
        }
        // Most live releases were made from what a tip has too, and thousands of second copies would double the memory.
        let jobs = self.tips.values().flat_map(|tip| tip.healthy_plans()).flat_map(|plan| &plan.jobs);
        let planned = HashMap::<_, _>::from_iter(
            jobs.flat_map(|job| &job.content).map(|content| (content.spec.subject, &content.spec)),
        );
        let stored = |spec: &DeploymentSpec| serde_json::to_string(spec).ok();
        self.state = self.store.load(|spec| {
            planned
                .get(&spec.subject)
                .copied()
                .filter(|own| stored(own).is_some_and(|own| Some(own) == stored(&spec)))
                .cloned()
                .unwrap_or(spec)
        })?;
        self.load_gate_rules();
        self.load_equivalents()?;
        self.bar_what_is_held()
    }

    /// Gives the engine the rules at the tip of the first branch, and each tip's secrets.
    pub fn load_gate_rules(&mut self) {
        if let Some((_, tip)) = self.first_tip() {
            self.state.ledger.gate_rules = tip.gate_rules.clone();
        }
        let first_branch = self.first_tip().map(|(_, tip)| &**tip);
        let tips = self.tips.iter().map(|(name, tip)| (name, &**tip));
        self.state.ledger.health_checks = HealthChecksByRef::read(first_branch, tips);
        let secrets_at = |tip: &Revision| {
            let ids = tip.catalog.of_kind(Kind::Secret).map(|(key, _)| &key.id);
            ids.filter_map(|id| Some((id.clone(), tip.catalog.ciphertext(id)?))).collect()
        };
        self.state.ledger.secrets = self.tips.iter().map(|(name, tip)| (name.clone(), secrets_at(tip))).collect();
    }

    /// Reads a commit from belay's own copy.
    pub fn stored_revision(
        &self,
        commit: &Commit,
        git_ref: &RefName,
        remembered: &Remembered,
    ) -> Result<Revision, StoreError> {
        let similar = self.first_tip().map(|(_, tip)| &tip.catalog.tree);
        let catalog = Catalog::load(Tree::load(commit.tree, &self.store, similar)?, &self.store, None, remembered)?;
        Ok(Revision::new(commit.clone(), catalog, Some(git_ref), &self.store))
    }

    pub fn first_tip(&self) -> Option<(&RefName, &Arc<Revision>)> {
        self.tips.get_key_value(&RefName::Branch(self.source.as_ref()?.first_branch.clone()))
    }

    pub fn run(&self, id: RunId) -> Result<Run, Rejection> {
        let run = self.state.runs.get(&id).cloned().map_or_else(|| self.store.run(id), |run| Ok(Some(run)))?;
        run.ok_or_else(|| RejectionCode::NotFound.because(format!("there is no run {id}"), "`belay runs` lists them"))
    }

    /// Lists every target that a pipeline names, that a run has yet to finish, or that has a state.
    pub fn known_targets(&self) -> BTreeSet<&TargetId> {
        let planned = self.tips.values().flat_map(|tip| tip.healthy_plans()).flat_map(|plan| &plan.jobs);
        // A target made of a broken or misspelt name is no target; its diagnostic speaks for it.
        let planned = planned.filter(|job| job.content.is_ok()).flat_map(|job| &job.target);
        let in_runs = self.state.jobs().flat_map(|(_, job)| &job.work.target);
        planned.chain(in_runs).chain(self.state.ledger.targets.keys()).collect()
    }

    /// Finds the targets that a person means, among the known ones and `others`.
    pub fn find_targets(&self, wanted: &Targets, others: &[TargetId]) -> Result<Vec<TargetId>, Rejection> {
        let mut known = self.known_targets();
        known.extend(others);
        let known: Vec<&TargetId> = known.into_iter().collect();
        let mut filter = wanted.filter();
        self.first_tip().into_iter().for_each(|(_, tip)| filter.resolve_names(&tip.catalog));
        filter
            .check(&known)
            .map_err(|(missing, hint)| RejectionCode::NotFound.because(format!("belay deploys {missing}"), hint))?;
        Ok(known.into_iter().filter(|target| filter.matches(target)).cloned().collect())
    }
}
