//! Expands a pipeline into a graph, with one node for each stage and target.

pub mod barriers;
pub mod edges;
pub mod layout;
pub mod selection;
