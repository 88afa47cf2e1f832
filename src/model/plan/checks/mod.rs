//! Finds the mistakes that show only once a pipeline is planned against its targets.

mod expressions;
pub mod input_sets;
pub mod jobs;
mod lint;
mod secrets;
pub mod triggers;

use super::Plan;

/// Tells whether [`Plan::inputs`] is complete. It lacks the inputs that only a broken service uses, and those that
/// come with the targets that an input chooses.
fn knows_all_inputs(plan: &Plan) -> bool {
    plan.pipeline.written.shaping.is_empty() && plan.jobs.iter().all(|job| job.content.is_ok())
}
