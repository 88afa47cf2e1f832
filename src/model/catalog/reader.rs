//! A view of a catalog that records what it is asked.
//!
//! A job is planned through a reader, and has no other way to the catalog. So its [`Reads`] are complete, and
//! [`super::CatalogDiff`] can tell whether another commit would give it the same answers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{BrokenCheck, Catalog, Key, Problem, Repository, Slot};
use crate::base::snapshot::{
    Entry, EntryKind, File, Files, Filter, Lookup, ObjectId, Objects, PathError, Pattern, Placeholder, SelectFiles,
};
use crate::model::entities::{Connector, ConnectorKind, GitStore, Identity, Kind, Overrides};
use crate::model::manifest::FileReferences;

/// All that a reader was asked, including the questions to which the answer was that nothing is there.
#[derive(Clone, Debug)]
pub struct Reads(pub(super) Arc<[Read]>);

#[derive(Debug)]
pub(super) enum Read {
    Path(Lookup),
    Entity(Kind, Box<str>),
    AllOf(Kind),
    /// The overrides that name no service.
    CommonOverrides,
    /// The overrides that name a service by this id or name.
    OverridesFor(Box<str>),
    Repositories,
    LooseFiles,
    EveryFile,
    /// What was read for a result that many jobs share.
    Shared(Reads),
}

pub struct CatalogReader<'a> {
    catalog: &'a Catalog,
    reads: RefCell<Vec<Read>>,
}

impl<'a> CatalogReader<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, reads: RefCell::default() }
    }

    pub fn finish(self) -> Reads {
        Reads(self.reads.into_inner().into())
    }

    /// Starts a reader for a result that will be cached. Whoever uses that result has to [`Self::include`] its reads.
    pub fn for_shared_result(&self) -> Self {
        Self::new(self.catalog)
    }

    pub fn include(&self, shared: &Reads) {
        if !shared.0.is_empty() {
            self.record(Read::Shared(shared.clone()));
        }
    }

    fn record(&self, read: Read) {
        self.reads.borrow_mut().push(read);
    }

    pub fn find(&self, kind: Kind, name: &str) -> Option<(&'a Key, &'a Slot)> {
        self.record(Read::Entity(kind, name.into()));
        self.catalog.find(kind, name)
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&'a Key, &'a Slot)> + use<'a> {
        self.record(Read::AllOf(kind));
        self.catalog.of_kind(kind)
    }

    /// A name that no connector has is compared with them all, so this reads them all.
    pub fn connector(&self, name: &str, kinds: &[ConnectorKind]) -> Result<Option<Arc<Connector>>, Problem> {
        self.record(Read::AllOf(Kind::Connector));
        self.catalog.connector(name, kinds)
    }

    pub fn repository(&self, store: &GitStore) -> Result<Option<Repository>, Problem> {
        self.record(Read::AllOf(Kind::Connector));
        self.catalog.repository(store)
    }

    pub fn repositories(&self) -> BTreeMap<String, Repository> {
        self.record(Read::Repositories);
        self.catalog.repositories()
    }

    /// Lists an environment's overrides that are in files of their own, without those that name another service.
    /// Fails if broken overrides might have been meant for this target.
    pub fn overrides(
        &self,
        environment: &Identity,
        service: Option<&Identity>,
        infrastructure: Option<&Identity>,
    ) -> Result<Vec<&'a Overrides>, Problem> {
        self.record(Read::CommonOverrides);
        if let Some(Identity { id, name, .. }) = service {
            self.record(Read::OverridesFor(id.as_str().into()));
            if name != id {
                self.record(Read::OverridesFor(name.as_str().into()));
            }
        }
        if let Some(problem) = self.catalog.broken_overrides(environment, service, infrastructure) {
            return Err(problem.clone());
        }
        let mut overrides = self.catalog.overrides(environment)?;
        overrides.retain(|entity| match &entity.service {
            Some(name) => service.is_some_and(|service| super::is_called(service, &name.text)),
            None => true,
        });
        Ok(overrides)
    }

    pub fn select_all(&self, filter: &Filter) -> Result<Files, PathError> {
        for pattern in filter.included_patterns() {
            self.record(Read::Path(Lookup::files(pattern)));
        }
        self.catalog.tree.select_all(filter)
    }

    /// Says what is at a path, without following links.
    pub fn kind_at(&self, path: &Path) -> Option<EntryKind> {
        self.record(Read::Path(Lookup::Kind(path.into())));
        self.catalog.tree.get(path).map(Entry::kind)
    }

    pub fn loose_files(&self) -> &'a Files {
        self.record(Read::LooseFiles);
        &self.catalog.loose
    }

    pub fn loose_digest(&self, digest: impl FnOnce(&Files) -> ObjectId) -> ObjectId {
        let files = self.loose_files();
        *self.catalog.loose_digest.get_or_init(|| digest(files))
    }

    /// Lists the snapshot's files, with the loose files that are behind links.
    pub fn every_file(&self) -> Files {
        self.record(Read::EveryFile);
        let mut files = self.loose_files().clone();
        self.catalog.tree.walk(&mut |path, entry| {
            if let Entry::File(file) = entry {
                files.insert(path.to_owned(), *file);
            }
        });
        files
    }
}

/// These need no record. Either the answer follows from a file's content, or a commit that could change it has no
/// [`super::CatalogDiff`], and so reuses nothing.
impl<'a> CatalogReader<'a> {
    pub fn file_references(&self, path: &Path, file: File, objects: &dyn Objects) -> Arc<FileReferences> {
        self.catalog.file_references(path, file, objects)
    }

    pub fn placeholder(&self, file: File, objects: &dyn Objects) -> Option<Placeholder> {
        self.catalog.placeholder(file, objects)
    }

    pub fn is_entity_file(&self, path: &Path) -> bool {
        self.catalog.is_entity_file(path)
    }

    pub fn uses_lfs(&self, objects: &dyn Objects) -> bool {
        self.catalog.uses_lfs(objects)
    }

    /// Tells whether every submodule could be read, including those that `belay.yaml` excludes.
    pub fn has_all_submodules(&self) -> bool {
        self.catalog.tree.is_complete()
    }

    pub fn missing_submodules(&self) -> &'a [PathBuf] {
        &self.catalog.missing_submodules
    }

    pub fn broken_health_checks(&self) -> Vec<BrokenCheck<'a>> {
        self.catalog.broken_health_checks()
    }
}

impl SelectFiles for CatalogReader<'_> {
    fn select(&self, pattern: &Pattern) -> Result<Files, PathError> {
        self.record(Read::Path(Lookup::files(pattern)));
        self.catalog.tree.select(pattern)
    }

    fn file_at(&self, path: &Path) -> Option<File> {
        self.record(Read::Path(Lookup::File(path.into())));
        self.catalog.tree.file_at(path)
    }
}
