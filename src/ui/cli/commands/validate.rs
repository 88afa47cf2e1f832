//! `belay validate`.

use std::io;
use std::path::{Path, PathBuf};

use super::Format;
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::snapshot::{Commit, RefName, path_text};
use crate::base::text::count;
use crate::base::time::Time;
use crate::daemon::git::Folder;
use crate::daemon::queries;
use crate::model::catalog::{Catalog, Remembered};
use crate::model::entities::{Kind, SETTINGS_FILE};
use crate::model::plan::Revision;
use crate::steps::kubernetes::render::Preview;
use crate::ui::cli::output::{self, say};
use crate::ui::cli::{Failure, Outcome, snippet};

#[derive(clap::Args)]
pub struct Validate {
    /// A folder to check as a whole, or files and folders to check within their repository
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
    /// Check each file by itself, and skip what it refers to
    #[arg(long)]
    syntax_only: bool,
    #[command(flatten)]
    format: Format,
}

impl Validate {
    pub fn run(self) -> Outcome {
        let unreadable = |path: &Path, error: io::Error| {
            Failure::new(format!("cannot read {}: {error}", path.display()), "check the path and its permissions")
        };
        let paths = self.paths.iter().map(|path| path.canonicalize().map_err(|error| unreadable(path, error)));
        let paths: Vec<PathBuf> = paths.collect::<Result<_, _>>()?;
        let (root, whole) = root_of(&paths);
        let chosen: Vec<PathBuf> =
            paths.iter().filter_map(|path| Some(path.strip_prefix(&root).ok()?.to_owned())).collect();
        let is_chosen = |file: &str| chosen.iter().any(|path| Path::new(file).starts_with(path));

        let only_files = paths.iter().all(|path| path.is_file());
        let scope = if whole && !(self.syntax_only && only_files) { std::slice::from_ref(&root) } else { &paths };
        let checked = Folder::read(&root, scope, &paths).and_then(|folder| {
            let catalog = Catalog::load(folder.tree.clone(), &folder, None, &Remembered::new())?;
            let strays: Vec<Diagnostic> = chosen.iter().flat_map(|path| catalog.why_ignored(path, &folder)).collect();
            let entities: Vec<Kind> =
                catalog.slots().iter().filter(|(_, slot)| is_chosen(&slot.at.file)).map(|(key, _)| key.kind).collect();
            let mut schedules = Vec::new();
            let mut diagnostics = match self.syntax_only {
                true => {
                    let own = catalog
                        .diagnostics
                        .iter()
                        .filter(|found| !matches!(found.code, Code::Undefined | Code::Redefined));
                    own.cloned().chain(catalog.assumptions(&folder, &[])).collect()
                }
                false => {
                    let mut revision =
                        Revision::new(Commit::without_history("", folder.tree.id()), catalog, None, &folder);
                    revision.consult_policies(&folder);
                    schedules = queries::schedules(&revision, Time::now());
                    let git_ref = &RefName::Branch("main".to_owned());
                    let in_manifests =
                        Preview { revision: &revision, objects: &folder, git_ref, inputs: &Default::default() }
                            .problems();
                    [revision.diagnostics, in_manifests].concat()
                }
            };
            diagnostics.retain(|diagnostic| is_chosen(&diagnostic.at.file));
            diagnostics.extend(strays);
            Ok((entities, schedules, diagnostics))
        });
        let (entities, schedules, mut diagnostics) = checked.map_err(|error| unreadable(&root, error))?;
        if entities.is_empty() && diagnostics.is_empty() {
            let nothing = Diagnostic::warning(
                Code::Source,
                &Location::start_of(&path_text(&self.paths[0])),
                "no entities were found",
            );
            diagnostics.push(
                nothing
                    .hint("an entity is a YAML document with one root key, such as service, environment or pipeline"),
            );
        }
        diagnostics.sort();

        if self.format.json {
            output::json(&serde_json::json!({ "diagnostics": diagnostics, "schedules": schedules }))?;
        } else {
            snippet::show(&diagnostics)?;
            super::status::show_schedules(&schedules)?;
            let counts = Kind::all().map(|kind| (entities.iter().filter(|other| **other == kind).count(), kind));
            let counts: Vec<String> = counts
                .filter(|(number, _)| *number > 0)
                .map(|(number, kind)| count(number, kind.to_string().trim_end_matches('s')))
                .collect();
            say!(
                "{}: {}",
                if counts.is_empty() { "no entities".to_owned() } else { counts.join(", ") },
                snippet::tally(&diagnostics)
            )?;
        }
        Failure::unless(!diagnostics.iter().any(Diagnostic::is_error))
    }
}

/// Returns the folder that paths in entities start from, and whether all of it is worth reading.
fn root_of(paths: &[PathBuf]) -> (PathBuf, bool) {
    let holds_all = |folder: &&Path| folder.is_dir() && paths.iter().all(|path| path.starts_with(folder));
    let common = paths[0].ancestors().find(holds_all).unwrap_or(Path::new("/"));
    let top = common.ancestors().find(|folder| is_top(folder));
    let is_one_folder = paths.len() == 1 && paths[0] == common;
    let here = std::env::current_dir().ok().filter(|here| {
        common.starts_with(here) && here.iter().count() > 2 && Some(here) != std::env::home_dir().as_ref()
    });
    match top {
        Some(top) if top.join(SETTINGS_FILE).exists() || !is_one_folder => (top.into(), true),
        _ if is_one_folder => (common.into(), true),
        _ => here.map_or_else(|| (common.into(), false), |here| (here, true)),
    }
}

pub(super) fn is_top(folder: &Path) -> bool {
    folder.join(SETTINGS_FILE).exists() || folder.join(".git").exists()
}
