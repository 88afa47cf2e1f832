//! Walks from a run's commit back to a target's live release, and collects who changed the target on the way.

use std::collections::{BTreeSet, HashSet, VecDeque};

use super::compare::{Comparer, Difference};
use super::history::{History, MOST_COMMITS, Point, Start};
use super::subject::Subject;
use crate::base::snapshot::CommitHeader;

/// The writer waits while commits are planned. History beyond this many planned commits counts as hidden.
const MOST_PLANNED: usize = 300;

#[derive(Default)]
pub(super) struct Authors {
    /// Names and e-mail addresses.
    pub names: BTreeSet<String>,
    /// Whether part of the history could not be read, so that there may be more authors.
    pub are_some_hidden: bool,
}

impl Authors {
    pub fn add(&mut self, others: Self) {
        self.names.extend(others.names);
        self.are_some_hidden |= others.are_some_hidden;
    }

    /// Tells whether it is certain that there is no author.
    fn is_empty(&self) -> bool {
        self.names.is_empty() && !self.are_some_hidden
    }
}

/// Who has had a hand in a subject since it was last deployed.
#[derive(Default)]
pub(super) struct Findings {
    /// Who changed the subject itself. They are always ruled out.
    of_changes: Authors,
    /// Who edited files that the subject's scripts are likely to use. They are always ruled out too.
    of_likely_changes: Authors,
    /// Who only edited other loose files, or merged others' changes. They are ruled out only if `of_changes` is empty.
    of_lesser_changes: Authors,
}

impl Findings {
    pub fn add(&mut self, others: Self) {
        self.of_changes.add(others.of_changes);
        self.of_likely_changes.add(others.of_likely_changes);
        self.of_lesser_changes.add(others.of_lesser_changes);
    }

    /// Returns who is ruled out. Lesser changes count only if they are all that there is to approve.
    ///
    /// If Ann raises the version and Bo then edits `.gitignore`, only Ann is ruled out. Without Ann's commit, Bo is.
    pub fn authors(self) -> Authors {
        let mut authors = if self.of_changes.is_empty() { self.of_lesser_changes } else { self.of_changes };
        authors.add(self.of_likely_changes);
        authors
    }
}

/// Finds who has changed a subject in one repository since the subject was last deployed.
pub(super) fn find(history: &History, comparer: &Comparer, subject: &Subject) -> Findings {
    let start = Point::Start(subject.start.clone());
    let overall = comparer.difference(subject, &start, &Point::Run(history.run_revision.catalog.tree.id()));
    // Another repository that makes no difference to the subject, taken as a whole, is not searched.
    if history.mount.is_some() && is_unchanged(overall) {
        return Findings::default();
    }
    let Some(newest) = history.commit_of_run() else {
        let unknown = Authors { names: BTreeSet::new(), are_some_hidden: true };
        return Findings { of_changes: unknown, ..Findings::default() };
    };
    let live_commit = match &subject.start {
        Start::Live { commit, .. } if history.mount.is_none() => Some(commit.as_str()),
        _ => None,
    };
    let mut search =
        Search { history, comparer, subject, start, live_commit, planned: 0, findings: Findings::default() };
    search.walk(&newest);

    let mut findings = search.findings;
    if findings.of_changes.is_empty() && overall.is_none_or(|overall| overall >= Difference::Change) {
        // The subject differs, or may, yet no commit made the change: a merge has dropped what was live, or the branch
        // was reset. The newest commit's authors and those of the lesser changes answer for it.
        findings.of_changes = std::mem::take(&mut findings.of_lesser_changes);
        findings.of_changes.names.extend(history.header(&newest).unwrap_or_default().authors);
    }
    findings
}

/// Tells whether a subject is known to be the same. `None`, for a point that could not be read, is not.
fn is_unchanged(difference: Option<Difference>) -> bool {
    difference.is_some_and(|difference| difference <= Difference::Unrelated)
}

/// One walk through one repository's history, for one subject.
struct Search<'a> {
    history: &'a History<'a>,
    comparer: &'a Comparer<'a>,
    subject: &'a Subject,
    start: Point,
    /// The live release's commit. It is known only for the watched repository.
    live_commit: Option<&'a str>,
    /// How many commits have had to be planned.
    planned: usize,
    findings: Findings,
}

