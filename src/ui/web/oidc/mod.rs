//! Logging in through an OpenID Connect provider, by the code flow with PKCE.

use std::time::Duration;

use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreProviderMetadata};
use openidconnect::{
    AuthorizationCode, ClientId, ClientSecret, CsrfToken, IssuerUrl, Nonce, PkceCodeChallenge, PkceCodeVerifier,
};
use openidconnect::{
    EndpointMaybeSet, EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, OAuth2TokenResponse, RedirectUrl, Scope,
    TokenResponse,
};
use serde_json::Value;

use super::Site;
use super::actions::Form;
use super::login::Proof;
use super::visitor::{HANDSHAKE, local_path};
use crate::base::text::causes;
use crate::daemon::queries::{Rejection, RejectionCode};
use crate::daemon::store::StoreError;
use crate::system::access::{self, Principal, Role};
use crate::system::secrets::sign;

const CLIENT_SECRET: &str = "oidc-client-secret";
const TIME_TO_LOG_IN: Duration = Duration::from_secs(900);

pub(super) const GROUP_OVERAGE: &str = "the provider sent no groups, as there are too many (a group overage)";
pub(super) const GROUP_OVERAGE_HINT: &str = "an admin can have it send only the groups that are assigned to this \
                                             application, or use app roles with `--oidc-groups-claim roles`";

pub struct Oidc {
    pub issuer: String,
    pub client_id: String,
    /// Each group, or `*`, with a role that its members have.
    pub grants: Vec<(String, Role)>,
    pub groups_claim: String,
    pub name_claim: String,
    pub scopes: Vec<String>,
}

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

/// All three are made from one secret in the browser's cookie, so the daemon keeps nothing for a caller that it does not know.
fn handshake(secret: &str) -> (CsrfToken, Nonce, PkceCodeVerifier) {
    (
        CsrfToken::new(sign(secret, b"state")),
        Nonce::new(sign(secret, b"nonce")),
        PkceCodeVerifier::new(sign(secret, b"verifier")),
    )
}

pub async fn begin(State(site): State<Site>, headers: HeaderMap, RawQuery(query): RawQuery) -> Response {
    let form = Form::of_query(query);
    let (next, own) = (local_path(form.get("next")), site.handle.public_url.as_deref().unwrap_or_default());
    // The provider sends the browser back to the public address, so the cookie must be set there.
    if form.get("moved").is_none() && headers.get("host").is_none_or(|host| !own.as_bytes().ends_with(host.as_bytes()))
    {
        return Redirect::to(&super::components::link(
            &format!("{own}/login/oidc"),
            [("next", Some(next)), ("moved", Some("1"))],
        ))
        .into_response();
    }
    let redirect = async {
        let ((oidc, client, provider), secret) =
            (site.provider().await?, access::new_secret().map_err(StoreError::from)?);
        let (state, nonce, verifier) = handshake(&secret);
        let has_groups = provider.scopes_supported().is_some_and(|all| all.iter().any(|scope| **scope == "groups"));
        let usual =
            ["email", "profile"].into_iter().chain(has_groups.then_some("groups")).filter(|_| oidc.scopes.is_empty());
        let scopes = usual.chain(oidc.scopes.iter().map(String::as_str)).filter(|scope| *scope != "openid");
        let (url, ..) = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce)
            .add_scopes(scopes.map(|scope| Scope::new(scope.to_owned())))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier))
            .url();
        let cookie =
            site.set_cookie(HANDSHAKE, &format!("{secret}.{}", BASE64_URL_SAFE_NO_PAD.encode(next)), TIME_TO_LOG_IN);
        Ok(([cookie], Redirect::to(url.as_str())).into_response())
    };
    redirect.await.unwrap_or_else(|problem| site.ask_to_log_in(&headers, Some(next), Some(problem)))
}

pub async fn finish(State(site): State<Site>, headers: HeaderMap, RawQuery(query): RawQuery) -> Response {
    let (secret, next) = site.cookie(&headers, HANDSHAKE).and_then(|cookie| cookie.split_once('.')).unwrap_or_default();
    let next = BASE64_URL_SAFE_NO_PAD.decode(next).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let found = site.identify(secret, &Form::of_query(query)).await;
    site.admit(&headers, found, next.as_deref()).await
}

/// A provider's words go to the daemon's log, and not to a page that anyone can ask for.
fn unusable(what: &str, error: &dyn std::error::Error) -> Rejection {
    tracing::warn!("OIDC: {what}: {}", crate::base::text::printable(&causes(error)));
    RejectionCode::Unavailable
        .because(format!("single sign-on failed: {what}"), "the daemon's log has the reason; a token still works")
}

