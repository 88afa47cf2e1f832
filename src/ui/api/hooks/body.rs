//! Reads webhooks' bodies, within limits on size, time and memory.

use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::http::{HeaderMap, header};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::system::rejection::{Rejection, RejectionCode};

const LARGEST_BODY: usize = 25 << 20;
const TIME_TO_ARRIVE: Duration = Duration::from_secs(30);
/// A body that declares fewer bytes than this is read at once.
const SMALL_BODY: u64 = 1 << 20;
const MOST_LARGE_READS: usize = 8;

/// A body is read before its sender is known, since the signature covers it. So only a few large ones are read at once.
pub struct BodyReader {
    large_reads: Semaphore,
}

impl BodyReader {
    pub fn new() -> Self {
        Self { large_reads: Semaphore::new(MOST_LARGE_READS) }
    }

    pub async fn read(&self, headers: &HeaderMap, body: Body) -> Result<Bytes, Rejection> {
        let is_small = declared_length(headers).is_some_and(|length| length < SMALL_BODY);
        let _permit = if is_small { None } else { self.large_reads.acquire().await.ok() };
        match timeout(TIME_TO_ARRIVE, to_bytes(body, LARGEST_BODY)).await {
            Ok(Ok(bytes)) => Ok(bytes),
            _ => Err(RejectionCode::TooLarge.because(
                "the body is larger than 25 MiB, or did not arrive whole",
                "send only what the trigger reads",
            )),
        }
    }
}

fn declared_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
