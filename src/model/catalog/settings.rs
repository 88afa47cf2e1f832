//! Reads `belay.yaml`, and finds the slips in it that only the rest of the repository shows.
//!
//! Any of them may hide a freeze or expose a test's pipeline, so they stop everything.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use crate::base::diagnostic::{Code, Diagnostic, Location, is_slip_for};
use crate::base::snapshot::{Entry, Objects, PathError, Pattern, Tree, path_text};
use crate::model::entities::{self, Name, SETTINGS_FILE, Settings};

/// Returns the settings with their problems. Settings that have problems are the default ones.
pub(super) fn read(tree: &Tree, objects: &dyn Objects) -> io::Result<(Settings, Vec<Diagnostic>)> {
    let Some(Entry::File(file)) = tree.get(Path::new(SETTINGS_FILE)) else {
        return Ok((Settings::default(), misnamed(tree, objects)?));
    };
    let settings = match Settings::read(&objects.read(file.id)?) {
        Ok(settings) => settings,
        Err(problems) => return Ok((Settings::default(), problems)),
    };
    let mut problems = Vec::new();
    for (is_included, path) in settings.paths() {
        problems.extend(check_path(tree, objects, &settings, path, *is_included)?);
    }
    Ok((settings, problems))
}

/// Finds settings under a name such as `belay.yml`.
fn misnamed(tree: &Tree, objects: &dyn Objects) -> io::Result<Vec<Diagnostic>> {
    let mut problems = Vec::new();
    for (name, entry) in tree.entries() {
        let name = name.to_string_lossy();
        let is_alike = ["belay.yaml", "belay.yml"].contains(&name.trim_start_matches('.').to_lowercase().as_str());
        if let Entry::File(file) = entry
            && is_alike
            && Settings::read(&objects.read(file.id)?).is_ok_and(|settings| !settings.paths().is_empty())
        {
            let message = format!("belay reads `include` and `exclude` only from {SETTINGS_FILE}");
            let problem = Diagnostic::error(Code::Path, &Location::start_of(&name), message);
            problems.push(problem.hint(format!("rename this file to {SETTINGS_FILE}")));
        }
    }
    Ok(problems)
}

fn check_path(
    tree: &Tree,
    objects: &dyn Objects,
    settings: &Settings,
    written: &Name,
    is_included: bool,
) -> io::Result<Option<Diagnostic>> {
    let Ok(pattern) = Pattern::new(&written.text) else { return Ok(None) };
    let error = |message: String| Diagnostic::error(Code::Path, &written.at, message);
    let mut meant = PathBuf::new();
    let mut folder = Some(tree);
    for part in pattern.base() {
        let Some(name) = folder.and_then(|folder| entry_name(folder, part)) else { return Ok(None) };
        meant.push(name);
        folder = match tree.get(&meant) {
            Some(Entry::Folder(inner)) => Some(inner),
            Some(Entry::MissingSubmodule(_)) if is_included => {
                let cause = PathError::Submodule(pattern.base().into());
                return Ok(Some(error(cause.to_string()).hint(cause.hint())));
            }
            _ => None,
        };
    }
    if meant == pattern.base() {
        return Ok(None);
    }
    // A path that names nothing is harmless, unless the one that it is a slip for has entities.
    let mut mistaken = Vec::new();
    tree.walk(&mut |path, entry| {
        if let Entry::File(file) = entry
            && path.starts_with(&meant)
            && super::load::is_candidate(path)
            && settings.may_hold_entities(path) != is_included
        {
            mistaken.push((path_text(path), file.id));
        }
    });
    for (path, id) in mistaken {
        let file = entities::read_file(&path, &objects.read(id)?);
        if file.policy.is_some() || file.documents.iter().any(|document| document.certain) {
            let problem = error(format!("`{}` names no file in the repository", written.text));
            return Ok(Some(problem.hint(format!("did you mean `{}`?", path_text(&meant)))));
        }
    }
    Ok(None)
}

/// Returns the name in a folder that `written` is, or else is a slip for.
fn entry_name<'a>(folder: &'a Tree, written: &OsStr) -> Option<&'a OsStr> {
    let names = || folder.entries().keys().map(|name| name.as_os_str());
    let is_meant = |name: &&OsStr| is_slip_for(&written.to_string_lossy(), &name.to_string_lossy());
    names().find(|name| *name == written).or_else(|| names().find(is_meant))
}
