//! A set of paths that is cheap to build for each commit, and to compare with the last commit's.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

/// The paths are compared as bytes, which is several times faster than by their components. So they have to be as a
/// snapshot spells them, with no `.` and no doubled `/`.
#[derive(Debug, Default)]
pub(super) struct PathSet(BTreeSet<Arc<OsStr>>);

impl PathSet {
    pub fn contains(&self, path: &Path) -> bool {
        self.0.contains(path.as_os_str())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|path| Path::new(&**path))
    }

    /// Lists the paths that only one of the two sets has.
    pub fn difference<'a>(&'a self, other: &'a Self) -> Vec<&'a Path> {
        self.0.symmetric_difference(&other.0).map(|path| Path::new(&**path)).collect()
    }
}

impl FromIterator<Arc<OsStr>> for PathSet {
    fn from_iter<T: IntoIterator<Item = Arc<OsStr>>>(paths: T) -> Self {
        Self(paths.into_iter().collect())
    }
}
