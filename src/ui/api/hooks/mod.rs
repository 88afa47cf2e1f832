//! `POST /hooks/git` and `POST /hooks/pipelines/ID`.

mod payload;
mod ping;
pub(super) mod signature;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::extract::InPath;
use crate::base::snapshot::ObjectId;
use crate::base::sync::lock;
use crate::daemon::queries::{Rejection, RejectionCode};
use crate::daemon::store::{Delivery, DeliveryOutcome};
use crate::daemon::writer::{Acted, Handle, Hook};
use crate::model::entities::Kind;
use crate::system::access::{Principal, Role};

const LARGEST_BODY: usize = 25 << 20;
const GIT_SECRET: &str = "git-webhook";
const PER_MINUTE: f64 = 120.0;
/// In the order of preference. Gitea sends GitHub's headers as well as its own.
const KEY_HEADERS: [&str; 6] =
    ["idempotency-key", "x-gitea-delivery", "x-github-delivery", "x-gitlab-event-uuid", "x-request-uuid", "webhook-id"];

#[derive(Clone)]
struct Hooks {
    handle: Handle,
    /// What each hook has left of its allowance, and when that was so.
    allowances: Arc<Mutex<HashMap<String, (f64, Instant)>>>,
    /// Bodies are read before their senders are known, so only so many are held at once.
    reading: Arc<Semaphore>,
}

type Answer = Result<(StatusCode, Json<Value>), Rejection>;

pub fn router(handle: Handle) -> Router<Handle> {
    let hooks = Hooks { handle, allowances: Arc::default(), reading: Semaphore::new(8).into() };
    Router::new()
        .route("/git", post(git))
        .route("/pipelines/{id}", post(pipeline))
        .route("/pipelines/{id}/{trigger}", post(pipeline))
        .with_state(hooks)
}

/// What changed is always worked out from Git, so the payload is not even read.
async fn git(State(hooks): State<Hooks>, headers: HeaderMap, body: Body) -> Answer {
    let checked = async {
        let body = hooks.read(&headers, body).await?;
        signature::git_host(&headers, &body, &hooks.secret(GIT_SECRET.to_owned()).await?)
    };
    let host = hooks.note_refusal("git", None, checked.await).await?;
    hooks.handle.wake_source();
    if hooks.allow("git") {
        let delivery = Delivery::new(
            Default::default(),
            "git",
            None,
            DeliveryOutcome::Accepted,
            format!("from {host}; belay looks for commits"),
        );
        hooks.handle.hook(Hook::Note(Delivery { event: key(&headers).ok().flatten(), ..delivery })).await?;
    }
    Ok((StatusCode::ACCEPTED, Json(json!({ "verdict": DeliveryOutcome::Accepted }))))
}

#[derive(serde::Deserialize)]
struct Address {
    id: String,
    trigger: Option<String>,
}

