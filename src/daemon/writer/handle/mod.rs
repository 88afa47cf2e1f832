//! How other threads reach the one that owns the state.

mod limited_tokens;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};

use tokio::sync::{oneshot, watch};

use super::actions::{adopt, removal_review};
use super::message::{ChoreContext, Message, Reply, Request};
use super::{Acted, Action, Hook};
use crate::base::time::Time;
use crate::daemon::git::Waker;
use crate::daemon::keys::Keys;
use crate::daemon::meters::Meters;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::runner::Inspector;
use crate::runner::delegate::Hub;
use crate::system::access::{self, Login, Principal};
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;

/// Sends the writer queries and requests, and holds what the API can use without waiting for the writer.
#[derive(Clone)]
pub struct Handle {
    sender: Sender<Message>,
    ready: Arc<AtomicBool>,
    pub folder: StateFolder,
    pub secret_store: SecretStore,
    pub keys: Arc<Keys>,
    pub hub: Arc<Hub>,
    pub meters: Meters,
    pub public_url: Option<String>,
    /// Grows whenever an answer may have changed.
    pub generation: watch::Sender<u64>,
    waker: Arc<OnceLock<Waker>>,
    /// Set once the daemon has a runner.
    inspector: Arc<OnceLock<Inspector>>,
}

impl Handle {
    pub(crate) fn new(
        sender: Sender<Message>,
        folder: StateFolder,
        secret_store: SecretStore,
        keys: Keys,
        hub: Arc<Hub>,
        public_url: Option<String>,
    ) -> Self {
        // A browser that has outlived a restart must not take the new count for its own.
        let generation = watch::Sender::new(Time::now().0.unsigned_abs());
        Self {
            sender,
            ready: Arc::default(),
            folder,
            secret_store,
            keys: keys.into(),
            hub,
            meters: Meters::default(),
            public_url,
            generation,
            waker: Arc::default(),
            inspector: Arc::default(),
        }
    }

    /// Returns who holds an API token.
    pub fn identify(&self, token: &str) -> Option<Principal> {
        self.keys.holder(access::hash(token))
    }

    pub(crate) fn set_inspector(&self, inspector: Inspector) {
        let _ = self.inspector.set(inspector);
    }

    pub(super) fn inspector(&self) -> Option<Inspector> {
        self.inspector.get().cloned()
    }

    pub(crate) fn set_waker(&self, waker: Waker) {
        let _ = self.waker.set(waker);
    }

    /// Has the watched repository read now.
    pub fn wake_source(&self) {
        if let Some(waker) = self.waker.get() {
            waker.wake();
        }
    }

    /// Returns false once the daemon has stopped.
    pub(crate) fn send(&self, message: Message) -> bool {
        self.sender.send(message).is_ok()
    }

