//! Serves TLS, with a certificate that is read again whenever its file changes.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{self, ServerConfig, crypto};

use crate::base::sync::lock;

/// The server's certificate and private key.
#[derive(Debug)]
pub struct Identity {
    files: PemFiles,
    loaded: Mutex<Loaded>,
}

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("cannot read the certificate {}: {source}", path.display())]
    ReadCertificate { path: PathBuf, source: pem::Error },
    #[error("cannot read the key {}: {source}", path.display())]
    ReadKey { path: PathBuf, source: pem::Error },
    #[error("{} and {} are no pair: {source}", certificate.display(), key.display())]
    Mismatch { certificate: PathBuf, key: PathBuf, source: Box<rustls::Error> },
}

#[derive(Debug)]
struct PemFiles {
    certificate: PathBuf,
    key: PathBuf,
}

#[derive(Debug)]
struct Loaded {
    /// When the files had been modified, as of the last try at reading them.
    modified: ModificationTimes,
    /// The last pair that could be read.
    pair: Arc<CertifiedKey>,
}

type ModificationTimes = [Option<SystemTime>; 2];

impl Identity {
    pub fn load(certificate: PathBuf, key: PathBuf) -> Result<Self, IdentityError> {
        let files = PemFiles { certificate, key };
        let loaded = Loaded { modified: files.modification_times(), pair: files.read()? };
        Ok(Self { files, loaded: Mutex::new(loaded) })
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        let mut loaded = lock(&self.loaded);
        let modified = self.files.modification_times();
        if loaded.modified != modified {
            loaded.modified = modified;
            match self.files.read() {
                Ok(pair) => loaded.pair = pair,
                // A renewal writes the two files one after the other, and in between they do not match.
                Err(error) => tracing::warn!("{error}; the last good one stays"),
            }
        }
        Some(loaded.pair.clone())
    }
}

impl PemFiles {
    fn modification_times(&self) -> ModificationTimes {
        [modification_time(&self.certificate), modification_time(&self.key)]
    }

    fn read(&self) -> Result<Arc<CertifiedKey>, IdentityError> {
        let Self { certificate, key } = self;
        let chain = read_chain(certificate)
            .map_err(|source| IdentityError::ReadCertificate { path: certificate.clone(), source })?;
        let private_key =
            PrivateKeyDer::from_pem_file(key).map_err(|source| IdentityError::ReadKey { path: key.clone(), source })?;
        match CertifiedKey::from_der(chain, private_key, &crypto::aws_lc_rs::default_provider()) {
            Ok(pair) => Ok(Arc::new(pair)),
            Err(error) => Err(IdentityError::Mismatch {
                certificate: certificate.clone(),
                key: key.clone(),
                source: error.into(),
            }),
        }
    }
}

fn modification_time(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    CertificateDer::pem_file_iter(path)?.collect()
}

pub(super) fn acceptor(identity: Identity) -> io::Result<TlsAcceptor> {
    let config = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(identity));
    Ok(TlsAcceptor::from(Arc::new(config)))
}

/// Tells whether TLS goes through a FIPS module. All of belay's connections, in and out, use the same provider.
pub fn is_fips() -> bool {
    cfg!(feature = "fips") && crypto::aws_lc_rs::default_provider().fips()
}
