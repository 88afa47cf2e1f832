//! `belay diff`.

use super::Format;
use crate::daemon::queries::ManifestChanges;
use crate::steps::kubernetes::differences;
use crate::ui::cli::manifests::{self, Files};
use crate::ui::cli::output::{self, STRONG, paint, say};
use crate::ui::cli::{Failure, Outcome};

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
    files: Files,
    #[command(flatten)]
    format: Format,
}

impl Diff {
    pub fn run(self) -> Outcome {
        let state = self.files.state();
        let compared =
            self.files.with_targets(self.service.as_ref(), self.environment.as_ref(), |preview, chosen| {
                if chosen.is_empty() {
                    return Err(Failure::new(
                        "no target has manifests",
                        "`belay validate` says whether a file is broken",
                    ));
                }
                let compare = |(target, spec)| {
                    let found = preview.with_renderer(spec, |renderer| differences(renderer, target, state.as_ref()));
                    ManifestChanges::new(target, found, ["live", "rendered"])
                };
                Ok(Vec::from_iter(chosen.into_iter().map(compare)))
            })?;
        if self.format.json {
            output::json(&compared)?;
        }
        for changes in compared.iter().filter(|_| !self.format.json) {
            let name = paint(&changes.target.to_string(), STRONG);
            match &changes.problem {
                Some(problem) => say!("{name} cannot be compared: {}", crate::base::text::printable(problem))?,
                None if changes.diff.is_empty() => say!("{name}: no differences")?,
                None => say!("{name}").and_then(|()| manifests::show_diff("", &changes.diff))?,
            }
        }
        Failure::unless(
            compared.iter().all(|changes| changes.problem.is_none() && (changes.diff.is_empty() || !self.exit_code)),
        )
    }
}
