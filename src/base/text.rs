//! Small helpers for text that people read.

use serde::Serialize;

/// Returns the word that stands for a status in JSON, so that tables and JSON agree.
pub fn word(status: &impl Serialize) -> String {
    match serde_json::to_value(status) {
        Ok(serde_json::Value::String(word)) => word,
        _ => String::new(),
    }
}

/// Replaces control characters, so that a commit message or a name cannot move the cursor or forge a line.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Writes `1 target` or `2 targets`.
pub fn count(number: usize, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{plural}")
}

/// Joins an error with its causes. The innermost cause is often the useful part.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut parts: Vec<String> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    parts.dedup();
    parts.join(": ")
}

/// Returns a sort key that puts `v1.9` before `v1.10-rc1`, and that before `v1.10`.
pub fn version_order(name: &str) -> Vec<(usize, String)> {
    let mut key = Vec::new();
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        // A number with more digits is larger. Anything else is compared as text alone.
        let digits = if run[0].is_ascii_digit() { run.len() } else { 0 };
        key.push((digits, String::from_utf8_lossy(run).into_owned()));
    }
    // The end of a name sorts between `-` and `.`.
    key.push((0, "-\u{10ffff}".to_owned()));
    key
}

/// Hides any password or token in a URL.
///
/// Over http a lone user name may be a token, so it is hidden too. The `git` of `ssh://git@host` stays.
pub fn redact(location: &str) -> String {
    if let Some((scheme, rest)) = location.split_once("://")
        && let Some((login, host_and_path)) = rest.rsplit_once('@')
        && (scheme.starts_with("http") || login.contains(':'))
    {
        return format!("{scheme}://***@{host_and_path}");
    }
    location.to_owned()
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
