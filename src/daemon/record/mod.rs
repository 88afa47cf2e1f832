//! The record: a copy in Git of all that the watched repository cannot tell. docs/record.md has its format.
//!
//! The writer notes what has changed in [`Unrecorded`], and `export` turns that into an [`Update`]. The [`Keeper`]
//! commits and pushes it on a thread of its own. At a start, `comparison` decides whether the state or the record is
//! the newer, and `import` rebuilds the state if that is the record. `writer/record` drives all of this.

pub mod branch;
mod comparison;
mod contents;
mod draft;
mod error;
mod export;
mod format;
mod history;
mod import;
mod inspection;
mod keeper;
mod layout;
mod link;
mod overview;
mod project;
mod release_folder;
mod seal;
mod snapshots;
mod unrecorded;

pub use comparison::{Decision, StateFacts, decide};
pub use contents::Contents;
pub use error::RecordError;
pub use export::{Update, export};
pub use format::Claim;
pub use history::is_recorded;
pub use import::{REBUILT, import};
pub use inspection::{Listing, check_readable, read_listing};
pub use keeper::{Keeper, Order, Report, spawn};
pub use link::{Link, Place};
pub use overview::TargetOverview;
pub use seal::Found;
pub use unrecorded::Unrecorded;
