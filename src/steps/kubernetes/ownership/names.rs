//! Matches objects in a cluster with those that were rendered without one.

use crate::model::manifest::{Key, variants};

/// Without a cluster, an object's namespace may not be known, nor whether it has one. An empty one matches any.
pub fn is_same_object(a: &Key, b: &Key) -> bool {
    let may_share_namespace = a.namespace == b.namespace || a.namespace.is_empty() || b.namespace.is_empty();
    a.group == b.group && a.kind == b.kind && a.name == b.name && may_share_namespace
}

/// Tells whether `key` is what is rendered, or its colour, its canary or its stage Service.
pub fn is_named_after(key: &Key, rendered: &Key) -> bool {
    variants::is_named_after(&key.kind, &key.name, &rendered.name)
        && is_same_object(key, &Key { name: key.name.clone(), ..rendered.clone() })
}
