//! The routes under `/api/v1`.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json, Router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::extract::{InPath, InQuery};
use super::files::{self, LARGEST_LOG_CHUNK};
use super::table::{Nothing, Table};
use crate::daemon::queries::{
    Dora, LoginView, OutboxMessageView, Query, Rejection, RejectionCode, ReleaseView, RunDetail, RunView, Status,
    Targets, TokenView, Why,
};
use crate::daemon::store::{AuditEntry, Delivery};
use crate::daemon::writer::{Action, Handle};
use crate::engine::RunId;
use crate::model::analysis::Verification;
use crate::system::access::{Principal, Role};

#[derive(Deserialize, JsonSchema)]
struct OfRun {
    run: RunId,
}

#[derive(Deserialize, JsonSchema)]
struct OfAttempt {
    run: RunId,
    attempt: String,
}

#[derive(Deserialize, JsonSchema)]
struct Named {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct Offset {
    offset: Option<u64>,
}

/// A misspelt `environment` must not widen an action to every environment.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ResumeRequest {
    #[serde(flatten)]
    targets: Targets,
}

#[derive(Serialize, JsonSchema)]
struct Recipient {
    recipient: String,
}

#[derive(Serialize, JsonSchema)]
struct LoginLink {
    url: String,
}

/// Returns the router, and its OpenAPI document.
pub fn table() -> (Router<Handle>, Value) {
    let (mut table, done, started) = (Table::new(), StatusCode::OK, StatusCode::ACCEPTED);
    table.ask::<Status, _, _>(("/status", "What is live where"), |Nothing {}, Nothing {}| Query::Status);
    table.ask::<Vec<Why>, _, _>(("/why", "Why a service did or did not deploy"), |Nothing {}, targets| {
        Query::Why(targets)
    });
    table.ask::<Vec<ReleaseView>, _, _>(("/releases", "A service's releases, newest first"), |Nothing {}, query| {
        Query::History(query)
    });
    table.ask::<Vec<RunView>, _, _>(("/runs", "Runs, newest first"), |Nothing {}, query| Query::Runs(query));
    table.ask::<RunDetail, _, _>(("/runs/{run}", "A run in full"), |OfRun { run }, Nothing {}| Query::Run(run));
    table.get::<String, OfAttempt, Offset, _>(("/runs/{run}/logs/{attempt}", "Up to 1 MiB of a step's log"), log);
    table.get::<Verification, OfAttempt, Nothing, _>(
        ("/runs/{run}/verifications/{attempt}", "A verification's samples"),
        samples,
    );
    table.ask::<Vec<Delivery>, _, _>(("/deliveries", "Recent firings of triggers"), |Nothing {}, query| {
        Query::Deliveries(query)
    });
    table.ask::<Vec<OutboxMessageView>, _, _>(("/notifications", "The outbox, newest first"), |Nothing {}, query| {
        Query::Notifications(query)
    });
    table.ask::<Dora, _, _>(("/metrics", "The four DORA metrics"), |Nothing {}, query| Query::Metrics(query));
    table.get::<Vec<crate::runner::delegate::DelegateView>, Nothing, Nothing, _>(
        ("/delegates", "The delegates that have been heard from"),
        delegates,
    );
    table.get::<Recipient, Nothing, Nothing, _>(("/secrets/recipient", "The key to encrypt secrets for"), recipient);
    table.get::<Value, Nothing, Nothing, _>(("/openapi.json", "This document"), async || Json(self::table().1));
    table.post::<LoginLink, Nothing, Nothing, _>(
        ("/logins", "Make a one-time link that logs in as this token"),
        done,
        login_link,
    );

    table.role = Role::Deployer;
    table.act(("/runs", "Start a pipeline"), started, |Nothing {}, request| Action::Run(request));
    table.act(("/runs/{run}/retry", "Try again what a run did not get done"), started, |OfRun { run }, request| {
        Action::Retry(run, request)
    });
    table.act(("/runs/{run}/cancel", "Stop a run"), done, |OfRun { run }, request| Action::Cancel(run, request));
    table.act(("/runs/{run}/intervene", "Say what comes of a step"), done, |OfRun { run }, request| {
        Action::Intervene(run, request)
    });
    table.act(("/runs/{run}/inputs", "Give a waiting run its inputs"), done, |OfRun { run }, request| {
        Action::Input(run, request)
    });
    table.act(("/targets/promote", "Deploy what the source has proved"), started, |Nothing {}, request| {
        Action::Promote(request)
    });
    table.act(("/targets/rollback", "Go back to an earlier release"), started, |Nothing {}, request| {
        Action::Rollback(request)
    });
    table
        .act(("/targets/pause", "Keep triggers away from targets"), done, |Nothing {}, request| Action::Pause(request));
    table.act(("/targets/resume", "Undo a pause"), done, |Nothing {}, ResumeRequest { targets }| {
        Action::Resume(targets)
    });
    table.act(("/targets/remove", "Delete and forget orphaned targets"), done, |Nothing {}, request| {
        Action::Remove(request)
    });
    table.act(("/freeze", "Stop deployments from starting"), done, |Nothing {}, request| Action::Freeze(request));
    table.act(("/unfreeze", "Undo a freeze"), done, |Nothing {}, request| Action::Unfreeze(request));
    table.act(("/notifications/test", "Send a test message"), done, |Nothing {}, request| {
        Action::TestNotification(request)
    });

    table.role = Role::Approver;
    table.act(("/runs/{run}/approve", "Let a waiting run go on"), done, |OfRun { run }, request| {
        Action::Approve(run, request)
    });
    table.act(("/runs/{run}/reject", "Refuse a waiting run"), done, |OfRun { run }, request| {
        Action::Reject(run, request)
    });

    table.role = Role::Admin;
    table.ask::<Vec<AuditEntry>, _, _>(("/audit", "Who did what, newest first"), |Nothing {}, query| {
        Query::Audit(query)
    });
    table.ask::<Vec<TokenView>, _, _>(("/tokens", "The tokens that have been made"), |Nothing {}, Nothing {}| {
        Query::Tokens
    });
    table.get::<Vec<LoginView>, Nothing, Nothing, _>(("/logins", "Who is logged in to the dashboard"), logins);
    table.act(("/tokens", "Make a token"), done, |Nothing {}, principal| Action::CreateToken(principal));
    table.act(
        ("/tokens/{name}/revoke", "Revoke a token, or end a person's logins"),
        done,
        |Named { name }, Nothing {}| Action::RevokeToken(name),
    );
    table.post::<crate::daemon::writer::Pruned, Nothing, Nothing, _>(
        ("/prune", "Delete what is too old to be kept"),
        done,
        prune,
    );
    table.finish()
}

