//! What a release has applied. Rollbacks restore it, and drift is measured against it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::inventory::Part;
use super::own_work::OwnWork;
use crate::engine::{ReleaseId, StageContext};
use crate::model::manifest::{DIRECT_APPLY, Key, Object, fields};
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::render::{Applier, HelmRelease};
use crate::system::cluster::Address;
use crate::system::files::write_durably;
use crate::system::progress::Fallible;

/// Every object that the target should have. A release starts from its predecessor's record, so one that
/// only scales or restarts still has a whole record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    owner: String,
    entries: Vec<Entry>,
    /// The release that last deployed all the manifests, and the one that was live before it.
    deployed_by: ReleaseId,
    replaced: Option<ReleaseId>,
    /// Whether a step of that deployment asked that everything else be deleted.
    prunes: bool,
    /// The steps of that deployment that said otherwise, or have not become healthy.
    objecting: BTreeSet<StepName>,
    colours: Option<Colours>,
    own: OwnWork,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    secret_sources: Option<SecretSources>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_restored_secrets: bool,
    /// By the source of the step that rendered them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    hooks: BTreeMap<String, Vec<Object>>,
}

/// A stage's id and a step's.
pub type StepName = (String, String);

/// One object in a record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub object: Object,
    pub part: Part,
    pub by: ReleaseId,
    pub applier: Applier,
    pub helm: Option<HelmRelease>,
    /// In blue-green, its colour. What ran before the first colour has an empty one.
    pub side: Option<String>,
    /// Whether it is of the colour that takes no traffic, which is neither restored nor compared.
    pub is_idle: bool,
    /// For a claim that a rollback could not shrink, the size that its release asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original_size: Option<String>,
    /// Says what else of it a rollback could not put back. The object has the value that was left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_as_is: Option<String>,
}

/// The two Services of a blue-green deployment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Colours {
    pub primary: Address,
    pub stage: Address,
    /// The primary Service as the swap is to leave it, but for its selector.
    pub next_primary: Option<Object>,
    /// A hash of the manifests.
    pub digest: String,
    /// The release that found those unchanged, and so leaves the colours as they are.
    pub skipped_by: Option<ReleaseId>,
}

/// How a record's objects were made from secrets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretSources {
    /// What they were rendered from. A later release that only scales or patches inherits it.
    #[serde(rename = "setting")]
    pub context: StageContext,
    /// By expression, a hash of the value that it had.
    pub hashes: BTreeMap<String, String>,
}

impl Entry {
    pub fn new(object: Object, part: Part, by: ReleaseId, applier: Applier) -> Self {
        Self {
            object,
            part,
            by,
            applier,
            helm: None,
            side: None,
            is_idle: false,
            original_size: None,
            left_as_is: None,
        }
    }

    pub fn in_release(mut self, release: Option<&HelmRelease>) -> Self {
        if let Some(release) = release {
            release.mark(&mut self.object);
        }
        Self { helm: release.cloned(), ..self }
    }

    pub fn key(&self) -> Key {
        self.object.key()
    }

    pub fn is_in(&self, release: &HelmRelease) -> bool {
        self.helm.as_ref() == Some(release)
    }

    /// The field manager that the object is applied as.
    pub fn manager(&self) -> &'static str {
        if self.helm.is_some() { fields::HELM } else { fields::BELAY }
    }

    /// A Job, such as a migration, has done its work. Making it again would do that work again.
    pub fn is_kept_up(&self) -> bool {
        !self.is_idle && !self.object.is("Job")
    }
}

/// Lists the objects whose health a deployment waits for.
pub fn awaited<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<Address> {
    let objects = entries.into_iter().map(|entry| &entry.object);
    objects.filter(|object| object.annotation(DIRECT_APPLY) != "true").map(Address::of).collect()
}

pub fn objects_of(entries: &[Entry]) -> Vec<Object> {
    entries.iter().map(|entry| entry.object.clone()).collect()
}

impl Record {
    /// Makes the record of a release that has none stored, from what it renders.
    pub fn of_rendered(owner: &str, release: ReleaseId, entries: Vec<Entry>) -> Self {
        Self { owner: owner.to_owned(), entries, deployed_by: release, ..Self::default() }
    }

