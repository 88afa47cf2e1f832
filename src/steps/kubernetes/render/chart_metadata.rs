//! Reads what a chart says of itself: its name, its version and its dependencies.

use std::fs;
use std::path::Path;

use super::fetch::ChartAddress;
use crate::base::yaml::{self, Node};
use crate::system::progress::Fallible;
use crate::system::tools::Tools;

/// The name and the version in a chart's `Chart.yaml`.
pub struct ChartVersion {
    pub name: String,
    pub version: String,
}

impl ChartVersion {
    /// Asks helm, so that `chart` may be a folder or a package.
    pub(super) fn of(chart: &Path, tools: &Tools) -> Fallible<Self> {
        let shown = tools.run(tools.command("helm").args(["show", "chart"]).arg(chart))?;
        let Some(root) = first_document(&shown) else {
            return Ok(Self { name: String::new(), version: String::new() });
        };
        let field = |key| text_under(&root, key).unwrap_or_default().to_owned();
        Ok(Self { name: field("name"), version: field("version") })
    }
}

/// Lists a chart's dependencies. A file that cannot be read gives none, as Helm then says what is wrong.
pub(super) fn dependencies(chart: &Path) -> Vec<ChartAddress> {
    let mut all = Vec::new();
    for file in ["Chart.yaml", "requirements.yaml"] {
        let Ok(bytes) = fs::read(chart.join(file)) else { continue };
        let Some(root) = decode_first_document(&bytes) else { continue };
        for item in items_under(&root, "dependencies") {
            let field = |key| text_under(item, key).filter(|text| !text.is_empty()).map(str::to_owned);
            all.push(ChartAddress {
                url: field("repository"),
                name: field("name").unwrap_or_default(),
                version: field("version"),
                ..ChartAddress::default()
            });
        }
    }
    all
}

/// Tells whether a chart has the dependency `name` under `charts/`, as a folder or as a package.
pub(super) fn has_subchart(chart: &Path, name: &str) -> bool {
    let Ok(entries) = fs::read_dir(chart.join("charts")) else { return false };
    entries.flatten().any(|entry| match fs::read(entry.path().join("Chart.yaml")) {
        // Helm knows a subchart by the name inside it, whatever its folder is called.
        Ok(bytes) => decode_first_document(&bytes).is_some_and(|root| text_under(&root, "name") == Some(name)),
        Err(_) => is_package_of(&entry.file_name().to_string_lossy(), name),
    })
}

/// A package is taken to be named as Helm names it, such as `redis-1.2.0.tgz`.
fn is_package_of(file_name: &str, chart_name: &str) -> bool {
    let Some(rest) = file_name.strip_prefix(chart_name) else { return false };
    let version = rest.strip_prefix("-v").or(rest.strip_prefix('-')).unwrap_or_default();
    rest == ".tgz" || version.starts_with(|c: char| c.is_ascii_digit())
}

fn decode_first_document(bytes: &[u8]) -> Option<Node> {
    let text = yaml::decode(bytes).text;
    first_document(&text)
}

fn first_document(text: &str) -> Option<Node> {
    yaml::parse(&"Chart.yaml".into(), text).into_iter().find_map(|document| document.root)
}

fn value_under<'a>(map: &'a Node, key: &str) -> Option<&'a yaml::Value> {
    let pair = map.pairs().iter().find(|pair| pair.key == key)?;
    Some(&pair.value.value)
}

/// Returns a scalar as it is written: the version `1.10` must not become the number 1.1.
fn text_under<'a>(map: &'a Node, key: &str) -> Option<&'a str> {
    match value_under(map, key)? {
        yaml::Value::Scalar { text, .. } => Some(text),
        _ => None,
    }
}

fn items_under<'a>(map: &'a Node, key: &str) -> &'a [Node] {
    match value_under(map, key) {
        Some(yaml::Value::List(items)) => items,
        _ => &[],
    }
}
