//! Takes in new commits, from the watched repository and from the other repositories that its files name.

mod mounts;
mod old_refs;
mod other_repositories;
mod renames;
mod second_names;
mod source;
pub(super) mod tips;
mod watched;

pub(super) use self::mounts::{mounts_of, with_mounts};
pub(crate) use self::other_repositories::OtherRepositories;
pub(crate) use self::source::Source;
pub(super) use self::watched::WatchedRepository;
