//! `belay status --record`: shows what is live from the record alone, with no daemon.

use std::io;

use serde::Serialize;

use crate::base::calendar::Zone;
use crate::base::snapshot::short;
use crate::base::text::{printable, redact};
use crate::base::time::Time;
use crate::daemon::git::RemoteBranch;
use crate::daemon::queries::describe_freeze_scope;
use crate::daemon::record::branch::BranchConfig;
use crate::daemon::record::{Listing, RecordError, TargetOverview, read_listing};
use crate::engine::ManualFreeze;
use crate::model::catalog::{DEFAULT, TargetId};
use crate::ui::cli::args::FormatArgs;
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::output::{self, WARNING, cell, optional_cell, paint, say};

const HEADINGS: [&str; 8] =
    ["SERVICE", "ENVIRONMENT", "INFRASTRUCTURE", "STATE", "VERSION", "COMMIT", "DEPLOYED", "DETAIL"];

/// What `--json` prints.
#[derive(Serialize)]
struct RecordedStatus<'a> {
    project: Option<&'a str>,
    changed_at: Time,
    targets: Vec<RecordedTarget<'a>>,
    freezes: &'a [ManualFreeze],
}

#[derive(Serialize)]
struct RecordedTarget<'a> {
    #[serde(flatten)]
    target: &'a TargetId,
    #[serde(flatten)]
    overview: &'a TargetOverview,
    paused: bool,
    held: bool,
}

pub fn show(record: BranchConfig, format: &FormatArgs) -> CommandResult {
    let place = format!("{}, branch {}", redact(&record.location), record.branch);
    let mut listing = match read(record) {
        Ok(Some(listing)) => listing,
        Ok(None) => {
            let hint = "a daemon with `--record` writes one; give `--record-branch` if the daemon has that flag";
            return Err(CommandError::new(format!("there is no record at {place}"), hint));
        }
        Err(error) => return Err(CommandError::new(error.to_string(), error.hint())),
    };
    let now = Time::now();
    listing.freezes.retain(|freeze| freeze.until.is_none_or(|until| until > now));
    if format.json { Ok(print_json(&listing)?) } else { Ok(print_text(&listing, &place)?) }
}

fn read(record: BranchConfig) -> Result<Option<Listing>, RecordError> {
    RemoteBranch::check(&record)?;
    let mirrors = tempfile::tempdir()?;
    read_listing(&mut RemoteBranch::new(record, mirrors.path()))
}

fn print_json(listing: &Listing) -> io::Result<()> {
    let mut targets = Vec::new();
    for (target, overview) in &listing.targets {
        let held = !overview.hold.is_empty() || !overview.bar.is_empty();
        targets.push(RecordedTarget { target, overview, paused: overview.pause.is_some(), held });
    }
    let project = listing.project.as_deref();
    output::json(&serde_json::json!(RecordedStatus {
        project,
        changed_at: listing.changed_at,
        targets,
        freezes: &listing.freezes
    }))
}

fn print_text(listing: &Listing, place: &str) -> io::Result<()> {
    say!("{}\n", printable(&format!("{place}, written by a daemon on {}", listing.claim.host)))?;
    if listing.targets.is_empty() {
        say!("no targets yet")?;
    } else {
        print_targets(listing)?;
    }
    for freeze in &listing.freezes {
        let end = freeze.until.map_or("`belay unfreeze`".to_owned(), |time| Zone::default().show(time));
        let title = format!("by {} ({}) on {}", freeze.by, freeze.reason, describe_freeze_scope(&freeze.scope));
        say!("{} {}, until {end}", paint("frozen:", WARNING), printable(&title))?;
    }
    if let Some(edit) = &listing.edit {
        output::note(&format!("the record was edited by hand, in {edit}; this is what belay last wrote"))?;
    }
    Ok(())
}

fn print_targets(listing: &Listing) -> io::Result<()> {
    let shows_infrastructure = listing.targets.keys().any(|target| target.infrastructure != DEFAULT);
    let mut rows = Vec::new();
    for (target, overview) in &listing.targets {
        rows.push([
            cell(&target.service),
            cell(&target.environment),
            if shows_infrastructure { cell(&target.infrastructure) } else { String::new() },
            output::status(&overview.state),
            optional_cell(overview.version.as_deref()),
            optional_cell(overview.commit.as_deref().map(short)),
            overview.deployed_at.map(output::ago).unwrap_or_default(),
            printable(overview.detail.as_deref().unwrap_or_default()),
        ]);
    }
    output::table(HEADINGS, rows)
}
