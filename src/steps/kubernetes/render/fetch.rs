//! Fetches charts, remote bases and files, and pins what a range, a branch or a URL has turned out to mean.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::chart_metadata::{self, ChartVersion};
use super::helm::is_repository_outage;
use super::kept_files::{KeptFiles, digest_of};
use super::kustomize::is_outage;
use super::remote_base::RemoteBase;
use super::remote_file::RemoteFile;
use crate::system::progress::{Fallible, Fault};
use crate::system::tools::{Ended, Tools};

/// Git has these set in a hook, where they would turn it to the user's own repository.
const GIT_LOCATION_VARIABLES: [&str; 3] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"];

/// Git takes this depth for the whole history.
const WHOLE_HISTORY: &str = "--depth=2147483647";

const PIN_AGAIN: &str = "to pin what is there now, deploy to the service's first environment again";

/// What each range of a chart, branch of a base or URL of a file stands for, such as `1.4.2` for `web ^1.2`.
pub type PinnedVersions = RefCell<BTreeMap<String, String>>;

/// A chart in an HTTP repository or an OCI registry.
#[derive(Default)]
pub(super) struct ChartAddress {
    /// `None` if `name` is a whole address.
    pub url: Option<String>,
    pub name: String,
    /// One version, or a range.
    pub version: Option<String>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub insecure: bool,
}

impl ChartAddress {
    /// Names the range that the address asks for, such as `web ^1.2`. Returns `None` if it asks for one version.
    ///
    /// The URL is left out, as environments may have mirrors of their own.
    fn range(&self) -> Option<String> {
        let version = self.version.as_deref().unwrap_or("*");
        let is_exact = semver::Version::parse(version.trim_start_matches('v')).is_ok();
        if is_exact || self.name.ends_with(".tgz") {
            return None;
        }
        let short_name = self.name.rsplit('/').next().unwrap_or_default();
        Some(format!("{short_name} {version}"))
    }
}

/// Reaches other repositories and servers.
#[derive(Clone, Copy)]
pub(super) struct Fetcher<'a> {
    tools: &'a Tools<'a>,
    /// What is not here yet is added when it is first resolved.
    pinned: &'a PinnedVersions,
    /// `None` if there is no state folder.
    kept_files: Option<KeptFiles<'a>>,
}

impl<'a> Fetcher<'a> {
    pub fn new(tools: &'a Tools<'a>, pinned: &'a PinnedVersions, kept_files: Option<KeptFiles<'a>>) -> Self {
        Self { tools, pinned, kept_files }
    }

    /// Downloads a chart's package to `folder`, unless it is there already, and returns the package's path.
    /// The folder must hold nothing else.
    pub fn pull(&self, address: &ChartAddress, folder: &Path) -> Fallible<PathBuf> {
        let Some(range) = address.range() else {
            return self.pull_version(address, address.version.as_deref(), folder);
        };
        if let Some(version) = self.pin_of(&range) {
            if package_in(folder).is_none() {
                self.tools.observer.say(&format!("the chart {range} stays pinned to {version}"));
            }
            return self.pull_version(address, Some(&version), folder);
        }
        let package = self.pull_version(address, address.version.as_deref(), folder)?;
        let version = ChartVersion::of(&package, self.tools)?.version;
        self.tools.observer.say(&format!("the chart {range} is pinned to {version}"));
        self.pinned.borrow_mut().insert(range, version);
        Ok(package)
    }

    /// Downloads a chart's package to a folder that may hold other files.
    pub fn pull_into(&self, address: &ChartAddress, folder: &Path) -> Fallible<()> {
        let download = tempfile::tempdir_in(&self.tools.scratch)?;
        let package = self.pull(address, download.path())?;
        fs::rename(&package, folder.join(package.file_name().unwrap_or_default()))?;
        Ok(())
    }

    /// Returns the one version that a chart's range stands for, or `None` if the address names one version itself.
    pub fn pinned_version(&self, address: &ChartAddress) -> Fallible<Option<String>> {
        let Some(range) = address.range() else { return Ok(None) };
        if self.pin_of(&range).is_none() {
            let download = tempfile::tempdir_in(&self.tools.scratch)?;
            self.pull(address, download.path())?;
        }
        Ok(self.pin_of(&range))
    }

