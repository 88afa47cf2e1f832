//! Talks to the OpenID Connect provider, and verifies the ID token that it issues.

use std::io;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreIdToken, CoreProviderMetadata};
use openidconnect::{
    AccessToken, AuthorizationCode, ClientId, ClientSecret, CsrfToken, DiscoveryError, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, Scope, TokenResponse, UserInfoUrl,
};
use serde_json::Value;

use super::Oidc;
use super::claims::Claims;
use crate::base::text::{causes, printable};
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::secrets::sign;
use crate::ui::web::Site;

const CLIENT_SECRET: &str = "oidc-client-secret";
const TIME_TO_ANSWER: Duration = Duration::from_secs(15);

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

/// The values that tie the provider's answer to the browser that began the login.
pub struct Handshake {
    state: CsrfToken,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
}

impl Handshake {
    /// Derives all three from the secret in the browser's cookie, so the daemon stores nothing for an unknown caller.
    pub fn from_secret(secret: &str) -> Self {
        Self {
            state: CsrfToken::new(sign(secret, b"state")),
            nonce: Nonce::new(sign(secret, b"nonce")),
            verifier: PkceCodeVerifier::new(sign(secret, b"verifier")),
        }
    }

    pub fn state(&self) -> &str {
        self.state.secret()
    }
}

/// The provider, as it describes itself now.
pub struct Provider<'a> {
    settings: &'a Oidc,
    metadata: CoreProviderMetadata,
    client: Client,
}

impl<'a> Provider<'a> {
    /// Reads the provider's metadata. That is done anew for each login, so keys that it has rotated are never stale.
    pub async fn discover(site: &'a Site) -> Result<Self, Rejection> {
        let Some(settings) = &site.settings.oidc else {
            return Err(RejectionCode::NotFound.because("this daemon has no single sign-on", "log in with a token"));
        };
        let metadata = fetch_metadata(settings.normalized_issuer()).await?;
        let client_secret = client_secret(site)?;
        let callback = RedirectUrl::new(format!("{}/login/callback", site.public_url()))
            .map_err(|error| sso_failed("`--public-url` is not a URL", &error))?;
        let client_id = ClientId::new(settings.client_id.clone());
        let client =
            CoreClient::from_provider_metadata(metadata.clone(), client_id, client_secret).set_redirect_uri(callback);
        Ok(Self { settings, metadata, client })
    }

    pub fn settings(&self) -> &Oidc {
        self.settings
    }

    /// Returns the address of the provider's own login page.
    pub fn authorization_url(&self, handshake: Handshake) -> String {
        let Handshake { state, nonce, verifier } = handshake;
        let (url, ..) = self
            .client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce)
            .add_scopes(self.scopes())
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier))
            .url();
        url.into()
    }

    /// Returns the scopes to ask for, apart from `openid`, which the library adds.
    fn scopes(&self) -> Vec<Scope> {
        let configured = &self.settings.scopes;
        if !configured.is_empty() {
            return configured.iter().filter(|scope| *scope != "openid").cloned().map(Scope::new).collect();
        }
        let mut scopes = vec![Scope::new("email".to_owned()), Scope::new("profile".to_owned())];
        let groups = Scope::new("groups".to_owned());
        if self.metadata.scopes_supported().is_some_and(|supported| supported.contains(&groups)) {
            scopes.push(groups);
        }
        scopes
    }

    /// Exchanges the code that the browser brought back for the claims about its user.
    pub async fn redeem(&self, code: AuthorizationCode, handshake: Handshake) -> Result<Claims, Rejection> {
        let exchange = self
            .client
            .exchange_code(code)
            .map_err(|error| sso_failed("the provider has no token endpoint", &error))?;
        let tokens = exchange.set_pkce_verifier(handshake.verifier).request_async(&fetch).await.map_err(|error| {
            sso_failed(&format!("the provider gave no token; check the secret `{CLIENT_SECRET}`"), &error)
        })?;
        let Some(id_token) = tokens.id_token() else {
            return Err(sso_failed("the provider gave no ID token", &std::fmt::Error));
        };
        self.verify(id_token, &handshake.nonce)?;

        // The operator names the claims that matter, so they are read as JSON and not through the library's types.
        let mut claims = Claims::new(payload_of(id_token).unwrap_or_default());
        if claims.lack_name_or_groups(self.settings)
            && let Some(url) = self.metadata.userinfo_endpoint()
            && let Some(user_info) = fetch_user_info(url, tokens.access_token()).await?
        {
            claims.add_missing(&user_info);
        }
        Ok(claims)
    }

    fn verify(&self, id_token: &CoreIdToken, nonce: &Nonce) -> Result<(), Rejection> {
        // Other audiences are allowed, since Zitadel lists the client's project there. This client must still be one.
        let verifier = self.client.id_token_verifier().set_other_audience_verifier_fn(|_| true);
        let verified =
            id_token.claims(&verifier, nonce).map_err(|error| sso_failed("the ID token is not valid", &error))?;
        // OpenID Connect Core 3.1.3.7: with several audiences, `azp` must say which of them the token was issued to.
        let client_id = &self.settings.client_id;
        let is_for_this_client = match verified.authorized_party() {
            Some(party) => party.as_str() == client_id,
            None => verified.audiences().len() == 1,
        };
        if !is_for_this_client {
            let cause = io::Error::other(format!("its `azp` is not `{client_id}`"));
            return Err(sso_failed("the ID token was not issued to this client", &cause));
        }
        Ok(())
    }
}

