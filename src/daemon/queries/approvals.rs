//! A run's approvals as one person sees them, and whether that person's vote would count.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::approval_changes::{TargetChanges, changes_to_approve};
use super::changes::ChangeFinder;
use super::{or_everywhere, within_reach};
use crate::base::snapshot::ObjectId;
use crate::base::time::Time;
use crate::engine::{Approval, Job, Ledger, Run, Vote};
use crate::model::entities::Approvers;
use crate::system::access::{Principal, Role};
use crate::system::rejection::{Rejection, RejectionCode};

const APPROVAL_ID_LENGTH: usize = 8;
const PLAN_DIGEST_LENGTH: usize = 12;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalView {
    /// Names it within its run. A step that is tried again asks under a new one.
    pub id: String,
    pub name: String,
    pub environments: Vec<String>,
    pub message: Option<String>,
    #[serde(flatten)]
    pub approvers: Approvers,
    pub pending: bool,
    pub deadline: Option<Time>,
    pub approved_by: Vec<String>,
    pub votes: Vec<Vote>,
    /// What it would let through, while it is pending.
    pub changes: Vec<TargetChanges>,
    /// Whether a rejection, and an approval, by whoever asked for this view would count.
    pub may_reject: bool,
    pub may_approve: bool,
    /// Why their approval would not count, while it is pending.
    pub objection: Option<String>,
    /// Whether `minimum` is one more than the rules say, because belay cannot name everyone behind the change.
    pub has_hidden_authors: bool,
}

/// Lists the keys of the approvals that a run is waiting for.
pub fn pending_approvals(run: &Run) -> Vec<&String> {
    run.progress.approvals.keys().filter(|key| is_pending(run, key)).collect()
}

fn is_pending(run: &Run, key: &str) -> bool {
    run.jobs.iter().any(|job| job.awaits_approval(key))
}

/// Returns the short id by which people name the approval with this key.
pub fn approval_id(key: &str) -> String {
    short_hash(key, APPROVAL_ID_LENGTH)
}

/// Hashes what a run is to deploy. A vote that gives this digest counts only while the digest is unchanged.
pub fn plan_digest(run: &Run) -> String {
    let mut jobs = Vec::new();
    for job in &run.jobs {
        let outputs = job.work.spec.reads_other_stages().then_some(&job.outputs);
        jobs.push((&job.work.target, job.work.fingerprint, &job.inherited, outputs));
    }
    let plan = serde_json::json!((run.id, jobs, &run.origin.inputs));
    short_hash(&plan.to_string(), PLAN_DIGEST_LENGTH)
}

fn short_hash(text: &str, length: usize) -> String {
    ObjectId::sha256(text.as_bytes()).to_string()[..length].to_owned()
}

/// Says why someone's vote on a pending approval would not count. Returns `None` if it would.
pub fn objection(run: &Run, key: &str, vote: &Vote, who: &Principal) -> Option<Rejection> {
    let approval = &run.progress.approvals[key];
    if let Err(beyond_reach) = within_reach(who, or_everywhere(approval.places())) {
        return Some(beyond_reach);
    }
    if let Some(why) = approval.objection(vote, &run.origin) {
        return Some(RejectionCode::Forbidden.because(why, "ask someone else"));
    }
    if vote.approves && run.progress.approved_by(key, &run.origin).contains(vote.by.as_str()) {
        let message = format!("you have approved {} already", approval.name);
        return Some(RejectionCode::Conflict.because(message, "it needs someone else too"));
    }
    None
}

/// Describes the approvals of one run to one person.
pub(super) struct ApprovalLister<'a> {
    pub run: &'a Run,
    pub who: &'a Principal,
    pub now: Time,
    pub ledger: &'a Ledger,
    pub changes: ChangeFinder<'a>,
}

impl ApprovalLister<'_> {
    /// Lists the approvals, except those whose environments are all beyond the person's reach.
    pub fn list(&self) -> Result<Vec<ApprovalView>, Rejection> {
        let mut views = Vec::new();
        for (key, approval) in &self.run.progress.approvals {
            let environments = approval.places();
            if environments.is_empty() || environments.iter().any(|id| self.who.reaches(Some(id))) {
                views.push(self.view(key, approval)?);
            }
        }
        Ok(views)
    }

    fn view(&self, key: &str, approval: &Approval) -> Result<ApprovalView, Rejection> {
        let has_hidden_authors = approval.has_hidden_authors && !approval.approvers.self_approval;
        // With hidden authors one voter may be an author unnoticed, so the engine asks for one more vote.
        let minimum = approval.approvers.minimum.saturating_add(has_hidden_authors.into());
        let approved_by = self.run.progress.approved_by(key, &self.run.origin);
        let mut view = ApprovalView {
            id: approval_id(key),
            name: approval.name.clone(),
            environments: approval.environments.clone(),
            message: approval.message.clone(),
            approvers: Approvers { minimum, ..approval.approvers.clone() },
            pending: is_pending(self.run, key),
            deadline: approval.deadline(),
            approved_by: approved_by.into_iter().map(str::to_owned).collect(),
            votes: approval.votes.clone(),
            changes: Vec::new(),
            may_reject: false,
            may_approve: false,
            objection: None,
            has_hidden_authors,
        };
        if !view.pending {
            return Ok(view);
        }

        let who = self.who;
        let approving =
            Vote { by: who.name.clone(), groups: who.groups.clone(), approves: true, comment: None, at: self.now };
        let rejecting = Vote { approves: false, ..approving.clone() };
        view.objection = objection(self.run, key, &approving, who).map(|rejection| rejection.message);
        if who.has(Role::Approver) {
            view.may_approve = view.objection.is_none();
            view.may_reject = objection(self.run, key, &rejecting, who).is_none();
        }
        for job in &self.run.jobs {
            if lets_through(key, approval, job)
                && let Some(changes) = changes_to_approve(self.run, job, self.ledger, self.changes)?
            {
                view.changes.push(changes);
            }
        }
        Ok(view)
    }
}

/// Tells whether a job waits for a pending approval, or will come to it later.
fn lets_through(key: &str, approval: &Approval, job: &Job) -> bool {
    if job.outcome().is_some() {
        return false;
    }
    let target = job.work.target.as_ref();
    job.awaits_approval(key) || target.is_some_and(|target| approval.environments.contains(&target.environment))
}
