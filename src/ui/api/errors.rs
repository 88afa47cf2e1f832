//! Turns rejections, unknown routes and panics into HTTP responses.

use std::panic::AssertUnwindSafe;

use axum::Json;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;

use super::PREFIX;
use crate::system::rejection::{ErrorBody, Rejection, RejectionCode};

impl RejectionCode {
    pub fn status(self) -> StatusCode {
        match self {
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Conflict => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooMany => StatusCode::TOO_MANY_REQUESTS,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let headers = match self.code {
            RejectionCode::Unauthorized => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            RejectionCode::TooMany => Some([(header::RETRY_AFTER, "5")]),
            _ => None,
        };
        (self.code.status(), headers, Json(ErrorBody { error: self })).into_response()
    }
}

pub async fn no_such_route() -> Rejection {
    let hint = format!("the API is under {PREFIX}; `{PREFIX}/status` is a start");
    RejectionCode::NotFound.because("there is no such route", hint)
}

/// Without this middleware, a panic while a page is rendered would close the connection with no answer.
pub async fn catch_panic(request: Request, next: Next) -> Result<Response, Rejection> {
    AssertUnwindSafe(next.run(request)).catch_unwind().await.map_err(|_| Rejection::after_panic())
}
