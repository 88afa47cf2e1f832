//! `belay runs`: lists runs.

use crate::base::snapshot::short;
use crate::base::text::count;
use crate::daemon::queries::{Query, RunView, RunsQuery};
use crate::engine::RunId;
use crate::model::catalog::TargetId;
use crate::ui::cli::args::ListArgs;
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output::{self, cell, say};

const HEADINGS: [&str; 8] = ["RUN", "PIPELINE", "STATUS", "TRIGGER", "TARGETS", "CREATED", "TOOK", "COMMIT"];

#[derive(clap::Args)]
pub struct Runs {
    /// Only this pipeline's runs
    #[arg(long)]
    pipeline: Option<String>,
    /// Only runs older than this one
    #[arg(long, value_name = "RUN")]
    before: Option<RunId>,
    #[command(flatten)]
    list: ListArgs,
}

impl Runs {
    pub fn run(self) -> CommandResult {
        let is_filtered = self.pipeline.is_some() || self.before.is_some() || self.list.limit.is_some();
        let if_empty = if is_filtered { "no runs match" } else { "no runs yet" };
        let query = RunsQuery { pipeline: self.pipeline, before: self.before, limit: self.list.limit_or_default() };
        self.list.request.query(&Query::Runs(query), |runs: Vec<RunView>| {
            if runs.is_empty() {
                return say!("{if_empty}");
            }
            output::table(HEADINGS, runs.iter().map(row))
        })
    }
}

fn row(run: &RunView) -> [String; 8] {
    [
        run.id.to_string(),
        cell(&run.pipeline),
        output::status(&run.status),
        run.trigger.to_string(),
        cell(&summarize_targets(&run.targets)),
        output::ago(run.created_at),
        output::took(run.started_at, run.ended_at),
        cell(&format!("{} {}", short(&run.commit), run.subject)),
    ]
}

fn summarize_targets(targets: &[TargetId]) -> String {
    match targets {
        [] => String::new(),
        [only] => only.to_string(),
        [first, rest @ ..] if rest.iter().all(|other| other.service == first.service) => {
            format!("{} in {}", first.service, count(targets.len(), "place"))
        }
        _ => count(targets.len(), "target"),
    }
}
