//! The layout of the state folder.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::base::time::Time;
use crate::engine::{AttemptId, ReleaseId};

/// With fewer inodes than this, a disk counts as full.
const MIN_FREE_INODES: u64 = 64;

/// Names every file that a daemon or a delegate keeps.
#[derive(Clone, Debug)]
pub struct StateFolder(PathBuf);

impl StateFolder {
    /// Touches no disk. With an empty path, the methods give names relative to any state folder.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Makes the folder, and names it by a path that means the same from a script's workspace.
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut private = DirBuilder::new();
        private.recursive(true).mode(0o700).create(path)?;
        let folder = Self(path.canonicalize()?);
        for inner in [folder.attempts(), folder.workspaces(), folder.mirrors(), folder.logs()] {
            private.create(inner)?;
        }
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("state.db")
    }

    pub fn token(&self) -> PathBuf {
        self.0.join("token")
    }

    pub fn age_key(&self) -> PathBuf {
        self.0.join("age.key")
    }

    /// Holds the address of the daemon that has the lock.
    pub fn url(&self) -> PathBuf {
        self.0.join("url")
    }

    /// Tells whether the folder has been used, but its database is missing or empty.
    ///
    /// Starting afresh then would deploy everything again, and give old releases' folders to new releases.
    pub fn has_lost_database(&self) -> bool {
        let has_database = self.database().metadata().is_ok_and(|metadata| metadata.len() > 0);
        !has_database && (has_entries(&self.releases()) || has_entries(&self.logs()))
    }

    /// Returns how many MiB can be written to the folder's disk, or `None` if that is not known.
    pub fn free_mib(&self) -> Option<u64> {
        // The folder may not exist yet.
        let disk = self.0.ancestors().find_map(|path| statvfs(path).ok())?;
        if disk.f_blocks == 0 {
            return None;
        }
        let is_read_only = disk.f_flag.contains(StatVfsMountFlags::RDONLY);
        let is_out_of_inodes = disk.f_files > 0 && disk.f_favail < MIN_FREE_INODES;
        if is_read_only || is_out_of_inodes {
            return Some(0);
        }
        Some(disk.f_bavail.saturating_mul(disk.f_frsize) >> 20)
    }

    /// Has a record of each pod that has yet to be deleted.
    pub fn pods(&self) -> PathBuf {
        self.0.join("pods")
    }

    pub fn attempts(&self) -> PathBuf {
        self.0.join("attempts")
    }

    pub fn attempt(&self, id: AttemptId) -> PathBuf {
        self.attempts().join(id.to_string())
    }

    pub fn workspaces(&self) -> PathBuf {
        self.0.join("workspaces")
    }

    pub fn mirrors(&self) -> PathBuf {
        self.0.join("mirrors")
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub fn releases(&self) -> PathBuf {
        self.0.join("releases")
    }

    pub fn inventories(&self) -> PathBuf {
        self.0.join("inventories")
    }

    pub fn log(&self, attempt: AttemptId) -> PathBuf {
        self.logs().join(format!("{}/{attempt}.log", attempt.workspace.job.run))
    }

    /// Holds the samples of a `verify` step, from its first round on.
    pub fn verification(&self, attempt: AttemptId) -> PathBuf {
        self.log(attempt).with_extension("json")
    }

    /// Holds a release's own copy of those samples, which the next release is compared with.
    pub fn kept_verification(&self, release: ReleaseId, attempt: AttemptId) -> PathBuf {
        self.verifications(release).join(format!("{attempt}.json"))
    }

    pub fn verifications(&self, release: ReleaseId) -> PathBuf {
        self.release(release).join("verifications")
    }

    /// Scripts know this folder as BELAY_RELEASE_DIR.
    pub fn release_files(&self, release: ReleaseId, stamp: Option<Time>) -> PathBuf {
        self.release(release).join(stamped("files", stamp))
    }

    /// Scripts know this folder as BELAY_CONFIG_DIR.
    pub fn release_config(&self, release: ReleaseId, stamp: Option<Time>) -> PathBuf {
        self.release(release).join(stamped("config", stamp))
    }

    pub fn release(&self, release: ReleaseId) -> PathBuf {
        self.releases().join(release.to_string())
    }

    /// Holds what a release applied to its cluster.
    pub fn applied(&self, release: ReleaseId) -> PathBuf {
        self.release(release).join("applied")
    }

    pub fn inventory(&self, target: &str) -> PathBuf {
        self.inventories().join(format!("{target}.json"))
    }

    /// Takes the daemon's lock, which lasts until the file is closed. Returns `None` if another process has it.
    pub fn try_lock(&self) -> io::Result<Option<File>> {
        let file = File::options().append(true).create(true).mode(0o600).open(self.0.join("lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Tells whether a process has the lock.
    pub fn has_daemon(&self) -> bool {
        let Ok(file) = File::open(self.0.join("lock")) else { return false };
        matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
    }
}

fn has_entries(folder: &Path) -> bool {
    std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

fn stamped(name: &str, stamp: Option<Time>) -> String {
    match stamp {
        Some(stamp) => format!("{name}-{:x}", stamp.0),
        None => name.to_owned(),
    }
}
