//! Upgrades the CRDs in a chart's `crds/`, which Helm only ever installs.
//!
//! They are no target's: several releases may share them, and they are never rolled back or deleted.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::manifest::diff::{leaves, meaning};
use crate::model::manifest::{Key, OWNER, Object, WRITTEN_BY, array, text};
use crate::steps::kubernetes::render::{ChartVersion, HelmRelease, Renderer};
use crate::system::cluster::{self, Address, Api, RefusalKind, WaitOptions};
use crate::system::progress::{Fallible, Fault};

const MANAGER: &str = "belay-crds";

/// The definitions that the cluster lacks, or has otherwise.
pub struct OutdatedDefinitions(Vec<Object>);

impl OutdatedDefinitions {
    /// Tries each on the server, and changes nothing.
    pub fn find(api: &Api, renderer: &Renderer, definitions: Vec<Object>) -> Fallible<Self> {
        let mut outdated = Vec::new();
        if definitions.is_empty() {
            return Ok(Self(outdated));
        }
        let chart = renderer.chart_version()?;
        let mut seen = BTreeSet::new();
        for mut object in definitions {
            // Two subcharts may bring the same one, and Helm takes the first.
            if !seen.insert(object.key()) {
                continue;
            }
            object.annotate(WRITTEN_BY, &format!("{} {}", chart.name, chart.version));
            if needs_writing(api, &object, &chart).map_err(|fault| RefusalKind::explain(&object, fault))? {
                outdated.push(object);
            }
        }
        Ok(Self(outdated))
    }

    pub fn into_objects(self) -> Vec<Object> {
        self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Tells whether an object is of one of their kinds.
    pub fn define(&self, key: &Key) -> bool {
        self.0.iter().any(|definition| definition.defines(key))
    }

    pub fn describe(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|object| format!("{} configured", object.key()))
    }

    pub fn write(&self, api: &Api) -> Fallible<()> {
        for object in &self.0 {
            cluster::apply(api, object, MANAGER).map_err(|fault| RefusalKind::explain(object, fault))?;
        }
        for line in self.describe() {
            api.observer.say(&line);
        }
        let addresses: Vec<Address> = self.0.iter().map(Address::of).collect();
        cluster::await_health(api, &addresses, WaitOptions::default())
    }
}

fn needs_writing(api: &Api, object: &Object, chart: &ChartVersion) -> Fallible<bool> {
    let key = object.key();
    let Some(live) = api.get(&Address::of(object))? else {
        cluster::dry_run(api, object, MANAGER)?;
        return Ok(true);
    };
    // Staging may be ahead of production in one cluster, and an older schema would drop its new fields.
    let written_by = text(&live["metadata"]["annotations"][WRITTEN_BY]);
    if is_later(written_by, chart) {
        api.observer.say(&format!("{key} is left as {written_by} has it"));
        return Ok(false);
    }
    if live["metadata"]["annotations"][OWNER].is_string() || HelmRelease::owning(&live).is_some() {
        api.observer.say(&format!("{key} is left to the target or release that has it"));
        return Ok(false);
    }
    let is_own = written_by.split(' ').next() == Some(&chart.name);
    match cluster::dry_run(api, object, MANAGER) {
        // A CRD that is as the chart has it is marked as the chart's, so that the chart may take a field away later.
        Ok(result) if meaning(&result) == meaning(&live) => Ok(written_by.is_empty()),
        // Many charts bundle an old copy of a CRD that someone else keeps up.
        Ok(result) if !is_own && let Some(lost) = fields_of(&live).difference(&fields_of(&result)).next() => {
            let hint = "if the chart's is the right one, apply it once with kubectl";
            api.observer.say(&format!("warning: {key} is left as it is, as the one in `crds/` lacks {lost}; {hint}"));
            Ok(false)
        }
        Ok(_) => Ok(true),
        Err(Fault::Api(refusal)) if refusal.code == 403 => {
            let hint = "give belay's account the right to patch it, or add `--skip-crds` to `flags`";
            api.observer.say(&format!("warning: {key} is not upgraded from the chart's `crds/`; {hint}"));
            Ok(false)
        }
        Err(fault) => Err(fault),
    }
}

/// Lists a CRD's versions, and the fields of each, as `v1.spec.size`.
fn fields_of(definition: &Value) -> BTreeSet<String> {
    let mut fields = BTreeSet::new();
    for version in array(&definition["spec"]["versions"]) {
        let name = text(&version["name"]);
        fields.insert(name.to_owned());
        for path in leaves(&version["schema"]["openAPIV3Schema"]).into_keys() {
            if let Some(field) = path.strip_suffix(".type") {
                fields.insert(format!("{name}.{}", field.replace("properties.", "")));
            }
        }
    }
    fields
}

/// Tells whether a later version of the same chart has written a CRD. `written_by` is like `cert-manager v1.14.2`.
fn is_later(written_by: &str, chart: &ChartVersion) -> bool {
    let parse = |version: &str| semver::Version::parse(version.trim_start_matches('v')).ok();
    let Some((name, version)) = written_by.split_once(' ') else { return false };
    name == chart.name && parse(version).zip(parse(&chart.version)).is_some_and(|(theirs, own)| theirs > own)
}
