//! Reads the files of one commit of the record.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;

use serde::de::DeserializeOwned;

use super::branch::Branch;
use super::draft::Index;
use super::format::{Header, RunFile, SharedFile, TargetFile};
use super::{Found, RecordError, layout};
use crate::base::snapshot::{ObjectId, Objects};
use crate::engine::{JobId, Release, ReleaseId, Run};
use crate::model::catalog::TargetId;
use crate::runner::tagged_runners;
use crate::system::access::Token;
use crate::system::secrets::LastingKey;

/// All that a state is rebuilt from.
pub struct Contents {
    pub(super) header: Header,
    pub(super) shared: SharedFile,
    pub(super) tokens: Vec<Token>,
    pub(super) targets: Vec<TargetFile>,
    pub(super) releases: Vec<Release>,
    pub(super) runs: Vec<Run>,
    pub(super) objects: RecordedObjects,
    pub(super) files: FolderFiles,
    /// How many encrypted files this daemon's key does not open.
    pub unreadable_files: usize,
}

/// What goes into the state folder beside the database.
#[derive(Default)]
pub(super) struct FolderFiles {
    /// The archive of each release's folder.
    pub release_folders: Vec<(ReleaseId, Vec<u8>)>,
    pub files_of_kinds: Vec<FileOfKind>,
}

/// A kind of step's own record of a target, such as an inventory.
pub(super) struct FileOfKind {
    pub tag: &'static str,
    pub target: TargetId,
    pub bytes: Vec<u8>,
}

/// The files and folders of the recorded snapshots.
pub(super) struct RecordedObjects(HashMap<ObjectId, Vec<u8>>);

impl RecordedObjects {
    pub fn contains(&self, id: ObjectId) -> bool {
        self.0.contains_key(&id)
    }
}

impl Objects for RecordedObjects {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        self.0.get(&id).cloned().ok_or_else(|| io::Error::other(format!("the record lacks the object {id}")))
    }
}

/// The files of one commit.
pub(super) struct Files<'a> {
    branch: &'a dyn Branch,
    found: &'a Found,
    paths: BTreeSet<String>,
}

impl<'a> Files<'a> {
    pub fn list(branch: &'a dyn Branch, found: &'a Found) -> Result<Self, RecordError> {
        Ok(Self { branch, found, paths: branch.list(&found.commit.tree)?.into_iter().collect() })
    }

    /// Reads what the next commit has to know of this one.
    pub fn index(&self) -> Result<Index, RecordError> {
        Ok(self.index_of(&self.shared()?, &self.targets()?, &self.runs()?))
    }

    fn index_of(&self, shared: &SharedFile, targets: &[TargetFile], runs: &[RunFile]) -> Index {
        let mut index = Index {
            tree: Some(self.found.commit.tree.clone()),
            paths: self.paths.clone(),
            objects_after_sweep: self.found.header.objects_after_sweep,
            ..Index::default()
        };
        index.snapshots.insert(layout::SHARED_FOLDER.to_owned(), shared.snapshots.clone());
        for file in targets {
            index.grid.insert(file.target.clone(), file.overview.grid_entry(&file.target));
            index.snapshots.insert(layout::target_folder(&file.target), file.snapshots.clone());
        }
        for run in runs {
            index.snapshots.insert(layout::run_folder(run.id), BTreeSet::from([run.origin.commit.tree]));
        }
        index
    }

    /// Reads everything. What `key` does not open is left out, and counted.
    pub fn contents(&self, key: Option<&LastingKey>) -> Result<(Contents, Index), RecordError> {
        let shared = self.shared()?;
        let targets = self.targets()?;
        let run_files = self.runs()?;
        let index = self.index_of(&shared, &targets, &run_files);

        let sealed: Vec<&str> =
            self.paths.iter().map(String::as_str).filter(|path| path.ends_with(layout::SEALED)).collect();
        let mut opened = BTreeMap::new();
        if let Some(key) = key {
            for (path, encrypted) in sealed.iter().zip(self.read(&sealed)?) {
                if let Some(bytes) = key.decrypt(&encrypted) {
                    opened.insert(*path, bytes);
                }
            }
        }
        let unreadable_files = sealed.len() - opened.len();

        let mut release_folders = Vec::new();
        let mut files_of_kinds = Vec::new();
        for file in &targets {
            for id in &file.releases {
                let archive = opened.remove(layout::release_folder(&file.target, *id).as_str());
                release_folders.extend(archive.map(|archive| (*id, archive)));
            }
            for (tag, _) in tagged_runners() {
                let bytes = opened.remove(layout::file_of_kind(&file.target, tag).as_str());
                files_of_kinds.extend(bytes.map(|bytes| FileOfKind { tag, target: file.target.clone(), bytes }));
            }
        }
        let tokens = match opened.remove(layout::TOKENS) {
            Some(bytes) => parse(layout::TOKENS, &bytes)?,
            None => Vec::new(),
        };
        let contents = Contents {
            header: self.found.header.clone(),
            shared,
            tokens,
            releases: self.releases(&targets)?,
            targets,
            runs: run_files.into_iter().map(|file| self.with_jobs(file)).collect::<Result<_, _>>()?,
            objects: self.objects(opened)?,
            files: FolderFiles { release_folders, files_of_kinds },
            unreadable_files,
        };
        Ok((contents, index))
    }

