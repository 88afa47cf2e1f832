//! `belay delegates`: lists the delegates that have connected to the daemon.

use crate::base::calendar::Zone;
use crate::runner::delegate::DelegateView;
use crate::ui::cli::args::RequestArgs;
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output::{self, cell, say};

const HEADINGS: [&str; 5] = ["NAME", "TAGS", "STATE", "STEPS", "VERSION"];

#[derive(clap::Args)]
pub struct Delegates {
    #[command(flatten)]
    request: RequestArgs,
}

impl Delegates {
    pub fn run(self) -> CommandResult {
        let answer = self.request.connection.open()?.call(reqwest::Method::GET, "delegates")?;
        if self.request.format.json {
            return Ok(output::json(&answer)?);
        }
        let delegates: Vec<DelegateView> = serde_json::from_value(answer).unwrap_or_default();
        if delegates.is_empty() {
            say!("no delegate has connected since the daemon started; `belay delegate --help` says how")?;
        } else {
            output::table(HEADINGS, delegates.iter().map(row))?;
        }
        Ok(())
    }
}

fn row(delegate: &DelegateView) -> [String; 5] {
    let state = if delegate.connected {
        "connected".to_owned()
    } else {
        format!("silent since {}", Zone::default().show(delegate.last_heard_at))
    };
    [
        cell(&delegate.name),
        cell(&delegate.tags.join(", ")),
        cell(&state),
        delegate.attempts.len().to_string(),
        cell(&delegate.version),
    ]
}
