//! Chooses which of several releases of the same version a rollback repeats.
//!
//! Any pipeline that runs a script on a target makes a release, even one that only restarts the service. Repeating such a
//! release installs nothing, so the version that is being undone would go on running.

use std::sync::Arc;

use crate::engine::Release;

/// The newest good release of each pipeline that has run on a target since its last change.
///
/// The pipeline that brought the change comes first.
#[derive(Clone, Debug, Default)]
pub struct Equivalents(Vec<Arc<Release>>);

impl Equivalents {
    /// Adds a target's next good release. A change starts the list anew.
    pub fn push(&mut self, release: Arc<Release>) {
        // With no other pipeline in the list, the answer is the same whether or not this is a change.
        let has_others = self.0.iter().any(|earlier| !earlier.has_pipeline_of(&release));
        if !has_others || self.0.iter().any(|earlier| release.is_change_from(earlier)) {
            self.0.clear();
        }
        match self.0.iter_mut().find(|earlier| earlier.has_pipeline_of(&release)) {
            Some(earlier) => *earlier = release,
            None => self.0.push(release),
        }
    }

    /// Returns the release to repeat in order to undo `undone`.
    ///
    /// The pipeline that installed `undone` can install the old version too. If it has not run since the last change, the
    /// pipeline that brought that change is the only one known to install anything.
    pub fn to_undo(&self, undone: &Release) -> Option<&Arc<Release>> {
        self.0.iter().find(|release| release.has_pipeline_of(undone)).or(self.0.first())
    }

    pub fn releases(&self) -> &[Arc<Release>] {
        &self.0
    }

    /// Returns the list as it stands with `good` as the target's good release.
    ///
    /// A rollback may have moved the good release back since the list was made, and it may have been stored anew.
    pub(crate) fn as_of(&self, good: Option<&Arc<Release>>) -> Equivalents {
        let Some(good) = good else { return Equivalents::default() };
        if !self.0.iter().any(|release| release.id == good.id) {
            return Equivalents(vec![good.clone()]);
        }
        let mut current = Vec::new();
        for release in &self.0 {
            if release.id == good.id {
                current.push(good.clone());
            } else if release.id < good.id {
                current.push(release.clone());
            }
        }
        Equivalents(current)
    }
}

impl FromIterator<Arc<Release>> for Equivalents {
    /// Takes good releases, oldest first.
    fn from_iter<T: IntoIterator<Item = Arc<Release>>>(releases: T) -> Self {
        let mut equivalents = Self::default();
        for release in releases {
            equivalents.push(release);
        }
        equivalents
    }
}
