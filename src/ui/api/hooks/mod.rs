//! Webhooks: `POST /hooks/git` says that there may be new commits, and `POST /hooks/pipelines/ID` starts a pipeline.

mod body;
mod idempotency_key;
mod payload;
mod ping;
mod push;
mod rate_limit;
mod signature;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};

use self::body::BodyReader;
use self::idempotency_key::idempotency_key;
use self::rate_limit::{CALLS_PER_MINUTE, RateLimiter};
use super::auth::{authorize, identify};
use super::extract::InPath;
use crate::base::snapshot::ObjectId;
use crate::base::time::Time;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::{Delivery, DeliveryOutcome};
use crate::daemon::writer::{Acted, Handle, Hook};
use crate::model::entities::Kind;
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::roles::Permission;

const GIT_SECRET: &str = "git-webhook";
/// A refused caller chose the pipeline's id, so only this many characters of it are recorded.
const LONGEST_RECORDED_ID: usize = 128;

#[derive(Clone)]
struct Hooks {
    handle: Handle,
    rate_limiter: Arc<RateLimiter>,
    body_reader: Arc<BodyReader>,
}

#[derive(serde::Deserialize)]
struct WebhookPath {
    /// The pipeline's id.
    id: String,
    trigger: Option<String>,
}

/// The webhook trigger that a path leads to.
struct WebhookTrigger {
    pipeline: String,
    id: Option<String>,
    /// The id of the secret that callers must know. Without one, they need an API token.
    secret: Option<String>,
}

/// A Git host's call that has been authenticated.
struct GitCall {
    /// The name of the host's software.
    host: &'static str,
    branches: Vec<String>,
}

type Answer = Result<(StatusCode, Json<Value>), Rejection>;

pub fn router(handle: Handle) -> Router<Handle> {
    let hooks = Hooks { handle, rate_limiter: Arc::default(), body_reader: Arc::new(BodyReader::new()) };
    Router::new()
        .route("/git", post(git))
        .route("/pipelines/{id}", post(pipeline))
        .route("/pipelines/{id}/{trigger}", post(pipeline))
        .with_state(hooks)
}

/// What changed is always worked out from Git, so the payload only serves to tell a push of the record.
async fn git(State(hooks): State<Hooks>, headers: HeaderMap, body: Body) -> Answer {
    let GitCall { host, branches } = match hooks.check_git_call(&headers, body).await {
        Ok(call) => call,
        Err(rejection) => {
            hooks.record_refusal("git", None, &rejection).await;
            return Err(rejection);
        }
    };
    if hooks.are_the_records(branches).await? {
        return Ok((StatusCode::OK, Json(json!({ "verdict": DeliveryOutcome::Ignored }))));
    }
    hooks.handle.wake_source();
    if hooks.rate_limiter.try_take("git") {
        let detail = format!("from {host}; belay looks for commits");
        let mut delivery = Delivery::new(Time::default(), "git", None, DeliveryOutcome::Accepted, detail);
        delivery.event = idempotency_key(&headers).unwrap_or(None);
        hooks.handle.hook(Hook::Note(delivery)).await?;
    }
    Ok((StatusCode::ACCEPTED, Json(json!({ "verdict": DeliveryOutcome::Accepted }))))
}

async fn pipeline(
    State(hooks): State<Hooks>,
    InPath(path): InPath<WebhookPath>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let recorded_id: String = path.id.chars().take(LONGEST_RECORDED_ID).collect();
    let call = match hooks.check_pipeline_call(path, &headers, body).await {
        Ok(call) => call,
        Err(rejection) => {
            hooks.record_refusal("webhook", Some(&recorded_id), &rejection).await;
            return Err(rejection);
        }
    };
    let branches = match &call {
        Hook::Call { event, .. } => push::pushed_branches(&event["payload"]),
        _ => Vec::new(),
    };
    let acted = match call {
        // A run would be written to the record, and that push would start another.
        _ if hooks.are_the_records(branches).await? => {
            let note = "it is a push of belay's own record".to_owned();
            Acted { verdict: Some(DeliveryOutcome::Ignored), ..Acted::new([], [note]) }
        }
        Hook::Call { pipeline, key, event, .. } if ping::is_ping(&headers, &event["payload"]) => {
            hooks.record_ping(&pipeline, key).await?
        }
        call => hooks.handle.hook(call).await?,
    };
    let status = if acted.verdict == Some(DeliveryOutcome::Accepted) { StatusCode::ACCEPTED } else { StatusCode::OK };
    let body = json!({ "verdict": acted.verdict, "run": acted.runs.first(), "runs": acted.runs, "notes": acted.notes });
    Ok((status, Json(body)))
}

impl Hooks {
    async fn check_git_call(&self, headers: &HeaderMap, body: Body) -> Result<GitCall, Rejection> {
        let body = self.body_reader.read(headers, body).await?;
        let secret = self.secret(GIT_SECRET).await?;
        let host = signature::verify_git_host(headers, &body, &secret)?;
        let headers = headers.clone();
        let parsing = tokio::task::spawn_blocking(move || {
            payload::parse_event(&headers, &body).map(|event| push::pushed_branches(&event["payload"]))
        });
        let branches = match parsing.await {
            Ok(Ok(branches)) => branches,
            _ => Vec::new(),
        };
        Ok(GitCall { host, branches })
    }

