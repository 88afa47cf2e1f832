//! The routes under `/api/v1`.

use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::auth::bearer_token;
use super::extract::{InPath, InQuery};
use super::files::{self, LARGEST_LOG_CHUNK, off_thread};
use super::table::{Nothing, Route, Table};
use crate::daemon::queries::{
    self, Dora, LoginView, OutboxMessageView, Query, ReleaseView, RunDetail, RunView, Status, TargetSelector,
    TokenView, Why, within_reach,
};
use crate::daemon::retention::{self, Pruned};
use crate::daemon::store::{AuditEntry, Delivery, StoreError};
use crate::daemon::writer::{Action, Handle};
use crate::engine::RunId;
use crate::model::analysis::Verification;
use crate::runner::delegate::DelegateView;
use crate::system::access::Principal;
use crate::system::files::read_json;
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::roles::Permission;

#[derive(Deserialize, JsonSchema)]
struct RunPath {
    run: RunId,
}

#[derive(Deserialize, JsonSchema)]
struct AttemptPath {
    run: RunId,
    attempt: String,
}

#[derive(Deserialize, JsonSchema)]
struct TokenPath {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct LogQuery {
    offset: Option<u64>,
}

/// A misspelt `environment` must not widen an action to every environment.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ResumeRequest {
    #[serde(flatten)]
    targets: TargetSelector,
}

#[derive(Serialize, JsonSchema)]
struct Recipient {
    recipient: String,
}

#[derive(Serialize, JsonSchema)]
struct LoginLink {
    url: String,
}

pub fn table() -> Table {
    let mut table = Table::new();
    add_views(&mut table);
    add_actions_on_runs(&mut table);
    add_actions_on_targets(&mut table);
    add_votes(&mut table);
    add_administration(&mut table);
    table
}

fn add_views(table: &mut Table) {
    let route = Route::new(Permission::View, "/status", "What is live where");
    table.query::<Status, _, _>(route, |Nothing {}, Nothing {}| Query::Status);

    let route = Route::new(Permission::View, "/why", "Why a service did or did not deploy");
    table.query::<Vec<Why>, _, _>(route, |Nothing {}, targets| Query::Why(targets));

    let route = Route::new(Permission::View, "/releases", "A service's releases, newest first");
    table.query::<Vec<ReleaseView>, _, _>(route, |Nothing {}, query| Query::History(query));

    let route = Route::new(Permission::View, "/runs", "Runs, newest first");
    table.query::<Vec<RunView>, _, _>(route, |Nothing {}, query| Query::Runs(query));

    let route = Route::new(Permission::View, "/runs/{run}", "A run in full");
    table.query::<RunDetail, _, _>(route, |RunPath { run }, Nothing {}| Query::Run(run));

    let route = Route::new(Permission::View, "/runs/{run}/logs/{attempt}", "Up to 1 MiB of a step's log");
    table.get::<String, AttemptPath, LogQuery, _>(route, log);

    let route = Route::new(Permission::View, "/runs/{run}/verifications/{attempt}", "A verification's samples");
    table.get::<Verification, AttemptPath, Nothing, _>(route, samples);

    let route = Route::new(Permission::View, "/deliveries", "Recent firings of triggers");
    table.query::<Vec<Delivery>, _, _>(route, |Nothing {}, query| Query::Deliveries(query));

    let route = Route::new(Permission::View, "/notifications", "The outbox, newest first");
    table.query::<Vec<OutboxMessageView>, _, _>(route, |Nothing {}, query| Query::Notifications(query));

    let route = Route::new(Permission::View, "/metrics", "The four DORA metrics");
    table.query::<Dora, _, _>(route, |Nothing {}, query| Query::Metrics(query));

    let route = Route::new(Permission::View, "/delegates", "The delegates that have been heard from");
    table.get::<Vec<DelegateView>, Nothing, Nothing, _>(route, delegates);

    let route = Route::new(Permission::View, "/secrets/recipient", "The key to encrypt secrets for");
    table.get::<Recipient, Nothing, Nothing, _>(route, recipient);

    let route = Route::new(Permission::View, "/openapi.json", "This document");
    table.get::<Value, Nothing, Nothing, _>(route, async || Json(self::table().into_openapi()));

    let route = Route::new(Permission::View, "/logins", "Make a one-time link that logs in as this token");
    table.post::<LoginLink, Nothing, Nothing, _>(route, login_link);
}

