//! Prints an approval: who must vote, who has voted, and what would be deployed.

use std::io;

use super::{STRONG, changes, paint, prefixed, say};
use crate::base::calendar::Zone;
use crate::base::text::printable;
use crate::daemon::queries::ApprovalView;
use crate::engine::WHY_AUTHORS_ARE_HIDDEN;

pub fn print(approval: &ApprovalView) -> io::Result<()> {
    say!("{}: {}", paint(&format!("approval of {}", approval.name), STRONG), printable(&progress(approval)))?;
    if approval.has_hidden_authors {
        say!("  it needs one more vote than usual, because {WHY_AUTHORS_ARE_HIDDEN}")?;
    }
    if let Some(message) = &approval.message {
        say!("  {}", printable(message))?;
    }
    for vote in &approval.votes {
        let decision = if vote.approves { "approved" } else { "rejected" };
        let comment = prefixed(": ", vote.comment.as_ref());
        say!("  {}", printable(&format!("{} {decision}{comment}", vote.by)))?;
    }
    for target in &approval.changes {
        let effect = match &target.replaces {
            Some(live) => format!("replaces {live}"),
            None => "is deployed for the first time".to_owned(),
        };
        say!("  {}", printable(&format!("{} {effect}", target.target)))?;
        changes::print("    ", &target.changes)?;
    }
    Ok(())
}

/// Says how many votes are in, who may vote, and by when.
fn progress(approval: &ApprovalView) -> String {
    let voters = prefixed(" from ", approval.approvers.describe());
    let deadline = match approval.deadline {
        Some(deadline) if approval.pending => format!(", by {}", Zone::default().show(deadline)),
        _ => String::new(),
    };
    format!("{} of {}{voters}{deadline}", approval.approved_by.len(), approval.approvers.minimum)
}
