//! Gives each stage a private, clean checkout, and reuses that checkout afterwards.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::checkout::{Checkout, remove_all};
use crate::base::snapshot::{ObjectId, Tree};
use crate::base::sync::lock;
use crate::engine::WorkspaceId;
use crate::runner::{SharedObjects, Trees};

/// After this long without work, only a few checkouts are kept.
const IDLE_AFTER: Duration = Duration::from_secs(60);
const KEPT_WHEN_IDLE: usize = 2;

pub(in crate::runner) struct WorkspacePool {
    folder: PathBuf,
    objects: Arc<SharedObjects>,
    checkouts: Arc<Mutex<Checkouts>>,
    /// Wakes the janitor thread, once for each workspace that is released.
    janitor: Sender<()>,
    last_tree: Mutex<Arc<Tree>>,
    /// Steps that start together take this lock, so that the first makes the workspace for all.
    creation_locks: Mutex<HashMap<WorkspaceId, Arc<Mutex<()>>>>,
}

#[derive(Default)]
struct Checkouts {
    clean: Vec<Checkout>,
    dirty: Vec<Checkout>,
    in_use: HashMap<WorkspaceId, Checkout>,
    /// Folders about whose content nothing is known, such as an earlier daemon's.
    to_delete: Vec<PathBuf>,
}

enum Spare {
    Clean(Checkout),
    Dirty(Checkout),
}

impl WorkspacePool {
    pub fn new(folder: PathBuf, objects: Arc<SharedObjects>) -> io::Result<Self> {
        let (janitor, wakeups) = mpsc::channel();
        let pool = Self {
            folder,
            objects,
            checkouts: Arc::default(),
            janitor,
            last_tree: Tree::empty().into(),
            creation_locks: Mutex::default(),
        };
        let checkouts = pool.checkouts.clone();
        let objects = pool.objects.clone();
        std::thread::Builder::new()
            .name("janitor".into())
            .spawn(move || run_janitor(&wakeups, &checkouts, &objects))?;
        Ok(pool)
    }

    pub fn path(&self, id: WorkspaceId) -> PathBuf {
        self.folder.join(id.to_string())
    }

    /// Returns the stage's workspace, as its earlier steps left it if it has had any.
    pub fn acquire(&self, id: WorkspaceId, tree: ObjectId) -> io::Result<PathBuf> {
        let creation_lock = lock(&self.creation_locks).entry(id).or_default().clone();
        let _creating = lock(&creation_lock);
        let path = self.path(id);
        if path.exists() {
            return Ok(path);
        }
        let checkout = match self.reuse_spare(tree, &path) {
            Some(checkout) => checkout,
            None => self.fill(Checkout::create(self.folder.join(format!("new-{id}")))?, tree, &path)?,
        };
        lock(&self.checkouts).in_use.insert(id, checkout);
        Ok(path)
    }

    /// Returns `None` if there is no spare checkout, or if the one that was tried is unusable.
    fn reuse_spare(&self, tree: ObjectId, path: &Path) -> Option<Checkout> {
        let checkout = match self.take_spare()? {
            Spare::Clean(checkout) => checkout,
            Spare::Dirty(checkout) => clean_or_discard(checkout, &self.objects)?,
        };
        self.fill(checkout, tree, path).ok()
    }

    fn take_spare(&self) -> Option<Spare> {
        let mut checkouts = lock(&self.checkouts);
        match checkouts.clean.pop() {
            Some(checkout) => Some(Spare::Clean(checkout)),
            None => checkouts.dirty.pop().map(Spare::Dirty),
        }
    }

    /// Makes a clean checkout the workspace at `path`, or deletes the checkout if that fails.
    fn fill(&self, mut checkout: Checkout, tree: ObjectId, path: &Path) -> io::Result<Checkout> {
        if let Err(error) = self.switch_and_rename(&mut checkout, tree, path) {
            discard(&checkout);
            return Err(error);
        }
        Ok(checkout)
    }

    /// The folder gets its name last, so a workspace that exists under that name is complete.
    fn switch_and_rename(&self, checkout: &mut Checkout, tree: ObjectId, path: &Path) -> io::Result<()> {
        checkout.switch(self.tree(tree)?, &*self.objects)?;
        checkout.rename(path.into())
    }

    /// Keeps a workspace from being reused, as a process that outlived its step may write to it.
    pub fn retire(&self, id: WorkspaceId) {
        lock(&self.checkouts).in_use.remove(&id);
    }

    /// Takes back the workspace of a stage that has ended.
    pub fn release(&self, id: WorkspaceId) {
        lock(&self.creation_locks).remove(&id);
        let mut checkouts = lock(&self.checkouts);
        match checkouts.in_use.remove(&id) {
            Some(checkout) => checkouts.dirty.push(checkout),
            None => checkouts.to_delete.push(self.path(id)),
        }
        let _ = self.janitor.send(());
    }
}

impl Trees for WorkspacePool {
    /// The last tree is kept, as the steps of one run share a snapshot, and the next run shares most of it.
    fn tree(&self, id: ObjectId) -> io::Result<Arc<Tree>> {
        let mut last = lock(&self.last_tree);
        *last = Tree::load(id, &*self.objects, Some(&last))?;
        Ok(last.clone())
    }
}

/// Cleans released workspaces in the background, until the pool is dropped.
fn run_janitor(wakeups: &Receiver<()>, checkouts: &Mutex<Checkouts>, objects: &SharedObjects) {
    loop {
        match wakeups.recv_timeout(IDLE_AFTER) {
            Ok(()) => tidy_one(checkouts, objects),
            Err(RecvTimeoutError::Timeout) => discard_surplus(checkouts),
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

fn tidy_one(checkouts: &Mutex<Checkouts>, objects: &SharedObjects) {
    let mut locked = lock(checkouts);
    let dirty = locked.dirty.pop();
    let to_delete = locked.to_delete.pop();
    drop(locked);

    if let Some(path) = to_delete {
        let _ = remove_all(&path);
    }
    if let Some(dirty) = dirty
        && let Some(clean) = clean_or_discard(dirty, objects)
    {
        lock(checkouts).clean.push(clean);
    }
}

fn discard_surplus(checkouts: &Mutex<Checkouts>) {
    let mut locked = lock(checkouts);
    let count = locked.clean.len().saturating_sub(KEPT_WHEN_IDLE);
    let surplus: Vec<Checkout> = locked.clean.drain(..count).collect();
    drop(locked);

    for checkout in &surplus {
        discard(checkout);
    }
}

fn clean_or_discard(mut checkout: Checkout, objects: &SharedObjects) -> Option<Checkout> {
    if checkout.clean(objects).is_err() {
        discard(&checkout);
        return None;
    }
    Some(checkout)
}

fn discard(checkout: &Checkout) {
    let _ = remove_all(&checkout.root);
}
