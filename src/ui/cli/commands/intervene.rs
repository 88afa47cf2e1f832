//! `belay intervene`: decides what follows a step that waits for a person.

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::daemon::writer::{Action, InterveneRequest};
use crate::engine::{Choice, RunId};
use crate::model::catalog::TargetFilter;
use crate::ui::cli::args::RequestArgs;
use crate::ui::cli::error::CommandResult;

/// The serialized names of `Choice`, for `--help` and for completions.
const ACTIONS: [&str; 10] = [
    "retry",
    "ignore",
    "success",
    "stage-rollback",
    "pipeline-rollback",
    "fail",
    "abort",
    "fail-all",
    "proceed-with-default",
    "mark-failed",
];

#[derive(clap::Args)]
pub struct Intervene {
    /// The run's id
    run: RunId,
    /// What comes of the failure; `mark-failed` is for a step that is still under way
    #[arg(value_parser = PossibleValuesParser::new(ACTIONS).try_map(|word| serde_json::from_value::<Choice>(word.into())))]
    action: Choice,
    /// The step's id, name or handle, if several could be meant
    #[arg(long)]
    step: Option<String>,
    /// Only a step of this service
    #[arg(long = "service", value_name = "SERVICE")]
    services: Vec<String>,
    /// Only a step in this environment
    #[arg(long = "env", value_name = "ENV")]
    environments: Vec<String>,
    #[command(flatten)]
    request: RequestArgs,
}

impl Intervene {
    pub fn run(self) -> CommandResult {
        let filter =
            TargetFilter { services: self.services, environments: self.environments, ..TargetFilter::default() };
        let intervention = InterveneRequest { action: self.action, step: self.step, filter };
        self.request.send(&Action::Intervene(self.run, intervention))
    }
}
