//! Finds the files that belong to no entity. Any script might read them.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Catalog;
use crate::base::snapshot::{Entry, File, Files, Filter, ObjectId};

pub(super) fn files(catalog: &Catalog) -> Files {
    let (tree, claims) = (&catalog.tree, &catalog.claims);
    let filters: Vec<Filter> = claims.iter().filter_map(|paths| Filter::new(paths).ok()).collect();
    // A bad link in one folder must not set the entity's other files loose.
    let real_paths = |paths: &Vec<String>| {
        let select = |paths: &[String]| tree.real_paths(&Filter::new(paths).ok()?).ok();
        select(paths).unwrap_or_else(|| {
            let mut named = Vec::new();
            let filter = Filter::new(paths).unwrap_or_default();
            tree.walk(&mut |path, _| named.extend(filter.matches(path).then(|| path.to_owned())));
            named
        })
    };
    let claimed: HashSet<PathBuf> = claims.iter().flat_map(real_paths).collect();
    let stand_in = |bytes: &[u8]| File { id: ObjectId::sha256(bytes), executable: false };

    let mut loose = Files::new();
    tree.walk(&mut |path, entry| {
        if is_markdown(path)
            || path.starts_with(crate::model::entities::GitStore::PARENT)
            || claimed.contains(path)
            || catalog.is_entity_file(path)
        {
            return;
        }
        match entry {
            Entry::File(file) => drop(loose.insert(path.into(), *file)),
            _ if filters.iter().any(|filter| filter.reaches(path)) => {}
            Entry::Link(target) => {
                loose.insert(path.into(), stand_in(target.as_os_str().as_bytes()));
                loose.extend(tree.select_link(path).unwrap_or_default());
            }
            Entry::MissingSubmodule(commit) => drop(loose.insert(path.into(), stand_in(commit.as_bytes()))),
            Entry::Folder(_) => {}
        }
    });
    loose
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("md") || end.eq_ignore_ascii_case("markdown"))
}
