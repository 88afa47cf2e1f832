//! Finds the commands in belay's own source, so that none is missed for being hard to reach.

use std::collections::BTreeSet;

use super::{commands, fill_in};
use crate::support::*;

/// Words that speak of a command, and ask nobody to run it.
const MENTIONS: [&str; 5] = [
    "a whole file from `belay backup`",
    "check that `belay serve` is running",
    "give `belay serve` the flag",
    "which `belay serve` upgrades",
    "until `belay remove`",
];

/// These would not end, or would connect to something, so only their flags are checked.
const LONG_RUNNING: [&str; 3] = ["belay serve", "belay demo", "belay delegate "];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Hint {
    command: String,
    file: String,
}

/// Lists each command that a message names.
fn commands_in_source() -> BTreeSet<Hint> {
    let line_continuation = regex::Regex::new(r"\\\n *").unwrap();
    let mut found = BTreeSet::new();
    for entry in ignore::Walk::new(format!("{CHECKOUT}/src")) {
        let path = entry.unwrap().into_path();
        let name = path.strip_prefix(CHECKOUT).unwrap().to_str().unwrap();
        if !name.ends_with(".rs") || name.contains("/tests") || name.starts_with("src/daemon/simulation") {
            continue;
        }
        let text = std::fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let joined = line_continuation.replace_all(code, "");
        for line in joined.lines().filter(|line| !line.trim_start().starts_with("//")) {
            let mut line = line.to_owned();
            for mention in MENTIONS {
                line = line.replace(mention, "");
            }
            for command in commands(&line) {
                found.insert(Hint { command: command.to_owned(), file: name.to_owned() });
            }
        }
    }
    found
}

#[test]
fn no_message_names_a_command_that_lacks_an_argument_or_has_an_unknown_one() {
    let found = commands_in_source();
    assert!(found.len() > 60, "the search has missed some: {found:?}");

    // No daemon is running, so a command that is well formed ends with 0 or 1.
    let sandbox = Sandbox::new();
    sandbox.write("#- file\nvalue");
    let field = regex::Regex::new(r"\{[^}]*\}").unwrap();
    let mut refused = Vec::new();
    for Hint { command, file } in found {
        let with_role = command.replace("--role {}", "--role viewer");
        let mut line = fill_in(&field.replace_all(&with_role, "1"));
        // One field may stand for several arguments. The other tests see what it is filled with.
        if field.is_match(&command) || LONG_RUNNING.iter().any(|start| command.starts_with(start)) {
            line += " --help";
        }
        let output = sandbox.paste(&line);
        let is_bare = ["belay serve", "belay delegate"].contains(&command.as_str());
        if is_bare || !matches!(output.code, Some(0 | 1)) {
            refused.push(format!("{file}: `{command}`: {}", output.stderr.lines().next().unwrap_or_default()));
        }
    }
    assert!(refused.is_empty(), "{}", refused.join("\n"));
}
