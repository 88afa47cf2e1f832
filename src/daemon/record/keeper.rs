//! Fetches, commits and pushes the record, on a thread of its own, so that Git never holds the writer up.
//!
//! The keeper decides nothing. It carries out one order at a time, and answers each with one report.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use super::branch::{Branch, FileChanges, Pushed};
use super::contents::Files;
use super::draft::{Draft, Index, Sources};
use super::export::Position;
use super::format::{FORMAT, Header};
use super::{Claim, Contents, Found, RecordError, Update, history, layout, seal};
use crate::base::text::printable;
use crate::daemon::clock::Clock;
use crate::daemon::git::SourceConfig;
use crate::daemon::store::Store;
use crate::system::secrets::LastingKey;
use crate::system::state_folder::StateFolder;

pub enum Order {
    /// Fetches the record. One that is not of the state with this name is checked against the watched repository.
    Open {
        state: String,
    },
    /// Claims the record that was last opened, and reads all of it.
    Rebuild(Claim),
    Write(Box<Update>),
}

pub enum Report {
    /// `None` if the repository has no such branch.
    Opened(Option<Box<Found>>),
    Read(Box<Contents>),
    /// The record has the update. It names this revision, which is an earlier one if no file had to change.
    Written {
        revision: u64,
    },
    /// The branch is not where this daemon last saw it, so the order was not carried out.
    Moved,
    Failed(RecordError),
    /// Answers no order: between orders, the keeper has seen that the branch has moved.
    SeenToMove,
}

/// The record's branch, and what is known of it.
pub struct Keeper {
    branch: Box<dyn Branch>,
    folder: StateFolder,
    key: Option<LastingKey>,
    source: SourceConfig,
    clock: Clock,
    /// Where the branch was last seen. `None` if it was missing.
    tip: Option<String>,
    /// belay's last commit there.
    last: Option<Found>,
    /// Of `last`. It is read when it is first needed, and again after a write that has failed.
    index: Option<Index>,
}

