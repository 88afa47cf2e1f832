//! Wakes whoever waits for an object when it changes. All of them share one watch for each kind and namespace.
//!
//! A watch carries no state: those that it wakes read the object again. So a lost event, or a
//! login that may not watch, costs only time.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{SyncSender, TrySendError};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use kube::core::WatchEvent;
use serde_json::Value;

use super::api::ONLY_METADATA;
use super::connection::Connection;
use crate::base::sync::lock;
use crate::model::manifest::text;

const RECONNECT_DELAY: Duration = Duration::from_secs(2);

/// The watches of one connection, by the URL of their collection.
#[derive(Default)]
pub(super) struct Watches(Mutex<HashMap<String, Weak<Watch>>>);

/// A watch of one collection. It ends when its last listener drops it.
pub(super) struct Watch {
    state: Arc<WatchState>,
    task: tokio::task::AbortHandle,
}

/// What a watch shares with its task.
#[derive(Default)]
struct WatchState {
    listeners: Mutex<Vec<Listener>>,
    is_open: AtomicBool,
}

struct Listener {
    /// How the names of the objects that concern this listener start.
    prefix: String,
    wake: SyncSender<()>,
}

/// Sends to `wake` whenever an object changes that is in the collection, and whose name starts with `prefix`.
pub(super) fn listen(connection: &Connection, collection: String, prefix: &str, wake: SyncSender<()>) -> Arc<Watch> {
    let mut watches = lock(&connection.watches.0);
    watches.retain(|_, watch| watch.strong_count() > 0);
    let watch = match watches.get(&collection).and_then(Weak::upgrade) {
        Some(watch) => watch,
        None => Arc::new(Watch::start(connection, collection.clone())),
    };
    watches.insert(collection, Arc::downgrade(&watch));
    // The object may have changed just before.
    let _ = wake.try_send(());
    lock(&watch.state.listeners).push(Listener { prefix: prefix.to_owned(), wake });
    watch
}

impl Watch {
    fn start(connection: &Connection, url: String) -> Self {
        let state = Arc::new(WatchState::default());
        let task = connection.runtime.spawn(follow_for_ever(connection.client.clone(), url, state.clone()));
        Self { state, task: task.abort_handle() }
    }

    /// Tells whether events are arriving, as far as is known.
    pub fn is_open(&self) -> bool {
        self.state.is_open.load(Ordering::Relaxed)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl WatchState {
    /// Wakes the listeners that an object concerns, and forgets those that have left. Without a name, it wakes all.
    fn wake(&self, name: Option<&str>) {
        lock(&self.listeners).retain(|listener| {
            if name.is_some_and(|name| !name.starts_with(&listener.prefix)) {
                return true;
            }
            let has_left = matches!(listener.wake.try_send(()), Err(TrySendError::Disconnected(())));
            !has_left
        });
    }
}

async fn follow_for_ever(client: kube::Client, url: String, state: Arc<WatchState>) {
    loop {
        follow(&client, &url, &state).await;
        state.is_open.store(false, Ordering::Relaxed);
        tokio::time::sleep(RECONNECT_DELAY).await;
    }
}

/// Passes on events until the stream ends or fails. Why it has ended does not matter.
async fn follow(client: &kube::Client, url: &str, state: &WatchState) {
    let get = |query: &str, accept: &str| {
        http::Request::get(format!("{url}?{query}")).header("accept", accept).body(Vec::new())
    };
    let Ok(request) = get("limit=1", ONLY_METADATA) else { return };
    let Ok(list) = client.request::<Value>(request).await else { return };

    let query = format!("watch=true&timeoutSeconds=290&resourceVersion={}", text(&list["metadata"]["resourceVersion"]));
    let Ok(request) = get(&query, &ONLY_METADATA.replace("List", "")) else { return };
    let Ok(events) = client.request_events::<Value>(request).await else { return };
    state.is_open.store(true, Ordering::Relaxed);
    state.wake(None);

    let mut events = std::pin::pin!(events);
    while let Some(Ok(event)) = events.next().await {
        match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) | WatchEvent::Deleted(object) => {
                state.wake(object["metadata"]["name"].as_str());
            }
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(_) => return,
        }
    }
}
