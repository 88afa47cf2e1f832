//! Lets a test overlook one kind of read, to show that its fixture depends on that kind.

use std::cell::Cell;

use super::reader::Read;
use crate::base::snapshot::Lookup;

/// The kinds that can make a difference by themselves to a job with a target.
pub const READS: [&str; 8] =
    ["files", "kind", "entity", "all of a kind", "common overrides", "a service's overrides", "loose files", "shared"];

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
        Read::EveryFile => "every file",
        Read::Shared(_) => "shared",
    };
    OVERLOOKED.get() == name
}
