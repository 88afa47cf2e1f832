//! Takes files to another machine as a tar archive, and brings back only what changed there.
//!
//! What comes back is not trusted: it is written only under the roots that were named, and never through a link.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sha2::{Digest as _, Sha256};
use tar::{Archive, Builder, Entry, EntryType, Header};

use super::remove_all;
use crate::base::snapshot::{ObjectId, path_text};
use crate::system::files::create_parent;

/// A name in the archive, and the file or folder that the name stands for.
pub type Root = (PathBuf, PathBuf);
/// What each name held: for a file its execute bit and hash, for a link its target, and for a folder nothing.
pub type Digest = BTreeMap<String, String>;

/// Whether merged files must survive a crash of the machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    Synced,
    Cached,
}

pub fn digest(roots: &[Root]) -> io::Result<Digest> {
    pack(roots, io::sink())
}

/// Writes a whole archive, and returns its digest.
pub fn pack(roots: &[Root], archive: impl Write) -> io::Result<Digest> {
    let mut builder = Builder::new(archive);
    let digest = append(roots, &mut builder)?;
    builder.into_inner()?.flush()?;
    Ok(digest)
}

/// Adds to an archive, starting with the last root.
pub fn append(roots: &[Root], builder: &mut Builder<impl Write>) -> io::Result<Digest> {
    let mut digest = Digest::new();
    walk(roots, |name, path, metadata| {
        if let Some(value) = append_entry(builder, name, path, metadata)? {
            digest.insert(path_text(name), value);
        }
        Ok(())
    })?;
    Ok(digest)
}

/// Returns the entry's value in a digest, or `None` for what is left out, such as a socket.
fn append_entry(
    builder: &mut Builder<impl Write>,
    name: &Path,
    path: &Path,
    metadata: &Metadata,
) -> io::Result<Option<String>> {
    let mut header = Header::new_gnu();
    header.set_metadata(metadata);
    header.set_uid(0);
    header.set_gid(0);
    if metadata.is_symlink() {
        let target = fs::read_link(path)?;
        builder.append_link(&mut header, name, &target)?;
        Ok(Some(path_text(&target)))
    } else if metadata.is_dir() {
        builder.append_data(&mut header, name, io::empty())?;
        Ok(Some(String::new()))
    } else if metadata.is_file() {
        // A step beside this one may be writing to the file, and the header has promised a length.
        let mut content = HashingReader::new(File::open(path)?.chain(io::repeat(0)).take(metadata.len()));
        builder.append_data(&mut header, name, &mut content)?;
        Ok(Some(content.digest_value(metadata.permissions().mode())))
    } else {
        Ok(None)
    }
}

/// Writes what differs from `sent`, and deletes what was sent and has not come back. Returns the archive's digest.
///
/// A file that has not changed over there is left alone, so what another step has written to it here is kept.
pub fn merge(archive: impl Read, roots: &[Root], sent: &Digest, durability: Durability) -> io::Result<Digest> {
    let merger = Merger { roots, sent, durability };
    let mut received = Digest::new();
    for entry in Archive::new(archive).entries()? {
        let mut entry = entry?;
        let name: PathBuf = entry.path()?.components().collect();
        if let Some(value) = merger.merge_entry(&name, &mut entry)? {
            received.insert(path_text(&name), value);
        }
    }
    merger.delete_missing(&received)?;
    Ok(received)
}

struct Merger<'a> {
    roots: &'a [Root],
    sent: &'a Digest,
    durability: Durability,
}

/// An entry of the archive, and where it goes.
struct Incoming<'a> {
    name: &'a Path,
    path: PathBuf,
    mode: u32,
    modified: Option<SystemTime>,
}

