//! Logging in through OpenID Connect, against a stand-in for hosted providers that sends the claims which they document.

use std::sync::{Arc, Mutex, OnceLock};

use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use crate::dashboard::Visit;
use crate::support::*;

const CLIENT_SECRET: &str = "the secret that signs each ID token";

struct Provider {
    issuer: String,
    /// Those of the next ID token.
    claims: Arc<Mutex<Value>>,
}

fn id_token(claims: &Value) -> String {
    let encode = |part: &Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    let signed = format!("{}.{}", encode(&json!({"alg": "HS256"})), encode(claims));
    let mac = Hmac::<sha2::Sha256>::new_from_slice(CLIENT_SECRET.as_bytes()).unwrap().chain_update(&signed);
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(mac.finalize().into_bytes()))
}

impl Provider {
    fn start() -> Self {
        let issuer = Arc::new(OnceLock::<String>::new());
        let issuer_for_server = issuer.clone();
        let settings = async move || {
            let issuer = issuer_for_server.get().unwrap();
            Json(json!({
                "issuer": issuer,
                "authorization_endpoint": format!("{issuer}/authorize"),
                "token_endpoint": format!("{issuer}/token"),
                "jwks_uri": format!("{issuer}/keys"),
                "response_types_supported": ["code"],
                "subject_types_supported": ["public"],
                "id_token_signing_alg_values_supported": ["HS256"],
            }))
        };
        let claims = Arc::new(Mutex::new(Value::Null));
        let next_claims = claims.clone();
        let token = async move || {
            let id_token = id_token(&next_claims.lock().unwrap());
            Json(json!({"access_token": "opaque", "token_type": "Bearer", "id_token": id_token}))
        };
        let router = Router::new()
            .route("/.well-known/openid-configuration", get(settings))
            .route("/keys", get(async || Json(json!({"keys": []}))))
            .route("/token", post(token));
        // The settings name the server's address, which is known only once it listens.
        let url = crate::receiver::serve(router);
        issuer.set(url.clone()).unwrap();
        Self { issuer: url, claims }
    }

    fn serve(&self, sandbox: &Sandbox, roles: &str) -> Daemon {
        let mut command = sandbox.command(BELAY);
        command.env("BELAY_SECRET_OIDC_CLIENT_SECRET", CLIENT_SECRET);
        command.args(["serve", "--repo", ".", "--public-url", "http://belay.example"]);
        command.args(["--oidc-issuer", &self.issuer, "--oidc-client-id", "belay", "--oidc-role", roles]);
        sandbox.start(&mut command)
    }

    /// Logs in with the usual claims of someone in `ops`, changed by `changes`, in which null removes a claim.
    ///
    /// An error is the page that refuses.
    fn log_in(&self, sandbox: &Sandbox, changes: &Value) -> Result<Visit, String> {
        let mut visit = Visit::new(sandbox);
        let redirect = visit.get("/login/oidc?moved=1");
        visit.keep(&redirect);
        let url = reqwest::Url::parse(redirect.headers()["location"].to_str().unwrap()).unwrap();
        let parameter = |wanted: &str| {
            let (_, value) = url.query_pairs().find(|(name, _)| name == wanted).unwrap();
            value.into_owned()
        };

        let now = jiff::Timestamp::now().as_second();
        let mut claims = json!({
            "iss": self.issuer, "sub": "1", "aud": "belay", "iat": now, "exp": now + 600, "nonce": parameter("nonce"),
            "email": "ann@example.com", "groups": ["ops"],
        });
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        *self.claims.lock().unwrap() = claims;

        let answer = visit.get(&format!("/login/callback?code=any&state={}", parameter("state")));
        if answer.status() != 303 {
            return Err(answer.text().unwrap());
        }
        visit.keep(&answer);
        Ok(visit)
    }

    #[track_caller]
    fn assert_admits(&self, changes: &Value) {
        let sandbox = Sandbox::with(&app("1"));
        let _daemon = self.serve(&sandbox, "ops=deployer");
        assert!(self.log_in(&sandbox, changes).unwrap().is_in());
    }
}

/// What Microsoft Entra ID sends for someone in more than 200 groups.
fn overage() -> Value {
    json!({
        "groups": null,
        "_claim_names": {"groups": "src1"},
        "_claim_sources": {"src1": {"endpoint": "https://graph.example/users/1/getMemberObjects"}},
    })
}

