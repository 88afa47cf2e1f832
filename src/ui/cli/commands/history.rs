//! `belay history`.

use super::{Format, TargetArguments};
use crate::base::snapshot::short;
use crate::daemon::queries::{Query, ReleaseView, TargetCondition, Targets};
use crate::model::catalog::DEFAULT;
use crate::ui::cli::Outcome;
use crate::ui::cli::client::Connection;
use crate::ui::cli::output::{self, cell, say};

#[derive(clap::Args)]
pub struct History {
    #[command(flatten)]
    targets: TargetArguments,
    /// How many to list [default: 20, or 100 with --json]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl History {
    pub fn run(self) -> Outcome {
        let query = Targets::from(self.targets).history(self.limit.or((!self.format.json).then_some(20)));
        self.connection.open()?.show(&Query::History(query), self.format.json, |releases: Vec<ReleaseView>| {
            if releases.is_empty() {
                return say!("no releases yet");
            }
            let names_places = releases.iter().any(|release| release.target.infrastructure != DEFAULT);
            let rows = releases.iter().map(|release| {
                [
                    release.id.to_string(),
                    cell(&release.target.environment),
                    cell(if names_places { &release.target.infrastructure } else { "" }),
                    if release.live { output::status(&TargetCondition::Live) } else { output::status(&release.status) },
                    cell(release.version.as_deref().unwrap_or_default()),
                    release.verifications.last().map(|last| output::status(&last.finding.verdict)).unwrap_or_default(),
                    release.run.map_or_else(|| "adopted".to_owned(), |run| run.to_string()),
                    output::ago(release.started_at),
                    cell(&format!("{} {}", short(&release.commit), release.subject)),
                ]
            });
            output::table(
                [
                    "RELEASE",
                    "ENVIRONMENT",
                    "INFRASTRUCTURE",
                    "STATUS",
                    "VERSION",
                    "VERIFIED",
                    "RUN",
                    "STARTED",
                    "COMMIT",
                ],
                rows,
            )
        })
    }
}
