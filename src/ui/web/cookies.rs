//! Names, reads and sets the dashboard's cookies.

use std::path::Path;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, header};

use crate::system::access;

#[derive(Clone, Copy)]
pub enum Cookie {
    /// The secret of a login.
    Login,
    /// The secret from which the login form's CSRF proof is made, since there is no login yet.
    LoginForm,
    /// A single sign-on that has begun, and awaits the provider's answer.
    OidcHandshake,
}

/// This daemon's cookies.
pub struct Cookies {
    /// Browsers share cookies between the ports of a host, so each daemon puts an id of its own in their names.
    daemon_id: String,
    is_https: bool,
}

impl Cookies {
    pub fn new(state_folder: &Path, public_url: Option<&str>) -> Self {
        let hash = access::hash(&state_folder.to_string_lossy()).to_string();
        Self { daemon_id: format!("{hash:.8}"), is_https: public_url.is_some_and(|url| url.starts_with("https://")) }
    }

    /// Returns a cookie's value. An empty one counts as absent.
    pub fn get<'a>(&self, headers: &'a HeaderMap, cookie: Cookie) -> Option<&'a str> {
        let prefix = format!("{}=", self.name(cookie));
        for line in headers.get_all(header::COOKIE) {
            // Another program's cookie on the same line need not be UTF-8, so the line is split as bytes.
            for pair in line.as_bytes().split(|byte| *byte == b';') {
                let Ok(pair) = str::from_utf8(pair) else { continue };
                if let Some(value) = pair.trim().strip_prefix(&prefix) {
                    return if value.is_empty() { None } else { Some(value) };
                }
            }
        }
        None
    }

    /// Returns the header that sets a cookie.
    pub fn set(&self, cookie: Cookie, value: &str, lifetime: Duration) -> (HeaderName, String) {
        let name = self.name(cookie);
        let seconds = lifetime.as_secs();
        let secure = if self.is_https { "; Secure" } else { "" };
        // `Lax` and not `Strict`, so that a link in a notification leads to its page. No link changes anything.
        (header::SET_COOKIE, format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"))
    }

    /// Returns the header that deletes a cookie.
    pub fn clear(&self, cookie: Cookie) -> (HeaderName, String) {
        self.set(cookie, "", Duration::ZERO)
    }

    fn name(&self, cookie: Cookie) -> String {
        // The prefix keeps another host of the same domain from setting the cookie. It works only over HTTPS.
        let prefix = if self.is_https { "__Host-" } else { "" };
        let purpose = match cookie {
            Cookie::Login => "login",
            Cookie::LoginForm => "form",
            Cookie::OidcHandshake => "oidc",
        };
        format!("{prefix}belay-{purpose}-{}", self.daemon_id)
    }
}
