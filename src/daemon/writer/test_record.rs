//! A record in memory for [`TestDaemon`](super::test_daemon::TestDaemon), whose keeper is called by hand.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use super::{RecordSettings, Recorder, Timing};
use crate::base::sync::lock;
use crate::base::time::Time;
use crate::daemon::config::Config;
use crate::daemon::git::SourceConfig;
use crate::daemon::queries::DaemonState;
use crate::daemon::record::branch::{Branch, BranchCommit, BranchError, FileChanges, Pushed};
use crate::daemon::record::{Keeper, Order, Place, Report};
use crate::daemon::store::Store;
use crate::system::state_folder::StateFolder;

/// Few, so that a story soon has releases that the record leaves out.
const KEPT_RELEASES: usize = 2;

/// One daemon's keeper, without its thread.
pub struct TestKeeper {
    keeper: Keeper,
    orders: mpsc::Receiver<Order>,
}

impl TestKeeper {
    /// Returns a keeper, and the recorder that gives it orders as soon as there is anything to write.
    pub fn connect(branch: &MemoryBranch, config: &Config, daemon: &DaemonState) -> (Self, Recorder) {
        let folder = StateFolder::at(&config.state);
        let settings = RecordSettings {
            place: Place { location: "simulated".to_owned(), branch: "record".to_owned() },
            keys: Vec::new(),
            trusted_commit: None,
            kept_releases: KEPT_RELEASES,
            host: "simulated".to_owned(),
            timing: Timing { shortest_gap: Duration::ZERO, longest_gap: Duration::ZERO, ..Timing::default() },
        };
        // The keeper cannot read a simulated source, so it is told that the record is this project's.
        let source = SourceConfig { continues_from: branch.source_commit(), ..config.source.clone() };
        let keeper = Keeper::new(Box::new(branch.clone()), folder.clone(), None, source, config.clock.clone());
        let (sender, orders) = mpsc::channel();
        (Self { keeper, orders }, Recorder::new(settings, sender, folder, daemon).unwrap())
    }

    /// Carries out the order that waits, if there is one.
    pub fn next_report(&mut self, store: &Store) -> Option<Report> {
        let order = self.orders.try_recv().ok()?;
        let report = self.keeper.carry_out(order, store);
        if let Report::Failed(error) = &report {
            panic!("the record has failed: {error}");
        }
        Some(report)
    }
}

/// Its clones are the same branch.
#[derive(Clone, Default)]
pub struct MemoryBranch(Arc<Mutex<Objects>>);

#[derive(Default)]
struct Objects {
    /// The id of each file of each tree, by path.
    trees: BTreeMap<String, BTreeMap<Arc<str>, u64>>,
    files: BTreeMap<u64, Vec<u8>>,
    /// Oldest first. A commit's id is its position.
    commits: Vec<BranchCommit>,
}

impl MemoryBranch {
    fn tip(&self) -> Option<BranchCommit> {
        lock(&self.0).commits.last().cloned()
    }

    /// Returns the commit of the watched repository that the record names.
    fn source_commit(&self) -> Option<String> {
        let header = self.read(&self.tip()?.tree, &["record.json"]).unwrap().concat();
        let header: serde_json::Value = serde_json::from_slice(&header).unwrap();
        header["project"]["commit"].as_str().map(str::to_owned)
    }
}

fn hash(content: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    hasher.finish()
}

impl Branch for MemoryBranch {
    fn remote_tip(&mut self) -> Result<Option<String>, BranchError> {
        Ok(self.tip().map(|commit| commit.id))
    }

    fn fetch(&mut self) -> Result<Option<String>, BranchError> {
        self.remote_tip()
    }

    fn commit(&self, id: &str) -> Result<BranchCommit, BranchError> {
        let position: usize = id.parse().unwrap();
        Ok(lock(&self.0).commits[position].clone())
    }

    fn fetch_history(&mut self) -> Result<(), BranchError> {
        Ok(())
    }

    fn fetched_parents(&self, id: &str) -> Result<Vec<String>, BranchError> {
        Ok(self.commit(id)?.parent.into_iter().collect())
    }

    fn list(&self, tree: &str) -> Result<Vec<String>, BranchError> {
        Ok(lock(&self.0).trees[tree].keys().map(|path| path.to_string()).collect())
    }

    fn read(&self, tree: &str, paths: &[&str]) -> Result<Vec<Vec<u8>>, BranchError> {
        let objects = lock(&self.0);
        let files = &objects.trees[tree];
        Ok(paths.iter().map(|path| objects.files[&files[*path]].clone()).collect())
    }

    fn write_tree(&mut self, base: Option<&str>, changes: &FileChanges) -> Result<String, BranchError> {
        let mut objects = lock(&self.0);
        let mut tree = base.map(|base| objects.trees[base].clone()).unwrap_or_default();
        for (path, content) in changes {
            let Some(content) = content else {
                tree.remove(path.as_str());
                continue;
            };
            let id = hash(content);
            objects.files.insert(id, content.clone());
            tree.insert(path.as_str().into(), id);
        }
        let id = format!("{:x}", hash(&tree));
        objects.trees.insert(id.clone(), tree);
        Ok(id)
    }

    fn push(&mut self, parent: Option<&str>, tree: &str, message: &str, _: Time) -> Result<Pushed, BranchError> {
        if self.remote_tip()?.as_deref() != parent {
            return Ok(Pushed::BranchMoved);
        }
        let commits = &mut lock(&self.0).commits;
        let id = commits.len().to_string();
        commits.push(BranchCommit {
            id: id.clone(),
            parent: parent.map(str::to_owned),
            tree: tree.to_owned(),
            author: "belay".to_owned(),
            message: message.to_owned(),
        });
        Ok(Pushed::Accepted(id))
    }
}
