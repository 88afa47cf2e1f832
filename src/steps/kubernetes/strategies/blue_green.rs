//! Deploys the colour that takes no traffic.

use serde_json::{Value, json};

use super::colours::{self, colour_of};
use super::rolling;
use crate::base::snapshot::ObjectId;
use crate::model::manifest::variants::{self, BlueGreen, COLOUR};
use crate::model::manifest::{Key, Object};
use crate::steps::kubernetes::apply::dry_run;
use crate::steps::kubernetes::apply::recording::{self, Coverage};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::kind::Operation;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::Part;
use crate::steps::kubernetes::state::journal::Journal;
use crate::steps::kubernetes::state::record::{Colours, Entry, Record, awaited};
use crate::steps::kubernetes::traffic;
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;

/// What the primary Service led to when the attempt began.
struct Serving {
    /// Empty if the Service selects no colour.
    colour: String,
    /// Whether there was no such Service, so that the new colour serves at once.
    is_absent: bool,
}

impl Serving {
    fn idle_colour(&self) -> &'static str {
        if self.colour == "blue" { "green" } else { "blue" }
    }

    fn deployment(&self, parts: &BlueGreen) -> Address {
        let mut name = parts.deployment.name().to_owned();
        if !self.colour.is_empty() {
            name = variants::suffixed("Deployment", &name, &self.colour);
        }
        Address::new("apps/v1", "Deployment", &parts.primary.key().namespace, &name)
    }
}

pub fn deploy(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let objects = state.render(step)?;
    if objects.is_empty() {
        return rolling::deploy(step, state);
    }
    let parts = BlueGreen::new(&objects)?;
    let primary = Address::of(parts.primary);
    let stage = Address::of(&parts.stage);
    state.outputs_mut().publish("stableService", &primary.key.name);
    state.outputs_mut().publish("stageService", &stage.key.name);
    state.outputs_mut().publish("isOpenshift", false);
    let digest = digest(&objects);
    if step.inputs().flag("skip_unchanged_manifest")? && state.record().is_serving(&digest) {
        state.record_mut().skip_colour(step.release());
        step.say("the manifests are as the live colour has them, so there is nothing to deploy or swap");
        return state.save_record(step);
    }

    let serving = find_serving(step.api(), state.journal_mut(), &primary)?;
    let colour = serving.idle_colour();
    let release = helm_release_for(step, colour)?;
    let mut entries = step.entries_in(release.as_ref(), parts.side(colour), Part::Colour);
    for entry in &mut entries {
        entry.side = Some(colour.to_owned());
        entry.is_idle = !serving.is_absent;
    }
    let deployment = Address::of(&entries.last().expect("a colour ends with its Deployment").object);
    let next_primary = variants::selecting(parts.primary, COLOUR, colour);
    let mut shared = parts.shared();
    shared.extend([variants::selecting(&parts.stage, COLOUR, colour), next_primary.clone()]);
    entries.extend(step.entries(shared, Part::Main));
    let mut changes = dry_run::check(step, state, entries.clone())?;
    if step.is_dry_run() {
        dry_run::report(step, &changes);
        return Ok(());
    }

    let addresses = awaited(&entries);
    let routes = step.inputs().routes()?;
    if !serving.is_absent {
        // Until the swap, the primary Service and what it leads to stay as they are.
        changes.retain(|change| change.key() != primary.key);
        entries.retain(|entry| entry.key() != primary.key);
        let staying = serving_entries(state.record(), &entries, &objects, &primary.key, &serving.colour);
        entries.extend(staying);
    }
    recording::record_deployment(step, state, entries, Coverage::Whole)?;
    let next_primary = if serving.is_absent { None } else { Some(next_primary) };
    state.record_mut().set_colours(Colours { primary: primary.clone(), stage, next_primary, digest, skipped_by: None });
    state.save_record(step)?;

    let serving_deployment = step.api().get(&serving.deployment(&parts))?;
    if let Some(uncoloured) = &serving_deployment
        && serving.colour.is_empty()
        && !serving.is_absent
    {
        colours::pin(step, state, &primary, uncoloured)?;
    }
    step.say(&format!("deploying {colour}"));
    state.outputs_mut().publish("colour", colour);
    super::write_variant(step, state, release.as_ref(), changes)?;
    colours::match_size(step.api(), &deployment, serving_deployment.as_ref())?;
    recording::conclude(step, state, &addresses)?;
    if routes.is_empty() { Ok(()) } else { traffic::route(step, state) }
}

fn digest(objects: &[Object]) -> String {
    let bodies: Vec<&Value> = objects.iter().map(|object| &object.body).collect();
    ObjectId::sha256(json!(bodies).to_string().as_bytes()).to_string()
}

fn find_serving(api: &Api, journal: &mut Journal, primary: &Address) -> Fallible<Serving> {
    let live = api.get(primary)?;
    let found = (live.as_ref().map_or("", colour_of).to_owned(), live.is_none());
    let (colour, is_absent) = journal.decide("live", || Ok(found))?;
    Ok(Serving { colour, is_absent })
}

fn helm_release_for(step: &StepContext, colour: &str) -> Fallible<Option<HelmRelease>> {
    if step.operation() != Operation::HelmBlueGreen {
        return Ok(None);
    }
    let release = step.helm_release()?;
    Ok(Some(HelmRelease { name: variants::suffixed_release(&release.name, colour), ..release }))
}

/// Picks the record's entries that go on serving until the swap: the primary Service, and the colour that it selects.
/// Before there was any colour, that is whatever the manifests name and the `new` entries do not replace.
fn serving_entries(record: &Record, new: &[Entry], rendered: &[Object], primary: &Key, colour: &str) -> Vec<Entry> {
    let replaced: Vec<Key> = new.iter().map(Entry::key).collect();
    let rendered: Vec<Key> = rendered.iter().map(Object::key).collect();
    let mut serving = Vec::new();
    for entry in record.entries() {
        let key = entry.key();
        if replaced.contains(&key) {
            continue;
        }
        let is_uncoloured = colour.is_empty() && rendered.contains(&key);
        if key == *primary {
            serving.push(Entry { side: None, ..entry.clone() });
        } else if is_uncoloured || entry.side.as_deref() == Some(colour) {
            serving.push(Entry { side: Some(colour.to_owned()), ..entry.clone() });
        }
    }
    serving
}
