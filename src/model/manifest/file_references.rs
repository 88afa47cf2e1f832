//! What planning needs to know of a manifest without rendering it.

use std::path::{Component, Path, PathBuf};

use crate::base::diagnostic::Location;
use crate::base::expr::{Embedded, Spelling, Template};
use crate::base::snapshot::{Files, path_text};
use crate::base::yaml::{self, Node};
use crate::model::entities::ManifestKind;

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const CHART: &str = "Chart.yaml";

/// The expressions in one file, and the other files that it may refer to.
#[derive(Debug, Default)]
pub struct FileReferences {
    pub expressions: Vec<Template>,
    /// For a kustomization or a chart, whatever in it may be a path, from the root of the repository.
    pub links: Vec<PathBuf>,
}

impl FileReferences {
    /// Tells whether a file can refer to others, as a Chart.yaml and a kustomization can.
    pub fn may_link(path: &Path) -> bool {
        path.file_name().is_some_and(|name| name == CHART) || Self::is_kustomization(path)
    }

    pub fn is_kustomization(path: &Path) -> bool {
        path.file_name().is_some_and(|name| KUSTOMIZATIONS.iter().any(|known| name == *known))
    }

    pub fn read(path: &Path, bytes: &[u8]) -> Self {
        let file = path_text(path);
        let text = yaml::decode(bytes).text;
        let expressions = Embedded::new(&text, &Location::start_of(&file), Spelling::Both).templates();
        let links = if Self::may_link(path) { links_in(path, &text) } else { Vec::new() };
        Self { expressions, links }
    }
}

/// Takes every scalar for a path, which covers each field that Kustomize has or will have. Those that name no file
/// cost nothing.
fn links_in(path: &Path, text: &str) -> Vec<PathBuf> {
    let mut scalars = Vec::new();
    for document in yaml::parse(&path_text(path).into(), text) {
        if let Some(root) = &document.root {
            collect_scalars(root, &mut scalars);
        }
    }
    let is_chart = path.file_name().is_some_and(|name| name == CHART);
    let folder = path.parent().unwrap_or(path);
    let mut links = Vec::new();
    for scalar in &scalars {
        // A chart's local dependency is written `file://path`, and a generator's file may be written `key=path`.
        let written = if is_chart { scalar.strip_prefix("file://") } else { scalar.rsplit('=').next() };
        if let Some(written) = written
            && let Some(link) = resolve(folder, written)
            && link != folder
        {
            links.push(link);
        }
    }
    links
}

fn collect_scalars(node: &Node, found: &mut Vec<String>) {
    match &node.value {
        yaml::Value::Null => {}
        yaml::Value::Scalar { text, .. } => found.push(text.clone()),
        yaml::Value::List(items) => {
            for item in items {
                collect_scalars(item, found);
            }
        }
        yaml::Value::Map(pairs) => {
            for pair in pairs {
                collect_scalars(&pair.value, found);
            }
        }
    }
}

/// Returns `None` for a link that is absolute, or leads out of the repository.
fn resolve(folder: &Path, link: &str) -> Option<PathBuf> {
    let mut path = folder.to_owned();
    for part in Path::new(link).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            Component::ParentDir => {
                if !path.pop() {
                    return None;
                }
            }
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(path)
}

pub fn is_manifest_file(path: &Path) -> bool {
    path.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)))
}

/// What a path under `manifests` turns out to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ManifestSource {
    Files,
    /// A folder, or a packaged chart.
    Chart(PathBuf),
    Kustomization(PathBuf),
}

impl ManifestSource {
    /// A folder with a Chart.yaml or a kustomization needs no `type` to say so.
    pub fn of(kind: ManifestKind, base: &Path, files: &Files) -> Self {
        if files.is_empty() {
            return Self::Files;
        }
        let chart = folder_with(&[CHART], base, files);
        let kustomization = folder_with(&KUSTOMIZATIONS, base, files);
        match (kind, chart, kustomization) {
            (ManifestKind::HelmChart, folder, _) => Self::Chart(folder.unwrap_or(base).into()),
            (ManifestKind::Kustomize, _, folder) => Self::Kustomization(folder.unwrap_or(base).into()),
            (_, Some(folder), _) => Self::Chart(folder.into()),
            (_, _, Some(folder)) => Self::Kustomization(folder.into()),
            _ => Self::Files,
        }
    }
}

/// Returns the folder at `base` if it has a file with one of the names. `base` may also be that file itself.
fn folder_with<'a>(names: &[&str], base: &'a Path, files: &Files) -> Option<&'a Path> {
    let is_the_file = base.file_name().is_some_and(|name| names.iter().any(|known| name == *known));
    let folder = if is_the_file { base.parent().unwrap_or(base) } else { base };
    names.iter().any(|name| files.contains_key(&folder.join(name))).then_some(folder)
}
