//! The routes under `/api/v1`.

use std::io::{self, Read, Seek, SeekFrom};

use axum::extract::{FromRequestParts, Request, State};
use axum::http::{StatusCode, header, request::Parts};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;

use super::extract::{InBody, InPath, InQuery};
use crate::access::{Principal, Role};
use crate::daemon::{Acted, Action, Handle};
use crate::engine::{AttemptId, RunId};
use crate::report::{HistoryQuery, Query, Rejection, RejectionCode, Targets};
use crate::store::StateFolder;

const LARGEST_LOG_CHUNK: u64 = 1 << 20;

pub fn router() -> Router<Handle> {
    let viewing = Router::new()
        .route("/status", get(async |caller: Caller| caller.ask(Query::Status).await))
        .route("/why", get(async |caller: Caller, InQuery(targets)| caller.ask(Query::Why(targets)).await))
        .route("/releases", get(releases))
        .route("/runs", get(async |caller: Caller, InQuery(query)| caller.ask(Query::Runs(query)).await))
        .route("/runs/{id}", get(async |caller: Caller, InPath(id)| caller.ask(Query::Run(id)).await))
        .route("/runs/{id}/logs/{attempt}", get(log))
        .route("/deliveries", get(async |caller: Caller, InQuery(query)| caller.ask(Query::Deliveries(query)).await))
        .route("/secrets/recipient", get(recipient));
    let deploying = Router::new()
        .route("/runs", post(async |caller: Caller, InBody(request)| caller.start(Action::Run(request)).await))
        .route(
            "/runs/{id}/retry",
            post(async |caller: Caller, InPath(id), InBody(request)| caller.start(Action::Retry(id, request)).await),
        )
        .route(
            "/runs/{id}/cancel",
            post(async |caller: Caller, InPath(id), InBody(request)| caller.act(Action::Cancel(id, request)).await),
        )
        .route(
            "/runs/{id}/intervene",
            post(async |caller: Caller, InPath(id), InBody(request)| caller.act(Action::Intervene(id, request)).await),
        )
        .route(
            "/runs/{id}/inputs",
            post(async |caller: Caller, InPath(id), InBody(request)| caller.act(Action::Input(id, request)).await),
        )
        .route(
            "/targets/promote",
            post(async |caller: Caller, InBody(request)| caller.start(Action::Promote(request)).await),
        )
        .route(
            "/targets/rollback",
            post(async |caller: Caller, InBody(request)| caller.start(Action::Rollback(request)).await),
        )
        .route("/targets/pause", post(async |caller: Caller, InBody(request)| caller.act(Action::Pause(request)).await))
        .route(
            "/targets/resume",
            post(async |caller: Caller, InBody(Exactly { targets })| caller.act(Action::Resume(targets)).await),
        )
        .route(
            "/targets/remove",
            post(async |caller: Caller, InBody(request)| caller.act(Action::Remove(request)).await),
        )
        .route("/freeze", post(async |caller: Caller, InBody(request)| caller.act(Action::Freeze(request)).await))
        .route("/unfreeze", post(async |caller: Caller, InBody(request)| caller.act(Action::Unfreeze(request)).await));
    let approving = Router::new()
        .route(
            "/runs/{id}/approve",
            post(async |caller: Caller, InPath(id), InBody(request)| caller.act(Action::Approve(id, request)).await),
        )
        .route(
            "/runs/{id}/reject",
            post(async |caller: Caller, InPath(id), InBody(request)| caller.act(Action::Reject(id, request)).await),
        );
    let administering = Router::new()
        .route("/audit", get(async |caller: Caller, InQuery(query)| caller.ask(Query::Audit(query)).await))
        .route("/tokens", get(async |caller: Caller| caller.ask(Query::Tokens).await))
        .route(
            "/tokens",
            post(async |caller: Caller, InBody(principal)| caller.act(Action::CreateToken(principal)).await),
        )
        .route(
            "/tokens/{name}/revoke",
            post(async |caller: Caller, InPath(name)| caller.act(Action::RevokeToken(name)).await),
        );
    let groups = [
        (Role::Viewer, viewing),
        (Role::Deployer, deploying),
        (Role::Approver, approving),
        (Role::Admin, administering),
    ];
    groups
        .into_iter()
        .fold(Router::new(), |all, (role, routes)| all.merge(routes.route_layer(from_fn_with_state(role, require))))
}

