//! How other threads reach the one that owns the state.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;

use tokio::sync::oneshot;

use super::{Acted, Action};
use crate::engine::{AttemptId, Report};
use crate::report::{Query, Rejection, RejectionCode};
use crate::source::{Listing, SourceError};
use crate::store::StateFolder;

pub(super) type Reply<T> = oneshot::Sender<Result<T, Rejection>>;

pub(super) enum Message {
    Listed(Result<Listing, SourceError>),
    Finished(AttemptId, Report),
    Ask(Query, Reply<serde_json::Value>),
    /// With the name of whoever asks.
    Act(Action, String, Reply<Acted>),
    Stop,
}

#[derive(Clone)]
pub struct Handle {
    sender: Sender<Message>,
    ready: Arc<AtomicBool>,
    pub folder: StateFolder,
}

impl Handle {
    pub(super) fn new(sender: Sender<Message>, folder: StateFolder) -> Self {
        Self { sender, ready: Arc::default(), folder }
    }

    /// Returns false once the daemon has stopped.
    pub(super) fn send(&self, message: Message) -> bool {
        self.sender.send(message).is_ok()
    }

    /// Tells whether the repository has been read, the state can be written, and no stop is under way.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    pub(super) fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    pub async fn ask(&self, query: Query) -> Result<serde_json::Value, Rejection> {
        self.request(|reply| Message::Ask(query, reply)).await
    }

    /// Answers only once the action is on disk.
    pub async fn act(&self, action: Action, actor: String) -> Result<Acted, Rejection> {
        self.request(|reply| Message::Act(action, actor, reply)).await
    }

    async fn request<T>(&self, message: impl FnOnce(Reply<T>) -> Message) -> Result<T, Rejection> {
        let (reply, answer) = oneshot::channel();
        self.send(message(reply));
        answer.await.unwrap_or_else(|_| {
            Err(RejectionCode::Unavailable.because("the daemon is stopping", "try again once it has restarted"))
        })
    }
}
