//! Turns an update into the files of the record's next commit.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde::Serialize;

use super::branch::{Branch, FileChanges};
use super::export::{RunUpdate, TargetUpdate};
use super::format::SharedFile;
use super::release_folder::{self, LARGEST, Packed};
use super::{RecordError, Update, layout, overview, snapshots};
use crate::base::snapshot::{ObjectId, Objects, Tree};
use crate::daemon::store::Store;
use crate::daemon::store::recorded_settings::WAITING_CALLS;
use crate::engine::{Release, RunId};
use crate::model::catalog::TargetId;
use crate::runner::tagged_runners;
use crate::system::access::Token;
use crate::system::secrets::LastingKey;
use crate::system::state_folder::StateFolder;

/// Files are handed to Git once there are this many bytes of them, so that a whole state is never in memory twice.
const LARGEST_BATCH: usize = 32 << 20;
/// Unused objects are looked for when their number has doubled, and has grown by at least this.
const LEAST_GROWTH_TO_SWEEP: usize = 500;

/// Finds a masked output in JSON: a NUL, and then its ciphertext.
static MASKED_OUTPUT: LazyLock<Regex> = LazyLock::new(|| {
    let armor = r"-----BEGIN AGE ENCRYPTED FILE-----[A-Za-z0-9+/=\\]*-----END AGE ENCRYPTED FILE-----";
    Regex::new(&format!(r"(\\u0000){armor}(\\+n)?")).expect("the pattern is valid")
});

/// What the keeper remembers of the record's files, so that a commit costs only what it changes.
#[derive(Default)]
pub struct Index {
    /// `None` before the first commit.
    pub tree: Option<String>,
    pub paths: BTreeSet<String>,
    /// Each target's entry in the README's grid.
    pub grid: BTreeMap<TargetId, String>,
    /// The snapshots that each target, each run and the shared file need, by their folders.
    pub snapshots: BTreeMap<String, BTreeSet<ObjectId>>,
    pub objects_after_sweep: usize,
}

/// Where the files that an update only names are read from.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub store: &'a Store,
    pub folder: &'a StateFolder,
    pub key: Option<&'a LastingKey>,
}

/// The next commit's tree, while it is made. After an error, its index is no longer true.
pub struct Draft<'a> {
    branch: &'a mut dyn Branch,
    index: &'a mut Index,
    sources: Sources<'a>,
    changes: FileChanges,
    changed_bytes: usize,
    /// The snapshot that was read last. The next one shares most of its folders.
    last_snapshot: Option<Arc<Tree>>,
}

/// Targets, runs and the rest.
impl<'a> Draft<'a> {
    pub fn new(branch: &'a mut dyn Branch, index: &'a mut Index, sources: Sources<'a>) -> Self {
        Self { branch, index, sources, changes: FileChanges::new(), changed_bytes: 0, last_snapshot: None }
    }

    /// Writes all of an update but its header, and returns the tree's id.
    pub fn apply(mut self, update: Update) -> Result<String, RecordError> {
        if update.is_whole {
            self.remove_unlisted(&update);
        }
        for (target, change) in update.targets {
            match change {
                Some(change) => self.put_target(&target, change)?,
                None => self.remove_target(&target),
            }
        }
        for (run, change) in update.runs {
            match change {
                Some(change) => self.put_run(change)?,
                None => self.remove_folder(&layout::run_folder(run)),
            }
        }
        self.put_shared(update.shared, &update.tokens)?;
        self.sweep_if_grown()?;
        self.put(layout::README.to_owned(), overview::readme(&self.index.grid).into_bytes())?;
        self.flush()
    }

    fn remove_unlisted(&mut self, update: &Update) {
        let unlisted = self.index.grid.keys().filter(|target| !update.targets.contains_key(target));
        for target in unlisted.cloned().collect::<Vec<_>>() {
            self.remove_target(&target);
        }
        let runs = self.index.snapshots.keys().filter_map(|folder| folder.strip_prefix(layout::RUNS));
        let runs: Vec<RunId> = runs.filter_map(|name| name.trim_end_matches('/').parse().ok()).collect();
        for run in runs.into_iter().filter(|run| !update.runs.contains_key(run)) {
            self.remove_folder(&layout::run_folder(run));
        }
    }

