//! Upgrades the CRDs in a chart's `crds/`, which Helm only ever installs.
//!
//! They are no target's: several releases may share them, and they are never rolled back or deleted.

use crate::cluster::{Address, Api, Objection, Waiting};
use crate::manifest::diff::meaning;
use crate::manifest::{Key, Object, WRITTEN_BY, text};
use crate::progress::{Fallible, Fault};
use crate::render::{ChartVersion, Renderer};

const MANAGER: &str = "belay-crds";

/// The definitions that the cluster lacks, or has otherwise.
pub struct OutdatedDefinitions(Vec<Object>);

impl OutdatedDefinitions {
    /// Tries each on the server, and changes nothing.
    pub fn find(api: &Api, renderer: &Renderer, definitions: Vec<Object>) -> Fallible<Self> {
        let mut outdated = Vec::<Object>::new();
        if definitions.is_empty() {
            return Ok(Self(outdated));
        }
        let chart = renderer.chart_version()?;
        for mut object in definitions {
            // Two subcharts may bring the same one, and Helm takes the first.
            if outdated.iter().any(|other| other.key() == object.key()) {
                continue;
            }
            object.annotate(WRITTEN_BY, &format!("{} {}", chart.name, chart.version));
            if needs_writing(api, &object, &chart).map_err(|fault| Objection::explain(&object, fault))? {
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

    pub fn define(&self, key: &Key) -> bool {
        self.0.iter().any(|definition| definition.defines(key))
    }

    pub fn describe(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|object| format!("{} configured", object.key()))
    }

    pub fn write(&self, api: &Api) -> Fallible<()> {
        for object in &self.0 {
            api.apply(object, MANAGER).map_err(|fault| Objection::explain(object, fault))?;
        }
        self.describe().for_each(|line| api.observer.say(&line));
        api.await_health(&Vec::from_iter(self.0.iter().map(Address::of)), Waiting::default())
    }
}

fn needs_writing(api: &Api, object: &Object, chart: &ChartVersion) -> Fallible<bool> {
    let key = object.key();
    let Some(live) = api.get(&Address::of(object))? else { return api.dry_run(object, MANAGER).map(|_| true) };
    // Staging may be ahead of production in one cluster, and an older schema would drop its new fields.
    let written_by = text(&live["metadata"]["annotations"][WRITTEN_BY]);
    if is_later(written_by, chart) {
        api.observer.say(&format!("{key} is left as {written_by} has it"));
        return Ok(false);
    }
    match api.dry_run(object, MANAGER) {
        Ok(result) => Ok(meaning(&result) != meaning(&live)),
        Err(Fault::Api(refusal)) if refusal.code == 403 => {
            let hint = "give belay's account the right to patch it, or add `--skip-crds` to `flags`";
            api.observer.say(&format!("warning: {key} is not upgraded from the chart's `crds/`; {hint}"));
            Ok(false)
        }
        Err(fault) => Err(fault),
    }
}

fn is_later(written_by: &str, chart: &ChartVersion) -> bool {
    let parse = |version: &str| semver::Version::parse(version.trim_start_matches('v')).ok();
    let Some((name, version)) = written_by.split_once(' ') else { return false };
    name == chart.name && parse(version).zip(parse(&chart.version)).is_some_and(|(theirs, own)| theirs > own)
}
