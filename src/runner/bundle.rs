//! Takes files to another machine as a tar archive, and brings back only what changed there.
//!
//! What comes back is not trusted: it is written only under the roots that were named, and never through a link.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use sha2::{Digest as _, Sha256};
use tar::{Archive, Builder, EntryType, Header};

use super::workspace::checkout;
use crate::base::snapshot::ObjectId;

/// A name in the archive, and the file or folder that it stands for.
pub type Root = (PathBuf, PathBuf);
/// What each name held. A folder's value is empty.
pub type Digest = BTreeMap<String, String>;

fn key(name: &Path) -> String {
    crate::base::snapshot::path_text(name)
}

/// Hashes a file as it is read.
struct Hashing<R>(R, Sha256);

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.update(&buffer[..*count]))
    }
}

/// Lets `take` read a file, and returns what a digest says of it.
fn hashed<R: Read>(file: R, mode: u32, take: impl FnOnce(&mut Hashing<R>) -> io::Result<()>) -> io::Result<String> {
    let mut reader = Hashing(file, Sha256::new());
    take(&mut reader)?;
    Ok(format!("{:o} {}", mode & 0o100, ObjectId::from_bytes(&reader.1.finalize())))
}

/// Visits each file, folder and link, a folder before what is in it. What has gone meanwhile is passed over.
fn walk(roots: &[Root], mut visit: impl FnMut(&Path, &Path, &fs::Metadata) -> io::Result<()>) -> io::Result<()> {
    let mut pending = roots.to_vec();
    while let Some((name, path)) = pending.pop() {
        let visited = fs::symlink_metadata(&path).and_then(|found| {
            if found.is_dir() {
                let inner = fs::read_dir(&path)?.flatten();
                pending.extend(inner.map(|entry| (name.join(entry.file_name()), entry.path())));
            }
            visit(&name, &path, &found)
        });
        visited.or_else(|error| {
            if error.kind() == io::ErrorKind::NotFound {
                Ok(())
            } else {
                Err(io::Error::new(error.kind(), format!("{}: {error}", path.display())))
            }
        })?;
    }
    Ok(())
}

pub fn digest(roots: &[Root]) -> io::Result<Digest> {
    pack(roots, io::sink())
}

pub fn pack(roots: &[Root], archive: impl Write) -> io::Result<Digest> {
    let mut builder = Builder::new(archive);
    let digest = append(roots, &mut builder)?;
    builder.into_inner()?.flush().map(|()| digest)
}

/// Takes the last root first.
pub fn append(roots: &[Root], builder: &mut Builder<impl Write>) -> io::Result<Digest> {
    let mut digest = Digest::new();
    walk(roots, |name, path, found| {
        let mut header = Header::new_gnu();
        header.set_metadata(found);
        header.set_uid(0);
        header.set_gid(0);
        let value = if found.is_symlink() {
            let target = fs::read_link(path)?;
            builder.append_link(&mut header, name, &target).map(|()| key(&target))?
        } else if found.is_dir() {
            builder.append_data(&mut header, name, io::empty()).map(|()| String::new())?
        } else if found.is_file() {
            // A step beside this one may be writing to it, and the header has promised a length.
            let file = fs::File::open(path)?.chain(io::repeat(0)).take(found.len());
            hashed(file, found.permissions().mode(), |reader| builder.append_data(&mut header, name, reader))?
        } else {
            return Ok(());
        };
        digest.insert(key(name), value);
        Ok(())
    })?;
    Ok(digest)
}

/// Returns where a name belongs, once the folders above it are there and are no links.
fn place(name: &Path, roots: &[Root]) -> io::Result<Option<PathBuf>> {
    let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)));
    let found = roots.iter().find_map(|(root, path)| Some((name.strip_prefix(root).ok()?, path.clone())));
    let Some((rest, mut path)) = found.filter(|_| is_plain) else { return Ok(None) };
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    for part in rest {
        make_folder(&path)?;
        path.push(part);
    }
    Ok(Some(path))
}

fn make_folder(path: &Path) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()) {
        return Ok(());
    }
    checkout::remove(path).and_then(|()| fs::create_dir_all(path))
}

