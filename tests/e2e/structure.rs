//! The code keeps to docs/architecture.md.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use crate::support::CHECKOUT;

const NO_FAULTS: [&str; 0] = [];

/// A row of the page's table of folders.
struct Folder {
    name: &'static str,
    is_pure: bool,
}

/// Lists the folders of src/ in the order of the page's table.
fn folders() -> Vec<Folder> {
    let page = include_str!("../../docs/architecture.md");
    let table = page.lines().skip_while(|line| !line.starts_with("| Folder")).take_while(|line| line.starts_with('|'));
    let mut folders = Vec::new();
    for row in table.skip(2) {
        let name = row.split('`').nth(1).unwrap().trim_end_matches('/');
        folders.push(Folder { name, is_pure: row.ends_with("| yes |") });
    }
    folders
}

/// A file of the product, without its tests.
struct Source {
    /// Below src/, such as `engine/mod.rs`.
    path: String,
    code: String,
}

impl Source {
    fn folder(&self) -> &str {
        self.path.split('/').next().unwrap()
    }
}

fn sources() -> Vec<Source> {
    let root = format!("{CHECKOUT}/src/");
    let mut sources = Vec::new();
    for entry in ignore::Walk::new(&root) {
        let file = entry.unwrap().into_path();
        let path = file.to_str().unwrap().strip_prefix(&root).unwrap_or_default().to_owned();
        if path.ends_with(".rs") && path.contains('/') && !is_only_for_tests(&path) {
            let text = std::fs::read_to_string(&file).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
            sources.push(Source { path, code });
        }
    }
    assert!(sources.len() > 100);
    sources
}

fn is_only_for_tests(path: &str) -> bool {
    let others = ["base/fuzz.rs", "daemon/simulation/", "model/analysis/figures.rs"];
    path.contains("/tests") || others.iter().any(|other| path.starts_with(other))
}

#[test]
fn src_has_only_the_folders_of_the_table() {
    let mut expected: BTreeSet<String> = folders().iter().map(|folder| folder.name.to_owned()).collect();
    expected.extend(["lib.rs".to_owned(), "main.rs".to_owned()]);
    let entries = std::fs::read_dir(format!("{CHECKOUT}/src")).unwrap();
    let found: BTreeSet<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(found, expected);
    assert!(found.len() <= 10);
}

#[test]
fn a_folder_imports_only_from_those_above_it() {
    let folders = folders();
    let position = |name: &str| folders.iter().position(|folder| folder.name == name);
    // A braced list straight after `crate::` would hide its folders, so it counts as an unknown one.
    let import = Regex::new(r"\bcrate::(\w+|\{)").unwrap();
    let mut faults = Vec::new();
    for source in sources() {
        for found in import.captures_iter(&source.code) {
            let imported = position(&found[1]);
            if imported.is_none() || imported > position(source.folder()) {
                faults.push(format!("{} imports {}", source.path, &found[0]));
            }
        }
    }
    assert_eq!(faults, NO_FAULTS);
}

#[test]
fn a_pure_folder_touches_no_clock_disk_or_network() {
    let effect = Regex::new(
        r"std::(\{[^}]*)?\b(fs|net|process|env)\b|\btokio::|\breqwest::blocking|(Time|Timestamp|Zoned)::now|thread::sleep",
    )
    .unwrap();
    let folders = folders();
    assert!(folders.is_sorted_by_key(|folder| !folder.is_pure), "a pure folder could import an impure one");
    let mut faults = Vec::new();
    for source in sources() {
        let is_pure = folders.iter().any(|folder| folder.name == source.folder() && folder.is_pure);
        // This is where the impure folders get the time from.
        let is_the_clock = source.path.starts_with("base/time");
        if is_pure
            && !is_the_clock
            && let Some(found) = effect.find(&source.code)
        {
            faults.push(format!("{} uses {}", source.path, found.as_str()));
        }
    }
    assert_eq!(faults, NO_FAULTS);
}

#[test]
fn each_large_crate_has_one_user() {
    let users = [
        ("gix", "daemon/git/"),
        ("rusqlite", "daemon/store/"),
        ("kube", "system/cluster/"),
        ("cel", "base/expr/"),
        ("regorus", "base/policy/"),
        ("granit_parser", "base/yaml/"),
    ];
    let sources = sources();
    let mut faults = Vec::new();
    for (name, user) in users {
        let usage = Regex::new(&format!(r"[^:\w]{name}::")).unwrap();
        for source in &sources {
            if !source.path.starts_with(user) && usage.is_match(&source.code) {
                faults.push(format!("{} uses {name}", source.path));
            }
        }
    }
    assert_eq!(faults, NO_FAULTS);
}

#[test]
fn the_engine_knows_no_kind_of_deployment() {
    let word = Regex::new(r"(?i)helm|canar(y|ies)|kubernetes|k8s|blue.?green").unwrap();
    let mut faults = Vec::new();
    for source in sources().iter().filter(|source| source.folder() == "engine") {
        if let Some(found) = word.find(&source.code) {
            faults.push(format!("{} mentions {}", source.path, found.as_str()));
        }
    }
    assert_eq!(faults, NO_FAULTS);
}

#[test]
fn the_daemon_and_the_ui_reach_kubernetes_only_through_the_step_contract() {
    let import = Regex::new(r"steps::(\{[^}]*)?\bkubernetes\b").unwrap();
    let mut faults = Vec::new();
    for source in sources() {
        if ["daemon", "ui"].contains(&source.folder()) && import.is_match(&source.code) {
            faults.push(format!("{} names steps::kubernetes", source.path));
        }
    }
    assert_eq!(faults, NO_FAULTS);
}

#[test]
fn no_type_has_its_methods_in_more_than_four_files() {
    let block = Regex::new(r"(?m)^impl(?:<[^>]*>)? (\w+)(?:<[^>]*>)? \{").unwrap();
    let sources = sources();
    let mut files_of_types: BTreeMap<(&str, &str), BTreeSet<&str>> = BTreeMap::new();
    for source in &sources {
        for found in block.captures_iter(&source.code) {
            let name = found.get(1).unwrap().as_str();
            files_of_types.entry((source.folder(), name)).or_default().insert(&source.path);
        }
    }
    files_of_types.retain(|_, files| files.len() > 4);
    assert_eq!(files_of_types, BTreeMap::new());
}
