//! Decides whether one release is a change from another. Rollbacks, bars and soak times go by that.
//!
//! A fingerprint decides whether to deploy, and counts every file that a script might read. People do not think of a
//! new `.gitignore` as a change, though. A *change* is a difference in an artifact's version, in the target's own
//! definition, or in a file that it or its scripts name.

use crate::engine::releases::contents;
use crate::engine::{Release, differing};

impl Release {
    pub fn has_versions_of(&self, other: &Self) -> bool {
        contents::versions(&self.spec, &self.artifacts) == contents::versions(&other.spec, &other.artifacts)
    }

    /// Tells whether one pipeline has made both, even if it was renamed between them.
    pub fn has_pipeline_of(&self, other: &Self) -> bool {
        self.origin.pipeline == other.origin.pipeline
            || self.former_pipeline.as_ref() == Some(&other.origin.pipeline)
            || other.former_pipeline.as_ref() == Some(&self.origin.pipeline)
    }

    /// Tells whether the two have the same versions, settings and outputs, and their entities name the same files.
    pub fn has_definition_of(&self, other: &Self) -> bool {
        if !self.has_versions_of(other) || !self.has_files_of(other) {
            return false;
        }
        let own = self.contents();
        let theirs = other.contents();
        own.differing_settings(&theirs, self.has_pipeline_of(other)).is_empty()
            && own.differing_outputs(&theirs).next().is_none()
    }

    /// Tells whether the two differ in their definition, or in a loose file that their scripts name. Other loose files
    /// do not count.
    pub fn is_change_from(&self, other: &Self) -> bool {
        !self.has_scripts_of(other) || !self.has_definition_of(other)
    }

    /// Tells whether the two have the same loose files.
    ///
    /// Housekeeping files such as `.gitignore` do not count, unless one of the two is from belay 0.1, which did not
    /// tell them apart.
    pub fn has_loose_files_of(&self, other: &Self) -> bool {
        match (self.spec.loose, other.spec.loose) {
            (Some(own), Some(theirs)) => own.content == theirs.content,
            _ => self.spec.script_files == other.spec.script_files,
        }
    }

    /// Tells whether going back to `other` would change nothing, unless it changes a secret. That also holds for two
    /// releases that look the same, since a secret from outside the repository leaves no trace in a release.
    pub fn differs_only_in_secrets(&self, other: &Self) -> bool {
        let own = self.contents();
        let theirs = other.contents();
        let settings: Vec<&String> = differing(&own.settings, &theirs.settings).collect();
        own.versions == theirs.versions
            && self.has_files_of(other)
            && self.has_scripts_of(other)
            && settings.iter().all(|field| field.starts_with("secrets."))
            && (!settings.is_empty() || self.has_loose_files_of(other))
            && own.differing_outputs(&theirs).next().is_none()
    }

    /// Tells whether the files that the two name are the same.
    ///
    /// The files under `on.push.paths` belong to a pipeline, so they count only between releases of one pipeline.
    fn has_files_of(&self, other: &Self) -> bool {
        if self.has_pipeline_of(other) {
            self.spec.has_files_of(&other.spec)
        } else {
            self.spec.files == other.spec.files
        }
    }

    /// Tells whether the loose files that their scripts name are the same. Those too count only within one pipeline.
    fn has_scripts_of(&self, other: &Self) -> bool {
        match (self.spec.loose, other.spec.loose) {
            (Some(own), Some(theirs)) if self.has_pipeline_of(other) => own.named_by_scripts == theirs.named_by_scripts,
            _ => true,
        }
    }
}

/// Tells whether releases have never differed in their definition, so that their loose files are the change.
pub fn have_one_definition(releases: &[&Release]) -> bool {
    releases.windows(2).all(|pair| pair[0].has_definition_of(pair[1]))
}

/// Releases in a row that are no change from one another.
pub struct Unchanged<'a> {
    /// The last that each pipeline has made.
    latest: Vec<&'a Release>,
    /// Whether a difference in any loose file is a change too.
    counts_loose_files: bool,
}

impl<'a> Unchanged<'a> {
    pub fn starting_with(release: &'a Release, counts_loose_files: bool) -> Self {
        Self { latest: vec![release], counts_loose_files }
    }

    /// Adds the next release of the row, unless it is a change. Returns whether it was added.
    pub fn extend(&mut self, next: &'a Release) -> bool {
        for release in &self.latest {
            if next.is_change_from(release) || self.counts_loose_files && !next.has_loose_files_of(release) {
                return false;
            }
        }
        self.latest.retain(|release| !release.has_pipeline_of(next));
        self.latest.push(next);
        true
    }
}
