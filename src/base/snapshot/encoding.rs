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

const FILE: u8 = b'f';
const EXECUTABLE: u8 = b'x';
const LINK: u8 = b'l';
const FOLDER: u8 = b'd';
const MISSING_SUBMODULE: u8 = b's';

pub(super) fn encode(entries: &BTreeMap<OsString, Entry>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (name, entry) in entries {
        let (kind, payload) = match entry {
            Entry::File(file) if file.executable => (EXECUTABLE, file.id.as_bytes()),
            Entry::File(file) => (FILE, file.id.as_bytes()),
            Entry::Link(target) => (LINK, target.as_os_str().as_bytes()),
            Entry::Folder(tree) => (FOLDER, tree.id.as_bytes()),
            Entry::MissingSubmodule(commit) => (MISSING_SUBMODULE, commit.as_bytes()),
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

    /// Reads a stored tree. A folder that `similar` has unchanged at the same path is shared instead of being read.
    pub fn load(id: ObjectId, objects: &dyn Objects, similar: Option<&Arc<Self>>) -> io::Result<Arc<Self>> {
        if let Some(similar) = similar
            && similar.id == id
        {
            return Ok(similar.clone());
        }
        let damaged = || io::Error::other(format!("the stored folder {id} is damaged"));
        let bytes = objects.read(id)?;
        let mut rest = bytes.as_slice();
        let mut entries = BTreeMap::new();
        while !rest.is_empty() {
            let StoredEntry { kind, name, payload } = take_entry(&mut rest).ok_or_else(damaged)?;
            let entry_id = ObjectId::from_bytes(payload);
            let entry = match kind {
                FILE | EXECUTABLE => Entry::File(File { id: entry_id, executable: kind == EXECUTABLE }),
                LINK => Entry::Link(OsStr::from_bytes(payload).into()),
                MISSING_SUBMODULE => Entry::MissingSubmodule(entry_id),
                FOLDER => {
                    let similar_folder = similar.and_then(|tree| tree.subfolder(name));
                    Entry::Folder(Self::load(entry_id, objects, similar_folder)?)
                }
                _ => return Err(damaged()),
            };
            entries.insert(name.to_owned(), entry);
        }
        let tree = Self::new(entries);
        if tree.id != id {
            return Err(damaged());
        }
        Ok(tree)
    }
}

struct StoredEntry<'a> {
    kind: u8,
    name: &'a OsStr,
    payload: &'a [u8],
}

/// Takes the first entry off `bytes`. Returns `None` if the entry is cut short.
fn take_entry<'a>(bytes: &mut &'a [u8]) -> Option<StoredEntry<'a>> {
    let (kind, rest) = bytes.split_first()?;
    let name_length = rest.iter().position(|byte| *byte == 0)?;
    let name = OsStr::from_bytes(&rest[..name_length]);
    let (payload_length, rest) = rest[name_length + 1..].split_first_chunk()?;
    let (payload, rest) = rest.split_at_checked(u32::from_be_bytes(*payload_length) as usize)?;
    *bytes = rest;
    Some(StoredEntry { kind: *kind, name, payload })
}
