//! The flags that `approve` and `reject` share.

use super::WaitArgs;
use crate::daemon::queries::ApprovalView;
use crate::daemon::writer::{Action, VoteRequest};
use crate::engine::RunId;
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output;

#[derive(clap::Args)]
pub struct VoteArgs {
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
    wait: WaitArgs,
}

impl VoteArgs {
    /// Prints what the vote is about, and casts a vote that counts only for what was printed.
    pub fn cast(self, action: fn(RunId, VoteRequest) -> Action, override_freeze: Option<String>) -> CommandResult {
        let detail = self.wait.request.connection.open()?.run_detail(self.run)?;
        let matching: Vec<_> = detail.approvals.iter().filter(|approval| self.is_for(approval)).collect();
        if !self.wait.request.format.json {
            for approval in &matching {
                output::approval::print(approval)?;
            }
        }
        let approvals = match self.approval {
            Some(id) => vec![id],
            None => matching.iter().map(|approval| approval.id.clone()).collect(),
        };
        let request = VoteRequest {
            environment: self.environment,
            comment: self.comment,
            plan: Some(self.plan.unwrap_or(detail.plan)),
            approvals,
            override_freeze,
        };
        self.wait.send(&action(self.run, request))
    }

    fn is_for(&self, approval: &ApprovalView) -> bool {
        let matches_id = self.approval.as_ref().is_none_or(|id| *id == approval.id);
        let matches_environment = match &self.environment {
            Some(environment) => approval.environments.is_empty() || approval.environments.contains(environment),
            None => true,
        };
        approval.pending && matches_id && matches_environment
    }
}
