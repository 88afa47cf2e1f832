//! Decides what should run: compares what a revision asks for with what has been carried out.
//!
//! Pushes are level-triggered. Nothing here looks at what a commit changed, only at how things
//! stand, so skipped commits, rewritten history and downtime lose nothing.

mod explain;
mod propose;
mod push;
mod request;
mod standing;

pub use push::{adopt, has_fired, reconcile, record};
pub use request::{Refusal, Request, Requested, manual, retry};
pub use standing::{Assessment, Standing};
