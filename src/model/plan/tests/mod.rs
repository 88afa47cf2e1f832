mod built_in;
mod diagnostics;
mod fingerprints;
mod graphs;
mod health_checks;
mod language;
mod observe;
mod reuse;
mod slips;

use super::Revision;
use crate::base::snapshot::memory::Memory;
use crate::base::snapshot::{Commit, RefName};

/// Reads each fixture as the commit after the one before, and returns the last.
fn read(fixtures: &[&str]) -> Revision {
    let mut objects = Memory::default();
    let main = RefName::Branch("main".to_owned());
    let next = |tip: Option<Revision>, fixture: &&str| {
        let tree = objects.add(fixture);
        let commit = Commit::without_history("c", tree.id());
        match tip {
            Some(tip) => tip.next(commit, tree, Some(&main), &objects).ok(),
            None => Revision::read(commit, tree, Some(&main), &objects).ok(),
        }
    };
    fixtures.iter().fold(None, next).unwrap()
}