/// Writes what differs from `sent`, and deletes what is in that and has not come back. Returns the archive's digest.
pub fn merge(archive: impl Read, roots: &[Root], sent: &Digest, is_durable: bool) -> io::Result<Digest> {
    let mut digest = Digest::new();
    for entry in Archive::new(archive).entries()? {
        let mut entry = entry?;
        let name = PathBuf::from_iter(entry.path()?.components());
        let Some(path) = place(&name, roots)? else { continue };
        let (target, mode) = (entry.link_name()?.unwrap_or_default().into_owned(), entry.header().mode()?);
        let changed =
            entry.header().mtime().ok().and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
        let is_new = |value: &String| sent.get(&key(&name)) != Some(value);
        let write = |from: &mut dyn Read| {
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            let value = hashed(from, mode, |reader| io::copy(reader, &mut file).map(drop))?;
            let old = fs::symlink_metadata(&path)
                .ok()
                .filter(fs::Metadata::is_file)
                .map(|found| found.permissions().mode() & 0o777);
            // One that anyone may write to has been opened up for a pod, and only its execute bit is the step's.
            let kept = old.filter(|old| mode & 0o666 == 0o666 && (old ^ mode) & 0o100 == 0);
            let permissions = fs::Permissions::from_mode(kept.unwrap_or(mode & 0o777 | 0o400));
            if !is_new(&value) {
                old.filter(|old| *old != permissions.mode())
                    .map(|_| fs::set_permissions(&path, permissions))
                    .transpose()?;
            } else {
                file.as_file().set_permissions(permissions)?;
                changed.map(|time| file.as_file().set_modified(time)).transpose()?;
                is_durable.then(|| file.as_file().sync_all()).transpose()?;
                path.is_dir().then(|| checkout::remove(&path)).transpose()?;
                file.persist(&path)?;
            }
            Ok::<_, io::Error>(value)
        };
        let value = match entry.header().entry_type() {
            EntryType::Directory => {
                let is_made = !path.is_dir();
                make_folder(&path)?;
                is_made
                    .then(|| fs::set_permissions(&path, fs::Permissions::from_mode(mode & 0o777 | 0o700)))
                    .transpose()?;
                String::new()
            }
            EntryType::Regular => write(&mut entry)?,
            EntryType::Link if let Some(first) = place(&target, roots)?.filter(|first| !first.is_symlink()) => {
                write(&mut fs::File::open(first)?)?
            }
            EntryType::Symlink if roots.iter().all(|(root, _)| *root != name) => {
                is_new(&key(&target))
                    .then(|| checkout::remove(&path).and_then(|()| symlink(&target, &path)))
                    .transpose()?;
                key(&target)
            }
            _ => continue,
        };
        digest.insert(key(&name), value);
    }
    let mut gone = Vec::new();
    walk(roots, |name, path, _| {
        gone.extend((sent.contains_key(&key(name)) && !digest.contains_key(&key(name))).then(|| path.to_owned()));
        Ok(())
    })?;
    // A folder stays if another step has put something in it.
    gone.iter().rev().for_each(|path| drop(fs::remove_file(path).or_else(|_| fs::remove_dir(path))));
    Ok(digest)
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
        let (top, mut archive) = (folder.path(), Vec::new());
        let root = |name: &str| [(PathBuf::from("w"), top.join(name))];
        shell(
            top,
            "mkdir -p here/old outside; cd here; for name in same edited gone old/a; do echo 1 > $name; done; ln -s ../outside out",
        );
        let sent = pack(&root("here"), &mut archive).unwrap();
        assert_eq!(merge(&archive[..], &root("there"), &Digest::new(), false).unwrap(), sent);
        shell(top, "echo beside > here/same; echo beside > here/old/b");
        shell(
            top,
            "cd there; echo 2 > edited; chmod +x edited; ln edited twin; rm -r gone old out; mkdir out; echo 3 > out/a; chmod 600 out/a; touch -d @86400 out/a; chmod 666 same",
        );
        shell(top, "echo no > stray; mv there w; tar cf back.tar w/out/a w stray -P w/../stray; rm stray");
        merge(fs::File::open(top.join("back.tar")).unwrap(), &root("here"), &sent, true).unwrap();
        assert_eq!(
            shell(
                top,
                "grep -r . here outside | sort; test -x here/twin; test ! -e stray; stat -c '%a %Y' here/out/a; find here -perm -2 -type f"
            ),
            "here/edited:2\nhere/old/b:beside\nhere/out/a:3\nhere/same:beside\nhere/twin:2\n600 86400\n"
        );
    }
}
