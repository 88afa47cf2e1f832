//! Decides where a token or password for an http remote may be sent.

use std::net::IpAddr;

use base64::Engine;
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, LOCATION};

use super::{Credentials, SourceError, causes};
use crate::base::text::redact;

const MOST_REDIRECTS: usize = 20;
/// What Git first asks of a remote. Only this request may be redirected.
const FIRST_REQUEST: &str = "/info/refs?service=git-upload-pack";

/// A remote's address, without any login in it, and the `Authorization` header that goes there.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub url: String,
    pub authorization: Option<String>,
}

/// Refuses an address to which a token or password would travel unencrypted.
pub fn check_transport(location: &str, credentials: &Credentials) -> Result<(), SourceError> {
    let Ok(url) = Url::parse(location) else { return Ok(()) };
    let has_login = credentials.token.is_some()
        || credentials.token_file.is_some()
        || !url.username().is_empty()
        || url.password().is_some();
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

impl Endpoint {
    /// A token that is configured takes the place of one in the address.
    pub fn new(location: &str, credentials: &Credentials) -> Result<Self, String> {
        let anonymous = Self { url: location.to_owned(), authorization: None };
        let Ok(mut url) = gix::url::parse(location) else { return Ok(anonymous) };
        if !matches!(url.scheme, gix::url::Scheme::Http | gix::url::Scheme::Https) {
            return Ok(anonymous);
        }
        let token = match &credentials.token_file {
            Some(file) => Some(
                std::fs::read_to_string(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?,
            ),
            None => credentials.token.clone(),
        };
        let password_in_url = url.set_password(None);
        let user_in_url = url.set_user(None);
        let login = match (token.or(password_in_url), user_in_url) {
            (Some(token), user_in_url) => {
                let user = credentials.user.as_deref().or(user_in_url.as_deref()).unwrap_or("x-access-token");
                format!("{user}:{}", token.trim())
            }
            // This is `https://TOKEN@host`, which Git sends as a user with an empty password.
            (None, Some(token)) => format!("{token}:"),
            (None, None) => return Ok(anonymous),
        };
        let authorization = format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(login));
        Ok(Self { url: url.to_bstring().to_string(), authorization: Some(authorization) })
    }

    /// Asks the remote where the repository has moved to. The login is left behind with its host.
    ///
    /// gix follows no redirect for a request that has a login in its headers.
    pub fn follow_redirects(&self, allow_http: bool) -> Result<Self, String> {
        let client = reqwest::blocking::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            // Some hosts serve Git only to clients whose name starts so.
            .user_agent("git/belay")
            .build()
            .map_err(|error| causes(&error))?;
        let first = format!("{}{FIRST_REQUEST}", self.url.trim_end_matches('/'));
        let mut url = Url::parse(&first).map_err(|error| causes(&error))?;
        let mut authorization = self.authorization.clone();
        for _ in 0..MOST_REDIRECTS {
            let mut request = client.get(url.clone()).header("Git-Protocol", "version=2");
            if let Some(authorization) = &authorization {
                request = request.header(AUTHORIZATION, authorization);
            }
            let response = request.send().map_err(|error| causes(&error))?;
            if !response.status().is_redirection() {
                let Some(base) = url.as_str().strip_suffix(FIRST_REQUEST) else {
                    return Err(format!("it redirects to {}, which is no Git repository", redact(url.as_str())));
                };
                return Ok(Self { url: base.to_owned(), authorization });
            }
            let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
            let next = location.and_then(|location| url.join(location).ok()).ok_or("it redirects to no address")?;
            if url.scheme() == "https" && next.scheme() != "https" && !allow_http {
                return Err(format!("it redirects from https to {}, which is not encrypted", redact(next.as_str())));
            }
            if !is_same_server(&url, &next) {
                authorization = None;
            }
            url = next;
        }
        Err(format!("it redirects more than {MOST_REDIRECTS} times"))
    }
}

/// A host's usual ports for http and https count as one server.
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
