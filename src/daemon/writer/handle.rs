//! How other threads reach the one that owns the state.

mod limited;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};

use tokio::sync::oneshot;

use super::Hook;
use super::core::Core;
use super::keys::Keys;
use super::meters::Meters;
use super::{Acted, Action};
use crate::base::snapshot::ObjectId;
use crate::daemon::git::Waker;
use crate::daemon::git::{Listing, SourceError};
use crate::daemon::queries::{Rejection, RejectionCode, World};
use crate::daemon::registry::Watch;
use crate::daemon::store::{StateFolder, StoreError};
use crate::engine::{AttemptId, Report};
use crate::runner::Inspector;
use crate::runner::delegate::Hub;
use crate::system::access::Login;
use crate::system::access::{self, Principal};
use crate::system::secrets::SecretStore;
use tokio::sync::watch;

pub(super) type Reply<T> = oneshot::Sender<Result<T, Rejection>>;

type Chore = dyn FnOnce(&mut Core) -> Result<(), StoreError> + Send;

pub(super) enum Message {
    Listed(Result<Listing, SourceError>),
    OtherListed(String, Result<Listing, SourceError>),
    Finished(AttemptId, Report),
    Stalled(AttemptId, Option<crate::engine::Stall>),
    Tags(Box<Watch>, Result<Vec<String>, String>),
    Drift(u64, crate::daemon::drift::Finding),
    Sent(Box<crate::daemon::store::OutboxMessage>, Result<(), crate::daemon::notifications::channels::Unsent>),
    Ask(Box<dyn FnOnce(&World) + Send>),
    Act(Box<Request>, Reply<Acted>),
    Stop,
}

pub(super) enum Request {
    Action(Action, Principal),
    Hook(Hook),
    LogIn(Login),
    LogOut(ObjectId),
    Chore(Box<Chore>),
}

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
    pub(super) inspector: Arc<OnceLock<Inspector>>,
}

impl Handle {
    pub(super) fn new(
        sender: Sender<Message>,
        folder: StateFolder,
        secret_store: SecretStore,
        keys: Keys,
        hub: Arc<Hub>,
        public_url: Option<String>,
    ) -> Self {
        // A browser that has outlived a restart must not take the new count for its own.
        let generation = watch::Sender::new(crate::base::time::Time::now().0.unsigned_abs());
        let (ready, meters, waker, inspector) = Default::default();
        Self {
            sender,
            ready,
            folder,
            secret_store,
            keys: keys.into(),
            hub,
            meters,
            public_url,
            generation,
            waker,
            inspector,
        }
    }

    pub fn identify(&self, token: &str) -> Option<Principal> {
        self.keys.holder(access::hash(token))
    }

    pub(super) fn set_waker(&self, waker: Waker) {
        let _ = self.waker.set(waker);
    }

    pub fn wake_source(&self) {
        self.waker.get().into_iter().for_each(Waker::wake);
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

    /// Runs `read` on the writer's thread. It changes nothing, so a panic in it fails only this request.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&World) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        self.request(|reply| {
            Message::Ask(Box::new(|world| {
                let answer = catch_unwind(AssertUnwindSafe(|| read(world)));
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
            self.read(move |world| limited::check(&world.seen_by(&who), &action).map(|()| action)).await?
        };
        self.review_removal(&mut action, &who).await?;
        let result = self.request(|reply| Message::Act(Request::Action(action, who.clone()).into(), reply)).await;
        self.redact_for(who, result).await
    }

    pub async fn hook(&self, hook: Hook) -> Result<Acted, Rejection> {
        let caller = if let Hook::Call { caller, .. } = &hook { Some(caller.clone()) } else { None };
        let result = self.request(|reply| Message::Act(Request::Hook(hook).into(), reply)).await;
        match caller {
            Some(caller) => self.redact_for(caller, result).await,
            None => result,
        }
    }

    async fn redact_for(&self, who: Principal, result: Result<Acted, Rejection>) -> Result<Acted, Rejection> {
        if who.reaches(None) {
            return result;
        }
        self.read(move |world| limited::redact(&world.seen_by(&who), result)).await
    }

    pub async fn log_in(&self, login: Login) -> Result<Acted, Rejection> {
        self.request(|reply| Message::Act(Request::LogIn(login).into(), reply)).await
    }

    pub async fn log_out(&self, secret: &str) -> Result<Acted, Rejection> {
        self.request(|reply| Message::Act(Request::LogOut(access::hash(secret)).into(), reply)).await
    }

    /// Has the writer do something, and blocks until that is on disk.
    pub(super) fn chore<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Core) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Rejection> {
        let ((reply, stored), (sender, result)) = (oneshot::channel(), oneshot::channel());
        let chore = move |core: &mut Core| work(core).map(|value| drop(sender.send(value)));
        self.send(Message::Act(Request::Chore(Box::new(chore)).into(), reply));
        stored.blocking_recv().map_err(stopping)?.and_then(|_| result.blocking_recv().map_err(stopping))
    }

    async fn request<T>(&self, message: impl FnOnce(Reply<T>) -> Message) -> Result<T, Rejection> {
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
    use crate::daemon::store::Store;
    use crate::daemon::writer::Clock;
    use crate::runner::delegate::Patience;

    #[tokio::test]
    async fn a_panic_in_a_query_fails_that_request_and_the_writer_answers_the_next() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = StateFolder::create(&temporary.path().join("state")).unwrap();
        let secret_store = SecretStore::new(None, folder.age_key());
        let patience = Patience { lease: Duration::from_secs(60), wait: Duration::from_secs(60) };
        let hub = Hub::new(folder.clone(), secret_store.clone(), patience, Box::new(|_, _| {})).unwrap();
        let (sender, messages) = std::sync::mpsc::channel();
        let handle = Handle::new(sender, folder, secret_store, Keys::new("token", Clock(None)), hub, None);
        std::thread::spawn(move || {
            let world = World::load(Store::in_memory().unwrap()).unwrap();
            while let Ok(Message::Ask(answer)) = messages.recv() {
                answer(&world);
            }
        });

        let failure = handle.read::<()>(|_| panic!("a fault in a page")).await.unwrap_err();
        assert_eq!(failure.code.status(), 500);
        assert!(handle.read(World::status).await.unwrap().targets.is_empty());
    }
}
