//! Gives diagnostics their snippets, reading each file once.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::{Entry, Objects, Tree};
use crate::base::yaml;

/// The source lines of a snapshot's files.
pub struct Sources<'a> {
    tree: &'a Tree,
    objects: &'a dyn Objects,
    lines: HashMap<Arc<str>, Vec<String>>,
}

impl<'a> Sources<'a> {
    pub fn new(tree: &'a Tree, objects: &'a dyn Objects) -> Self {
        Self { tree, objects, lines: HashMap::new() }
    }

    /// Returns the diagnostic with the lines that it points at.
    pub fn attach(&mut self, mut diagnostic: Diagnostic) -> Diagnostic {
        let entry = self.lines.entry(diagnostic.at.file.clone());
        let lines = entry.or_insert_with_key(|path| read_lines(self.tree, self.objects, path));
        diagnostic.attach_source(lines);
        diagnostic
    }
}

/// A file that cannot be read has no lines.
fn read_lines(tree: &Tree, objects: &dyn Objects, path: &str) -> Vec<String> {
    let Some(Entry::File(file)) = tree.get(Path::new(path)) else { return Vec::new() };
    let bytes = objects.read(file.id).unwrap_or_default();
    let text = yaml::decode(&bytes).text;
    text.lines().map(str::to_owned).collect()
}
