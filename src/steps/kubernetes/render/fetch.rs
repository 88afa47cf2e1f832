//! Fetches charts and their dependencies, and notes which version a range or a branch has turned out to mean.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::helm::is_repository_outage;
use crate::base::yaml::{self, Node};
use crate::system::progress::{Fallible, Fault};
use crate::system::tools::Tools;

/// A chart in an HTTP repository or an OCI registry.
#[derive(Default)]
pub(super) struct ChartAddress {
    /// `None` if `name` is a whole address.
    pub url: Option<String>,
    pub name: String,
    /// It may be a range.
    pub version: Option<String>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub insecure: bool,
}

impl ChartAddress {
    /// Names what it asks for, such as `web ^1.2`, if that is not one version. The address is left out, as
    /// environments may have mirrors of their own.
    fn floating(&self) -> Option<String> {
        let version = self.version.as_deref().unwrap_or("*");
        let is_exact = semver::Version::parse(version.trim_start_matches('v')).is_ok();
        if is_exact || self.name.ends_with(".tgz") {
            return None;
        }
        Some(format!("{} {version}", self.name.rsplit('/').next().unwrap_or_default()))
    }
}

pub(super) struct Fetcher<'a> {
    pub tools: &'a Tools<'a>,
    /// The version that each range stands for. One that is not here yet is added.
    pub pinned: &'a RefCell<BTreeMap<String, String>>,
}

