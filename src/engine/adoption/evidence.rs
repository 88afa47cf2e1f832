//! What an adopted release rests on, and so what belay may do with it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::text::printable;
use crate::engine::gates::{approval_requests, policies};
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::failure::Failure;
use crate::engine::releases::observation::has_gate;
use crate::engine::{Ledger, Release, Trigger, Wait};

/// Why belay has taken a release to be live, although no run of this state made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Adoption {
    /// belay had left a signed summary of it on the target.
    Summarised,
    /// The target had a summary of it that belay could not verify. Whoever can edit the target may have written that.
    Claimed,
    /// Such a summary named another ref than the first branch, where a gate guards the target. Its files are not used.
    ClaimedVersion,
    /// The target had a summary of it, but the source no longer has its files.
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
            Self::ClaimedVersion => Some("is from a ref that is named only by a summary that belay cannot verify"),
            Self::Summarised | Self::Claimed | Self::Observed | Self::Declared | Self::Trusted => None,
        }
    }

    /// Tells whether belay could deploy such a release again, but has only someone's word that it has run.
    pub fn is_unverified(self) -> bool {
        matches!(self, Self::Claimed | Self::Declared | Self::Trusted)
    }
}

/// Marks a release as resting on a summary that belay cannot verify. Later releases that keep its versions inherit that.
pub fn mark_as_claimed(release: &mut Release) {
    if release.defect().is_none() {
        release.adoption = Some(Adoption::Claimed);
    }
    for pin in release.pins.values_mut() {
        pin.is_claimed = !pin.inputs.is_empty();
    }
}

/// Says why a release may not leave its target, if a summary that belay cannot verify has had a say in it. The words
/// follow its description.
pub fn explain_claim(release: &Release) -> Option<String> {
    let confirm = format!("`belay adopt {}`", release.target.arguments());
    if release.adoption == Some(Adoption::Claimed) {
        return Some(format!("is known only from a summary that belay cannot verify, until {confirm} confirms it"));
    }
    let pin = release.pins.values().find(|pin| pin.is_claimed)?;
    let input = printable(pin.inputs.keys().next()?);
    Some(format!(
        "has its input `{input}` from a summary that belay cannot verify, until a run is given that or {confirm} \
         confirms it"
    ))
}

/// Says why belay does not heal to an adopted release, in words that follow its description.
pub fn objection_to_healing(ledger: &Ledger, release: &Release) -> Option<&'static str> {
    if let Some(defect) = release.defect() {
        return Some(defect);
    }
    if lacks_approval(ledger, release) {
        return Some("was adopted unverified, and has not passed the approvals");
    }
    if release.adoption == Some(Adoption::Claimed) && has_gate(ledger, &release.spec) {
        return Some("is known only from a summary that belay cannot verify, and may not have passed the policies");
    }
    None
}

/// Tells whether deploying a release again would put something past its environment's approvals.
pub fn lacks_approval(ledger: &Ledger, release: &Release) -> bool {
    release.is_unverified() && ledger.approvers(&release.spec).is_some()
}

/// Says why a policy keeps an unverified release from being deployed again, in words that follow its description.
pub fn objection_of_policies(ledger: &Ledger, release: &Release) -> Option<String> {
    if !release.is_unverified() {
        return None;
    }
    let denial = policies::denial_of(ledger, release)?;
    Some(format!("was adopted unverified, and a policy denies it: {denial}"))
}

/// Returns whether a job may go on with its rollback or heal.
///
/// An unverified release first passes the policies, and then a rollback to it asks for approval.
pub fn clear_rollback(context: &mut JobContext) -> Result<bool, Failure> {
    let Some(undo) = &context.job.undo else { return Ok(true) };
    let to = undo.to.clone();
    if context.origin.trigger == Trigger::Remove || !to.is_unverified() {
        return Ok(true);
    }
    if let Some(problem) = &context.ledger.gate_rules.policies.problem {
        context.job.wait_for(Wait::Broken(problem.to_string()));
        return Ok(false);
    }
    if let Some(objection) = objection_of_policies(context.ledger, &to) {
        return Err(Failure::new(format!("that release {objection}")));
    }
    // No heal begins where approvals apply.
    if context.origin.trigger == Trigger::Heal {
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
