//! Hides secrets in a stream of bytes, however the stream is cut into writes.

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::Engine;

use crate::base::expr::HIDDEN;

/// A secret that is shorter, such as `80`, is often part of ordinary text by chance.
const SHORTEST_DISTINCT: usize = 4;
/// Hiding a shorter part of a secret, such as a line with a lone brace, would hide ordinary text.
const SHORTEST_FRAGMENT: usize = 8;
const MOST_HELD: usize = 1 << 20;
/// The matcher takes many times the memory of the secrets that it looks for.
const MOST_SECRET_BYTES: usize = 16 << 20;

pub struct Masker {
    patterns: Vec<Vec<u8>>,
    matcher: Option<AhoCorasick>,
    /// The end of what has come so far, which may be the start of a secret.
    held: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot mask its secrets: {0}; keep large files out of `--secrets-dir`")]
pub struct Unmaskable(String);

impl Masker {
    /// Whoever gets an error must write nothing that could hold one of the secrets.
    pub fn new(secrets: &[String]) -> Result<Self, Unmaskable> {
        if secrets.iter().map(String::len).sum::<usize>() > MOST_SECRET_BYTES {
            return Err(Unmaskable("together they are larger than 16 MiB".to_owned()));
        }
        let mut patterns: Vec<Vec<u8>> =
            secrets.iter().flat_map(|secret| forms(secret)).map(String::into_bytes).collect();
        patterns.sort();
        patterns.dedup();
        let mut matcher = None;
        if !patterns.is_empty() {
            // Left to itself, the crate builds a table of some 500 bytes for each byte of a pattern.
            let built = AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(&patterns);
            matcher = Some(built.map_err(|error| Unmaskable(error.to_string()))?);
        }
        Ok(Self { patterns, matcher, held: Vec::new() })
    }

    /// Masks one message. If that cannot be done, the reason takes the message's place.
    pub fn hide_in(secrets: &[String], message: &str) -> String {
        match Self::new(secrets) {
            Ok(mut masker) => masker.hide(message),
            Err(error) => error.to_string(),
        }
    }

    /// Tells whether a value holds a secret. A short one counts only as a word of its own, so the
    /// version `1.80` does not hold the secret `80`.
    pub fn finds_secret_in(&self, value: &str) -> bool {
        let Some(matcher) = &self.matcher else { return false };
        let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        matcher.find_overlapping_iter(value).any(|found| {
            let before = value.as_bytes()[..found.start()].last();
            let after = value.as_bytes().get(found.end());
            found.len() >= SHORTEST_DISTINCT || !before.into_iter().chain(after).any(is_in_word)
        })
    }

    /// Overwrites each secret with as many stars, so that no other byte moves. Returns whether there was any.
    pub fn cover(&self, bytes: &mut [u8]) -> bool {
        let Some(matcher) = &self.matcher else { return false };
        let ranges = Vec::from_iter(matcher.find_overlapping_iter(&*bytes).map(|found| found.range()));
        for range in &ranges {
            bytes[range.clone()].fill(b'*');
        }
        !ranges.is_empty()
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
    if whole.is_empty() {
        return Vec::new();
    }
    let json = serde_json::Value::from(whole).to_string();
    let mut spellings = vec![
        whole.to_owned(),
        json[1..json.len() - 1].to_owned(),
        form_urlencoded::byte_serialize(whole.as_bytes()).collect(),
    ];
    // Tools disagree on what a URL must escape.
    for (kept, space) in [("-._~", "%20"), ("-._~/", "%20"), ("-._~", "+"), ("-._~!*'()", "%20")] {
        let escape = |byte: u8| match char::from(byte) {
            ' ' => space.to_owned(),
            c if c.is_ascii_alphanumeric() || kept.contains(c) => c.to_string(),
            _ => format!("%{byte:02X}"),
        };
        spellings.push(whole.bytes().map(escape).collect());
    }
    // As `set -x` quotes it.
    spellings.push(whole.replace('\'', r"'\''"));
    // A short secret has too little base64 to be found inside other base64, so its own is looked for.
    if whole.len() < SHORTEST_FRAGMENT {
        spellings.extend([whole, &format!("{whole}\n")].map(|text| base64::prelude::BASE64_STANDARD.encode(text)));
    }
    let mut fragments = Vec::new();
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
    fragments.extend(spellings);
    fragments
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Masks `text` in writes of every size, which must all agree.
    fn masked(secrets: &[&str], text: &str) -> String {
        let results = (1..=text.len()).map(|size| {
            let mut masker =
                Masker::new(&secrets.iter().map(|secret| (*secret).to_owned()).collect::<Vec<_>>()).unwrap();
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
        assert_eq!(masked(&[json, " "], "{ ok }\nuse correct horse\n"), "{ ok }\nuse ***\n");
        assert_eq!(masked(&["line one of key\nline two of key\n"], "> line two of key\r\n"), "> ***\r\n");
        assert_eq!(masked(&["p@ss w/rd"], "?p=p%40ss+w%2Frd cEBzcyB3L3Jk dTpwQHNzIHcvcmQ= ."), "?p=*** *** dTp***Q= .");
    }

    #[test]
    fn a_long_key_takes_little_more_memory_than_its_forms() {
        let mut random = fastrand::Rng::with_seed(1);
        let masker = Masker::new(&[String::from_iter((0..2000).map(|_| random.alphanumeric()))]).unwrap();
        let forms: usize = masker.patterns.iter().map(Vec::len).sum();
        assert!(masker.matcher.unwrap().memory_usage() < 20 * forms);
    }

    #[test]
    fn ordinary_output_is_not_delayed() {
        assert_eq!(Masker::new(&["hunter2!".to_owned()]).unwrap().push(b"progress\n"), b"progress\n");
    }

    #[test]
    fn a_short_secret_is_hidden_everywhere_but_is_found_in_a_value_only_as_a_word() {
        assert_eq!(masked(&["x@7", "Q"], "ax@7b x%407 eEA3 eEA3Cg== Q"), "a***b *** *** *** ***");
        let masker = Masker::new(&["80".to_owned()]).unwrap();
        let found = ["80", "user:80@host", "1.80", "8080"].map(|value| masker.finds_secret_in(value));
        assert_eq!(found, [true, true, false, false]);
    }

    #[test]
    fn a_message_that_cannot_be_masked_is_not_shown() {
        let shown = Masker::hide_in(&["hunter2!".repeat(MOST_SECRET_BYTES / 7)], "got hunter2!");
        assert!(shown.starts_with("cannot mask its secrets") && !shown.contains("hunter2"), "{shown}");
    }

    #[test]
    fn escaped_forms_are_hidden() {
        let forms = r"corr%20ect%27s/b~t%2A9 corr+ect%27s%2Fb~t%2A9 corr%20ect's%2Fb~t*9 corr ect'\''s/b~t*9";
        assert_eq!(masked(&["corr ect's/b~t*9"], forms), "*** *** *** ***");
    }
}
