//! A folder that holds a snapshot, and is moved to another or cleaned at the cost of what differs.

use std::collections::HashMap;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::base::snapshot::{Entry, File, Objects, Tree};

pub(in crate::runner) struct Checkout {
    pub root: PathBuf,
    pub tree: Arc<Tree>,
    /// How each file and folder looked when belay wrote it, by its path below the root.
    stamps: HashMap<PathBuf, Stamp>,
}

#[derive(PartialEq, Eq)]
struct Stamp {
    inode: u64,
    mode: u32,
    /// For a file: its size, and when its content and its inode last changed.
    content: Option<(u64, [i64; 4])>,
}

impl From<Metadata> for Stamp {
    fn from(of: Metadata) -> Self {
        let content = (!of.is_dir()).then(|| (of.len(), [of.mtime(), of.mtime_nsec(), of.ctime(), of.ctime_nsec()]));
        Self { inode: of.ino(), mode: of.mode(), content }
    }
}

impl Checkout {
    pub fn create(root: PathBuf) -> io::Result<Self> {
        remove(&root)?;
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
        for (name, entry) in old.entries().iter().filter(|(name, _)| !new.entries().contains_key(*name)) {
            self.delete(&folder.join(name), entry)?;
        }
        for (name, entry) in new.entries() {
            match (old.entries().get(name), entry) {
                (Some(old), new) if old == new => {}
                (Some(Entry::Folder(old)), Entry::Folder(new)) => {
                    self.switch_folder(&folder.join(name), old, new, objects)?
                }
                (old, new) => {
                    old.map_or(Ok(()), |old| self.delete(&folder.join(name), old))?;
                    self.write(&folder.join(name), new, objects)?;
                }
            }
        }
        Ok(())
    }

    /// Undoes whatever scripts have done to it.
    pub fn clean(&mut self, objects: &dyn Objects) -> io::Result<()> {
        self.clean_folder(Path::new(""), &self.tree.clone(), objects)
    }

    fn clean_folder(&mut self, folder: &Path, tree: &Tree, objects: &dyn Objects) -> io::Result<()> {
        let mut intact = std::collections::HashSet::new();
        for found in fs::read_dir(self.root.join(folder))? {
            let found = found?;
            if self.stamps.get(&folder.join(found.file_name())) == Some(&found.metadata()?.into()) {
                intact.insert(found.file_name());
            } else {
                remove(&found.path())?;
            }
        }
        for (name, entry) in tree.entries() {
            match entry {
                _ if !intact.contains(name) => self.write(&folder.join(name), entry, objects)?,
                Entry::Folder(inner) => self.clean_folder(&folder.join(name), inner, objects)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn delete(&mut self, path: &Path, entry: &Entry) -> io::Result<()> {
        self.forget(path, entry);
        remove(&self.root.join(path))
    }

    fn forget(&mut self, path: &Path, entry: &Entry) {
        self.stamps.remove(path);
        if let Entry::Folder(inner) = entry {
            inner.entries().iter().for_each(|(name, entry)| self.forget(&path.join(name), entry));
        }
    }

    fn write(&mut self, path: &Path, entry: &Entry, objects: &dyn Objects) -> io::Result<()> {
        let full = self.root.join(path);
        match entry {
            Entry::File(file) => write_file(&full, *file, objects)?,
            Entry::Link(target) => symlink(target, &full)?,
            Entry::Folder(inner) => {
                fs::create_dir(&full)?;
                inner.entries().iter().try_for_each(|(name, entry)| self.write(&path.join(name), entry, objects))?;
            }
            // An empty folder here could be taken for a request to delete everything.
            Entry::MissingSubmodule(_) => return Ok(()),
        }
        self.stamps.insert(path.into(), fs::symlink_metadata(full)?.into());
        Ok(())
    }
}

/// The file is dated a moment ago. Clocks on files are coarse, and a script's edit in the same
/// tick would otherwise go unnoticed.
pub(in crate::runner) fn write_file(path: &Path, file: File, objects: &dyn Objects) -> io::Result<()> {
    let mut output = fs::File::options()
        .write(true)
        .create_new(true)
        .mode(if file.executable { 0o777 } else { 0o666 })
        .open(path)?;
    output.write_all(&objects.read(file.id)?)?;
    output.set_modified(SystemTime::now() - Duration::from_secs(2))
}

/// Removes whatever is at `path`, even folders that a script has made read-only.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
            fs::read_dir(path)?.try_for_each(|inner| remove(&inner?.path()))?;
            fs::remove_dir(path)
        }),
        _ => fs::remove_file(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::snapshot::memory::Memory;

    fn listing(root: &Path) -> String {
        let script = "find . -mindepth 1 | LC_ALL=C sort | while read -r f; do echo $f $(readlink $f || cat $f 2>/dev/null); done";
        String::from_utf8(
            std::process::Command::new("sh").args(["-c", script]).current_dir(root).output().unwrap().stdout,
        )
        .unwrap()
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
        assert!(
            std::process::Command::new("sh")
                .args(["-ec", mess])
                .current_dir(&checkout.root)
                .status()
                .unwrap()
                .success()
        );
        checkout.clean(&objects).unwrap();
        assert_eq!(listing(&checkout.root), before);

        checkout.switch(second, &objects).unwrap();
        assert_eq!(listing(&checkout.root), "./a\n./a/x 5\n./b\n./b/w 6\n./c\n./c/z 4\n./l\n./l/x 7\n");
    }
}
