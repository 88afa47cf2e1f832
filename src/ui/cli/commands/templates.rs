//! `belay templates`.

use std::io;
use std::path::PathBuf;

use super::Format;
use crate::base::diagnostic::suggest;
use crate::base::expr::text_of;
use crate::base::text::printable;
use crate::daemon::git::Folder;
use crate::model::catalog::{Catalog, Remembered};
use crate::model::entities::{Description, Kind, library, unscoped};
use crate::ui::cli::output::{self, STRONG, paint, say};
use crate::ui::cli::{Failure, Outcome, snippet};

#[derive(clap::Args)]
pub struct Templates {
    /// Describe this one, as `NAME` or `NAME@VERSION`
    name: Option<String>,
    /// A folder in the repository
    #[arg(long, value_name = "PATH", default_value = ".")]
    repo: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Templates {
    pub fn run(self) -> Outcome {
        let catalog = self.catalog().map_err(|error| {
            Failure::new(
                format!("cannot read {}: {error}", self.repo.display()),
                "give `--repo` the repository's folder",
            )
        })?;
        let broken =
            catalog.of_kind(Kind::Template).filter_map(|(_, slot)| Some((**slot.entity.as_ref().err()?).clone()));
        let (broken, mut all) = (Vec::from_iter(broken), catalog.templates());
        all.extend(library());
        if let Some(name) = self.name.as_deref().map(unscoped) {
            let hint = suggest(name, all.iter().map(|template| template.name.as_str()));
            all.retain(|template| {
                template.name == name || label(template) == name || template.aliases.iter().any(|alias| alias == name)
            });
            if all.is_empty() {
                snippet::show(&broken)?;
                return Err(Failure::new(format!("there is no template `{name}`"), hint));
            }
        }
        if self.format.json {
            return Ok(output::json(&all)?);
        } else if self.name.is_some() {
            return Ok(all.iter().try_for_each(describe)?);
        }
        snippet::show(&broken)?;
        let row = |template: &Description| {
            [label(template), template.kinds.join(", "), origin(template).to_owned(), template.description.clone()]
                .map(|text| output::cell(&text))
        };
        Ok(output::table(["TEMPLATE", "FOR", "FROM", "DOES"], all.iter().map(row))?)
    }

    fn catalog(&self) -> io::Result<Catalog> {
        let folder = self.repo.canonicalize()?;
        let root = folder.ancestors().find(|folder| super::validate::is_top(folder)).unwrap_or(&folder).to_owned();
        let files = Folder::read(&root, std::slice::from_ref(&root), &[])?;
        Catalog::load(files.tree.clone(), &files, None, &Remembered::new())
    }
}

fn label(template: &Description) -> String {
    template.version.as_ref().map_or_else(|| template.name.clone(), |version| format!("{}@{version}", template.name))
}

fn origin(template: &Description) -> &str {
    template.file.as_deref().unwrap_or("built in")
}

fn describe(template: &Description) -> io::Result<()> {
    say!("{} ({}; {})", paint(&label(template), STRONG), template.kinds.join(", "), printable(origin(template)))?;
    template.description.lines().try_for_each(|line| say!("  {}", printable(line)))?;
    if !template.aliases.is_empty() {
        say!("  Also called {}", template.aliases.join(", "))?;
    }
    let rows = template.inputs.iter().map(|input| {
        let choices = Vec::from_iter(input.choices.iter().map(text_of)).join(" | ");
        let default = if input.required {
            "(required)".to_owned()
        } else {
            input.default.as_ref().map(text_of).unwrap_or_default()
        };
        [
            input.name.clone(),
            if choices.is_empty() { input.kind.clone() } else { choices },
            default,
            input.aliases.join(", "),
            input.description.clone(),
        ]
        .map(|text| output::cell(&text))
    });
    say!()?;
    if template.inputs.is_empty() {
        say!("It has no inputs.")
    } else {
        output::table(["INPUT", "TYPE", "DEFAULT", "ALSO", "MEANS"], rows)
    }
}
