//! Runs a built-in step on the attempt's own thread. It keeps no result, as it is safe to run again.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError};

use super::attempt::Attempt;
use super::secrets::AttemptSecrets;
use super::supervisor::STOP;
use super::{Shared, checkout};
use crate::engine::{Launch, Release, Report};
use crate::progress::{Fallible, Observer};
use crate::render::Tools;
use crate::secrets::Masker;
use crate::snapshot::Tree;
use crate::steps::kubernetes::{self, Host, Inspection, Listings};

struct Log {
    file: Option<File>,
    stop: Option<PathBuf>,
    hidden: RefCell<Vec<String>>,
    /// `None` when a secret has been added since it was made.
    masker: RefCell<Option<Masker>>,
}

impl Log {
    fn new(file: Option<File>, stop: Option<PathBuf>, hidden: Vec<String>) -> Self {
        Self { file, stop, hidden: hidden.into(), masker: None.into() }
    }

    fn masked(&self, text: &str) -> String {
        self.masker.borrow_mut().get_or_insert_with(|| Masker::new(&self.hidden.borrow())).hide(text)
    }
}

impl Observer for Log {
    fn say(&self, line: &str) {
        // A log that cannot be written is no reason to fail a deployment.
        let _ = self.file.as_ref().map(|mut file| file.write_all(format!("{}\n", self.masked(line)).as_bytes()));
    }

    fn hide(&self, secret: &str) {
        if !self.hidden.borrow().iter().any(|known| known == secret) {
            self.hidden.borrow_mut().push(secret.to_owned());
            self.masker.take();
        }
    }

    fn is_stopped(&self) -> bool {
        self.stop.as_ref().is_some_and(|file| file.exists())
    }
}

impl Shared {
    pub(super) fn with_host<T>(&self, tools: Tools, act: impl FnOnce(&Host) -> T) -> T {
        // The steps of one run share a snapshot, and the next shares most of it.
        let trees = |id| {
            let mut last = self.last_tree.lock().unwrap_or_else(PoisonError::into_inner);
            *last = Tree::load(id, &*self.objects, Some(&last))?;
            Ok(last.clone())
        };
        act(&Host {
            folder: &self.folder,
            vault: &self.vault,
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
        let secrets = AttemptSecrets::new(&self.runner.vault, &launch.setting.recipe.secrets)?;
        self.keep_secrets_in(&secrets.folder)?;
        let (path, scratch) = (self.runner.folder.log(self.id), self.folder.join("scratch"));
        checkout::remove(&scratch)?;
        let file = path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| File::options().append(true).create(true).open(&path));
        let log = Log::new(file.ok(), Some(self.folder.join(STOP)), secrets.all());
        let tools = Tools { scratch, private: &secrets.folder, lock: Some(lock), observer: &log };
        let mut report =
            self.runner.with_host(tools, |host| kubernetes::run(launch, host, &self.folder.join("journal")));
        let _ = checkout::remove(&secrets.folder);
        match &mut report {
            Report::Succeeded(outputs) => {
                let long = outputs.values_mut().filter(|value| value.contains('\n'));
                long.for_each(|value| *value = log.masked(value));
            }
            Report::Failed(message, _) | Report::Refused(message) | Report::Unconfirmed(message) => {
                log.say(message);
                *message = log.masked(message);
            }
            Report::Stopped | Report::Unstarted(_) | Report::Lost => {}
        }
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
        last: Option<Inspection>,
        listings: &mut Listings,
    ) -> Result<Option<Inspection>, String> {
        let inspect = |private: &Path, log: &Log| -> Fallible<_> {
            let tools = Tools { scratch: private.join("scratch"), private, lock: None, observer: log };
            self.0.with_host(tools, |host| host.inspect(release, last, listings))
        };
        let secrets = AttemptSecrets::new(&self.0.vault, &release.recipe.secrets).map_err(|error| error.to_string())?;
        let log = Log::new(None, None, Vec::new());
        let result = inspect(&secrets.folder, &log);
        let _ = checkout::remove(&secrets.folder);
        result.map_err(|fault| {
            secrets.all().iter().for_each(|secret| log.hide(secret));
            log.masked(&fault.to_string())
        })
    }
}
