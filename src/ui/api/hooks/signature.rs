//! The ways in which callers prove that they know a hook's secret. Signatures cover the raw body.

use std::borrow::Cow;

use axum::http::HeaderMap;
use subtle::ConstantTimeEq;

use crate::base::snapshot::ObjectId;
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::secrets::sign;
use crate::ui::api::auth::bearer_token;

/// Checks the call of a pipeline's hook, which takes any Git host's scheme, or the secret itself as a bearer token.
pub fn verify_caller(headers: &HeaderMap, body: &[u8], secret: &str) -> Result<(), Rejection> {
    let Err(rejection) = verify_git_host(headers, body, secret) else { return Ok(()) };
    match bearer_token(headers) {
        Some(token) if is_same_secret(token, secret) => Ok(()),
        Some(_) => Err(RejectionCode::Unauthorized
            .because("the bearer token is not the trigger's secret", "send the secret that `on.webhook.secret` names")),
        None => Err(rejection),
    }
}

/// Returns the name of the Git host whose scheme the request passes.
pub fn verify_git_host(headers: &HeaderMap, body: &[u8], secret: &str) -> Result<&'static str, Rejection> {
    let Some((host, credential)) = find_credential(headers) else {
        return Err(RejectionCode::Unauthorized
            .because("the request has no signature or token", "give the webhook the same secret as belay has"));
    };
    let is_valid = match host {
        GitHost::GitLab => is_same_secret(credential, secret),
        GitHost::GitHub | GitHost::Bitbucket => is_signature_of(credential, body, secret),
        GitHost::Gitea => match sole_payload_field(body) {
            Some(json) => is_signature_of(credential, json.as_bytes(), secret),
            None => is_signature_of(credential, body, secret),
        },
    };
    if !is_valid {
        return Err(RejectionCode::Unauthorized.because(
            format!("the {} signature or token does not match", host.name()),
            "use the same secret on both sides; a signature is HMAC-SHA256 of the exact body",
        ));
    }
    Ok(host.name())
}

#[derive(Clone, Copy)]
enum GitHost {
    Bitbucket,
    Gitea,
    GitHub,
    GitLab,
}

impl GitHost {
    fn name(self) -> &'static str {
        match self {
            Self::Bitbucket => "Bitbucket",
            Self::Gitea => "Gitea",
            Self::GitHub => "GitHub",
            Self::GitLab => "GitLab",
        }
    }
}

/// Returns the request's signature or token, and the host that sends that header.
fn find_credential(headers: &HeaderMap) -> Option<(GitHost, &str)> {
    // The order matters. Gitea sends GitHub's headers too, and GitHub and Bitbucket use `X-Hub-Signature` for
    // different things.
    let hub_host = if headers.contains_key("x-event-key") { GitHost::Bitbucket } else { GitHost::GitHub };
    let schemes = [
        (GitHost::Gitea, "x-gitea-signature"),
        (GitHost::GitLab, "x-gitlab-token"),
        (hub_host, "x-hub-signature-256"),
        (GitHost::Bitbucket, "x-hub-signature"),
    ];
    for (host, header) in schemes {
        if let Some(value) = headers.get(header)
            && let Ok(credential) = value.to_str()
            && !credential.is_empty()
        {
            return Some((host, credential));
        }
    }
    None
}

/// Gitea signs the JSON inside a form, not the form. Such a signature does not cover a form that has other fields.
fn sole_payload_field(body: &[u8]) -> Option<Cow<'_, str>> {
    if !body.starts_with(b"payload=") || body.contains(&b'&') {
        return None;
    }
    let (_, json) = form_urlencoded::parse(body).next()?;
    Some(json)
}

fn is_signature_of(signature: &str, body: &[u8], secret: &str) -> bool {
    let hex = signature.strip_prefix("sha256=").unwrap_or(signature).to_ascii_lowercase();
    is_same_secret(&hex, &sign(secret, body))
}

/// Compares hashes in constant time, so that timing shows neither the secret nor its length.
fn is_same_secret(given: &str, secret: &str) -> bool {
    let given = ObjectId::sha256(given.as_bytes());
    let secret = ObjectId::sha256(secret.as_bytes());
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}
