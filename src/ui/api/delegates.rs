//! The routes that delegates call. They take only a delegate's token.

use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::post;
use axum::{Extension, Json, Router};

use super::extract::InBody;
use super::files::off_thread;
use super::hooks::signature::bearer;
use crate::base::snapshot::ObjectId;
use crate::daemon::queries::{Rejection, RejectionCode};
use crate::daemon::store::{Store, StoreError};
use crate::daemon::writer::Handle;
use crate::runner::delegate::protocol::{Answer, Assignment, Bytes, Call, Fetch, FetchObjects, LARGEST_CALL};
use crate::system::access::Principal;

const LONGEST_HOLD: Duration = Duration::from_secs(20);

#[derive(Clone)]
struct Token(String);

pub(super) fn router(handle: Handle) -> Router<Handle> {
    let routes = Router::new()
        .route("/sync", post(sync))
        .route("/assignment", post(assignment))
        .route("/objects", post(objects));
    routes.layer(DefaultBodyLimit::max(LARGEST_CALL)).layer(middleware::from_fn_with_state(handle, authenticate))
}

fn identify(handle: &Handle, token: &str) -> Result<Principal, Rejection> {
    handle.keys.delegate(token).ok_or_else(|| {
        let hint = "make one with `belay token create NAME --role delegate`";
        RejectionCode::Unauthorized.because("the token is not a delegate's, or has been revoked", hint)
    })
}

async fn authenticate(State(handle): State<Handle>, mut request: Request, next: Next) -> Result<Response, Rejection> {
    let token = bearer(request.headers()).unwrap_or_default().to_owned();
    request.extensions_mut().insert(identify(&handle, &token)?);
    request.extensions_mut().insert(Token(token));
    Ok(next.run(request).await)
}

async fn sync(
    State(handle): State<Handle>,
    Extension(Token(token)): Extension<Token>,
    InBody(call): InBody<Call>,
) -> Result<Json<Answer>, Rejection> {
    let (call, mut bell) = (std::sync::Arc::new(call), handle.hub.bell.subscribe());
    let end = tokio::time::Instant::now() + LONGEST_HOLD.min(handle.hub.patience.lease / 3);
    let answer = |is_heard: bool| {
        // The token may be revoked while the call is held.
        let (who, hub, call) = (identify(&handle, &token), handle.hub.clone(), call.clone());
        off_thread(move || hub.answer(&who?, &call, is_heard))
    };
    let mut last = answer(true).await?;
    while call.known.as_ref() == Some(&last) && tokio::time::timeout_at(end, bell.changed()).await.is_ok() {
        last = answer(false).await?;
    }
    Ok(Json(last))
}

async fn assignment(
    State(handle): State<Handle>,
    Extension(who): Extension<Principal>,
    InBody(fetch): InBody<Fetch>,
) -> Result<Json<Assignment>, Rejection> {
    off_thread(move || handle.hub.assign(&who, &fetch).map(Json)).await
}

async fn objects(
    State(handle): State<Handle>,
    Extension(who): Extension<Principal>,
    InBody(fetch): InBody<FetchObjects>,
) -> Result<Json<Vec<(ObjectId, Bytes)>>, Rejection> {
    off_thread(move || {
        handle.hub.may_read(&who, &fetch.of, fetch.snapshot)?;
        let store = Store::open_for_reading(&handle.folder.database())?;
        Ok(Json(crate::runner::delegate::batch(&store, &fetch).map_err(StoreError::from)?))
    })
    .await
}
