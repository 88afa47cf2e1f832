//! Reads Rego as plain text: whose policy a file is, and whether a typo keeps a rule from running.

use crate::base::diagnostic::{Code, Diagnostic, Hint, Location, is_typo_for};

/// Tells belay's policies from Rego that is meant for something else.
///
/// A file with a typo in its package line, such as `package beley`, counts as belay's, so that the typo is reported.
pub fn is_ours(source: &str) -> bool {
    let Some(package) = find_package(source) else { return false };
    package.root.starts_with(['b', 'B']) && is_typo_for(package.root, "belay")
}

struct PackageDeclaration<'a> {
    line: usize,
    /// The first part of the name: `belay` in `package belay.prod`.
    root: &'a str,
}

fn find_package(source: &str) -> Option<PackageDeclaration<'_>> {
    for (index, line) in source.lines().enumerate() {
        let is_separator = |c: char| c.is_whitespace() || ".:\"".contains(c);
        let mut words = without_comment(line).split(is_separator).filter(|word| !word.is_empty());
        if words.next().is_some_and(|keyword| is_typo_for(keyword, "package"))
            && let Some(root) = words.find(|word| *word != "data")
        {
            return Some(PackageDeclaration { line: index + 1, root });
        }
    }
    None
}

/// Finds a typo that is valid Rego, and would keep a rule from ever being evaluated.
pub(super) fn find_typo(path: &str, source: &str, all_files: &[(String, &str)]) -> Option<Diagnostic> {
    let error = |line: usize, message: String, meant: &str| {
        let at = Location { line, ..Location::start_of(path) };
        Diagnostic::error(Code::Policy, &at, message).hint(Hint::did_you_mean(meant))
    };
    if let Some(package) = find_package(source)
        && package.root != "belay"
    {
        return Some(error(package.line, format!("belay does not read the package `{}`", package.root), "belay"));
    }
    for (index, line) in source.lines().enumerate() {
        let rule = line.split(is_word_boundary).next().unwrap_or_default();
        if rule != "deny" && is_typo_for(rule, "deny") && !is_used(rule, all_files) {
            return Some(error(index + 1, format!("nothing reads the rule `{rule}`"), "deny"));
        }
    }
    None
}

/// Tells whether any line other than a rule's own definitions names the rule. If so, the rule is a helper.
fn is_used(rule: &str, all_files: &[(String, &str)]) -> bool {
    let mut lines = all_files.iter().flat_map(|(_, source)| source.lines());
    lines.any(|line| !line.starts_with(rule) && has_word(line, rule))
}

/// Looks for a word outside comments and strings.
pub(super) fn has_word(source: &str, wanted: &str) -> bool {
    source.lines().any(|line| {
        let outside_strings = without_comment(line).split('"').step_by(2);
        outside_strings.flat_map(|code| code.split(is_word_boundary)).any(|word| word == wanted)
    })
}

fn without_comment(line: &str) -> &str {
    line.split_once('#').map_or(line, |(code, _)| code)
}

fn is_word_boundary(c: char) -> bool {
    !c.is_alphanumeric() && c != '_'
}
