//! Servers on loopback that stand for a user's service, or for a hosted one that takes notifications.

use std::collections::VecDeque;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse};
use serde_json::Value;

use crate::support::wait_for;

/// Serves a router on a thread of its own, until the tests end. Returns the server's URL.
pub fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).await })
    });
    url
}

/// A request that a [`Receiver`] got.
#[derive(Clone)]
pub struct Received {
    /// With its query.
    pub path: String,
    pub headers: HeaderMap,
    pub text: String,
    /// `Null` if the body is empty.
    pub json: Value,
}

/// A status, and any `Retry-After`.
type Answer = (u16, Option<&'static str>);

/// A server that records every request. It answers 202 by default, and never answers `/hang`.
pub struct Receiver {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
    /// The answers to the next requests, in order.
    pub answers: Arc<Mutex<VecDeque<Answer>>>,
}

impl Receiver {
    pub fn start() -> Self {
        let received = Arc::new(Mutex::new(Vec::new()));
        let answers = Arc::new(Mutex::new(VecDeque::<Answer>::new()));
        let shared_received = received.clone();
        let shared_answers = answers.clone();
        let answer = async move |request: Request| {
            let (head, body) = request.into_parts();
            let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            let text = String::from_utf8(bytes.into()).unwrap();
            let json = if text.is_empty() { Value::Null } else { text.parse().unwrap() };
            shared_received.lock().unwrap().push(Received {
                path: head.uri.to_string(),
                headers: head.headers,
                text,
                json,
            });
            if head.uri == "/hang" {
                return std::future::pending().await;
            }
            let (status, retry_after) = shared_answers.lock().unwrap().pop_front().unwrap_or((202, None));
            let status = StatusCode::from_u16(status).unwrap();
            let headers = AppendHeaders(retry_after.map(|value| ("retry-after", value)));
            (status, headers, head.uri.to_string()).into_response()
        };
        Self { url: serve(Router::new().fallback(answer)), received, answers }
    }

    /// Lists the requests so far whose path starts with `prefix`, oldest first.
    pub fn under(&self, prefix: &str) -> Vec<Received> {
        self.received.lock().unwrap().iter().filter(|request| request.path.starts_with(prefix)).cloned().collect()
    }

    /// Waits for at least `count` requests under a path, and returns all of them.
    pub fn wait(&self, prefix: &str, count: usize) -> Vec<Received> {
        wait_for(&format!("{count} requests to {prefix}"), || {
            let requests = self.under(prefix);
            (requests.len() >= count).then_some(requests)
        })
    }
}
