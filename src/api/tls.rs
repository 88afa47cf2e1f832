//! Serves TLS, with a certificate that is read again whenever its file changes.

use crate::sync::lock;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{ServerConfig, crypto};
use tokio_rustls::server::TlsStream;

const TIME_TO_GREET: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Identity {
    files: [PathBuf; 2],
    loaded: Mutex<([Option<SystemTime>; 2], Arc<CertifiedKey>)>,
}

fn changed_at(files: &[PathBuf; 2]) -> [Option<SystemTime>; 2] {
    files.each_ref().map(|file| file.metadata().and_then(|found| found.modified()).ok())
}

fn read([certificate, key]: &[PathBuf; 2]) -> Result<Arc<CertifiedKey>, String> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.map_err(|error| format!("cannot read the certificate {}: {error}", certificate.display()))?;
    let private =
        PrivateKeyDer::from_pem_file(key).map_err(|error| format!("cannot read the key {}: {error}", key.display()))?;
    let pair = CertifiedKey::from_der(chain, private, &crypto::aws_lc_rs::default_provider());
    pair.map(Arc::new).map_err(|error| format!("{} and {} are no pair: {error}", certificate.display(), key.display()))
}

impl Identity {
    pub fn load(certificate: PathBuf, key: PathBuf) -> Result<Self, String> {
        let files = [certificate, key];
        Ok(Self { loaded: (changed_at(&files), read(&files)?).into(), files })
    }
}

impl ResolvesServerCert for Identity {
    /// Between the writing of the two files they are no pair, and the old one stays.
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        let (mut loaded, now) = (lock(&self.loaded), changed_at(&self.files));
        if std::mem::replace(&mut loaded.0, now) != now {
            read(&self.files).map_or_else(|why| tracing::warn!("{why}; the last good one stays"), |new| loaded.1 = new);
        }
        Some(loaded.1.clone())
    }
}

pub(super) struct Listener {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
    /// A client that is slow to greet holds up no other.
    greetings: FuturesUnordered<Greeting>,
}

type Greeting = BoxFuture<'static, Option<(TlsStream<TcpStream>, SocketAddr)>>;

impl Listener {
    pub fn new(tcp: TcpListener, identity: Identity) -> io::Result<Self> {
        let builder = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions();
        let config = builder.map_err(io::Error::other)?.with_no_client_auth().with_cert_resolver(Arc::new(identity));
        Ok(Self { tcp, acceptor: Arc::new(config).into(), greetings: FuturesUnordered::new() })
    }
}

impl axum::serve::Listener for Listener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, address) = axum::serve::Listener::accept(&mut self.tcp) => {
                    let greeting = tokio::time::timeout(TIME_TO_GREET, self.acceptor.accept(stream));
                    self.greetings.push(Box::pin(async move { Some((greeting.await.ok()?.ok()?, address)) }));
                }
                Some(greeted) = self.greetings.next() => if let Some(greeted) = greeted { return greeted },
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

/// Every TLS connection of belay's, in or out, uses this provider.
pub fn is_fips() -> bool {
    cfg!(feature = "fips") && crypto::aws_lc_rs::default_provider().fips()
}
