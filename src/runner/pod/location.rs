//! Where a step's pod is. That is on disk from before the pod is made until it has been deleted, whatever becomes of its step.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::manifests::login_of;
use super::{POD, TIME_TO_ANSWER};
use crate::base::expr::{Template, text_of};
use crate::engine::{AttemptId, Launch};
use crate::model::entities::{Pods, unscoped};
use crate::runner::attempt::Attempt;
use crate::system::cluster::{self, Access, Address, Api, is_label, kubeconfig_of};
use crate::system::files::{entries, read_json, write_durably};
use crate::system::progress::{Fallible, Fault, Unobserved};
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;

const TRY_AGAIN_AFTER: Duration = Duration::from_secs(10);
/// By then its cluster has deleted it.
const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 24 * 3600);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Placed {
    attempt: AttemptId,
    context: String,
    /// A connector's, encrypted. Its secrets may be gone before the pod is.
    kubeconfig: Option<String>,
    pub namespace: String,
    pub name: String,
}

impl Placed {
    /// Decides where an attempt's pod goes, and writes that down. An attempt that has a place keeps it.
    pub fn choose(attempt: &Attempt, launch: &Launch, pods: &Pods) -> Fallible<Self> {
        if let Some(earlier) = read_json(&attempt.folder.join(POD)) {
            return Ok(earlier);
        }
        let mut scope = launch.scope();
        scope.reveal(Arc::new(attempt.secret_store.with(launch.setting.spec.secrets.clone())));
        let evaluate = |text: Option<&Template>| {
            let value = text.map(|text| scope.value(text).map_err(|error| error.explain())).transpose()?;
            Ok::<_, Fault>(value.map(|found| text_of(&found.value)))
        };
        let connector = launch.setting.spec.connector(pods.connector.as_ref());
        let named = pods.context.as_ref().or(connector.and_then(|connector| connector.context.as_ref()));
        let context = evaluate(named)?.or(evaluate(pods.connector.as_ref())?.map(|name| unscoped(&name).to_owned()));
        let given = connector.filter(|connector| connector.url.is_some());
        let given = given.map(|connector| kubeconfig_of(connector, context.clone(), evaluate)).transpose()?;
        let access = Access::find(context.as_deref(), given.as_deref())?;
        let namespace = evaluate(pods.namespace.as_ref())?.or(attempt.runner.settings.pod_namespace.clone());
        let namespace = namespace.unwrap_or_else(|| access.namespace().to_owned());
        if !is_label(&namespace, 63) {
            return Err(format!("`{namespace}` cannot name a namespace").into());
        }
        let name = format!("belay-{}-{:.8}", attempt.id, crate::system::access::new_secret()?);
        let kubeconfig = given.map(|text| attempt.secret_store.seal(&text)).transpose()?;
        let placed = Placed { attempt: attempt.id, context: access.context, kubeconfig, namespace, name };
        for path in [attempt.runner.folder.pods().join(&placed.name), attempt.folder.join(POD)] {
            write_durably(&path, &serde_json::json!(placed).to_string())?;
        }
        Ok(placed)
    }

    pub fn connect(&self, secret_store: &SecretStore) -> Fallible<Api<'static>> {
        let given = self
            .kubeconfig
            .as_ref()
            .map(|sealed| secret_store.unseal(sealed).map_err(|error| error.to_string()))
            .transpose()?;
        Api::connect(Access::find(Some(&self.context), given.as_deref())?, &Unobserved, TIME_TO_ANSWER)
    }

    /// Tells whether its attempt is no longer waited for.
    pub fn is_given_up(&self, folder: &StateFolder) -> bool {
        match std::fs::read(folder.attempt(self.attempt).join(POD)) {
            Ok(text) => serde_json::from_slice::<Self>(&text).is_ok_and(|other| other != *self),
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        }
    }

    /// With `waits`, the script may be running, and has stopped when this returns.
    pub fn delete(&self, api: &Api, folder: &StateFolder, waits: bool) -> Fallible<()> {
        let name = &self.name;
        for (version, kind, name) in
            [("v1", "Pod", name), ("v1", "Secret", name), ("v1", "Secret", &login_of(name)), ("batch/v1", "Job", name)]
        {
            let address = Address::new(version, kind, &self.namespace, name);
            // Without the right to read one, belay has hardly made it.
            let live = api
                .get(&address)
                .or_else(|fault| if fault.code() == Some(403) && !waits { Ok(None) } else { Err(fault) })?;
            let Some(live) = live else { continue };
            api.delete(&address, &live)?;
            if waits && kind == "Pod" {
                cluster::await_deletion(api, &address, &live)?;
            }
        }
        Ok(crate::runner::remove_all(&folder.pods().join(name))?)
    }

    /// Keeps trying, on a thread of its own.
    pub fn delete_later(self, folder: StateFolder, secret_store: SecretStore) {
        let record = folder.pods().join(&self.name);
        let _ = std::thread::Builder::new().name("leftover pod".into()).spawn(move || {
            for tries in 0.. {
                let Err(fault) = self.connect(&secret_store).and_then(|api| self.delete(&api, &folder, false)) else {
                    return;
                };
                (tries == 0).then(|| tracing::warn!("cannot delete the pod {} yet: {fault}", self.name));
                let age =
                    record.metadata().and_then(|found| found.modified()).ok().and_then(|made| made.elapsed().ok());
                if age.is_none_or(|age| age > GIVE_UP_AFTER) {
                    return drop(std::fs::remove_file(record));
                }
                std::thread::sleep(TRY_AGAIN_AFTER);
            }
        });
    }
}

/// Deletes the pods that an earlier daemon has left, except those of attempts that are still under way.
pub fn sweep(folder: &StateFolder, secret_store: &SecretStore) {
    let records = entries(folder.pods());
    let all = records.filter_map(|record| read_json::<Placed>(&record.path()));
    all.filter(|placed| placed.is_given_up(folder))
        .for_each(|placed| placed.delete_later(folder.clone(), secret_store.clone()));
}