    /// Fetches a base's repository into a new folder, as Kustomize would but at its pinned commit. Returns the commit.
    pub fn check_out(&self, base: &RemoteBase, folder: &Path) -> Fallible<String> {
        let name = base.name();
        let pin = self.pin_of(&name);
        let revision = pin.as_deref().or(base.revision.as_deref()).unwrap_or("HEAD");
        fs::create_dir(folder)?;
        self.git_in(folder, &["init"])?;
        self.git_in(folder, &["remote", "add", "--", "origin", &base.repository])?;
        if let Some(commit) = &pin {
            self.fetch_pinned_commit(base, commit, folder)?;
            self.git_in(folder, &["checkout", "--detach", commit])?;
        } else {
            self.git_in(folder, &["fetch", "--depth=1", "--", "origin", revision])?;
            self.git_in(folder, &["checkout", "FETCH_HEAD"])?;
        }
        if base.has_submodules() && folder.join(".gitmodules").exists() {
            self.git_in(folder, &["submodule", "update", "--init", "--recursive"])?;
        }
        let commit = self.git_in(folder, &["rev-parse", "HEAD"])?.trim().to_owned();
        if commit != revision {
            self.tools.observer.say(&format!("the base {name} is pinned to {commit}"));
            self.pinned.borrow_mut().insert(name, commit.clone());
        }
        Ok(commit)
    }

    /// Asks the server of a checkout for a commit by its id, and tells whether it has given it.
    ///
    /// With version 0 of Git's protocol, a server gives only what a branch or a tag points at directly.
    pub fn fetch_by_id(&self, commit: &str, checkout: &Path) -> Fallible<bool> {
        match self.git_in(checkout, &["fetch", "--depth=1", "--", "origin", commit]) {
            Ok(_) => Ok(true),
            Err(Fault::Program(complaint)) if !is_outage(&complaint) => Ok(false),
            Err(fault) => Err(fault),
        }
    }

    /// If the server refuses the commit by its id, looks for it at the written revision, and then in that one's history.
    fn fetch_pinned_commit(&self, base: &RemoteBase, commit: &str, checkout: &Path) -> Fallible<()> {
        if self.fetch_by_id(commit, checkout)? {
            return Ok(());
        }
        let written = base.revision.as_deref().unwrap_or("HEAD");
        for depth in ["--depth=1", WHOLE_HISTORY] {
            self.git_in(checkout, &["fetch", depth, "--", "origin", written])?;
            let history = self.git_in(checkout, &["rev-list", "FETCH_HEAD", "--"])?;
            if history.lines().any(|fetched| fetched == commit) {
                return Ok(());
            }
        }
        let problem = format!("the base {} is pinned to {commit}, which its server no longer gives", base.name());
        Err(Fault::mistake(problem, PIN_AGAIN))
    }

    pub fn has_pinned_base(&self, base: &RemoteBase) -> bool {
        self.pin_of(&base.name()).is_some()
    }

    pub fn has_pinned_file(&self, file: RemoteFile) -> bool {
        self.pin_of(&file.name()).is_some()
    }

    /// Returns the content that a file is pinned to, or else what its server has now.
    pub fn file(&self, file: RemoteFile) -> Fallible<Vec<u8>> {
        let name = file.name();
        let Some(digest) = self.pin_of(&name) else { return file.download(self.tools.observer) };
        if let Some(content) = self.kept_files.and_then(|kept| kept.read(&digest)) {
            return Ok(content);
        }
        let content = file.download(self.tools.observer)?;
        if digest_of(&content) != digest {
            let problem = format!("{name} has changed since it was pinned, and no copy of it can be read here");
            return Err(Fault::mistake(problem, PIN_AGAIN));
        }
        Ok(content)
    }

    /// Pins a file to the content that [`Self::file`] has returned, and keeps that with the release.
    pub fn pin_file(&self, file: RemoteFile, content: &[u8]) -> Fallible<()> {
        if let Some(kept) = self.kept_files {
            kept.keep(content)?;
        }
        let name = file.name();
        let digest = digest_of(content);
        let verb = if self.has_pinned_file(file) { "stays" } else { "is" };
        self.tools.observer.say(&format!("the file {name} {verb} pinned to {digest}"));
        self.pinned.borrow_mut().insert(name, digest);
        Ok(())
    }

    /// Packages a local chart into `destination`.
    pub fn package(&self, chart: &Path, destination: &Path) -> Fallible<()> {
        self.run(self.tools.command("helm").arg("package").arg(chart).arg("--destination").arg(destination))
    }

