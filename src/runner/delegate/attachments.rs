//! What goes with an attempt to its delegate: the files and the secrets that its step may read, and no others.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::protocol::{Bytes, LARGEST_BAGGAGE};
use crate::base::expr::{SEALED, Secrets, Trace};
use crate::base::snapshot::ObjectId;
use crate::base::sync::lock;
use crate::engine::{Launch, StageContext};
use crate::model::entities::unscoped;
use crate::runner::bundle::{self, Digest, Root};
use crate::runner::step_runner::{self, runner_of};
use crate::system::secrets::{DelegatedSecrets, Keyring, SecretStore};
use crate::system::state_folder::StateFolder;

/// The daemon keeps the only lasting copy of these, so any delegate can carry on or roll back another's work.
#[derive(Default)]
pub(super) struct Attachments {
    pub carried: Vec<PathBuf>,
    pub returned: Vec<PathBuf>,
    pub snapshots: Vec<ObjectId>,
    /// The carried files that may be encrypted.
    sealed: BTreeSet<PathBuf>,
}

pub(super) fn roots(folder: &StateFolder, paths: &[PathBuf]) -> Vec<Root> {
    paths.iter().map(|path| (path.clone(), folder.path().join(path))).collect()
}

impl Attachments {
    pub fn of(launch: &Launch, folder: &StateFolder) -> Self {
        let mut files = runner_of(&launch.step).map(|runner| runner.delegate_files(launch, folder)).unwrap_or_default();
        let own_tag = step_runner::tag_of(&launch.step);
        for other in step_runner::registered().iter().filter(|kind| Some(kind.tag) != own_tag) {
            files.read.extend(other.runner.files_for_other_kinds(launch, folder));
        }
        let carried: BTreeSet<&PathBuf> = files.read.iter().chain(&files.sealed).chain(&files.returned).collect();
        let mut snapshots = BTreeSet::from([launch.setting.origin.commit.tree]);
        snapshots.extend(files.snapshots);
        Self {
            carried: carried.into_iter().cloned().collect(),
            returned: files.returned,
            snapshots: snapshots.into_iter().collect(),
            sealed: files.sealed.into_iter().collect(),
        }
    }

    pub fn loan(
        &self,
        launch: &Launch,
        folder: &StateFolder,
        secret_store: &SecretStore,
    ) -> io::Result<DelegatedSecrets> {
        let (spec, mut scope, mut trace) = (&launch.setting.spec, launch.scope(), Trace::default());
        let lender = Arc::new(Lender { keyring: secret_store.with(spec.secrets.clone()), lent: Mutex::default() });
        scope.reveal(lender.clone());
        // Tracing finds those in branches that depend on what the step finds, and evaluating those whose names are worked out.
        for template in spec.read_by(&launch.stage, &launch.step) {
            scope.trace(template, false, &mut trace);
            let _ = scope.value(template);
        }
        // A `rollback` step is the failed release's, and may have to render the files of the one before it.
        if let Some(previous) = launch.previous.as_ref().filter(|_| launch.step.is_declarative()) {
            let older =
                Arc::new(Lender { keyring: secret_store.with(previous.spec.secrets.clone()), lent: Mutex::default() });
            let setting = StageContext::of_release(previous);
            let mut scope = setting.spec.scope(&setting.spec.stages[0], Some(setting.facts()), &setting.outputs);
            scope.reveal(older.clone());
            for template in &setting.spec.file_expressions {
                let _ = scope.value(template);
            }
            for (id, value) in std::mem::take(&mut *lock(&older.lent)) {
                lock(&lender.lent).entry(id).or_insert(value);
            }
        }
        let records = self.sealed.iter().filter_map(|path| std::fs::read_to_string(folder.path().join(path)).ok());
        let sealed = records.filter(|text| !text.starts_with('{')).map(|text| format!("{SEALED}{text}"));
        trace.secrets.into_iter().filter_map(|used| used.id).chain(sealed).for_each(|id| drop(lender.value(&id)));
        let values = lock(&lender.lent).clone();
        Ok(DelegatedSecrets { values, recipient: secret_store.recipient()? })
    }
}

/// Notes each secret that is asked for. One that the daemon lacks may be the delegate's own.
#[derive(Debug)]
struct Lender {
    keyring: Keyring,
    lent: Mutex<BTreeMap<String, String>>,
}

impl Secrets for Lender {
    fn value(&self, id: &str) -> Result<String, String> {
        let Ok(value) = self.keyring.value(id) else { return Ok(String::new()) };
        let key = if id.starts_with(SEALED) { id } else { unscoped(id) };
        lock(&self.lent).insert(key.to_owned(), value.clone());
        Ok(value)
    }

    fn file(&self, id: &str) -> Result<String, String> {
        self.value(id).map(|_| String::new())
    }
}

struct Limited(Vec<u8>, usize);

impl Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > self.1 {
            return Err(io::Error::other(format!(
                "they are larger than {} MiB; keep large files out of BELAY_RELEASE_DIR",
                self.1 >> 20
            )));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn pack(roots: &[Root], releases: usize) -> io::Result<(Bytes, Digest)> {
    let mut archive = Limited(Vec::new(), releases * LARGEST_BAGGAGE);
    bundle::pack(roots, &mut archive).map(|digest| (Bytes(archive.0), digest))
}
