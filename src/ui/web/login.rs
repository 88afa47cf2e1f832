//! Logging in with a token or a one-time link, and logging out.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use maud::{Markup, html};

use super::components::prose_sentence;
use super::cookies::Cookie;
use super::form::Form;
use super::layout::{self, ErrorPage};
use super::urls::{link, local_path};
use super::visitor::{Visitor, find_login};
use super::{Site, csrf};
use crate::base::snapshot::ObjectId;
use crate::daemon::store::StoreError;
use crate::system::access::{self, Login, Principal};
use crate::system::rejection::{Rejection, RejectionCode};

const LOGIN_FORM_LIFETIME: Duration = Duration::from_secs(86_400);

/// How someone has shown who they are.
pub enum Credential {
    Token { hash: ObjectId, holder: Principal },
    Oidc { person: Principal, issuer: String, are_groups_withheld: bool },
}

pub async fn page(State(site): State<Site>, headers: HeaderMap, RawQuery(query): RawQuery) -> Response {
    let form = Form::from_query(query);
    if is_logged_in(&site, &headers) {
        return Redirect::to(local_path(form.get("next"))).into_response();
    }
    ask_to_log_in(&site, &headers, form.get("next"), None)
}

pub async fn with_token(State(site): State<Site>, headers: HeaderMap, body: Bytes) -> Response {
    let form = Form::parse(&body);
    let credential = check_token(&site, &headers, &form);
    log_in_or_ask_again(&site, &headers, credential, form.get("next")).await
}

fn check_token(site: &Site, headers: &HeaderMap, form: &Form) -> Result<Credential, Rejection> {
    csrf::check(headers, site.cookies.get(headers, Cookie::LoginForm), form)?;
    let hash = access::hash(form.get("token").unwrap_or_default().trim());
    token_credential(site, hash).ok_or_else(|| {
        RejectionCode::Unauthorized.because(
            "that is not a token of this daemon",
            "an admin can make one with `belay token create NAME --role ROLE`",
        )
    })
}

pub async fn with_link(State(site): State<Site>, headers: HeaderMap, RawQuery(query): RawQuery) -> Response {
    let form = Form::from_query(query);
    let token_hash = site.handle.keys.spend_link(form.get("code").unwrap_or_default());
    if token_hash.is_none() && is_logged_in(&site, &headers) {
        return Redirect::to("/").into_response();
    }
    let credential = token_hash.and_then(|hash| token_credential(&site, hash)).ok_or_else(|| {
        RejectionCode::Unauthorized
            .because("that link has been used, or has expired", "`belay dashboard` prints another")
    });
    log_in_or_ask_again(&site, &headers, credential, None).await
}

pub async fn log_out(visitor: Visitor, headers: HeaderMap, body: Bytes) -> Result<Response, ErrorPage> {
    csrf::check(&headers, Some(&visitor.login_secret), &Form::parse(&body))?;
    visitor.site.handle.log_out(&visitor.login_secret).await?;
    Ok(([visitor.site.cookies.clear(Cookie::Login)], Redirect::to("/login")).into_response())
}

fn is_logged_in(site: &Site, headers: &HeaderMap) -> bool {
    site.cookies.get(headers, Cookie::Login).is_some_and(|secret| find_login(site, secret).is_some())
}

fn token_credential(site: &Site, hash: ObjectId) -> Option<Credential> {
    let holder = site.handle.keys.holder(hash)?;
    Some(Credential::Token { hash, holder })
}

/// Starts a login and goes to `next`, or else shows the login page with what went wrong.
pub async fn log_in_or_ask_again(
    site: &Site,
    headers: &HeaderMap,
    credential: Result<Credential, Rejection>,
    next: Option<&str>,
) -> Response {
    let started = match credential {
        Ok(credential) => start_login(site, credential).await,
        Err(problem) => Err(problem),
    };
    match started {
        Ok(secret) => {
            let login_cookie = site.cookies.set(Cookie::Login, &secret, site.settings.lifetime);
            let cookies = [login_cookie, site.cookies.clear(Cookie::OidcHandshake)];
            (AppendHeaders(cookies), Redirect::to(local_path(next))).into_response()
        }
        Err(problem) => ask_to_log_in(site, headers, next, Some(problem)),
    }
}

/// Records a login, and returns the secret for its cookie.
async fn start_login(site: &Site, credential: Credential) -> Result<String, Rejection> {
    let secret = access::new_secret().map_err(StoreError::from)?;
    let hash = access::hash(&secret);
    let expires_at = site.handle.keys.clock.now().plus(site.settings.lifetime);
    let login = match credential {
        Credential::Token { hash: token, holder } => {
            Login { hash, principal: holder, token: Some(token), expires_at, issuer: None, are_groups_withheld: false }
        }
        Credential::Oidc { person, issuer, are_groups_withheld } => {
            Login { hash, principal: person, token: None, expires_at, issuer: Some(issuer), are_groups_withheld }
        }
    };
    site.handle.log_in(login).await?;
    Ok(secret)
}

/// Shows the login page. `problem` is why the last try failed.
pub fn ask_to_log_in(site: &Site, headers: &HeaderMap, next: Option<&str>, problem: Option<Rejection>) -> Response {
    let form_secret = match site.cookies.get(headers, Cookie::LoginForm) {
        Some(existing) => Ok(existing.to_owned()),
        None => access::new_secret(),
    };
    let Ok(form_secret) = form_secret else { return StatusCode::SERVICE_UNAVAILABLE.into_response() };
    let content = html! {
        h1 { "Log in" }
        @if let Some(problem) = &problem {
            p.callout.bad role="alert" {
                strong { (prose_sentence(&problem.message)) } " " (prose_sentence(&problem.hint))
            }
        }
        (ways_to_log_in(site, &form_secret, next))
    };
    let status = problem.map_or(StatusCode::OK, |problem| problem.code.status());
    let cookie = site.cookies.set(Cookie::LoginForm, &form_secret, LOGIN_FORM_LIFETIME);
    (status, [cookie], layout::bare("Log in", &content)).into_response()
}

fn ways_to_log_in(site: &Site, form_secret: &str, next: Option<&str>) -> Markup {
    let has_sso = site.settings.oidc.is_some();
    html! {
        @if has_sso {
            a #sso .button.primary href=(link("/login/oidc", [("next", next)])) { "Log in with single sign-on" }
            p.divider { "or" }
        }
        form method="post" action="/login" {
            input type="hidden" name="proof" value=(csrf::proof(form_secret));
            input type="hidden" name="next" value=(local_path(next));
            label {
                "Token"
                input type="password" name="token" required autofocus[!has_sso] autocomplete="current-password";
            }
            button.primary[!has_sso] { "Log in with a token" }
        }
        p.faint { "On the daemon's machine, " code { "belay dashboard" } " prints a link that logs you in." }
    }
}
