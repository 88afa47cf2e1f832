//! `belay intervene` and `belay input`.

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::act::{Sending, name_and_value};
use crate::daemon::writer::{Action, InputRequest, InterveneRequest};
use crate::engine::{Choice, RunId};
use crate::model::catalog::TargetFilter;
use crate::ui::cli::Outcome;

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
    sending: Sending,
}

impl Intervene {
    pub fn run(self) -> Outcome {
        let Self { run, action, step, services, environments, sending } = self;
        let filter = TargetFilter { services, environments, ..TargetFilter::default() };
        sending.send(&Action::Intervene(run, InterveneRequest { action, step, filter }))
    }
}

#[derive(clap::Args)]
pub struct Input {
    /// The run's id
    run: RunId,
    /// The values; inputs that are left out keep their defaults
    #[arg(value_name = "NAME=VALUE", value_parser = name_and_value)]
    inputs: Vec<(String, String)>,
    #[command(flatten)]
    sending: Sending,
}

impl Input {
    pub fn run(self) -> Outcome {
        let inputs = self.inputs.into_iter().map(|(name, value)| (name, value.into())).collect();
        self.sending.send(&Action::Input(self.run, InputRequest { inputs }))
    }
}
