//! Polls OCI registries for the tags of images, on behalf of artifact triggers.

mod challenge;
mod client;
mod tags;

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

pub use tags::{is_higher, newest, partition_tags, was_readable_in_0_1, why_unfit};

use crate::base::snapshot::ObjectId;
use crate::base::text::causes;
use crate::daemon::store::recorded_settings::KNOWN_TAGS;
use crate::model::entities::ArtifactWatch;
use crate::system::secrets::{SecretError, SecretStore};

/// One artifact trigger of a pipeline, with what is needed to poll for it.
#[derive(Clone, Debug)]
pub struct Watch {
    pub pipeline: String,
    pub spec: ArtifactWatch,
    /// The encrypted password, if the repository holds the secret that the trigger names.
    pub ciphertext: Option<String>,
    /// Tells apart a pipeline's triggers that look for the same tags. It is 0 for the first of them, 1 for the next,
    /// and so on.
    pub ordinal: usize,
}

impl Watch {
    /// Identifies the watch in the store. A trigger that looks for other tags is another watch, and starts afresh.
    pub fn key(&self) -> String {
        let identity =
            serde_json::json!([self.pipeline, self.spec.image, self.spec.semver, self.spec.pattern, self.ordinal]);
        KNOWN_TAGS.replace('*', &ObjectId::sha256(identity.to_string().as_bytes()).to_string())
    }
}

/// Why a look at a registry has given no tags.
#[derive(Debug, thiserror::Error)]
pub enum PollError {
    #[error(transparent)]
    ReadPassword(#[from] SecretError),
    #[error("{}", causes(.0))]
    ListTags(client::ListTagsError),
}

/// Starts a thread that polls the watches last sent to it, and hands each answer to `deliver`.
///
/// The thread ends when the returned sender is dropped.
pub fn poll(
    secret_store: SecretStore,
    deliver: impl Fn(Watch, Result<Vec<String>, PollError>) + Send + 'static,
) -> std::io::Result<Sender<Vec<Watch>>> {
    let (sender, updates) = mpsc::channel();
    let poller = Poller { secret_store, watches: Vec::new(), last_polled: HashMap::new() };
    std::thread::Builder::new().name("registries".into()).spawn(move || poller.run(&updates, deliver))?;
    Ok(sender)
}

struct Poller {
    secret_store: SecretStore,
    watches: Vec<Watch>,
    /// When each watch's last poll ended, by the watch's key.
    last_polled: HashMap<String, Instant>,
}

impl Poller {
    /// Waits until the next watch is due, and polls it. A new list of watches cuts the wait short.
    fn run(mut self, updates: &Receiver<Vec<Watch>>, deliver: impl Fn(Watch, Result<Vec<String>, PollError>)) {
        loop {
            let next = self.watches.iter().min_by_key(|watch| self.time_until_due(watch)).cloned();
            let pause = next.as_ref().map_or(Duration::MAX, |watch| self.time_until_due(watch));
            match updates.recv_timeout(pause) {
                Ok(watches) => self.watches = watches,
                Err(RecvTimeoutError::Timeout) => {
                    let Some(watch) = next else { return };
                    let tags = self.list_tags(&watch);
                    self.last_polled.insert(watch.key(), Instant::now());
                    deliver(watch, tags);
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn time_until_due(&self, watch: &Watch) -> Duration {
        match self.last_polled.get(&watch.key()) {
            Some(last) => watch.spec.interval.0.saturating_sub(last.elapsed()),
            None => Duration::ZERO,
        }
    }

    fn list_tags(&self, watch: &Watch) -> Result<Vec<String>, PollError> {
        let password = match &watch.spec.secret {
            Some(id) => Some(self.secret_store.get(id, watch.ciphertext.as_deref())?),
            None => None,
        };
        client::list_tags(&watch.spec, password).map_err(PollError::ListTags)
    }
}
