//! Keeps a job from running on files whose content belay does not have: a submodule that was not fetched, a Git LFS
//! pointer, or SOPS ciphertext. [`crate::model::plan::files::manifests`] does the same for manifests.

use std::path::Path;

use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::snapshot::{Entry, Files, Objects, PathError, Placeholder, path_text};
use crate::model::catalog::{Catalog, Problem};
use crate::model::plan::files::job_files::{Footprint, reads_anything};
use crate::model::plan::{DeploymentSpec, files::scripts};

/// `loose` is the loose files that the job's scripts may read.
pub fn check(
    spec: &DeploymentSpec,
    footprint: &Footprint,
    loose: &Files,
    catalog: &Catalog,
    objects: &dyn Objects,
) -> Result<(), Problem> {
    check_config_files(spec, footprint, catalog, objects)?;
    if !reads_anything(spec) {
        return Ok(());
    }
    let uses_lfs = catalog.uses_lfs(objects);
    if uses_lfs {
        refuse_pointers(&footprint.named.files, catalog, objects)?;
    }
    if uses_lfs || !catalog.tree.is_complete() {
        for word in scripts::words(spec, &catalog.tree, objects) {
            let Some(pattern) = scripts::as_path(&word) else { continue };
            match catalog.tree.select(&pattern) {
                Ok(files) if uses_lfs => refuse_pointers(&files, catalog, objects)?,
                Err(PathError::Submodule(path)) => {
                    let is_it = |folder: &&Path| matches!(catalog.tree.get(folder), Some(Entry::MissingSubmodule(_)));
                    return Err(missing_submodule(path.ancestors().find(is_it).unwrap_or(&path), "").into());
                }
                _ => {}
            }
        }
    }
    if let Some(path) = catalog.missing_submodules.iter().find(|path| loose.contains_key(*path)) {
        return Err(missing_submodule(path, "; if no script reads it, list it under `exclude` in belay.yaml").into());
    }
    Ok(())
}

fn check_config_files(
    spec: &DeploymentSpec,
    footprint: &Footprint,
    catalog: &Catalog,
    objects: &dyn Objects,
) -> Result<(), Problem> {
    for (name, file) in &spec.config {
        let Some(placeholder) = catalog.placeholder(*file, objects) else { continue };
        if placeholder != Placeholder::LfsPointer && decrypts_by_script(spec, name, catalog, objects) {
            continue;
        }
        let path = footprint.named.files.iter().find(|(_, named)| *named == file).map(|(path, _)| path_text(path));
        return Err(placeholder.error(path.as_deref().unwrap_or(name)).into());
    }
    Ok(())
}

/// Tells whether a script runs `sops`, and no manifest takes the config file as it is.
fn decrypts_by_script(spec: &DeploymentSpec, name: &str, catalog: &Catalog, objects: &dyn Objects) -> bool {
    let mut expressions = spec.file_expressions.iter().map(|template| template.source());
    if expressions.any(|source| source.contains("configFiles") && source.contains(name)) {
        return false;
    }
    scripts::words(spec, &catalog.tree, objects).iter().any(|word| Path::new(word).ends_with("sops"))
}

fn refuse_pointers(files: &Files, catalog: &Catalog, objects: &dyn Objects) -> Result<(), Problem> {
    match files.iter().find(|(_, file)| catalog.placeholder(**file, objects) == Some(Placeholder::LfsPointer)) {
        Some((path, _)) => Err(Placeholder::LfsPointer.error(&path_text(path)).into()),
        None => Ok(()),
    }
}

fn missing_submodule(path: &Path, way_out: &str) -> Diagnostic {
    let name = path_text(path);
    let message = format!("the submodule `{name}` is not available, and scripts would run without it");
    let hint = format!("{}{way_out}", PathError::Submodule(path.into()).hint());
    Diagnostic::error(Code::Source, &Location::start_of(&name), message).hint(hint)
}
