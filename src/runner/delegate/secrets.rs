//! The secrets that go with an attempt to its delegate: those that its step may read, and no others.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use super::attachments::Attachments;
use crate::base::expr::{SEALED, SecretUnavailable, Secrets, Trace};
use crate::base::sync::lock;
use crate::engine::{Launch, Release, StageContext};
use crate::model::entities::unscoped;
use crate::model::plan::DeploymentSpec;
use crate::system::secrets::{DelegatedSecrets, Keyring, SecretStore};
use crate::system::state_folder::StateFolder;

/// Finds the secrets by evaluating the step's expressions, and recording which secrets they ask for.
pub(super) fn secrets_for_delegate(
    launch: &Launch,
    attachments: &Attachments,
    folder: &StateFolder,
    secret_store: &SecretStore,
) -> io::Result<DelegatedSecrets> {
    let spec = &launch.context.spec;
    let recorder = SecretRecorder::new(secret_store, spec);
    let mut scope = launch.scope();
    scope.set_secrets(recorder.clone());
    let mut trace = Trace::default();
    for template in spec.read_by(&launch.stage, &launch.step) {
        // Tracing finds the secrets in branches that depend on what the step finds.
        scope.trace(template, false, &mut trace);
        // Evaluating finds the secrets whose names are computed.
        let _ = scope.value(template);
    }

    // A `rollback` step is the failed release's, and may have to render the files of the release before it.
    if let Some(previous) = &launch.previous
        && launch.step.is_declarative()
    {
        for (id, value) in secrets_in_files(previous, secret_store) {
            lock(&recorder.recorded).entry(id).or_insert(value);
        }
    }
    for id in trace.secrets.into_iter().filter_map(|used| used.id) {
        recorder.record(&id);
    }
    // The delegate has no key for the daemon's encrypted records. A record that is not encrypted is plain JSON.
    for path in &attachments.sealed {
        if let Ok(text) = fs::read_to_string(folder.path().join(path))
            && !text.starts_with('{')
        {
            recorder.record(&format!("{SEALED}{text}"));
        }
    }
    Ok(DelegatedSecrets { values: recorder.take(), recipient: secret_store.recipient()? })
}

/// Returns the secrets that a release's files read.
fn secrets_in_files(release: &Release, secret_store: &SecretStore) -> BTreeMap<String, String> {
    let recorder = SecretRecorder::new(secret_store, &release.spec);
    let context = StageContext::of_release(release);
    let mut scope = context.spec.scope(&context.spec.stages[0], Some(context.facts()), &context.outputs);
    scope.set_secrets(recorder.clone());
    for template in &context.spec.file_expressions {
        let _ = scope.value(template);
    }
    recorder.take()
}

/// Notes the value of each secret that is asked for.
#[derive(Debug)]
struct SecretRecorder {
    keyring: Keyring,
    recorded: Mutex<BTreeMap<String, String>>,
}

impl SecretRecorder {
    fn new(secret_store: &SecretStore, spec: &DeploymentSpec) -> Arc<Self> {
        Arc::new(Self { keyring: secret_store.with(spec.secrets.clone()), recorded: Mutex::default() })
    }

    /// A secret that the daemon lacks is no error, as it may be the delegate's own.
    fn record(&self, id: &str) -> Option<String> {
        let value = self.keyring.value(id).ok()?;
        let key = if id.starts_with(SEALED) { id } else { unscoped(id) };
        lock(&self.recorded).insert(key.to_owned(), value.clone());
        Some(value)
    }

    fn take(&self) -> BTreeMap<String, String> {
        std::mem::take(&mut lock(&self.recorded))
    }
}

impl Secrets for SecretRecorder {
    fn value(&self, id: &str) -> Result<String, SecretUnavailable> {
        Ok(self.record(id).unwrap_or_default())
    }

    fn file(&self, id: &str) -> Result<String, SecretUnavailable> {
        self.record(id);
        Ok(String::new())
    }
}
