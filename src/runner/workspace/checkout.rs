//! A folder that holds a snapshot. Cleaning it, or switching it to another snapshot, touches only what differs.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::base::snapshot::{Entry, File, Objects, Tree};

pub(in crate::runner) struct Checkout {
    pub root: PathBuf,
    tree: Arc<Tree>,
    /// How each file and folder looked when belay wrote it, by its path below the root.
    stamps: HashMap<PathBuf, Stamp>,
}

/// Enough of a file's metadata to notice that a script has changed the file.
#[derive(PartialEq, Eq)]
struct Stamp {
    inode: u64,
    mode: u32,
    /// `None` for a folder, whose entries are checked one by one.
    content: Option<ContentStamp>,
}

/// Times are in seconds and nanoseconds.
#[derive(PartialEq, Eq)]
struct ContentStamp {
    size: u64,
    modified: (i64, i64),
    inode_changed: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(metadata: Metadata) -> Self {
        let content = ContentStamp {
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            inode_changed: (metadata.ctime(), metadata.ctime_nsec()),
        };
        Self {
            inode: metadata.ino(),
            mode: metadata.mode(),
            content: if metadata.is_dir() { None } else { Some(content) },
        }
    }
}

impl Checkout {
    pub fn create(root: PathBuf) -> io::Result<Self> {
        remove_all(&root)?;
        fs::create_dir(&root)?;
        Ok(Self { root, tree: Tree::empty(), stamps: HashMap::new() })
    }

    pub fn rename(&mut self, root: PathBuf) -> io::Result<()> {
        fs::rename(&self.root, &root)?;
        self.root = root;
        Ok(())
    }

    /// Moves a clean checkout to another snapshot.
    pub fn switch(&mut self, tree: Arc<Tree>, objects: &dyn Objects) -> io::Result<()> {
        let old = std::mem::replace(&mut self.tree, tree.clone());
        self.switch_folder(Path::new(""), &old, &tree, objects)
    }

    fn switch_folder(&mut self, folder: &Path, old: &Tree, new: &Tree, objects: &dyn Objects) -> io::Result<()> {
        for (name, old_entry) in old.entries() {
            if !new.entries().contains_key(name) {
                self.delete(&folder.join(name), old_entry)?;
            }
        }
        for (name, new_entry) in new.entries() {
            let old_entry = old.entries().get(name);
            if old_entry == Some(new_entry) {
                continue;
            }
            let path = folder.join(name);
            match (old_entry, new_entry) {
                (Some(Entry::Folder(old)), Entry::Folder(new)) => self.switch_folder(&path, old, new, objects)?,
                (Some(old_entry), _) => {
                    self.delete(&path, old_entry)?;
                    self.write(&path, new_entry, objects)?;
                }
                (None, _) => self.write(&path, new_entry, objects)?,
            }
        }
        Ok(())
    }

    /// Undoes whatever scripts have done to the checkout.
    pub fn clean(&mut self, objects: &dyn Objects) -> io::Result<()> {
        self.clean_folder(Path::new(""), &self.tree.clone(), objects)
    }

    fn clean_folder(&mut self, folder: &Path, tree: &Tree, objects: &dyn Objects) -> io::Result<()> {
        let mut intact = HashSet::new();
        for found in fs::read_dir(self.root.join(folder))? {
            let found = found?;
            let stamp = Stamp::from(found.metadata()?);
            if self.stamps.get(&folder.join(found.file_name())) == Some(&stamp) {
                intact.insert(found.file_name());
            } else {
                remove_all(&found.path())?;
            }
        }
        for (name, entry) in tree.entries() {
            if !intact.contains(name) {
                self.write(&folder.join(name), entry, objects)?;
            } else if let Entry::Folder(inner) = entry {
                self.clean_folder(&folder.join(name), inner, objects)?;
            }
        }
        Ok(())
    }

    fn delete(&mut self, path: &Path, entry: &Entry) -> io::Result<()> {
        self.forget_stamps(path, entry);
        remove_all(&self.root.join(path))
    }

    fn forget_stamps(&mut self, path: &Path, entry: &Entry) {
        self.stamps.remove(path);
        if let Entry::Folder(inner) = entry {
            for (name, entry) in inner.entries() {
                self.forget_stamps(&path.join(name), entry);
            }
        }
    }

    fn write(&mut self, path: &Path, entry: &Entry, objects: &dyn Objects) -> io::Result<()> {
        let full = self.root.join(path);
        match entry {
            Entry::File(file) => write_file(&full, *file, objects)?,
            Entry::Link(target) => symlink(target, &full)?,
            Entry::Folder(inner) => {
                fs::create_dir(&full)?;
                for (name, entry) in inner.entries() {
                    self.write(&path.join(name), entry, objects)?;
                }
            }
            // An empty folder here could be taken for a request to delete everything.
            Entry::MissingSubmodule(_) => return Ok(()),
        }
        self.stamps.insert(path.into(), fs::symlink_metadata(full)?.into());
        Ok(())
    }
}

/// Writes a new file, and dates it a moment ago. Clocks on files are coarse, and a script's edit in the same tick would
/// otherwise go unnoticed.
pub(in crate::runner) fn write_file(path: &Path, file: File, objects: &dyn Objects) -> io::Result<()> {
    let mode = if file.executable { 0o777 } else { 0o666 };
    let mut output = fs::File::options().write(true).create_new(true).mode(mode).open(path)?;
    output.write_all(&objects.read(file.id)?)?;
    output.set_modified(SystemTime::now() - Duration::from_secs(2))
}

/// Removes whatever is at `path`, even folders that a script has made read-only.
pub fn remove_all(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).or_else(|_| remove_read_only_folder(path)),
        _ => fs::remove_file(path),
    }
}

fn remove_read_only_folder(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(path)? {
        remove_all(&entry?.path())?;
    }
    fs::remove_dir(path)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::base::snapshot::memory::Memory;

    fn listing(root: &Path) -> String {
        let script = "find . -mindepth 1 | LC_ALL=C sort | while read -r f; do echo $f $(readlink $f || cat $f 2>/dev/null); done";
        let output = Command::new("sh").args(["-c", script]).current_dir(root).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn a_used_checkout_is_cleaned_and_switched_exactly() {
        let temporary = tempfile::tempdir().unwrap();
        let mut objects = Memory::default();
        let first = objects.add("#- a/x\n1\n#- a/y\n2\n#- b\n3\n#- c/z\n4\n#- l -> a");
        let second = objects.add("#- a/x\n5\n#- b/w\n6\n#- c/z\n4\n#- l/x\n7");
        let mut checkout = Checkout::create(temporary.path().join("w")).unwrap();
        checkout.switch(first, &objects).unwrap();
        let before = listing(&checkout.root);

        let mess = "echo 9 > a/x; rm a/y l; mkdir -p new/deep; chmod 500 new; rm -r c; ln -s a c; touch a/extra";
        assert!(Command::new("sh").args(["-ec", mess]).current_dir(&checkout.root).status().unwrap().success());
        checkout.clean(&objects).unwrap();
        assert_eq!(listing(&checkout.root), before);

        checkout.switch(second, &objects).unwrap();
        assert_eq!(listing(&checkout.root), "./a\n./a/x 5\n./b\n./b/w 6\n./c\n./c/z 4\n./l\n./l/x 7\n");
    }
}
