//! What planning needs to know of a manifest without rendering it.

use std::path::{Component, Path, PathBuf};

use crate::base::diagnostic::Location;
use crate::base::expr::{Embedded, Spelling, Template};
use crate::base::snapshot::{Files, path_text};
use crate::base::yaml::{self, Node};
use crate::model::entities::ManifestKind;

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const CHART: &str = "Chart.yaml";

#[derive(Debug, Default)]
pub struct Notes {
    pub expressions: Vec<Template>,
    /// For a kustomization or a chart, whatever in it may be a path, from the root of the repository.
    pub links: Vec<PathBuf>,
}

impl Notes {
    pub fn may_link(path: &Path) -> bool {
        path.file_name().is_some_and(|name| name == CHART) || Self::is_kustomization(path)
    }

    pub fn is_kustomization(path: &Path) -> bool {
        path.file_name().is_some_and(|name| KUSTOMIZATIONS.iter().any(|known| name == *known))
    }

    pub fn read(path: &Path, bytes: &[u8]) -> Self {
        let (file, (text, _)) = (path_text(path), yaml::decode(bytes));
        let expressions = Embedded::new(&text, &Location::start_of(&file), Spelling::Both).templates();
        let mut words = Vec::new();
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        if Self::may_link(path) {
            let parsed = yaml::parse(&file.into(), &text);
            parsed.iter().flat_map(|parsed| &parsed.root).for_each(|root| scalars(root, &mut words));
        }
        // Taking every scalar covers each field that Kustomize has or will have. Those that name
        // no file cost nothing. A generator's file may be written `key=path`.
        let paths = words.iter().filter_map(|word| match name {
            CHART => word.strip_prefix("file://"),
            _ => word.rsplit('=').next(),
        });
        let folder = path.parent().unwrap_or(path);
        Self { expressions, links: paths.filter_map(|link| resolve(folder, link)).filter(|to| to != folder).collect() }
    }
}

fn scalars(node: &Node, found: &mut Vec<String>) {
    match &node.value {
        yaml::Value::Scalar { text, .. } => found.push(text.clone()),
        yaml::Value::List(items) => items.iter().for_each(|item| scalars(item, found)),
        _ => node.pairs().iter().for_each(|pair| scalars(&pair.value, found)),
    }
}

fn resolve(folder: &Path, link: &str) -> Option<PathBuf> {
    let mut path = folder.to_owned();
    for part in Path::new(link).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            Component::ParentDir if path.pop() => {}
            _ => return None,
        }
    }
    Some(path)
}

pub fn is_manifest_file(path: &Path) -> bool {
    path.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)))
}

/// What a path under `manifests` turns out to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    Files,
    /// A folder, or a packaged chart.
    Chart(PathBuf),
    Kustomization(PathBuf),
}

impl Form {
    /// A folder with a Chart.yaml or a kustomization needs no `type` to say so.
    pub fn of(kind: ManifestKind, base: &Path, files: &Files) -> Self {
        let marked = |names: &[&str]| {
            let is_named = base.file_name().is_some_and(|name| names.iter().any(|known| name == *known));
            let folder = if is_named { base.parent().unwrap_or(base) } else { base };
            names.iter().any(|name| files.contains_key(&folder.join(name))).then(|| folder.to_owned())
        };
        match (kind, marked(&[CHART]), marked(&KUSTOMIZATIONS)) {
            _ if files.is_empty() => Self::Files,
            (ManifestKind::HelmChart, folder, _) => Self::Chart(folder.unwrap_or_else(|| base.into())),
            (ManifestKind::Kustomize, _, folder) => Self::Kustomization(folder.unwrap_or_else(|| base.into())),
            (_, Some(folder), _) => Self::Chart(folder),
            (_, _, Some(folder)) => Self::Kustomization(folder),
            _ => Self::Files,
        }
    }
}
