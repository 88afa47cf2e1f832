//! Extractors that refuse bad requests in the API's own form of error.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use crate::system::rejection::{Rejection, RejectionCode};

/// The parameters in the path, such as `{run}`.
pub struct InPath<T>(pub T);

/// The parameters in the query string.
pub struct InQuery<T>(pub T);

/// A JSON body, whatever its content type says. An empty body is an empty object.
pub struct InBody<T>(pub T);

fn invalid(part: &str, error: impl std::fmt::Display) -> Rejection {
    RejectionCode::Invalid
        .because(format!("the request's {part} is not valid: {error}"), "docs/api.md lists each route's fields")
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for InPath<T> {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Rejection> {
        let Path(value) = Path::from_request_parts(parts, state).await.map_err(|error| invalid("path", error))?;
        Ok(Self(value))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for InQuery<T> {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Rejection> {
        let Query(value) = Query::try_from_uri(&parts.uri).map_err(|error| invalid("query", error))?;
        Ok(Self(value))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for InBody<T> {
    type Rejection = Rejection;

    async fn from_request(request: Request, state: &S) -> Result<Self, Rejection> {
        let bytes = Bytes::from_request(request, state).await.map_err(|error| invalid("body", error))?;
        let json: &[u8] = if bytes.is_empty() { b"{}" } else { &bytes };
        let value = serde_json::from_slice(json).map_err(|error| invalid("body", error))?;
        Ok(Self(value))
    }
}
