//! How linking finds the repository's other entities.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use crate::base::diagnostic::Diagnostic;
use crate::model::entities::{Entity, Kind, Problems};

/// The repository's other entities.
pub trait EntitySource {
    /// Finds an entity, or the problem of a broken one.
    ///
    /// `within` is the pipeline that an input set is wanted for. A template's name may end in `@version`.
    fn find(&self, kind: Kind, within: Option<&str>, name: &str) -> Option<Result<Entity, Arc<Diagnostic>>>;

    fn ids(&self, kind: Kind) -> Vec<&str>;
}

pub(super) enum Lookup {
    Found(Entity),
    /// The entity's problem has been reported.
    Broken,
    /// There is no such entity, or no library to ask.
    Missing,
}

/// Asks a library, if there is one, and notes that the pipeline depends on it.
pub(super) struct EntityLookup<'a> {
    /// `None` while a file is read by itself.
    library: Option<&'a dyn EntitySource>,
    problems: &'a Problems,
    was_used: Cell<bool>,
    found_ids: RefCell<Vec<Option<String>>>,
}

impl<'a> EntityLookup<'a> {
    pub fn new(library: Option<&'a dyn EntitySource>, problems: &'a Problems) -> Self {
        Self { library, problems, was_used: Cell::new(false), found_ids: RefCell::default() }
    }

    pub fn library(&self) -> Option<&'a dyn EntitySource> {
        self.library
    }

    /// Returns the problems of the pipeline that is being linked.
    pub fn problems(&self) -> &'a Problems {
        self.problems
    }

    /// Tells whether anything has been looked for, even without a library.
    pub fn was_used(&self) -> bool {
        self.was_used.get()
    }

    /// Returns the id that each search has led to.
    pub fn take_found_ids(&self) -> Vec<Option<String>> {
        self.found_ids.take()
    }

    /// Finds an entity. The problem of a broken entity is reported, which breaks the pipeline that needs it.
    pub fn find(&self, kind: Kind, within: Option<&str>, name: &str) -> Lookup {
        self.was_used.set(true);
        let Some(library) = self.library else { return Lookup::Missing };
        let found = library.find(kind, within, name);
        let entity = found.as_ref().and_then(|found| found.as_ref().ok());
        self.found_ids.borrow_mut().push(entity.map(|entity| entity.identity().id.clone()));
        match found {
            Some(Ok(entity)) => Lookup::Found(entity),
            Some(Err(problem)) => {
                self.problems.borrow_mut().push(Arc::unwrap_or_clone(problem));
                Lookup::Broken
            }
            None => Lookup::Missing,
        }
    }
}
