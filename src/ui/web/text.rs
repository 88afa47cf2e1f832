//! Plain text as the pages show it.

use std::time::Duration;

use crate::base::time::format_duration;

/// Gives a message a capital and a full stop. Messages are written to follow `error:`, but on a page they stand alone.
pub fn sentence(text: &str) -> String {
    let full_stop = if text.is_empty() || text.ends_with(['.', '?']) { "" } else { "." };
    if starts_with_ordinary_word(text) {
        let (first_letter, rest) = text.split_at(1);
        format!("{}{rest}{full_stop}", first_letter.to_uppercase())
    } else {
        format!("{text}{full_stop}")
    }
}

/// Names keep their case: belay's own, and a target's, such as `api in staging`.
fn starts_with_ordinary_word(text: &str) -> bool {
    let mut words = text.split(' ');
    let first = words.next().unwrap_or_default();
    let is_lowercase_word = !first.is_empty() && first.bytes().all(|byte| byte.is_ascii_lowercase());
    let is_target = words.next() == Some("in") && !text.starts_with("log in");
    is_lowercase_word && first != "belay" && !is_target
}

/// Writes a duration in whole seconds, with at most two units.
pub fn short_duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => "<1s".to_owned(),
        seconds => format_duration(Duration::from_secs(seconds), 2),
    }
}

/// Replaces a text of more than `longest` characters with its first `kept` characters and an ellipsis.
pub fn truncate(text: &str, longest: usize, kept: usize) -> String {
    let is_too_long = text.chars().nth(longest).is_some();
    if is_too_long { text.chars().take(kept).chain(['…']).collect() } else { text.to_owned() }
}

pub fn join(parts: impl IntoIterator<Item = impl Into<String>>, separator: &str) -> String {
    let parts: Vec<String> = parts.into_iter().map(Into::into).collect();
    parts.join(separator)
}
