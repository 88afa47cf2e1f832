//! Small helpers for text that people read.

use serde::Serialize;

/// Returns the word that stands for a status in JSON, so that tables and JSON agree.
pub fn word(status: &impl Serialize) -> String {
    serde_json::to_value(status).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

/// Keeps a commit message or a name from moving the cursor or forging a line.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Writes `1 target` or `2 targets`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Joins an error with its causes. The useful part is often at the far end.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut parts: Vec<String> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    parts.dedup();
    parts.join(": ")
}

/// Sorts `v1.9` before `v1.10-rc1`, and that before `v1.10`.
pub fn version_order(name: &str) -> Vec<(usize, String)> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let runs = runs
        .map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, String::from_utf8_lossy(run).into_owned()));
    // The end of a name sorts between `-` and `.`.
    runs.chain([(0, "-\u{10ffff}".to_owned())]).collect()
}

/// Hides any password or token in a URL.
pub fn redact(location: &str) -> String {
    match location.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?))) {
        Some((scheme, (user, host))) if scheme.starts_with("http") || user.contains(':') => {
            format!("{scheme}://***@{host}")
        }
        _ => location.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn tags_sort_by_version() {
        let mut tags = ["v1.10.1", "v1.10", "v2", "v1.9", "v1.10-rc2", "v1.10-rc10"];
        tags.sort_by_key(|tag| super::version_order(tag));
        assert_eq!(tags, ["v1.9", "v1.10-rc2", "v1.10-rc10", "v1.10", "v1.10.1", "v2"]);
    }
}
