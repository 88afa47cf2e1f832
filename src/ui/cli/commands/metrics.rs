//! `belay metrics`.

use std::time::Duration;

use super::Format;
use crate::base::text::{count, printable};
use crate::base::time::format_duration;
use crate::daemon::queries::{Dora, DoraQuery, Query};
use crate::model::analysis::figure;
use crate::ui::cli::Outcome;
use crate::ui::cli::client::Connection;
use crate::ui::cli::output::{self, say};

#[derive(clap::Args)]
pub struct Metrics {
    /// How many days to cover, today included
    #[arg(long, value_name = "N", default_value_t = 30)]
    days: u32,
    /// Only this service
    #[arg(long)]
    service: Option<String>,
    /// This environment [default: those of production, or all if there are none]
    #[arg(long = "env", value_name = "ENV")]
    environment: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Metrics {
    pub fn run(self) -> Outcome {
        let query =
            Query::Metrics(DoraQuery { days: Some(self.days), service: self.service, environment: self.environment });
        self.connection.open()?.show(&query, self.format.json, |Dora { days, environments, total, .. }| {
            let places = Vec::from_iter(environments).join(", ");
            say!(
                "{}{}\n",
                count(days as usize, "day"),
                if places.is_empty() { places } else { printable(&format!(" in {places}")) }
            )?;
            let time = |seconds: Option<u64>| {
                seconds.map_or("-".to_owned(), |seconds| format_duration(Duration::from_secs(seconds), 2))
            };
            let rate = total.change_failure_rate.map_or("-".to_owned(), |rate| format!("{}%", figure(rate * 100.0)));
            let open =
                if total.unrestored > 0 { format!("; {} not restored yet", total.unrestored) } else { String::new() };
            let rows = [
                (
                    "deployment frequency",
                    format!("{} a day", figure(total.deployments_per_day)),
                    count(total.deployments, "deployment"),
                ),
                ("lead time for changes", time(total.lead_time_seconds), "median, from commit to live".to_owned()),
                ("change failure rate", rate, format!("{} failed or rolled back", total.failures)),
                (
                    "time to restore",
                    time(total.time_to_restore_seconds),
                    format!("median, from the start of a bad deployment{open}"),
                ),
            ];
            output::table(["METRIC", "VALUE", "OF"], rows.map(|(name, value, basis)| [name.to_owned(), value, basis]))
        })
    }
}
