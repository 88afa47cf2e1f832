//! `belay templates`: lists templates, or describes one.

use std::io;
use std::path::PathBuf;

use super::validate::is_repository_root;
use crate::base::diagnostic::{Diagnostic, Hint};
use crate::base::expr::text_of;
use crate::base::text::printable;
use crate::daemon::git::Folder;
use crate::model::catalog::{Catalog, Remembered};
use crate::model::entities::{Description, Kind, library, unscoped};
use crate::ui::cli::args::FormatArgs;
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::output::{self, STRONG, cell, paint, say};

#[derive(clap::Args)]
pub struct Templates {
    /// Describe this one, as `NAME` or `NAME@VERSION`
    name: Option<String>,
    /// A folder in the repository
    #[arg(long, value_name = "PATH", default_value = ".")]
    repo: PathBuf,
    #[command(flatten)]
    format: FormatArgs,
}

impl Templates {
    pub fn run(self) -> CommandResult {
        let catalog = self.load_catalog().map_err(|error| {
            CommandError::new(
                format!("cannot read {}: {error}", self.repo.display()),
                "give `--repo` the repository's folder",
            )
        })?;
        let errors = template_errors(&catalog);
        let mut templates = catalog.templates();
        templates.extend(library());

        if let Some(name) = self.name.as_deref().map(unscoped) {
            if !templates.iter().any(|template| is_called(template, name)) {
                // The template may be missing because its file is broken.
                output::diagnostics::print(&errors)?;
                let hint = Hint::choose_from(name, templates.iter().map(|template| template.name.as_str())).to_string();
                return Err(CommandError::new(format!("there is no template `{name}`"), hint));
            }
            templates.retain(|template| is_called(template, name));
        }

        if self.format.json {
            output::json(&templates)?;
        } else if self.name.is_some() {
            for template in &templates {
                describe(template)?;
            }
        } else {
            output::diagnostics::print(&errors)?;
            output::table(["TEMPLATE", "FOR", "FROM", "DOES"], templates.iter().map(row))?;
        }
        Ok(())
    }

    fn load_catalog(&self) -> io::Result<Catalog> {
        let given = self.repo.canonicalize()?;
        let root = given.ancestors().find(|folder| is_repository_root(folder)).unwrap_or(&given).to_owned();
        let folder = Folder::read(&root, std::slice::from_ref(&root), &[])?;
        Catalog::load(folder.tree.clone(), &folder, None, &Remembered::new())
    }
}

/// Returns the error of each template that could not be read.
fn template_errors(catalog: &Catalog) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    for (_, slot) in catalog.of_kind(Kind::Template) {
        if let Err(error) = &slot.entity {
            errors.push(Diagnostic::clone(error));
        }
    }
    errors
}

fn is_called(template: &Description, name: &str) -> bool {
    template.name == name || versioned_name(template) == name || template.aliases.iter().any(|alias| alias == name)
}

fn versioned_name(template: &Description) -> String {
    match &template.version {
        Some(version) => format!("{}@{version}", template.name),
        None => template.name.clone(),
    }
}

fn origin(template: &Description) -> &str {
    template.file.as_deref().unwrap_or("built in")
}

fn row(template: &Description) -> [String; 4] {
    [
        cell(&versioned_name(template)),
        cell(&template.kinds.join(", ")),
        cell(origin(template)),
        cell(&template.description),
    ]
}

fn describe(template: &Description) -> io::Result<()> {
    let name = paint(&versioned_name(template), STRONG);
    say!("{name} ({}; {})", template.kinds.join(", "), printable(origin(template)))?;
    for line in template.description.lines() {
        say!("  {}", printable(line))?;
    }
    if !template.aliases.is_empty() {
        say!("  Also called {}", template.aliases.join(", "))?;
    }
    say!()?;
    print_inputs(template)
}

fn print_inputs(template: &Description) -> io::Result<()> {
    if template.inputs.is_empty() {
        return say!("It has no inputs.");
    }
    let mut rows = Vec::new();
    for input in &template.inputs {
        let choices = input.choices.iter().map(text_of).collect::<Vec<_>>().join(" | ");
        let kind = if choices.is_empty() { &input.kind } else { &choices };
        let default = if input.required {
            "(required)".to_owned()
        } else {
            input.default.as_ref().map(text_of).unwrap_or_default()
        };
        let aliases = input.aliases.join(", ");
        rows.push([cell(&input.name), cell(kind), cell(&default), cell(&aliases), cell(&input.description)]);
    }
    output::table(["INPUT", "TYPE", "DEFAULT", "ALSO", "MEANS"], rows)
}