    /// Returns what the next release starts from.
    pub fn inherited(self) -> Self {
        Self { own: OwnWork::default(), ..self }
    }

    pub fn load(host: &Host, release: ReleaseId) -> Fallible<Option<Self>> {
        let path = host.folder.applied(release);
        let Some(mut text) = super::read_if_present(&path)? else { return Ok(None) };
        if !text.starts_with('{') {
            text = host.secret_store.unseal(&text).map_err(|why| {
                format!("cannot decrypt what release {release} applied: {why}; keep the old key in `--age-key` too")
            })?;
        }
        super::parse(&text, &path).map(Some)
    }

    /// Stores it as the record of the step's release. A stage with `release: false` leaves the live release's as it is.
    pub fn save(&self, step: &StepContext) -> Fallible<()> {
        if step.is_part_of_release() && step.launch().stage.release {
            self.save_as(step.host(), step.release())?;
        }
        Ok(())
    }

    /// A record that may hold a secret is encrypted with the daemon's age key.
    pub fn save_as(&self, host: &Host, release: ReleaseId) -> Fallible<()> {
        let mut text = json!(self).to_string();
        if self.may_hold_secret() {
            text = host.secret_store.seal_record(&text)?;
        }
        Ok(write_durably(&host.folder.applied(release), &text)?)
    }

    fn may_hold_secret(&self) -> bool {
        let mut objects = self.entries.iter().map(|entry| &entry.object).chain(self.hooks.values().flatten());
        !self.own.taken_over().is_empty()
            || self.secret_sources.is_some()
            || objects.any(|object| object.is("Secret") || !object.secret_fields.is_empty())
    }

