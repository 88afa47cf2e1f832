//! What the pages' script asks for: word of a change, and parts of logs.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Path, RawQuery};
use axum::http::header;
use axum::response::IntoResponse;

use super::actions::{Form, invalid};
use super::layout::Refusal;
use super::visitor::Visitor;
use crate::daemon::queries::Rejection;
use crate::engine::AttemptId;
use crate::ui::api::files::{self, LARGEST_LOG_CHUNK, LogPart};

/// Less than proxies allow an idle request. Pages are also refreshed this often, for what only time changes.
const LONGEST_WAIT: Duration = Duration::from_secs(25);
/// A browser lays out this much text at once without a pause, however long the log is.
const SHOWN: u64 = 128 << 10;

/// Answers once anything has changed since the generation `after`.
pub async fn changes(visitor: Visitor, RawQuery(query): RawQuery) -> Result<(), Refusal> {
    let (seen, mut generations) = (Form::of_query(query).number("after")?, visitor.site.handle.generation.subscribe());
    let _ = tokio::time::timeout(LONGEST_WAIT, generations.wait_for(|now| Some(*now) != seen)).await;
    Ok(())
}

async fn attempt(visitor: &Visitor, (run, attempt): &(String, String)) -> Result<AttemptId, Rejection> {
    files::visible_attempt(&visitor.site.handle, visitor.who.clone(), run.parse().map_err(|_| invalid("run"))?, attempt)
        .await
}

/// Gives the part before `before`; or what follows `from`, unless that is too much, and then the end.
/// The header `x-range` says which bytes those were.
pub async fn log(
    visitor: Visitor,
    Path(path): Path<(String, String)>,
    RawQuery(query): RawQuery,
) -> Result<impl IntoResponse, Refusal> {
    let (id, form) = (attempt(&visitor, &path).await?, Form::of_query(query));
    let (from, before): (Option<u64>, Option<u64>) = (form.number("from")?, form.number("before")?);
    let choose = move |size: u64| {
        let end = before.unwrap_or(size).min(size);
        end.saturating_sub(SHOWN).max(from.filter(|from| *from <= end).unwrap_or(0))..end
    };
    let LogPart { start, bytes } =
        files::off_thread(move || files::read_log(&visitor.site.handle.folder, id, choose)).await?;
    // A part starts with a whole line, and ends with a whole character.
    let line_end = bytes
        .iter()
        .position(|byte| *byte == b'\n')
        .filter(|at| start > 0 && from != Some(start) && at + 1 < bytes.len());
    let first = line_end.map_or(0, |at| at + 1);
    let unfinished = bytes
        .utf8_chunks()
        .last()
        .map(|chunk| chunk.invalid())
        .filter(|tail| before.is_none() && str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()));
    let last = bytes.len() - unfinished.map_or(0, <[u8]>::len);
    let text = String::from_utf8_lossy(&bytes[first..last]).replace("\r\n", "\n").replace('\r', "\n");
    let range = format!("{}-{}", start + first as u64, start + last as u64);
    Ok(([("x-range", range)], anstream::adapter::strip_str(&text).to_string()))
}

pub async fn whole_log(visitor: Visitor, Path(path): Path<(String, String)>) -> Result<impl IntoResponse, Refusal> {
    let (id, folder) = (attempt(&visitor, &path).await?, visitor.site.handle.folder);
    let parts = futures_util::stream::try_unfold(0, move |start| {
        let folder = folder.clone();
        async move {
            let bytes = files::off_thread(move || files::read_log(&folder, id, |_| start..start + LARGEST_LOG_CHUNK))
                .await?
                .bytes;
            let next = start + bytes.len() as u64;
            Ok::<_, Rejection>((next > start).then(|| (Bytes::from(bytes), next)))
        }
    });
    let headers = [
        (header::CONTENT_TYPE, "text/plain; charset=utf-8".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{id}.log\"")),
    ];
    Ok((headers, Body::from_stream(parts)))
}
