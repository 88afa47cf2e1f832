//! The flags of commands that send the daemon one request and print its answer.

use std::io;

use serde::de::DeserializeOwned;
use serde_json::json;

use super::{ConnectionArgs, FormatArgs};
use crate::base::expr::Value;
use crate::base::text::{printable, word};
use crate::daemon::queries::Query;
use crate::daemon::writer::{Acted, Action};
use crate::engine::{RunId, RunStatus};
use crate::ui::cli::client::{Client, decode};
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::follow::Follower;
use crate::ui::cli::output::{self, say};

/// Where to send a request, and in which form to print the answer.
#[derive(clap::Args)]
pub struct RequestArgs {
    #[command(flatten)]
    pub format: FormatArgs,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

impl RequestArgs {
    /// Sends a query. Prints the answer as JSON, or has `print_text` print it.
    pub fn query<T: DeserializeOwned>(
        &self,
        query: &Query,
        print_text: impl FnOnce(T) -> io::Result<()>,
    ) -> CommandResult {
        self.query_with(&self.connection.open()?, query, print_text)
    }

    /// Like `query`, for a command that needs the client afterwards.
    pub fn query_with<T: DeserializeOwned>(
        &self,
        client: &Client,
        query: &Query,
        print_text: impl FnOnce(T) -> io::Result<()>,
    ) -> CommandResult {
        let answer = client.query(query)?;
        client.warn_if_stored();
        if self.format.json {
            output::json(&answer)?;
        } else {
            print_text(decode(answer)?)?;
        }
        Ok(())
    }

    /// Sends an action, and prints what the daemon did.
    pub fn send(&self, action: &Action) -> CommandResult {
        let acted = self.connection.open()?.act(action)?;
        if self.format.json {
            output::json(&acted)?;
        } else {
            print_notes(&acted)?;
        }
        Ok(())
    }
}

/// A request that starts or continues runs, which the command can wait for.
#[derive(clap::Args)]
pub struct WaitArgs {
    /// Show progress until the run ends, and exit with 1 unless it succeeds
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    pub request: RequestArgs,
}

impl WaitArgs {
    /// Sends an action. With `--wait`, follows its runs, and fails unless all of them succeed.
    pub fn send(&self, action: &Action) -> CommandResult {
        if !self.wait {
            return self.request.send(action);
        }
        let acted = self.request.connection.open()?.act(action)?;
        if !self.request.format.json {
            print_notes(&acted)?;
        }
        let mut results = Vec::new();
        for &run in &acted.runs {
            results.push(self.wait_for(run)?);
        }
        if self.request.format.json {
            output::json(&json!({ "runs": acted.runs, "notes": acted.notes, "results": results }))?;
        }
        let succeeded = word(&RunStatus::Succeeded);
        if results.iter().any(|run| run["status"] != succeeded) {
            return Err(CommandError::AlreadyReported);
        }
        Ok(())
    }

    /// Follows a run to its end, and returns the daemon's account of it.
    fn wait_for(&self, run: RunId) -> CommandResult<Value> {
        let connection = &self.request.connection;
        let follower = if self.request.format.json { Follower::quiet(run) } else { Follower::printing(run) };
        match follower.follow(connection, connection.open()?) {
            Ok(()) => {}
            // With nobody reading the progress, the exit code must still tell how the run ended.
            Err(CommandError::BrokenPipe) => Follower::quiet(run).follow(connection, connection.open()?)?,
            Err(error) => return Err(error),
        }
        connection.open()?.query(&Query::Run(run))
    }
}

/// A query for a list of recent records.
#[derive(clap::Args)]
pub struct ListArgs {
    /// How many to list [default: 20, or 100 with --json]
    #[arg(short = 'n', long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub request: RequestArgs,
}

impl ListArgs {
    /// Returns how many entries to ask for. `None` leaves that to the daemon, whose default is larger.
    pub fn limit_or_default(&self) -> Option<usize> {
        const TABLE_ROWS: usize = 20;
        if self.limit.is_none() && !self.request.format.json { Some(TABLE_ROWS) } else { self.limit }
    }

    /// Sends a query, and prints a row for each entry of the answer.
    pub fn print_table<T: DeserializeOwned, const N: usize>(
        &self,
        query: &Query,
        headings: [&str; N],
        row: impl Fn(T) -> [String; N],
    ) -> CommandResult {
        self.request.query(query, |entries: Vec<T>| {
            if entries.is_empty() {
                return say!("there are none");
            }
            output::table(headings, entries.into_iter().map(row))
        })
    }
}

fn print_notes(acted: &Acted) -> io::Result<()> {
    for line in acted.lines() {
        say!("{}", printable(&line))?;
    }
    Ok(())
}
