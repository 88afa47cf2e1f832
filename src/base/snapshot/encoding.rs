//! The stored form of a folder. A tree's id is the hash of these bytes, so the form never changes.
//!
//! Each entry is a kind byte, the name, a NUL, then a length and that many bytes: an id, or a
//! link's target. The length is four bytes, big-endian.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::{Entry, File, ObjectId, Objects, Tree};

pub(super) fn encode(entries: &BTreeMap<OsString, Entry>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (name, entry) in entries {
        let (kind, payload) = match entry {
            Entry::File(file) => (if file.executable { b'x' } else { b'f' }, file.id.as_bytes()),
            Entry::Link(target) => (b'l', target.as_os_str().as_bytes()),
            Entry::Folder(tree) => (b'd', tree.id.as_bytes()),
            Entry::MissingSubmodule(commit) => (b's', commit.as_bytes()),
        };
        bytes.push(kind);
        bytes.extend(name.as_bytes());
        bytes.push(0);
        bytes.extend((payload.len() as u32).to_be_bytes());
        bytes.extend(payload);
    }
    bytes
}

impl Tree {
    pub fn encode(&self) -> Vec<u8> {
        encode(&self.entries)
    }

    /// Reads a stored tree. Folders that `similar` has at the same path are shared, not read.
    pub fn load(id: ObjectId, objects: &dyn Objects, similar: Option<&Arc<Self>>) -> io::Result<Arc<Self>> {
        if let Some(same) = similar.filter(|tree| tree.id == id) {
            return Ok(same.clone());
        }
        let damaged = || io::Error::other(format!("the stored folder {id} is damaged"));
        let bytes = objects.read(id)?;
        let mut rest = bytes.as_slice();
        let mut entries = BTreeMap::new();
        while !rest.is_empty() {
            let (kind, name, payload) = split_entry(&mut rest).ok_or_else(damaged)?;
            let id = ObjectId::from_bytes(payload);
            let entry = match kind {
                b'f' | b'x' => Entry::File(File { id, executable: kind == b'x' }),
                b'l' => Entry::Link(OsStr::from_bytes(payload).into()),
                b's' => Entry::MissingSubmodule(id),
                b'd' => {
                    let similar = match similar.and_then(|tree| tree.entries.get(name)) {
                        Some(Entry::Folder(tree)) => Some(tree),
                        _ => None,
                    };
                    Entry::Folder(Self::load(id, objects, similar)?)
                }
                _ => return Err(damaged()),
            };
            entries.insert(name.to_owned(), entry);
        }
        Some(Self::new(entries)).filter(|tree| tree.id == id).ok_or_else(damaged)
    }
}

fn split_entry<'a>(rest: &mut &'a [u8]) -> Option<(u8, &'a OsStr, &'a [u8])> {
    let (kind, tail) = rest.split_first()?;
    let (name, tail) = tail.split_at(tail.iter().position(|byte| *byte == 0)?);
    let (length, tail) = tail[1..].split_first_chunk()?;
    let (payload, tail) = tail.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *rest = tail;
    Some((*kind, OsStr::from_bytes(name), payload))
}
