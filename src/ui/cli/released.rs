//! Checks that every command, flag, variable, route and JSON field that has been released is still there.

use std::collections::BTreeSet;

use clap::CommandFactory;
use serde_json::Value;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/interface.txt");

#[test]
fn nothing_that_was_released_has_gone_and_what_is_new_is_recorded() {
    let current = interface();
    let released: BTreeSet<String> = std::fs::read_to_string(FILE).unwrap().lines().map(str::to_owned).collect();

    let gone: Vec<_> = released.difference(&current).collect();
    assert_eq!(gone, [""; 0], "these were released, and must keep working");

    if std::env::var_os("UPDATE_EXPECT").is_some() {
        let text: String = current.iter().map(|line| format!("{line}\n")).collect();
        std::fs::write(FILE, text).unwrap();
        return;
    }
    let added: Vec<_> = current.difference(&released).collect();
    assert_eq!(added, [""; 0], "once these are as they should stay, UPDATE_EXPECT=1 records them");
}

/// Lists the command line and the HTTP API, one promise to a line.
fn interface() -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    add_command(&super::Arguments::command(), "belay", &mut lines);

    let document = crate::ui::api::openapi();
    let mut api = ApiWalker { document: &document, open_references: Vec::new(), lines };
    for section in ["paths", "webhooks"] {
        for (path, methods) in document[section].as_object().unwrap() {
            for (method, operation) in methods.as_object().unwrap() {
                api.add_route(method, path, operation);
            }
        }
    }
    api.lines
}

fn add_command(command: &clap::Command, path: &str, lines: &mut BTreeSet<String>) {
    lines.insert(path.to_owned());
    for argument in command.get_arguments() {
        if !argument.is_hide_set() {
            add_argument(argument, &format!("{path} {}", argument_name(command, argument)), lines);
        }
    }
    for subcommand in command.get_subcommands() {
        if !subcommand.is_hide_set() {
            add_command(subcommand, &format!("{path} {}", subcommand.get_name()), lines);
        }
    }
}

/// Names a flag as `--long`, and a positional argument by its position, as `#1`.
fn argument_name(command: &clap::Command, argument: &clap::Arg) -> String {
    if let Some(long) = argument.get_long() {
        return format!("--{long}");
    }
    let earlier = command.get_positionals().take_while(|other| other.get_id() != argument.get_id()).count();
    format!("#{}", earlier + 1)
}

fn add_argument(argument: &clap::Arg, path: &str, lines: &mut BTreeSet<String>) {
    if argument.get_action().takes_values() {
        lines.insert(format!("{path} VALUE"));
        for value in argument.get_possible_values() {
            lines.insert(format!("{path} ={}", value.get_name()));
        }
    } else {
        lines.insert(path.to_owned());
    }
    if let Some(variable) = argument.get_env() {
        lines.insert(format!("{path} ${}", variable.display()));
    }
    if let Some(letter) = argument.get_short() {
        lines.insert(format!("{path} -{letter}"));
    }
    if !argument.is_required_set() {
        lines.insert(format!("{path} optional"));
    }
}

/// Collects the promises of an OpenAPI document.
struct ApiWalker<'a> {
    document: &'a Value,
    /// The `$ref`s that are being expanded, so that a recursive schema is expanded only once.
    open_references: Vec<&'a str>,
    lines: BTreeSet<String>,
}

impl<'a> ApiWalker<'a> {
    fn add_route(&mut self, method: &str, path: &str, operation: &'a Value) {
        let route = format!("{} {path}", method.to_uppercase());
        for parameter in one_or_many(&operation["parameters"]) {
            if parameter["in"] == "query" {
                self.lines.insert(format!("{route} ?{}", parameter["name"].as_str().unwrap()));
            }
        }
        if let Some(responses) = operation["responses"].as_object() {
            for (status, response) in responses {
                // The default response is the error body. All routes share it, so one route records it.
                if status != "default" || path.ends_with("/status") {
                    self.add_body(response, &format!("{route} {status}"));
                }
            }
        }
        self.add_body(&operation["requestBody"], &format!("{route} body"));
        self.lines.insert(route);
    }

    fn add_body(&mut self, body: &'a Value, path: &str) {
        self.add_schema(&body["content"]["application/json"]["schema"], path);
    }

    /// A type's name is no promise, so each field is named by the path that leads to it.
    fn add_schema(&mut self, schema: &'a Value, path: &str) {
        if let Some(reference) = schema["$ref"].as_str()
            && !self.open_references.contains(&reference)
        {
            self.open_references.push(reference);
            self.add_schema(self.document.pointer(&reference[1..]).unwrap(), path);
            self.open_references.pop();
        }
        for kind in one_or_many(&schema["type"]) {
            if kind != "null" {
                self.lines.insert(format!("{path}: {}", kind.as_str().unwrap()));
            }
        }
        for keyword in ["enum", "const"] {
            for value in one_or_many(&schema[keyword]) {
                self.lines.insert(format!("{path} = {value}"));
            }
        }
        if let Some(properties) = schema["properties"].as_object() {
            for (name, property) in properties {
                self.add_schema(property, &format!("{path}.{name}"));
            }
        }
        for keyword in ["items", "additionalProperties"] {
            for item in one_or_many(&schema[keyword]) {
                self.add_schema(item, &format!("{path}[]"));
            }
        }
        for keyword in ["oneOf", "anyOf", "allOf"] {
            for alternative in one_or_many(&schema[keyword]) {
                self.add_schema(alternative, path);
            }
        }
    }
}

/// Returns the items of an array, or else the value itself. Nulls are left out.
fn one_or_many(value: &Value) -> impl Iterator<Item = &Value> {
    let values = match value {
        Value::Array(items) => items.as_slice(),
        single => std::slice::from_ref(single),
    };
    values.iter().filter(|value| !value.is_null())
}
