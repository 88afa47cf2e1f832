//! Reads a target's releases as a promotion does: which of them brought a change, and which were reverted.

use std::cell::OnceCell;

use crate::engine::{Release, ReleaseStatus, Unchanged, have_one_definition};

/// One target's releases, newest first: a smaller position is a later release.
pub(super) struct Timeline {
    pub releases: Vec<Release>,
    /// For each release, the position of the release that brought the last change up to it.
    last_changes: OnceCell<Vec<usize>>,
}

impl Timeline {
    pub fn new(releases: Vec<Release>) -> Self {
        Self { releases, last_changes: OnceCell::new() }
    }

    /// Finds a later release that went back from the one at `position` to a version, or to settings, from before it.
    ///
    /// For example, in 1.0, 2.0, 1.0, the last release reverts 2.0.
    pub fn revert_of(&self, position: usize) -> Option<&Release> {
        let revert = (0..position).find(|later| self.reverts(*later, position))?;
        Some(&self.releases[revert])
    }

    /// Returns the position of the release that brought the last change up to `position`. That is `position` itself if
    /// its own release was a change.
    pub fn last_change(&self, position: usize) -> usize {
        self.last_changes.get_or_init(|| find_last_changes(&self.releases))[position]
    }

    /// Tells whether the release at `later_position` succeeded, differs from the one at `position`, and matches one
    /// from before that.
    fn reverts(&self, later_position: usize, position: usize) -> bool {
        let release = &self.releases[position];
        let later = &self.releases[later_position];
        if later.status != ReleaseStatus::Succeeded {
            return false;
        }
        let mut earlier = self.releases[position + 1..].iter().filter(|old| old.status == ReleaseStatus::Succeeded);
        if later.version() != release.version() {
            return later.version().is_some() && earlier.any(|old| old.version() == later.version());
        }
        let changed_nothing = self.last_change(later_position) != later_position;
        if changed_nothing {
            return false;
        }
        if later.is_change_from(release) {
            return earlier.any(|old| old.has_pipeline_of(later) && !old.is_change_from(later));
        }
        // The later release's loose files are the change.
        later.version().is_none()
            && !later.has_loose_files_of(release)
            && earlier.any(|old| old.has_loose_files_of(later) && !old.is_change_from(later))
    }
}

/// What a target has had since its last change.
struct UnchangedSince<'a> {
    /// The position of the release that made the change.
    position: usize,
    releases: Unchanged<'a>,
}

/// Works out [`Timeline::last_change`] for every position, going from the oldest release to the newest.
fn find_last_changes(releases: &[Release]) -> Vec<usize> {
    // With no version, and nothing else that has ever differed, loose files are all that there is to soak.
    let succeeded: Vec<&Release> = releases.iter().filter(|release| release.succeeded).collect();
    let counts_loose_files =
        succeeded.iter().all(|release| release.version().is_none()) && have_one_definition(&succeeded);

    let mut last_changes: Vec<usize> = (0..releases.len()).collect();
    let mut on_target: Option<UnchangedSince> = None;
    for (position, release) in releases.iter().enumerate().rev() {
        if release.status != ReleaseStatus::Succeeded {
            // A release that has been undone has left the target as it was.
            if release.undone.is_none() {
                on_target = None;
            }
        } else if let Some(unchanged) = &mut on_target
            && unchanged.releases.extend(release)
        {
            last_changes[position] = unchanged.position;
        } else {
            let releases = Unchanged::starting_with(release, counts_loose_files);
            on_target = Some(UnchangedSince { position, releases });
        }
    }
    last_changes
}