async fn fetch(request: HttpRequest) -> Result<HttpResponse, reqwest::Error> {
    let client = reqwest::Client::builder()
        .timeout(Duration::from_secs(15))
        .redirect(reqwest::redirect::Policy::none())
        .build()?;
    let answer = client.execute(request.try_into()?).await?;
    let mut response = HttpResponse::default();
    (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
    *response.body_mut() = answer.bytes().await?.into();
    Ok(response)
}

impl Site {
    /// It is asked anew for each login, so keys that it has rotated are never stale.
    async fn provider(&self) -> Result<(&Oidc, Client, CoreProviderMetadata), Rejection> {
        let absent = || RejectionCode::NotFound.because("this daemon has no single sign-on", "log in with a token");
        let oidc = self.settings.oidc.as_ref().ok_or_else(absent)?;
        let discover = async |issuer: &str| {
            let issuer =
                IssuerUrl::new(issuer.to_owned()).map_err(|error| unusable("the issuer is not a URL", &error))?;
            Ok::<_, Rejection>(CoreProviderMetadata::discover_async(issuer, &fetch).await)
        };
        // An issuer is compared as text, and providers differ on the slash at its end.
        let plain = oidc.issuer.trim_end_matches('/');
        let provider = match discover(plain).await? {
            Err(openidconnect::DiscoveryError::Validation(_)) => discover(&format!("{plain}/")).await?,
            found => found,
        };
        let provider = provider.map_err(|error| unusable("cannot read the provider's settings", &error))?;
        let back =
            RedirectUrl::new(format!("{}/login/callback", self.handle.public_url.as_deref().unwrap_or_default()));
        // With no secret at all, it is a public client.
        let secret_store = &self.handle.secret_store;
        let secret = secret_store.is_supplied(CLIENT_SECRET).then(|| secret_store.get(CLIENT_SECRET, None)).transpose();
        let secret = secret
            .map_err(|why| unusable("cannot read the client's secret", &std::io::Error::other(why)))?
            .map(ClientSecret::new);
        let client =
            CoreClient::from_provider_metadata(provider.clone(), ClientId::new(oidc.client_id.clone()), secret);
        Ok((
            oidc,
            client.set_redirect_uri(back.map_err(|error| unusable("`--public-url` is not a URL", &error))?),
            provider,
        ))
    }

    async fn identify(&self, secret: &str, answer: &Form) -> Result<Proof, Rejection> {
        let (state, nonce, verifier) = handshake(secret);
        if secret.is_empty() || answer.get("state") != Some(state.secret()) {
            return Err(RejectionCode::Unauthorized
                .because("that login was not begun in this browser, or took too long", "try again"));
        }
        let refusal = answer.get("error_description").or(answer.get("error")).unwrap_or("it gave no code");
        let refused = || {
            RejectionCode::Unauthorized
                .because(format!("the provider refused: {refusal}"), "try again, or ask its admin")
        };
        let code = AuthorizationCode::new(answer.get("code").ok_or_else(refused)?.to_owned());
        let (oidc, client, provider) = self.provider().await?;
        let exchange =
            client.exchange_code(code).map_err(|error| unusable("the provider has no token endpoint", &error))?;
        let tokens = exchange.set_pkce_verifier(verifier).request_async(&fetch).await;
        let tokens = tokens.map_err(|error| {
            unusable(&format!("the provider gave no token; check the secret `{CLIENT_SECRET}`"), &error)
        })?;
        let token = tokens.id_token().ok_or_else(|| unusable("the provider gave no ID token", &std::fmt::Error))?;
        // The verifier still wants this client among the audiences. Zitadel lists the client's project there too.
        let verifier = client.id_token_verifier().set_other_audience_verifier_fn(|_| true);
        let verified =
            token.claims(&verifier, &nonce).map_err(|error| unusable("the ID token is not valid", &error))?;
        // OpenID Connect Core 3.1.3.7: with several audiences, `azp` must say which of them the token was issued to.
        let is_for_this_client = match verified.authorized_party() {
            Some(party) => **party == oidc.client_id,
            None => verified.audiences().len() == 1,
        };
        if !is_for_this_client {
            let cause = std::io::Error::other(format!("its `azp` is not `{}`", oidc.client_id));
            return Err(unusable("the ID token was not issued to this client", &cause));
        }

        // The token has been verified, and the claims that matter here are the operator's to name.
        let payload = token.to_string().split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
        let mut claims: Value = payload.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        let is_lacking = [&oidc.groups_claim, &oidc.name_claim].iter().any(|name| claim(&claims, name).is_null());
        if let Some(url) = provider.userinfo_endpoint().filter(|_| is_lacking) {
            let request = http::Request::get(url.as_str())
                .header("authorization", format!("Bearer {}", tokens.access_token().secret()));
            let request =
                request.body(Vec::new()).map_err(|error| unusable("the access token is not valid", &error))?;
            let more = fetch(request).await.map_err(|error| unusable("cannot ask the provider about you", &error))?;
            let more = serde_json::from_slice::<Value>(more.body()).ok().filter(|more| more["sub"] == claims["sub"]);
            more.iter().filter_map(Value::as_object).flatten().for_each(|(name, value)| {
                _ = claims.as_object_mut().map(|own| _ = own.entry(name).or_insert(value.clone()))
            });
        }
        Ok(Proof::Oidc {
            person: oidc.principal(&claims)?,
            issuer: oidc.issuer.trim_end_matches('/').to_owned(),
            are_groups_withheld: oidc.are_groups_withheld(&claims),
        })
    }
}

/// A name may have dots of its own, as a URL does.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |inner, part| &inner[part]))
}

