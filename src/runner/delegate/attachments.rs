//! The files that go with an attempt to its delegate: those that its step may read, and no others.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use super::protocol::{Bytes, LARGEST_RELEASE_FILES};
use crate::base::snapshot::ObjectId;
use crate::engine::Launch;
use crate::runner::bundle::{self, Digest, Root};
use crate::runner::step_runner::{self, runner_of};
use crate::system::state_folder::StateFolder;

/// Paths are inside the state folder. The daemon keeps the only lasting copy of these files, so any delegate can carry
/// on or roll back another's work.
pub(super) struct Attachments {
    /// Everything that is sent to the delegate.
    pub carried: Vec<PathBuf>,
    /// The carried files that the delegate sends back.
    pub returned: Vec<PathBuf>,
    /// The carried files that may be encrypted.
    pub sealed: BTreeSet<PathBuf>,
    pub snapshots: Vec<ObjectId>,
}

impl Attachments {
    pub fn of(launch: &Launch, folder: &StateFolder) -> Self {
        let mut files = runner_of(&launch.step).map(|runner| runner.delegate_files(launch, folder)).unwrap_or_default();
        let own_tag = step_runner::tag_of(&launch.step);
        for kind in step_runner::registered() {
            if Some(kind.tag) != own_tag {
                files.read.extend(kind.runner.files_for_other_kinds(launch, folder));
            }
        }
        let carried: BTreeSet<&PathBuf> = files.read.iter().chain(&files.sealed).chain(&files.returned).collect();
        let mut snapshots = BTreeSet::from([launch.context.origin.commit.tree]);
        snapshots.extend(files.snapshots);
        Self {
            carried: carried.into_iter().cloned().collect(),
            returned: files.returned,
            sealed: files.sealed.into_iter().collect(),
            snapshots: snapshots.into_iter().collect(),
        }
    }
}

/// Pairs each path, as its name in an archive, with its place in this machine's state folder.
pub(super) fn roots(folder: &StateFolder, paths: &[PathBuf]) -> Vec<Root> {
    paths.iter().map(|path| (path.clone(), folder.path().join(path))).collect()
}

/// Makes an archive in memory. It fails if the files are more than this many releases may have.
pub(super) fn pack(roots: &[Root], releases: usize) -> io::Result<(Bytes, Digest)> {
    let mut archive = LimitedBuffer { bytes: Vec::new(), limit: releases * LARGEST_RELEASE_FILES };
    let digest = bundle::pack(roots, &mut archive)?;
    Ok((Bytes(archive.bytes), digest))
}

struct LimitedBuffer {
    bytes: Vec<u8>,
    limit: usize,
}

impl Write for LimitedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.limit {
            let limit_mib = self.limit >> 20;
            let message = format!("they are larger than {limit_mib} MiB; keep large files out of BELAY_RELEASE_DIR");
            return Err(io::Error::other(message));
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