async fn pipeline(
    State(hooks): State<Hooks>,
    InPath(address): InPath<Address>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let shown: String = address.id.chars().take(128).collect();
    let call = hooks.note_refusal("webhook", Some(&shown), hooks.check_call(address, &headers, body).await).await?;
    let acted = match call {
        Hook::Call { pipeline, key, event, .. } if ping::is_ping(&headers, &event["payload"]) => {
            let detail = "it only tests the webhook";
            let delivery =
                Delivery::new(Default::default(), "webhook", Some(&pipeline), DeliveryOutcome::Ignored, detail);
            hooks.handle.hook(Hook::Note(Delivery { event: key, ..delivery })).await?;
            Acted { verdict: Some(DeliveryOutcome::Ignored), ..Acted::new([], [detail.to_owned()]) }
        }
        call => hooks.handle.hook(call).await?,
    };
    let status = if acted.verdict == Some(DeliveryOutcome::Accepted) { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok((
        status,
        Json(json!({ "verdict": acted.verdict, "run": acted.runs.first(), "runs": acted.runs, "notes": acted.notes })),
    ))
}

impl Hooks {
    async fn check_call(
        &self,
        Address { id: name, trigger }: Address,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<Hook, Rejection> {
        let body = self.read(headers, body).await?;
        let found = self.handle.read(move |world| {
            let (_, tip) = world.first_tip().ok_or_else(|| {
                RejectionCode::Unavailable.because("belay has not read its repository yet", "send it again")
            })?;
            let found = tip.catalog.find(Kind::Pipeline, &name).map(|(key, slot)| {
                (
                    key.id.clone(),
                    slot.entity.as_ref().map(|entity| entity.as_pipeline()?.events.webhook(trigger.as_deref())),
                )
            });
            match found {
                Some((id, Ok(Some(hook)))) if tip.plans.get(&id).is_some_and(Result::is_ok) => {
                    Ok((id, hook.id.clone(), hook.secret.clone()))
                }
                None | Some((_, Ok(None))) => Err(RejectionCode::NotFound.because(
                    "no pipeline of that name has a webhook",
                    "give it `on: webhook`, on the first branch; if it has several, add the trigger's id to the path",
                )),
                Some(_) => Err(RejectionCode::Unavailable
                    .because("the pipeline is broken", "`belay status` says how; mend it, and send this again")),
            }
        });
        let (pipeline, trigger, secret) = found.await?;
        let caller = match secret {
            Some(id) => signature::caller(headers, &body, &self.secret(id).await?)
                .map(|()| Principal::new("webhook", Role::Deployer))?,
            None => super::allow(super::identify(&self.handle, headers)?, Role::Deployer)?,
        };
        if !self.allow(&format!("pipeline {pipeline}")) {
            return Err(too_many());
        }
        let (key, headers) = (key(headers)?, headers.clone());
        let read = tokio::task::spawn_blocking(move || {
            Ok(Hook::Call {
                pipeline,
                trigger,
                key,
                digest: ObjectId::sha256(&body),
                event: payload::event(&headers, &body)?,
                caller,
            })
        });
        read.await.map_err(|error| RejectionCode::Unavailable.because(error.to_string(), "send it again"))?
    }

    async fn read(&self, headers: &HeaderMap, body: Body) -> Result<Bytes, Rejection> {
        let too_large = || {
            RejectionCode::TooLarge
                .because("the body is larger than 25 MiB, or did not arrive whole", "send only what the trigger reads")
        };
        let declared = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
        let _turn =
            if declared.is_some_and(|length| length < 1 << 20) { None } else { self.reading.acquire().await.ok() };
        let reading =
            tokio::time::timeout(std::time::Duration::from_secs(30), axum::body::to_bytes(body, LARGEST_BODY));
        reading.await.map_err(|_| too_large())?.map_err(|_| too_large())
    }

    /// A caller who is not known yet is not told where the daemon looks for secrets.
    async fn secret(&self, id: String) -> Result<String, Rejection> {
        let wanted = id.clone();
        let ciphertext = self
            .handle
            .read(move |world| Ok(world.first_tip().and_then(|(_, tip)| tip.catalog.ciphertext(&wanted))))
            .await?;
        self.handle.secret_store.get(&id, ciphertext.as_deref()).map_err(|_| {
            RejectionCode::Unauthorized.because(
                format!("the daemon cannot read the secret `{id}`, so it can check no caller"),
                "its operator must set that secret",
            )
        })
    }

    /// Refusals share one allowance of their own, so strangers can neither fill the disk nor use up a hook's.
    async fn note_refusal<T>(
        &self,
        kind: &str,
        pipeline: Option<&str>,
        checked: Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        let Err(rejection) = &checked else { return checked };
        if self.allow("refusals") {
            let _ = self
                .handle
                .hook(Hook::Note(Delivery::new(
                    Default::default(),
                    kind,
                    pipeline,
                    DeliveryOutcome::Rejected,
                    &rejection.message,
                )))
                .await;
        }
        checked
    }

    fn allow(&self, name: &str) -> bool {
        let mut allowances = lock(&self.allowances);
        let (left, since) = allowances.entry(name.to_owned()).or_insert((PER_MINUTE, Instant::now()));
        (*left, *since) = ((*left + since.elapsed().as_secs_f64() * PER_MINUTE / 60.0).min(PER_MINUTE), Instant::now());
        let allowed = *left >= 1.0;
        *left -= f64::from(u8::from(allowed));
        allowed
    }
}

fn too_many() -> Rejection {
    RejectionCode::TooMany
        .because(format!("this hook has had more than {PER_MINUTE} calls in a minute"), "wait, and send it again")
}

fn key(headers: &HeaderMap) -> Result<Option<String>, Rejection> {
    // Proxies set X-Request-Id too, so it counts only beside Bitbucket's own header.
    let bitbucket = headers.get("x-event-key").and(headers.get("x-request-id"));
    let Some(value) =
        KEY_HEADERS.iter().find_map(|name| headers.get(*name)).or(bitbucket).filter(|value| !value.is_empty())
    else {
        return Ok(None);
    };
    let key = value.to_str().ok().filter(|key| key.len() <= 255);
    key.map(|key| Some(key.to_owned())).ok_or_else(|| {
        RejectionCode::Invalid.because("the delivery's key is not 1 to 255 ASCII characters", "use a UUID")
    })
}
