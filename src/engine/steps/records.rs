//! The records of one stage, indexed so that a step costs the same however many have ended before it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use crate::engine::{StepRun, StepStatus};

/// A stage with more records than this has each stored by itself, and no longer with its job.
const MOST_STORED_WITH_JOB: usize = 64;

/// Every try at a step that has been reached, in order. It reads as a slice, and a copy costs nothing until either
/// changes.
#[derive(Clone, Debug, Default)]
pub struct Records(Arc<Indexed>);

#[derive(Clone, Debug, Default)]
struct Indexed {
    all: Vec<StepRun>,
    /// Every open record, and any that has been edited since [`Records::tidy`].
    maybe_open: BTreeSet<usize>,
    /// The others that have failed.
    failed: BTreeSet<usize>,
    /// What is in each group or loop, and with `None` at the top of the stage.
    frames: BTreeMap<Option<usize>, Frame>,
    /// The records that have changed since they were last stored by themselves.
    unsaved: BTreeSet<usize>,
}

#[derive(Clone, Debug, Default)]
struct Frame {
    children: Vec<usize>,
    iterations_begun: usize,
}

impl Records {
    /// Adds a record, and returns its index.
    pub(crate) fn push(&mut self, record: StepRun) -> usize {
        let records = Arc::make_mut(&mut self.0);
        let index = records.all.len();
        let frame = records.frames.entry(record.parent).or_default();
        frame.children.push(index);
        if let Some(iteration) = record.iteration {
            frame.iterations_begun = frame.iterations_begun.max(iteration + 1);
        }
        records.maybe_open.insert(index);
        records.unsaved.insert(index);
        records.all.push(record);
        index
    }

    /// Returns a record for changing. Its `parent` and `iteration` must stay as they are.
    pub(crate) fn edit(&mut self, index: usize) -> &mut StepRun {
        let records = Arc::make_mut(&mut self.0);
        records.maybe_open.insert(index);
        records.unsaved.insert(index);
        &mut records.all[index]
    }

    /// Stops looking at the records that have ended. This changes no answer.
    pub(crate) fn tidy(&mut self) {
        let Indexed { all, maybe_open, failed, .. } = Arc::make_mut(&mut self.0);
        for index in maybe_open.extract_if(.., |index| !all[*index].is_open()) {
            if all[index].status == StepStatus::Failed {
                failed.insert(index);
            }
        }
    }

    /// Lists the open records with their indexes, in order, starting at the index `first`.
    pub(crate) fn open_from(&self, first: usize) -> impl Iterator<Item = (usize, &StepRun)> {
        let candidates = self.0.maybe_open.range(first..).map(|index| (*index, &self[*index]));
        candidates.filter(|(_, record)| record.is_open())
    }

    /// Lists the latest try at each thing in a group or loop, or with `None` at the top of the stage.
    pub(crate) fn children(&self, parent: Option<usize>) -> impl DoubleEndedIterator<Item = &StepRun> {
        let indexes = self.0.frames.get(&parent).into_iter().flat_map(|frame| &frame.children);
        indexes.map(|index| &self[*index]).filter(|record| record.status != StepStatus::Retried)
    }

    pub(crate) fn has_failed_child(&self, parent: usize) -> bool {
        let mut candidates = self.0.failed.iter().chain(&self.0.maybe_open).map(|index| &self[*index]);
        candidates.any(|record| record.parent == Some(parent) && record.status == StepStatus::Failed)
    }

    pub(crate) fn iterations_begun(&self, of_loop: usize) -> usize {
        self.0.frames.get(&Some(of_loop)).map_or(0, |frame| frame.iterations_begun)
    }

    /// Tells whether there are so many that each is stored by itself.
    pub fn are_stored_apart(&self) -> bool {
        self.len() > MOST_STORED_WITH_JOB
    }

    /// Returns the indexes of those that have to be stored by themselves, and takes that to be done.
    pub(crate) fn take_unsaved(&mut self) -> BTreeSet<usize> {
        if !self.are_stored_apart() || self.0.unsaved.is_empty() {
            return BTreeSet::new();
        }
        std::mem::take(&mut Arc::make_mut(&mut self.0).unsaved)
    }
}

impl Deref for Records {
    type Target = [StepRun];

    fn deref(&self) -> &[StepRun] {
        &self.0.all
    }
}

impl<'a> IntoIterator for &'a Records {
    type Item = &'a StepRun;
    type IntoIter = std::slice::Iter<'a, StepRun>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// All of them count as unsaved, since they may have been stored with their job.
impl FromIterator<StepRun> for Records {
    fn from_iter<T: IntoIterator<Item = StepRun>>(stored: T) -> Self {
        let mut records = Self::default();
        for record in stored {
            records.push(record);
        }
        records.tidy();
        records
    }
}
