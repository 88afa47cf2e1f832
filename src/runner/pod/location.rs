//! Where a step's pod is, and how it is deleted.
//!
//! The location is on disk from before the pod is made until the pod has been deleted, whatever becomes of its step.
//! One copy is in the attempt's folder, and one in the state folder's list of pods to delete.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::manifests::login_secret_name;
use crate::base::expr::{Scope, Template, text_of};
use crate::engine::{AttemptId, Launch};
use crate::model::entities::{Pods, unscoped};
use crate::runner::attempt::Attempt;
use crate::runner::attempt_folder::POD;
use crate::runner::remove_all;
use crate::system::access::new_secret;
use crate::system::cluster::{self, Access, Address, Api, is_label, kubeconfig_of};
use crate::system::files::{entries, read_json, write_durably};
use crate::system::progress::{Fallible, Unobserved};
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;

const TIME_TO_ANSWER: Duration = Duration::from_secs(30);
const RETRY_DELETION_AFTER: Duration = Duration::from_secs(10);
/// By then the cluster has deleted the pod by itself.
const GIVE_UP_DELETION_AFTER: Duration = Duration::from_secs(3 * 24 * 3600);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct PodLocation {
    attempt: AttemptId,
    context: String,
    /// The connector's kubeconfig, encrypted. It is kept, as the connector's secrets may be gone before the pod is.
    kubeconfig: Option<String>,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Deletion {
    Request,
    AwaitPod,
}

impl PodLocation {
    /// Decides where an attempt's pod goes, and writes that down. An attempt that has a location keeps it.
    pub fn choose(attempt: &Attempt, launch: &Launch, settings: &Pods) -> Fallible<Self> {
        if let Some(earlier) = read_json(&attempt.folder.join(POD)) {
            return Ok(earlier);
        }
        let spec = &launch.context.spec;
        let mut scope = launch.scope();
        scope.set_secrets(Arc::new(attempt.secret_store.with(spec.secrets.clone())));

        // The context is the stage's, or else the connector's, or else is named like the connector.
        let connector = spec.connector(settings.connector.as_ref());
        let connector_context = connector.and_then(|connector| connector.context.as_ref());
        let named_context = evaluate(&scope, settings.context.as_ref().or(connector_context))?;
        let connector_name = evaluate(&scope, settings.connector.as_ref())?;
        let context = named_context.or(connector_name.map(|name| unscoped(&name).to_owned()));

        let mut kubeconfig = None;
        if let Some(connector) = connector
            && connector.url.is_some()
        {
            kubeconfig = Some(kubeconfig_of(connector, context.clone(), |template| evaluate(&scope, template))?);
        }
        let access = Access::find(context.as_deref(), kubeconfig.as_deref())?;

        let namespace = evaluate(&scope, settings.namespace.as_ref())?
            .or_else(|| attempt.runner.settings.pod_namespace.clone())
            .unwrap_or_else(|| access.namespace().to_owned());
        if !is_label(&namespace, 63) {
            return Err(format!("`{namespace}` cannot name a namespace").into());
        }

        let name = format!("belay-{}-{:.8}", attempt.id, new_secret()?);
        let kubeconfig = kubeconfig.map(|text| attempt.secret_store.seal(&text)).transpose()?;
        let location = Self { attempt: attempt.id, context: access.context, kubeconfig, namespace, name };
        let json = serde_json::json!(location).to_string();
        write_durably(&location.deletion_reminder(attempt.state_folder()), &json)?;
        write_durably(&attempt.folder.join(POD), &json)?;
        Ok(location)
    }

    pub fn connect(&self, secret_store: &SecretStore) -> Fallible<Api<'static>> {
        let kubeconfig = match &self.kubeconfig {
            Some(ciphertext) => Some(secret_store.unseal(ciphertext).map_err(|error| error.to_string())?),
            None => None,
        };
        Api::connect(Access::find(Some(&self.context), kubeconfig.as_deref())?, &Unobserved, TIME_TO_ANSWER)
    }

    /// Tells whether nobody waits for this pod any more: its attempt is gone, or has another pod.
    pub fn is_abandoned(&self, folder: &StateFolder) -> bool {
        match fs::read(folder.attempt(self.attempt).join(POD)) {
            Ok(json) => serde_json::from_slice::<Self>(&json).is_ok_and(|current| current != *self),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    /// Returns the file that exists until the pod has been deleted.
    fn deletion_reminder(&self, folder: &StateFolder) -> PathBuf {
        folder.pods().join(&self.name)
    }

    pub fn is_awaiting_deletion(&self, folder: &StateFolder) -> bool {
        self.deletion_reminder(folder).exists()
    }

    /// Deletes the pod, its secrets and the Job that owns them.
    pub fn delete(&self, api: &Api, folder: &StateFolder) -> Fallible<()> {
        self.delete_objects(api, folder, Deletion::Request)
    }

    /// Like [`Self::delete`], for a script that may be running. The script has stopped when this returns.
    pub fn delete_and_wait(&self, api: &Api, folder: &StateFolder) -> Fallible<()> {
        self.delete_objects(api, folder, Deletion::AwaitPod)
    }

    fn delete_objects(&self, api: &Api, folder: &StateFolder, deletion: Deletion) -> Fallible<()> {
        let objects = [
            ("v1", "Pod", &self.name),
            ("v1", "Secret", &self.name),
            ("v1", "Secret", &login_secret_name(&self.name)),
            ("batch/v1", "Job", &self.name),
        ];
        for (version, kind, name) in objects {
            let address = Address::new(version, kind, &self.namespace, name);
            let live = match api.get(&address) {
                Ok(Some(live)) => live,
                Ok(None) => continue,
                // Without the right to read such an object, belay has hardly made one.
                Err(fault) if fault.code() == Some(403) && deletion == Deletion::Request => continue,
                Err(fault) => return Err(fault),
            };
            api.delete(&address, &live)?;
            if deletion == Deletion::AwaitPod && kind == "Pod" {
                cluster::await_deletion(api, &address, &live)?;
            }
        }
        Ok(remove_all(&self.deletion_reminder(folder))?)
    }

    /// Keeps trying to delete the pod, on a thread of its own.
    pub fn delete_in_background(self, folder: StateFolder, secret_store: SecretStore) {
        let thread = std::thread::Builder::new().name("leftover pod".into());
        let _ = thread.spawn(move || self.keep_deleting(&folder, &secret_store));
    }

    fn keep_deleting(&self, folder: &StateFolder, secret_store: &SecretStore) {
        let reminder = self.deletion_reminder(folder);
        let mut has_warned = false;
        while let Err(fault) = self.connect(secret_store).and_then(|api| self.delete(&api, folder)) {
            if !has_warned {
                tracing::warn!("cannot delete the pod {} yet: {fault}", self.name);
                has_warned = true;
            }
            if age_of(&reminder).is_none_or(|age| age > GIVE_UP_DELETION_AFTER) {
                let _ = fs::remove_file(reminder);
                return;
            }
            std::thread::sleep(RETRY_DELETION_AFTER);
        }
    }
}

fn evaluate(scope: &Scope, template: Option<&Template>) -> Fallible<Option<String>> {
    let Some(template) = template else { return Ok(None) };
    let evaluated = scope.value(template).map_err(|error| error.explain())?;
    Ok(Some(text_of(&evaluated.value)))
}

fn age_of(file: &Path) -> Option<Duration> {
    file.metadata().ok()?.modified().ok()?.elapsed().ok()
}

/// Deletes the pods that an earlier daemon has left, except those of attempts that are still under way.
pub fn sweep(folder: &StateFolder, secret_store: &SecretStore) {
    for reminder in entries(folder.pods()) {
        if let Some(location) = read_json::<PodLocation>(&reminder.path())
            && location.is_abandoned(folder)
        {
            location.delete_in_background(folder.clone(), secret_store.clone());
        }
    }
}
