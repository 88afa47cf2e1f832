//! Finds the files that a job reads, and that count towards its fingerprint.

pub mod job_files;
pub mod loose_digests;
pub mod manifests;
pub mod missing_content;
pub mod scripts;
