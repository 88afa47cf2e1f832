//! A YAML tree that remembers where each value was written.

use crate::base::diagnostic::Location;

#[derive(Clone, Debug)]
pub struct Node {
    pub at: Location,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// The text as it was written, so `1.10` and `0123456` are never numbers by accident.
    Scalar {
        text: String,
        /// False for quoted and block scalars, which are text whatever they look like.
        plain: bool,
        /// Whether a tag, such as `!!int`, says that the scalar is a number or a boolean.
        has_type: bool,
    },
    List(Vec<Node>),
    Map(Vec<Pair>),
}

/// An entry of a map.
#[derive(Clone, Debug)]
pub struct Pair {
    pub key: String,
    /// Where the key was written.
    pub at: Location,
    pub value: Node,
}

impl Node {
    /// Returns the entries of a map. Any other node has none.
    pub fn pairs(&self) -> &[Pair] {
        match &self.value {
            Value::Map(pairs) => pairs,
            _ => &[],
        }
    }
}
