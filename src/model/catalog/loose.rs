//! Finds the loose files: those that belong to no entity. Any script might read them.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::base::snapshot::{Entry, File, Files, Filter, ObjectId, Tree};
use crate::model::entities::GitStore;

/// `named_paths` has, for each entity, the paths and globs that it names.
pub(super) fn files(tree: &Tree, named_paths: &[Vec<String>], entity_files: &BTreeSet<PathBuf>) -> Files {
    let filters: Vec<Filter> = named_paths.iter().filter_map(|paths| Filter::new(paths).ok()).collect();
    let named_files: HashSet<PathBuf> = filters.iter().flat_map(|filter| matching_paths(tree, filter)).collect();

    let mut loose = Files::new();
    tree.walk(&mut |path, entry| {
        if is_markdown(path)
            || path.starts_with(GitStore::PARENT)
            || named_files.contains(path)
            || entity_files.contains(path)
        {
            return;
        }
        match entry {
            Entry::File(file) => {
                loose.insert(path.into(), *file);
            }
            // An entity names something behind this link, or in this submodule.
            _ if filters.iter().any(|filter| filter.reaches(path)) => {}
            Entry::Link(target) => {
                loose.insert(path.into(), stand_in(target.as_os_str().as_bytes()));
                loose.extend(tree.select_link(path).unwrap_or_default());
            }
            Entry::MissingSubmodule(commit) => {
                loose.insert(path.into(), stand_in(commit.as_bytes()));
            }
            Entry::Folder(_) => {}
        }
    });
    loose
}

fn matching_paths(tree: &Tree, filter: &Filter) -> Vec<PathBuf> {
    if let Ok(real_paths) = tree.real_paths(filter) {
        return real_paths;
    }
    // A bad link in one folder must not set the entity's other files loose, so match without following links.
    let mut paths = Vec::new();
    tree.walk(&mut |path, _| {
        if filter.matches(path) {
            paths.push(path.to_owned());
        }
    });
    paths
}

/// Makes a file for an entry that has no content, so that a change to the entry changes fingerprints.
fn stand_in(bytes: &[u8]) -> File {
    File { id: ObjectId::sha256(bytes), executable: false }
}

fn is_markdown(path: &Path) -> bool {
    let Some(extension) = path.extension() else { return false };
    extension.eq_ignore_ascii_case("md") || extension.eq_ignore_ascii_case("markdown")
}
