//! Gives diagnostics their snippets, reading each file once.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::{Entry, Objects, Tree};
use crate::base::yaml;

pub struct Sources<'a> {
    tree: &'a Tree,
    objects: &'a dyn Objects,
    lines: HashMap<Arc<str>, Vec<String>>,
}

impl<'a> Sources<'a> {
    pub fn new(tree: &'a Tree, objects: &'a dyn Objects) -> Self {
        Self { tree, objects, lines: HashMap::new() }
    }

    pub fn attach(&mut self, mut diagnostic: Diagnostic) -> Diagnostic {
        let lines = self.lines.entry(diagnostic.at.file.clone()).or_insert_with_key(|file| {
            let bytes = match self.tree.get(Path::new(&**file)) {
                Some(Entry::File(file)) => self.objects.read(file.id).unwrap_or_default(),
                _ => Vec::new(),
            };
            yaml::decode(&bytes).0.lines().map(str::to_owned).collect()
        });
        diagnostic.attach_source(lines);
        diagnostic
    }
}