impl Merger<'_> {
    /// Returns the entry's value in a digest, or `None` if the entry is ignored.
    fn merge_entry(&self, name: &Path, entry: &mut Entry<impl Read>) -> io::Result<Option<String>> {
        let Some(path) = self.destination(name)? else { return Ok(None) };
        let link_target = entry.link_name()?.unwrap_or_default().into_owned();
        let incoming = Incoming { name, path, mode: entry.header().mode()?, modified: modified_time(entry.header()) };
        let is_root = self.roots.iter().any(|(root, _)| root == name);
        let value = match entry.header().entry_type() {
            EntryType::Directory => {
                merge_folder(&incoming)?;
                String::new()
            }
            EntryType::Regular => self.merge_file(&incoming, entry)?,
            // A hard link becomes a copy.
            EntryType::Link => match self.destination(&link_target)? {
                Some(original) if !original.is_symlink() => self.merge_file(&incoming, File::open(original)?)?,
                _ => return Ok(None),
            },
            EntryType::Symlink if !is_root => self.merge_symlink(&incoming, &link_target)?,
            _ => return Ok(None),
        };
        Ok(Some(value))
    }

    /// Returns where a name belongs, once the folders above it are there and are no links. Returns `None` for a name
    /// outside the roots.
    fn destination(&self, name: &Path) -> io::Result<Option<PathBuf>> {
        if !name.components().all(|part| matches!(part, Component::Normal(_))) {
            return Ok(None);
        }
        for (root_name, root_path) in self.roots {
            let Ok(below_root) = name.strip_prefix(root_name) else { continue };
            let mut path = root_path.clone();
            create_parent(&path)?;
            for part in below_root {
                ensure_real_folder(&path)?;
                path.push(part);
            }
            return Ok(Some(path));
        }
        Ok(None)
    }

    fn has_changed(&self, name: &Path, value: &String) -> bool {
        self.sent.get(&path_text(name)) != Some(value)
    }

    fn merge_file(&self, incoming: &Incoming, content: impl Read) -> io::Result<String> {
        let path = &incoming.path;
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        let mut content = HashingReader::new(content);
        io::copy(&mut content, &mut file)?;
        let value = content.digest_value(incoming.mode);

        let old_mode = mode_of_file(path);
        let mode = merged_mode(old_mode, incoming.mode);
        if !self.has_changed(incoming.name, &value) {
            if old_mode.is_some_and(|old_mode| old_mode != mode) {
                fs::set_permissions(path, Permissions::from_mode(mode))?;
            }
            return Ok(value);
        }

        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        if let Some(modified) = incoming.modified {
            file.as_file().set_modified(modified)?;
        }
        if self.durability == Durability::Synced {
            file.as_file().sync_all()?;
        }
        if path.is_dir() {
            remove_all(path)?;
        }
        file.persist(path)?;
        Ok(value)
    }

    fn merge_symlink(&self, incoming: &Incoming, target: &Path) -> io::Result<String> {
        let value = path_text(target);
        if self.has_changed(incoming.name, &value) {
            remove_all(&incoming.path)?;
            symlink(target, &incoming.path)?;
        }
        Ok(value)
    }

    fn delete_missing(&self, received: &Digest) -> io::Result<()> {
        let mut missing = Vec::new();
        walk(self.roots, |name, path, _| {
            let name = path_text(name);
            if self.sent.contains_key(&name) && !received.contains_key(&name) {
                missing.push(path.to_owned());
            }
            Ok(())
        })?;
        for path in missing.iter().rev() {
            if fs::remove_file(path).is_err() {
                // A folder stays if another step has put something in it.
                let _ = fs::remove_dir(path);
            }
        }
        Ok(())
    }
}

fn merge_folder(incoming: &Incoming) -> io::Result<()> {
    let is_new = !incoming.path.is_dir();
    ensure_real_folder(&incoming.path)?;
    if is_new {
        fs::set_permissions(&incoming.path, Permissions::from_mode(incoming.mode & 0o777 | 0o700))?;
    }
    Ok(())
}

/// Puts a folder in the place of whatever else is there, such as a link to a folder.
fn ensure_real_folder(path: &Path) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir()) {
        return Ok(());
    }
    remove_all(path)?;
    fs::create_dir_all(path)
}

