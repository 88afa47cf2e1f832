//! Downloads a single file that a kustomization names by its URL.

use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::Client;

use crate::base::snapshot::ObjectId;
use crate::base::text::causes;
use crate::system::progress::{Fallible, Fault, Observer};

const TIME_TO_CONNECT: Duration = Duration::from_secs(30);
const TIME_TO_DOWNLOAD: Duration = Duration::from_secs(300);
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(5);
const MOST_MIB: u64 = 16;

/// A file at an `http` or `https` address.
#[derive(Clone, Copy)]
pub(super) struct RemoteFile<'a> {
    url: &'a str,
}

impl<'a> RemoteFile<'a> {
    /// Returns `None` for anything that Kustomize would not download.
    pub fn parse(written: &'a str) -> Option<Self> {
        let (scheme, _) = written.split_once("://")?;
        let is_http = scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
        is_http.then_some(Self { url: written })
    }

    /// Names the file in logs and among a release's pins.
    ///
    /// A login or a query may hold a token, so a hash stands for both. It still tells two such addresses apart.
    pub fn name(&self) -> String {
        let (scheme, rest) = self.url.split_once("://").unwrap_or_default();
        let location = rest.split(['?', '#']).next().unwrap_or_default();
        let (authority, path) = location.split_at(location.find('/').unwrap_or(location.len()));
        let host = authority.rsplit('@').next().unwrap_or_default();
        let public = format!("{scheme}://{host}{path}");
        if public == self.url {
            return public;
        }
        format!("{public} ({:.12})", ObjectId::sha256(self.url.as_bytes()).to_string())
    }

    /// Blocks until the file has come, or until `observer` is stopped.
    pub fn download(&self, observer: &dyn Observer) -> Fallible<Vec<u8>> {
        let url = self.url.to_owned();
        let request = thread::Builder::new().spawn(move || get(&url))?;
        while !request.is_finished() {
            observer.pause(STOP_CHECK_INTERVAL)?;
        }
        let result = request.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        result.map_err(|error| {
            let message = format!("cannot download {}: {error}", self.name());
            if error.is_outage() { Fault::Unreachable(message) } else { Fault::Other(message) }
        })
    }
}

#[derive(Debug, thiserror::Error)]
enum DownloadError {
    /// The cause has no URL, as that may hold a token.
    #[error("{}", causes(.0))]
    Request(reqwest::Error),
    #[error("the server answers {0}")]
    Status(StatusCode),
    #[error("the answer broke off: {0}")]
    Read(io::Error),
    #[error("it is larger than {MOST_MIB} MiB")]
    TooLarge,
}

impl DownloadError {
    fn is_outage(&self) -> bool {
        match self {
            Self::Request(error) => !error.is_builder() && !error.is_redirect(),
            Self::Status(status) => status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS,
            Self::Read(_) => true,
            Self::TooLarge => false,
        }
    }
}

fn get(url: &str) -> Result<Vec<u8>, DownloadError> {
    let client = Client::builder()
        .user_agent(concat!("belay/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(TIME_TO_CONNECT)
        .referer(false)
        .build();
    let response = client
        .and_then(|client| client.get(url).timeout(TIME_TO_DOWNLOAD).send())
        .map_err(|error| DownloadError::Request(error.without_url()))?;
    if !response.status().is_success() {
        return Err(DownloadError::Status(response.status()));
    }
    let limit = MOST_MIB << 20;
    let mut content = Vec::new();
    response.take(limit + 1).read_to_end(&mut content).map_err(DownloadError::Read)?;
    if content.len() as u64 > limit {
        return Err(DownloadError::TooLarge);
    }
    Ok(content)
}

#[cfg(test)]
mod tests {
    use super::RemoteFile;

    fn name(url: &str) -> String {
        RemoteFile::parse(url).unwrap().name()
    }

    #[test]
    fn a_name_has_no_token_and_still_tells_addresses_apart() {
        assert_eq!(name("https://files.test/app@1/all.yaml"), "https://files.test/app@1/all.yaml");
        for url in ["https://me:TOKEN@files.test/all.yaml", "https://files.test/all.yaml?key=TOKEN"] {
            assert!(name(url).starts_with("https://files.test/all.yaml ("), "{}", name(url));
            assert!(!name(url).contains("TOKEN"));
            assert_ne!(name(url), name(&url.replace("TOKEN", "other")));
        }
    }
}
