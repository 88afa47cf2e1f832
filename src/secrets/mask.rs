//! Hides secrets in a stream of bytes, however the stream is cut into writes.

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::Engine;

use crate::expr::HIDDEN;

/// Hiding anything shorter would hide ordinary text, and give the secret away by doing so.
const SHORTEST_SECRET: usize = 4;
/// Likewise for one line of a longer secret, such as a lone brace.
const SHORTEST_FRAGMENT: usize = 8;
const MOST_HELD: usize = 1 << 20;

pub struct Masker {
    patterns: Vec<Vec<u8>>,
    matcher: Option<AhoCorasick>,
    /// The end of what has come so far, which may be the start of a secret.
    held: Vec<u8>,
}

impl Masker {
    pub fn new(secrets: &[String]) -> Self {
        let mut patterns: Vec<Vec<u8>> =
            secrets.iter().flat_map(|secret| forms(secret)).map(String::into_bytes).collect();
        patterns.sort();
        patterns.dedup();
        // Left to itself, the crate builds a table of some 500 bytes for each byte of a pattern.
        let build = || AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(&patterns).ok();
        Self { matcher: (!patterns.is_empty()).then(build).flatten(), patterns, held: Vec::new() }
    }

    /// Returns what is safe to write so far.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend(bytes);
        let longest = self.patterns.iter().map(Vec::len).max().unwrap_or(0);
        let may_start_secret = |start: &usize| {
            let tail = &self.held[*start..];
            let next = self.patterns.partition_point(|pattern| pattern.as_slice() <= tail);
            self.patterns.get(next).is_some_and(|pattern| pattern.starts_with(tail))
        };
        let safe = (self.held.len().saturating_sub(longest)..self.held.len()).find(may_start_secret);
        self.release(safe.unwrap_or(self.held.len()))
    }

    /// Returns the rest. A secret that was cut off in the middle is hidden too.
    pub fn finish(&mut self) -> Vec<u8> {
        if self.held.len() >= SHORTEST_FRAGMENT {
            self.held.clear();
            return HIDDEN.into();
        }
        self.release(self.held.len())
    }

    pub fn hide(&mut self, text: &str) -> String {
        self.held = text.into();
        String::from_utf8_lossy(&self.release(text.len())).into_owned()
    }

    fn release(&mut self, mut end: usize) -> Vec<u8> {
        let mut found: Vec<_> = self
            .matcher
            .iter()
            .flat_map(|matcher| matcher.find_overlapping_iter(&self.held))
            .map(|found| found.range())
            .collect();
        found.sort_by_key(|range| range.start);
        found.dedup_by(|next, merged| {
            let overlaps = next.start < merged.end;
            merged.end = if overlaps { merged.end.max(next.end) } else { merged.end };
            overlaps
        });
        let (mut output, mut copied) = (Vec::new(), 0);
        for range in found {
            // A match that runs into the held part waits with it, within reason.
            if range.start >= end || range.end > end && self.held.len() < MOST_HELD {
                end = end.min(range.start);
                break;
            }
            output.extend([&self.held[copied..range.start], HIDDEN.as_bytes()].concat());
            copied = range.end.min(end);
        }
        output.extend(self.held.drain(..end).skip(copied));
        output
    }
}

