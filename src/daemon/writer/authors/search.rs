//! Walks from a run's commit back to a target's live release, and collects who changed the target on the way.

use std::collections::{BTreeSet, HashSet, VecDeque};

use super::compare::{Comparer, Difference, Subject};
use super::history::{History, MOST_COMMITS, Point, Start};

/// The writer waits while commits are planned. History beyond this many counts as hidden.
const MOST_PLANNED: usize = 300;

#[derive(Default)]
pub(super) struct Authors {
    /// Names and e-mail addresses.
    pub names: BTreeSet<String>,
    /// Whether part of the history could not be read, so that there may be more authors.
    pub are_some_hidden: bool,
}

impl Authors {
    fn add(&mut self, others: Self) {
        self.names.extend(others.names);
        self.are_some_hidden |= others.are_some_hidden;
    }

    fn is_empty(&self) -> bool {
        self.names.is_empty() && !self.are_some_hidden
    }
}

/// Who has had a hand in something since it was last deployed.
#[derive(Default)]
pub(super) struct Findings {
    of_changes: Authors,
    /// Who edited files that its scripts are likely to use. They are ruled out, but clear nobody else.
    of_likely_changes: Authors,
    /// Who only edited loose files, or merged others' changes.
    of_lesser_changes: Authors,
}

impl Findings {
    pub fn add(&mut self, others: Self) {
        self.of_changes.add(others.of_changes);
        self.of_likely_changes.add(others.of_likely_changes);
        self.of_lesser_changes.add(others.of_lesser_changes);
    }

    /// Lesser changes count only if they are all that there is to approve.
    pub fn authors(self) -> Authors {
        let mut authors = if self.of_changes.is_empty() { self.of_lesser_changes } else { self.of_changes };
        authors.add(self.of_likely_changes);
        authors
    }
}

/// Finds who has changed a subject in one repository since the subject was last deployed.
pub(super) fn find(history: &History, comparer: &Comparer, subject: &Subject) -> Findings {
    let start = Point::Start(subject.start.clone());
    let overall = comparer.difference(subject, &start, &Point::Run(history.run.catalog.tree.id()));
    if history.mount.is_some() && is_unchanged(overall) {
        return Findings::default();
    }
    let Some(newest) = history.commit_of_run() else {
        return Findings { of_changes: Authors { are_some_hidden: true, ..Authors::default() }, ..Findings::default() };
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
        // No commit made the change: a merge has dropped what was live, or the branch was reset.
        findings.of_changes = std::mem::take(&mut findings.of_lesser_changes);
        findings.of_changes.names.extend(history.header(&newest).unwrap_or_default().authors);
    }
    findings
}

fn is_unchanged(difference: Option<Difference>) -> bool {
    difference.is_some_and(|difference| difference <= Difference::Unrelated)
}

struct Search<'a> {
    history: &'a History<'a>,
    comparer: &'a Comparer<'a>,
    subject: &'a Subject,
    start: Point,
    live_commit: Option<&'a str>,
    /// How many commits have had to be planned.
    planned: usize,
    findings: Findings,
}

impl Search<'_> {
    fn walk(&mut self, newest: &str) {
        let mut visited: HashSet<String> = self.live_commit.iter().flat_map(|id| self.history.ancestry(id)).collect();
        let limit = visited.len() + MOST_COMMITS;
        // After a force-push the live commit may be gone. Then the walk ends where the target is as it is live.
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
            let may_go_on = self.planned < MOST_PLANNED && visited.len() < limit;
            pending.extend(self.visit(&id, may_go_on));
        }
    }

    /// Notes a commit's authors if it changed the subject, and returns the commits to look at next.
    fn visit(&mut self, id: &str, may_go_on: bool) -> Vec<String> {
        let header = self.history.header(id);
        let point = Point::Commit(id.to_owned());
        let mut differences = Vec::new();
        let mut next = Vec::new();
        let mut compare_with = |earlier: &str| {
            let earlier_point =
                if self.live_commit == Some(earlier) { self.start.clone() } else { Point::Commit(earlier.to_owned()) };
            let difference = self.comparer.difference(self.subject, &earlier_point, &point)?;
            // A target that was never deployed has no history before it was added.
            if difference != Difference::Added || self.subject.start != Start::Nothing {
                next.push(earlier.to_owned());
            }
            Some(difference)
        };

        let mut has_gap = true;
        if let Some(header) = &header
            && may_go_on
        {
            differences.extend(header.parents.iter().filter_map(|parent| compare_with(parent)));
            has_gap = differences.len() < header.parents.len();
        }
        if has_gap && differences.is_empty() {
            // The commits in the gap matter only if the subject differs across it.
            let previous = if may_go_on { self.history.previous_tip(id) } else { None };
            let across = previous.and_then(compare_with);
            let across = across.or_else(|| self.comparer.difference(self.subject, &self.start, &point));
            differences.push(across.unwrap_or(Difference::Change));
        }

        // A merge makes a change of its own only if it differs from every parent. A first commit adds all it has.
        let least = differences.iter().copied().min().unwrap_or(Difference::Added);
        let most = differences.iter().copied().max().unwrap_or(Difference::Added);
        self.planned += usize::from(most != Difference::SameFiles);
        let authors =
            Authors { names: header.unwrap_or_default().authors.into_iter().collect(), are_some_hidden: has_gap };
        if least >= Difference::Change {
            self.findings.of_changes.add(authors);
        } else if least == Difference::LikelyFiles {
            self.findings.of_likely_changes.add(authors);
        } else if most >= Difference::LooseFiles {
            self.findings.of_lesser_changes.add(authors);
        }
        next
    }
}
