//! The code keeps to docs/architecture.md.

use std::collections::BTreeSet;

use regex::Regex;

use crate::support::CHECKOUT;

/// Lists each module with whether it is pure, in the order of the page's table.
fn modules() -> Vec<(&'static str, bool)> {
    let page = include_str!("../../docs/architecture.md");
    let rows =
        page.lines().skip_while(|line| !line.starts_with("| Module")).skip(2).take_while(|line| line.starts_with('|'));
    rows.flat_map(|row| {
        row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2).map(move |name| (name, row.ends_with("| yes |")))
    })
    .collect()
}

/// Lists each file's module, path and code, without tests.
fn sources() -> Vec<(String, String, String)> {
    let files = ignore::Walk::new(format!("{CHECKOUT}/src")).map(|entry| entry.unwrap().into_path());
    let source = |path: std::path::PathBuf| {
        let name = path.to_str()?.rsplit_once("/src/")?.1.strip_suffix(".rs")?.to_owned();
        let (module, text) = (name.split('/').next()?.to_owned(), std::fs::read_to_string(&path).unwrap());
        let is_test = ["lib", "main", "fuzz", "simulation"].contains(&&*module)
            || name.contains("/tests")
            || name == "analysis/figures";
        (!is_test).then(|| (module, name, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()))
    };
    files.filter_map(source).collect()
}

#[test]
fn a_module_imports_only_those_above_it_and_a_pure_one_only_pure_ones() {
    let (modules, import, mut faults) = (modules(), Regex::new(r"\bcrate::(\w+|\{[^}]*\})").unwrap(), BTreeSet::new());
    let place = |name: &str| {
        modules.iter().position(|(known, _)| *known == name).unwrap_or_else(|| panic!("the table lacks `{name}`"))
    };
    for (module, path, code) in sources() {
        let names = import
            .captures_iter(&code)
            .flat_map(|found| Vec::from_iter(found[1].trim_matches(['{', '}']).split(", ").map(str::to_owned)));
        let is_wrong =
            |name: &String| place(name) > place(&module) || modules[place(&module)].1 && !modules[place(name)].1;
        faults.extend(names.filter(is_wrong).map(|name| format!("{path} imports {name}")));
    }
    assert_eq!(faults, BTreeSet::new());
}

#[test]
fn a_pure_module_touches_no_clock_disk_or_network_and_each_large_crate_has_one_user() {
    let effects = Regex::new(
        r"std::(\{[^}]*)?\b(fs|net|process|env)\b|\btokio::|\breqwest::blocking|(Time|Timestamp|Zoned)::now|thread::sleep",
    )
    .unwrap();
    let owners = [
        ("gix", "source"),
        ("rusqlite", "store"),
        ("kube", "cluster"),
        ("cel", "expr"),
        ("regorus", "policy"),
        ("granit_parser", "yaml"),
    ];
    let (modules, mut faults) = (modules(), Vec::new());
    let owners = owners.map(|(name, owner)| (Regex::new(&format!(r"[^:\w]{name}::")).unwrap(), owner));
    for (module, path, code) in sources() {
        // `time` is where the edges get the time from.
        let effect = effects.find(&code).filter(|_| modules.contains(&(&module, true)) && module != "time");
        let foreign = owners.iter().filter(|(_, owner)| *owner != module).filter_map(|(name, _)| name.find(&code));
        faults.extend(effect.into_iter().chain(foreign).map(|found| format!("{path} uses {}", found.as_str())));
    }
    assert_eq!(faults, [""; 0]);
}
