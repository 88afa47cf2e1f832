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

/// Each with how the names that concern it start.
type Listeners = Arc<Mutex<Vec<(String, SyncSender<()>)>>>;

#[derive(Default)]
pub(super) struct Watches(Mutex<HashMap<String, Weak<Watch>>>);

/// It ends when the last of those who listen drops it.
pub(super) struct Watch {
    listeners: Listeners,
    task: tokio::task::AbortHandle,
    is_open: Arc<AtomicBool>,
}

impl Watch {
    pub fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Relaxed)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Connection {
    pub fn listen(&self, collection: String, prefix: &str, bell: SyncSender<()>) -> Arc<Watch> {
        let mut all = lock(&self.watches.0);
        all.retain(|_, watch| watch.strong_count() > 0);
        let watch = all.get(&collection).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (listeners, client, url) = (Listeners::default(), self.client.clone(), collection.clone());
            let (heard, is_open) = (listeners.clone(), Arc::new(AtomicBool::new(false)));
            let open = is_open.clone();
            let task = self.runtime.spawn(async move {
                loop {
                    let _ = follow(&client, &url, &heard, &open).await;
                    open.store(false, Ordering::Relaxed);
                    tokio::time::sleep(Duration::from_secs(2)).await;
                }
            });
            Arc::new(Watch { listeners, task: task.abort_handle(), is_open })
        });
        all.insert(collection, Arc::downgrade(&watch));
        // The object may have changed just before.
        let _ = bell.try_send(());
        lock(&watch.listeners).push((prefix.to_owned(), bell));
        watch
    }
}

/// Without a name, it wakes everyone.
fn ring(listeners: &Listeners, name: Option<&str>) {
    lock(listeners).retain(|(prefix, bell)| {
        name.is_some_and(|name| !name.starts_with(prefix))
            || !matches!(bell.try_send(()), Err(TrySendError::Disconnected(())))
    });
}

async fn follow(client: &kube::Client, url: &str, listeners: &Listeners, is_open: &AtomicBool) -> Option<()> {
    let get = |query: &str, accept: &str| {
        http::Request::get(format!("{url}?{query}")).header("accept", accept).body(Vec::new()).ok()
    };
    let list: Value = client.request(get("limit=1", ONLY_METADATA)?).await.ok()?;
    let query = format!("watch=true&timeoutSeconds=290&resourceVersion={}", text(&list["metadata"]["resourceVersion"]));
    let events = client.request_events::<Value>(get(&query, &ONLY_METADATA.replace("List", ""))?).await.ok()?;
    is_open.store(true, Ordering::Relaxed);
    ring(listeners, None);
    let mut events = std::pin::pin!(events);
    loop {
        match events.next().await?.ok()? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) | WatchEvent::Deleted(object) => {
                ring(listeners, object["metadata"]["name"].as_str());
            }
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(_) => return None,
        }
    }
}
