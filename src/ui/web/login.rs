//! Logging in with a token or a one-time link, and logging out.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use maud::html;

use super::Site;
use super::actions::Form;
use super::components::{link, prose};
use super::layout::{self, Refusal};
use super::visitor::{BEFORE_LOGIN, HANDSHAKE, LOGIN, Visitor, check_form, form_proof, local_path};
use crate::base::snapshot::ObjectId;
use crate::daemon::queries::{Rejection, RejectionCode};
use crate::daemon::store::StoreError;
use crate::system::access::{self, Login, Principal};

/// How someone has shown who they are.
pub enum Proof {
    /// A token's hash, and its holder.
    Token(ObjectId, Principal),
    Oidc {
        person: Principal,
        issuer: String,
        are_groups_withheld: bool,
    },
}

pub async fn page(State(site): State<Site>, headers: HeaderMap, RawQuery(query): RawQuery) -> Response {
    let form = Form::of_query(query);
    match site.cookie(&headers, LOGIN).and_then(|secret| site.logged_in(secret)) {
        Some(_) => Redirect::to(local_path(form.get("next"))).into_response(),
        None => site.ask_to_log_in(&headers, form.get("next"), None),
    }
}

pub async fn with_token(State(site): State<Site>, headers: HeaderMap, body: Bytes) -> Response {
    let form = Form::of(&body);
    let token = access::hash(form.get("token").unwrap_or_default().trim());
    let wrong = || {
        RejectionCode::Unauthorized.because(
            "that is not a token of this daemon",
            "an admin can make one with `belay token create NAME --role ROLE`",
        )
    };
    let found = check_form(&headers, site.cookie(&headers, BEFORE_LOGIN), form.get("proof"))
        .and_then(|()| site.handle.keys.holder(token).ok_or_else(wrong));
    site.admit(&headers, found.map(|holder| Proof::Token(token, holder)), form.get("next")).await
}

pub async fn with_link(State(site): State<Site>, headers: HeaderMap, RawQuery(query): RawQuery) -> Response {
    let keys = &site.handle.keys;
    let token = keys.spend_link(Form::of_query(query).get("code").unwrap_or_default());
    if token.is_none() && site.cookie(&headers, LOGIN).is_some_and(|secret| site.logged_in(secret).is_some()) {
        return Redirect::to("/").into_response();
    }
    let spent = || {
        RejectionCode::Unauthorized
            .because("that link has been used, or has expired", "`belay dashboard` prints another")
    };
    let proof = token.and_then(|token| Some(Proof::Token(token, keys.holder(token)?)));
    site.admit(&headers, proof.ok_or_else(spent), None).await
}

pub async fn log_out(visitor: Visitor, headers: HeaderMap, body: Bytes) -> Result<Response, Refusal> {
    check_form(&headers, Some(&visitor.secret), Form::of(&body).get("proof"))?;
    visitor.site.handle.log_out(&visitor.secret).await?;
    Ok(([visitor.site.set_cookie(LOGIN, "", Duration::ZERO)], Redirect::to("/login")).into_response())
}

impl Site {
    /// Starts a login for whoever has been found, or else asks again.
    pub async fn admit(&self, headers: &HeaderMap, found: Result<Proof, Rejection>, next: Option<&str>) -> Response {
        let lifetime = self.settings.lifetime;
        let started = async {
            let proof = found?;
            let secret = access::new_secret().map_err(StoreError::from)?;
            let hash = access::hash(&secret);
            let expires_at = self.handle.keys.clock.now().plus(lifetime);
            let login = match proof {
                Proof::Token(token, principal) => {
                    Login { hash, principal, token: Some(token), expires_at, issuer: None, are_groups_withheld: false }
                }
                Proof::Oidc { person, issuer, are_groups_withheld } => Login {
                    hash,
                    principal: person,
                    token: None,
                    expires_at,
                    issuer: Some(issuer),
                    are_groups_withheld,
                },
            };
            self.handle.log_in(login).await.map(|_| secret)
        };
        match started.await {
            Ok(secret) => {
                let cookies =
                    [self.set_cookie(LOGIN, &secret, lifetime), self.set_cookie(HANDSHAKE, "", Duration::ZERO)];
                (AppendHeaders(cookies), Redirect::to(local_path(next))).into_response()
            }
            Err(problem) => self.ask_to_log_in(headers, next, Some(problem)),
        }
    }

    pub fn ask_to_log_in(&self, headers: &HeaderMap, next: Option<&str>, problem: Option<Rejection>) -> Response {
        let Ok(secret) =
            self.cookie(headers, BEFORE_LOGIN).map_or_else(access::new_secret, |known| Ok(known.to_owned()))
        else {
            return StatusCode::SERVICE_UNAVAILABLE.into_response();
        };
        let has_provider = self.settings.oidc.is_some();
        let content = html! {
            h1 { "Log in" }
            @if let Some(problem) = &problem { p.callout.bad role="alert" { strong { (prose(&layout::sentence(&problem.message))) } " " (prose(&layout::sentence(&problem.hint))) } }
            @if has_provider {
                a #sso .button.primary href=(link("/login/oidc", [("next", next)])) { "Log in with single sign-on" }
                p.divider { "or" }
            }
            form method="post" action="/login" {
                input type="hidden" name="proof" value=(form_proof(&secret));
                input type="hidden" name="next" value=(local_path(next));
                label { "Token" input type="password" name="token" required autofocus[!has_provider] autocomplete="current-password"; }
                button.primary[!has_provider] { "Log in with a token" }
            }
            p.faint { "On the daemon's machine, " code { "belay dashboard" } " prints a link that logs you in." }
        };
        let status = problem.map_or(StatusCode::OK, |problem| problem.code.status());
        (
            status,
            [self.set_cookie(BEFORE_LOGIN, &secret, Duration::from_secs(86_400))],
            layout::bare("Log in", &content),
        )
            .into_response()
    }
}
