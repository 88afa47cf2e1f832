//! Who a request is from, and whether a form that it sends came from one of these pages.

use std::time::Duration;

use axum::extract::{FromRequestParts, OriginalUri};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use subtle::ConstantTimeEq;

use super::Site;
use super::components::link;
use crate::daemon::queries::{Rejection, RejectionCode};
use crate::system::access::{self, Login, Principal};

/// Cookies, by what they are for.
pub const LOGIN: &str = "login";
pub const BEFORE_LOGIN: &str = "form";
pub const HANDSHAKE: &str = "oidc";

pub struct Visitor {
    pub site: Site,
    pub who: Principal,
    /// What its cookie holds.
    pub secret: String,
    pub are_groups_withheld: bool,
}

impl Site {
    /// Finds the login that a cookie holds. One through OIDC has the roles that `--oidc-role` gives its groups now, and
    /// ends if there are none.
    pub fn logged_in(&self, secret: &str) -> Option<Login> {
        let mut login = self.handle.keys.logged_in(secret)?;
        if login.token.is_some() {
            return Some(login);
        }
        let oidc = self.settings.oidc.as_ref()?;
        if login.issuer.as_deref().is_some_and(|issuer| issuer != oidc.issuer.trim_end_matches('/')) {
            return None;
        }
        login.principal.roles = oidc.roles_of(&login.principal.groups);
        (!login.principal.roles.is_empty()).then_some(login)
    }

    fn is_secure(&self) -> bool {
        self.handle.public_url.as_ref().is_some_and(|url| url.starts_with("https://"))
    }

    /// Browsers share cookies between the ports of a host, so each daemon has names of its own. Over HTTPS,
    /// the prefix keeps another host of the same domain from setting one.
    fn cookie_name(&self, purpose: &str) -> String {
        let own = access::hash(&self.handle.folder.path().to_string_lossy()).to_string();
        format!("{}belay-{purpose}-{own:.8}", if self.is_secure() { "__Host-" } else { "" })
    }

    pub fn cookie<'a>(&self, headers: &'a HeaderMap, purpose: &str) -> Option<&'a str> {
        let (name, all) = (self.cookie_name(purpose), headers.get_all(header::COOKIE).into_iter());
        let mut pairs = all
            .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'))
            .filter_map(|pair| str::from_utf8(pair).ok());
        pairs.find_map(|pair| pair.trim().strip_prefix(&name)?.strip_prefix('=')).filter(|value| !value.is_empty())
    }

    /// `Lax` and not `Strict`, so that a link in a notification leads to its page. No link changes anything.
    pub fn set_cookie(&self, purpose: &str, value: &str, lifetime: Duration) -> (HeaderName, String) {
        let (name, secure) = (self.cookie_name(purpose), if self.is_secure() { "; Secure" } else { "" });
        (
            header::SET_COOKIE,
            format!("{name}={value}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{secure}", lifetime.as_secs()),
        )
    }
}

/// Returns what a form must carry to show that its page was made for the holder of a cookie.
pub fn form_proof(secret: &str) -> String {
    crate::system::secrets::sign(secret, b"form")
}

/// `SameSite` does not tell ports or sibling hosts apart, so the proof and the browser's own word are checked too.
pub fn check_form(headers: &HeaderMap, secret: Option<&str>, proof: Option<&str>) -> Result<(), Rejection> {
    let is_own = headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin");
    let is_proved =
        secret.zip(proof).is_some_and(|(secret, proof)| form_proof(secret).as_bytes().ct_eq(proof.as_bytes()).into());
    let refusal = || {
        RejectionCode::Forbidden.because(
            "this form is out of date, or came from another site",
            "load the page again, and send it from there",
        )
    };
    if is_own && is_proved { Ok(()) } else { Err(refusal()) }
}

/// Keeps `next` on this site.
pub fn local_path(next: Option<&str>) -> &str {
    let is_local = |path: &&str| {
        path.starts_with('/')
            && !path.starts_with("//")
            && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
    };
    next.filter(is_local).filter(|path| path.len() < 2000).unwrap_or("/")
}

/// Tells whether the page's script is asking, and not the browser itself.
pub fn is_scripted(headers: &HeaderMap) -> bool {
    headers.contains_key("x-belay-script")
}

impl FromRequestParts<Site> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, site: &Site) -> Result<Self, Response> {
        let secret = site.cookie(&parts.headers, LOGIN).unwrap_or_default().to_owned();
        if let Some(login) = site.logged_in(&secret) {
            let are_groups_withheld = login.are_groups_withheld;
            return Ok(Self { site: site.clone(), who: login.principal, secret, are_groups_withheld });
        } else if is_scripted(&parts.headers) {
            return Err(StatusCode::UNAUTHORIZED.into_response());
        }
        let uri = parts.extensions.get::<OriginalUri>().map_or(&parts.uri, |original| &original.0);
        let next =
            uri.path_and_query().map(|path| path.as_str()).filter(|path| parts.method == Method::GET && *path != "/");
        Err(Redirect::to(&link("/login", [("next", next)])).into_response())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_login_leads_only_to_a_page_of_this_site() {
        assert_eq!(super::local_path(Some("/runs/3?page=2")), "/runs/3?page=2");
        for other in ["https://other.example", "//other.example", "/\\other.example", "/\t/other.example", "", "/é"] {
            assert_eq!(super::local_path(Some(other)), "/");
        }
    }
}
