//! `belay adopt`: says what is running on a target.

use crate::daemon::writer::{Action, AdoptRequest};
use crate::ui::cli::args::{RequestArgs, TargetArgs, parsers};
use crate::ui::cli::error::CommandResult;

#[derive(clap::Args)]
#[command(mut_arg("environment", |argument| argument.required(true).help("The environment's id")))]
pub struct Adopt {
    #[command(flatten)]
    targets: TargetArgs,
    /// The tag or digest that is running [default: what belay sees, or else what Git says]
    #[arg(long)]
    version: Option<String>,
    /// The commit that it was deployed from [default: the tip]
    #[arg(long)]
    commit: Option<String>,
    /// Another input's value that it was deployed with (repeatable)
    #[arg(short, long = "input", value_name = "NAME=VALUE", value_parser = parsers::name_and_value)]
    inputs: Vec<(String, String)>,
    #[command(flatten)]
    request: RequestArgs,
}

impl Adopt {
    pub fn run(self) -> CommandResult {
        let request = AdoptRequest {
            targets: self.targets.into(),
            version: self.version,
            commit: self.commit,
            inputs: self.inputs.into_iter().map(|(name, value)| (name, value.into())).collect(),
            claims: Default::default(),
        };
        self.request.send(&Action::Adopt(request))
    }
}
