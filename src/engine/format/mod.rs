//! How the engine's types are stored.

mod tuples;
