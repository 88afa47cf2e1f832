//! `belay logs`.

use serde_json::json;

use super::Format;
use crate::daemon::queries::{Query, RunDetail};
use crate::engine::RunId;
use crate::ui::cli::client::{Client, Connection, decode};
use crate::ui::cli::follow::Follower;
use crate::ui::cli::{Outcome, output};

#[derive(clap::Args)]
pub struct Logs {
    /// The run's id
    run: RunId,
    /// Keep printing until the run ends
    #[arg(short, long, conflicts_with = "json")]
    follow: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Logs {
    pub fn run(self) -> Outcome {
        let client = self.connection.open()?;
        if self.format.json {
            print_json(&client, self.run)
        } else if self.follow {
            Follower::new(false).follow(&self.connection, client, self.run).map(drop)
        } else {
            Follower::new(false).catch_up(&client, self.run).map(drop)
        }
    }
}

fn print_json(client: &Client, run: RunId) -> Outcome {
    let RunDetail { jobs, .. } = decode(client.ask(&Query::Run(run))?)?;
    let mut logs = Vec::new();
    for (job, stage) in jobs.iter().flat_map(|job| job.stages.iter().map(move |stage| (job, stage))) {
        for (step, attempt) in stage.steps.iter().filter_map(|step| Some((step, step.attempt.as_ref()?))) {
            let mut bytes = Vec::new();
            while let Some(chunk) =
                Some(client.log(run, attempt, bytes.len() as u64)?).filter(|chunk| !chunk.is_empty())
            {
                bytes.extend(chunk);
            }
            let log = String::from_utf8_lossy(&bytes);
            logs.push(json!({ "target": job.target, "stage": stage.id, "role": stage.role, "step": step.id, "status": step.status, "log": log }));
        }
    }
    Ok(output::json(&logs)?)
}
