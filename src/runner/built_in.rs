//! Runs a built-in step on the attempt's own thread. It keeps no result, as it is safe to run again.

use std::fs::File;
use std::sync::Arc;

use super::attempt::Attempt;
use super::own_log::Log;
use super::secrets::AttemptSecrets;
use super::{Shared, checkout};
use crate::engine::{Launch, Release, Report};
use crate::model::manifest::health::HealthChecks;
use crate::steps::kubernetes::{self, Host, Inspection, Listings};
use crate::system::progress::{Fallible, Observer};
use crate::system::secrets::SecretStore;
use crate::system::tools::Tools;

impl Shared {
    pub(super) fn with_host<T>(&self, secret_store: &SecretStore, tools: Tools, act: impl FnOnce(&Host) -> T) -> T {
        let trees = |id| self.workspaces.tree(id);
        act(&Host {
            folder: &self.folder,
            secret_store,
            objects: &*self.objects,
            trees: &trees,
            claims: &self.claims,
            tools,
        })
    }
}

impl Attempt<'_> {
    /// `lock` is held, so no helm of an earlier daemon is still at work.
    pub fn run_built_in(&self, launch: &Launch, lock: &File) -> std::io::Result<Report> {
        let secrets = self.secrets(launch)?;
        self.keep_secrets_in(&secrets.folder)?;
        let log = match self.open_log(&secrets) {
            Ok(log) => log,
            Err(report) => return Ok(*report),
        };
        let scratch = self.folder.join("scratch");
        checkout::remove(&scratch)?;
        let tools = Tools { scratch, private: &secrets.folder, lock: Some(lock), observer: &log };
        let mut report = self
            .runner
            .with_host(&self.secret_store, tools, |host| kubernetes::run(launch, host, &self.folder.join("journal")));
        let _ = checkout::remove(&secrets.folder);
        if let Report::Succeeded(outputs) | Report::Unhealthy { outputs, .. } = &mut report {
            outputs.values_mut().filter(|value| value.contains('\n')).for_each(|value| *value = log.masked(value));
        }
        log.conclude(&mut report);
        Ok(report)
    }
}

/// Compares live releases with their clusters, from any thread.
#[derive(Clone)]
pub struct Inspector(pub(super) Arc<Shared>);

impl Inspector {
    pub fn inspect(
        &self,
        release: &Release,
        checks: &HealthChecks,
        last: Option<Inspection>,
        listings: &mut Listings,
    ) -> Result<Option<Inspection>, String> {
        self.with_host(release, |host| host.inspect(release, checks, last, listings))
    }

    /// Lends `look` a host that only reads, and masks the release's secrets in its error.
    pub fn with_host<T>(&self, release: &Release, look: impl FnOnce(&Host) -> Fallible<T>) -> Result<T, String> {
        let secrets = AttemptSecrets::new(&self.0.secret_store, &release.spec.secrets, &release.outputs)
            .map_err(|error| error.to_string())?;
        let log = Log::new(None, None, Vec::new());
        let private = &secrets.folder;
        let tools = Tools { scratch: private.join("scratch"), private, lock: None, observer: &log };
        let result = self.0.with_host(&self.0.secret_store, tools, look);
        let _ = checkout::remove(&secrets.folder);
        result.map_err(|fault| {
            secrets.all().iter().for_each(|secret| log.hide(secret));
            log.masked(&fault.to_string())
        })
    }
}
