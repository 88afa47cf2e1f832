//! Writes a state folder to a tar archive, and restores it. The archive's last entry has the hash of every other.

use std::fs;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use crate::base::text::causes;
use crate::daemon::retention::delete_orphaned_folders;
use crate::daemon::store::{Store, StoreError};
use crate::daemon::writer::{MAY_BE_BEHIND, RESTORED};
use crate::runner::{bundle, remove_all, runners};
use crate::system::files::{entries, read_json};
use crate::system::state_folder::StateFolder;

/// The archive's last entry. An archive without it has been cut short.
const DIGEST_FILE: &str = "complete";
/// Is in a state folder while files are moved into it, so that a restore that is cut off can be run again.
const RESTORE_MARKER: &str = "restoring";
const SCRATCH_PREFIX: &str = ".backup-";
/// A scratch folder older than this was left by a backup or a restore that was killed.
const SCRATCH_LIFETIME: Duration = Duration::from_secs(12 * 3600);

/// Whether a backup has the steps' logs.
#[derive(Clone, Copy, PartialEq)]
pub enum Logs {
    Included,
    LeftOut,
}

/// Writes a backup of a state folder, in which a daemon may be running.
pub fn write(folder: &StateFolder, logs: Logs, output: impl Write) -> Result<(), StoreError> {
    let scratch = create_scratch_folder(folder)?;
    let copy = StateFolder::at(scratch.path());
    // The files are read after the database, so they have all that it names.
    Store::open_for_reading(&folder.database())?.copy_to(&copy.database())?;

    let mut paths = vec![copy.database()];
    paths.extend(files_beside_database(folder));
    if logs == Logs::LeftOut {
        paths.retain(|path| *path != folder.logs());
    }
    let mut archive = tar::Builder::new(BufWriter::new(output));
    let digest = bundle::append(&archive_roots(paths), &mut archive)?;

    let digest_file = copy.path().join(DIGEST_FILE);
    fs::write(&digest_file, serde_json::json!(digest).to_string())?;
    archive.append_path_with_name(&digest_file, DIGEST_FILE)?;
    archive.into_inner()?.flush()?;
    Ok(())
}

/// Returns a path that a restore would overwrite, if there is one.
pub fn obstacle(folder: &StateFolder) -> Option<PathBuf> {
    let mut paths = vec![folder.database()];
    // What an unfinished restore has moved in may be replaced.
    if !folder.path().join(RESTORE_MARKER).exists() {
        paths.extend(files_beside_database(folder));
    }
    paths.into_iter().find(|path| path.is_symlink() || (path.exists() && !is_empty_folder(path)))
}

fn is_empty_folder(path: &Path) -> bool {
    fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
}

/// Restores a backup into a state folder. The caller must hold the folder's lock.
///
/// Nothing is moved into place until the whole archive has been checked.
pub fn restore(folder: &StateFolder, input: impl Read) -> Result<(), StoreError> {
    let scratch = create_scratch_folder(folder)?;
    let copy = StateFolder::at(scratch.path());
    let mut archive = tar::Archive::new(BufReader::new(input));
    archive.unpack(copy.path()).map_err(|error| io::Error::other(causes(&error)))?;
    check_digest(&copy)?;
    prepare_for_daemon(&copy)?;
    move_into_place(&copy, folder)?;
    Ok(())
}

/// Checks that the unpacked files are exactly those that the archive's last entry lists, with the same hashes.
fn check_digest(copy: &StateFolder) -> io::Result<()> {
    let Some(expected) = read_json::<bundle::Digest>(&copy.path().join(DIGEST_FILE)) else {
        return Err(io::Error::other("it is cut short, or is no backup"));
    };
    let mut paths = Vec::from(files_beside_database(copy));
    paths.push(copy.database());
    let actual = bundle::digest(&archive_roots(paths))?;
    for name in expected.keys().chain(actual.keys()) {
        if expected.get(name) != actual.get(name) {
            return Err(io::Error::other(format!("its {name} is damaged")));
        }
    }
    Ok(())
}

/// Checks an unpacked database, and makes the files agree with it.
///
/// The files may be a little later than the database, and name releases and snapshots that it lacks.
fn prepare_for_daemon(copy: &StateFolder) -> Result<(), StoreError> {
    let store = Store::open(&copy.database())?;
    if let Some(damage) = store.damage()? {
        return Err(io::Error::other(damage).into());
    }

    let release_ids = entries(copy.releases()).filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    store.engine_state().skip_release_ids(release_ids.max().unwrap_or(0))?;
    let is_stored = |snapshot| store.objects().contains(snapshot).unwrap_or(false);
    for runner in runners() {
        runner.forget_missing_snapshots(copy, &is_stored).map_err(|fault| io::Error::other(fault.to_string()))?;
    }

    store.settings().set(RESTORED, &true)?;
    store.settings().set(MAY_BE_BEHIND, &true)?;
    delete_orphaned_folders(copy, &store)?;
    fs::set_permissions(copy.database(), fs::Permissions::from_mode(0o600))?;
    Ok(())
}

/// Moves a checked copy into the state folder. The database is moved last, so that a folder with a database always has
/// its files too.
fn move_into_place(copy: &StateFolder, folder: &StateFolder) -> io::Result<()> {
    let marker = folder.path().join(RESTORE_MARKER);
    fs::write(&marker, "")?;
    for (from, to) in files_beside_database(copy).into_iter().zip(files_beside_database(folder)) {
        if from.exists() {
            remove_all(&to)?;
            fs::rename(from, to)?;
        }
    }
    rustix::fs::sync();

    // SQLite would take the journal of an earlier database for this one's.
    for suffix in ["-wal", "-shm"] {
        let journal = format!("{}{suffix}", folder.database().display());
        remove_all(Path::new(&journal))?;
    }
    fs::rename(copy.database(), folder.database())?;
    fs::remove_file(marker)
}

/// Lists what a backup has beside the database. Mirrors and workspaces are not listed, since they are made again.
fn files_beside_database(folder: &StateFolder) -> [PathBuf; 5] {
    [folder.logs(), folder.releases(), folder.inventories(), folder.token(), folder.age_key()]
}

/// Pairs each path's name in the archive with what the path leads to, as it may be a link.
fn archive_roots(paths: Vec<PathBuf>) -> Vec<bundle::Root> {
    let mut roots = Vec::new();
    for path in paths {
        let Some(name) = path.file_name().map(PathBuf::from) else { continue };
        roots.push((name, path.canonicalize().unwrap_or(path)));
    }
    roots
}

/// Creates a temporary folder in the state folder, and deletes the ones that have been left behind.
fn create_scratch_folder(folder: &StateFolder) -> io::Result<TempDir> {
    for entry in fs::read_dir(folder.path())?.flatten() {
        let is_scratch = entry.file_name().to_string_lossy().starts_with(SCRATCH_PREFIX);
        if is_scratch && age_of(&entry).is_some_and(|age| age > SCRATCH_LIFETIME) {
            let _ = remove_all(&entry.path());
        }
    }
    tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempdir_in(folder.path())
}

fn age_of(entry: &fs::DirEntry) -> Option<Duration> {
    let modified = entry.metadata().ok()?.modified().ok()?;
    modified.elapsed().ok()
}
