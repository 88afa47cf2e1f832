//! What the pages' script asks for: word of a change, and parts of logs.

use std::ops::Range;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Path, RawQuery};
use axum::http::header;
use axum::response::IntoResponse;

use super::form::{Form, invalid_field};
use super::layout::ErrorPage;
use super::visitor::Visitor;
use crate::engine::AttemptId;
use crate::system::rejection::Rejection;
use crate::system::state_folder::StateFolder;
use crate::ui::api::files::{self, LARGEST_LOG_CHUNK, LogPart, off_thread};

/// Less than proxies allow an idle request. Pages are also refreshed this often, for what only time changes.
const LONGEST_POLL: Duration = Duration::from_secs(25);
/// A browser lays out this much text at once without a pause, however long the log is.
const MOST_BYTES_SHOWN: u64 = 128 << 10;

/// A long poll, which answers once anything has changed since the generation `after`.
pub async fn changes(visitor: Visitor, RawQuery(query): RawQuery) -> Result<(), ErrorPage> {
    let seen = Form::from_query(query).number("after")?;
    let mut generations = visitor.site.handle.generation.subscribe();
    let change = generations.wait_for(|current| Some(*current) != seen);
    let _ = tokio::time::timeout(LONGEST_POLL, change).await;
    Ok(())
}

#[derive(serde::Deserialize)]
pub struct AttemptPath {
    run: String,
    attempt: String,
}

/// The part of a log that the script asks for. With neither offset, it is the log's end.
#[derive(Clone, Copy)]
struct LogWindow {
    /// Asks for what follows this offset. If that is too much to show, the answer is the log's end.
    from: Option<u64>,
    /// Asks for what comes before this offset.
    before: Option<u64>,
}

/// Sends part of a log as plain text. The header `x-range` says which bytes those were.
pub async fn log(
    visitor: Visitor,
    Path(path): Path<AttemptPath>,
    RawQuery(query): RawQuery,
) -> Result<impl IntoResponse, ErrorPage> {
    let id = visible_attempt(&visitor, &path).await?;
    let form = Form::from_query(query);
    let window = LogWindow { from: form.number("from")?, before: form.number("before")? };
    let folder = visitor.site.handle.folder;
    let part = off_thread(move || files::read_log(&folder, id, |size| window.range_in(size))).await?;

    let shown = window.trim(&part);
    let range = format!("{}-{}", part.start + shown.start as u64, part.start + shown.end as u64);
    let text = String::from_utf8_lossy(&part.bytes[shown]).replace("\r\n", "\n").replace('\r', "\n");
    Ok(([("x-range", range)], anstream::adapter::strip_str(&text).to_string()))
}

impl LogWindow {
    fn range_in(self, log_size: u64) -> Range<u64> {
        let end = self.before.unwrap_or(log_size).min(log_size);
        let earliest = end.saturating_sub(MOST_BYTES_SHOWN);
        match self.from {
            Some(from) if from <= end => earliest.max(from)..end,
            _ => earliest..end,
        }
    }

    /// Returns the range within `part` that starts with a whole line and ends with a whole character.
    fn trim(self, part: &LogPart) -> Range<usize> {
        let continues_what_is_shown = self.from == Some(part.start);
        let may_start_mid_line = part.start > 0 && !continues_what_is_shown;
        let start = if may_start_mid_line { second_line_start(&part.bytes).unwrap_or(0) } else { 0 };
        // At the end of a live log, the rest of a character may not have been written yet.
        let held_back = if self.before.is_none() { unfinished_character_length(&part.bytes) } else { 0 };
        start..part.bytes.len() - held_back
    }
}

fn second_line_start(bytes: &[u8]) -> Option<usize> {
    let start = bytes.iter().position(|byte| *byte == b'\n')? + 1;
    (start < bytes.len()).then_some(start)
}

/// Counts the bytes at the end that are only the beginning of a UTF-8 character.
fn unfinished_character_length(bytes: &[u8]) -> usize {
    let Some(last_chunk) = bytes.utf8_chunks().last() else { return 0 };
    let tail = last_chunk.invalid();
    let is_unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
    if is_unfinished { tail.len() } else { 0 }
}

/// Streams a whole log, as a download.
pub async fn whole_log(visitor: Visitor, Path(path): Path<AttemptPath>) -> Result<impl IntoResponse, ErrorPage> {
    let id = visible_attempt(&visitor, &path).await?;
    let folder = visitor.site.handle.folder;
    let chunks = futures_util::stream::try_unfold(0, move |offset| next_chunk(folder.clone(), id, offset));
    let headers = [
        (header::CONTENT_TYPE, "text/plain; charset=utf-8".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{id}.log\"")),
    ];
    Ok((headers, Body::from_stream(chunks)))
}

/// Returns the chunk at `offset` and the offset after it, or `None` at the end of the log.
async fn next_chunk(folder: StateFolder, id: AttemptId, offset: u64) -> Result<Option<(Bytes, u64)>, Rejection> {
    let part = off_thread(move || files::read_log(&folder, id, |_| offset..offset + LARGEST_LOG_CHUNK)).await?;
    if part.bytes.is_empty() {
        return Ok(None);
    }
    let next_offset = offset + part.bytes.len() as u64;
    Ok(Some((Bytes::from(part.bytes), next_offset)))
}

async fn visible_attempt(visitor: &Visitor, path: &AttemptPath) -> Result<AttemptId, Rejection> {
    let run = path.run.parse().map_err(|_| invalid_field("run"))?;
    files::visible_attempt(&visitor.site.handle, visitor.who.clone(), run, &path.attempt).await
}
