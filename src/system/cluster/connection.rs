//! One client for each cluster and login, which every step shares.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::{Semaphore, SemaphorePermit};

use kube::client::AuthError;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tokio::runtime::Handle;

use super::Access;
use super::watch::Watches;
use crate::base::sync::lock;
use crate::base::text::causes;

/// Certificates on disk are rotated, and kinds come and go, so nothing is kept for longer than this.
const LIFETIME: Duration = Duration::from_secs(600);
/// Each request under way takes a connection, and a share of the server.
const MOST_REQUESTS: usize = 32;
const LOGIN_TIME: Duration = Duration::from_secs(60);

/// Started on first use, so a daemon that deploys only scripts pays nothing for it.
static RUNTIME: LazyLock<Result<Handle, String>> = LazyLock::new(|| {
    let started = tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
        let handle = runtime.handle().clone();
        let drive = move || runtime.block_on(std::future::pending::<()>());
        std::thread::Builder::new().name("clusters".into()).spawn(drive).map(|_| handle)
    });
    started.map_err(|error| format!("cannot start a thread: {error}"))
});
/// By kubeconfig.
static CONNECTIONS: LazyLock<Mutex<HashMap<String, Arc<Connection>>>> = LazyLock::new(Mutex::default);

pub(super) struct Connection {
    pub client: kube::Client,
    pub runtime: Handle,
    pub server: String,
    /// The kinds of each API version.
    pub kinds: Mutex<HashMap<String, Arc<Value>>>,
    pub watches: Watches,
    turns: Semaphore,
    made: Instant,
}

impl Connection {
    pub fn shared(access: &Access) -> Result<Arc<Self>, String> {
        let config = access.kubeconfig(None);
        let cached = {
            let mut all = lock(&CONNECTIONS);
            all.retain(|_, connection| connection.made.elapsed() < LIFETIME);
            all.get(&config).cloned()
        };
        let open = || Self::open(&config).map_err(|why| format!("cannot use the context `{}`: {why}", access.context));
        cached.map_or_else(
            || open().map(|new| lock(&CONNECTIONS).entry(config.clone()).or_insert(new.into()).clone()),
            Ok,
        )
    }

    /// Waits until fewer requests are under way, unless it `is_stopped` first.
    pub fn turn(&self, is_stopped: impl Fn() -> bool) -> Option<SemaphorePermit<'_>> {
        self.runtime.block_on(async {
            let mut turn = std::pin::pin!(self.turns.acquire());
            while !is_stopped() {
                if let Ok(turn) = tokio::time::timeout(Duration::from_secs(1), &mut turn).await {
                    return turn.ok();
                }
            }
            None
        })
    }

    /// Makes the next caller log in again.
    pub fn forget(access: &Access) {
        lock(&CONNECTIONS).remove(&access.kubeconfig(None));
    }

    fn open(config: &str) -> Result<Self, String> {
        let runtime = RUNTIME.clone()?;
        let config: Kubeconfig = serde_json::from_str(config).map_err(|error| error.to_string())?;
        let (client, server) = runtime.block_on(async {
            let config = kube::Config::from_custom_kubeconfig(config, &KubeConfigOptions::default()).await;
            let mut config = config.map_err(|error| causes(&error))?;
            config.default_retry = false;
            let server = config.cluster_url.to_string();
            // This runs the exec plugin, if there is one.
            let login = tokio::task::spawn_blocking(|| kube::Client::try_from(config).map_err(explain_login));
            let client = tokio::time::timeout(LOGIN_TIME, login)
                .await
                .map_err(|_| "its exec plugin did not end within a minute")?;
            Ok::<_, String>((client.map_err(|error| error.to_string())??, server))
        })?;
        Ok(Self {
            client,
            runtime,
            server,
            kinds: Mutex::default(),
            watches: Watches::default(),
            turns: Semaphore::new(MOST_REQUESTS),
            made: Instant::now(),
        })
    }
}

/// The crate's own messages quote what a plugin printed, which may be a token.
pub(super) fn explain_login(error: kube::Error) -> String {
    match error {
        kube::Error::Auth(AuthError::AuthExecRun { cmd, out }) => {
            format!(
                "its exec plugin `{cmd}` ended with {}: {}",
                out.status,
                String::from_utf8_lossy(&out.stderr).trim()
            )
        }
        kube::Error::Auth(AuthError::AuthExecParse(_)) => "its exec plugin printed no ExecCredential".to_owned(),
        other => causes(&other),
    }
}
