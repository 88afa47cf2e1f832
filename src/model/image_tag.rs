//! What the tag of an image says about it.

/// Tags that are pushed again by convention.
const MOVING_TAGS: [&str; 12] =
    ["", "latest", "stable", "main", "master", "edge", "nightly", "dev", "develop", "canary", "next", "snapshot"];

/// Tells whether a tag, in lower case, is likely to name another image later.
pub fn is_moving_tag(tag: &str) -> bool {
    MOVING_TAGS.contains(&tag) || tag.ends_with("-snapshot") || tag.ends_with("-latest")
}
