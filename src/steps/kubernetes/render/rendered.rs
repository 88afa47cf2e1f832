//! Sorts a step's rendered objects by their role: lasting objects, hooks, and a chart's definitions.

use std::collections::BTreeMap;

use crate::model::manifest::hooks::{self, Hook};
use crate::model::manifest::{Object, pods};
use crate::system::progress::{Fallible, Fault};

/// Who is to put the objects into the cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Installer {
    Belay,
    /// Helm installs them as a release, and runs the release's hooks itself.
    Helm,
}

/// All that a step has rendered.
#[derive(Clone, Default)]
pub struct Rendered {
    /// The objects that stay in the cluster, and that belay keeps up to date.
    pub objects: Vec<Object>,
    /// The objects that run at some moment of a deployment, and are not kept up to date.
    pub hooks: Vec<Object>,
    /// For a Helm release, what is in the chart's `crds/`, which is no part of the release.
    pub definitions: Vec<Object>,
}

impl Rendered {
    /// Sorts the objects of a Helm release. Hooks are left out, as Helm runs them.
    pub(super) fn for_helm(all: Vec<Object>, chart_name: &str) -> Fallible<Self> {
        let mut rendered = Self::default();
        for object in all {
            if is_from_crds_folder(&object, chart_name) {
                rendered.definitions.push(object);
            } else if object.annotation("helm.sh/hook").is_empty() {
                rendered.objects.push(object);
            }
        }
        refuse_duplicates(&rendered.objects)?;
        Ok(rendered)
    }

    /// Sorts the objects that belay applies itself.
    pub(super) fn for_belay(all: Vec<Object>) -> Fallible<Self> {
        let mut rendered = Self::default();
        for object in all {
            hooks::check_annotations(&object)?;
            if Hook::of(&object).is_some() {
                rendered.hooks.push(object);
            } else {
                rendered.objects.push(object);
            }
        }
        refuse_duplicates(&rendered.objects)?;
        rendered.hash_configuration();
        Ok(rendered)
    }

    /// Gives each workload a hash of its configuration. The configuration that hooks leave behind counts too, so it
    /// joins the objects while they are hashed.
    fn hash_configuration(&mut self) {
        let count = self.objects.len();
        let left_by_hooks = hooks::lasting_configuration(&self.hooks, &self.objects);
        self.objects.extend(left_by_hooks);
        pods::hash_configuration(&mut self.objects);
        self.objects.truncate(count);
    }
}

/// Tells whether an object is from the `crds/` of a chart or of one of its subcharts.
fn is_from_crds_folder(object: &Object, chart_name: &str) -> bool {
    let mut inside = object.file.strip_prefix(chart_name).unwrap_or_default().trim_start_matches('/');
    while let Some(in_subcharts) = inside.strip_prefix("charts/")
        && let Some((_subchart, rest)) = in_subcharts.split_once('/')
    {
        inside = rest;
    }
    inside.starts_with("crds/")
}

fn refuse_duplicates(objects: &[Object]) -> Fallible<()> {
    let mut seen = BTreeMap::new();
    for object in objects {
        if let Some(earlier) = seen.insert(object.key(), object) {
            let here = object.locate("");
            let there = earlier.locate("");
            return Err(Fault::mistake(format!("{here}: {} is in {there} too", object.key()), "remove or rename one"));
        }
    }
    Ok(())
}