impl Fetcher<'_> {
    /// Returns the chart's package in `folder`, which holds nothing else. One that is there already is used.
    pub fn pull(&self, address: &ChartAddress, folder: &Path) -> Fallible<PathBuf> {
        let floating = address.floating();
        let pinned = floating.as_ref().and_then(|floating| self.pinned.borrow().get(floating).cloned());
        let pulled = || Some(fs::read_dir(folder).ok()?.next()?.ok()?.path());
        if pulled().is_none() {
            if let (Some(floating), Some(version)) = (&floating, &pinned) {
                self.tools.observer.say(&format!("the chart {floating} stays pinned to {version}"));
            }
            fs::create_dir_all(folder)?;
            self.download(address, pinned.as_ref().or(address.version.as_ref()), folder)?;
        }
        let package = pulled().ok_or("`helm pull` left no chart")?;
        if let (Some(floating), None) = (floating, pinned) {
            let version = describe(self.tools, &package)?.version;
            self.tools.observer.say(&format!("the chart {floating} is pinned to {version}"));
            self.pinned.borrow_mut().insert(floating, version);
        }
        Ok(package)
    }

    /// Returns the one version that a chart's range stands for, or `None` if it names one version itself.
    pub fn pinned_version(&self, address: &ChartAddress) -> Fallible<Option<String>> {
        let Some(floating) = address.floating() else { return Ok(None) };
        if !self.pinned.borrow().contains_key(&floating) {
            self.pull(address, tempfile::tempdir_in(&self.tools.scratch)?.path())?;
        }
        Ok(self.pinned.borrow().get(&floating).cloned())
    }

    /// Returns the commit that a branch of a Git repository stands for, or `None` if `revision` is a tag or a commit.
    /// Without a revision, it is the default branch.
    pub fn pinned_commit(&self, repository: &str, revision: Option<&str>) -> Fallible<Option<String>> {
        // A login in the address must not reach the log or the release.
        let without_login = repository.rsplit('@').next().unwrap_or(repository);
        let floating = format!("{without_login} {}", revision.unwrap_or("HEAD"));
        if let Some(commit) = self.pinned.borrow().get(&floating) {
            return Ok(Some(commit.clone()));
        }
        let branch = match revision {
            None | Some("HEAD") => "HEAD".to_owned(),
            Some(name) => format!("refs/heads/{}", name.trim_start_matches("refs/heads/")),
        };
        let mut git = self.tools.command("git");
        git.args(["ls-remote", "--", repository, &branch]).env("GIT_TERMINAL_PROMPT", "0");
        let listed = self.tools.run(&mut git)?;
        let Some(commit) = listed.lines().find_map(|line| line.strip_suffix(&format!("\t{branch}"))) else {
            return Ok(None);
        };
        self.tools.observer.say(&format!("the base {floating} is pinned to {commit}"));
        self.pinned.borrow_mut().insert(floating, commit.to_owned());
        Ok(Some(commit.to_owned()))
    }

    /// Passwords go in private files, never on a command line.
    fn download(&self, address: &ChartAddress, version: Option<&String>, folder: &Path) -> Fallible<()> {
        let ChartAddress { name, user, password, .. } = address;
        let (repositories, reference) = match &address.url {
            Some(url) if url.starts_with("http") => {
                let repository = json!({"name": "source", "url": url, "username": user, "password": password});
                (vec![repository], format!("source/{name}"))
            }
            Some(url) => {
                (Vec::new(), format!("oci://{}/{name}", url.trim_start_matches("oci://").trim_end_matches('/')))
            }
            None => (Vec::new(), name.clone()),
        };
        self.read_indexes(&repositories)?;
        let mut helm = self.helm_with(&repositories)?;
        helm.args(["pull", "--destination"]).arg(folder).args(version.map(|version| format!("--version={version}")));
        if let Some(host) = registry_of(&reference) {
            if address.insecure || is_loopback(host) {
                helm.arg("--plain-http");
            }
            if let (Some(user), Some(password)) = (user, password) {
                let login = json!({"auths": {host: {"auth": BASE64_STANDARD.encode(format!("{user}:{password}"))}}});
                helm.env("HELM_REGISTRY_CONFIG", self.tools.write_private("registry.json", &login.to_string())?);
            }
        }
        self.run(helm.args(["--", &reference]))
    }

    /// Fetches the dependencies that are not committed under `charts/`, after those of the charts that it names with
    /// `file://`. `root` stands for the repository.
    pub fn add_dependencies(&self, chart: &Path, root: &Path) -> Fallible<()> {
        self.add_dependencies_once(chart, &root.canonicalize()?, &mut BTreeSet::new())
    }

    fn add_dependencies_once(&self, chart: &Path, root: &Path, seen: &mut BTreeSet<PathBuf>) -> Fallible<()> {
        let mut missing = dependencies(chart);
        missing.retain(|dependency| !is_committed(chart, &dependency.name));
        if missing.is_empty() || !seen.insert(chart.canonicalize()?) {
            return Ok(());
        }
        let mut folders = Vec::new();
        let mut remote = Vec::new();
        for dependency in missing {
            match dependency.url.as_deref().and_then(|url| url.strip_prefix("file://")) {
                Some(path) => folders.push(local_chart(chart, path, root)?),
                None if dependency.url.as_ref().is_some_and(|url| url.contains("://")) => remote.push(dependency),
                None => {
                    let hint = "commit it under `charts/`, or give it a whole address as its `repository`";
                    return Err(format!("the dependency `{}` cannot be fetched; {hint}", dependency.name).into());
                }
            }
        }
        for folder in &folders {
            self.add_dependencies_once(folder, root, seen)?;
        }
        if ["Chart.lock", "requirements.lock"].iter().any(|lock| chart.join(lock).exists()) {
            return self.build_locked(chart);
        }
        let charts = chart.join("charts");
        fs::create_dir_all(&charts)?;
        for folder in folders {
            self.run(self.tools.command("helm").arg("package").arg(folder).arg("--destination").arg(&charts))?;
        }
        for dependency in remote {
            let download = tempfile::tempdir_in(&self.tools.scratch)?;
            let package = self.pull(&dependency, download.path())?;
            fs::rename(&package, charts.join(package.file_name().unwrap_or_default()))?;
        }
        Ok(())
    }

    fn build_locked(&self, chart: &Path) -> Fallible<()> {
        let urls = BTreeSet::from_iter(dependencies(chart).into_iter().filter_map(|dependency| dependency.url));
        let named = |(number, url)| json!({"name": format!("r{number}"), "url": url});
        let repositories = Vec::from_iter(urls.iter().filter(|url| url.starts_with("http")).enumerate().map(named));
        self.read_indexes(&repositories)?;
        let mut helm = self.helm_with(&repositories)?;
        helm.args(["dependency", "build", "--skip-refresh"]).arg(chart);
        let registries = Vec::from_iter(urls.iter().filter_map(|url| registry_of(url)));
        if !registries.is_empty() && registries.into_iter().all(is_loopback) {
            helm.arg("--plain-http");
        }
        self.run(&mut helm)
    }

    /// Returns a command that knows these repositories, and none of the user's own.
    fn helm_with(&self, repositories: &[Value]) -> Fallible<Command> {
        let list = self.tools.write_private("repositories.yaml", &json!({"repositories": repositories}).to_string())?;
        let mut helm = self.tools.command("helm");
        helm.env("HELM_REPOSITORY_CONFIG", list).env("HELM_REPOSITORY_CACHE", self.tools.scratch.join("cache"));
        Ok(helm)
    }

    /// Helm gives the reason why it cannot read an index only among its ordinary output, and Helm 3 even succeeds.
    fn read_indexes(&self, repositories: &[Value]) -> Fallible<()> {
        if repositories.is_empty() {
            return Ok(());
        }
        let ended = self.tools.run_to_end(self.helm_with(repositories)?.args(["repo", "update"]))?;
        let mut lines = ended.output.lines().skip_while(|line| !line.contains("Unable to get an update"));
        match lines.nth(1) {
            Some(reason) => Err(not_fetched(format!("helm failed: {}", reason.trim()))),
            None => ended.complaint.map_or(Ok(()), |complaint| Err(not_fetched(complaint))),
        }
    }

    fn run(&self, helm: &mut Command) -> Fallible<()> {
        self.tools.run_to_end(helm)?.complaint.map_or(Ok(()), |complaint| Err(not_fetched(complaint)))
    }
}

