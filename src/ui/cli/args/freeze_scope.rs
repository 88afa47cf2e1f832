//! The flags that say which targets `freeze` and `unfreeze` cover.

use crate::model::catalog::TargetFilter;

#[derive(clap::Args)]
pub struct FreezeScopeArgs {
    /// Only this environment (repeatable) [default: all of them]
    #[arg(long = "env", value_name = "ENV")]
    environments: Vec<String>,
    /// Only this service (repeatable)
    #[arg(long = "service", value_name = "SERVICE")]
    services: Vec<String>,
}

impl From<FreezeScopeArgs> for TargetFilter {
    fn from(args: FreezeScopeArgs) -> Self {
        Self { services: args.services, environments: args.environments, infrastructures: Vec::new() }
    }
}
