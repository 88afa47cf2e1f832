//! `belay runs`.

use super::Format;
use crate::base::snapshot::short;
use crate::base::text::count;
use crate::daemon::queries::{Query, RunView, RunsQuery};
use crate::engine::RunId;
use crate::ui::cli::Outcome;
use crate::ui::cli::client::Connection;
use crate::ui::cli::output::{self, cell, say};

#[derive(clap::Args)]
pub struct Runs {
    /// Only this pipeline's runs
    #[arg(long)]
    pipeline: Option<String>,
    /// Only runs older than this one
    #[arg(long, value_name = "RUN")]
    before: Option<RunId>,
    /// How many to list [default: 20, or 100 with --json]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Runs {
    pub fn run(self) -> Outcome {
        let is_narrowed = self.pipeline.is_some() || self.before.is_some() || self.limit.is_some();
        let query = RunsQuery {
            pipeline: self.pipeline,
            before: self.before,
            limit: self.limit.or((!self.format.json).then_some(20)),
        };
        self.connection.open()?.show(&Query::Runs(query), self.format.json, |runs: Vec<RunView>| {
            if runs.is_empty() {
                return say!("{}", if is_narrowed { "no runs match" } else { "no runs yet" });
            }
            output::table(
                ["RUN", "PIPELINE", "STATUS", "TRIGGER", "TARGETS", "CREATED", "TOOK", "COMMIT"],
                runs.iter().map(row),
            )
        })
    }
}

fn row(run: &RunView) -> [String; 8] {
    let targets = match run.targets.as_slice() {
        [] => String::new(),
        [only] => only.to_string(),
        [first, rest @ ..] if rest.iter().all(|other| other.service == first.service) => {
            format!("{} in {}", first.service, count(rest.len() + 1, "place"))
        }
        all => count(all.len(), "target"),
    };
    [
        run.id.to_string(),
        cell(&run.pipeline),
        output::status(&run.status),
        run.trigger.to_string(),
        cell(&targets),
        output::ago(run.created_at),
        output::took(run.started_at, run.ended_at),
        cell(&format!("{} {}", short(&run.commit), run.subject)),
    ]
}
