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
        for (target, fingerprint) in new_ref.outdated_work(plan) {
            let key = MarkKey { pipeline: plan.id().to_owned(), git_ref: name.clone(), target };
            // A branch of the same name may have left a mark, which only one as recent replaces.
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

/// Compares a new ref's commit with what the targets have.
struct NewRef<'a> {
    daemon: &'a DaemonState,
    /// The id of the ref's commit.
    tip: &'a str,
    first_branch: &'a RefName,
    reader: &'a dyn Reader,
    /// By commit id, whether `tip` is its ancestor. Many targets are live at the same commit.
    known_ancestry: RefCell<HashMap<String, bool>>,
}

impl NewRef<'_> {
    /// Lists what a pipeline must not deploy. The target is `None` for a pipeline without targets.
    fn outdated_work(&self, plan: &Plan) -> Vec<(Option<TargetId>, Fingerprint)> {
        if let Some(fingerprint) = plan.fingerprint {
            return if self.has_run_at_later_commit(plan) { vec![(None, fingerprint)] } else { Vec::new() };
        }
        // A recorded target is still deployed if one after it needs the proof. That must not happen to production.
        let follows_outdated_production = plan.after(|job| is_production(job) && self.is_outdated(job));
        let follows_outdated = plan.after(|job| self.is_outdated(job));
        let mut outdated = Vec::new();
        for job in &plan.jobs {
            let (Some(target), Ok(content)) = (&job.target, &job.content) else { continue };
            // Only a production target that lacks the commit is worth taking those before it back for.
            let is_up_to_date =
                self.daemon.state.ledger.good(target).is_some_and(|live| live.fingerprint == content.fingerprint);
            let follows =
                if is_production(job) && !is_up_to_date { &follows_outdated_production } else { &follows_outdated };
            if self.is_outdated(job) || job.nodes.iter().any(|node| follows[*node]) {
                outdated.push((Some(target.clone()), content.fingerprint));
            }
        }
        outdated
    }

    fn is_outdated(&self, job: &PlanJob) -> bool {
        let (Some(target), Ok(content)) = (&job.target, &job.content) else { return false };
        if self.is_getting_later_commit(target) {
            return true;
        }
        match self.daemon.state.ledger.good(target) {
            Some(live) => self.is_before(&live.origin.commit.id) || self.follows_later_tip(live, content.fingerprint),
            None => self.was_deleted_since(target),
        }
    }

    fn is_getting_later_commit(&self, target: &TargetId) -> bool {
        let state = &self.daemon.state;
        state.jobs().any(|(id, job)| {
            job.work.target.as_ref() == Some(target)
                && (job.phase == Phase::Active || job.waiting.is_some())
                && self.is_before(&state.runs[&id.run].origin.commit.id)
        })
    }

    /// Tells whether pushes to another branch deploy the target, and that branch is further on.
    /// The target's own release may be older, if the later commits did not change it.
    fn follows_later_tip(&self, live: &Release, fingerprint: Fingerprint) -> bool {
        let Some(tip) = self.daemon.tips.get(&live.origin.git_ref) else { return false };
        let Some(Ok(plan)) = tip.plans.get(&live.origin.pipeline) else { return false };
        let is_pushed = plan.on_push && plan.job_for(&live.target).is_some_and(|job| job.promotion.is_none());
        // An adopted release does not show that the branch's pushes really deploy there.
        let was_deployed = live.origin.trigger != Trigger::Adopt || live.fingerprint == fingerprint;
        is_pushed && was_deployed && self.is_before(&tip.commit.id)
    }

    fn was_deleted_since(&self, target: &TargetId) -> bool {
        let Some(first) = self.daemon.tips.get(self.first_branch) else { return false };
        let Some((_, own)) = self.daemon.tips.iter().find(|(_, tip)| tip.commit.id == self.tip) else { return false };
        let entities = [(Kind::Service, &target.service), (Kind::Environment, &target.environment)];
        let is_deleted = entities
            .into_iter()
            .any(|(kind, id)| own.catalog.find(kind, id).is_some() && first.catalog.find(kind, id).is_none());
        is_deleted && self.is_before(&first.commit.id)
    }

    /// A pipeline without targets counts if it changes an environment, as a migration does.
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
    content
        .spec
        .environment
        .as_ref()
        .is_some_and(|environment| environment.production || environment.is_production_by_name())
}