    /// Fetches a chart's dependencies at the versions that its lock file names.
    pub fn build_locked_dependencies(&self, chart: &Path) -> Fallible<()> {
        let dependencies = chart_metadata::dependencies(chart);
        let urls: BTreeSet<String> = dependencies.into_iter().filter_map(|dependency| dependency.url).collect();
        let mut repositories = Vec::new();
        for (number, url) in urls.iter().filter(|url| url.starts_with("http")).enumerate() {
            repositories.push(json!({"name": format!("r{number}"), "url": url}));
        }
        self.update_indexes(&repositories)?;
        let mut helm = self.helm_with(&repositories)?;
        helm.args(["dependency", "build", "--skip-refresh"]).arg(chart);
        let registries: Vec<&str> = urls.iter().filter_map(|url| registry_of(url)).collect();
        if !registries.is_empty() && registries.into_iter().all(is_loopback) {
            helm.arg("--plain-http");
        }
        self.run(&mut helm)
    }

    fn pin_of(&self, name: &str) -> Option<String> {
        self.pinned.borrow().get(name).cloned()
    }

    fn git_in(&self, folder: &Path, arguments: &[&str]) -> Fallible<String> {
        let mut git = self.tools.command("git");
        for name in GIT_LOCATION_VARIABLES {
            git.env_remove(name);
        }
        self.tools.run(git.args(arguments).current_dir(folder).env("GIT_TERMINAL_PROMPT", "0"))
    }

    fn pull_version(&self, address: &ChartAddress, version: Option<&str>, folder: &Path) -> Fallible<PathBuf> {
        if package_in(folder).is_none() {
            fs::create_dir_all(folder)?;
            self.download(address, version, folder)?;
        }
        Ok(package_in(folder).ok_or("`helm pull` left no chart")?)
    }

    /// Passwords go in private files, never on a command line.
    fn download(&self, address: &ChartAddress, version: Option<&str>, folder: &Path) -> Fallible<()> {
        let ChartAddress { name, user, password, .. } = address;
        let mut repositories = Vec::new();
        let reference = match &address.url {
            Some(url) if url.starts_with("http") => {
                repositories.push(json!({"name": "source", "url": url, "username": user, "password": password}));
                format!("source/{name}")
            }
            Some(url) => format!("oci://{}/{name}", url.trim_start_matches("oci://").trim_end_matches('/')),
            None => name.clone(),
        };
        self.update_indexes(&repositories)?;
        let mut helm = self.helm_with(&repositories)?;
        helm.args(["pull", "--destination"]).arg(folder);
        if let Some(version) = version {
            helm.arg(format!("--version={version}"));
        }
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

    /// Returns a helm command that knows these repositories, and none of the user's own.
    fn helm_with(&self, repositories: &[Value]) -> Fallible<Command> {
        let list = self.tools.write_private("repositories.yaml", &json!({"repositories": repositories}).to_string())?;
        let mut helm = self.tools.command("helm");
        helm.env("HELM_REPOSITORY_CONFIG", list).env("HELM_REPOSITORY_CACHE", self.tools.scratch.join("cache"));
        Ok(helm)
    }

    fn update_indexes(&self, repositories: &[Value]) -> Fallible<()> {
        if repositories.is_empty() {
            return Ok(());
        }
        let ended = self.tools.run_to_end(self.helm_with(repositories)?.args(["repo", "update"]))?;
        // Helm gives the reason why it cannot read an index only in its ordinary output, and Helm 3 even succeeds.
        let mut from_failure = ended.output.lines().skip_while(|line| !line.contains("Unable to get an update"));
        if let Some(reason) = from_failure.nth(1) {
            return Err(fetch_fault(format!("helm failed: {}", reason.trim())));
        }
        check_success(ended)
    }

    fn run(&self, helm: &mut Command) -> Fallible<()> {
        check_success(self.tools.run_to_end(helm)?)
    }
}

fn package_in(folder: &Path) -> Option<PathBuf> {
    let first_entry = fs::read_dir(folder).ok()?.next()?.ok()?;
    Some(first_entry.path())
}

fn check_success(ended: Ended) -> Fallible<()> {
    match ended.failure {
        Some(complaint) => Err(fetch_fault(complaint)),
        None => Ok(()),
    }
}

fn fetch_fault(complaint: String) -> Fault {
    if is_repository_outage(&complaint) {
        return Fault::Unreachable(format!("cannot reach a chart's repository: {complaint}"));
    }
    Fault::Program(complaint)
}

/// Returns the host of an `oci://` reference.
fn registry_of(reference: &str) -> Option<&str> {
    reference.strip_prefix("oci://")?.split('/').next()
}

fn is_loopback(host: &str) -> bool {
    matches!(host.split(':').next(), Some("localhost" | "127.0.0.1"))
}