async fn require(
    State(role): State<Role>,
    Extension(who): Extension<Principal>,
    request: Request,
    next: Next,
) -> Result<Response, Rejection> {
    super::allow(who, role)?;
    Ok(next.run(request).await)
}

async fn recipient(caller: Caller) -> Result<Json<serde_json::Value>, Rejection> {
    let unusable =
        |error| RejectionCode::Unavailable.because(format!("cannot use the age key: {error}"), "check `--age-key`");
    Ok(Json(serde_json::json!({ "recipient": caller.handle.vault.recipient().map_err(unusable)? })))
}

/// A misspelt `environment` must not widen an action to every environment.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Exactly {
    #[serde(flatten)]
    targets: Targets,
}

/// An authenticated request's way to the daemon.
struct Caller {
    handle: Handle,
    who: Principal,
}

impl FromRequestParts<Handle> for Caller {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, handle: &Handle) -> Result<Self, StatusCode> {
        Ok(Self { handle: handle.clone(), who: parts.extensions.get().cloned().ok_or(StatusCode::UNAUTHORIZED)? })
    }
}

impl Caller {
    async fn ask(self, query: Query) -> Result<Json<serde_json::Value>, Rejection> {
        self.handle.read(move |world| world.answer(&query, &self.who)).await.map(Json)
    }

    async fn act(self, action: Action) -> Result<Json<Acted>, Rejection> {
        self.handle.act(action, self.who).await.map(Json)
    }

    /// For an action whose runs go on after the answer.
    async fn start(self, action: Action) -> Result<(StatusCode, Json<Acted>), Rejection> {
        Ok((StatusCode::ACCEPTED, self.act(action).await?))
    }
}

#[derive(Deserialize)]
struct Window {
    limit: Option<usize>,
    offset: Option<u64>,
}

async fn releases(
    caller: Caller,
    InQuery(targets): InQuery<Targets>,
    InQuery(window): InQuery<Window>,
) -> impl IntoResponse {
    caller.ask(Query::History(HistoryQuery { targets, limit: window.limit })).await
}

async fn log(
    Caller { handle, who }: Caller,
    InPath((run, attempt)): InPath<(RunId, String)>,
    InQuery(window): InQuery<Window>,
) -> impl IntoResponse {
    if !who.reaches(None) {
        let attempt = attempt.clone();
        let is_shown = move |detail: serde_json::Value| {
            detail["jobs"].to_string().contains(&format!("\"attempt\":{}", serde_json::json!(attempt)))
        };
        let shown = handle.read(move |world| world.answer(&Query::Run(run), &who).map(is_shown)).await?;
        shown.then_some(()).ok_or_else(|| {
            RejectionCode::Forbidden.because("that log is beyond this token's environments", "use another token")
        })?;
    }
    let read = tokio::task::spawn_blocking(move || read_log(&handle.folder, run, &attempt, window.offset.unwrap_or(0)));
    let bytes = read.await.map_err(|error| RejectionCode::Unavailable.because(error.to_string(), "try again"))??;
    Ok::<_, Rejection>((
        [(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")],
        bytes,
    ))
}

/// Reads up to 1 MiB of an attempt's log. A log that is not there yet is empty.
pub fn read_log(folder: &StateFolder, run: RunId, attempt: &str, offset: u64) -> Result<Vec<u8>, Rejection> {
    let id = attempt.parse::<AttemptId>().ok().filter(|id| id.workspace.job.run == run);
    let id = id.ok_or_else(|| {
        RejectionCode::NotFound
            .because(format!("run {run} has no such attempt"), "each step of the run names its `attempt`")
    })?;
    let mut bytes = Vec::new();
    let read = std::fs::File::open(folder.log(id)).and_then(|mut file| {
        file.seek(SeekFrom::Start(offset.min(file.metadata()?.len())))?;
        file.take(LARGEST_LOG_CHUNK).read_to_end(&mut bytes)
    });
    match read {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(RejectionCode::Unavailable
            .because(format!("cannot read the log: {error}"), "check the permissions of the state folder")),
        _ => Ok(bytes),
    }
}