    fn put_target(&mut self, target: &TargetId, update: TargetUpdate) -> Result<(), RecordError> {
        let TargetUpdate { file, releases } = update;
        let folder = layout::target_folder(target);
        let mut kept = vec![self.put_json(format!("{folder}{}", layout::TARGET_FILE), &file)?];
        for release in &releases {
            kept.push(self.put_json(layout::release(target, release.id), release)?);
            // Steps write only to the folders of the release that is live and of the one that is being deployed.
            let is_in_use = file.overview.release == Some(release.id) || file.releases.last() == Some(&release.id);
            kept.extend(self.put_release_folder(target, release, is_in_use)?);
        }
        for (tag, runner) in tagged_runners() {
            if let Some(path) = runner.file_of_target(self.sources.folder, target)
                && path.exists()
            {
                kept.extend(self.put_sealed(&layout::file_of_kind(target, tag), &std::fs::read(path)?)?);
            }
        }
        self.keep_only(&folder, &kept);

        self.put(layout::overview(target), file.overview.to_yaml().into_bytes())?;
        self.index.grid.insert(target.clone(), file.overview.grid_entry(target));
        self.put_snapshots(folder, file.snapshots)
    }

    /// Returns the path of the folder's archive, if the record has one.
    fn put_release_folder(
        &mut self,
        target: &TargetId,
        release: &Release,
        may_have_changed: bool,
    ) -> Result<Option<String>, RecordError> {
        if self.sources.key.is_none() {
            return Ok(None);
        }
        let path = layout::release_folder(target, release.id);
        let recorded = self.index.paths.get(&path).cloned();
        if recorded.is_some() && !may_have_changed {
            return Ok(recorded);
        }
        match release_folder::pack(&self.sources.folder.release(release.id)) {
            Ok(Packed::Archive(archive)) => self.put_sealed(&path, &archive),
            Ok(Packed::Empty) => Ok(None),
            Ok(Packed::TooLarge) => {
                if may_have_changed {
                    tracing::warn!(
                        "the folder of release {} has over {} MiB, so it is not recorded",
                        release.id,
                        LARGEST >> 20
                    );
                }
                Ok(None)
            }
            // A script may be at work there, or have left a file that belay cannot read. The rest is worth recording.
            Err(error) => {
                tracing::warn!("the folder of release {} is not recorded as it is now: {error}", release.id);
                Ok(recorded)
            }
        }
    }

    fn remove_target(&mut self, target: &TargetId) {
        self.remove_folder(&layout::target_folder(target));
        self.remove(layout::overview(target));
        self.index.grid.remove(target);
    }

    fn put_run(&mut self, update: RunUpdate) -> Result<(), RecordError> {
        let folder = layout::run_folder(update.file.id);
        self.put_json(format!("{folder}{}", layout::RUN_FILE), &update.file)?;
        for (id, job) in &update.jobs {
            self.put_json(layout::job(*id), job)?;
        }
        self.put_snapshots(folder, BTreeSet::from([update.file.origin.commit.tree]))
    }

    fn put_shared(&mut self, mut shared: SharedFile, tokens: &[Token]) -> Result<(), RecordError> {
        if self.sources.key.is_none() {
            shared.settings.remove(WAITING_CALLS);
        }
        let mut kept = vec![self.put_json(layout::SHARED.to_owned(), &shared)?];
        if !tokens.is_empty() {
            kept.extend(self.put_sealed(layout::TOKENS, serde_json::json!(tokens).to_string().as_bytes())?);
        }
        self.keep_only(layout::SHARED_FOLDER, &kept);
        self.put_snapshots(layout::SHARED_FOLDER.to_owned(), shared.snapshots)
    }
}

