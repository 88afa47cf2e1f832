//! Puts a chart's missing dependencies under its `charts/`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::chart_metadata;
use super::fetch::Fetcher;
use crate::system::progress::{Fallible, Fault};

const LOCK_FILES: [&str; 2] = ["Chart.lock", "requirements.lock"];

/// Fetches the dependencies that are not committed under the chart's `charts/`. A chart that it names with `file://`
/// gets its own dependencies first. `root` is the folder that stands for the repository.
pub(super) fn add_missing(chart: &Path, root: &Path, fetcher: Fetcher) -> Fallible<()> {
    let mut walk = DependencyWalk { fetcher, root: root.canonicalize()?, visited: BTreeSet::new() };
    walk.visit(chart)
}

struct DependencyWalk<'a> {
    fetcher: Fetcher<'a>,
    root: PathBuf,
    /// Local charts may depend on each other in a circle.
    visited: BTreeSet<PathBuf>,
}

impl DependencyWalk<'_> {
    fn visit(&mut self, chart: &Path) -> Fallible<()> {
        let mut missing = chart_metadata::dependencies(chart);
        missing.retain(|dependency| !chart_metadata::has_subchart(chart, &dependency.name));
        if missing.is_empty() || !self.visited.insert(chart.canonicalize()?) {
            return Ok(());
        }

        let mut local = Vec::new();
        let mut remote = Vec::new();
        for dependency in missing {
            let url = dependency.url.as_deref().unwrap_or_default();
            if let Some(path) = url.strip_prefix("file://") {
                local.push(self.local_chart(chart, path)?);
            } else if url.contains("://") {
                remote.push(dependency);
            } else {
                let hint = "commit it under `charts/`, or give it a whole address as its `repository`";
                return Err(Fault::mistake(format!("the dependency `{}` cannot be fetched", dependency.name), hint));
            }
        }
        for folder in &local {
            self.visit(folder)?;
        }

        if LOCK_FILES.iter().any(|name| chart.join(name).exists()) {
            return self.fetcher.build_locked_dependencies(chart);
        }
        let subcharts = chart.join("charts");
        fs::create_dir_all(&subcharts)?;
        for folder in &local {
            self.fetcher.package(folder, &subcharts)?;
        }
        for dependency in &remote {
            self.fetcher.pull_into(dependency, &subcharts)?;
        }
        Ok(())
    }

    /// Resolves the path of a `file://` dependency, which must not lead out of the repository.
    fn local_chart(&self, chart: &Path, path: &str) -> Fallible<PathBuf> {
        match chart.join(path).canonicalize() {
            Ok(folder) if folder.starts_with(&self.root) => Ok(folder),
            _ => Err(Fault::mistake(
                format!("the dependency `file://{path}` is not in the repository"),
                "check its path",
            )),
        }
    }
}
