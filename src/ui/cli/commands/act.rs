//! The commands that ask the daemon to do something. Each is one request.

use std::io::{self, IsTerminal, Write};

use super::{Format, TargetArguments};
use crate::base::text::printable;
use crate::base::text::word;
use crate::daemon::queries::Query;
use crate::daemon::queries::Targets;
use crate::daemon::writer::{Acted, PromoteRequest, RemoveRequest, RetryRequest};
use crate::daemon::writer::{Action, CancelRequest, PauseRequest, RollbackRequest, RunRequest};
use crate::engine::{ReleaseId, RunId, RunStatus};
use crate::model::catalog::TargetFilter;
use crate::ui::cli::client::Connection;
use crate::ui::cli::follow::Follower;
use crate::ui::cli::output::{self, say};
use crate::ui::cli::{Failure, Outcome};

#[derive(clap::Args)]
pub(super) struct Sending {
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(clap::Args)]
pub(super) struct Waiting {
    /// Show progress until the run ends, and exit with 1 unless it succeeds
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    pub sending: Sending,
}

impl Sending {
    pub fn send(&self, action: &Action) -> Outcome {
        self.print(&self.connection.open()?.act(action)?)
    }

    fn print(&self, acted: &Acted) -> Outcome {
        Ok(if self.format.json {
            output::json(acted)
        } else {
            acted.notes.iter().try_for_each(|note| say!("{}", printable(note)))
        }?)
    }
}

impl Waiting {
    pub fn send(&self, action: &Action) -> Outcome {
        let Sending { format, connection } = &self.sending;
        let acted = connection.open()?.act(action)?;
        if !self.wait || !format.json {
            self.sending.print(&acted)?;
        }
        let mut results = Vec::new();
        for &run in acted.runs.iter().filter(|_| self.wait) {
            // With nobody reading the progress, the exit code must still tell how the run ended.
            match Follower::new(format.json).follow(connection, connection.open()?, run) {
                Err(Failure::OutputClosed) => Follower::new(true).follow(connection, connection.open()?, run),
                other => other,
            }?;
            results.push(connection.open()?.ask(&Query::Run(run))?);
        }
        if self.wait && format.json {
            output::json(&serde_json::json!({ "runs": acted.runs, "notes": acted.notes, "results": results }))?;
        }
        Failure::unless(results.iter().all(|run| run["status"] == word(&RunStatus::Succeeded)))
    }
}

#[derive(clap::Args)]
pub(super) struct FreezeOverride {
    /// For admins: let this run deploy during a freeze; approvals still apply
    #[arg(long, value_name = "REASON")]
    pub override_freeze: Option<String>,
}

#[derive(clap::Args)]
struct Exceptions {
    #[command(flatten)]
    freeze: FreezeOverride,
    /// For admins: promote without waiting for the soak time
    #[arg(long, value_name = "REASON")]
    skip_soak: Option<String>,
}

#[derive(clap::Args)]
pub struct Promote {
    /// The service's id
    service: String,
    /// The environment to promote to
    #[arg(long, value_name = "ENV")]
    to: String,
    /// Only this infrastructure
    #[arg(long = "infra", value_name = "INFRA")]
    infrastructure: Option<String>,
    /// The pipeline to use, if several promote there
    #[arg(long)]
    pipeline: Option<String>,
    /// Overwrite a hotfix, or a newer promotion
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    exceptions: Exceptions,
    #[command(flatten)]
    waiting: Waiting,
}

impl Promote {
    pub fn run(self) -> Outcome {
        let Self {
            service,
            to,
            infrastructure,
            pipeline,
            force,
            exceptions: Exceptions { freeze, skip_soak },
            waiting,
        } = self;
        let targets = Targets { service, environment: Some(to), infrastructure };
        waiting.send(&Action::Promote(PromoteRequest {
            targets,
            pipeline,
            force,
            override_freeze: freeze.override_freeze,
            skip_soak,
        }))
    }
}

#[derive(clap::Args)]
pub struct Run {
    /// The pipeline's id
    pipeline: String,
    /// A value for one of the pipeline's inputs (repeatable)
    #[arg(short, long = "input", value_name = "NAME=VALUE", value_parser = name_and_value)]
    inputs: Vec<(String, String)>,
    /// Take values from this input set; later ones win, and `--input` over all (repeatable)
    #[arg(long = "input-set", value_name = "SET")]
    input_sets: Vec<String>,
    /// Only this stage, or group of stages (repeatable)
    #[arg(long = "stage", value_name = "STAGE")]
    stages: Vec<String>,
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
    exceptions: Exceptions,
    #[command(flatten)]
    waiting: Waiting,
}

pub fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

impl Run {
    pub fn run(self) -> Outcome {
        let Self { pipeline, inputs, input_sets, stages, services, environments, infrastructures, exceptions, waiting } =
            self;
        let inputs = inputs.into_iter().map(|(name, value)| (name, value.into())).collect();
        waiting.send(&Action::Run(RunRequest {
            pipeline,
            inputs,
            input_sets,
            stages,
            filter: TargetFilter { services, environments, infrastructures },
            override_freeze: exceptions.freeze.override_freeze,
            skip_soak: exceptions.skip_soak,
        }))
    }
}

#[derive(clap::Args)]
pub struct Retry {
    /// The run's id
    run: RunId,
    #[command(flatten)]
    freeze: FreezeOverride,
    #[command(flatten)]
    waiting: Waiting,
}

impl Retry {
    pub fn run(self) -> Outcome {
        self.waiting.send(&Action::Retry(self.run, RetryRequest { override_freeze: self.freeze.override_freeze }))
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
        self.sending.send(&Action::Cancel(self.run, CancelRequest { force: self.force }))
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
        self.sending.send(&Action::Pause(PauseRequest { targets: self.targets.into(), reason: self.reason }))
    }
}

#[derive(clap::Args)]
pub struct Resume {
    #[command(flatten)]
    targets: TargetArguments,
    #[command(flatten)]
    sending: Sending,
}

impl Resume {
    pub fn run(self) -> Outcome {
        self.sending.send(&Action::Resume(self.targets.into()))
    }
}

#[derive(clap::Args)]
pub struct Remove {
    #[command(flatten)]
    targets: TargetArguments,
    /// Leave its objects in the cluster
    #[arg(long)]
    keep_objects: bool,
    /// Only list what would be deleted
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first; without a terminal, it never does
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    waiting: Waiting,
}

impl Remove {
    pub fn run(self) -> Outcome {
        let targets = Targets::from(self.targets);
        let action = |dry_run| {
            Action::Remove(RemoveRequest {
                targets: targets.clone(),
                keep_objects: self.keep_objects,
                dry_run,
                reviews: Default::default(),
            })
        };
        let can_ask = io::stdin().is_terminal() && io::stderr().is_terminal();
        if can_ask && !self.yes && !self.dry_run {
            let planned = self.waiting.sending.connection.open()?.act(&action(true))?;
            if !is_agreed(&planned.notes)? {
                return Err(Failure::new("nothing was removed", "answer `y`, or pass `--yes`"));
            }
        }
        self.waiting.send(&action(self.dry_run))
    }
}

/// Asks on standard error, so that the output of `--json` stays whole.
fn is_agreed(plan: &[String]) -> io::Result<bool> {
    let mut terminal = io::stderr();
    for line in plan {
        writeln!(terminal, "{}", printable(line))?;
    }
    write!(terminal, "Remove? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
