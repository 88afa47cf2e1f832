//! Keeps a new branch or tag at an old commit from taking targets back in time.
//!
//! Such a ref's fingerprints are recorded instead of deployed, so its next change deploys as usual.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::base::snapshot::{RefName, short};
use crate::base::text::count;
use crate::daemon::git::Reader;
use crate::daemon::queries::DaemonState;
use crate::daemon::writer::transaction::Transaction;
use crate::engine::{Event, Mark, MarkKey, Phase, Release, Trigger};
use crate::model::catalog::TargetId;
use crate::model::entities::Kind;
use crate::model::plan::{Fingerprint, Plan, PlanJob};

/// Records a new ref's fingerprint for each target that has moved on from its tip.
pub(super) fn record_where_behind(
    transaction: &mut Transaction,
    name: &RefName,
    first_branch: &RefName,
    reader: &dyn Reader,
) {
    let daemon = &*transaction.daemon;
    let tip = &daemon.tips[name];
    let new_ref = NewRef { daemon, tip: &tip.commit.id, first_branch, reader, known_ancestry: RefCell::default() };
    let mut marks = Vec::new();
    for plan in tip.healthy_plans().filter(|plan| plan.on_push) {
        for OutdatedWork { target, fingerprint } in new_ref.outdated_work(plan) {
            let key = MarkKey { pipeline: plan.id().to_owned(), git_ref: name.clone(), target };
            // A branch of the same name may have left a mark, and only a mark of at least that age replaces it.
            let age = daemon.state.ledger.marks.get(&key).map_or(0, |old| old.age);
            marks.push((key, Mark { age, ..Mark::recorded(fingerprint, &tip.commit) }));
        }
    }
    if marks.is_empty() {
        return;
    }
    transaction.log(format!(
        "{name} is new, but {} is older than what is live, so it leaves {} alone",
        short(&tip.commit.id),
        count(marks.len(), "target")
    ));
    transaction.decide(Event::Record(marks));
}

/// Something that a new ref must not deploy.
struct OutdatedWork {
    /// `None` for a pipeline without targets.
    target: Option<TargetId>,
    fingerprint: Fingerprint,
}

/// Compares a new ref's commit with what the targets have.
struct NewRef<'a> {
    daemon: &'a DaemonState,
    /// The id of the ref's commit.
    tip: &'a str,
    first_branch: &'a RefName,
    reader: &'a dyn Reader,
    /// For each commit id, whether `tip` is that commit's ancestor. Many targets are live at the same commit.
    known_ancestry: RefCell<HashMap<String, bool>>,
}

impl NewRef<'_> {
    /// Lists what a pipeline must not deploy from the new ref.
    fn outdated_work(&self, plan: &Plan) -> Vec<OutdatedWork> {
        let mut outdated = Vec::new();
        if let Some(fingerprint) = plan.fingerprint {
            if self.has_run_at_later_commit(plan) {
                outdated.push(OutdatedWork { target: None, fingerprint });
            }
            return outdated;
        }

        // A recorded target is still deployed if a later target needs its proof. That must not happen to production.
        let follows_outdated_production = plan.after(|job| is_production(job) && self.is_outdated(job));
        let follows_outdated = plan.after(|job| self.is_outdated(job));
        for job in &plan.jobs {
            let Some(target) = &job.target else { continue };
            let Ok(content) = &job.content else { continue };
            // Only a production target that lacks the commit is worth taking the earlier targets back for.
            let is_up_to_date =
                self.daemon.state.ledger.good(target).is_some_and(|live| live.fingerprint == content.fingerprint);
            let follows =
                if is_production(job) && !is_up_to_date { &follows_outdated_production } else { &follows_outdated };
            if self.is_outdated(job) || job.nodes.iter().any(|node| follows[*node]) {
                outdated.push(OutdatedWork { target: Some(target.clone()), fingerprint: content.fingerprint });
            }
        }
        outdated
    }

    /// Tells whether a job's target has moved on from the new ref's commit.
    fn is_outdated(&self, job: &PlanJob) -> bool {
        let Some(target) = &job.target else { return false };
        let Ok(content) = &job.content else { return false };
        if self.is_getting_later_commit(target) {
            return true;
        }
        match self.daemon.state.ledger.good(target) {
            Some(live) => self.is_before(&live.origin.commit.id) || self.follows_later_tip(live, content.fingerprint),
            None => self.was_deleted_since(target),
        }
    }

    /// Tells whether a run at a later commit is deploying a target, or has reached a wait on the way there.
    fn is_getting_later_commit(&self, target: &TargetId) -> bool {
        let state = &self.daemon.state;
        state.jobs().any(|(id, job)| {
            job.work.target.as_ref() == Some(target)
                && (job.phase() == Phase::Active || job.waiting.is_some())
                && self.is_before(&state.runs[&id.run].origin.commit.id)
        })
    }

    /// Tells whether pushes to another branch deploy the target, and that branch is further on.
    ///
    /// The target's own release may be older, if the later commits did not change it.
    fn follows_later_tip(&self, live: &Release, fingerprint: Fingerprint) -> bool {
        let Some(tip) = self.daemon.tips.get(&live.origin.git_ref) else { return false };
        let Some(Ok(plan)) = tip.plans.get(&live.origin.pipeline) else { return false };
        let is_pushed = plan.on_push && plan.job_for(&live.target).is_some_and(|job| job.promotion.is_none());
        // An adopted release does not show that the branch's pushes really deploy there.
        let was_deployed = live.origin.trigger != Trigger::Adopt || live.fingerprint == fingerprint;
        is_pushed && was_deployed && self.is_before(&tip.commit.id)
    }

    /// Tells whether the first branch has deleted the target's service or environment since the new ref's commit.
    fn was_deleted_since(&self, target: &TargetId) -> bool {
        let Some(first) = self.daemon.tips.get(self.first_branch) else { return false };
        let Some(own) = self.daemon.tips.values().find(|tip| tip.commit.id == self.tip) else { return false };
        let is_deleted = |kind, id| own.catalog.find(kind, id).is_some() && first.catalog.find(kind, id).is_none();
        let is_gone = is_deleted(Kind::Service, &target.service) || is_deleted(Kind::Environment, &target.environment);
        is_gone && self.is_before(&first.commit.id)
    }

    /// Tells whether a pipeline without targets has succeeded at a later commit.
    ///
    /// That counts only if the pipeline changes an environment, as a migration does.
    fn has_run_at_later_commit(&self, plan: &Plan) -> bool {
        let mut contents = plan.jobs.iter().flat_map(|job| &job.content);
        if !contents.any(|content| content.spec.changed_environment().is_some()) {
            return false;
        }
        self.daemon.state.ledger.marks.iter().any(|(key, mark)| {
            key.pipeline == plan.id() && mark.proves(mark.fingerprint) && self.is_before(&mark.commit.id)
        })
    }

    /// Tells whether the new ref's commit is an ancestor of `commit`.
    fn is_before(&self, commit: &str) -> bool {
        let mut known = self.known_ancestry.borrow_mut();
        *known.entry(commit.to_owned()).or_insert_with(|| self.reader.is_ancestor(self.tip, commit))
    }
}

fn is_production(job: &PlanJob) -> bool {
    let Ok(content) = &job.content else { return false };
    let Some(environment) = &content.spec.environment else { return false };
    environment.production || environment.is_production_by_name()
}
