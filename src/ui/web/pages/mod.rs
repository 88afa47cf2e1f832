//! One file for each page, and for each of the larger parts of a run's.

mod chart;
mod decisions;
mod dora;
mod graph;
mod grid;
mod job;
mod overview;
mod records;
mod run;
mod runs;
mod start;
mod target;
mod verification;

pub use dora::dora;
pub use overview::overview;
pub use records::{audit, problems, schedule};
pub use run::run;
pub use runs::runs;
pub use start::start;
pub use target::target;

type Page = Result<maud::Markup, super::layout::Refusal>;
