//! `belay render`.

use serde_json::{Value, json};

use super::Format;
use crate::base::text::printable;
use crate::base::yaml;
use crate::model::manifest::diff;
use crate::ui::cli::manifests::{self, Files};
use crate::ui::cli::output::{self, say};
use crate::ui::cli::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Render {
    /// The service's id
    service: String,
    /// The environment; it may be left out if there is only one
    #[arg(value_name = "ENV")]
    environment: Option<String>,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    format: Format,
}

impl Render {
    pub fn run(self) -> Outcome {
        self.files.with_targets(Some(&self.service), self.environment.as_ref(), |preview, chosen| {
            let environments =
                std::collections::BTreeSet::from_iter(chosen.keys().map(|target| target.environment.as_str()));
            if environments.len() > 1 {
                let hint = format!("name one: {}", Vec::from_iter(environments).join(", "));
                return Err(Failure::new(format!("`{}` is deployed to several environments", self.service), hint));
            }
            let mut rendered = Vec::new();
            for (target, spec) in chosen {
                let mut objects = preview.render(spec).map_err(|fault| manifests::failure(preview, target, fault))?;
                if objects.is_empty() {
                    return Err(Failure::new(
                        format!("{target} renders no objects"),
                        "`belay validate` says whether a path names no file",
                    ));
                }
                objects.sort_by_cached_key(|object| object.key().order());
                rendered.push((target, objects));
            }
            if self.format.json {
                let entry = |(target, objects): (_, Vec<_>)| {
                    let mut entry = json!(target);
                    entry["objects"] = objects.iter().map(diff::shown).collect();
                    entry
                };
                return Ok(output::json(&rendered.into_iter().map(entry).collect::<Value>())?);
            }
            for (target, object) in
                rendered.iter().flat_map(|(target, objects)| objects.iter().map(move |object| (target, object)))
            {
                let heading = printable(&format!("{target}: {}", object.file));
                say!("---\n# {heading}\n{}", yaml::emit(&diff::shown(object)).trim_end_matches('\n'))?;
            }
            Ok(())
        })
    }
}
