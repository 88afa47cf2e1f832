//! Pins what a kustomization takes from elsewhere without naming one version: a chart under `helmCharts` with a range
//! or no version, and a remote base at a branch.

use serde_json::Value;

use super::fetch::{ChartAddress, Fetcher};
use super::kustomize::{is_outage, outage};
use crate::base::yaml::{self, Node};
use crate::system::progress::{Fallible, Fault};

/// The keys of a kustomization that list bases.
const BASE_LISTS: [&str; 3] = ["resources", "bases", "components"];

/// Returns the kustomization with one version of each chart and base, or `None` if it has that already.
///
/// One that cannot be read is left for Kustomize to complain of.
pub(super) fn pin(text: &str, fetcher: &Fetcher, may_use_charts: bool) -> Fallible<Option<String>> {
    let documents = yaml::parse(&"kustomization.yaml".into(), text);
    if documents.iter().any(|document| !document.problems.is_empty()) {
        return Ok(None);
    }
    let Some(root) = documents.iter().find_map(|document| document.root.as_ref()) else { return Ok(None) };
    let written = to_json(root);
    let mut pinned = written.clone();
    if may_use_charts {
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

fn pin_chart(chart: &mut Value, fetcher: &Fetcher) -> Fallible<()> {
    let (Some(repository), Some(name)) = (chart["repo"].as_str(), chart["name"].as_str()) else { return Ok(()) };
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

fn pin_base(base: &mut Value, fetcher: &Fetcher) -> Fallible<()> {
    let Some(remote) = base.as_str().and_then(RemoteBase::parse) else { return Ok(()) };
    match fetcher.pinned_commit(&remote.repository, remote.revision.as_deref()) {
        Ok(Some(commit)) => *base = remote.at_commit(&commit).into(),
        Ok(None) => {}
        Err(Fault::Other(said)) if is_outage(&said) => return Err(outage(&said)),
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

/// A folder of another Git repository, in any of the forms that Kustomize takes.
#[derive(Debug)]
struct RemoteBase {
    /// As it is written, up to the `?`.
    location: String,
    /// The parameters other than the revision, such as `timeout=90`.
    options: Vec<String>,
    /// The address that Git is given.
    repository: String,
    revision: Option<String>,
}

impl RemoteBase {
    /// Returns `None` for a path, and for the address of a single file.
    fn parse(written: &str) -> Option<Self> {
        let (location, query) = written.split_once('?').unwrap_or((written, ""));
        if [".yaml", ".yml", ".json"].iter().any(|extension| location.ends_with(extension)) {
            return None;
        }
        let (host, path) = split_host(location.trim_start_matches("git::"))?;
        let repository = format!("{host}{}", repository_path(path, host.starts_with("file://"))?);
        let mut options = Vec::new();
        let mut revision = None;
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match form_urlencoded::parse(parameter.as_bytes()).next() {
                Some((name, value)) if name == "ref" || name == "version" => revision = Some(value.into_owned()),
                _ => options.push(parameter.to_owned()),
            }
        }
        Some(Self { location: location.to_owned(), options, repository, revision })
    }

    fn at_commit(&self, commit: &str) -> String {
        let mut parameters = vec![format!("ref={commit}")];
        parameters.extend(self.options.iter().cloned());
        format!("{}?{}", self.location, parameters.join("&"))
    }
}

/// Splits an address after the separator that follows its host.
fn split_host(address: &str) -> Option<(String, &str)> {
    if let Some(path) = address.strip_prefix("file://") {
        return Some(("file://".to_owned(), path));
    }
    if let Some(path) = address.strip_prefix("github.com/").or(address.strip_prefix("github.com:")) {
        return Some(("https://github.com/".to_owned(), path));
    }
    if let Some((scheme, rest)) = address.split_once("://") {
        let (host, path) = rest.split_once('/')?;
        return ["https", "http", "ssh"].contains(&scheme).then(|| (format!("{scheme}://{host}/"), path));
    }
    let (login, path) = address.split_once(':')?;
    (login.contains('@') && !login.contains('/')).then(|| (format!("{login}:"), path))
}

/// Cuts the folder off a path such as `team/app.git/overlays/eu`.
fn repository_path(path: &str, is_local: bool) -> Option<&str> {
    // Azure DevOps has the repository's name after this marker.
    if let Some((project, rest)) = path.split_once("_git/") {
        let name = rest.split('/').next()?;
        return Some(&path[..project.len() + "_git/".len() + name.len()]);
    }
    if let Some((repository, _)) = path.split_once("//") {
        return Some(repository);
    }
    if let Some(start) = path.find(".git") {
        return Some(&path[..start + ".git".len()]);
    }
    if is_local {
        return Some(path);
    }
    let (owner, rest) = path.split_once('/')?;
    let name = rest.split('/').next()?;
    Some(&path[..owner.len() + 1 + name.len()])
}

#[cfg(test)]
mod tests {
    use super::RemoteBase;

    #[test]
    fn a_remote_base_is_split_as_kustomize_splits_it() {
        let cases = [
            ("https://git.test/team/app/eu?ref=main", "https://git.test/team/app main"),
            ("https://git.test/group/team/app//eu?version=next", "https://git.test/group/team/app next"),
            ("git::https://git.test/group/team/app.git/eu", "https://git.test/group/team/app.git HEAD"),
            ("github.com/team/app/eu?ref=fix%2Fone", "https://github.com/team/app fix/one"),
            ("git@git.test:team/app.git//eu?ref=main", "git@git.test:team/app.git main"),
            ("ssh://git@git.test:2222/team/app/eu", "ssh://git@git.test:2222/team/app HEAD"),
            ("https://git.test/org/project/_git/app/eu", "https://git.test/org/project/_git/app HEAD"),
            ("file:///srv/app//eu?ref=main", "file:///srv/app main"),
            ("https://git.test/team/app/raw/main/all.yaml", "none"),
            ("../base", "none"),
        ];
        for (written, expected) in cases {
            let described = match RemoteBase::parse(written) {
                Some(base) => format!("{} {}", base.repository, base.revision.as_deref().unwrap_or("HEAD")),
                None => "none".to_owned(),
            };
            assert_eq!(described, expected, "{written}");
        }
    }

    #[test]
    fn a_pinned_base_keeps_its_folder_and_options() {
        let base = RemoteBase::parse("https://git.test/team/app//eu?timeout=90&ref=main").unwrap();
        assert_eq!(base.at_commit("abc"), "https://git.test/team/app//eu?ref=abc&timeout=90");
    }
}
