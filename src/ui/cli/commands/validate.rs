//! `belay validate`: checks files on disk, without Git or a daemon.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::snapshot::{Commit, RefName, path_text};
use crate::base::text::count;
use crate::base::time::Time;
use crate::daemon::git::Folder;
use crate::daemon::queries::{self, ScheduleView};
use crate::model::catalog::{Catalog, Remembered};
use crate::model::entities::{Kind, SETTINGS_FILE};
use crate::model::plan::{InputValues, Revision};
use crate::runner::Preview;
use crate::ui::cli::args::FormatArgs;
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::output::{self, say};

#[derive(clap::Args)]
pub struct Validate {
    /// A folder to check as a whole, or files and folders to check within their repository
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
    /// Check each file by itself, and skip what it refers to
    #[arg(long)]
    syntax_only: bool,
    #[command(flatten)]
    format: FormatArgs,
}

/// What was found in the paths that the user named.
#[derive(Default)]
struct Report {
    /// The kind of each entity.
    entities: Vec<Kind>,
    schedules: Vec<ScheduleView>,
    diagnostics: Vec<Diagnostic>,
}

impl Validate {
    pub fn run(self) -> CommandResult {
        let mut paths = Vec::new();
        for path in &self.paths {
            paths.push(path.canonicalize().map_err(|error| unreadable(path, &error))?);
        }
        let root = Root::of(&paths);
        let mut report = self.check(&root, &paths).map_err(|error| unreadable(&root.path, &error))?;
        if report.entities.is_empty() && report.diagnostics.is_empty() {
            report.diagnostics.push(no_entities_warning(&self.paths[0]));
        }
        report.diagnostics.sort();

        if self.format.json {
            output::json(&json!({ "diagnostics": report.diagnostics, "schedules": report.schedules }))?;
        } else {
            output::diagnostics::print(&report.diagnostics)?;
            output::schedules::print(&report.schedules)?;
            say!("{}: {}", count_entities(&report.entities), output::diagnostics::tally(&report.diagnostics))?;
        }
        if report.diagnostics.iter().any(Diagnostic::is_error) {
            return Err(CommandError::AlreadyReported);
        }
        Ok(())
    }

    /// Reads as much under `root` as the check needs, and reports only on `paths`.
    fn check(&self, root: &Root, paths: &[PathBuf]) -> io::Result<Report> {
        let checks_files_alone = self.syntax_only && paths.iter().all(|path| path.is_file());
        let to_read = if root.is_project && !checks_files_alone { std::slice::from_ref(&root.path) } else { paths };
        let folder = Folder::read(&root.path, to_read, paths)?;
        let catalog = Catalog::load(folder.tree.clone(), &folder, None, &Remembered::new())?;

        let named: Vec<&Path> = paths.iter().filter_map(|path| path.strip_prefix(&root.path).ok()).collect();
        let is_named = |file: &str| named.iter().any(|path| Path::new(file).starts_with(path));
        let about_ignored_files: Vec<Diagnostic> =
            named.iter().flat_map(|path| catalog.why_ignored(path, &folder)).collect();

        let mut report = Report::default();
        for (key, slot) in catalog.slots() {
            if is_named(&slot.at.file) {
                report.entities.push(key.kind);
            }
        }
        if self.syntax_only {
            report.diagnostics = syntax_diagnostics(&catalog, &folder);
        } else {
            let mut revision = Revision::new(Commit::without_history("", folder.tree.id()), catalog, None, &folder);
            revision.consult_policies(&folder);
            report.schedules = queries::schedules(&revision, Time::now());
            let in_manifests = manifest_diagnostics(&revision, &folder);
            report.diagnostics = revision.diagnostics;
            report.diagnostics.extend(in_manifests);
        }
        report.diagnostics.retain(|diagnostic| is_named(&diagnostic.at.file));
        report.diagnostics.extend(about_ignored_files);
        Ok(report)
    }
}

/// Returns the problems that each file has by itself, whatever the other files define.
fn syntax_diagnostics(catalog: &Catalog, folder: &Folder) -> Vec<Diagnostic> {
    let mut diagnostics = catalog.diagnostics.clone();
    diagnostics.retain(|diagnostic| !matches!(diagnostic.code, Code::Undefined | Code::Redefined));
    diagnostics.extend(catalog.assumptions(folder, &[]));
    diagnostics
}

fn manifest_diagnostics(revision: &Revision, folder: &Folder) -> Vec<Diagnostic> {
    let git_ref = RefName::Branch("main".to_owned());
    Preview { revision, objects: folder, git_ref: &git_ref, inputs: &InputValues::new() }.problems()
}

fn no_entities_warning(path: &Path) -> Diagnostic {
    Diagnostic::warning(Code::Source, &Location::start_of(&path_text(path)), "no entities were found")
        .hint("an entity is a YAML document with one root key, such as service, environment or pipeline")
}

/// Counts entities by kind, as in "2 services, 1 pipeline".
fn count_entities(entities: &[Kind]) -> String {
    let mut counts = Vec::new();
    for kind in Kind::all() {
        let number = entities.iter().filter(|entity| **entity == kind).count();
        if number > 0 {
            counts.push(count(number, kind.to_string().trim_end_matches('s')));
        }
    }
    if counts.is_empty() { "no entities".to_owned() } else { counts.join(", ") }
}

fn unreadable(path: &Path, error: &io::Error) -> CommandError {
    CommandError::new(format!("cannot read {}: {error}", path.display()), "check the path and its permissions")
}

/// The folder that paths in entities are relative to.
struct Root {
    path: PathBuf,
    /// Whether all of the folder is worth reading. If not, it merely contains the named paths, as `/tmp` might.
    is_project: bool,
}

impl Root {
    fn of(paths: &[PathBuf]) -> Self {
        let common = common_folder(paths);
        let is_one_folder = paths.len() == 1 && paths[0] == common;
        // A single folder is checked as a whole, even inside a Git repository, unless a belay.yaml is above it.
        if let Some(root) = common.ancestors().find(|folder| is_repository_root(folder))
            && (root.join(SETTINGS_FILE).exists() || !is_one_folder)
        {
            return Self { path: root.into(), is_project: true };
        }
        if is_one_folder {
            return Self { path: common.into(), is_project: true };
        }
        if let Ok(current) = std::env::current_dir()
            && common.starts_with(&current)
            && could_be_project(&current)
        {
            return Self { path: current, is_project: true };
        }
        Self { path: common.into(), is_project: false }
    }
}

/// Returns the deepest folder that contains all the paths.
fn common_folder(paths: &[PathBuf]) -> &Path {
    for folder in paths[0].ancestors() {
        if folder.is_dir() && paths.iter().all(|path| path.starts_with(folder)) {
            return folder;
        }
    }
    Path::new("/")
}

/// Rules out the home folder, `/`, and folders right under `/`.
fn could_be_project(folder: &Path) -> bool {
    folder.iter().count() > 2 && std::env::home_dir().as_deref() != Some(folder)
}

pub(super) fn is_repository_root(folder: &Path) -> bool {
    folder.join(SETTINGS_FILE).exists() || folder.join(".git").exists()
}
