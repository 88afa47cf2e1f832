//! Releases that no run made, and targets on which belay does not know what runs.
//!
//! A new or restored state may be wrong about its targets. `doubt` says which those are, and the daemon looks at each
//! with a `candidate`. `conclusion` takes in what it has found. Until then, `defaults` keeps triggers from guessing a
//! version, and afterwards `evidence` says how far an adopted release may be relied on. `chosen_targets` puts off
//! the look at a target that no plan lists until a run names it. `claimed_inputs` corrects an edited summary.

pub(super) mod candidate;
pub(super) mod chosen_targets;
pub(super) mod claimed_inputs;
pub(super) mod conclusion;
pub(super) mod defaults;
pub(super) mod doubt;
pub(super) mod evidence;
