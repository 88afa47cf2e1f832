//! `belay history`: lists a service's releases.

use std::io;

use crate::base::snapshot::short;
use crate::base::text::count;
use crate::daemon::queries::{Query, ReleaseView, TargetCondition, TargetSelector};
use crate::engine::Adoption;
use crate::model::catalog::DEFAULT;
use crate::model::plan::PinnedVersions;
use crate::ui::cli::args::{ListArgs, TargetArgs};
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output::{self, cell, optional_cell, say};

const HEADINGS: [&str; 10] =
    ["RELEASE", "ENVIRONMENT", "INFRASTRUCTURE", "STATUS", "VERSION", "PINNED", "VERIFIED", "RUN", "STARTED", "COMMIT"];

#[derive(clap::Args)]
pub struct History {
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    list: ListArgs,
}

impl History {
    pub fn run(self) -> CommandResult {
        let query = TargetSelector::from(self.targets).history(self.list.limit_or_default());
        self.list.request.query(&Query::History(query), print_releases)
    }
}

fn print_releases(releases: Vec<ReleaseView>) -> io::Result<()> {
    if releases.is_empty() {
        return say!("no releases yet");
    }
    let shows_infrastructure = releases.iter().any(|release| release.target.infrastructure != DEFAULT);
    let mut rows = Vec::new();
    for release in &releases {
        let infrastructure = if shows_infrastructure { cell(&release.target.infrastructure) } else { String::new() };
        let status = if release.live {
            output::status(&TargetCondition::Live)
        } else if release.adoption == Some(Adoption::Unknown) {
            output::status(&TargetCondition::Unknown)
        } else {
            output::status(&release.status)
        };
        let verified = release.verifications.last().map(|last| output::status(&last.finding.verdict));
        let run = match release.run {
            Some(run) => run.to_string(),
            None if release.is_unverified() => "adopted, unverified".to_owned(),
            None => "adopted".to_owned(),
        };
        rows.push([
            release.id.to_string(),
            cell(&release.target.environment),
            infrastructure,
            status,
            optional_cell(release.version.as_deref()),
            cell(&describe_pins(&release.pinned)),
            verified.unwrap_or_default(),
            run,
            output::ago(release.started_at),
            cell(&format!("{} {}", short(&release.commit), release.subject)),
        ]);
    }
    output::table(HEADINGS, rows)
}

/// Lists the pins that are versions, as in `web ^1.2: 1.4.2`. Commits and digests are too long, and are only counted.
fn describe_pins(pinned: &PinnedVersions) -> String {
    let mut parts = Vec::new();
    for (range, version) in pinned {
        if version.contains('.') {
            parts.push(format!("{range}: {version}"));
        }
    }
    let others = pinned.len() - parts.len();
    if others > 0 {
        parts.push(count(others, "URL"));
    }
    parts.join(", ")
}