#[test]
fn a_time_in_rfc_3339_logs_in() {
    Provider::start().assert_admits(&json!({"updated_at": "2024-05-06T07:08:09.123Z"}));
}

#[test]
fn email_verified_may_be_text_and_still_counts() {
    let provider = Provider::start();
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = provider.serve(&sandbox, "ops=deployer");
    assert!(provider.log_in(&sandbox, &json!({"email_verified": "true"})).unwrap().is_in());
    assert_has(&provider.log_in(&sandbox, &json!({"email_verified": "false"})).err().unwrap(), "is not verified");
}

#[test]
fn a_second_audience_logs_in_only_if_the_token_was_issued_to_this_client() {
    let provider = Provider::start();
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = provider.serve(&sandbox, "ops=deployer");
    assert!(provider.log_in(&sandbox, &json!({"aud": ["belay", "project"], "azp": "belay"})).unwrap().is_in());
    for wrong in [
        json!({"aud": ["belay", "project"]}),
        json!({"aud": ["belay", "other"], "azp": "other"}),
        json!({"azp": "other"}),
        json!({"aud": ["other", "project"], "azp": "belay"}),
    ] {
        assert_has(&provider.log_in(&sandbox, &wrong).err().unwrap(), "the ID token");
    }
}

#[test]
fn a_group_overage_is_named_whether_or_not_everyone_has_a_role() {
    let provider = Provider::start();
    let sandbox = Sandbox::with(&app("1"));
    let daemon = provider.serve(&sandbox, "ops=deployer");
    assert_has(&provider.log_in(&sandbox, &overage()).err().unwrap(), "group overage");
    daemon.stop();

    let _daemon = provider.serve(&sandbox, "ops=deployer,*=viewer");
    assert_has(&provider.log_in(&sandbox, &overage()).unwrap().page("/"), "group overage");
    assert!(!provider.log_in(&sandbox, &json!({})).unwrap().page("/").contains("group overage"));
}

#[test]
fn a_login_loses_a_role_that_its_group_no_longer_has() {
    let provider = Provider::start();
    let sandbox = Sandbox::with(&app("1"));
    let daemon = provider.serve(&sandbox, "ops=deployer");
    let mut visit = provider.log_in(&sandbox, &json!({})).unwrap();
    assert_eq!(visit.get("/start").status(), 200);
    daemon.stop();

    for (roles, status) in [("ops=viewer", 403), ("leads=admin", 303)] {
        let daemon = provider.serve(&sandbox, roles);
        visit.url = sandbox.read("state/url");
        assert_eq!(visit.get("/start").status(), status, "{roles}");
        daemon.stop();
    }

    let _daemon = sandbox.serve(&[]);
    visit.url = sandbox.read("state/url");
    assert!(!visit.is_in(), "single sign-on has been turned off");
}

#[test]
fn an_admin_lists_logins_and_ends_one_persons() {
    let provider = Provider::start();
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = provider.serve(&sandbox, "ops=deployer");
    let people = ["ann@example.com", "ann@example.com", "bob@example.com"];
    let visits = people.map(|email| provider.log_in(&sandbox, &json!({"email": email})).unwrap());
    let deployer = sandbox.token("ci", &["--role", "deployer"]);
    Visit::with(&sandbox, &deployer);

    let logged_in = || column(&sandbox.json(&["token", "logins"]), "name");
    assert_eq!(logged_in(), ["ci", "bob@example.com", "ann@example.com", "ann@example.com"]);
    assert_has(&sandbox.belay(&["token", "logins"]).ok(), "bob@example.com  oidc    ops");
    assert_has(&sandbox.belay_as(&deployer, &["token", "logins"]).failed(), "admin");
    sandbox.belay(&["token", "revoke", "ci"]).ok();

    assert_has(&sandbox.belay(&["token", "revoke", "ann@example.com"]).ok(), "ended 2 logins of `ann@example.com`");
    assert_eq!(visits.each_ref().map(Visit::is_in), [false, false, true]);
    assert_eq!(logged_in(), ["bob@example.com"]);
    assert_eq!(sandbox.json(&["audit", "--actor", "admin"])[0]["action"], "end-login");
    sandbox.belay(&["token", "revoke", "ann@example.com"]).failed();
}
