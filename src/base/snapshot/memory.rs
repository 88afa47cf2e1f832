//! Snapshots written as text, for tests.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use super::{Entry, File, ObjectId, Objects, Tree};

#[derive(Default)]
pub struct Memory(HashMap<ObjectId, Vec<u8>>);

impl Memory {
    /// Reads files that each start with `#- path`. `#- path -> target` is a link, and
    /// `#- path (submodule)` is a submodule that was never fetched.
    pub fn add(&mut self, fixture: &str) -> Arc<Tree> {
        let fixture = format!("\n{fixture}");
        let files = fixture.split("\n#- ").skip(1).map(|file| {
            let (header, text) = file.split_once('\n').unwrap_or((file, ""));
            if let Some((path, target)) = header.split_once(" -> ") {
                (path.into(), Entry::Link(target.into()))
            } else if let Some(path) = header.strip_suffix(" (submodule)") {
                (path.into(), Entry::MissingSubmodule(ObjectId::sha256(text.as_bytes())))
            } else {
                (header.into(), self.file(format!("{}\n", text.trim_end()).into_bytes()))
            }
        });
        Tree::from_paths(files.collect::<Vec<_>>())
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
}
