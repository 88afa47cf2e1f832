//! What a release has applied, and what an attempt has decided.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::engine::ReleaseId;
use crate::model::manifest::{DIRECT_APPLY, Key, Object, fields};
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::render::{Applier, HelmRelease};
use crate::steps::kubernetes::rollback::secrets::SecretSources;
use crate::steps::kubernetes::state::inventory::Part;
use crate::system::cluster::Address;
use crate::system::files::write_durably;
use crate::system::progress::Fallible;

/// Every object that the target should have. A release starts from its predecessor's, so one that
/// only scales or restarts still has a whole record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub owner: String,
    pub entries: Vec<Entry>,
    /// The release that last deployed all the manifests, and the one that was live before it.
    pub deployed_by: ReleaseId,
    pub replaced: Option<ReleaseId>,
    /// Whether a step of that deployment asked that everything else be deleted.
    pub prunes: bool,
    /// The steps of that deployment that said otherwise, or have not become healthy.
    pub objecting: BTreeSet<StepName>,
    pub colours: Option<Colours>,
    pub own: OwnWork,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_sources: Option<SecretSources>,
    /// Whether a rollback has put back its secrets' old values on purpose, which healing must then leave.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_restored_secrets: bool,
    /// By the source of the step that rendered them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hooks: BTreeMap<String, Vec<Object>>,
}

/// A stage's id and a step's.
pub type StepName = (String, String);

/// What this very release has done, which its successor does not inherit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OwnWork {
    /// What it took over, as it was before.
    pub taken_over: Vec<Object>,
    /// The steps that have applied manifests, and their sources.
    pub steps: BTreeSet<StepName>,
    pub sources: BTreeSet<String>,
    /// What those steps rendered, and what they made of that, such as a colour.
    pub rendered: BTreeSet<Key>,
    pub claimed: BTreeSet<Key>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub hooks_run: BTreeSet<String>,
}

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
        release.iter().for_each(|release| release.mark(&mut self.object));
        Self { helm: release.cloned(), ..self }
    }

    pub fn manager(&self) -> &'static str {
        if self.helm.is_some() { fields::HELM } else { fields::BELAY }
    }

    /// A Job, such as a migration, has done its work. Making it again would do that work again.
    pub fn is_kept_up(&self) -> bool {
        !self.is_idle && !self.object.is("Job")
    }
}

pub fn awaited<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<Address> {
    let objects = entries.into_iter().map(|entry| &entry.object);
    objects.filter(|object| object.annotation(DIRECT_APPLY) != "true").map(Address::of).collect()
}

impl Record {
    pub fn find(&mut self, key: &Key) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.object.key() == *key)
    }

    pub fn add(&mut self, entries: Vec<Entry>) {
        let keys = BTreeSet::from_iter(entries.iter().map(|entry| entry.object.key()));
        self.entries.retain(|entry| !keys.contains(&entry.object.key()));
        self.entries.extend(entries);
    }

    pub fn has(&self, key: &Key) -> bool {
        self.entries.iter().any(|entry| entry.object.key() == *key)
    }

    pub fn entries_of<'a>(&'a self, release: &'a HelmRelease) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(move |entry| entry.helm.as_ref() == Some(release) && !entry.is_idle)
    }

    /// Returns the release of belay's under which the inventory has the revision that made these objects.
    pub fn revision_holder(&self, release: &HelmRelease) -> ReleaseId {
        self.entries_of(release).map(|entry| entry.by).max().unwrap_or(0)
    }

    /// Tells whether two records ask for the same of the cluster.
    pub fn has_objects_of(&self, other: &Self) -> bool {
        let bodies = |record: &Self| {
            let entries = record.entries.iter().filter(|entry| entry.is_kept_up());
            BTreeMap::from_iter(entries.map(|entry| (entry.object.key(), entry.object.body.clone())))
        };
        bodies(self) == bodies(other)
    }

    pub fn all_hooks(&self) -> Vec<Object> {
        let current = self.hooks.iter().filter(|(source, _)| self.has_source(source));
        current.flat_map(|(_, hooks)| hooks).cloned().collect()
    }

    pub fn forget_stale_hooks(&mut self) {
        let mut hooks = std::mem::take(&mut self.hooks);
        hooks.retain(|source, hooks| !hooks.is_empty() && self.has_source(source));
        self.hooks = hooks;
    }

    /// A step that has left Git, or now has other inputs, takes its hooks with it.
    fn has_source(&self, source: &str) -> bool {
        self.own.sources.contains(source) || self.entries.iter().any(|entry| entry.applier.source == source)
    }

    pub fn inherited(self) -> Self {
        Self { own: OwnWork::default(), ..self }
    }

    /// Tells whether what it does not have is to be deleted.
    pub fn is_exhaustive(&self) -> bool {
        self.prunes && self.objecting.is_empty()
    }

    /// One that may hold a secret is encrypted with the daemon's age key.
    pub fn save(&self, host: &Host, release: ReleaseId) -> Fallible<()> {
        let mut text = json!(self).to_string();
        let mut objects = self.entries.iter().map(|entry| &entry.object).chain(self.hooks.values().flatten());
        if !self.own.taken_over.is_empty()
            || self.secret_sources.is_some()
            || objects.any(|object| object.is("Secret") || !object.secret_fields.is_empty())
        {
            text = host.secret_store.seal_record(&text)?;
        }
        Ok(write_durably(&host.folder.applied(release), &text)?)
    }

    pub fn load(host: &Host, release: ReleaseId) -> Fallible<Option<Self>> {
        let path = host.folder.applied(release);
        let Some(mut text) = read(&path)? else { return Ok(None) };
        if !text.starts_with('{') {
            let sealed = |why| {
                format!("cannot decrypt what release {release} applied: {why}; keep the old key in `--age-key` too")
            };
            text = host.secret_store.unseal(&text).map_err(sealed)?;
        }
        parse(&text, &path).map(Some)
    }
}

pub fn read(path: &Path) -> io::Result<Option<String>> {
    std::fs::read_to_string(path)
        .map(Some)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

pub fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Fallible<T> {
    serde_json::from_str(text)
        .map_err(|_| format!("{} is damaged; restore it from a backup, or delete it", path.display()).into())
}

/// Makes a repeated attempt set "green", as its first try did, rather than swap again.
pub struct Journal {
    path: PathBuf,
    decisions: BTreeMap<String, Value>,
}

impl Journal {
    const CHANGED: &str = "changed";

    pub fn open(path: &Path) -> Fallible<Self> {
        let decisions = read(path)?.map(|text| parse(&text, path)).transpose()?.unwrap_or_default();
        Ok(Self { path: path.into(), decisions })
    }

    pub fn recall<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_value(self.decisions.get(name)?.clone()).ok()
    }

    pub fn note(&mut self, name: &str, decision: &impl Serialize) -> Fallible<()> {
        self.decisions.insert(name.to_owned(), json!(decision));
        Ok(write_durably(&self.path, &json!(self.decisions).to_string())?)
    }

    /// Returns what an earlier try decided, or else decides.
    pub fn decide<T: Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        decide: impl FnOnce() -> Fallible<T>,
    ) -> Fallible<T> {
        self.recall(name)
            .map_or_else(|| decide().and_then(|decision| self.note(name, &decision).map(|()| decision)), Ok)
    }

    /// Must come before the first write to the cluster.
    pub fn begin_changes(&mut self) -> Fallible<()> {
        self.decide(Self::CHANGED, || Ok(true)).map(drop)
    }

    pub fn has_changed_things(&self) -> bool {
        self.decisions.contains_key(Self::CHANGED)
    }
}
