//! One file for each page, and for each of the larger parts of a page.
//!
//! A page's handler parses the request, and gives [`super::visitor::Visitor::page`] two functions: `gather` copies what
//! the visitor may see out of the daemon's state, and `render` turns that into HTML.

mod audit;
mod chart;
mod decisions;
mod dora;
mod graph;
mod grid;
mod input_field;
mod job;
mod overview;
mod problems;
mod releases;
mod run;
mod runs;
mod schedule;
mod start;
mod target;
mod target_card;
mod tile;
mod verification;

pub use audit::audit;
pub use dora::dora;
pub use overview::overview;
pub use problems::problems;
pub use run::run;
pub use runs::runs;
pub use schedule::schedule;
pub use start::start;
pub use target::target;

type PageResult = Result<maud::Markup, super::layout::ErrorPage>;