/// Lists the ways in which a secret commonly shows up in output.
fn forms(secret: &str) -> Vec<String> {
    let whole = secret.trim();
    if whole.len() < SHORTEST_SECRET {
        return Vec::new();
    }
    let json = serde_json::Value::from(whole).to_string();
    let mut fragments =
        vec![json[1..json.len() - 1].to_owned(), form_urlencoded::byte_serialize(whole.as_bytes()).collect()];
    // Tools disagree on what a URL must escape.
    for (kept, space) in [("-._~", "%20"), ("-._~/", "%20"), ("-._~", "+"), ("-._~!*'()", "%20")] {
        let escape = |byte: u8| match char::from(byte) {
            ' ' => space.to_owned(),
            c if c.is_ascii_alphanumeric() || kept.contains(c) => c.to_string(),
            _ => format!("%{byte:02X}"),
        };
        fragments.push(whole.bytes().map(escape).collect());
    }
    // As `set -x` quotes it.
    fragments.push(whole.replace('\'', r"'\''"));
    // Inside longer base64, as in a login, the encoding depends on where the secret starts.
    for padding in 0..3 {
        let encoded = base64::prelude::BASE64_STANDARD_NO_PAD.encode(format!("{}{whole}", " ".repeat(padding)));
        let certain = &encoded[(padding * 4).div_ceil(3)..(padding + whole.len()) * 4 / 3];
        fragments.extend([certain, &certain[..certain.len().min(64)]].map(str::to_owned));
    }
    fragments.extend(whole.lines().map(|line| line.trim().to_owned()));
    let mut values = Vec::from_iter(whole.parse::<serde_json::Value>().ok());
    while let Some(value) = values.pop() {
        match value {
            serde_json::Value::String(text) => fragments.extend(text.lines().map(str::to_owned)),
            serde_json::Value::Array(items) => values.extend(items),
            serde_json::Value::Object(fields) => values.extend(fields.into_values()),
            _ => {}
        }
    }
    fragments.retain(|fragment| fragment.len() >= SHORTEST_FRAGMENT);
    fragments.push(whole.to_owned());
    fragments
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Masks `text` in writes of every size, which must all agree.
    fn masked(secrets: &[&str], text: &str) -> String {
        let results = (1..=text.len()).map(|size| {
            let mut masker = Masker::new(&secrets.iter().map(|secret| (*secret).to_owned()).collect::<Vec<_>>());
            let mut output: Vec<u8> = text.as_bytes().chunks(size).flat_map(|chunk| masker.push(chunk)).collect();
            output.extend(masker.finish());
            String::from_utf8(output).unwrap()
        });
        let results: std::collections::BTreeSet<String> = results.collect();
        assert_eq!(results.len(), 1, "{results:?}");
        results.into_iter().collect()
    }

    #[test]
    fn secrets_are_hidden_wherever_the_writes_fall() {
        assert_eq!(masked(&["hunter2!"], "a hunter2! hunt hunter2!hunter2! hun"), "a *** hunt ****** hun");
        assert_eq!(masked(&["abcdef", "defghi", "abcdefxy"], "-abcdefghi-abcdefxy-abcdef."), "-***-***-***.");
        assert_eq!(masked(&["a-long-password"], "cut: a-long-pass"), "cut: ***");
    }

    #[test]
    fn lines_fields_and_encodings_are_hidden_but_tiny_fragments_are_not() {
        let json = "{\n  \"password\": \"correct horse\"\n}\n";
        assert_eq!(masked(&[json, "ok"], "{ ok }\nuse correct horse\n"), "{ ok }\nuse ***\n");
        assert_eq!(masked(&["line one of key\nline two of key\n"], "> line two of key\r\n"), "> ***\r\n");
        assert_eq!(masked(&["p@ss w/rd"], "?p=p%40ss+w%2Frd cEBzcyB3L3Jk dTpwQHNzIHcvcmQ= ."), "?p=*** *** dTp***Q= .");
    }

    #[test]
    fn a_long_key_takes_little_more_memory_than_its_forms() {
        let mut random = fastrand::Rng::with_seed(1);
        let masker = Masker::new(&[String::from_iter((0..2000).map(|_| random.alphanumeric()))]);
        let forms: usize = masker.patterns.iter().map(Vec::len).sum();
        assert!(masker.matcher.unwrap().memory_usage() < 20 * forms);
    }

    #[test]
    fn ordinary_output_is_not_delayed() {
        assert_eq!(Masker::new(&["hunter2!".to_owned()]).push(b"progress\n"), b"progress\n");
    }

    #[test]
    fn escaped_forms_are_hidden() {
        let forms = r"corr%20ect%27s/b~t%2A9 corr+ect%27s%2Fb~t%2A9 corr%20ect's%2Fb~t*9 corr ect'\''s/b~t*9";
        assert_eq!(masked(&["corr ect's/b~t*9"], forms), "*** *** *** ***");
    }
}
