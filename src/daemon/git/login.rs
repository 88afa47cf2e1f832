//! Decides where a token or password for an http remote may be sent.

use std::net::IpAddr;
use std::path::PathBuf;

use base64::Engine;
use reqwest::Url;
use reqwest::blocking::{Client, Response};
use reqwest::header::{AUTHORIZATION, LOCATION};
use serde::{Deserialize, Serialize};

use super::SourceError;
use super::fetch_error::FetchError;
use crate::base::text::redact;

pub(super) const MOST_REDIRECTS: usize = 20;
/// What Git first asks of a remote. Only this request may be redirected.
const FIRST_REQUEST: &str = "/info/refs?service=git-upload-pack";

/// How to log in to a remote. `Debug` shows none of it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Credentials {
    pub user: Option<String>,
    pub token: Option<String>,
    /// Read at every fetch, so a token can be rotated.
    pub token_file: Option<PathBuf>,
    pub ssh_key: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
    /// Whether the token may cross the network without TLS.
    pub allow_http: bool,
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

impl Credentials {
    pub(super) fn has_token(&self) -> bool {
        self.token.is_some() || self.token_file.is_some()
    }

    /// Returns the token. The file is preferred to a token that was given directly.
    fn read_token(&self) -> Result<Option<String>, FetchError> {
        let Some(file) = &self.token_file else { return Ok(self.token.clone()) };
        match std::fs::read_to_string(file) {
            Ok(token) => Ok(Some(token)),
            Err(error) => Err(FetchError::ReadTokenFile { path: file.display().to_string(), cause: error.to_string() }),
        }
    }
}

/// Refuses an address to which a token or password would travel unencrypted.
pub fn check_transport(location: &str, credentials: &Credentials) -> Result<(), SourceError> {
    let Ok(url) = Url::parse(location) else { return Ok(()) };
    let has_login = credentials.has_token() || !url.username().is_empty() || url.password().is_some();
    if has_login && url.scheme() == "http" && !is_on_this_machine(&url) && !credentials.allow_http {
        return Err(SourceError::new(
            format!("the token for {} would cross the network in the clear", redact(location)),
            "use an https address, or give `belay serve` the flag `--allow-http` on a network that you trust",
        ));
    }
    Ok(())
}

fn is_on_this_machine(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// A remote's address, without any login in it, and the `Authorization` header that goes there.
pub(super) struct Endpoint {
    pub url: String,
    pub authorization: Option<String>,
}

impl Endpoint {
    /// Leaves the address as it is, and any login to Git's own means.
    pub fn without_authorization(location: &str) -> Self {
        Self { url: location.to_owned(), authorization: None }
    }

    /// Moves the login of an http address into a header. A configured token takes the place of a token in the address.
    pub fn new(location: &str, credentials: &Credentials) -> Result<Self, FetchError> {
        let mut url = match gix::url::parse(location) {
            Ok(url) if matches!(url.scheme, gix::url::Scheme::Http | gix::url::Scheme::Https) => url,
            _ => return Ok(Self::without_authorization(location)),
        };
        let password_in_url = url.set_password(None);
        let user_in_url = url.set_user(None);
        let login = if let Some(token) = credentials.read_token()?.or(password_in_url) {
            let user = credentials.user.as_deref().or(user_in_url.as_deref()).unwrap_or("x-access-token");
            format!("{user}:{}", token.trim())
        } else if let Some(token) = user_in_url {
            // This is `https://TOKEN@host`, which Git sends as a user with an empty password.
            format!("{token}:")
        } else {
            return Ok(Self::without_authorization(location));
        };
        let authorization = format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(login));
        Ok(Self { url: url.to_bstring().to_string(), authorization: Some(authorization) })
    }

    /// Asks the remote where the repository has moved to. The login does not follow to another server.
    ///
    /// This is needed because gix follows no redirect for a request that has a login in its headers.
    pub fn follow_redirects(&self, credentials: &Credentials) -> Result<Self, FetchError> {
        let client = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            // Some hosts serve Git only to clients whose name starts with `git/`.
            .user_agent("git/belay")
            .build()
            .map_err(FetchError::transfer)?;
        let first_request = format!("{}{FIRST_REQUEST}", self.url.trim_end_matches('/'));
        let mut url = Url::parse(&first_request).map_err(FetchError::transfer)?;
        let mut authorization = self.authorization.clone();
        for _ in 0..MOST_REDIRECTS {
            let mut request = client.get(url.clone()).header("Git-Protocol", "version=2");
            if let Some(authorization) = &authorization {
                request = request.header(AUTHORIZATION, authorization);
            }
            let response = request.send().map_err(FetchError::transfer)?;
            if !response.status().is_redirection() {
                let Some(repository) = url.as_str().strip_suffix(FIRST_REQUEST) else {
                    return Err(FetchError::RedirectToNoRepository { url: redact(url.as_str()) });
                };
                return Ok(Self { url: repository.to_owned(), authorization });
            }
            let next = redirect_target(&url, &response).ok_or(FetchError::RedirectWithoutAddress)?;
            if url.scheme() == "https" && next.scheme() != "https" && !credentials.allow_http {
                return Err(FetchError::RedirectToHttp { url: redact(next.as_str()) });
            }
            if !is_same_server(&url, &next) {
                authorization = None;
            }
            url = next;
        }
        Err(FetchError::TooManyRedirects)
    }
}

fn redirect_target(requested: &Url, response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION)?.to_str().ok()?;
    requested.join(location).ok()
}

/// Tells whether a redirect stays on one server. A host's usual ports for http and https count as one, as `Url::port`
/// is `None` for both.
fn is_same_server(from: &Url, to: &Url) -> bool {
    from.host() == to.host() && from.port() == to.port()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_login_over_http_to_another_machine_is_refused() {
        let token = Credentials { token: Some("s3cret".to_owned()), ..Credentials::default() };
        for near in ["http://localhost/a", "http://127.0.0.2:3000/a", "http://[::1]/a", "https://git.invalid/a"] {
            assert!(check_transport(near, &token).is_ok(), "{near}");
        }
        for far in ["HTTP://git.invalid/a", "http://localhost.invalid/a", "http://localhost@git.invalid/a"] {
            assert!(check_transport(far, &token).is_err(), "{far}");
            assert!(check_transport(far, &Credentials { allow_http: true, ..token.clone() }).is_ok(), "{far}");
        }
        assert!(check_transport("http://git.invalid/a", &Credentials::default()).is_ok());
    }

    #[test]
    fn a_login_follows_an_upgrade_to_https_and_no_other_change_of_server() {
        let from = Url::parse("http://git.invalid/a").unwrap();
        let follows = |to: &str| is_same_server(&from, &Url::parse(to).unwrap());
        assert!(follows("http://git.invalid/a.git") && follows("https://git.invalid:443/a"));
        assert!(!follows("http://git.invalid:8080/a") && !follows("https://www.git.invalid/a"));
    }
}
