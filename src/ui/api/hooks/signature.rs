//! The ways in which callers prove that they know a hook's secret. Signatures cover the raw body.

use std::borrow::Cow;

use axum::http::HeaderMap;

use subtle::ConstantTimeEq;

use crate::base::snapshot::ObjectId;
use crate::daemon::queries::{Rejection, RejectionCode};

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = text(headers, "authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn is_same(given: &str, secret: &str) -> bool {
    ObjectId::sha256(given.as_bytes()).as_bytes().ct_eq(ObjectId::sha256(secret.as_bytes()).as_bytes()).into()
}

fn signs(signature: &str, body: &[u8], secret: &str) -> bool {
    let hex = signature.strip_prefix("sha256=").unwrap_or(signature).to_ascii_lowercase();
    is_same(&hex, &crate::system::secrets::sign(secret, body))
}

/// Gitea signs the JSON inside a form, not the form. A form that holds anything more is not covered by that.
fn sole_payload(body: &[u8]) -> Option<Cow<'_, str>> {
    form_urlencoded::parse(body)
        .next()
        .filter(|_| body.starts_with(b"payload=") && !body.contains(&b'&'))
        .map(|(_, json)| json)
}

/// Returns the name of the Git host whose scheme the request passes.
pub fn git_host(headers: &HeaderMap, body: &[u8], secret: &str) -> Result<&'static str, Rejection> {
    // Gitea sends GitHub's headers too, and GitHub and Bitbucket share one name for different things.
    let host = if headers.contains_key("x-event-key") { "Bitbucket" } else { "GitHub" };
    let schemes = [
        ("Gitea", "x-gitea-signature"),
        ("GitLab", "x-gitlab-token"),
        (host, "x-hub-signature-256"),
        ("Bitbucket", "x-hub-signature"),
    ];
    let Some((host, given)) = schemes
        .into_iter()
        .find_map(|(host, name)| Some((host, text(headers, name).filter(|given| !given.is_empty())?)))
    else {
        return Err(RejectionCode::Unauthorized
            .because("the request has no signature or token", "give the webhook the same secret as belay has"));
    };
    let passes = match host {
        "GitLab" => is_same(given, secret),
        "Gitea" => signs(given, sole_payload(body).as_deref().map_or(body, str::as_bytes), secret),
        _ => signs(given, body, secret),
    };
    passes.then_some(host).ok_or_else(|| {
        RejectionCode::Unauthorized.because(
            format!("the {host} signature or token does not match"),
            "use the same secret on both sides; a signature is HMAC-SHA256 of the exact body",
        )
    })
}

/// A pipeline's hook takes any Git host's scheme, or the secret itself as a bearer token.
pub fn caller(headers: &HeaderMap, body: &[u8], secret: &str) -> Result<(), Rejection> {
    match (bearer(headers), git_host(headers, body, secret)) {
        (_, Ok(_)) => Ok(()),
        (Some(given), _) if is_same(given, secret) => Ok(()),
        (Some(_), _) => Err(RejectionCode::Unauthorized
            .because("the bearer token is not the trigger's secret", "send the secret that `on.webhook.secret` names")),
        (None, Err(rejection)) => Err(rejection),
    }
}
