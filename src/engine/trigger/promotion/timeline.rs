//! Reads a target's releases as a promotion does: how long each has soaked, and whether it was reverted.
//!
//! Soak time runs on across releases that are no change.

use std::cell::OnceCell;
use std::time::Duration;

use crate::base::time::Time;
use crate::engine::{Release, ReleaseStatus, Unchanged, have_one_definition};

/// One target's releases, newest first.
pub(super) struct Timeline {
    pub releases: Vec<Release>,
    /// For each release, the position of the one that brought the last change up to it.
    last_changes: OnceCell<Vec<usize>>,
}

pub(super) struct Soaked {
    pub time: Duration,
    /// Whether it is still on its target, so that the time goes on growing.
    pub is_live: bool,
}

impl Timeline {
    pub fn new(releases: Vec<Release>) -> Self {
        Self { releases, last_changes: OnceCell::new() }
    }

    pub fn soaked(&self, position: usize, now: Time) -> Soaked {
        let first = self.last_change(position);
        let mut since = self.releases[first].ended.unwrap_or(now);
        let mut time = Duration::ZERO;
        for index in (0..first).rev() {
            let later = &self.releases[index];
            if index >= position && later.status == ReleaseStatus::Succeeded {
                continue;
            }
            time += later.started.since(since);
            match later.undone {
                Some(undone) if later.status != ReleaseStatus::Succeeded => since = since.max(undone),
                _ => return Soaked { time, is_live: false },
            }
        }
        Soaked { time: time + now.since(since), is_live: true }
    }

    /// Finds a later release that went back from this one to a version, or to settings, from before it.
    pub fn revert_of(&self, position: usize) -> Option<&Release> {
        let own = &self.releases[position];
        let is_good = |index: &usize| self.releases[*index].status == ReleaseStatus::Succeeded;
        for index in (0..position).filter(is_good) {
            let later = &self.releases[index];
            let mut earlier = (position + 1..self.releases.len()).filter(is_good).map(|index| &self.releases[index]);
            let is_revert = if later.version() != own.version() {
                later.version().is_some() && earlier.any(|old| old.version() == later.version())
            } else if self.last_change(index) != index {
                false
            } else if later.is_change_from(own) {
                earlier.any(|old| old.has_pipeline_of(later) && !old.is_change_from(later))
            } else {
                // Its loose files are the change.
                later.version().is_none()
                    && !later.has_loose_files_of(own)
                    && earlier.any(|old| old.has_loose_files_of(later) && !old.is_change_from(later))
            };
            if is_revert {
                return Some(later);
            }
        }
        None
    }

    /// Returns the position of the release that brought the last change up to `position`.
    pub fn last_change(&self, position: usize) -> usize {
        self.last_changes.get_or_init(|| find_last_changes(&self.releases))[position]
    }
}

fn find_last_changes(releases: &[Release]) -> Vec<usize> {
    // With no version, and nothing else that has ever differed, loose files are all that there is to soak.
    let succeeded = Vec::from_iter(releases.iter().filter(|release| release.succeeded));
    let counts_loose_files =
        succeeded.iter().all(|release| release.version().is_none()) && have_one_definition(&succeeded);
    let mut last_changes = Vec::from_iter(0..releases.len());
    // The position of the last change, and the releases since.
    let mut on_target: Option<(usize, Unchanged)> = None;
    for (position, release) in releases.iter().enumerate().rev() {
        if release.status != ReleaseStatus::Succeeded {
            // One that has been undone has left the target as it was.
            if release.undone.is_none() {
                on_target = None;
            }
        } else if let Some((last_change, unchanged)) = &mut on_target
            && unchanged.extend(release)
        {
            last_changes[position] = *last_change;
        } else {
            on_target = Some((position, Unchanged::starting_with(release, counts_loose_files)));
        }
    }
    last_changes
}
