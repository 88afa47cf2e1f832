//! A state folder as a tar archive. Its last entry has the hash of every other.

use std::fs;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::daemon::store::{Store, StoreError};
use crate::daemon::writer;
use crate::runner::{bundle, remove_all};
use crate::system::files::{entries, read_json};
use crate::system::state_folder::StateFolder;

const END: &str = "complete";
/// Is in a state folder while files are moved into it, so that a restore that is cut off can be run again.
const UNFINISHED: &str = "restoring";
const SCRATCH: &str = ".backup-";

/// Lists what is kept beside the database. Mirrors and workspaces are made again.
fn lasting(folder: &StateFolder) -> [PathBuf; 5] {
    [folder.logs(), folder.releases(), folder.inventories(), folder.token(), folder.age_key()]
}

fn roots(paths: impl Iterator<Item = PathBuf>) -> Vec<bundle::Root> {
    paths.filter_map(|path| Some((PathBuf::from(path.file_name()?), path.canonicalize().unwrap_or(path)))).collect()
}

/// Also deletes any that a backup or a restore has left when it was killed.
fn scratch(folder: &StateFolder) -> io::Result<tempfile::TempDir> {
    let is_old = |entry: &fs::DirEntry| {
        entry.metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok())
            > Some(Duration::from_secs(12 * 3600))
    };
    let ours =
        fs::read_dir(folder.path())?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(SCRATCH));
    ours.filter(is_old).for_each(|entry| drop(remove_all(&entry.path())));
    tempfile::Builder::new().prefix(SCRATCH).tempdir_in(folder.path())
}

/// The files are read after the database, so they have all that it names.
pub fn write(folder: &StateFolder, with_logs: bool, output: impl Write) -> Result<(), StoreError> {
    let scratch = scratch(folder)?;
    let copy = StateFolder::at(scratch.path());
    Store::open_for_reading(&folder.database())?.copy_to(&copy.database())?;
    let kept = lasting(folder).into_iter().filter(|path| with_logs || *path != folder.logs());
    let mut archive = tar::Builder::new(BufWriter::new(output));
    let digest = bundle::append(&roots([copy.database()].into_iter().chain(kept)), &mut archive)?;
    fs::write(copy.path().join(END), serde_json::json!(digest).to_string())?;
    archive.append_path_with_name(copy.path().join(END), END)?;
    Ok(archive.into_inner()?.flush()?)
}

/// Returns what a restore would overwrite.
pub fn obstacle(folder: &StateFolder) -> Option<PathBuf> {
    let is_empty = |path: &Path| fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
    let others = lasting(folder).into_iter().filter(|_| !folder.path().join(UNFINISHED).exists());
    [folder.database()].into_iter().chain(others).find(|path| path.is_symlink() || path.exists() && !is_empty(path))
}

/// The caller has the folder's lock.
pub fn restore(folder: &StateFolder, input: impl Read) -> Result<(), StoreError> {
    let scratch = scratch(folder)?;
    let copy = StateFolder::at(scratch.path());
    tar::Archive::new(BufReader::new(input))
        .unpack(copy.path())
        .map_err(|error| io::Error::other(crate::base::text::causes(&error)))?;
    let promised: bundle::Digest =
        read_json(&copy.path().join(END)).ok_or_else(|| io::Error::other("it is cut short, or is no backup"))?;
    let found = bundle::digest(&roots(lasting(&copy).into_iter().chain([copy.database()])))?;
    if let Some(name) = promised.keys().chain(found.keys()).find(|name| promised.get(*name) != found.get(*name)) {
        return Err(io::Error::other(format!("its {name} is damaged")).into());
    }
    prepare(&copy)?;
    fs::write(folder.path().join(UNFINISHED), "")?;
    for (from, to) in lasting(&copy).into_iter().zip(lasting(folder)).filter(|(from, _)| from.exists()) {
        remove_all(&to).and_then(|()| fs::rename(from, to))?;
    }
    rustix::fs::sync();
    ["-wal", "-shm"].iter().try_for_each(|end| remove_all(format!("{}{end}", folder.database().display()).as_ref()))?;
    fs::rename(copy.database(), folder.database())?;
    Ok(fs::remove_file(folder.path().join(UNFINISHED))?)
}

/// The files may be a little later than the database, and name releases and snapshots that it lacks.
fn prepare(copy: &StateFolder) -> Result<(), StoreError> {
    let store = Store::open(&copy.database())?;
    store.damage()?.map_or(Ok(()), |damage| Err(io::Error::other(damage)))?;
    let releases = entries(copy.releases());
    store
        .engine_state()
        .skip_release_ids(releases.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).max().unwrap_or(0))?;
    let is_stored = |snapshot| store.objects().contains(snapshot).unwrap_or(false);
    crate::steps::kubernetes::forget_missing_snapshots(copy, is_stored)
        .map_err(|fault| io::Error::other(fault.to_string()))?;
    store.settings().set(writer::RESTORED, &true)?;
    writer::delete_orphaned_folders(copy, &store)?;
    Ok(fs::set_permissions(copy.database(), fs::Permissions::from_mode(0o600))?)
}
