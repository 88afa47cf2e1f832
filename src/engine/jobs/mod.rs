//! Takes one job through its stages, to its outcome.

pub(super) mod ending;
pub(super) mod job;
pub(super) mod stage_run;
pub(super) mod stages;
pub(super) mod version_pins;