    pub fn shared(&self) -> Result<SharedFile, RecordError> {
        parse(layout::SHARED, &self.read(&[layout::SHARED])?.concat())
    }

    pub fn targets(&self) -> Result<Vec<TargetFile>, RecordError> {
        self.parse_all(&self.named(layout::TARGETS, layout::TARGET_FILE))
    }

    fn runs(&self) -> Result<Vec<RunFile>, RecordError> {
        self.parse_all(&self.named(layout::RUNS, layout::RUN_FILE))
    }

    /// A renamed target keeps a copy of its last release. That comes first, so that its successor's copy counts.
    fn releases(&self, targets: &[TargetFile]) -> Result<Vec<Release>, RecordError> {
        let mut paths = Vec::new();
        let mut owners = Vec::new();
        for file in targets {
            paths.extend(file.releases.iter().map(|id| layout::release(&file.target, *id)));
            owners.extend(file.releases.iter().map(|_| &file.target));
        }
        let mut releases: Vec<(Release, &TargetId)> = self.parse_all(&paths)?.into_iter().zip(owners).collect();
        releases.sort_by_key(|(release, owner)| release.target == **owner);
        let by_id: BTreeMap<ReleaseId, Release> =
            releases.into_iter().map(|(release, _)| (release.id, release)).collect();
        Ok(by_id.into_values().collect())
    }

    fn with_jobs(&self, file: RunFile) -> Result<Run, RecordError> {
        let count = file.jobs.min(self.paths.len());
        let paths: Vec<String> = (0..count).map(|index| layout::job(JobId { run: file.id, index })).collect();
        let RunFile { id, origin, nodes, progress, .. } = file;
        Ok(Run { id, origin, nodes, jobs: self.parse_all(&paths)?, progress })
    }

    /// `opened` has the objects that were encrypted, by their paths.
    fn objects(&self, opened: BTreeMap<&str, Vec<u8>>) -> Result<RecordedObjects, RecordError> {
        let all = self.paths.iter().map(String::as_str).filter(|path| path.starts_with(layout::OBJECTS));
        let plain: Vec<&str> = all.filter(|path| !path.ends_with(layout::SEALED)).collect();
        let mut objects = HashMap::new();
        for (path, bytes) in plain.iter().copied().zip(self.read(&plain)?).chain(opened) {
            if let Some(id) = layout::object_at(path) {
                objects.insert(id, bytes);
            }
        }
        Ok(RecordedObjects(objects))
    }

    /// Lists the files with one name, anywhere in a folder.
    fn named(&self, folder: &str, name: &str) -> Vec<String> {
        let ending = format!("/{name}");
        self.paths.iter().filter(|path| path.starts_with(folder) && path.ends_with(&ending)).cloned().collect()
    }

    fn parse_all<T: DeserializeOwned>(&self, paths: &[String]) -> Result<Vec<T>, RecordError> {
        let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
        paths.iter().zip(self.read(&paths)?).map(|(path, bytes)| parse(path, &bytes)).collect()
    }

    fn read(&self, paths: &[&str]) -> Result<Vec<Vec<u8>>, RecordError> {
        if let Some(missing) = paths.iter().find(|path| !self.paths.contains(**path)) {
            return Err(RecordError::damaged(missing, "it is missing"));
        }
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.branch.read(&self.found.commit.tree, paths)?)
    }
}

fn parse<T: DeserializeOwned>(path: &str, bytes: &[u8]) -> Result<T, RecordError> {
    serde_json::from_slice(bytes).map_err(|error| RecordError::damaged(path, error))
}
