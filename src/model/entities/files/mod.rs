//! Finds the entities in a file, and tells what it can of those that are broken.

pub(super) mod clues;
pub(super) mod file;
pub(super) mod kind;
pub(super) mod recognise;
pub(super) mod sections;
pub(super) mod settings;
pub(super) mod sketch;
pub(super) mod slips;
