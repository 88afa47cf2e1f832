//! Reads a webhook's body and headers as the event that expressions see.

use axum::http::HeaderMap;
use serde_json::{Map, Value, json};

use crate::base::expr::parse_json;
use crate::daemon::queries::{Rejection, RejectionCode};

const MOST_VALUES: usize = 1_000_000;
const CREDENTIALS: [&str; 4] = ["authorization", "proxy-authorization", "cookie", "x-gitlab-token"];

/// The body decides its own form, since `curl -d` labels JSON as a form.
pub fn event(headers: &HeaderMap, body: &[u8]) -> Result<Value, Rejection> {
    let invalid = |why: String| {
        RejectionCode::Invalid
            .because(format!("the body is not valid JSON: {why}"), "send JSON, or a form with the JSON in `payload`")
    };
    let text = str::from_utf8(body).map_err(|error| invalid(error.to_string()))?.trim_start_matches('\u{feff}').trim();
    let is_form = headers
        .get("content-type")
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-www-form-urlencoded"));
    let parse =
        |text: &str| check(weight_of(text)).and_then(|()| parse_json(text).map_err(|error| invalid(error.to_string())));
    let payload = if text.is_empty() {
        json!({})
    } else if is_form && !text.starts_with(['{', '[']) {
        check(text.matches('&').count())?;
        let fields: Map<_, _> =
            form_urlencoded::parse(text.as_bytes()).map(|(name, value)| (name.into_owned(), value.into())).collect();
        fields.get("payload").and_then(Value::as_str).map(parse).transpose()?.unwrap_or_else(|| fields.into())
    } else {
        parse(text)?
    };
    let visible = headers.iter().filter(|(name, _)| !CREDENTIALS.contains(&name.as_str()));
    let headers: Map<_, _> =
        visible.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into()))).collect();
    Ok(Value::from_iter([("type", "webhook".into()), ("payload", payload), ("headers", Value::from(headers))]))
}

/// A body of tiny values would take a hundred times its size in memory, and a map or a list as much as ten values.
fn weight_of(json: &str) -> usize {
    let (mut weight, mut is_text, mut bytes) = (0, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_text = !is_text,
            b'\\' => _ = bytes.next(),
            b'{' | b'[' if !is_text => weight += 10,
            b',' if !is_text => weight += 1,
            _ => {}
        }
    }
    weight
}

fn check(weight: usize) -> Result<(), Rejection> {
    let refusal = || {
        RejectionCode::TooLarge
            .because(format!("the body has more than {MOST_VALUES} values"), "send only what the pipeline reads")
    };
    (weight <= MOST_VALUES).then_some(()).ok_or_else(refusal)
}

#[cfg(test)]
mod tests {
    use super::super::signature;
    use super::*;

    #[test]
    fn a_fuzzed_call_is_read_or_refused_and_passes_no_signature() {
        let samples = [
            "content-type:application/json\nx-hub-signature-256:sha256=00ff\n\n{\"tag\": 1.10, \"a\": [null, \"\\u00e9\", {\"b\": -1e3}]}",
            "content-type:application/x-www-form-urlencoded\nx-gitea-signature:ab\n\npayload=%7B%22a%22%3A+1%7D",
            "content-type:application/x-www-form-urlencoded\nauthorization:Bearer wrong\nx-gitlab-token:wrong\n\na=1&b=%C3%A9",
        ];
        crate::base::fuzz::bytes(10_000, &samples, |call| {
            let (head, body) = call.split_at(call.windows(2).position(|pair| pair == b"\n\n").map_or(0, |at| at + 2));
            let header = |line: &[u8]| {
                let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
                Some((name.try_into().ok()?, value[1..].try_into().ok()?))
            };
            let headers = HeaderMap::from_iter(head.split(|byte| *byte == b'\n').filter_map(header));
            assert!(signature::caller(&headers, body, "the secret").is_err());
            // A run stores its event, and must be able to read that back.
            event(&headers, body)
                .inspect(|event| assert_eq!(json!([[event]]).to_string().parse::<Value>().unwrap()[0][0], *event))
                .is_ok()
        });
    }
}
