//! One client for each cluster and login, which every step shares.

use std::collections::HashMap;
use std::io;
use std::process::ExitStatus;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use kube::client::AuthError;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinError;

use super::Access;
use super::watch::Watches;
use crate::base::sync::lock;
use crate::base::text::causes;
use crate::system::progress::Fault;

/// Certificates on disk are rotated, and kinds come and go, so no connection is shared for longer than this.
const LIFETIME: Duration = Duration::from_secs(600);
/// Each request under way takes a socket, and a share of the server.
const MOST_REQUESTS: usize = 32;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

/// Started on first use, so a daemon that deploys only scripts pays nothing for it.
static RUNTIME: LazyLock<io::Result<Handle>> = LazyLock::new(start_runtime);
/// By kubeconfig.
static CONNECTIONS: LazyLock<Mutex<HashMap<String, Arc<Connection>>>> = LazyLock::new(Mutex::default);

#[derive(Debug, thiserror::Error)]
#[error("cannot use the context `{context}`: {cause}")]
pub(super) struct ConnectError {
    context: String,
    cause: LoginError,
}

impl From<ConnectError> for Fault {
    fn from(error: ConnectError) -> Self {
        Self::Other(error.to_string())
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LoginError {
    #[error("cannot start a thread: {0}")]
    StartRuntime(&'static io::Error),
    #[error(transparent)]
    ParseKubeconfig(serde_json::Error),
    #[error("{}", causes(.0))]
    LoadKubeconfig(Box<KubeconfigError>),
    #[error("its exec plugin `{command}` ended with {status}: {stderr}")]
    PluginFailed { command: String, status: ExitStatus, stderr: String },
    #[error("its exec plugin printed no ExecCredential")]
    PluginGaveNoCredential,
    #[error("its exec plugin did not end within a minute")]
    PluginTimedOut,
    #[error(transparent)]
    Panicked(JoinError),
    #[error("{}", causes(.0))]
    Client(Box<kube::Error>),
}

/// The kube crate's own errors quote what a plugin printed, which may be a token, so those are not kept.
impl From<kube::Error> for LoginError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Auth(AuthError::AuthExecRun { cmd, out }) => {
                let stderr = String::from_utf8_lossy(&out.stderr).trim().to_owned();
                Self::PluginFailed { command: cmd, status: out.status, stderr }
            }
            kube::Error::Auth(AuthError::AuthExecParse(_)) => Self::PluginGaveNoCredential,
            other => Self::Client(other.into()),
        }
    }
}

pub(super) struct Connection {
    pub client: kube::Client,
    pub runtime: Handle,
    pub server: String,
    /// Discovery's list of kinds for each API version.
    pub kinds: Mutex<HashMap<String, Arc<Value>>>,
    pub watches: Watches,
    request_permits: Semaphore,
    opened_at: Instant,
}

impl Connection {
    /// Returns the connection for a login, and opens it if there is none.
    pub fn shared(access: &Access) -> Result<Arc<Self>, ConnectError> {
        let kubeconfig = access.kubeconfig(None);
        if let Some(connection) = Self::cached(&kubeconfig) {
            return Ok(connection);
        }
        // Logging in may be slow, so the lock is not held meanwhile. If two threads race, the first to finish wins.
        let opened =
            Self::open(&kubeconfig).map_err(|cause| ConnectError { context: access.context.clone(), cause })?;
        Ok(lock(&CONNECTIONS).entry(kubeconfig).or_insert(Arc::new(opened)).clone())
    }

    /// Makes the next caller log in again.
    pub fn forget(access: &Access) {
        lock(&CONNECTIONS).remove(&access.kubeconfig(None));
    }

    /// Waits until there is room for another request. Returns `None` if the caller is stopped first.
    pub fn acquire_permit(&self, is_stopped: impl Fn() -> bool) -> Option<SemaphorePermit<'_>> {
        self.runtime.block_on(async {
            let mut acquiring = std::pin::pin!(self.request_permits.acquire());
            while !is_stopped() {
                if let Ok(permit) = tokio::time::timeout(Duration::from_secs(1), &mut acquiring).await {
                    return permit.ok();
                }
            }
            None
        })
    }

    fn cached(kubeconfig: &str) -> Option<Arc<Self>> {
        let mut connections = lock(&CONNECTIONS);
        connections.retain(|_, connection| connection.opened_at.elapsed() < LIFETIME);
        connections.get(kubeconfig).cloned()
    }

    fn open(kubeconfig: &str) -> Result<Self, LoginError> {
        let runtime = RUNTIME.as_ref().map_err(LoginError::StartRuntime)?.clone();
        let kubeconfig: Kubeconfig = serde_json::from_str(kubeconfig).map_err(LoginError::ParseKubeconfig)?;
        let config = runtime.block_on(kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()));
        let mut config = config.map_err(|error| LoginError::LoadKubeconfig(error.into()))?;
        config.default_retry = false;
        let server = config.cluster_url.to_string();
        let client = runtime.block_on(log_in(config))?;
        Ok(Self {
            client,
            runtime,
            server,
            kinds: Mutex::default(),
            watches: Watches::default(),
            request_permits: Semaphore::new(MOST_REQUESTS),
            opened_at: Instant::now(),
        })
    }
}

fn start_runtime() -> io::Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("clusters".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// Makes a client, which runs the kubeconfig's exec plugin if it has one.
async fn log_in(config: kube::Config) -> Result<kube::Client, LoginError> {
    let login = tokio::task::spawn_blocking(|| kube::Client::try_from(config).map_err(LoginError::from));
    match tokio::time::timeout(LOGIN_TIMEOUT, login).await {
        Ok(Ok(client)) => client,
        Ok(Err(panic)) => Err(LoginError::Panicked(panic)),
        Err(_) => Err(LoginError::PluginTimedOut),
    }
}
