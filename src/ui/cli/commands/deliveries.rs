//! `belay deliveries`: lists the webhooks, schedules and artifacts that could have started a run.

use crate::base::text::printable;
use crate::daemon::queries::{DeliveriesQuery, Query};
use crate::daemon::store::Delivery;
use crate::ui::cli::args::ListArgs;
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output::{self, cell, optional_cell};

const HEADINGS: [&str; 6] = ["WHEN", "KIND", "PIPELINE", "EVENT", "VERDICT", "DETAIL"];

#[derive(clap::Args)]
pub struct Deliveries {
    /// Only this pipeline's
    #[arg(long)]
    pipeline: Option<String>,
    #[command(flatten)]
    list: ListArgs,
}

impl Deliveries {
    pub fn run(self) -> CommandResult {
        let query = DeliveriesQuery { pipeline: self.pipeline, limit: self.list.limit_or_default() };
        self.list.print_table(&Query::Deliveries(query), HEADINGS, row)
    }
}

fn row(delivery: Delivery) -> [String; 6] {
    [
        output::ago(delivery.at),
        cell(&delivery.kind),
        optional_cell(delivery.pipeline.as_deref()),
        optional_cell(delivery.event.as_deref()),
        output::status(&delivery.verdict),
        printable(&delivery.detail),
    ]
}
