//! `belay approve` and `belay reject`.

use std::io;

use super::act::{FreezeOverride, Waiting};
use crate::base::calendar::Zone;
use crate::base::text::printable;
use crate::daemon::queries::{ApprovalView, Query, RunDetail};
use crate::daemon::writer::{Action, VoteRequest};
use crate::engine::RunId;
use crate::ui::cli::Outcome;
use crate::ui::cli::client::decode;
use crate::ui::cli::output::{STRONG, paint, say};

#[derive(clap::Args)]
pub struct Vote {
    /// The run's id
    run: RunId,
    /// The environment, if the run waits for approvals in several
    #[arg(long = "env", value_name = "ENV")]
    environment: Option<String>,
    /// Kept with the vote, and in the audit trail
    #[arg(short = 'm', long)]
    comment: Option<String>,
    /// The plan that `belay show` named; the vote counts only for that
    #[arg(long)]
    plan: Option<String>,
    /// The approval that `belay show` named; the vote counts only for that
    #[arg(long, value_name = "ID")]
    approval: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    vote: Vote,
    #[command(flatten)]
    freeze: FreezeOverride,
}

impl Approve {
    pub fn run(self) -> Outcome {
        self.vote.cast(Action::Approve, self.freeze.override_freeze)
    }
}

impl Vote {
    pub fn reject(self) -> Outcome {
        self.cast(Action::Reject, None)
    }

    /// Prints what the vote is about, and binds the vote to that.
    fn cast(self, action: fn(RunId, VoteRequest) -> Action, override_freeze: Option<String>) -> Outcome {
        let Self { run, environment, comment, plan, approval: named, waiting } = self;
        let detail: RunDetail = decode(waiting.sending.connection.open()?.ask(&Query::Run(run))?)?;
        let is_chosen = |approval: &&ApprovalView| {
            approval.pending
                && named.as_ref().is_none_or(|id| *id == approval.id)
                && environment
                    .as_ref()
                    .is_none_or(|id| approval.environments.is_empty() || approval.environments.contains(id))
        };
        let chosen = Vec::from_iter(detail.approvals.iter().filter(is_chosen));
        chosen.iter().copied().filter(|_| !waiting.sending.format.json).try_for_each(show)?;
        let approvals =
            named.map_or_else(|| chosen.iter().map(|approval| approval.id.clone()).collect(), |id| vec![id]);
        waiting.send(&action(
            run,
            VoteRequest { environment, comment, plan: plan.or(Some(detail.plan)), approvals, override_freeze },
        ))
    }
}

pub fn show(approval: &ApprovalView) -> io::Result<()> {
    let rules = &approval.approvers;
    let from = rules.describe().map(|who| format!(" from {who}")).unwrap_or_default();
    let by = approval
        .deadline
        .filter(|_| approval.pending)
        .map(|deadline| format!(", by {}", Zone::default().show(deadline)))
        .unwrap_or_default();
    say!(
        "{}: {}",
        paint(&format!("approval of {}", approval.name), STRONG),
        printable(&format!("{} of {}{from}{by}", approval.approved_by.len(), rules.minimum))
    )?;
    if approval.has_hidden_authors {
        say!("  it needs one more vote than usual, as Git's history here does not show every author of the change")?;
    }
    approval.message.iter().try_for_each(|message| say!("  {}", printable(message)))?;
    for vote in &approval.votes {
        let comment = vote.comment.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
        say!(
            "  {}",
            printable(&format!("{} {}{comment}", vote.by, if vote.approves { "approved" } else { "rejected" }))
        )?;
    }
    for target in &approval.changes {
        let replaces = target
            .replaces
            .as_ref()
            .map_or_else(|| "is deployed for the first time".to_owned(), |live| format!("replaces {live}"));
        say!("  {}", printable(&format!("{} {replaces}", target.target)))?;
        super::why::show_changes("    ", &target.changes)?;
    }
    Ok(())
}
