//! Serves TLS, with a certificate that is read again whenever its file changes.

use crate::base::sync::lock;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{ServerConfig, crypto};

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

pub(super) fn acceptor(identity: Identity) -> io::Result<TlsAcceptor> {
    let builder = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions();
    let config = builder.map_err(io::Error::other)?.with_no_client_auth().with_cert_resolver(Arc::new(identity));
    Ok(Arc::new(config).into())
}

/// Every TLS connection of belay's, in or out, uses this provider.
pub fn is_fips() -> bool {
    cfg!(feature = "fips") && crypto::aws_lc_rs::default_provider().fips()
}
