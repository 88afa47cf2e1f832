//! What a deployment must pass before it changes anything: policies, approvals and freezes.
//!
//! `clearance` takes a job through those of its environment. Here "gate" means such a check. Elsewhere in the engine it
//! also means a stage without a target.

pub(super) mod approval_requests;
pub(super) mod approvals;
pub(super) mod clearance;
pub(super) mod confirmation;
pub(super) mod custom_approvals;
pub(super) mod policies;
