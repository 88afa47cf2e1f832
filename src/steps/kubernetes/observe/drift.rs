//! Finds how a target's objects have drifted from its live release, and which are unhealthy.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::desired;
use super::listings::Listings;
use crate::engine::{Release, StageContext};
use crate::model::manifest::diff::Drifted;
use crate::model::manifest::health::{Health, HealthChecks, Trouble};
use crate::model::manifest::{self, Key, pods, text};
use crate::runner::Condition;
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::ownership::annotated_owner;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::record::{Entry, Record, awaited};
use crate::steps::kubernetes::summary::read_back;
use crate::steps::kubernetes::traffic::weights::is_detoured;
use crate::system::cluster::{self, Address, Api};
use crate::system::progress::Fallible;
use crate::system::secrets::Masker;

/// A shorter value of a Secret, such as `true` or `admin`, would be masked in ordinary words.
const SHORTEST_MASKED_DATA: usize = 8;

/// Each object with its resource version, if it is there.
type Versions = Vec<(Address, Option<String>)>;

/// How a target stood against its live release.
pub struct Inspection {
    pub found: Condition,
    /// While these are the objects' versions, and these the checks, that still holds.
    versions: Versions,
    checks: HealthChecks,
}

/// Returns `None` if the release has applied nothing. `last` is the previous result for the same release.
pub fn inspect(
    host: &Host,
    release: &Release,
    checks: &HealthChecks,
    last: Option<Inspection>,
    listings: &mut Listings,
) -> Fallible<Option<Inspection>> {
    let mut inventory = Inventory::for_release(host.folder, release)?;
    let api = host.connect(&StageContext::of_release(release), inventory.context())?.api;
    if let Some(last) = last
        && last.checks == *checks
        && versions_of(&api, listings, last.versions.iter().map(|(address, _)| address.clone()))? == last.versions
    {
        return Ok(Some(last));
    }
    if !host.folder.applied(release.id).exists() {
        read_back::for_release(host, &api, release, &mut inventory)?;
    }
    let Some(mut record) = desired::record_of(host, release, &inventory)? else { return Ok(None) };
    record.retain_entries(Entry::is_kept_up);
    let versions = versions_of(&api, listings, record.entries().iter().map(|entry| Address::of(&entry.object)))?;

    let mut found = Condition { drifted: find_drift(&api, &inventory, &record, &versions)?, ..Condition::default() };
    for address in awaited(record.entries()) {
        if is_judged(&address.key, release, checks) {
            judge(&api, &address, checks, &mut found)?;
        }
    }
    if !found.unready.is_empty() || !found.unjudged.is_empty() {
        // A controller's message may quote what it was given.
        let secrets = secrets_of(host, release, &record);
        for message in found.unready.iter_mut().chain(&mut found.unjudged) {
            *message = Masker::hide_in(&secrets, message);
        }
    }
    Ok(Some(Inspection { found, versions, checks: checks.clone() }))
}

/// An object that another target has taken over, or a route with a detour, has not drifted.
fn find_drift(api: &Api, inventory: &Inventory, record: &Record, versions: &Versions) -> Fallible<Vec<Drifted>> {
    let mut drifted = Vec::new();
    for difference in cluster::drift(api, &super::with_managers(record.entries()))? {
        let live = match versions.iter().find(|(address, _)| address.key == difference.key) {
            Some((address, _)) => api.get(address)?.unwrap_or_default(),
            None => Value::Null,
        };
        let is_handed_over =
            annotated_owner(&live).is_some_and(|owner| !inventory.counts_as_own(&difference.key, owner));
        if !is_handed_over && !is_detoured(&live) {
            drifted.extend(difference.drifted());
        }
    }
    Ok(drifted)
}

fn is_judged(key: &Key, release: &Release, checks: &HealthChecks) -> bool {
    let runs_pods = pods::has_health(key);
    // A release that has succeeded may have a claim that waits, long after its events have gone, for a CronJob.
    let is_unproven_claim = key.is("PersistentVolumeClaim") && !release.succeeded;
    runs_pods || is_unproven_claim || checks.applies_to(key)
}

/// Adds an object to `found`, unless it is healthy.
fn judge(api: &Api, address: &Address, checks: &HealthChecks, found: &mut Condition) -> Fallible<()> {
    let key = &address.key;
    let Some(live) = api.get(address)? else {
        // A Job or a Pod may be cleaned up once it has ended.
        if !key.is("Job") && !key.is("Pod") {
            found.unready.push(format!("{key}: it is gone"));
        }
        return Ok(());
    };
    if cluster::is_claim_without_a_pod(api, &live)? {
        return Ok(());
    }
    match checks.judge(&live, None) {
        Health::Ready => {}
        Health::Unknown(why) => found.unjudged.push(format!("{key}: {why}")),
        Health::Progressing(why) | Health::Failing(Trouble { message: why, .. }) => {
            found.unready.push(format!("{key}: {why}"));
        }
    }
    Ok(())
}

/// Lists the secrets that a release may read, and the values of the Secrets that it has applied.
fn secrets_of(host: &Host, release: &Release, record: &Record) -> Vec<String> {
    let mut secrets = host.secret_store.exposed_values();
    for (id, ciphertext) in &release.spec.secrets {
        secrets.extend(host.secret_store.get(id, Some(ciphertext)));
    }
    for entry in record.entries().iter().filter(|entry| entry.object.is("Secret")) {
        for (_, encoded) in manifest::entries(&entry.object.body["data"]) {
            if let Ok(value) = BASE64_STANDARD.decode(text(encoded))
                && value.len() >= SHORTEST_MASKED_DATA
            {
                secrets.push(String::from_utf8_lossy(&value).into_owned());
            }
        }
    }
    secrets
}

fn versions_of(api: &Api, listings: &mut Listings, addresses: impl Iterator<Item = Address>) -> Fallible<Versions> {
    let mut versions = Vec::new();
    for address in addresses {
        let version = listings.find(api, &address)?.map(|listed| listed.resource_version);
        versions.push((address, version));
    }
    Ok(versions)
}
