//! `belay prune`: has the daemon delete old runs, releases and logs now.

use crate::base::text::count;
use crate::daemon::retention::Pruned;
use crate::ui::cli::args::RequestArgs;
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output::{self, say};

#[derive(clap::Args)]
pub struct Prune {
    #[command(flatten)]
    request: RequestArgs,
}

impl Prune {
    pub fn run(self) -> CommandResult {
        let answer = self.request.connection.open()?.call(reqwest::Method::POST, "prune")?;
        if self.request.format.json {
            return Ok(output::json(&answer)?);
        }
        let pruned: Pruned = serde_json::from_value(answer).unwrap_or_default();
        say!(
            "deleted {}, {}, {} and {} of snapshots",
            count(pruned.runs, "run"),
            count(pruned.releases, "release"),
            count(pruned.logs, "log"),
            count(pruned.objects, "object")
        )?;
        Ok(())
    }
}
