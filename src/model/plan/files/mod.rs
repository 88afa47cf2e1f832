//! Finds the files that a job reads, and that count towards its fingerprint.
//!
//! A file is *named* if an entity lists it, and *watched* if it matches `on.push.paths`. A *loose* file is one that
//! no entity names. It counts only because a script might read it.

pub mod job_files;
pub mod loose_digests;
pub mod manifests;
pub mod missing_content;
pub mod paths;
pub mod scripts;
