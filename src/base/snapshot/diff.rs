//! How two snapshots differ, and whether that changes what a path or glob names.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::pattern::compile_glob;
use super::{Entry, Pattern, Tree};

/// A question that was asked of a snapshot, in a form that is cheap to keep.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Lookup {
    /// Which files a pattern names. It has the glob's text, as a compiled glob is large.
    Files { base: Box<Path>, glob: Option<Box<str>> },
    /// Which file is at a path, with links followed.
    File(Box<Path>),
    /// What kind of entry is at a path, if any.
    Kind(Box<Path>),
}

impl Lookup {
    pub fn files(pattern: &Pattern) -> Self {
        let glob = pattern.rest.as_ref().map(|matcher| matcher.glob().glob().into());
        Self::Files { base: pattern.base().into(), glob }
    }
}

/// The difference between two snapshots. Finding it visits only the folders that differ.
pub struct TreeDiff {
    pub old: Arc<Tree>,
    pub new: Arc<Tree>,
    /// The files that were added, edited or removed.
    pub files: Vec<PathBuf>,
    /// Whether a link or a missing submodule was added, edited or removed.
    pub has_changed_links: bool,
    /// Every path whose entry differs, including the folders above each change.
    paths: HashSet<PathBuf>,
}

impl TreeDiff {
    pub fn between(old: &Arc<Tree>, new: &Arc<Tree>) -> Self {
        let mut diff = Self {
            old: old.clone(),
            new: new.clone(),
            files: Vec::new(),
            has_changed_links: false,
            paths: HashSet::new(),
        };
        diff.add(PathBuf::new(), Some(&Entry::Folder(old.clone())), Some(&Entry::Folder(new.clone())));
        diff
    }

    fn add(&mut self, path: PathBuf, old: Option<&Entry>, new: Option<&Entry>) {
        if old == new {
            return;
        }
        let mut is_file = false;
        for entry in old.into_iter().chain(new) {
            is_file |= matches!(entry, Entry::File(_));
            self.has_changed_links |= matches!(entry, Entry::Link(_) | Entry::MissingSubmodule(_));
        }
        if is_file {
            self.files.push(path.clone());
        }
        self.add_contents(&path, old.and_then(Entry::as_folder), new.and_then(Entry::as_folder));
        self.paths.insert(path);
    }

    /// Walks the entries of two folders side by side, in the order of their names.
    fn add_contents(&mut self, folder: &Path, old: Option<&Tree>, new: Option<&Tree>) {
        let mut old_entries = old.into_iter().flat_map(Tree::entries).peekable();
        for (name, new_entry) in new.into_iter().flat_map(Tree::entries) {
            while let Some((removed, old_entry)) = old_entries.next_if(|(old_name, _)| *old_name < name) {
                self.add(folder.join(removed), Some(old_entry), None);
            }
            let old_entry = old_entries.next_if(|(old_name, _)| *old_name == name).map(|(_, entry)| entry);
            if old_entry != Some(new_entry) {
                self.add(folder.join(name), old_entry, Some(new_entry));
            }
        }
        for (removed, old_entry) in old_entries {
            self.add(folder.join(removed), Some(old_entry), None);
        }
    }

    /// Tells whether the entry at a path differs. It follows no links.
    pub fn contains(&self, path: &Path) -> bool {
        self.paths.contains(path)
    }

    /// Tells, without listing any folder, whether a lookup's answer may differ. If so, [`Self::changes`] can say.
    pub fn may_change(&self, lookup: &Lookup) -> bool {
        match lookup {
            Lookup::Files { base, .. } => {
                self.contains(base) || self.old.has_links_at(base) || self.new.has_links_at(base)
            }
            Lookup::File(_) | Lookup::Kind(_) => true,
        }
    }

    /// Asks both snapshots, and tells whether their answers differ.
    pub fn changes(&self, lookup: &Lookup) -> bool {
        match lookup {
            Lookup::Files { base, glob } => {
                let Ok(rest) = glob.as_deref().map(compile_glob).transpose() else { return true };
                let pattern = Pattern { base: base.to_path_buf(), rest };
                self.old.select(&pattern) != self.new.select(&pattern)
            }
            Lookup::File(path) => self.old.file_at(path) != self.new.file_at(path),
            Lookup::Kind(path) => self.old.get(path).map(Entry::kind) != self.new.get(path).map(Entry::kind),
        }
    }
}
