//! The layout of the state folder.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::engine::{AttemptId, ReleaseId};

#[derive(Clone, Debug)]
pub struct StateFolder(PathBuf);

impl StateFolder {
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

    /// Starting afresh then would deploy everything again, and give old releases' folders to new ones.
    pub fn has_lost_database(&self) -> bool {
        let is_used = |folder: PathBuf| std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
        !self.database().metadata().is_ok_and(|found| found.len() > 0)
            && [self.releases(), self.logs()].into_iter().any(is_used)
    }

    /// Returns how many MiB can be written to its disk, or `None` if that is not known.
    pub fn room(&self) -> Option<u64> {
        let disk =
            self.0.ancestors().find_map(|path| rustix::fs::statvfs(path).ok()).filter(|disk| disk.f_blocks > 0)?;
        let is_closed =
            disk.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY) || disk.f_files > 0 && disk.f_favail < 64;
        Some(if is_closed { 0 } else { disk.f_bavail.saturating_mul(disk.f_frsize) >> 20 })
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

    pub fn kept_verification(&self, release: ReleaseId, attempt: AttemptId) -> PathBuf {
        self.verifications(release).join(format!("{attempt}.json"))
    }

    pub fn verifications(&self, release: ReleaseId) -> PathBuf {
        self.release(release).join("verifications")
    }

    /// Scripts know it as BELAY_RELEASE_DIR.
    pub fn release_files(&self, release: ReleaseId) -> PathBuf {
        self.release(release).join("files")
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

    /// Takes the daemon's lock, which lasts until the file is closed. `None` if another has it.
    pub fn try_lock(&self) -> io::Result<Option<File>> {
        let file = File::options().append(true).create(true).mode(0o600).open(self.0.join("lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn has_daemon(&self) -> bool {
        File::open(self.0.join("lock"))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
