//! belay's own copy of a remote. It is a cache: whenever it is in doubt, it is made anew.

use std::fs::DirEntry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::fetch::{FetchRequest, Fetched};
use super::fetch_error::{FailedFetch, FetchError};
use super::fetch_process::fetch_in_child;
use super::reader::{self, GitReader, RepositoryCache};
use super::{Listing, SourceConfig, SourceError, check_transport};
use crate::base::snapshot::ObjectId;
use crate::base::text::redact;

/// Every fetch adds a pack, and each pack slows every read.
const MOST_PACK_FILES: usize = 400;

pub(super) struct Mirror {
    /// The folder of all mirrors, in which each URL has a folder.
    parent: PathBuf,
    cache: Arc<RepositoryCache>,
}

impl Mirror {
    pub fn new(parent: &Path) -> Self {
        Self { parent: parent.into(), cache: Arc::default() }
    }

    /// Fetches the watched refs from `url`, and lists them.
    pub fn list(&mut self, url: &str, config: &SourceConfig) -> Result<Listing, SourceError> {
        check_transport(url, &config.credentials)?;
        let folder = self.folder_for(url);
        // A mirror that has failed a read, or has grown slow, is deleted. The fetch below makes it again.
        if self.cache.take_damage_report() || pack_files(&folder).len() > MOST_PACK_FILES {
            let _ = std::fs::remove_dir_all(&folder);
        }
        let request = FetchRequest {
            url: url.to_owned(),
            folder,
            refs: config.refs.clone(),
            settled: config.settled.clone(),
            credentials: config.credentials.clone(),
        };
        let Fetched { first_branch, refs } = fetch_in_child(&request).map_err(|failure| failure.explain(url))?;
        let repository = reader::open(&request.folder)
            .map_err(|error| FailedFetch::from(FetchError::transfer(error)).explain(url))?;
        let reader = Box::new(GitReader::new(repository, &config.subfolder, self.cache.clone()));
        Ok(Listing { first_branch, settled: config.settled.clone(), refs, reader })
    }

    /// Returns the folder of a URL's mirror. Its name leaves out any token in the URL, so a new token keeps the mirror.
    fn folder_for(&self, url: &str) -> PathBuf {
        let hash = ObjectId::sha256(redact(url).as_bytes()).to_string();
        self.parent.join(&hash[..16])
    }
}

/// Lists a mirror's packs and their indexes. What cannot be read is left out.
pub(super) fn pack_files(mirror: &Path) -> Vec<DirEntry> {
    match std::fs::read_dir(mirror.join("objects/pack")) {
        Ok(entries) => entries.flatten().collect(),
        Err(_) => Vec::new(),
    }
}
