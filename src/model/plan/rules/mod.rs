//! What a revision says about deployments from outside their specs. None of it counts towards a fingerprint.

pub mod gate_rules;
pub mod health_checks;
pub mod notification_routes;
pub mod observe_scripts;
pub mod other_refs;
pub mod policies;
