//! What an adopted release rests on, and so what belay may do with it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::gates::approval_requests;
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::failure::Failure;
use crate::engine::{Ledger, Release, Trigger, Wait};

/// Why belay has taken a release to be live, although no run of this state made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Adoption {
    /// belay had left a summary of it on the target.
    Summarised,
    /// The same, but the source no longer has its files.
    VersionOnly,
    /// The target was seen to run it.
    Observed,
    /// A person has said that it runs, and belay could not check all of that.
    Declared,
    /// `--adopt` took it on trust, because the target cannot be observed.
    Trusted,
    /// An earlier belay guessed it, and it may never have run.
    Unknown,
}

impl Adoption {
    /// Says why belay can neither heal to such a release, nor roll back to it, nor promote it.
    pub fn defect(self) -> Option<&'static str> {
        match self {
            Self::VersionOnly => Some("is from a commit whose files the source no longer has"),
            Self::Unknown => Some("was adopted by a guess, and may never have run"),
            Self::Summarised | Self::Observed | Self::Declared | Self::Trusted => None,
        }
    }
}

/// Tells whether deploying a release again would put something past its environment's approvals.
pub fn lacks_approval(ledger: &Ledger, release: &Release) -> bool {
    release.is_unverified() && ledger.approvers(&release.spec).is_some()
}

/// Returns whether a job may go on with its rollback. One to an unverified release first asks for approval.
pub fn clear_rollback(context: &mut JobContext) -> Result<bool, Failure> {
    let Some(undo) = &context.job.undo else { return Ok(true) };
    let to = undo.to.clone();
    let is_rollback = !matches!(context.origin.trigger, Trigger::Heal | Trigger::Remove);
    if !is_rollback || !to.is_unverified() {
        return Ok(true);
    }
    let Some(approvers) = context.ledger.approvers(&to.spec) else {
        // A rule that cannot be read may be the one that asks for approvals.
        let Some(problem) = context.ledger.broken_rule_on(&to.spec) else { return Ok(true) };
        context.job.wait_for(Wait::Broken(problem.to_string()));
        return Ok(false);
    };
    // The request names no environment, because votes for the deployment say nothing about undoing it.
    let name = format!("the rollback of {} to {}", to.target, to.describe());
    let mut request = approval_requests::new_request(context.view(), name, approvers);
    request.message = Some("That release was adopted unverified, so it may never have been approved.".to_owned());
    let key = format!("adopted release {}", context.id.index);
    Ok(approval_requests::ask(context, key, request)?.is_some())
}
