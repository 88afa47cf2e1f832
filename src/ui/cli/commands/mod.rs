//! The commands.

mod act;
mod approve;
mod backup;
mod delegate;
mod demo;
mod diff;
mod doctor;
mod freeze;
mod history;
mod intervene;
mod logs;
mod manual;
mod metrics;
mod plan;
mod records;
mod render;
mod runs;
mod secret;
mod serve;
mod show;
mod status;
mod templates;
mod token;
mod validate;
mod why;

pub use self::act::name_and_value;
use super::Outcome;
use super::args::{login as sign_in, runner as running};
use crate::daemon::queries::Targets;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a small Git repository, serve it, and say what to try
    Demo(demo::Demo),
    /// Watch a repository and deploy what its commits change
    Serve(serve::Serve),
    /// Run steps for a daemon elsewhere, connecting only outward
    Delegate(delegate::Delegate),
    /// Check a folder or files, without Git or a daemon
    Validate(validate::Validate),
    /// Show what changed between two commits, and the runs that would follow
    Plan(plan::Plan),
    /// Print a service's manifests as they would be applied
    Render(render::Render),
    /// Compare manifests with what their clusters have
    Diff(diff::Diff),
    /// List the repository's and the built-in templates, or describe one
    Templates(templates::Templates),
    /// Print a JSON Schema of entity files, for editors
    Schema,
    /// Show what is live where
    Status(status::Status),
    /// Print a link that logs you in to the dashboard, once
    Dashboard(sign_in::Dashboard),
    /// Explain why a service did or did not deploy
    Why(why::Why),
    /// List runs, newest first
    Runs(runs::Runs),
    /// Show a run's graph of stages, its targets and its steps
    Show(show::Show),
    /// Print a run's logs
    Logs(logs::Logs),
    /// List a service's releases, newest first
    History(history::History),
    /// Show the four DORA metrics
    Metrics(metrics::Metrics),
    /// Start a pipeline at the tip of the first branch
    Run(act::Run),
    /// Try again what a run did not get done, with its commit and inputs
    Retry(act::Retry),
    /// Stop a run, and roll back what it has begun to change
    Cancel(act::Cancel),
    /// Let a waiting run go on
    Approve(approve::Approve),
    /// Refuse a waiting run
    Reject(approve::Vote),
    /// Say what comes of a failed step that waits for a person
    Intervene(intervene::Intervene),
    /// Give a waiting run the inputs that it asks for
    Input(intervene::Input),
    /// Deploy what the source environment has proved
    Promote(act::Promote),
    /// Go back to an earlier release, and pause the target
    Rollback(act::Rollback),
    /// Keep every trigger away from a service's targets
    Pause(act::Pause),
    /// Undo `pause`, and clear `needs-attention`
    Resume(act::Resume),
    /// Delete the objects of a service that has left Git, and forget its targets
    Remove(act::Remove),
    /// Stop every deployment from starting
    Freeze(freeze::Freeze),
    /// Undo `freeze`
    Unfreeze(freeze::Scope),
    /// List recent webhooks, scheduled firings and new artifacts, with what came of each
    Deliveries(records::Deliveries),
    /// List the notifications in the outbox, or send a test
    Notifications(records::Notifications),
    /// List the delegates that have connected
    Delegates(delegate::Delegates),
    /// List who did what to which release
    Audit(records::Audit),
    /// Make, list and revoke API tokens
    #[command(subcommand)]
    Token(token::Token),
    /// Encrypt secrets for the repository
    #[command(subcommand)]
    Secret(secret::Secret),
    /// Check the repository, clusters, tools and secrets, with the flags of `serve`
    Doctor(doctor::Doctor),
    /// Copy the state to a file, even while the daemon runs
    Backup(backup::Backup),
    /// Make a state folder from a backup
    Restore(backup::Restore),
    /// Delete now what is too old to be kept
    Prune(backup::Prune),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Write the man pages
    Man(manual::Man),
    #[command(hide = true)]
    Supervise,
    #[command(hide = true)]
    Fetch,
}

impl Command {
    pub fn run(self) -> Outcome {
        match self {
            Self::Demo(command) => command.run(),
            Self::Serve(command) => command.run(),
            Self::Delegate(command) => command.run(),
            Self::Delegates(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Backup(command) => command.run(),
            Self::Restore(command) => command.run(),
            Self::Prune(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
            Self::Validate(command) => command.run(),
            Self::Plan(command) => command.run(),
            Self::Status(command) => command.run(),
            Self::Why(command) => command.run(),
            Self::Runs(command) => command.run(),
            Self::Show(command) => command.run(),
            Self::Logs(command) => command.run(),
            Self::History(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Retry(command) => command.run(),
            Self::Cancel(command) => command.run(),
            Self::Rollback(command) => command.run(),
            Self::Pause(command) => command.run(),
            Self::Resume(command) => command.run(),
            Self::Remove(command) => command.run(),
            Self::Render(command) => command.run(),
            Self::Diff(command) => command.run(),
            Self::Approve(command) => command.run(),
            Self::Promote(command) => command.run(),
            Self::Freeze(command) => command.run(),
            Self::Deliveries(command) => command.run(),
            Self::Audit(command) => command.run(),
            Self::Notifications(command) => command.run(),
            Self::Metrics(command) => command.run(),
            Self::Dashboard(command) => command.run(),
            Self::Token(command) => command.run(),
            Self::Secret(command) => command.run(),
            Self::Templates(command) => command.run(),
            Self::Intervene(command) => command.run(),
            Self::Input(command) => command.run(),
            Self::Schema => Ok(super::output::json(&crate::model::entities::schema())?),
            Self::Reject(command) => command.reject(),
            Self::Unfreeze(command) => command.unfreeze(),
            Self::Supervise => Ok(crate::runner::supervise()?),
            Self::Fetch => Ok(crate::daemon::git::fetch_for_parent()?),
        }
    }
}

#[derive(clap::Args)]
struct TargetArguments {
    /// The service's id
    service: String,
    /// Only in this environment
    #[arg(value_name = "ENV")]
    environment: Option<String>,
    /// Only on this infrastructure
    #[arg(long = "infra", value_name = "INFRA")]
    infrastructure: Option<String>,
}

impl From<TargetArguments> for Targets {
    fn from(TargetArguments { service, environment, infrastructure }: TargetArguments) -> Self {
        Self { service, environment, infrastructure }
    }
}

#[derive(clap::Args)]
struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Reads `--path`, which must stay inside the repository.
pub fn subfolder(text: &str) -> Result<std::path::PathBuf, String> {
    let parts = text.split('/').filter(|part| !matches!(*part, "" | "."));
    if parts.clone().any(|part| part == "..") {
        Err("it must be a folder inside the repository".to_owned())
    } else {
        Ok(parts.collect())
    }
}
