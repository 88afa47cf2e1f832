//! `belay deliveries`, `belay notifications` and `belay audit`.

use super::act::Sending;
use crate::base::text::printable;
use crate::daemon::queries::{DeliveriesQuery, Query};
use crate::daemon::queries::{OutboxMessageView, OutboxQuery};
use crate::daemon::store::{AuditEntry, AuditQuery, Delivery};
use crate::daemon::writer::{Action, TestRequest};
use crate::engine::RunId;
use crate::ui::cli::Outcome;
use crate::ui::cli::output::{self, cell, say};

#[derive(clap::Args)]
struct Listing {
    /// How many to list [default: 20, or 100 with --json]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    sending: Sending,
}

impl Listing {
    fn limit(&self) -> Option<usize> {
        self.limit.or((!self.sending.format.json).then_some(20))
    }

    fn show<T: serde::de::DeserializeOwned, const N: usize>(
        &self,
        query: &Query,
        headings: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Outcome {
        self.sending.connection.open()?.show(query, self.sending.format.json, |entries: Vec<T>| {
            if entries.is_empty() { say!("there are none") } else { output::table(headings, entries.iter().map(row)) }
        })
    }
}

#[derive(clap::Args)]
pub struct Deliveries {
    /// Only this pipeline's
    #[arg(long)]
    pipeline: Option<String>,
    #[command(flatten)]
    listing: Listing,
}

impl Deliveries {
    pub fn run(self) -> Outcome {
        let query = Query::Deliveries(DeliveriesQuery { pipeline: self.pipeline, limit: self.listing.limit() });
        self.listing.show(&query, ["WHEN", "KIND", "PIPELINE", "EVENT", "VERDICT", "DETAIL"], |delivery: &Delivery| {
            let optional = |text: &Option<String>| cell(text.as_deref().unwrap_or_default());
            [
                output::ago(delivery.at),
                cell(&delivery.kind),
                optional(&delivery.pipeline),
                optional(&delivery.event),
                output::status(&delivery.verdict),
                printable(&delivery.detail),
            ]
        })
    }
}

#[derive(clap::Args)]
pub struct Notifications {
    /// Send a test through this notification; one of a pipeline is PIPELINE/NAME
    #[arg(long, value_name = "NAME")]
    test: Option<String>,
    #[command(flatten)]
    listing: Listing,
}

impl Notifications {
    pub fn run(self) -> Outcome {
        if let Some(name) = self.test {
            return self.listing.sending.send(&Action::TestNotification(TestRequest { name }));
        }
        let query = Query::Notifications(OutboxQuery { limit: self.listing.limit() });
        self.listing.show(
            &query,
            ["WHEN", "NOTIFICATION", "EVENT", "STATE", "TRIES", "TITLE", "PROBLEM"],
            |letter: &OutboxMessageView| {
                [
                    output::ago(letter.at),
                    cell(&letter.notification),
                    crate::base::text::word(&letter.event),
                    output::status(&letter.state),
                    letter.tries.to_string(),
                    cell(&letter.title),
                    printable(letter.problem.as_deref().unwrap_or_default()),
                ]
            },
        )
    }
}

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
    listing: Listing,
}

impl Audit {
    pub fn run(self) -> Outcome {
        let Self { actor, service, run, before, listing } = self;
        let query = Query::Audit(AuditQuery { actor, service: service.clone(), run, before, limit: listing.limit() });
        listing.show(
            &query,
            ["ENTRY", "TIME", "ACTOR", "ACTION", "RUN", "TARGET", "RELEASE", "DETAIL"],
            |entry: &AuditEntry| {
                let number = |id: Option<u64>| id.map(|id| id.to_string()).unwrap_or_default();
                let mut entry = entry.clone();
                // The service that was asked about must not be lost among a large run's others.
                if let Some(wanted) = &service {
                    entry.services.retain(|name, _| name == wanted);
                }
                [
                    entry.id.to_string(),
                    entry.at.to_string(),
                    cell(&entry.actor),
                    cell(&entry.action),
                    number(entry.run),
                    printable(&entry.concerns()),
                    number(entry.release),
                    printable(&entry.detail),
                ]
            },
        )
    }
}
