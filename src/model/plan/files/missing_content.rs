//! Keeps a job from running on files whose content belay does not have: a submodule that was not fetched, a Git LFS
//! pointer, or SOPS ciphertext. [`super::manifests`] does the same for manifests.

use std::path::Path;

use super::job_files::{JobFiles, reads_anything};
use super::scripts;
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::snapshot::{EntryKind, Files, Objects, PathError, Placeholder, SelectFiles, path_text};
use crate::model::catalog::{CatalogReader, Problem};
use crate::model::plan::DeploymentSpec;

/// `loose` returns the loose files that the job's scripts may read.
pub fn check<'a>(
    spec: &DeploymentSpec,
    files: &JobFiles,
    loose: impl Fn() -> &'a Files,
    catalog: &CatalogReader,
    objects: &dyn Objects,
) -> Result<(), Problem> {
    check_config_files(spec, &files.named.files, catalog, objects)?;
    if !reads_anything(spec) {
        return Ok(());
    }
    let uses_lfs = catalog.uses_lfs(objects);
    if uses_lfs {
        refuse_pointers(&files.named.files, catalog, objects)?;
    }
    if uses_lfs || !catalog.has_all_submodules() {
        for word in scripts::words(spec, catalog, objects) {
            let Some(pattern) = scripts::as_path(&word) else { continue };
            match catalog.select(&pattern) {
                Ok(files) if uses_lfs => refuse_pointers(&files, catalog, objects)?,
                Err(PathError::Submodule(path)) => return Err(missing_submodule(submodule_around(&path, catalog), "")),
                _ => {}
            }
        }
    }
    if let Some(path) = catalog.missing_submodules().iter().find(|path| loose().contains_key(*path)) {
        return Err(missing_submodule(path, "; if no script reads it, list it under `exclude` in belay.yaml"));
    }
    Ok(())
}

fn check_config_files(
    spec: &DeploymentSpec,
    named: &Files,
    catalog: &CatalogReader,
    objects: &dyn Objects,
) -> Result<(), Problem> {
    for (name, file) in &spec.config {
        let Some(placeholder) = catalog.placeholder(*file, objects) else { continue };
        if placeholder != Placeholder::LfsPointer && is_decrypted_by_script(spec, name, catalog, objects) {
            continue;
        }
        let path = named.iter().find(|(_, other)| *other == file).map(|(path, _)| path_text(path));
        return Err(placeholder.error(path.as_deref().unwrap_or(name)).into());
    }
    Ok(())
}

/// Tells whether a script runs `sops`, and no manifest takes the config file as it is.
fn is_decrypted_by_script(spec: &DeploymentSpec, name: &str, catalog: &CatalogReader, objects: &dyn Objects) -> bool {
    let mut expressions = spec.file_expressions.iter().map(|template| template.source());
    if expressions.any(|source| source.contains("configFiles") && source.contains(name)) {
        return false;
    }
    scripts::words(spec, catalog, objects).iter().any(|word| Path::new(word).ends_with("sops"))
}

fn refuse_pointers(files: &Files, catalog: &CatalogReader, objects: &dyn Objects) -> Result<(), Problem> {
    for (path, file) in files {
        if catalog.placeholder(*file, objects) == Some(Placeholder::LfsPointer) {
            return Err(Placeholder::LfsPointer.error(&path_text(path)).into());
        }
    }
    Ok(())
}

fn submodule_around<'a>(path: &'a Path, catalog: &CatalogReader) -> &'a Path {
    let mut folders = path.ancestors();
    folders.find(|folder| catalog.kind_at(folder) == Some(EntryKind::MissingSubmodule)).unwrap_or(path)
}

fn missing_submodule(path: &Path, more_hint: &str) -> Problem {
    let name = path_text(path);
    let message = format!("the submodule `{name}` is not available, and scripts would run without it");
    let hint = format!("{}{more_hint}", PathError::Submodule(path.into()).hint());
    Diagnostic::error(Code::Source, &Location::start_of(&name), message).hint(hint).into()
}
