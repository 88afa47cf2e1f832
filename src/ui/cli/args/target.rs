//! The arguments that name a service's targets.

use crate::daemon::queries::TargetSelector;

#[derive(clap::Args)]
pub struct TargetArgs {
    /// The service's id
    service: String,
    /// Only in this environment
    #[arg(value_name = "ENV")]
    environment: Option<String>,
    /// Only on this infrastructure
    #[arg(long = "infra", value_name = "INFRA")]
    infrastructure: Option<String>,
}

impl From<TargetArgs> for TargetSelector {
    fn from(args: TargetArgs) -> Self {
        Self { service: args.service, environment: args.environment, infrastructure: args.infrastructure }
    }
}
