//! Reads `belay.yaml`, and finds the typos in it that only the rest of the repository shows.
//!
//! Any such typo may hide a freeze or expose a test's pipeline, so it stops everything.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use super::parsed_files::is_candidate;
use crate::base::diagnostic::{Code, Diagnostic, Hint, Location, is_typo_for};
use crate::base::snapshot::{Entry, Objects, PathError, Pattern, Tree, path_text};
use crate::model::entities::{self, Name, SETTINGS_FILE, Settings};

/// Returns the settings with their problems. Settings that have problems are the default ones.
pub(super) fn read(tree: &Tree, objects: &dyn Objects) -> io::Result<(Settings, Vec<Diagnostic>)> {
    let Some(Entry::File(file)) = tree.get(Path::new(SETTINGS_FILE)) else {
        return Ok((Settings::default(), misnamed_settings(tree, objects)?));
    };
    let settings = match Settings::read(&objects.read(file.id)?) {
        Ok(settings) => settings,
        Err(problems) => return Ok((Settings::default(), problems)),
    };
    let mut problems = Vec::new();
    for path in settings.written_includes() {
        problems.extend(check_path(tree, objects, &settings, path, PathList::Include)?);
    }
    for path in settings.written_excludes() {
        problems.extend(check_path(tree, objects, &settings, path, PathList::Exclude)?);
    }
    Ok((settings, problems))
}

/// Finds settings under a name such as `belay.yml`.
fn misnamed_settings(tree: &Tree, objects: &dyn Objects) -> io::Result<Vec<Diagnostic>> {
    let mut problems = Vec::new();
    for (name, entry) in tree.entries() {
        let name = name.to_string_lossy();
        let plain_name = name.trim_start_matches('.').to_lowercase();
        if let Entry::File(file) = entry
            && matches!(plain_name.as_str(), "belay.yaml" | "belay.yml")
            && Settings::read(&objects.read(file.id)?).is_ok_and(|settings| !settings.is_empty())
        {
            let message = format!("belay reads `include` and `exclude` only from {SETTINGS_FILE}");
            let problem = Diagnostic::error(Code::Path, &Location::start_of(&name), message);
            problems.push(problem.hint(format!("rename this file to {SETTINGS_FILE}")));
        }
    }
    Ok(problems)
}

/// The list in `belay.yaml` that has a path.
#[derive(Clone, Copy, PartialEq)]
enum PathList {
    Include,
    Exclude,
}

/// Reports a path that is a typo for one with entities, or that includes a submodule which cannot be read.
fn check_path(
    tree: &Tree,
    objects: &dyn Objects,
    settings: &Settings,
    written: &Name,
    list: PathList,
) -> io::Result<Option<Diagnostic>> {
    let Ok(pattern) = Pattern::new(&written.text) else { return Ok(None) };
    let error = |message: String| Diagnostic::error(Code::Path, &written.at, message);

    // Follow the path part by part, correcting typos on the way.
    let mut meant = PathBuf::new();
    let mut folder = Some(tree);
    for part in pattern.base() {
        let Some(name) = folder.and_then(|folder| closest_entry(folder, part)) else { return Ok(None) };
        meant.push(name);
        folder = match tree.get(&meant) {
            Some(Entry::Folder(inner)) => Some(inner),
            Some(Entry::MissingSubmodule(_)) if list == PathList::Include => {
                let cause = PathError::Submodule(pattern.base().into());
                return Ok(Some(error(cause.to_string()).hint(cause.hint())));
            }
            _ => None,
        };
    }

    // A path that names nothing is harmless, unless the path that was meant has entities.
    if meant == pattern.base() || !has_entities_on_wrong_side(tree, objects, settings, &meant, list)? {
        return Ok(None);
    }
    let problem = error(format!("`{}` names no file in the repository", written.text));
    Ok(Some(problem.hint(Hint::did_you_mean(path_text(&meant)))))
}

/// Tells whether putting `meant` in the list would include or exclude any more entities or policies.
fn has_entities_on_wrong_side(
    tree: &Tree,
    objects: &dyn Objects,
    settings: &Settings,
    meant: &Path,
    list: PathList,
) -> io::Result<bool> {
    let should_be_read = list == PathList::Include;
    let mut affected = Vec::new();
    tree.walk(&mut |path, entry| {
        if let Entry::File(file) = entry
            && path.starts_with(meant)
            && is_candidate(path)
            && settings.may_hold_entities(path) != should_be_read
        {
            affected.push((path_text(path), file.id));
        }
    });
    for (path, content) in affected {
        let file = entities::read_file(&path, &objects.read(content)?);
        if file.policy.is_some() || file.documents.iter().any(|document| document.certain) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns the name in a folder that `written` is, or else is a typo for.
fn closest_entry<'a>(folder: &'a Tree, written: &OsStr) -> Option<&'a OsStr> {
    let names = || folder.entries().keys().map(|name| name.as_os_str());
    if let Some(exact) = names().find(|name| *name == written) {
        return Some(exact);
    }
    names().find(|name| is_typo_for(&written.to_string_lossy(), &name.to_string_lossy()))
}