/// Snapshots.
impl Draft<'_> {
    fn put_snapshots(&mut self, owner: String, ids: BTreeSet<ObjectId>) -> Result<(), RecordError> {
        for id in &ids {
            if self.index.paths.contains(&layout::object(*id)) {
                continue;
            }
            let Some(snapshot) = self.load_snapshot(*id)? else { continue };
            let paths = &self.index.paths;
            for object in snapshots::objects_of(&snapshot, &|id| paths.contains(&layout::object(id))) {
                self.put_object(&object)?;
            }
        }
        self.index.snapshots.insert(owner, ids);
        Ok(())
    }

    /// Returns `None` for a snapshot that the store lacks, such as that of an old mark.
    fn load_snapshot(&mut self, id: ObjectId) -> Result<Option<Arc<Tree>>, RecordError> {
        if !self.sources.store.objects().contains(id)? {
            return Ok(None);
        }
        self.last_snapshot = Some(Tree::load(id, self.sources.store, self.last_snapshot.as_ref())?);
        Ok(self.last_snapshot.clone())
    }

    fn put_object(&mut self, object: &snapshots::Object) -> Result<(), RecordError> {
        let path = layout::object(object.id);
        if self.index.paths.contains(&path) {
            return Ok(());
        }
        if !object.is_private {
            return self.put(path, self.sources.store.read(object.id)?);
        }
        let path = format!("{path}{}", layout::SEALED);
        if self.sources.key.is_some() && !self.index.paths.contains(&path) {
            self.put_sealed(&path, &self.sources.store.read(object.id)?)?;
        }
        Ok(())
    }

    /// Removes the objects that no snapshot in use has, once there may be many of them.
    fn sweep_if_grown(&mut self) -> Result<(), RecordError> {
        let before = self.index.objects_after_sweep;
        if self.paths_under(layout::OBJECTS).count() < (2 * before).max(before + LEAST_GROWTH_TO_SWEEP) {
            return Ok(());
        }
        let mut used = HashSet::new();
        for id in self.index.snapshots.values().flatten().copied().collect::<BTreeSet<_>>() {
            let Some(snapshot) = self.load_snapshot(id)? else { continue };
            let objects = snapshots::objects_of(&snapshot, &|id| used.contains(&id));
            used.extend(objects.into_iter().map(|object| object.id));
        }
        let is_unused = |path: &&String| layout::object_at(path).is_none_or(|id| !used.contains(&id));
        for path in self.paths_under(layout::OBJECTS).filter(is_unused).cloned().collect::<Vec<_>>() {
            self.remove(path);
        }
        self.index.objects_after_sweep = self.paths_under(layout::OBJECTS).count();
        Ok(())
    }
}

/// Files.
impl Draft<'_> {
    fn paths_under<'s>(&'s self, prefix: &'s str) -> impl Iterator<Item = &'s String> {
        self.index.paths.range(prefix.to_owned()..).take_while(move |path| path.starts_with(prefix))
    }

    /// Writes a file of JSON, and returns its path.
    fn put_json(&mut self, path: String, value: &impl Serialize) -> Result<String, RecordError> {
        let mut text = serde_json::to_string(value).map_err(std::io::Error::other)?;
        if self.sources.key.is_none() {
            // The NUL stays, so the output is still masked, and a step that reads it is told that it cannot be had.
            text = MASKED_OUTPUT.replace_all(&text, "$1").into_owned();
        }
        text.push('\n');
        self.put(path.clone(), text.into_bytes())?;
        Ok(path)
    }

    /// Writes an encrypted file, and returns its path. Without a key it writes nothing.
    fn put_sealed(&mut self, path: &str, content: &[u8]) -> Result<Option<String>, RecordError> {
        let Some(key) = self.sources.key else { return Ok(None) };
        self.put(path.to_owned(), key.encrypt(content)?)?;
        Ok(Some(path.to_owned()))
    }

    fn put(&mut self, path: String, bytes: Vec<u8>) -> Result<(), RecordError> {
        self.changed_bytes += bytes.len();
        self.index.paths.insert(path.clone());
        self.changes.insert(path, Some(bytes));
        if self.changed_bytes > LARGEST_BATCH {
            self.flush()?;
        }
        Ok(())
    }

    fn remove(&mut self, path: String) {
        if self.index.paths.remove(&path) {
            self.changes.insert(path, None);
        }
    }

    fn keep_only(&mut self, folder: &str, kept: &[String]) {
        let kept: HashSet<&String> = kept.iter().collect();
        for path in self.paths_under(folder).filter(|path| !kept.contains(path)).cloned().collect::<Vec<_>>() {
            self.remove(path);
        }
    }

    fn remove_folder(&mut self, folder: &str) {
        self.keep_only(folder, &[]);
        self.index.snapshots.remove(folder);
    }

    fn flush(&mut self) -> Result<String, RecordError> {
        let tree = self.branch.write_tree(self.index.tree.as_deref(), &std::mem::take(&mut self.changes))?;
        self.changed_bytes = 0;
        self.index.tree = Some(tree.clone());
        Ok(tree)
    }
}
