//! The `verify` step: samples its health sources for a window of time, and has them judged.
//!
//! Each round is saved, so after a restart the window goes on from where it was. `verifier` runs the rounds, a
//! `sampler` takes one of the `sources` through them, and `model::analysis` reaches the verdict.

mod baseline;
mod context;
mod format;
mod kind;
mod resolve;
mod runner;
mod sampler;
mod series;
mod sources;
mod storage;
mod verifier;
