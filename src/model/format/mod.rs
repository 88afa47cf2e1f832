//! The JSON in which the model is stored in the database, sent to delegates and hashed into fingerprints.
//!
//! Each type here mirrors a working type and spells out its keys, and `stored_as!` serializes the working type through
//! it. So a working type can be renamed freely: its mirror stops compiling until it follows, and the JSON stays. A kind
//! of step keeps its own mirrors in a `format.rs` in its folder.
//!
//! # Rules
//!
//! - **A key, or a variant's word, never changes.** Stored runs and releases would no longer open, and every target
//!   whose fingerprint has the key would be deployed again.
//! - **A new key needs `#[serde(default)]`,** because what is already stored lacks it. The default must be a value that
//!   fingerprints leave out, or else an upgrade redeploys everything.
//! - **Fields keep their order,** because some JSON is hashed as text.
//!
//! # What fingerprints leave out
//!
//! - `null`, `false`, and empty lists and maps. Two exceptions count: a step's `after: []`, and an input's default.
//! - The keys `@`, `@within`, `@concurrency`, `@renamed_from` and `@untyped`. They are stored, but say nothing about
//!   what is deployed. Use `@` for a new key of that sort.
//! - An `id` or `name` that only says a position, such as `step-2`.
//! - Approvals, policies, barriers and queues, where the spec has a service.
//!
//! # Types without a mirror
//!
//! A type that is stored as a bare string, such as `Name` or `Template`, has no keys. A type that the API shows too,
//! such as `Approvers` or `Location`, derives `Serialize` itself, since its names are public anyway. The rules hold for
//! both. Whole entities, such as `Pipeline`, derive it only to be compared with each other in memory.

mod action;
mod datum;
mod entity;
mod environment;
mod failure;
mod graph;
mod health;
mod http;
mod loops;
mod notification;
mod observe;
mod pipeline;
mod routes;
mod script;
mod service;
mod spec;
mod step;
#[cfg(test)]
mod tests;
mod trigger;