/// How a commit compares with what came before it.
#[derive(Default)]
struct Comparison {
    /// One difference for each earlier point that could be read.
    differences: Vec<Difference>,
    /// Whether some of the history just before the commit was not read.
    has_gap: bool,
    /// The commits to visit next.
    next: Vec<String>,
}

impl Search<'_> {
    /// Visits `newest` and its ancestors, except those that the live commit has too.
    fn walk(&mut self, newest: &str) {
        let mut visited: HashSet<String> = self.live_commit.iter().flat_map(|id| self.history.ancestry(id)).collect();
        let limit = visited.len() + MOST_COMMITS;
        // The live commit may be gone after a force-push, and is never known for another repository. The walk then ends
        // at a commit in which the subject is the same as what is live.
        let ends_by_content =
            self.subject.start != Start::Nothing && !self.live_commit.is_some_and(|id| self.history.has(id));
        let mut pending = VecDeque::from([newest.to_owned()]);
        while let Some(id) = pending.pop_front() {
            if !visited.insert(id.clone()) {
                continue;
            }
            let point = Point::Commit(id.clone());
            if ends_by_content && is_unchanged(self.comparer.difference(self.subject, &self.start, &point)) {
                continue;
            }
            let header = self.history.header(&id);
            let is_within_limits = self.planned < MOST_PLANNED && visited.len() < limit;
            let comparison = if is_within_limits {
                self.compare_with_predecessors(&id, header.as_ref())
            } else {
                Comparison { differences: vec![self.difference_from_start(&point)], has_gap: true, next: Vec::new() }
            };
            self.note_authors(header.unwrap_or_default(), &comparison);
            pending.extend(comparison.next);
        }
    }

    /// Compares a commit with its parents or, if none of them can be read, with an earlier point.
    fn compare_with_predecessors(&self, id: &str, header: Option<&CommitHeader>) -> Comparison {
        let point = Point::Commit(id.to_owned());
        let mut comparison = Comparison { has_gap: true, ..Comparison::default() };
        if let Some(header) = header {
            for parent in &header.parents {
                self.compare_with(parent, &point, &mut comparison);
            }
            comparison.has_gap = comparison.differences.len() < header.parents.len();
        }
        if comparison.has_gap && comparison.differences.is_empty() {
            // The commits in the gap matter only if the subject differs across it.
            if let Some(previous_tip) = self.history.previous_tip(id) {
                self.compare_with(previous_tip, &point, &mut comparison);
            }
            if comparison.differences.is_empty() {
                comparison.differences.push(self.difference_from_start(&point));
            }
        }
        comparison
    }

    /// Adds how `point` differs from the commit `earlier`, and queues that commit for a visit. Adds nothing if either
    /// cannot be read.
    fn compare_with(&self, earlier: &str, point: &Point, comparison: &mut Comparison) {
        let earlier_point =
            if self.live_commit == Some(earlier) { self.start.clone() } else { Point::Commit(earlier.to_owned()) };
        let Some(difference) = self.comparer.difference(self.subject, &earlier_point, point) else { return };
        comparison.differences.push(difference);
        // A target that was never deployed has no history before it was added.
        let is_beginning = difference == Difference::Added && self.subject.start == Start::Nothing;
        if !is_beginning {
            comparison.next.push(earlier.to_owned());
        }
    }

    /// Tells how the subject at `point` differs from what is live. What cannot be read counts as a change.
    fn difference_from_start(&self, point: &Point) -> Difference {
        self.comparer.difference(self.subject, &self.start, point).unwrap_or(Difference::Change)
    }

    /// Adds a commit's authors to the findings, in the group for how much the commit has changed the subject. It also
    /// counts the commit towards [`MOST_PLANNED`].
    fn note_authors(&mut self, header: CommitHeader, comparison: &Comparison) {
        // A merge makes a change of its own only if it differs from every parent. A first commit adds all it has.
        let least = comparison.differences.iter().copied().min().unwrap_or(Difference::Added);
        let most = comparison.differences.iter().copied().max().unwrap_or(Difference::Added);
        if most != Difference::SameFiles {
            self.planned += 1;
        }
        let authors = Authors { names: header.authors.into_iter().collect(), are_some_hidden: comparison.has_gap };
        if least >= Difference::Change {
            self.findings.of_changes.add(authors);
        } else if least == Difference::LikelyFiles {
            self.findings.of_likely_changes.add(authors);
        } else if most >= Difference::LooseFiles {
            self.findings.of_lesser_changes.add(authors);
        }
    }
}
