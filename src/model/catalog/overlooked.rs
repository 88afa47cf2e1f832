//! Lets a test overlook one kind of read, to show that its fixture depends on that kind.

use std::cell::Cell;

use super::reader::Read;
use crate::base::snapshot::Lookup;

/// The kinds of read that a job with a target makes.
pub const READS: [&str; 10] = [
    "files",
    "file",
    "kind",
    "entity",
    "all of a kind",
    "common overrides",
    "a service's overrides",
    "repositories",
    "loose files",
    "shared",
];

/// Only gates make this read, and they are planned at every commit.
pub const EVERY_FILE: &str = "every file";

thread_local!(static OVERLOOKED: Cell<&'static str> = const { Cell::new("") });

pub fn without<T>(read: &'static str, work: impl FnOnce() -> T) -> T {
    OVERLOOKED.set(read);
    let result = work();
    OVERLOOKED.set("");
    result
}

pub(super) fn includes(read: &Read) -> bool {
    let name = match read {
        Read::Path(Lookup::Files { .. }) => "files",
        Read::Path(Lookup::File(_)) => "file",
        Read::Path(Lookup::Kind(_)) => "kind",
        Read::Entity(..) => "entity",
        Read::AllOf(_) => "all of a kind",
        Read::CommonOverrides => "common overrides",
        Read::OverridesFor(_) => "a service's overrides",
        Read::Repositories => "repositories",
        Read::LooseFiles => "loose files",
        Read::EveryFile => EVERY_FILE,
        Read::Shared(_) => "shared",
    };
    OVERLOOKED.get() == name
}
