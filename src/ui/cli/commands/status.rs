//! `belay status`: shows what is live where, and what stands in the way of deployments.

use std::io;
use std::time::Duration;

use super::recorded_status;
use crate::base::calendar::Zone;
use crate::base::snapshot::short;
use crate::base::text::{count, printable};
use crate::base::time::Time;
use crate::daemon::queries::{self, Agreement, FreezeView, Health, Query, TargetView};
use crate::model::catalog::DEFAULT;
use crate::ui::cli::args::{RecordArgs, RequestArgs};
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output::{self, WARNING, cell, optional_cell, paint, prefixed, say};

const HEADINGS: [&str; 9] =
    ["SERVICE", "ENVIRONMENT", "INFRASTRUCTURE", "STATE", "SYNC", "VERSION", "COMMIT", "DEPLOYED", "DETAIL"];
const MAX_DRIFTED_FIELDS: usize = 10;
/// Every change takes a moment to be pushed, which is not worth a note.
const USUAL_LAG_OF_RECORD: Duration = Duration::from_secs(2);

// In a daemon's own container, BELAY_RECORD is set and `belay status` should still ask the daemon.
#[derive(clap::Args)]
#[command(mut_args(without_record_variable))]
pub struct Status {
    #[command(flatten)]
    record: RecordArgs,
    #[command(flatten)]
    request: RequestArgs,
}

fn without_record_variable(argument: clap::Arg) -> clap::Arg {
    if argument.get_id().as_str().starts_with("record") { argument.env(None) } else { argument }
}

impl Status {
    pub fn run(self) -> CommandResult {
        if let Some(record) = self.record.config() {
            return recorded_status::show(record, &self.request.format);
        }
        let client = self.request.connection.open()?;
        self.request.query_with(&client, &Query::Status, print_status)?;
        client.expect_daemon()
    }
}

fn print_status(status: queries::Status) -> io::Result<()> {
    if let (Some(repository), Some(branch), Some(commit)) = (&status.repository, &status.branch, &status.commit) {
        say!("{}\n", printable(&format!("{repository}, branch {branch}, at {}", short(commit))))?;
    }
    print_targets(&status.targets)?;
    for view in &status.targets {
        print_health(view)?;
        print_drift(view)?;
    }
    print_notes(&status)?;

    if !status.schedules.is_empty() || !status.freezes.is_empty() || !status.broken_rules.is_empty() {
        say!()?;
    }
    output::schedules::print(&status.schedules)?;
    for freeze in &status.freezes {
        print_freeze(freeze)?;
    }
    for rule in &status.broken_rules {
        say!("{} {}", paint("broken:", WARNING), printable(&rule.to_string()))?;
    }

    if !status.diagnostics.is_empty() {
        say!()?;
    }
    output::diagnostics::print(&status.diagnostics)
}

fn print_targets(targets: &[TargetView]) -> io::Result<()> {
    if targets.is_empty() {
        return say!("no targets yet");
    }
    let shows_infrastructure = targets.iter().any(|view| view.target.infrastructure != DEFAULT);
    let mut rows = Vec::new();
    for view in targets {
        let infrastructure = if shows_infrastructure { cell(&view.target.infrastructure) } else { String::new() };
        let knows_sync = view.cluster.sync != Agreement::Unknown || view.cluster.sync_detail.is_some();
        let sync = if knows_sync { output::status(&view.cluster.sync) } else { String::new() };
        let version = match &view.version {
            Some(version) if view.may_be_running => cell(&format!("{version}?")),
            version => optional_cell(version.as_deref()),
        };
        rows.push([
            cell(&view.target.service),
            cell(&view.target.environment),
            infrastructure,
            output::status(&view.state),
            sync,
            version,
            optional_cell(view.commit.as_deref().map(short)),
            view.deployed_at.map(output::ago).unwrap_or_default(),
            printable(view.detail.as_deref().unwrap_or_default()),
        ]);
    }
    output::table(HEADINGS, rows)
}

fn print_health(view: &TargetView) -> io::Result<()> {
    let Some(detail) = &view.cluster.health_detail else { return Ok(()) };
    let label = if view.cluster.health == Health::Degraded { "degraded:" } else { "health unknown:" };
    say!("\n{} {}: {}", paint(label, WARNING), printable(&view.target.to_string()), printable(detail))
}

fn print_drift(view: &TargetView) -> io::Result<()> {
    let cluster = &view.cluster;
    let name = printable(&view.target.to_string());
    let detail = cluster.sync_detail.as_deref().map(printable);
    if cluster.sync == Agreement::OutOfSync {
        say!("\n{} {name}{}", paint("drift:", WARNING), prefixed("; ", detail))?;
    } else if let Some(error) = &cluster.sync_error {
        say!("\n{} {name} cannot be compared: {}", paint("note:", WARNING), printable(error))?;
    }
    for field in cluster.drift.iter().take(MAX_DRIFTED_FIELDS) {
        say!("  {}", printable(&field.to_string()))?;
    }
    if cluster.drift.len() > MAX_DRIFTED_FIELDS {
        say!("  and more, which `--json` lists")?;
    }
    Ok(())
}

fn print_notes(status: &queries::Status) -> io::Result<()> {
    for mixed in &status.mixed_versions {
        let versions = mixed.versions.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        output::note(&format!("{} runs different versions in {}: {versions}", mixed.service, mixed.environment))?;
    }
    if let Some(since) = status.record.as_ref().and_then(|record| record.behind_since)
        && (Time::now().since(since) > USUAL_LAG_OF_RECORD || !status.diagnostics.is_empty())
    {
        output::note(&format!(
            "the record is behind: it lacks what has changed since {}",
            Zone::default().show(since)
        ))?;
    }
    if !status.versions_only_in_state.is_empty() {
        let targets = count(status.versions_only_in_state.len(), "target");
        output::note(&format!(
            "the versions of {targets} are in the state folder and not in Git; the daemon's `--record` puts them there"
        ))?;
    }
    for rewrite in &status.rewrites {
        // A rewrite is only mentioned until the next commit.
        if status.commit.as_ref() == Some(&rewrite.to) {
            let from = short(&rewrite.from);
            let to = short(&rewrite.to);
            output::note(&format!("{} was rewritten from {from} to {to}", rewrite.name))?;
        }
    }
    Ok(())
}

fn print_freeze(freeze: &FreezeView) -> io::Result<()> {
    let name = match &freeze.name {
        Some(name) => name.clone(),
        // A manual freeze has no name.
        None => {
            let actor = freeze.by.as_deref().unwrap_or_default();
            let reason = freeze.reason.as_deref().unwrap_or_default();
            format!("by {actor} ({reason})")
        }
    };
    let title = printable(&format!("{name} on {}", freeze.covers));
    if !freeze.active {
        let start = freeze.next.map(|time| Zone::default().show(time)).unwrap_or_default();
        return say!("freeze {title} starts {start}");
    }
    let end = match freeze.until {
        Some(time) => Zone::default().show(time),
        None => "`belay unfreeze`".to_owned(),
    };
    say!("{} {title}, until {end}", paint("frozen:", WARNING))
}
