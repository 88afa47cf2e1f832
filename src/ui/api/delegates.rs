//! The routes that delegates call. They take only a delegate's token.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::post;
use axum::{Extension, Json, Router};
use tokio::time::{Instant, timeout_at};

use super::auth::bearer_token;
use super::extract::InBody;
use super::files::off_thread;
use crate::base::snapshot::ObjectId;
use crate::daemon::store::{Store, StoreError};
use crate::daemon::writer::Handle;
use crate::runner::delegate::protocol::{Answer, Assignment, Bytes, Call, Fetch, FetchObjects, LARGEST_CALL};
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};

const LONGEST_POLL: Duration = Duration::from_secs(20);

#[derive(Clone)]
struct Token(String);

pub(super) fn router(handle: Handle) -> Router<Handle> {
    Router::new()
        .route("/sync", post(sync))
        .route("/assignment", post(assignment))
        .route("/objects", post(objects))
        .layer(DefaultBodyLimit::max(LARGEST_CALL))
        .layer(middleware::from_fn_with_state(handle, authenticate))
}

async fn authenticate(State(handle): State<Handle>, mut request: Request, next: Next) -> Result<Response, Rejection> {
    let token = bearer_token(request.headers()).unwrap_or_default().to_owned();
    let delegate = identify(&handle, &token)?;
    request.extensions_mut().insert(delegate);
    request.extensions_mut().insert(Token(token));
    Ok(next.run(request).await)
}

fn identify(handle: &Handle, token: &str) -> Result<Principal, Rejection> {
    handle.keys.delegate(token).ok_or_else(|| {
        let hint = "make one with `belay token create NAME --role delegate`";
        RejectionCode::Unauthorized.because("the token is not a delegate's, or has been revoked", hint)
    })
}

/// A long poll: it returns once the answer differs from the one that the delegate already has, or time is up.
async fn sync(
    State(handle): State<Handle>,
    Extension(Token(token)): Extension<Token>,
    InBody(call): InBody<Call>,
) -> Result<Json<Answer>, Rejection> {
    let call = Arc::new(call);
    let mut changes = handle.hub.changes.subscribe();
    let deadline = Instant::now() + LONGEST_POLL.min(handle.hub.timeouts.lease / 3);
    let mut has_just_arrived = true;
    loop {
        // The token may be revoked while the call is held open, so it is checked each time.
        let who = identify(&handle, &token)?;
        let hub = handle.hub.clone();
        let shared_call = call.clone();
        let answer = off_thread(move || hub.answer(&who, &shared_call, has_just_arrived)).await?;

        let is_news = call.known.as_ref() != Some(&answer);
        if is_news || timeout_at(deadline, changes.changed()).await.is_err() {
            return Ok(Json(answer));
        }
        has_just_arrived = false;
    }
}

async fn assignment(
    State(handle): State<Handle>,
    Extension(who): Extension<Principal>,
    InBody(fetch): InBody<Fetch>,
) -> Result<Json<Assignment>, Rejection> {
    off_thread(move || handle.hub.assign(&who, &fetch).map(Json)).await
}

/// Sends a batch of the files in the snapshot that an assigned step runs on.
async fn objects(
    State(handle): State<Handle>,
    Extension(who): Extension<Principal>,
    InBody(fetch): InBody<FetchObjects>,
) -> Result<Json<Vec<(ObjectId, Bytes)>>, Rejection> {
    off_thread(move || {
        handle.hub.may_read(&who, &fetch.of, fetch.snapshot)?;
        let store = Store::open_for_reading(&handle.folder.database())?;
        let objects = crate::runner::delegate::batch(&store, &fetch).map_err(StoreError::from)?;
        Ok(Json(objects))
    })
    .await
}
