//! `belay metrics`: shows the four DORA metrics.

use std::io;
use std::time::Duration;

use crate::base::text::{count, printable};
use crate::base::time::format_duration;
use crate::daemon::queries::{Dora, DoraQuery, Figures, Query};
use crate::model::analysis::figure;
use crate::ui::cli::args::RequestArgs;
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output::{self, say};

/// Stands for a metric that has nothing to be computed from.
const NO_VALUE: &str = "-";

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
    request: RequestArgs,
}

impl Metrics {
    pub fn run(self) -> CommandResult {
        let query = DoraQuery { days: Some(self.days), service: self.service, environment: self.environment };
        self.request.query(&Query::Metrics(query), print_metrics)
    }
}

fn print_metrics(dora: Dora) -> io::Result<()> {
    let mut title = count(dora.days as usize, "day");
    let environments = dora.environments.into_iter().collect::<Vec<_>>().join(", ");
    if !environments.is_empty() {
        title.push_str(&printable(&format!(" in {environments}")));
    }
    say!("{title}\n")?;
    output::table(["METRIC", "VALUE", "OF"], rows(&dora.total))
}

fn rows(total: &Figures) -> [[String; 3]; 4] {
    let frequency = format!("{} a day", figure(total.deployments_per_day));
    let lead_time = duration(total.lead_time_seconds);
    let failure_rate = match total.change_failure_rate {
        Some(rate) => format!("{}%", figure(rate * 100.0)),
        None => NO_VALUE.to_owned(),
    };
    let mut restore_basis = "median, from the start of a bad deployment".to_owned();
    if total.unrestored > 0 {
        restore_basis.push_str(&format!("; {} not restored yet", total.unrestored));
    }
    [
        ["deployment frequency".to_owned(), frequency, count(total.deployments, "deployment")],
        ["lead time for changes".to_owned(), lead_time, "median, from commit to live".to_owned()],
        ["change failure rate".to_owned(), failure_rate, format!("{} failed or rolled back", total.failures)],
        ["time to restore".to_owned(), duration(total.time_to_restore_seconds), restore_basis],
    ]
}

fn duration(seconds: Option<u64>) -> String {
    match seconds {
        Some(seconds) => format_duration(Duration::from_secs(seconds), 2),
        None => NO_VALUE.to_owned(),
    }
}