    /// The target, as the inventory names it.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    pub fn owned_by(self, owner: &str) -> Self {
        Self { owner: owner.to_owned(), ..self }
    }

    pub fn own_work(&self) -> &OwnWork {
        &self.own
    }

    pub fn set_own_work(&mut self, work: OwnWork) {
        self.own = work;
    }

    pub fn note_taken_over(&mut self, as_found: Vec<Object>) {
        self.own.note_taken_over(as_found);
    }

    pub fn into_taken_over(self) -> Vec<Object> {
        self.own.into_taken_over()
    }

    pub fn note_hook_run(&mut self, id: String) {
        self.own.note_hook_run(id);
    }

    pub fn has(&self, key: &Key) -> bool {
        self.entry(key).is_some()
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Entries can be changed here, and are added only through [`Self::add`], which keeps each object to one.
    pub fn entries_mut(&mut self) -> &mut [Entry] {
        &mut self.entries
    }

    pub fn retain_entries(&mut self, is_kept: impl FnMut(&Entry) -> bool) {
        self.entries.retain(is_kept);
    }

    pub fn entry(&self, key: &Key) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key() == *key)
    }

    pub fn entry_mut(&mut self, key: &Key) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.key() == *key)
    }

    /// Adds entries, in place of any for the same objects.
    pub fn add(&mut self, entries: Vec<Entry>) {
        let keys: BTreeSet<Key> = entries.iter().map(Entry::key).collect();
        self.entries.retain(|entry| !keys.contains(&entry.key()));
        self.entries.extend(entries);
    }

    pub fn entries_of<'a>(&'a self, release: &'a HelmRelease) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(move |entry| entry.is_in(release) && !entry.is_idle)
    }

    /// Returns the release of belay's under which the inventory has the revision that made these objects.
    pub fn revision_holder(&self, release: &HelmRelease) -> ReleaseId {
        self.entries_of(release).map(|entry| entry.by).max().unwrap_or(0)
    }

    /// Tells whether two records ask for the same of the cluster.
    pub fn has_objects_of(&self, other: &Self) -> bool {
        self.kept_up_bodies() == other.kept_up_bodies()
    }

    fn kept_up_bodies(&self) -> BTreeMap<Key, &Value> {
        self.entries.iter().filter(|entry| entry.is_kept_up()).map(|entry| (entry.key(), &entry.object.body)).collect()
    }

    /// Tells whether `release` is the last that deployed all the manifests.
    pub fn is_deployed_by(&self, release: ReleaseId) -> bool {
        self.deployed_by == release
    }

    /// The release that had deployed all the manifests before that.
    pub fn replaced(&self) -> Option<ReleaseId> {
        self.replaced
    }

    /// Notes that a step deploys all the manifests. Nothing is pruned until that step allows it.
    pub fn begin_deployment(&mut self, release: ReleaseId, step: StepName) {
        if self.deployed_by != release {
            self.replaced = (self.deployed_by > 0).then_some(self.deployed_by);
            self.deployed_by = release;
            self.prunes = false;
            self.objecting.clear();
        }
        self.objecting.insert(step);
    }

    pub fn allow_pruning(&mut self, step: &StepName) {
        self.prunes = true;
        self.objecting.remove(step);
    }

    /// Tells whether what the record does not have is to be deleted.
    pub fn is_exhaustive(&self) -> bool {
        self.prunes && self.objecting.is_empty()
    }

    pub fn colours(&self) -> Option<&Colours> {
        self.colours.as_ref()
    }

    pub fn set_colours(&mut self, colours: Colours) {
        self.colours = Some(colours);
    }

    /// Forgets the two Services, once no entry is of a colour.
    pub fn forget_unused_colours(&mut self) {
        if self.entries.iter().all(|entry| entry.side.is_none()) {
            self.colours = None;
        }
    }

    pub fn awaits_swap(&self) -> bool {
        self.colours.as_ref().is_some_and(|colours| colours.next_primary.is_some())
    }

    /// Returns the primary Service that has waited for the swap, if it is this one.
    pub fn take_next_primary(&mut self, primary: &Key) -> Option<Object> {
        self.colours.as_mut()?.next_primary.take_if(|next| next.key() == *primary)
    }

    /// Tells whether the colour that serves was made from the manifests that have this hash.
    pub fn is_serving(&self, digest: &str) -> bool {
        self.colours.as_ref().is_some_and(|colours| colours.digest == digest) && !self.awaits_swap()
    }

    pub fn skip_colour(&mut self, by: ReleaseId) {
        if let Some(colours) = &mut self.colours {
            colours.skipped_by = Some(by);
        }
    }

    /// Tells whether `release` found the manifests unchanged, and so deployed no colour.
    pub fn is_colour_skipped_by(&self, release: ReleaseId) -> bool {
        self.colours.as_ref().is_some_and(|colours| colours.skipped_by == Some(release))
    }

    pub fn has_hooks(&self) -> bool {
        !self.hooks.is_empty()
    }

    pub fn all_hooks(&self) -> Vec<Object> {
        let current = self.hooks.iter().filter(|(source, _)| self.has_source(source));
        current.flat_map(|(_, hooks)| hooks).cloned().collect()
    }

    pub fn hooks_mut(&mut self) -> impl Iterator<Item = &mut Object> {
        self.hooks.values_mut().flatten()
    }

    /// Sets the hooks of one source, and forgets those of sources that are gone.
    pub fn set_hooks(&mut self, source: String, hooks: Vec<Object>) {
        let mut all = std::mem::take(&mut self.hooks);
        all.insert(source.clone(), hooks);
        self.own.note_applied_source(source);
        all.retain(|source, hooks| !hooks.is_empty() && self.has_source(source));
        self.hooks = all;
    }

    /// A step that has left Git, or now has other inputs, takes its hooks with it.
    fn has_source(&self, source: &str) -> bool {
        self.own.has_applied_source(source) || self.entries.iter().any(|entry| entry.applier.source == source)
    }

    pub fn secret_sources(&self) -> Option<&SecretSources> {
        self.secret_sources.as_ref()
    }

    pub fn set_secret_sources(&mut self, sources: Option<SecretSources>) {
        self.secret_sources = sources;
    }

    /// Tells whether a rollback has put back its secrets' old values on purpose, which healing must then leave.
    pub fn has_restored_secrets(&self) -> bool {
        self.has_restored_secrets
    }

    pub fn set_restored_secrets(&mut self, has_restored_secrets: bool) {
        self.has_restored_secrets = has_restored_secrets;
    }

    /// Notes which secrets the objects that a step is applying were made from.
    pub fn note_secret_sources(&mut self, step: &StepContext) {
        self.has_restored_secrets = false;
        let hashes = step.inputs().secret_hashes();
        if !hashes.is_empty() {
            self.secret_sources = Some(SecretSources { context: step.launch().context.clone(), hashes });
        }
    }
}
