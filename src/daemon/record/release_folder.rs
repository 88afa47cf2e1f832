//! Packs a release's folder into one archive, and unpacks it.
//!
//! The folder has what Kubernetes steps applied, and whatever scripts left there. Either may hold a secret, so the
//! record has the archive only in encrypted form. Git cannot compress that, so the archive is compressed first.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;

use crate::runner::remove_all;

/// A folder with more than this is left out, as every copy would stay in Git for ever.
pub const LARGEST: u64 = 16 << 20;

pub enum Packed {
    Archive(Vec<u8>),
    Empty,
    TooLarge,
}

/// The same files always give the same archive. Links are kept as links, and sockets and the like are left out.
pub fn pack(folder: &Path) -> io::Result<Packed> {
    if !folder.is_dir() {
        return Ok(Packed::Empty);
    }
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.follow_symlinks(false);
    let mut size = 0;
    let mut has_files = false;
    for entry in ignore::WalkBuilder::new(folder).standard_filters(false).sort_by_file_name(Ord::cmp).build().skip(1) {
        let path = entry.map_err(io::Error::other)?.into_path();
        let metadata = fs::symlink_metadata(&path)?;
        if !metadata.is_file() && !metadata.is_symlink() && !metadata.is_dir() {
            continue;
        }
        size += metadata.len();
        if size > LARGEST {
            return Ok(Packed::TooLarge);
        }
        has_files |= !metadata.is_dir();
        archive.append_path_with_name(&path, path.strip_prefix(folder).map_err(io::Error::other)?)?;
    }
    Ok(if has_files { Packed::Archive(archive.into_inner()?.finish()?) } else { Packed::Empty })
}

/// Replaces a folder with what an archive holds.
pub fn unpack(archive: &[u8], folder: &Path) -> io::Result<()> {
    remove_all(folder)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    tar::Archive::new(GzDecoder::new(archive)).unpack(folder)
}
