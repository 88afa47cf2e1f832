//! Finds the loose files: those that belong to no entity. Any script might read them.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Catalog;
use crate::base::snapshot::{Entry, File, Files, Filter, ObjectId, Pattern, Tree, TreeDiff};
use crate::model::entities::GitStore;

/// Each file that is decided by itself is compared with every entity's paths. For more, it is cheaper to start afresh.
const MOST_DECIDED_SINGLY: usize = 64;

pub(super) fn files(catalog: &Catalog) -> Files {
    let Catalog { tree, named_paths, .. } = catalog;
    let filters: Vec<Filter> = named_paths.iter().filter_map(|paths| Filter::new(paths).ok()).collect();
    let named_files: HashSet<PathBuf> = filters.iter().flat_map(|filter| matching_paths(tree, filter)).collect();

    let mut loose = Files::new();
    tree.walk(&mut |path, entry| {
        if is_never_loose(path, catalog) || named_files.contains(path) {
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

/// Gives what [`files`] would for `new`, and the very files of `old` if they are the same.
pub(super) fn files_after(old: &Catalog, new: &Catalog, diff: &TreeDiff) -> Arc<Files> {
    let Some(paths) = paths_to_decide(old, new, diff) else {
        let found = files(new);
        return if found == *old.loose { old.loose.clone() } else { found.into() };
    };
    let mut loose = old.loose.clone();
    for path in paths {
        let file = loose_file_at(&path, new);
        if loose.get(&path) == file.as_ref() {
            continue;
        }
        match file {
            Some(file) => Arc::make_mut(&mut loose).insert(path, file),
            None => Arc::make_mut(&mut loose).remove(&path),
        };
    }
    loose
}

/// Lists the files that may have become loose, or ceased to be. Returns `None` if they are many, or links are involved.
fn paths_to_decide(old: &Catalog, new: &Catalog, diff: &TreeDiff) -> Option<BTreeSet<PathBuf>> {
    if diff.has_changed_links {
        return None;
    }
    let mut paths: BTreeSet<PathBuf> = diff.files.iter().cloned().collect();
    paths.extend(old.entity_files.difference(&new.entity_files).into_iter().map(Path::to_owned));
    if old.named_paths != new.named_paths {
        let named_before: HashSet<&Vec<String>> = old.named_paths.iter().collect();
        let named_now: HashSet<&Vec<String>> = new.named_paths.iter().collect();
        for filter in named_before.symmetric_difference(&named_now).filter_map(|texts| Filter::new(*texts).ok()) {
            if filter.included_patterns().any(|pattern| new.tree.has_links_at(pattern.base())) {
                return None;
            }
            paths.extend(matching_paths(&new.tree, &filter));
        }
    }
    // A file behind a link is also loose under the link's path. An unchanged link may come to lead elsewhere, as
    // `build/../lib` does once there is a folder `build`.
    for link in new.tree.links() {
        let behind = new.tree.real_paths_behind(&link).ok()?;
        if behind != old.tree.real_paths_behind(&link).ok()? || behind.iter().any(|path| paths.contains(path)) {
            return None;
        }
    }
    // A file that holds entities is never loose, so it costs nothing to decide.
    let costly = paths.iter().filter(|path| !is_never_loose(path, new));
    (costly.count() <= MOST_DECIDED_SINGLY).then_some(paths)
}

/// Decides a path that no link leads to.
fn loose_file_at(path: &Path, catalog: &Catalog) -> Option<File> {
    let Some(Entry::File(file)) = catalog.tree.get(path) else { return None };
    if is_never_loose(path, catalog) {
        return None;
    }
    for texts in &catalog.named_paths {
        if texts.iter().any(|text| Pattern::may_match(text, path))
            && Filter::new(texts).is_ok_and(|filter| filter.matches(path))
        {
            return None;
        }
    }
    Some(*file)
}

fn is_never_loose(path: &Path, catalog: &Catalog) -> bool {
    is_markdown(path) || path.starts_with(GitStore::PARENT) || catalog.is_entity_file(path)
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
