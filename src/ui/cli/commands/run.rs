//! `belay run`: starts a pipeline by hand.

use crate::daemon::writer::{Action, RunRequest};
use crate::model::catalog::TargetFilter;
use crate::ui::cli::args::{GateOverrideArgs, WaitArgs, parsers};
use crate::ui::cli::error::CommandResult;

#[derive(clap::Args)]
pub struct Run {
    /// The pipeline's id
    pipeline: String,
    /// A value for one of the pipeline's inputs (repeatable)
    #[arg(short, long = "input", value_name = "NAME=VALUE", value_parser = parsers::name_and_value)]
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
    overrides: GateOverrideArgs,
    #[command(flatten)]
    wait: WaitArgs,
}

impl Run {
    pub fn run(self) -> CommandResult {
        let filter = TargetFilter {
            services: self.services,
            environments: self.environments,
            infrastructures: self.infrastructures,
        };
        let request = RunRequest {
            pipeline: self.pipeline,
            inputs: self.inputs.into_iter().map(|(name, value)| (name, value.into())).collect(),
            input_sets: self.input_sets,
            stages: self.stages,
            filter,
            override_freeze: self.overrides.freeze.override_freeze,
            skip_soak: self.overrides.skip_soak,
        };
        self.wait.send(&Action::Run(request))
    }
}
