//! Accepts connections, and keeps clients from using up the file descriptors that deployments need.
//!
//! A plain cap on connections would let idle clients lock everyone else out. So when the cap is reached, the
//! connections that are open are asked to make room.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

/// Connections may take one in this many of the process's file descriptors.
pub const DESCRIPTORS_PER_CONNECTION: u64 = 4;
const MOST_CONNECTIONS: u64 = 16_384;
const TIME_FOR_HANDSHAKE: Duration = Duration::from_secs(10);
/// This also bounds the idle time between two requests.
const TIME_FOR_HEADERS: Duration = Duration::from_secs(30);
/// A connection this new is never asked to make room, so that its client has time to send a request.
const TIME_TO_BEGIN: Duration = Duration::from_secs(1);
/// How long a request that is under way may go on, once its connection has been asked to make room.
const TIME_TO_FINISH: Duration = Duration::from_secs(3);
const ASK_FOR_ROOM_EVERY: Duration = Duration::from_millis(20);

/// The connections that may be open, on all listeners together.
pub struct Slots {
    free: Arc<Semaphore>,
    /// Notified while a client waits for a slot.
    wanted: Notify,
}

impl Slots {
    pub fn new() -> Arc<Self> {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let count = (descriptors / DESCRIPTORS_PER_CONNECTION).min(MOST_CONNECTIONS);
        Arc::new(Self { free: Arc::new(Semaphore::new(count as usize)), wanted: Notify::new() })
    }

    /// Waits for a free slot, and asks other connections to make room meanwhile.
    async fn take(&self) -> OwnedSemaphorePermit {
        loop {
            let free_slot = self.free.clone().acquire_owned();
            if let Ok(Ok(slot)) = timeout(ASK_FOR_ROOM_EVERY, free_slot).await {
                return slot;
            }
            // Asking once is not enough: a connection that was too new to give way may be old enough now.
            self.wanted.notify_waiters();
        }
    }

    /// Completes when the calling connection should give its slot to another client.
    async fn asked_to_make_room(&self) {
        sleep(TIME_TO_BEGIN).await;
        self.wanted.notified().await;
    }
}

/// Serves a listener forever. Clients beyond the limit wait in the kernel's queue, where they cost the process nothing.
pub async fn serve(mut listener: TcpListener, tls: Option<TlsAcceptor>, router: Router, slots: Arc<Slots>) {
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        let slot = slots.take().await;
        let connection = serve_connection(stream, tls.clone(), router.clone(), slots.clone());
        tokio::spawn(async move {
            connection.await;
            drop(slot);
        });
    }
}

async fn serve_connection(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router, slots: Arc<Slots>) {
    let Some(tls) = tls else { return serve_http(stream, router, &slots).await };
    let handshake = tokio::select! {
        handshake = timeout(TIME_FOR_HANDSHAKE, tls.accept(stream)) => handshake,
        () = slots.asked_to_make_room() => return,
    };
    if let Ok(Ok(stream)) = handshake {
        serve_http(stream, router, &slots).await;
    }
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, slots: &Slots) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_FOR_HEADERS)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let mut connection = pin!(connection);
    tokio::select! {
        _ = connection.as_mut() => {}
        () = slots.asked_to_make_room() => {
            // This closes an idle connection at once, and a busy one after its answer.
            connection.as_mut().graceful_shutdown();
            let _ = timeout(TIME_TO_FINISH, connection).await;
        }
    }
}
