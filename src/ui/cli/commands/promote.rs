//! `belay promote`: deploys to an environment what its source environment has proved.

use crate::daemon::queries::TargetSelector;
use crate::daemon::writer::{Action, PromoteRequest};
use crate::ui::cli::args::{GateOverrideArgs, WaitArgs};
use crate::ui::cli::error::CommandResult;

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
    overrides: GateOverrideArgs,
    #[command(flatten)]
    wait: WaitArgs,
}

impl Promote {
    pub fn run(self) -> CommandResult {
        let request = PromoteRequest {
            targets: TargetSelector {
                service: self.service,
                environment: Some(self.to),
                infrastructure: self.infrastructure,
            },
            pipeline: self.pipeline,
            force: self.force,
            override_freeze: self.overrides.freeze.override_freeze,
            skip_soak: self.overrides.skip_soak,
        };
        self.wait.send(&Action::Promote(request))
    }
}