    /// Tells whether the repository has been read, the state can be written, and no stop is under way.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    pub(super) fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    /// Runs `read` on the writer's thread. It changes nothing, so a panic in it fails only this request.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&DaemonState) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        self.ask(|reply| {
            Message::Query(Box::new(|daemon| {
                let answer = catch_unwind(AssertUnwindSafe(|| read(daemon)));
                let _ = reply.send(answer.unwrap_or_else(|_| Err(Rejection::after_panic())));
            }))
        })
        .await
    }

    /// Answers only once the action is on disk.
    pub async fn act(&self, action: Action, who: Principal) -> Result<Acted, Rejection> {
        let mut action = if who.reaches(None) {
            action
        } else {
            let who = who.clone();
            self.read(move |daemon| limited_tokens::check(&daemon.seen_by(&who), &action).map(|()| action)).await?
        };
        if let Action::Remove(request) = &mut action
            && !request.keep_objects
            && let Some(inspector) = self.inspector.get()
        {
            request.reviews = removal_review::review(self, inspector.clone(), request, &who).await?;
        }
        if let Action::Adopt(request) = &mut action {
            match adopt::check(self, request, &who).await {
                Ok(claims) => request.claims = claims,
                Err(refusal) => return self.redact_for(who, Err(refusal)).await,
            }
        }
        let result = self.request(Request::Action(action, who.clone())).await;
        self.redact_for(who, result).await
    }

    pub async fn hook(&self, hook: Hook) -> Result<Acted, Rejection> {
        let caller = if let Hook::Call { caller, .. } = &hook { Some(caller.clone()) } else { None };
        let result = self.request(Request::Hook(hook)).await;
        match caller {
            Some(caller) => self.redact_for(caller, result).await,
            None => result,
        }
    }

    /// Takes out of an answer what a token that is limited to some environments may not see.
    async fn redact_for(&self, who: Principal, result: Result<Acted, Rejection>) -> Result<Acted, Rejection> {
        if who.reaches(None) {
            return result;
        }
        self.read(move |daemon| limited_tokens::redact(&daemon.seen_by(&who), result)).await
    }

    pub async fn log_in(&self, login: Login) -> Result<Acted, Rejection> {
        self.request(Request::LogIn(login)).await
    }

    pub async fn log_out(&self, secret: &str) -> Result<Acted, Rejection> {
        self.request(Request::LogOut(access::hash(secret))).await
    }

    /// Has the writer do something, and blocks until that is on disk.
    pub(crate) fn chore<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ChoreContext) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Rejection> {
        let (reply, committed) = oneshot::channel();
        let (value_sender, value) = oneshot::channel();
        let chore = move |context: &ChoreContext| {
            let _ = value_sender.send(work(context)?);
            Ok(())
        };
        self.send(Message::Request(Box::new(Request::Chore(Box::new(chore))), reply));
        committed.blocking_recv().map_err(stopping)??;
        value.blocking_recv().map_err(stopping)
    }

    async fn request(&self, request: Request) -> Result<Acted, Rejection> {
        self.ask(|reply| Message::Request(Box::new(request), reply)).await
    }

    /// Sends a message that carries a channel for its reply, and waits for the reply.
    async fn ask<T>(&self, message: impl FnOnce(Reply<T>) -> Message) -> Result<T, Rejection> {
        let (reply, answer) = oneshot::channel();
        self.send(message(reply));
        answer.await.map_err(stopping)?
    }
}

impl Rejection {
    /// The panic's own message goes to the log only, as it may quote anything.
    pub fn after_panic() -> Self {
        RejectionCode::Internal.because(
            "belay failed while it worked out this answer",
            "deployments go on; the daemon's log has the cause, which is worth a bug report",
        )
    }
}

fn stopping(_: oneshot::error::RecvError) -> Rejection {
    RejectionCode::Unavailable.because("the daemon is stopping", "try again once it has restarted")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::daemon::clock::Clock;
    use crate::daemon::store::Store;
    use crate::runner::delegate::DelegateTimeouts;

    #[tokio::test]
    async fn a_panic_in_a_query_fails_that_request_and_the_writer_answers_the_next() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = StateFolder::create(&temporary.path().join("state")).unwrap();
        let secret_store = SecretStore::new(None, folder.age_key());
        let timeouts = DelegateTimeouts { lease: Duration::from_secs(60), wait: Duration::from_secs(60) };
        let hub = Hub::new(folder.clone(), secret_store.clone(), timeouts, Box::new(|_, _| {})).unwrap();
        let (sender, messages) = std::sync::mpsc::channel();
        let handle = Handle::new(sender, folder, secret_store, Keys::new("token", Clock(None)), hub, None);
        std::thread::spawn(move || {
            let daemon = DaemonState::load(Store::in_memory().unwrap()).unwrap();
            while let Ok(Message::Query(answer)) = messages.recv() {
                answer(&daemon);
            }
        });

        let failure = handle.read::<()>(|_| panic!("a fault in a page")).await.unwrap_err();
        assert_eq!(failure.code.status(), 500);
        assert!(handle.read(crate::daemon::queries::status).await.unwrap().targets.is_empty());
    }
}