fn add_actions_on_runs(table: &mut Table) {
    let route = Route::new(Permission::Run, "/runs", "Start a pipeline");
    table.action(route.starts_runs(), |Nothing {}, request| Action::Run(request));

    let route = Route::new(Permission::Retry, "/runs/{run}/retry", "Try again what a run did not get done");
    table.action(route.starts_runs(), |RunPath { run }, request| Action::Retry(run, request));

    let route = Route::new(Permission::Cancel, "/runs/{run}/cancel", "Stop a run");
    table.action(route, |RunPath { run }, request| Action::Cancel(run, request));

    let route = Route::new(Permission::Intervene, "/runs/{run}/intervene", "Say what comes of a step");
    table.action(route, |RunPath { run }, request| Action::Intervene(run, request));

    let route = Route::new(Permission::Input, "/runs/{run}/inputs", "Give a waiting run its inputs");
    table.action(route, |RunPath { run }, request| Action::Input(run, request));
}

fn add_actions_on_targets(table: &mut Table) {
    let route = Route::new(Permission::Promote, "/targets/promote", "Deploy what the source has proved");
    table.action(route.starts_runs(), |Nothing {}, request| Action::Promote(request));

    let route = Route::new(Permission::Rollback, "/targets/rollback", "Go back to an earlier release");
    table.action(route.starts_runs(), |Nothing {}, request| Action::Rollback(request));

    let route = Route::new(Permission::Adopt, "/targets/adopt", "Say what is running on targets");
    table.action(route, |Nothing {}, request| Action::Adopt(request));

    let route = Route::new(Permission::Pause, "/targets/pause", "Keep triggers away from targets");
    table.action(route, |Nothing {}, request| Action::Pause(request));

    let route = Route::new(Permission::Resume, "/targets/resume", "Undo a pause");
    table.action(route, |Nothing {}, ResumeRequest { targets }| Action::Resume(targets));

    let route = Route::new(Permission::Remove, "/targets/remove", "Delete and forget orphaned targets");
    table.action(route, |Nothing {}, request| Action::Remove(request));

    let route = Route::new(Permission::Freeze, "/freeze", "Stop deployments from starting");
    table.action(route, |Nothing {}, request| Action::Freeze(request));

    let route = Route::new(Permission::Unfreeze, "/unfreeze", "Undo a freeze");
    table.action(route, |Nothing {}, request| Action::Unfreeze(request));
}

fn add_votes(table: &mut Table) {
    let route = Route::new(Permission::Approve, "/runs/{run}/approve", "Let a waiting run go on");
    table.action(route, |RunPath { run }, request| Action::Approve(run, request));

    let route = Route::new(Permission::Reject, "/runs/{run}/reject", "Refuse a waiting run");
    table.action(route, |RunPath { run }, request| Action::Reject(run, request));
}

