//! Hashes the loose files that a job's scripts may read, in sets by how likely a change to them is to matter.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use super::job_files::{FileSet, digest};
use super::scripts;
use crate::base::snapshot::{Files, ObjectId, Objects};
use crate::model::catalog::{CatalogReader, Reads};
use crate::model::plan::DeploymentSpec;

/// What a release remembers of its loose files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LooseDigests {
    /// One hash for those that its scripts name, such as `./deploy.sh`.
    pub named_by_scripts: ObjectId,
    /// One hash for all but the housekeeping files.
    pub content: ObjectId,
}

/// Tells whether a file is about the repository itself, as `.gitignore` and `.github/` are.
pub fn is_housekeeping(path: &Path) -> bool {
    let is_known = |name: &str| path.file_stem().is_some_and(|stem| stem == name);
    path.iter().any(|part| part.as_bytes().starts_with(b".git"))
        || [".editorconfig", "CODEOWNERS", "LICENSE"].into_iter().any(is_known)
}

/// Keeps its answers, as thousands of jobs may have the same scripts and the same loose files.
#[derive(Default)]
pub struct LooseDigestCache {
    /// By the digest of the loose files, and the text of the scripts.
    named_by_scripts: HashMap<(ObjectId, Vec<String>), (Arc<FileSet>, Reads)>,
    /// By the digest of the loose files.
    content: HashMap<ObjectId, ObjectId>,
}

impl LooseDigestCache {
    /// Returns the files among `loose` that a job's scripts name, and the digests.
    pub fn get(
        &mut self,
        spec: &DeploymentSpec,
        loose: &Files,
        loose_digest: ObjectId,
        catalog: &CatalogReader,
        objects: &dyn Objects,
    ) -> (Arc<FileSet>, LooseDigests) {
        let (named, reads) = self.named_by_scripts.entry((loose_digest, scripts::sources(spec))).or_insert_with(|| {
            let shared = catalog.for_shared_result();
            let mut files = if loose.is_empty() { Files::new() } else { scripts::files_named(spec, &shared, objects) };
            files.retain(|path, _| loose.contains_key(path));
            (Arc::new(files.into()), shared.finish())
        });
        catalog.include(reads);
        let content = *self.content.entry(loose_digest).or_insert_with(|| {
            let mut files = loose.clone();
            files.retain(|path, _| !is_housekeeping(path));
            digest(&files)
        });
        (named.clone(), LooseDigests { named_by_scripts: named.digest, content })
    }
}
