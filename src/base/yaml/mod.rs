//! YAML as text: parsing with positions, the types that Kubernetes gives to scalars, and writing.

mod emit;
mod parse;
mod scalar;

pub use emit::emit;
pub use parse::{Node, Pair, Parsed, Value, decode, parse, parse_large};
pub use scalar::typed;
