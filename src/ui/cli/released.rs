//! Every command, flag, variable, route and JSON field that has been released is still there.

use std::collections::BTreeSet;

use clap::CommandFactory;
use serde_json::Value;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/interface.txt");

fn add_command(command: &clap::Command, path: &str, lines: &mut BTreeSet<String>) {
    lines.insert(path.to_owned());
    let positions = Vec::from_iter(command.get_positionals().map(clap::Arg::get_id));
    for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
        let position = || format!("#{}", positions.iter().take_while(|id| **id != argument.get_id()).count() + 1);
        let name = argument.get_long().map_or_else(position, |long| format!("--{long}"));
        let takes_value = argument.get_action().takes_values();
        let choices = argument
            .get_possible_values()
            .into_iter()
            .filter(|_| takes_value)
            .map(|value| format!("={}", value.get_name()));
        let variable = argument.get_env().map(|name| format!("${}", name.display()));
        let facts = variable.into_iter().chain(argument.get_short().map(|letter| format!("-{letter}"))).chain(choices);
        lines.insert(format!("{path} {name}{}", if takes_value { " VALUE" } else { "" }));
        lines.extend(facts.map(|fact| format!("{path} {name} {fact}")));
        lines.extend((!argument.is_required_set()).then(|| format!("{path} {name} optional")));
    }
    let inner = command.get_subcommands().filter(|inner| !inner.is_hide_set());
    inner.for_each(|inner| add_command(inner, &format!("{path} {}", inner.get_name()), lines));
}

/// A type's name is no promise, so each field is named by the way to it.
fn add_schema<'a>(
    schema: &'a Value,
    path: &str,
    within: &mut Vec<&'a str>,
    document: &'a Value,
    lines: &mut BTreeSet<String>,
) {
    if let Some(name) = schema["$ref"].as_str().filter(|name| !within.contains(name)) {
        within.push(name);
        add_schema(document.pointer(&name[1..]).unwrap(), path, within, document, lines);
        within.pop();
    }
    let all = |key: &str| {
        schema[key]
            .as_array()
            .map_or_else(|| std::slice::from_ref(&schema[key]), Vec::as_slice)
            .iter()
            .filter(|value| !value.is_null())
    };
    lines.extend(all("type").filter(|kind| *kind != "null").map(|kind| format!("{path}: {}", kind.as_str().unwrap())));
    lines.extend(all("enum").chain(all("const")).map(|value| format!("{path} = {value}")));
    let fields =
        schema["properties"].as_object().into_iter().flatten().map(|(name, inner)| (format!("{path}.{name}"), inner));
    let items = all("items").chain(all("additionalProperties")).map(|inner| (format!("{path}[]"), inner));
    let forms = all("oneOf").chain(all("anyOf")).chain(all("allOf")).map(|inner| (path.to_owned(), inner));
    fields.chain(items).chain(forms).for_each(|(path, inner)| add_schema(inner, &path, within, document, lines));
}

fn interface() -> BTreeSet<String> {
    let (mut lines, document) = (BTreeSet::new(), crate::ui::api::openapi());
    add_command(&super::Arguments::command(), "belay", &mut lines);
    let routes = ["paths", "webhooks"].into_iter().flat_map(|part| document[part].as_object().unwrap());
    for (path, method, operation) in routes.flat_map(|(path, methods)| {
        methods.as_object().unwrap().iter().map(move |(method, operation)| (path, method, operation))
    }) {
        let route = format!("{} {path}", method.to_uppercase());
        let parameters =
            operation["parameters"].as_array().into_iter().flatten().filter(|parameter| parameter["in"] == "query");
        lines.extend(parameters.map(|parameter| format!("{route} ?{}", parameter["name"].as_str().unwrap())));
        let answers = operation["responses"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(status, _)| *status != "default" || path.ends_with("/status"));
        for (name, part) in
            answers.map(|(status, answer)| (status.as_str(), answer)).chain([("body", &operation["requestBody"])])
        {
            add_schema(
                &part["content"]["application/json"]["schema"],
                &format!("{route} {name}"),
                &mut Vec::new(),
                &document,
                &mut lines,
            );
        }
        lines.insert(route);
    }
    lines
}

#[test]
fn nothing_that_was_released_has_gone_and_what_is_new_is_recorded() {
    let (now, released) =
        (interface(), BTreeSet::from_iter(std::fs::read_to_string(FILE).unwrap().lines().map(str::to_owned)));
    assert_eq!(Vec::from_iter(released.difference(&now)), [""; 0], "these were released, and must keep working");
    if std::env::var_os("UPDATE_EXPECT").is_some() {
        return std::fs::write(FILE, String::from_iter(now.iter().map(|line| format!("{line}\n")))).unwrap();
    }
    assert_eq!(
        Vec::from_iter(now.difference(&released)),
        [""; 0],
        "once these are as they should stay, UPDATE_EXPECT=1 records them"
    );
}
