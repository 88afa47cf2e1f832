//! Plain text as the pages show it.

use std::time::Duration;

use crate::base::time::format_duration;
use crate::model::statement::Statement;

/// Gives a message a capital and a full stop. Messages are written to follow `error:`, but on a page they stand alone.
///
/// The text must not start with a target's name. For one that may, use [`statement_sentence`] or [`with_full_stop`].
pub fn sentence(text: &str) -> String {
    let first_word = text.split(' ').next().unwrap_or_default();
    let is_plain_word = !first_word.is_empty() && first_word.bytes().all(|byte| byte.is_ascii_lowercase());
    // belay's own name has no capital.
    if !is_plain_word || first_word == "belay" {
        return with_full_stop(text);
    }
    let (first_letter, rest) = text.split_at(1);
    with_full_stop(&format!("{}{rest}", first_letter.to_uppercase()))
}

/// Makes a [`sentence`] of a statement. A name at its start keeps its case.
pub fn statement_sentence(statement: &Statement) -> String {
    if statement.starts_with_name() { with_full_stop(statement) } else { sentence(statement) }
}

pub fn with_full_stop(text: &str) -> String {
    if text.is_empty() || text.ends_with(['.', '?']) { text.to_owned() } else { format!("{text}.") }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::catalog::TargetId;

    #[test]
    fn only_a_name_keeps_its_case() {
        let target =
            TargetId { service: "api".into(), environment: "staging".into(), infrastructure: "default".into() };
        let paused = Statement::about(&target, "is paused");
        assert_eq!(statement_sentence(&paused), "api in staging is paused.");
        assert_eq!(statement_sentence(&Statement::list(vec![paused])), "api in staging is paused.");
        assert_eq!(statement_sentence(&"nothing in Git matches".into()), "Nothing in Git matches.");
        assert_eq!(sentence("log in again"), "Log in again.");
        assert_eq!(sentence("belay is starting"), "belay is starting.");
    }
}