/// Starts the keeper's thread. Between orders, it looks for another daemon's claim every `interval`.
pub fn spawn(
    mut keeper: Keeper,
    store: Store,
    interval: Duration,
    deliver: impl Fn(Report) + Send + 'static,
) -> io::Result<Sender<Order>> {
    let (sender, orders) = mpsc::channel();
    std::thread::Builder::new().name("record".into()).spawn(move || {
        loop {
            match orders.recv_timeout(interval) {
                Ok(order) => deliver(keeper.carry_out(order, &store)),
                Err(RecvTimeoutError::Timeout) if keeper.has_branch_moved() => deliver(Report::SeenToMove),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    })?;
    Ok(sender)
}

impl Keeper {
    pub fn new(
        branch: Box<dyn Branch>,
        folder: StateFolder,
        key: Option<LastingKey>,
        source: SourceConfig,
        clock: Clock,
    ) -> Self {
        Self { branch, folder, key, source, clock, tip: None, last: None, index: None }
    }

    /// `store` is read only for snapshots, which never change.
    pub fn carry_out(&mut self, order: Order, store: &Store) -> Report {
        let result = match order {
            Order::Open { state } => self.open(&state),
            Order::Rebuild(claim) => self.claim_and_read(claim),
            Order::Write(update) => self.write(*update, store),
        };
        result.unwrap_or_else(Report::Failed)
    }

    /// A remote that does not answer is no news. The next write says what is wrong.
    pub fn has_branch_moved(&mut self) -> bool {
        self.last.is_some() && self.branch.remote_tip().is_ok_and(|tip| tip != self.tip)
    }

    fn open(&mut self, state: &str) -> Result<Report, RecordError> {
        self.last = None;
        self.index = None;
        self.tip = self.branch.fetch()?;
        let Some(tip) = &self.tip else { return Ok(Report::Opened(None)) };
        let found = seal::find_last(&mut *self.branch, tip, self.key.as_ref())?;
        if found.header.state != state
            && let Some(project) = &found.header.project
        {
            project.check(&self.source, &self.folder.mirrors())?;
        }
        self.last = Some(found.clone());
        Ok(Report::Opened(Some(found.into())))
    }

    /// The record is read before it is claimed, so that a damaged one stops no other daemon.
    fn claim_and_read(&mut self, claim: Claim) -> Result<Report, RecordError> {
        let Some(found) = &self.last else { return Ok(Report::Moved) };
        let (mut contents, mut index) = Files::list(&*self.branch, found)?.contents(self.key.as_ref())?;
        let message = format!("Rebuild the state of a daemon on {}", printable(&claim.host));
        contents.header.pass_to(claim);
        let report = self.push(contents.header.clone(), &mut index, &message)?;
        self.index = Some(index);
        Ok(if let Report::Written { .. } = report { Report::Read(contents.into()) } else { report })
    }

    fn write(&mut self, update: Update, store: &Store) -> Result<Report, RecordError> {
        let key_name = self.key.as_ref().map(LastingKey::name);
        // Nothing is kept of files that this key has not signed, or did not encrypt.
        let base = self.last.as_ref().filter(|last| last.is_verified && last.header.key == key_name);
        let mut index = match (self.index.take(), base) {
            (_, None) if update.is_whole => Index::default(),
            (_, None) => return Ok(Report::Moved),
            (Some(index), Some(_)) => index,
            (None, Some(base)) => {
                // After a failure, the local copy may have been made anew.
                if self.branch.commit(&base.commit.id).is_err() {
                    return Ok(Report::Moved);
                }
                Files::list(&*self.branch, base)?.index()?
            }
        };

        let position = update.position.clone();
        let is_new_claim = self.last.as_ref().is_none_or(|last| last.header.claim != position.claim);
        let is_edited = self.last.as_ref().is_some_and(|last| last.edit.is_some());
        let otherwise = match (is_new_claim, is_edited) {
            (true, _) => format!("Start a daemon on {}", printable(&position.claim.host)),
            (false, true) => "Take back an edit".to_owned(),
            (false, false) => "Bring the record up to date".to_owned(),
        };
        let message = history::message(&update.history, &otherwise);
        let has_history = update.history.iter().any(|entry| entry.action != "run");

        let tree_before = index.tree.clone();
        let sources = Sources { store, folder: &self.folder, key: self.key.as_ref() };
        let tree = Draft::new(&mut *self.branch, &mut index, sources).apply(update)?;
        // A heal's run changes no file, but its number must not be given out again.
        let has_new_run = self.last.as_ref().is_some_and(|last| last.header.next_run < position.next_run);
        let is_unchanged = Some(tree) == tree_before && !(is_new_claim || is_edited || has_history || has_new_run);
        let report = match &self.last {
            Some(last) if is_unchanged && last.header.revision <= position.revision => {
                // Nothing has to be pushed, but whoever waits also needs to know that no other daemon has a claim.
                let revision = last.header.revision;
                if self.branch.remote_tip()? == self.tip { Report::Written { revision } } else { Report::Moved }
            }
            _ => {
                let header = self.next_header(position, &index);
                self.push(header, &mut index, &message)?
            }
        };
        self.index = Some(index);
        Ok(report)
    }

    fn next_header(&self, position: Position, index: &Index) -> Header {
        Header {
            format: FORMAT,
            state: position.state,
            claim: position.claim,
            former_holders: self.last.as_ref().map(|last| last.header.former_holders.clone()).unwrap_or_default(),
            revision: position.revision,
            changed_at: position.changed_at,
            next_run: position.next_run,
            last_release: position.last_release,
            project: position.project,
            key: self.key.as_ref().map(LastingKey::name),
            objects_after_sweep: index.objects_after_sweep,
        }
    }

    /// Adds the header to the index's tree, and pushes that on top of whatever the branch has.
    fn push(&mut self, header: Header, index: &mut Index, message: &str) -> Result<Report, RecordError> {
        let text = serde_json::to_string_pretty(&header).map_err(io::Error::other)? + "\n";
        let changes = FileChanges::from([(layout::HEADER.to_owned(), Some(text.into_bytes()))]);
        let tree = self.branch.write_tree(index.tree.as_deref(), &changes)?;
        let message = seal::sealed_message(message, &tree, self.tip.as_deref(), self.key.as_ref());
        let Pushed::Accepted(id) = self.branch.push(self.tip.as_deref(), &tree, &message, self.clock.now())? else {
            self.last = None;
            return Ok(Report::Moved);
        };
        let revision = header.revision;
        self.last = Some(Found { header, commit: self.branch.commit(&id)?, is_verified: true, edit: None });
        self.tip = Some(id);
        index.tree = Some(tree);
        Ok(Report::Written { revision })
    }
}