fn not_fetched(said: String) -> Fault {
    if is_repository_outage(&said) {
        return Fault::Unreachable(format!("cannot reach a chart's repository: {said}"));
    }
    Fault::Other(said)
}

fn registry_of(reference: &str) -> Option<&str> {
    reference.strip_prefix("oci://")?.split('/').next()
}

fn is_loopback(host: &str) -> bool {
    matches!(host.split(':').next(), Some("localhost" | "127.0.0.1"))
}

fn local_chart(chart: &Path, path: &str, root: &Path) -> Fallible<PathBuf> {
    match chart.join(path).canonicalize() {
        Ok(folder) if folder.starts_with(root) => Ok(folder),
        _ => Err(format!("the dependency `file://{path}` is not in the repository; check its path").into()),
    }
}

fn first_document(text: &str) -> Option<Node> {
    yaml::parse(&"Chart.yaml".into(), text).into_iter().find_map(|parsed| parsed.root)
}

fn under<'a>(map: &'a Node, key: &str) -> Option<&'a yaml::Value> {
    map.pairs().iter().find(|pair| pair.key == key).map(|pair| &pair.value.value)
}

/// Returns it as it is written, as `1.10` is no number here.
fn text_under<'a>(map: &'a Node, key: &str) -> Option<&'a str> {
    if let yaml::Value::Scalar { text, .. } = under(map, key)? { Some(text) } else { None }
}

fn items_under<'a>(map: &'a Node, key: &str) -> &'a [Node] {
    if let Some(yaml::Value::List(items)) = under(map, key) { items } else { &[] }
}

/// Lists none if they cannot be read, as Helm then says what is wrong.
fn dependencies(chart: &Path) -> Vec<ChartAddress> {
    let mut all = Vec::new();
    for file in ["Chart.yaml", "requirements.yaml"] {
        let Ok(bytes) = fs::read(chart.join(file)) else { continue };
        let Some(root) = first_document(&yaml::decode(&bytes).0) else { continue };
        for item in items_under(&root, "dependencies") {
            let field = |key| text_under(item, key).map(str::to_owned).filter(|text| !text.is_empty());
            let name = field("name").unwrap_or_default();
            all.push(ChartAddress { url: field("repository"), name, version: field("version"), ..Default::default() });
        }
    }
    all
}

/// Helm knows a chart under `charts/` by the name inside it. A package is taken to be named as Helm names one.
fn is_committed(chart: &Path, name: &str) -> bool {
    fs::read_dir(chart.join("charts")).into_iter().flatten().flatten().any(|entry| {
        if let Ok(described) = fs::read(entry.path().join("Chart.yaml")) {
            return first_document(&yaml::decode(&described).0)
                .is_some_and(|root| text_under(&root, "name") == Some(name));
        }
        let file = entry.file_name().to_string_lossy().into_owned();
        let Some(rest) = file.strip_prefix(name) else { return false };
        let version = rest.strip_prefix("-v").or(rest.strip_prefix('-')).unwrap_or_default();
        rest == ".tgz" || version.starts_with(|c: char| c.is_ascii_digit())
    })
}

/// What a chart says that it is.
pub struct ChartVersion {
    pub name: String,
    pub version: String,
}

pub(super) fn describe(tools: &Tools, chart: &Path) -> Fallible<ChartVersion> {
    let root = first_document(&tools.run(tools.command("helm").args(["show", "chart"]).arg(chart))?);
    let field = |key| root.as_ref().and_then(|root| text_under(root, key)).unwrap_or_default().to_owned();
    Ok(ChartVersion { name: field("name"), version: field("version") })
}
