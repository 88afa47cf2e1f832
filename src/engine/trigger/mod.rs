//! Decides what should run: compares what a revision asks for with what has been carried out.
//!
//! Pushes are level-triggered. Nothing here looks at what a commit changed, only at how things
//! stand, so skipped commits, rewritten history and downtime lose nothing.

#[path = "promotion/candidate.rs"]
mod candidate;
#[path = "promotion/offer.rs"]
mod choice;
#[path = "assessment/explain.rs"]
mod explain;
mod fire;
#[path = "assessment/next_move.rs"]
mod hints;
mod inputs;
#[path = "promotion/outdated.rs"]
mod outdated;
#[path = "promotion/mod.rs"]
mod promotion;
#[path = "assessment/proposal.rs"]
mod propose;
mod push;
mod renames;
#[path = "retry.rs"]
mod request;
mod schedule;
#[path = "assessment/upstream_outputs.rs"]
mod stale_outputs;
#[path = "assessment/mod.rs"]
mod target_status;
#[path = "promotion/timeline.rs"]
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
