//! Lends each stage a private, clean checkout, and reuses it afterwards.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::base::snapshot::{ObjectId, Tree};
use crate::base::sync::lock;
use crate::engine::WorkspaceId;
use crate::runner::SharedObjects;
use crate::runner::workspace::checkout::{self, Checkout};

/// After this long without work, only a few checkouts are kept warm.
const QUIET: Duration = Duration::from_secs(60);
const KEPT_WHEN_QUIET: usize = 2;

pub(in crate::runner) struct Pool {
    folder: PathBuf,
    objects: Arc<SharedObjects>,
    shelves: Arc<Mutex<Shelves>>,
    janitor: Sender<()>,
    last_tree: Mutex<Arc<Tree>>,
    /// Steps that start together take turns, so that the first makes the workspace for all.
    turns: Mutex<HashMap<WorkspaceId, Arc<Mutex<()>>>>,
}

#[derive(Default)]
struct Shelves {
    clean: Vec<Checkout>,
    used: Vec<Checkout>,
    lent: HashMap<WorkspaceId, Checkout>,
    /// Folders about whose content nothing is known, such as those that an earlier daemon lent.
    unknown: Vec<PathBuf>,
}

impl Pool {
    pub fn new(folder: PathBuf, objects: Arc<SharedObjects>) -> io::Result<Self> {
        let (janitor, calls) = mpsc::channel();
        let pool = Self {
            folder,
            objects,
            shelves: Arc::default(),
            janitor,
            last_tree: Tree::empty().into(),
            turns: Mutex::default(),
        };
        let (shelves, objects) = (pool.shelves.clone(), pool.objects.clone());
        std::thread::Builder::new().name("janitor".into()).spawn(move || {
            loop {
                match calls.recv_timeout(QUIET) {
                    Ok(()) => tidy(&shelves, &objects),
                    Err(RecvTimeoutError::Timeout) => trim(&shelves),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        })?;
        Ok(pool)
    }

    pub fn path(&self, id: WorkspaceId) -> PathBuf {
        self.folder.join(id.to_string())
    }

    /// Returns the stage's workspace, as its earlier steps left it if it has had any.
    pub fn acquire(&self, id: WorkspaceId, tree: ObjectId) -> io::Result<PathBuf> {
        let turn = lock(&self.turns).entry(id).or_default().clone();
        let (_turn, path) = (lock(&turn), self.path(id));
        if path.exists() {
            return Ok(path);
        }
        let spare = {
            let mut shelves = lock(&self.shelves);
            shelves
                .clean
                .pop()
                .map(|checkout| (checkout, true))
                .or_else(|| shelves.used.pop().map(|checkout| (checkout, false)))
        };
        let reused = spare.and_then(|(mut checkout, clean)| {
            let ready = if clean { Ok(()) } else { checkout.clean(&*self.objects) }
                .and_then(|()| self.fill(&mut checkout, tree, &path));
            ready.inspect_err(|_| discard(&checkout)).ok().map(|()| checkout)
        });
        let checkout = match reused {
            Some(checkout) => checkout,
            None => {
                let mut checkout = Checkout::create(self.folder.join(format!("new-{id}")))?;
                self.fill(&mut checkout, tree, &path).inspect_err(|_| discard(&checkout))?;
                checkout
            }
        };
        lock(&self.shelves).lent.insert(id, checkout);
        Ok(path)
    }

    /// The steps of one run share a snapshot, and the next shares most of it.
    pub fn tree(&self, id: ObjectId) -> io::Result<Arc<Tree>> {
        let mut last = lock(&self.last_tree);
        *last = Tree::load(id, &*self.objects, Some(&last))?;
        Ok(last.clone())
    }

    /// It gets its name last, so a workspace that exists under that name is complete.
    fn fill(&self, checkout: &mut Checkout, tree: ObjectId, path: &std::path::Path) -> io::Result<()> {
        checkout.switch(self.tree(tree)?, &*self.objects)?;
        checkout.rename(path.into())
    }

    /// Keeps a workspace from being lent again, as a process that outlived its step may write to it.
    pub fn retire(&self, id: WorkspaceId) {
        lock(&self.shelves).lent.remove(&id);
    }

    pub fn release(&self, id: WorkspaceId) {
        lock(&self.turns).remove(&id);
        let mut shelves = lock(&self.shelves);
        match shelves.lent.remove(&id) {
            Some(checkout) => shelves.used.push(checkout),
            None => shelves.unknown.push(self.path(id)),
        }
        let _ = self.janitor.send(());
    }
}

fn discard(checkout: &Checkout) {
    let _ = checkout::remove(&checkout.root);
}

fn tidy(shelves: &Mutex<Shelves>, objects: &SharedObjects) {
    let (used, unknown) = {
        let mut shelves = lock(shelves);
        (shelves.used.pop(), shelves.unknown.pop())
    };
    let _ = unknown.map(|path| checkout::remove(&path));
    if let Some(mut checkout) = used {
        match checkout.clean(objects) {
            Ok(()) => lock(shelves).clean.push(checkout),
            Err(_) => discard(&checkout),
        }
    }
}

fn trim(shelves: &Mutex<Shelves>) {
    let surplus: Vec<Checkout> = {
        let clean = &mut lock(shelves).clean;
        clean.drain(..clean.len().saturating_sub(KEPT_WHEN_QUIET)).collect()
    };
    surplus.iter().for_each(discard);
}

impl crate::runner::Trees for Pool {
    fn tree(&self, id: ObjectId) -> io::Result<Arc<Tree>> {
        Pool::tree(self, id)
    }
}
