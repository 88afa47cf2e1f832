//! `belay audit`: lists the audit trail.

use crate::base::text::printable;
use crate::daemon::queries::Query;
use crate::daemon::store::{AuditEntry, AuditQuery};
use crate::engine::RunId;
use crate::ui::cli::args::ListArgs;
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output::cell;

const HEADINGS: [&str; 8] = ["ENTRY", "TIME", "ACTOR", "ACTION", "RUN", "TARGET", "RELEASE", "DETAIL"];

#[derive(clap::Args)]
pub struct Audit {
    /// Only what this token did
    #[arg(long)]
    actor: Option<String>,
    /// Only what concerns this service
    #[arg(long)]
    service: Option<String>,
    /// Only what concerns this run
    #[arg(long)]
    run: Option<RunId>,
    /// Only entries older than this one
    #[arg(long, value_name = "ENTRY")]
    before: Option<u64>,
    #[command(flatten)]
    list: ListArgs,
}

impl Audit {
    pub fn run(self) -> CommandResult {
        let query = AuditQuery {
            actor: self.actor,
            service: self.service.clone(),
            run: self.run,
            before: self.before,
            limit: self.list.limit_or_default(),
        };
        self.list.print_table(&Query::Audit(query), HEADINGS, |entry| row(entry, self.service.as_deref()))
    }
}

fn row(mut entry: AuditEntry, only_service: Option<&str>) -> [String; 8] {
    // The service that was asked about must not be lost among the other services of a large run.
    if let Some(service) = only_service {
        entry.services.retain(|name, _| name == service);
    }
    [
        entry.id.to_string(),
        entry.at.to_string(),
        cell(&entry.actor),
        cell(&entry.action),
        entry.run.map(|run| run.to_string()).unwrap_or_default(),
        printable(&entry.concerns()),
        entry.release.map(|release| release.to_string()).unwrap_or_default(),
        printable(&entry.detail),
    ]
}