/// An issuer is compared as text, and providers differ on the slash at its end. So both spellings are tried.
async fn fetch_metadata(issuer: &str) -> Result<CoreProviderMetadata, Rejection> {
    let mut metadata = CoreProviderMetadata::discover_async(issuer_url(issuer.to_owned())?, &fetch).await;
    if matches!(metadata, Err(DiscoveryError::Validation(_))) {
        metadata = CoreProviderMetadata::discover_async(issuer_url(format!("{issuer}/"))?, &fetch).await;
    }
    metadata.map_err(|error| sso_failed("cannot read the provider's settings", &error))
}

fn issuer_url(issuer: String) -> Result<IssuerUrl, Rejection> {
    IssuerUrl::new(issuer).map_err(|error| sso_failed("the issuer is not a URL", &error))
}

/// Returns `None` if the operator has supplied no secret, which makes belay a public client.
fn client_secret(site: &Site) -> Result<Option<ClientSecret>, Rejection> {
    let secret_store = &site.handle.secret_store;
    if !secret_store.is_supplied(CLIENT_SECRET) {
        return Ok(None);
    }
    let secret = secret_store
        .get(CLIENT_SECRET, None)
        .map_err(|cause| sso_failed("cannot read the client's secret", &io::Error::other(cause)))?;
    Ok(Some(ClientSecret::new(secret)))
}

/// Decodes the middle part of a JWT, without checking its signature.
fn payload_of(id_token: &CoreIdToken) -> Option<Value> {
    let jwt = id_token.to_string();
    let payload = BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?;
    serde_json::from_slice(&payload).ok()
}

/// Returns `None` if the answer is not JSON.
async fn fetch_user_info(url: &UserInfoUrl, access_token: &AccessToken) -> Result<Option<Value>, Rejection> {
    let request = http::Request::get(url.as_str())
        .header("authorization", format!("Bearer {}", access_token.secret()))
        .body(Vec::new())
        .map_err(|error| sso_failed("the access token is not valid", &error))?;
    let response = fetch(request).await.map_err(|error| sso_failed("cannot ask the provider about you", &error))?;
    Ok(serde_json::from_slice(response.body()).ok())
}

/// The HTTP client for the `openidconnect` crate.
async fn fetch(request: HttpRequest) -> Result<HttpResponse, reqwest::Error> {
    let client =
        reqwest::Client::builder().timeout(TIME_TO_ANSWER).redirect(reqwest::redirect::Policy::none()).build()?;
    let answer = client.execute(request.try_into()?).await?;
    let mut response = HttpResponse::default();
    *response.status_mut() = answer.status();
    *response.headers_mut() = answer.headers().clone();
    *response.body_mut() = answer.bytes().await?.into();
    Ok(response)
}

/// The cause may hold the provider's words, so it goes to the daemon's log and not to a page that anyone can ask for.
fn sso_failed(what: &str, cause: &dyn std::error::Error) -> Rejection {
    tracing::warn!("OIDC: {what}: {}", printable(&causes(cause)));
    RejectionCode::Unavailable
        .because(format!("single sign-on failed: {what}"), "the daemon's log has the reason; a token still works")
}
