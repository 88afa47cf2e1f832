//! Decides what should run: compares what a revision asks for with what has been carried out.
//!
//! Pushes are level-triggered. Nothing here looks at what a commit changed, only at how things
//! stand, so skipped commits, rewritten history and downtime lose nothing.

mod candidate;
mod choice;
mod explain;
mod fire;
mod hints;
mod inputs;
mod outdated;
mod promotion;
mod propose;
mod push;
mod renames;
mod request;
mod schedule;
mod stale_outputs;
mod target_status;
mod timeline;

pub use candidate::oldest_needed;
pub use fire::{Context, Request, fire};
pub use hints::{required_inputs, run_command};
pub use inputs::{accept_inputs, shape};
pub use outdated::outdated_promotions;
pub use promotion::{History, Leniency, Promoter};
pub use push::{adopt, has_fired, promotions_owed, reconcile, record};
pub use renames::{Planned, Renames, find_renames};
pub use request::{Refusal, Requested, find_plan, retry};
pub use schedule::{Cursors, due};
pub use target_status::{Assessment, TargetStatus};
