//! Reads a webhook's body and headers as the event that expressions see.

use std::fmt::Display;

use axum::http::{HeaderMap, header};
use serde_json::{Map, Value, json};

use crate::base::expr::parse_json;
use crate::system::rejection::{Rejection, RejectionCode};

/// Once parsed, a body of tiny values takes a hundred times its size in memory. So values are counted beforehand.
const MOST_VALUES: usize = 1_000_000;
/// A map or a list takes as much memory as this many plain values.
const VALUES_PER_CONTAINER: usize = 10;
/// These headers are kept out of the event.
const CREDENTIAL_HEADERS: [&str; 4] = ["authorization", "proxy-authorization", "cookie", "x-gitlab-token"];

pub fn parse_event(headers: &HeaderMap, body: &[u8]) -> Result<Value, Rejection> {
    let payload = parse_payload(headers, body)?;
    // `json!` would copy the payload, which may be large.
    let fields = [("type", "webhook".into()), ("payload", payload), ("headers", harmless_headers(headers))];
    Ok(Value::from_iter(fields))
}

fn parse_payload(headers: &HeaderMap, body: &[u8]) -> Result<Value, Rejection> {
    let text = str::from_utf8(body).map_err(not_json)?;
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Ok(json!({}));
    }
    // The content type alone cannot decide, since `curl -d` labels JSON as a form.
    let is_labelled_as_form = headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-www-form-urlencoded"));
    let looks_like_json = text.starts_with(['{', '[']);
    if is_labelled_as_form && !looks_like_json { parse_form(text) } else { parse_limited_json(text) }
}

/// Returns the JSON in the field `payload` if the form has one, and otherwise all the fields.
fn parse_form(text: &str) -> Result<Value, Rejection> {
    check_value_count(text.matches('&').count())?;
    let mut fields = Map::new();
    for (name, value) in form_urlencoded::parse(text.as_bytes()) {
        fields.insert(name.into_owned(), value.into());
    }
    match fields.get("payload").and_then(Value::as_str) {
        Some(json) => parse_limited_json(json),
        None => Ok(fields.into()),
    }
}

fn parse_limited_json(text: &str) -> Result<Value, Rejection> {
    check_value_count(estimate_values(text))?;
    parse_json(text).map_err(not_json)
}

fn estimate_values(json: &str) -> usize {
    let mut values = 0;
    let mut is_in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => {
                // Skip the escaped byte, which may be a quote.
                bytes.next();
            }
            b'{' | b'[' if !is_in_string => values += VALUES_PER_CONTAINER,
            b',' if !is_in_string => values += 1,
            _ => {}
        }
    }
    values
}

fn check_value_count(count: usize) -> Result<(), Rejection> {
    if count > MOST_VALUES {
        let message = format!("the body has more than {MOST_VALUES} values");
        return Err(RejectionCode::TooLarge.because(message, "send only what the pipeline reads"));
    }
    Ok(())
}

fn harmless_headers(headers: &HeaderMap) -> Value {
    let mut harmless = Map::new();
    for (name, value) in headers {
        if !CREDENTIAL_HEADERS.contains(&name.as_str())
            && let Ok(value) = value.to_str()
        {
            harmless.insert(name.to_string(), value.into());
        }
    }
    harmless.into()
}

fn not_json(cause: impl Display) -> Rejection {
    RejectionCode::Invalid
        .because(format!("the body is not valid JSON: {cause}"), "send JSON, or a form with the JSON in `payload`")
}

#[cfg(test)]
mod tests {
    use axum::http::{HeaderName, HeaderValue};

    use super::super::signature;
    use super::*;

    /// Splits a call at its first empty line, into headers and a body.
    fn split_call(call: &[u8]) -> (HeaderMap, &[u8]) {
        let body_start = call.windows(2).position(|pair| pair == b"\n\n").map_or(0, |at| at + 2);
        let (head, body) = call.split_at(body_start);
        let headers = head.split(|byte| *byte == b'\n').filter_map(parse_header).collect();
        (headers, body)
    }

    fn parse_header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
        let colon = line.iter().position(|byte| *byte == b':')?;
        let name = line[..colon].try_into().ok()?;
        let value = line[colon + 1..].try_into().ok()?;
        Some((name, value))
    }

    #[test]
    fn a_fuzzed_call_is_read_or_refused_and_passes_no_signature() {
        let samples = [
            "content-type:application/json\nx-hub-signature-256:sha256=00ff\n\n{\"tag\": 1.10, \"a\": [null, \"\\u00e9\", {\"b\": -1e3}]}",
            "content-type:application/x-www-form-urlencoded\nx-gitea-signature:ab\n\npayload=%7B%22a%22%3A+1%7D",
            "content-type:application/x-www-form-urlencoded\nauthorization:Bearer wrong\nx-gitlab-token:wrong\n\na=1&b=%C3%A9",
        ];
        crate::base::fuzz::bytes(10_000, &samples, |call| {
            let (headers, body) = split_call(call);
            assert!(signature::verify_caller(&headers, body, "the secret").is_err());
            let Ok(event) = parse_event(&headers, body) else { return false };
            // A run stores its event, nested in other values, and must be able to read that back.
            let read_back: Value = json!([[event]]).to_string().parse().unwrap();
            assert_eq!(read_back[0][0], event);
            true
        });
    }
}
