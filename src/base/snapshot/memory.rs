//! Snapshots written as text, for tests.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use super::{Borrowed, Entry, File, ObjectId, Objects, Tree};

/// An object store in memory.
#[derive(Default)]
pub struct Memory(HashMap<ObjectId, Vec<u8>>);

impl Memory {
    /// Reads files that each start with `#- path`. `#- path -> target` is a link, `#- path (executable)` has that
    /// bit set, and `#- path (submodule)` is a submodule that was never fetched.
    pub fn add(&mut self, fixture: &str) -> Arc<Tree> {
        let fixture = format!("\n{fixture}");
        let mut entries = Vec::new();
        for file in fixture.split("\n#- ").skip(1) {
            let (header, text) = file.split_once('\n').unwrap_or((file, ""));
            if let Some((path, target)) = header.split_once(" -> ") {
                entries.push((path.into(), Entry::Link(target.into())));
            } else if let Some(path) = header.strip_suffix(" (submodule)") {
                entries.push((path.into(), Entry::MissingSubmodule(ObjectId::sha256(text.as_bytes()))));
            } else {
                let content = format!("{}\n", text.trim_end());
                let mut entry = self.file(content.into_bytes());
                if let Entry::File(file) = &mut entry {
                    file.executable = header.ends_with(" (executable)");
                }
                entries.push((header.trim_end_matches(" (executable)").into(), entry));
            }
        }
        Tree::from_paths(entries)
    }

    pub fn file(&mut self, bytes: Vec<u8>) -> Entry {
        let id = ObjectId::sha256(&bytes);
        self.0.insert(id, bytes);
        Entry::File(File { id, executable: false })
    }
}

impl Objects for Memory {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        self.0.get(&id).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn for_another_thread(&self) -> Option<Box<dyn Objects + Send + '_>> {
        Some(Box::new(Borrowed(self)))
    }
}