fn add_administration(table: &mut Table) {
    let route = Route::new(Permission::TestNotification, "/notifications/test", "Send a test message");
    table.action(route, |Nothing {}, request| Action::TestNotification(request));

    let route = Route::new(Permission::ViewAudit, "/audit", "Who did what, newest first");
    table.query::<Vec<AuditEntry>, _, _>(route, |Nothing {}, query| Query::Audit(query));

    let route = Route::new(Permission::ViewTokens, "/tokens", "The tokens that have been made");
    table.query::<Vec<TokenView>, _, _>(route, |Nothing {}, Nothing {}| Query::Tokens);

    let route = Route::new(Permission::ViewLogins, "/logins", "Who is logged in to the dashboard");
    table.get::<Vec<LoginView>, Nothing, Nothing, _>(route, logins);

    let route = Route::new(Permission::CreateToken, "/tokens", "Make a token");
    table.action(route, |Nothing {}, principal| Action::CreateToken(principal));

    let route =
        Route::new(Permission::RevokeToken, "/tokens/{name}/revoke", "Revoke a token, or end a person's logins");
    table.action(route, |TokenPath { name }, Nothing {}| Action::RevokeToken(name));

    let route = Route::new(Permission::Prune, "/prune", "Delete what is too old to be kept");
    table.post::<Pruned, Nothing, Nothing, _>(route, prune);
}

async fn log(
    State(handle): State<Handle>,
    Extension(who): Extension<Principal>,
    InPath(AttemptPath { run, attempt }): InPath<AttemptPath>,
    InQuery(LogQuery { offset }): InQuery<LogQuery>,
) -> Result<impl IntoResponse, Rejection> {
    let id = files::visible_attempt(&handle, who, run, &attempt).await?;
    let start = offset.unwrap_or(0);
    let end = start.saturating_add(LARGEST_LOG_CHUNK);
    let part = off_thread(move || files::read_log(&handle.folder, id, |_| start..end)).await?;
    let headers = [(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, part.bytes))
}

async fn samples(
    State(handle): State<Handle>,
    Extension(who): Extension<Principal>,
    InPath(AttemptPath { run, attempt }): InPath<AttemptPath>,
) -> Result<Json<Verification>, Rejection> {
    let id = files::visible_attempt(&handle, who, run, &attempt).await?;
    off_thread(move || match read_json(&handle.folder.verification(id)) {
        Some(verification) => Ok(Json(verification)),
        None => Err(RejectionCode::NotFound
            .because("that attempt has no samples", "take the `attempt` of a `verify` step that has begun")),
    })
    .await
}

async fn delegates(
    State(handle): State<Handle>,
    Extension(who): Extension<Principal>,
) -> Result<Json<Vec<DelegateView>>, Rejection> {
    refuse_limited_token(&who)?;
    off_thread(move || Ok(Json(handle.hub.list()))).await
}

async fn recipient(State(handle): State<Handle>) -> Result<Json<Recipient>, Rejection> {
    let recipient = handle.secret_store.recipient().map_err(|error| {
        RejectionCode::Unavailable.because(format!("cannot use the age key: {error}"), "check `--age-key`")
    })?;
    Ok(Json(Recipient { recipient }))
}

/// Without `--public-url` the link is only a path, as the caller knows the address best.
async fn login_link(State(handle): State<Handle>, headers: HeaderMap) -> Result<Json<LoginLink>, Rejection> {
    let token = bearer_token(&headers).unwrap_or_default();
    let path = handle.keys.login_link(token).map_err(StoreError::from)?;
    let public_url = handle.public_url.as_deref().unwrap_or_default();
    Ok(Json(LoginLink { url: format!("{public_url}{path}") }))
}

async fn logins(
    State(handle): State<Handle>,
    Extension(who): Extension<Principal>,
) -> Result<Json<Vec<LoginView>>, Rejection> {
    refuse_limited_token(&who)?;
    let keys = handle.keys.clone();
    let is_valid_token = move |token| keys.holder(token).is_some();
    handle.read(move |daemon| queries::logins(&daemon.store, daemon.now, is_valid_token)).await.map(Json)
}

async fn prune(State(handle): State<Handle>, Extension(who): Extension<Principal>) -> Result<Json<Pruned>, Rejection> {
    refuse_limited_token(&who)?;
    off_thread(move || retention::prune(&handle).map(Json)).await
}

/// Guards what belongs to no one environment from a token that is limited to some.
fn refuse_limited_token(who: &Principal) -> Result<(), Rejection> {
    within_reach(who, [None])
}