fn modified_time(header: &Header) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::from_secs(header.mtime().ok()?))
}

fn mode_of_file(path: &Path) -> Option<u32> {
    let metadata = fs::symlink_metadata(path).ok()?;
    metadata.is_file().then(|| metadata.permissions().mode() & 0o777)
}

/// A file that anyone may write to has been opened up for a pod, and only its execute bit is the step's doing.
fn merged_mode(old_mode: Option<u32>, incoming_mode: u32) -> u32 {
    let was_opened_up = incoming_mode & 0o666 == 0o666;
    match old_mode {
        Some(old_mode) if was_opened_up && old_mode & 0o100 == incoming_mode & 0o100 => old_mode,
        _ => incoming_mode & 0o777 | 0o400,
    }
}

/// Visits each file, folder and link by its name and its path, a folder before what is in it. What has gone meanwhile
/// is passed over.
fn walk(roots: &[Root], mut visit: impl FnMut(&Path, &Path, &Metadata) -> io::Result<()>) -> io::Result<()> {
    let mut pending = roots.to_vec();
    while let Some((name, path)) = pending.pop() {
        let visited = queue_children(&name, &path, &mut pending).and_then(|metadata| visit(&name, &path, &metadata));
        if let Err(error) = visited
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(io::Error::new(error.kind(), format!("{}: {error}", path.display())));
        }
    }
    Ok(())
}

/// Adds what is in a folder to `pending`. Returns the metadata of `path` itself.
fn queue_children(name: &Path, path: &Path, pending: &mut Vec<Root>) -> io::Result<Metadata> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_dir() {
        for entry in fs::read_dir(path)?.flatten() {
            pending.push((name.join(entry.file_name()), entry.path()));
        }
    }
    Ok(metadata)
}

/// Hashes a file as it is read.
struct HashingReader<R> {
    inner: R,
    hasher: Sha256,
}

impl<R> HashingReader<R> {
    fn new(inner: R) -> Self {
        Self { inner, hasher: Sha256::new() }
    }

    /// Returns what a [`Digest`] says of a file with this mode, and the content that has been read.
    fn digest_value(self, mode: u32) -> String {
        format!("{:o} {}", mode & 0o100, ObjectId::from_bytes(&self.hasher.finalize()))
    }
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(folder: &Path, script: &str) -> String {
        let output = std::process::Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn only_what_changed_elsewhere_comes_back_and_nothing_lands_outside() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path();
        let mut archive = Vec::new();
        let root = |name: &str| [(PathBuf::from("w"), top.join(name))];
        shell(
            top,
            "mkdir -p here/old outside; cd here; for name in same edited gone old/a; do echo 1 > $name; done; ln -s ../outside out",
        );
        let sent = pack(&root("here"), &mut archive).unwrap();
        assert_eq!(merge(&archive[..], &root("there"), &Digest::new(), Durability::Cached).unwrap(), sent);
        shell(top, "echo beside > here/same; echo beside > here/old/b");
        shell(
            top,
            "cd there; echo 2 > edited; chmod +x edited; ln edited twin; rm -r gone old out; mkdir out; echo 3 > out/a; chmod 600 out/a; touch -d @86400 out/a; chmod 666 same",
        );
        shell(top, "echo no > stray; mv there w; tar cf back.tar w/out/a w stray -P w/../stray; rm stray");
        merge(fs::File::open(top.join("back.tar")).unwrap(), &root("here"), &sent, Durability::Synced).unwrap();
        assert_eq!(
            shell(
                top,
                "grep -r . here outside | sort; test -x here/twin; test ! -e stray; stat -c '%a %Y' here/out/a; find here -perm -2 -type f"
            ),
            "here/edited:2\nhere/old/b:beside\nhere/out/a:3\nhere/same:beside\nhere/twin:2\n600 86400\n"
        );
    }
}