    /// Tells whether a push has moved the record's branch, and no other.
    async fn are_the_records(&self, branches: Vec<String>) -> Result<bool, Rejection> {
        if branches.is_empty() {
            return Ok(false);
        }
        let check = move |daemon: &DaemonState| {
            let Some(source) = &daemon.source else { return Ok(false) };
            Ok(branches.iter().all(|branch| source.refs.may_be_record(branch, &source.first_branch)))
        };
        self.handle.read(check).await
    }

    /// Checks the caller and the rate limit, and only then parses the body.
    async fn check_pipeline_call(&self, path: WebhookPath, headers: &HeaderMap, body: Body) -> Result<Hook, Rejection> {
        let body = self.body_reader.read(headers, body).await?;
        let trigger = self.handle.read(move |daemon| find_trigger(daemon, &path)).await?;
        let caller = self.identify_caller(&trigger, headers, &body).await?;
        if !self.rate_limiter.try_take(&format!("pipeline {}", trigger.pipeline)) {
            let message = format!("this hook has had more than {CALLS_PER_MINUTE} calls in a minute");
            return Err(RejectionCode::TooMany.because(message, "wait, and send it again"));
        }
        let key = idempotency_key(headers)?;
        let headers = headers.clone();
        let parsing = tokio::task::spawn_blocking(move || {
            let digest = ObjectId::sha256(&body);
            let event = payload::parse_event(&headers, &body)?;
            Ok(Hook::Call { pipeline: trigger.pipeline, trigger: trigger.id, key, digest, event, caller })
        });
        parsing.await.map_err(|error| RejectionCode::Unavailable.because(error.to_string(), "send it again"))?
    }

    async fn identify_caller(
        &self,
        trigger: &WebhookTrigger,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Principal, Rejection> {
        let Some(secret_id) = &trigger.secret else {
            let caller = identify(&self.handle, headers)?;
            authorize(&caller, Permission::Run)?;
            return Ok(caller);
        };
        let secret = self.secret(secret_id).await?;
        signature::verify_caller(headers, body, &secret)?;
        Ok(Principal::new("webhook", Permission::Run.required_role()))
    }

    async fn secret(&self, id: &str) -> Result<String, Rejection> {
        let owned_id = id.to_owned();
        let find_ciphertext = move |daemon: &DaemonState| {
            let Some((_, tip)) = daemon.first_tip() else { return Ok(None) };
            Ok(tip.catalog.ciphertext(&owned_id))
        };
        let ciphertext = self.handle.read(find_ciphertext).await?;
        // The cause is dropped, because it would tell an unknown caller where the daemon looks for secrets.
        self.handle.secret_store.get(id, ciphertext.as_deref()).map_err(|_| {
            RejectionCode::Unauthorized.because(
                format!("the daemon cannot read the secret `{id}`, so it can check no caller"),
                "its operator must set that secret",
            )
        })
    }

    /// Refusals share a rate limit of their own, so strangers can neither fill the disk nor use up a hook's limit.
    async fn record_refusal(&self, kind: &str, pipeline: Option<&str>, rejection: &Rejection) {
        if self.rate_limiter.try_take("refusals") {
            let delivery =
                Delivery::new(Time::default(), kind, pipeline, DeliveryOutcome::Rejected, &rejection.message);
            let _ = self.handle.hook(Hook::Note(delivery)).await;
        }
    }

    async fn record_ping(&self, pipeline: &str, key: Option<String>) -> Result<Acted, Rejection> {
        let detail = "it only tests the webhook";
        let mut delivery = Delivery::new(Time::default(), "webhook", Some(pipeline), DeliveryOutcome::Ignored, detail);
        delivery.event = key;
        self.handle.hook(Hook::Note(delivery)).await?;
        Ok(Acted { verdict: Some(DeliveryOutcome::Ignored), ..Acted::new([], [detail.to_owned()]) })
    }
}

fn find_trigger(daemon: &DaemonState, path: &WebhookPath) -> Result<WebhookTrigger, Rejection> {
    let Some((_, tip)) = daemon.first_tip() else {
        return Err(RejectionCode::Unavailable.because(
            "belay has not read its repository, or its record, yet",
            "send it again; `belay status` says what it waits for",
        ));
    };
    let Some((key, slot)) = tip.catalog.find(Kind::Pipeline, &path.id) else { return Err(no_such_webhook()) };
    let Ok(entity) = &slot.entity else { return Err(broken_pipeline()) };
    let Some(pipeline) = entity.as_pipeline() else { return Err(no_such_webhook()) };
    let Some(webhook) = pipeline.events.webhook(path.trigger.as_deref()) else { return Err(no_such_webhook()) };
    let has_plan = tip.plans.get(&key.id).is_some_and(Result::is_ok);
    if !has_plan {
        return Err(broken_pipeline());
    }
    Ok(WebhookTrigger { pipeline: key.id.clone(), id: webhook.id.clone(), secret: webhook.secret.clone() })
}

fn no_such_webhook() -> Rejection {
    RejectionCode::NotFound.because(
        "no pipeline of that name has a webhook",
        "give it `on: webhook`, on the first branch; if it has several, add the trigger's id to the path",
    )
}

fn broken_pipeline() -> Rejection {
    RejectionCode::Unavailable
        .because("the pipeline is broken", "`belay status` says how; mend it, and send this again")
}
