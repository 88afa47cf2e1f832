//! `belay diff`: compares rendered manifests with what their clusters have.

use std::io;

use crate::base::text::printable;
use crate::daemon::queries::{LivePins, ManifestChanges};
use crate::runner::Preview;
use crate::ui::cli::args::{FormatArgs, ManifestArgs, TargetSpecs};
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::output::{self, STRONG, paint, say};

#[derive(clap::Args)]
pub struct Diff {
    /// Only this service
    service: Option<String>,
    /// Only in this environment
    #[arg(value_name = "ENV")]
    environment: Option<String>,
    /// Exit with 1 if anything differs
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    manifests: ManifestArgs,
    #[command(flatten)]
    format: FormatArgs,
}

impl Diff {
    pub fn run(self) -> CommandResult {
        let live_pins = self.manifests.local_state.live_pins();
        let comparisons =
            self.manifests.with_targets(self.service.as_ref(), self.environment.as_ref(), |preview, specs| {
                compare(preview, specs, &live_pins)
            })?;
        if self.format.json {
            output::json(&comparisons)?;
        } else {
            for changes in &comparisons {
                print_comparison(changes)?;
            }
        }
        let has_problem = comparisons.iter().any(|changes| changes.problem.is_some());
        let differs = comparisons.iter().any(|changes| !changes.diff.is_empty());
        if has_problem || (differs && self.exit_code) {
            return Err(CommandError::AlreadyReported);
        }
        Ok(())
    }
}

fn compare(preview: &Preview, specs: TargetSpecs, live_pins: &LivePins) -> CommandResult<Vec<ManifestChanges>> {
    if specs.is_empty() {
        return Err(CommandError::new("no target has manifests", "`belay validate` says whether a file is broken"));
    }
    let mut comparisons = Vec::new();
    for (target, spec) in specs {
        let previewed = live_pins.preview(preview, target, spec);
        let diff = previewed.diff_from_live();
        comparisons.push(ManifestChanges::new(target, diff, live_pins.caveat(&previewed)));
    }
    Ok(comparisons)
}

fn print_comparison(changes: &ManifestChanges) -> io::Result<()> {
    let name = paint(&changes.target.to_string(), STRONG);
    if let Some(problem) = &changes.problem {
        return say!("{name} cannot be compared: {}", printable(problem));
    }
    if changes.diff.is_empty() {
        return say!("{name}: no differences");
    }
    match &changes.caveat {
        Some(caveat) => say!("{name} may differ: {}", printable(caveat))?,
        None => say!("{name}")?,
    }
    output::changes::print_diff("", &changes.diff)
}
