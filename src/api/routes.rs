//! The routes under `/api/v1`.

use std::io::{self, Read, Seek, SeekFrom};

use axum::extract::{FromRequestParts, State};
use axum::http::{StatusCode, header, request::Parts};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;

use super::Actor;
use super::extract::{InBody, InPath, InQuery};
use crate::daemon::{Acted, Action, Handle};
use crate::engine::{AttemptId, RunId};
use crate::report::{HistoryQuery, Query, Rejection, RejectionCode, Targets};
use crate::store::StateFolder;

const LARGEST_LOG_CHUNK: u64 = 1 << 20;

pub fn router() -> Router<Handle> {
    Router::new()
        .route("/status", get(async |caller: Caller| caller.ask(Query::Status).await))
        .route("/why", get(async |caller: Caller, InQuery(targets)| caller.ask(Query::Why(targets)).await))
        .route("/releases", get(releases))
        .route("/runs", get(async |caller: Caller, InQuery(query)| caller.ask(Query::Runs(query)).await))
        .route("/runs", post(async |caller: Caller, InBody(request)| caller.start(Action::Run(request)).await))
        .route("/runs/{id}", get(async |caller: Caller, InPath(id)| caller.ask(Query::Run(id)).await))
        .route("/runs/{id}/logs/{attempt}", get(log))
        .route("/runs/{id}/retry", post(async |caller: Caller, InPath(id)| caller.start(Action::Retry(id)).await))
        .route(
            "/runs/{id}/cancel",
            post(async |caller: Caller, InPath(id), InBody(request)| caller.act(Action::Cancel(id, request)).await),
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
            post(async |caller: Caller, InBody(Exactly { targets })| caller.act(Action::Remove(targets)).await),
        )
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
    actor: Actor,
}

impl FromRequestParts<Handle> for Caller {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, handle: &Handle) -> Result<Self, StatusCode> {
        Ok(Self { handle: handle.clone(), actor: parts.extensions.get().cloned().ok_or(StatusCode::UNAUTHORIZED)? })
    }
}

impl Caller {
    async fn ask(self, query: Query) -> Result<Json<serde_json::Value>, Rejection> {
        self.handle.ask(query).await.map(Json)
    }

    async fn act(self, action: Action) -> Result<Json<Acted>, Rejection> {
        self.handle.act(action, self.actor.0).await.map(Json)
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
    State(handle): State<Handle>,
    InPath((run, attempt)): InPath<(RunId, String)>,
    InQuery(window): InQuery<Window>,
) -> impl IntoResponse {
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
