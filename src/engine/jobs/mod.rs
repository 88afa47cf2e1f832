//! Takes one job through its stages, to its outcome.

pub(super) mod context;
pub(super) mod deadlines;
pub(super) mod ending;
pub(super) mod failure;
pub(super) mod final_stages;
mod format;
pub(super) mod job;
pub(super) mod lookup;
pub(super) mod marking;
pub(super) mod phase;
pub(super) mod progress;
pub(super) mod stage_run;
pub(super) mod stages;
pub(super) mod version_pins;
pub(super) mod wait;
