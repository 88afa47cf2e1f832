//! Tells a log's error lines from its other lines.

use std::sync::LazyLock;

use regex::Regex;

/// Captures a line's level, written as a field, as a word in capitals, or as klog's first letter.
static LEVEL: LazyLock<Regex> = LazyLock::new(|| {
    let field = r#"(?i:\b(?:level|severity|lvl)"?\s*[=:]\s*"?(\w+))"#;
    let word = r"\b(TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|FATAL|CRITICAL|SEVERE)\b";
    let klog = r"^([IWEF])\d{4} ";
    regex(&format!("{field}|{word}|{klog}"))
});
static ERROR_WORD: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"(?i)(error|exception)\b|\b(fatal|panic|panicked|traceback|critical|severe|emerg|crit)\b"#)
});
static SERVER_ERROR: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(?i)HTTP/[\d.]+"? 5\d\d\b|\bstatus(_?code)?"?\s*[=:]\s*"?5\d\d\b"#));

/// How the levels error, fatal, critical, severe, panic and alert start, and the numbered levels 50 and 60.
const ERROR_LEVEL_INITIALS: [char; 8] = ['e', 'f', 'c', 's', 'p', 'a', '5', '6'];

/// A line that states its level is taken at its word, unless it records an HTTP status of 500 or more.
pub fn is_error(line: &str) -> bool {
    if SERVER_ERROR.is_match(line) {
        return true;
    }
    match stated_level(line) {
        Some(level) => level.to_lowercase().starts_with(ERROR_LEVEL_INITIALS),
        None => ERROR_WORD.is_match(line),
    }
}

fn stated_level(line: &str) -> Option<&str> {
    let level = LEVEL.captures(line)?.iter().skip(1).flatten().next()?;
    Some(level.as_str())
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant, and is tested")
}
