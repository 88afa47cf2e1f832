//! Decides what should run: compares what a revision asks for with what has been deployed.
//!
//! Pushes are level-triggered. Nothing here looks at what a commit changed, only at how things
//! stand, so skipped commits, rewritten history and downtime lose nothing.
//!
//! `push`, `fire` and `retry` are the three ways to a run. Each makes an [`Assessment`] of a plan, and turns the jobs
//! that are owed into a proposal for the engine. Targets that get another environment's release go through `promotion`.
//!
//! A job is *owed* when it should run. A *firing* is one occasion on which a person, a schedule, a webhook or a new
//! artifact starts a pipeline.

mod assessment;
mod commands;
mod context;
mod fire;
mod inputs;
mod promotion;
mod push;
mod refusal;
mod renames;
mod request;
mod retry;
mod schedule;
mod secret_inputs;

pub use assessment::{Assessment, TargetStatus};
pub use commands::{adopt_command, required_inputs, run_command};
pub(super) use context::default_origin;
pub use context::{Context, History};
pub use fire::fire;
pub use inputs::{accept_inputs, plan_for_inputs};
pub use promotion::{Leniency, Promoter, PromotionAgenda, oldest_needed, outdated_promotions};
pub use push::{assume_deployed, has_fired, promotions_owed, reconcile, record};
pub use refusal::Refusal;
pub use renames::{Planned, Renames, find_renames};
pub use request::{Request, Requested, find_plan};
pub use retry::retry;
pub use schedule::{Cursors, DueSchedules, due};
pub use secret_inputs::{KnownSecrets, SuppliedSecrets};
