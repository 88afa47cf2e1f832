//! YAML as text: parsing with positions, the types that Kubernetes gives to scalars, and writing.

mod decode;
mod emit;
mod node;
mod parse;
mod scalar;

pub use decode::{Decoded, decode};
pub use emit::emit;
pub use node::{Node, Pair, Value};
pub use parse::{Parsed, parse, parse_large};
pub use scalar::typed;
