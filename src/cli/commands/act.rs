//! The commands that ask the daemon to do something. Each is one request.

use super::{Format, TargetArguments};
use crate::catalog::TargetFilter;
use crate::cli::client::Connection;
use crate::cli::follow::Follower;
use crate::cli::output::{self, say};
use crate::cli::{Failure, Outcome};
use crate::daemon::{Action, CancelRequest, PauseRequest, RollbackRequest, RunRequest};
use crate::engine::{ReleaseId, RunId, RunStatus};
use crate::report::Targets;
use crate::text::printable;

#[derive(clap::Args)]
struct Sending {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
struct Waiting {
    /// Show progress until the run ends, and exit with 1 unless it succeeds
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    sending: Sending,
}

impl Sending {
    fn send(&self, action: &Action) -> Result<Vec<RunId>, Failure> {
        let acted = self.connection.open()?.act(action)?;
        if self.format.json {
            output::json(&acted)?;
        } else {
            acted.notes.iter().try_for_each(|note| say!("{}", printable(note)))?;
        }
        Ok(acted.runs)
    }
}

impl Waiting {
    fn send(&self, action: &Action) -> Outcome {
        let Sending { format, connection } = &self.sending;
        let mut fine = true;
        for run in self.sending.send(action)?.into_iter().filter(|_| self.wait) {
            let followed = Follower::new(format.json).follow(connection, connection.open()?, run);
            // With nobody reading the progress, the exit code must still tell how the run ended.
            let status = match followed {
                Err(Failure::OutputClosed) => Follower::new(true).follow(connection, connection.open()?, run),
                other => other,
            };
            fine &= status? == RunStatus::Succeeded;
        }
        Failure::unless(fine)
    }
}

#[derive(clap::Args)]
pub struct Run {
    /// The pipeline's id
    pipeline: String,
    /// A value for one of the pipeline's inputs (repeatable)
    #[arg(short, long = "input", value_name = "NAME=VALUE", value_parser = name_and_value)]
    inputs: Vec<(String, String)>,
    /// Only this service (repeatable)
    #[arg(long = "service", value_name = "SERVICE")]
    services: Vec<String>,
    /// Only this environment (repeatable)
    #[arg(long = "env", value_name = "ENV")]
    environments: Vec<String>,
    /// Only this infrastructure (repeatable)
    #[arg(long = "infra", value_name = "INFRA")]
    infrastructures: Vec<String>,
    #[command(flatten)]
    waiting: Waiting,
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

impl Run {
    pub fn run(self) -> Outcome {
        let Self { pipeline, inputs, services, environments, infrastructures, waiting } = self;
        let inputs = inputs.into_iter().map(|(name, value)| (name, value.into())).collect();
        waiting.send(&Action::Run(RunRequest {
            pipeline,
            inputs,
            filter: TargetFilter { services, environments, infrastructures },
        }))
    }
}

#[derive(clap::Args)]
pub struct Retry {
    /// The run's id
    run: RunId,
    #[command(flatten)]
    waiting: Waiting,
}

impl Retry {
    pub fn run(self) -> Outcome {
        self.waiting.send(&Action::Retry(self.run))
    }
}

#[derive(clap::Args)]
pub struct Cancel {
    /// The run's id
    run: RunId,
    /// Stop a rollback under way too, which leaves its target needing attention
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    sending: Sending,
}

impl Cancel {
    pub fn run(self) -> Outcome {
        self.sending.send(&Action::Cancel(self.run, CancelRequest { force: self.force })).map(drop)
    }
}

#[derive(clap::Args)]
#[command(mut_arg("environment", |argument| argument.required(true).help("The environment's id")))]
pub struct Rollback {
    #[command(flatten)]
    targets: TargetArguments,
    /// The release to restore, from `belay history` [default: the one before]
    #[arg(long, value_name = "RELEASE")]
    to: Option<ReleaseId>,
    #[command(flatten)]
    waiting: Waiting,
}

impl Rollback {
    pub fn run(self) -> Outcome {
        self.waiting.send(&Action::Rollback(RollbackRequest { targets: self.targets.into(), to: self.to }))
    }
}

#[derive(clap::Args)]
pub struct Pause {
    #[command(flatten)]
    targets: TargetArguments,
    /// Shown by `status` and `why`
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    sending: Sending,
}

impl Pause {
    pub fn run(self) -> Outcome {
        self.sending.send(&Action::Pause(PauseRequest { targets: self.targets.into(), reason: self.reason })).map(drop)
    }
}

#[derive(clap::Args)]
pub struct OnTargets {
    #[command(flatten)]
    targets: TargetArguments,
    #[command(flatten)]
    sending: Sending,
}

impl OnTargets {
    pub fn run(self, action: fn(Targets) -> Action) -> Outcome {
        self.sending.send(&action(self.targets.into())).map(drop)
    }
}
