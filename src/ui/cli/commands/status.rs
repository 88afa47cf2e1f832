//! `belay status`.

use std::io;

use super::Format;
use crate::base::calendar::Zone;
use crate::base::snapshot::short;
use crate::base::text::printable;
use crate::base::time::Time;
use crate::daemon::queries::{self, Agreement, Query};
use crate::model::catalog::DEFAULT;
use crate::ui::cli::client::Connection;
use crate::ui::cli::output::{self, WARY, cell, paint, say};
use crate::ui::cli::{Outcome, snippet};

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Status {
    pub fn run(self) -> Outcome {
        let client = self.connection.open()?;
        client.show(&Query::Status, self.format.json, |status| show(&status))?;
        client.expect_daemon()
    }
}

fn show(status: &queries::Status) -> io::Result<()> {
    if let (Some(repository), Some(branch), Some(commit)) = (&status.repository, &status.branch, &status.commit) {
        say!("{}\n", printable(&format!("{repository}, branch {branch}, at {}", short(commit))))?;
    }
    let names_places = status.targets.iter().any(|view| view.target.infrastructure != DEFAULT);
    let rows = status.targets.iter().map(|view| {
        [
            cell(&view.target.service),
            cell(&view.target.environment),
            cell(if names_places { &view.target.infrastructure } else { "" }),
            output::status(&view.state),
            if view.cluster.sync == Agreement::Unknown && view.cluster.sync_detail.is_none() {
                String::new()
            } else {
                output::status(&view.cluster.sync)
            },
            match &view.version {
                Some(version) if view.may_be_running => cell(&format!("{version}?")),
                version => cell(version.as_deref().unwrap_or_default()),
            },
            cell(view.commit.as_deref().map(short).unwrap_or_default()),
            view.deployed_at.map(output::ago).unwrap_or_default(),
            printable(view.detail.as_deref().unwrap_or_default()),
        ]
    });
    if status.targets.is_empty() {
        say!("no targets yet")?;
    } else {
        output::table(
            ["SERVICE", "ENVIRONMENT", "INFRASTRUCTURE", "STATE", "SYNC", "VERSION", "COMMIT", "DEPLOYED", "DETAIL"],
            rows,
        )?;
    }
    status.targets.iter().try_for_each(show_drift)?;
    let mixed = status.mixed_versions.iter().map(|mixed| {
        format!(
            "{} runs different versions in {}: {}",
            mixed.service,
            mixed.environment,
            Vec::from_iter(mixed.versions.iter().cloned()).join(", ")
        )
    });
    let rewrite = status.rewrites.iter().filter(|rewrite| Some(&rewrite.to) == status.commit.as_ref());
    let rewrite = rewrite.map(|rewrite| {
        format!("{} was rewritten from {} to {}", rewrite.name, short(&rewrite.from), short(&rewrite.to))
    });
    mixed.chain(rewrite).try_for_each(|note| say!("\n{} {}", paint("note:", WARY), printable(&note)))?;
    if !status.schedules.is_empty() || !status.freezes.is_empty() || !status.broken_rules.is_empty() {
        say!()?;
    }
    show_schedules(&status.schedules)?;
    for freeze in &status.freezes {
        let time = |time: Option<Time>| time.map(|time| Zone::default().show(time));
        let who = || {
            format!(
                "by {} ({})",
                freeze.by.as_deref().unwrap_or_default(),
                freeze.reason.as_deref().unwrap_or_default()
            )
        };
        let name = printable(&format!("{} on {}", freeze.name.clone().unwrap_or_else(who), freeze.covers));
        match (freeze.active, time(freeze.until)) {
            (true, until) => {
                say!("{} {name}, until {}", paint("frozen:", WARY), until.as_deref().unwrap_or("`belay unfreeze`"))
            }
            (false, _) => say!("freeze {name} starts {}", time(freeze.next).unwrap_or_default()),
        }?;
    }
    for rule in &status.broken_rules {
        say!("{} {}", paint("broken:", WARY), printable(&rule.to_string()))?;
    }
    if !status.diagnostics.is_empty() {
        say!()?;
    }
    snippet::show(&status.diagnostics)
}

pub fn show_drift(view: &queries::TargetView) -> io::Result<()> {
    const MOST_LINES: usize = 10;
    let queries::SyncView { sync, sync_detail, drift, health, health_detail } = &view.cluster;
    let name = printable(&view.target.to_string());
    if let Some(why) = health_detail {
        let label = if *health == queries::Health::Degraded { "degraded:" } else { "health unknown:" };
        say!("\n{} {name}: {}", paint(label, WARY), printable(why))?;
    }
    match (sync, &sync_detail.as_deref().map(printable)) {
        (Agreement::OutOfSync, why) => say!(
            "\n{} {name}{}",
            paint("drift:", WARY),
            why.as_ref().map(|why| format!("; {why}")).unwrap_or_default()
        )?,
        (Agreement::Unknown, Some(why)) if let Some(why) = why.strip_prefix(queries::INCOMPARABLE) => {
            say!("\n{} {name} cannot be compared: {why}", paint("note:", WARY))?
        }
        _ => {}
    }
    drift.iter().take(MOST_LINES).try_for_each(|field| say!("  {}", printable(&field.to_string())))?;
    if drift.len() > MOST_LINES { say!("  and more, which `--json` lists") } else { Ok(()) }
}

pub fn show_schedules(schedules: &[queries::ScheduleView]) -> io::Result<()> {
    schedules.iter().try_for_each(|schedule| {
        let zone = Zone::named(&schedule.timezone).unwrap_or_default();
        let next: Vec<String> =
            schedule.next.iter().map(|time| zone.show(*time).replace(&format!(" {}", zone.name()), "")).collect();
        let next = if next.is_empty() { "never again".to_owned() } else { format!("next on {}", next.join(", ")) };
        say!(
            "{}",
            printable(&format!("{} fires at \"{}\" {}: {next}", schedule.pipeline, schedule.cron, schedule.timezone))
        )
    })
}