impl Oidc {
    pub(super) fn roles_of(&self, groups: &[String]) -> Vec<Role> {
        let granted = self.grants.iter().filter(|(group, _)| group == "*" || groups.contains(group));
        granted.map(|(_, role)| *role).collect()
    }

    /// For someone in more than 200 groups, Microsoft Entra ID sends a pointer to its Graph API in place of the claim.
    fn are_groups_withheld(&self, claims: &Value) -> bool {
        let is_elsewhere = !claims["_claim_names"][&self.groups_claim].is_null();
        let is_flagged = self.groups_claim == "groups" && !claims["hasgroups"].is_null();
        claim(claims, &self.groups_claim).is_null() && (is_elsewhere || is_flagged)
    }

    fn principal(&self, claims: &Value) -> Result<Principal, Rejection> {
        let refuse = |message: String, hint: &str| Err(RejectionCode::Forbidden.because(message, hint));
        // Votes are counted by name, so nobody may pick one that is someone else's.
        let is_unproved =
            self.name_claim == "email" && [Value::from(false), "false".into()].contains(&claims["email_verified"]);
        let name = match claim(claims, &self.name_claim).as_str().map(crate::base::text::printable) {
            _ if is_unproved => {
                return refuse("your e-mail address is not verified".to_owned(), "verify it with the provider");
            }
            Some(name) if !name.is_empty() && !access::is_reserved(&name) => name,
            _ => {
                return refuse(
                    format!("the provider's claim `{}` is no name that belay can use", self.name_claim),
                    "an admin can choose another with `--oidc-name-claim`",
                );
            }
        };
        let listed = claim(claims, &self.groups_claim);
        let groups =
            listed.as_array().map_or(std::slice::from_ref(listed), Vec::as_slice).iter().filter_map(Value::as_str);
        let groups = Vec::from_iter(groups.map(str::to_owned));
        let roles = self.roles_of(&groups);
        if roles.is_empty() && self.are_groups_withheld(claims) {
            return refuse(format!("{name} cannot be given a role, because {GROUP_OVERAGE}"), GROUP_OVERAGE_HINT);
        }
        if roles.is_empty() {
            let own = if groups.is_empty() { "no group".to_owned() } else { groups.join(", ") };
            return refuse(
                format!("{name} has no role here, being in {own}"),
                "an admin can give a group one with `--oidc-role`",
            );
        }
        Ok(Principal { name, roles, groups, environments: Vec::new(), tags: Vec::new() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn groups_give_roles_and_a_name_must_be_ones_own() {
        let grants = vec![("ops".to_owned(), Role::Deployer), ("leads".to_owned(), Role::Approver)];
        let (groups_claim, name_claim) = ("realm.roles".to_owned(), "email".to_owned());
        let oidc = Oidc {
            issuer: String::new(),
            client_id: String::new(),
            grants,
            groups_claim,
            name_claim,
            scopes: Vec::new(),
        };
        let roles = |claims| oidc.principal(&claims).map(|who| who.roles).map_err(|refusal| refusal.message);
        assert_eq!(
            roles(json!({"email": "a@b.example", "realm": {"roles": ["leads", "ops"]}})),
            Ok(vec![Role::Deployer, Role::Approver])
        );
        assert_eq!(roles(json!({"email": "a@b.example", "realm.roles": "ops"})), Ok(vec![Role::Deployer]));
        assert_eq!(
            roles(json!({"email": "a@b.example", "realm.roles": ["Ops"]})).unwrap_err(),
            "a@b.example has no role here, being in Ops"
        );
        assert!(
            roles(json!({"email": "a@b.example", "email_verified": false, "realm.roles": "ops"}))
                .unwrap_err()
                .contains("not verified")
        );
        assert!(roles(json!({"email": "Admin", "realm.roles": "ops"})).unwrap_err().contains("no name"));
    }
}
