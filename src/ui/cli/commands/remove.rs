//! `belay remove`: deletes what is left of a service that is no longer in Git.

use std::io::{self, IsTerminal, Write};

use crate::base::text::printable;
use crate::daemon::queries::TargetSelector;
use crate::daemon::writer::{Action, RemoveRequest};
use crate::ui::cli::args::{TargetArgs, WaitArgs};
use crate::ui::cli::error::{CommandError, CommandResult};

#[derive(clap::Args)]
pub struct Remove {
    #[command(flatten)]
    targets: TargetArgs,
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
    wait: WaitArgs,
}

impl Remove {
    pub fn run(self) -> CommandResult {
        let targets = TargetSelector::from(self.targets);
        let request = RemoveRequest {
            targets: targets.clone(),
            keep_objects: self.keep_objects,
            dry_run: self.dry_run,
            reviews: Default::default(),
        };
        let can_ask = io::stdin().is_terminal() && io::stderr().is_terminal();
        if can_ask && !self.yes && !self.dry_run {
            let dry_run = Action::Remove(RemoveRequest {
                targets,
                keep_objects: self.keep_objects,
                dry_run: true,
                reviews: Default::default(),
            });
            let planned = self.wait.request.connection.open()?.act(&dry_run)?;
            if !confirm(&planned.lines())? {
                return Err(CommandError::new("nothing was removed", "answer `y`, or pass `--yes`"));
            }
        }
        self.wait.send(&Action::Remove(request))
    }
}

/// Shows the plan and asks whether to go on. It uses standard error, so that the output of `--json` stays valid.
fn confirm(plan: &[String]) -> io::Result<bool> {
    let mut terminal = io::stderr();
    for line in plan {
        writeln!(terminal, "{}", printable(line))?;
    }
    write!(terminal, "Remove? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
