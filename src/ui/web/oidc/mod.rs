//! Logging in through an OpenID Connect provider, by the code flow with PKCE.

mod claims;
mod provider;

use std::time::Duration;

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use openidconnect::AuthorizationCode;

pub(super) use self::claims::{GROUP_OVERAGE, GROUP_OVERAGE_HINT};
use self::provider::{Handshake, Provider};
use super::Site;
use super::cookies::Cookie;
use super::form::Form;
use super::login::{Credential, ask_to_log_in, log_in_or_ask_again};
use super::urls::{link, local_path};
use crate::daemon::store::StoreError;
use crate::system::access::{self, Role};
use crate::system::rejection::{Rejection, RejectionCode};

const TIME_TO_LOG_IN: Duration = Duration::from_secs(900);

/// The `--oidc-*` flags.
pub struct Oidc {
    pub issuer: String,
    pub client_id: String,
    /// Each group, or `*`, with a role that its members have.
    pub grants: Vec<(String, Role)>,
    pub groups_claim: String,
    pub name_claim: String,
    /// Empty for the usual scopes.
    pub scopes: Vec<String>,
}

impl Oidc {
    /// Returns the issuer without a slash at its end, as logins record it.
    pub(super) fn normalized_issuer(&self) -> &str {
        self.issuer.trim_end_matches('/')
    }

    pub(super) fn roles_of(&self, groups: &[String]) -> Vec<Role> {
        let granted = self.grants.iter().filter(|(group, _)| group == "*" || groups.contains(group));
        granted.map(|(_, role)| *role).collect()
    }
}

/// Sends the browser to the provider.
pub async fn begin(State(site): State<Site>, headers: HeaderMap, RawQuery(query): RawQuery) -> Response {
    let form = Form::from_query(query);
    let next = local_path(form.get("next"));
    // The provider sends the browser back to the public address, so the cookie must be set there. `moved` prevents
    // a loop of redirects if the `Host` header never matches.
    let public_url = site.public_url();
    let is_at_public_address =
        headers.get(header::HOST).is_some_and(|host| public_url.as_bytes().ends_with(host.as_bytes()));
    if !is_at_public_address && form.get("moved").is_none() {
        let url = link(&format!("{public_url}/login/oidc"), [("next", Some(next)), ("moved", Some("1"))]);
        return Redirect::to(&url).into_response();
    }
    match redirect_to_provider(&site, next).await {
        Ok(response) => response,
        Err(problem) => ask_to_log_in(&site, &headers, Some(next), Some(problem)),
    }
}

async fn redirect_to_provider(site: &Site, next: &str) -> Result<Response, Rejection> {
    let provider = Provider::discover(site).await?;
    let secret = access::new_secret().map_err(StoreError::from)?;
    let url = provider.authorization_url(Handshake::from_secret(&secret));
    let cookie_value = format!("{secret}.{}", BASE64_URL_SAFE_NO_PAD.encode(next));
    let cookie = site.cookies.set(Cookie::OidcHandshake, &cookie_value, TIME_TO_LOG_IN);
    Ok(([cookie], Redirect::to(&url)).into_response())
}

/// Handles the browser's return from the provider.
pub async fn finish(State(site): State<Site>, headers: HeaderMap, RawQuery(query): RawQuery) -> Response {
    let cookie_value = site.cookies.get(&headers, Cookie::OidcHandshake).unwrap_or_default();
    let (secret, encoded_next) = cookie_value.split_once('.').unwrap_or_default();
    let next = BASE64_URL_SAFE_NO_PAD.decode(encoded_next).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let credential = identify(&site, secret, &Form::from_query(query)).await;
    log_in_or_ask_again(&site, &headers, credential, next.as_deref()).await
}

async fn identify(site: &Site, secret: &str, callback: &Form) -> Result<Credential, Rejection> {
    let handshake = Handshake::from_secret(secret);
    if secret.is_empty() || callback.get("state") != Some(handshake.state()) {
        return Err(RejectionCode::Unauthorized
            .because("that login was not begun in this browser, or took too long", "try again"));
    }
    let Some(code) = callback.text("code") else {
        let reason = callback.get("error_description").or(callback.get("error")).unwrap_or("it gave no code");
        return Err(RejectionCode::Unauthorized
            .because(format!("the provider refused: {reason}"), "try again, or ask its admin"));
    };
    let provider = Provider::discover(site).await?;
    let claims = provider.redeem(AuthorizationCode::new(code), handshake).await?;
    let settings = provider.settings();
    Ok(Credential::Oidc {
        person: claims.principal(settings)?,
        issuer: settings.normalized_issuer().to_owned(),
        are_groups_withheld: claims.are_groups_withheld(settings),
    })
}
