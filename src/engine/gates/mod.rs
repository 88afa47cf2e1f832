//! What a deployment must pass before it changes anything: policies, approvals and freezes.

pub(super) mod approval_requests;
pub(super) mod approvals;
pub(super) mod clearance;
pub(super) mod confirmation;
pub(super) mod custom_approvals;
pub(super) mod policies;