async fn recipient(State(handle): State<Handle>) -> Result<Json<Recipient>, Rejection> {
    let unusable =
        |error| RejectionCode::Unavailable.because(format!("cannot use the age key: {error}"), "check `--age-key`");
    Ok(Json(Recipient { recipient: handle.secret_store.recipient().map_err(unusable)? }))
}

/// Without `--public-url` the link is only a path, as the caller knows the address best.
async fn login_link(State(handle): State<Handle>, headers: HeaderMap) -> Result<Json<LoginLink>, Rejection> {
    let path = handle
        .keys
        .login_link(super::hooks::signature::bearer(&headers).unwrap_or_default())
        .map_err(crate::daemon::store::StoreError::from)?;
    Ok(Json(LoginLink { url: format!("{}{path}", handle.public_url.as_deref().unwrap_or_default()) }))
}

async fn logins(
    State(handle): State<Handle>,
    Extension(who): Extension<Principal>,
) -> Result<Json<Vec<LoginView>>, Rejection> {
    crate::daemon::queries::within_reach(&who, [None])?;
    let keys = handle.keys.clone();
    handle.read(move |world| world.logins(|token| keys.holder(token).is_some())).await.map(Json)
}

async fn log(
    State(handle): State<Handle>,
    Extension(who): Extension<Principal>,
    InPath(OfAttempt { run, attempt }): InPath<OfAttempt>,
    InQuery(Offset { offset }): InQuery<Offset>,
) -> Result<impl IntoResponse, Rejection> {
    let (id, start) = (files::visible_attempt(&handle, who, run, &attempt).await?, offset.unwrap_or(0));
    let part = files::off_thread(move || {
        files::read_log(&handle.folder, id, |_| start..start.saturating_add(LARGEST_LOG_CHUNK))
    })
    .await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], part.bytes))
}

async fn samples(
    State(handle): State<Handle>,
    Extension(who): Extension<Principal>,
    InPath(OfAttempt { run, attempt }): InPath<OfAttempt>,
) -> Result<Json<Verification>, Rejection> {
    let id = files::visible_attempt(&handle, who, run, &attempt).await?;
    let none = || {
        RejectionCode::NotFound
            .because("that attempt has no samples", "take the `attempt` of a `verify` step that has begun")
    };
    files::off_thread(move || {
        crate::daemon::store::read_json(&handle.folder.verification(id)).map(Json).ok_or_else(none)
    })
    .await
}

async fn delegates(
    State(handle): State<Handle>,
    Extension(who): Extension<Principal>,
) -> Result<impl IntoResponse, Rejection> {
    crate::daemon::queries::within_reach(&who, [None])?;
    files::off_thread(move || Ok(Json(handle.hub.list()))).await
}

async fn prune(
    State(handle): State<Handle>,
    Extension(who): Extension<Principal>,
) -> Result<impl IntoResponse, Rejection> {
    crate::daemon::queries::within_reach(&super::allow(who, Role::Admin)?, [None])?;
    files::off_thread(move || crate::daemon::writer::prune(&handle).map(Json)).await
}
