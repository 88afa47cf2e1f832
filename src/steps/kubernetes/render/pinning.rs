//! Pins what a kustomization takes from elsewhere without naming one version: a chart under `helmCharts` with a range
//! or no version, and a remote base at a branch.

use serde_json::Value;

use super::confinement::Confinement;
use super::fetch::{ChartAddress, Fetcher};
use super::kustomize::{is_outage, outage};
use super::remote_base::RemoteBase;
use crate::base::yaml::{self, Node};
use crate::system::progress::{Fallible, Fault};

/// The keys of a kustomization that list bases.
const BASE_LISTS: [&str; 3] = ["resources", "bases", "components"];

/// Returns the kustomization with one version of each chart and base, or `None` if it has that already.
///
/// A kustomization that cannot be read is left for Kustomize to complain of.
pub(super) fn pin(text: &str, fetcher: Fetcher, confinement: &Confinement) -> Fallible<Option<String>> {
    let documents = yaml::parse(&"kustomization.yaml".into(), text);
    if documents.iter().any(|document| !document.problems.is_empty()) {
        return Ok(None);
    }
    let Some(root) = documents.iter().find_map(|document| document.root.as_ref()) else { return Ok(None) };
    let written = to_json(root);
    let mut pinned = written.clone();
    // A confined kustomization may not use charts, so none is fetched for it.
    if !confinement.is_confined() {
        for chart in items_under(&mut pinned, "helmCharts") {
            pin_chart(chart, fetcher)?;
        }
    }
    for list in BASE_LISTS {
        for base in items_under(&mut pinned, list) {
            pin_base(base, fetcher)?;
        }
    }
    if pinned == written { Ok(None) } else { Ok(Some(format!("{pinned:#}"))) }
}

fn items_under<'a>(kustomization: &'a mut Value, key: &str) -> &'a mut [Value] {
    match kustomization.get_mut(key) {
        Some(Value::Array(items)) => items,
        _ => &mut [],
    }
}

fn pin_chart(chart: &mut Value, fetcher: Fetcher) -> Fallible<()> {
    let Some(repository) = chart["repo"].as_str() else { return Ok(()) };
    let Some(name) = chart["name"].as_str() else { return Ok(()) };
    let address = ChartAddress {
        url: Some(repository.to_owned()),
        name: name.to_owned(),
        version: chart["version"].as_str().map(str::to_owned),
        ..ChartAddress::default()
    };
    if let Some(version) = fetcher.pinned_version(&address)? {
        chart["version"] = version.into();
    }
    Ok(())
}

fn pin_base(base: &mut Value, fetcher: Fetcher) -> Fallible<()> {
    let Some(remote) = base.as_str().and_then(RemoteBase::parse) else { return Ok(()) };
    match fetcher.pinned_commit(&remote.repository, remote.revision.as_deref()) {
        Ok(Some(commit)) => *base = remote.at_commit(&commit).into(),
        Ok(None) => {}
        Err(Fault::Other(complaint)) if is_outage(&complaint) => return Err(outage(&complaint)),
        // The address may be that of a file after all. If it is wrong, Kustomize says so.
        Err(Fault::Other(_) | Fault::Lacking(_)) => {}
        Err(fault) => return Err(fault),
    }
    Ok(())
}

fn to_json(node: &Node) -> Value {
    match &node.value {
        yaml::Value::Null => Value::Null,
        yaml::Value::Scalar { text, plain, has_type } => match yaml::typed(text) {
            Some(typed) if *plain || *has_type => typed,
            _ => text.as_str().into(),
        },
        yaml::Value::List(items) => items.iter().map(to_json).collect(),
        yaml::Value::Map(pairs) => pairs.iter().map(|pair| (pair.key.clone(), to_json(&pair.value))).collect(),
    }
}
