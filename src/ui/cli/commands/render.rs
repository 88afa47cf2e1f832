//! `belay render`: prints a service's manifests as they would be applied.

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde_json::json;

use crate::base::text::printable;
use crate::base::yaml;
use crate::model::catalog::{Sources, TargetId};
use crate::runner::{Document, TargetPreview};
use crate::system::progress::Fault;
use crate::ui::cli::args::{FormatArgs, ManifestArgs, TargetSpecs};
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::output::{self, say};

#[derive(clap::Args)]
pub struct Render {
    /// The service's id
    service: String,
    /// The environment; it may be left out if there is only one
    #[arg(value_name = "ENV")]
    environment: Option<String>,
    #[command(flatten)]
    manifests: ManifestArgs,
    #[command(flatten)]
    format: FormatArgs,
}

struct RenderedTarget<'a> {
    target: &'a TargetId,
    /// The objects, in the order in which they are applied.
    objects: Vec<Document>,
}

impl Render {
    pub fn run(self) -> CommandResult {
        let live_pins = self.manifests.local_state.live_pins();
        self.manifests.with_targets(Some(&self.service), self.environment.as_ref(), |preview, specs| {
            self.require_one_environment(&specs)?;
            let mut rendered = Vec::new();
            for (target, spec) in specs {
                let previewed = live_pins.preview(preview, target, spec);
                rendered.push(RenderedTarget { target, objects: render(&previewed)? });
                if let Some(caveat) = live_pins.caveat(&previewed) {
                    let _ = writeln!(io::stderr(), "note: {}", printable(&format!("{target}: {caveat}")));
                }
            }
            if self.format.json {
                print_json(&rendered)?;
            } else {
                print_yaml(&rendered)?;
            }
            Ok(())
        })
    }

    fn require_one_environment(&self, specs: &TargetSpecs) -> CommandResult {
        let environments: BTreeSet<&str> = specs.keys().map(|target| target.environment.as_str()).collect();
        if environments.len() <= 1 {
            return Ok(());
        }
        let names: Vec<&str> = environments.into_iter().collect();
        Err(CommandError::new(
            format!("`{}` is deployed to several environments", self.service),
            format!("name one: {}", names.join(", ")),
        ))
    }
}

fn render(previewed: &TargetPreview) -> CommandResult<Vec<Document>> {
    let TargetPreview { preview, target, .. } = previewed;
    let objects = match previewed.render() {
        Ok(objects) => objects,
        // A problem in a file is shown with its line.
        Err(Fault::File(problem)) => {
            let problem = Sources::new(&preview.revision.catalog.tree, preview.objects).attach(*problem);
            output::diagnostics::print(&[problem])?;
            return Err(CommandError::AlreadyReported);
        }
        Err(fault) => return Err(CommandError::new(format!("{target}: {fault}"), "")),
    };
    if objects.is_empty() {
        return Err(CommandError::new(
            format!("{target} renders no objects"),
            "`belay validate` says whether a path names no file",
        ));
    }
    Ok(objects)
}

fn print_json(rendered: &[RenderedTarget]) -> io::Result<()> {
    let mut entries = Vec::new();
    for RenderedTarget { target, objects } in rendered {
        let mut entry = json!(target);
        entry["objects"] = objects.iter().map(|object| object.content.clone()).collect();
        entries.push(entry);
    }
    output::json(&entries)
}

fn print_yaml(rendered: &[RenderedTarget]) -> io::Result<()> {
    for RenderedTarget { target, objects } in rendered {
        for object in objects {
            let heading = printable(&format!("{target}: {}", object.file));
            let document = yaml::emit(&object.content);
            say!("---\n# {heading}\n{}", document.trim_end_matches('\n'))?;
        }
    }
    Ok(())
}
