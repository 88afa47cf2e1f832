//! The files whose problems a token may not read, and how to find their names in a text.

use std::collections::{BTreeSet, HashMap};

use super::files::FileAccess;
use crate::base::diagnostic::Diagnostic;

#[derive(Default)]
pub(super) struct HiddenFiles {
    /// The files that have problems, and that the token may not read.
    with_problems: BTreeSet<String>,
    /// Those of them that have an error, and not only warnings.
    with_errors: BTreeSet<String>,
}

impl HiddenFiles {
    /// Adds the files of one tip.
    pub fn add_tip(&mut self, access: &FileAccess) {
        let mut readable_files = HashMap::new();
        for diagnostic in &access.tip.diagnostics {
            let file = &*diagnostic.at.file;
            let is_readable = *readable_files.entry(file).or_insert_with(|| access.may_read(file));
            if !is_readable {
                self.add(diagnostic);
            }
        }
    }

    pub fn add(&mut self, diagnostic: &Diagnostic) {
        let file = diagnostic.at.file.to_string();
        if diagnostic.is_error() {
            self.with_errors.insert(file.clone());
        }
        self.with_problems.insert(file);
    }

    pub fn contains(&self, file: &str) -> bool {
        self.with_problems.contains(file)
    }

    pub fn has_error_in(&self, file: &str) -> bool {
        self.with_errors.contains(file)
    }

    /// Finds where a text first names a place in a broken file, such as `envs/prod.yaml:3:7`.
    ///
    /// Only the file's name is looked for. A stored text may be about a line, or an error, that an edit has since
    /// changed.
    pub fn find_place(&self, text: &str) -> Option<usize> {
        self.with_errors.iter().filter_map(|file| find_path(text, &format!("{file}:"))).min()
    }
}

/// Finds `path` where it is not the end of a longer one, so that `api.yaml` is not found in `staging/api.yaml`.
fn find_path(text: &str, path: &str) -> Option<usize> {
    let is_part_of_path = |character: char| character.is_alphanumeric() || "/._-".contains(character);
    let mut starts = text.match_indices(path).map(|(start, _)| start);
    starts.find(|start| !text[..*start].ends_with(is_part_of_path))
}
