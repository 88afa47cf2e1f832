//! `belay logs`: prints the logs of a run's steps.

use serde_json::json;

use crate::engine::RunId;
use crate::ui::cli::args::{ConnectionArgs, FormatArgs};
use crate::ui::cli::client::Client;
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::follow::Follower;
use crate::ui::cli::output;

#[derive(clap::Args)]
pub struct Logs {
    /// The run's id
    run: RunId,
    /// Keep printing until the run ends
    #[arg(short, long, conflicts_with = "json")]
    follow: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl Logs {
    pub fn run(self) -> CommandResult {
        let client = self.connection.open()?;
        if self.format.json {
            print_json(&client, self.run)?;
        } else if self.follow {
            Follower::printing(self.run).follow(&self.connection, client)?;
        } else {
            Follower::printing(self.run).catch_up(&client)?;
        }
        Ok(())
    }
}

fn print_json(client: &Client, run: RunId) -> CommandResult {
    let mut entries = Vec::new();
    for job in client.run_detail(run)?.jobs {
        for stage in &job.stages {
            for step in &stage.steps {
                let Some(attempt) = &step.attempt else { continue };
                let log = read_whole_log(client, run, attempt)?;
                entries.push(json!({
                    "target": job.target,
                    "stage": stage.id,
                    "role": stage.role,
                    "step": step.id,
                    "status": step.status,
                    "log": String::from_utf8_lossy(&log),
                }));
            }
        }
    }
    Ok(output::json(&entries)?)
}

fn read_whole_log(client: &Client, run: RunId, attempt: &str) -> CommandResult<Vec<u8>> {
    let mut log = Vec::new();
    loop {
        let chunk = client.log_chunk(run, attempt, log.len() as u64)?;
        if chunk.is_empty() {
            return Ok(log);
        }
        log.extend(chunk);
    }
}
