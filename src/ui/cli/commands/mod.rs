//! The commands. Each has a file of its own, named after it: `belay rollback` is in `rollback.rs`.
//!
//! To add a command, write its file, with a `clap::Args` struct that has a `run` method. Then name it here three
//! times: as a module, as a variant of `Command`, and in `Command::run`. The variant's doc comment is the command's
//! summary in `--help`, and the order of the variants is the order there.

mod adopt;
mod approve;
mod audit;
mod backup;
mod cancel;
mod completions;
mod dashboard;
mod delegate;
mod delegates;
mod deliveries;
mod demo;
mod diff;
mod doctor;
mod fetch;
mod freeze;
mod history;
mod input;
mod intervene;
mod logs;
mod man;
mod metrics;
mod notifications;
mod pause;
mod plan;
mod promote;
mod prune;
mod receive_pack;
mod recorded_status;
mod reject;
mod remove;
mod render;
mod restore;
mod resume;
mod retry;
mod rollback;
mod run;
mod runs;
mod schema;
mod secret;
mod serve;
mod show;
mod status;
mod supervise;
mod templates;
mod token;
mod unfreeze;
mod validate;
mod why;

use super::error::CommandResult;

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
    Dashboard(dashboard::Dashboard),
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
    Run(run::Run),
    /// Try again what a run did not get done, with its commit and inputs
    Retry(retry::Retry),
    /// Stop a run, and roll back what it has begun to change
    Cancel(cancel::Cancel),
    /// Let a waiting run go on
    Approve(approve::Approve),
    /// Refuse a waiting run
    Reject(reject::Reject),
    /// Say what comes of a failed step that waits for a person
    Intervene(intervene::Intervene),
    /// Give a waiting run the inputs that it asks for
    Input(input::Input),
    /// Deploy what the source environment has proved
    Promote(promote::Promote),
    /// Go back to an earlier release, and pause the target
    Rollback(rollback::Rollback),
    /// Say what is running on a target, and deploy nothing
    Adopt(adopt::Adopt),
    /// Keep every trigger away from a service's targets
    Pause(pause::Pause),
    /// Undo `pause`, and clear `needs-attention`
    Resume(resume::Resume),
    /// Delete the objects of a service that has left Git, and forget its targets
    Remove(remove::Remove),
    /// Stop every deployment from starting
    Freeze(freeze::Freeze),
    /// Undo `freeze`
    Unfreeze(unfreeze::Unfreeze),
    /// List recent webhooks, scheduled firings and new artifacts, with what came of each
    Deliveries(deliveries::Deliveries),
    /// List the notifications in the outbox, or send a test
    Notifications(notifications::Notifications),
    /// List the delegates that have connected
    Delegates(delegates::Delegates),
    /// List who did what to which release
    Audit(audit::Audit),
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
    Restore(restore::Restore),
    /// Delete now what is too old to be kept
    Prune(prune::Prune),
    /// Print a shell's completion script
    Completions(completions::Completions),
    /// Write the man pages
    Man(man::Man),
    #[command(hide = true)]
    Supervise,
    #[command(hide = true)]
    Fetch,
    #[command(hide = true)]
    ReceivePack { repository: std::path::PathBuf },
}

impl Command {
    pub fn run(self) -> CommandResult {
        match self {
            Self::Demo(command) => command.run(),
            Self::Serve(command) => command.run(),
            Self::Delegate(command) => command.run(),
            Self::Validate(command) => command.run(),
            Self::Plan(command) => command.run(),
            Self::Render(command) => command.run(),
            Self::Diff(command) => command.run(),
            Self::Templates(command) => command.run(),
            Self::Schema => schema::run(),
            Self::Status(command) => command.run(),
            Self::Dashboard(command) => command.run(),
            Self::Why(command) => command.run(),
            Self::Runs(command) => command.run(),
            Self::Show(command) => command.run(),
            Self::Logs(command) => command.run(),
            Self::History(command) => command.run(),
            Self::Metrics(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Retry(command) => command.run(),
            Self::Cancel(command) => command.run(),
            Self::Approve(command) => command.run(),
            Self::Reject(command) => command.run(),
            Self::Intervene(command) => command.run(),
            Self::Input(command) => command.run(),
            Self::Promote(command) => command.run(),
            Self::Rollback(command) => command.run(),
            Self::Adopt(command) => command.run(),
            Self::Pause(command) => command.run(),
            Self::Resume(command) => command.run(),
            Self::Remove(command) => command.run(),
            Self::Freeze(command) => command.run(),
            Self::Unfreeze(command) => command.run(),
            Self::Deliveries(command) => command.run(),
            Self::Notifications(command) => command.run(),
            Self::Delegates(command) => command.run(),
            Self::Audit(command) => command.run(),
            Self::Token(command) => command.run(),
            Self::Secret(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Backup(command) => command.run(),
            Self::Restore(command) => command.run(),
            Self::Prune(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
            Self::Supervise => supervise::run(),
            Self::Fetch => fetch::run(),
            Self::ReceivePack { repository } => receive_pack::run(&repository),
        }
    }
}
