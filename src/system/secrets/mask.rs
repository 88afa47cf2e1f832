//! Hides secrets in a stream of bytes, however the stream is cut into writes.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::forms::{SHORTEST_FRAGMENT, forms_of};
use crate::base::expr::HIDDEN;

/// A secret that is shorter, such as `80`, is often part of ordinary text by chance.
const SHORTEST_DISTINCT: usize = 4;
/// The most bytes that wait for the end of a secret. A stream of overlapping secrets could otherwise wait for ever.
const MAX_PENDING_BYTES: usize = 1 << 20;
/// The matcher takes many times the memory of the secrets that it looks for.
const MOST_SECRET_BYTES: usize = 16 << 20;

/// Replaces each of a set of secrets, in any of its common forms, with stars.
pub struct Masker {
    /// Sorted.
    patterns: Vec<Vec<u8>>,
    /// `None` if there are no patterns.
    matcher: Option<AhoCorasick>,
    /// The end of what has come so far, which may be the start of a secret.
    pending: Vec<u8>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot mask its secrets: {0}; keep large files out of `--secrets-dir`")]
pub struct Unmaskable(String);

impl Masker {
    /// Whoever gets an error must write nothing that could hold one of the secrets.
    pub fn new(secrets: &[String]) -> Result<Self, Unmaskable> {
        if secrets.iter().map(String::len).sum::<usize>() > MOST_SECRET_BYTES {
            return Err(Unmaskable("together they are larger than 16 MiB".to_owned()));
        }
        let mut patterns: Vec<Vec<u8>> =
            secrets.iter().flat_map(|secret| forms_of(secret)).map(String::into_bytes).collect();
        patterns.sort();
        patterns.dedup();
        let mut matcher = None;
        if !patterns.is_empty() {
            // Left to itself, the crate builds a table of some 500 bytes for each byte of a pattern.
            let built = AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(&patterns);
            matcher = Some(built.map_err(|error| Unmaskable(error.to_string()))?);
        }
        Ok(Self { patterns, matcher, pending: Vec::new() })
    }

    /// Masks one message. If that cannot be done, the reason takes the message's place.
    pub fn hide_in(secrets: &[String], message: &str) -> String {
        match Self::new(secrets) {
            Ok(mut masker) => masker.hide(message),
            Err(error) => error.to_string(),
        }
    }

    /// Tells whether a value holds a secret. A short secret counts only as a word of its own, so the version `1.80`
    /// does not hold the secret `80`.
    pub fn finds_secret_in(&self, value: &str) -> bool {
        let Some(matcher) = &self.matcher else { return false };
        let mut matches = matcher.find_overlapping_iter(value);
        matches.any(|found| found.len() >= SHORTEST_DISTINCT || is_whole_word(value.as_bytes(), found.range()))
    }

    /// Overwrites each secret with as many stars, so that no other byte moves. Returns whether there was any.
    pub fn cover(&self, bytes: &mut [u8]) -> bool {
        let Some(matcher) = &self.matcher else { return false };
        let ranges: Vec<_> = matcher.find_overlapping_iter(&*bytes).map(|found| found.range()).collect();
        for range in &ranges {
            bytes[range.clone()].fill(b'*');
        }
        !ranges.is_empty()
    }

    /// Takes the next bytes of the stream, and returns what is safe to write so far.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.pending.extend(bytes);
        let length = self.pending.len();
        let longest = self.patterns.iter().map(Vec::len).max().unwrap_or(0);
        let mut starts = length.saturating_sub(longest)..length;
        let unfinished_secret = starts.find(|start| self.is_start_of_pattern(&self.pending[*start..]));
        self.release(unfinished_secret.unwrap_or(length))
    }

    /// Tells whether some pattern starts with these bytes and goes on.
    fn is_start_of_pattern(&self, bytes: &[u8]) -> bool {
        // Such a pattern would be the first that sorts after the bytes.
        let next = self.patterns.partition_point(|pattern| pattern.as_slice() <= bytes);
        self.patterns.get(next).is_some_and(|pattern| pattern.starts_with(bytes))
    }

    /// Returns the rest of the stream. A secret that was cut off in the middle is hidden too.
    pub fn finish(&mut self) -> Vec<u8> {
        if self.pending.len() >= SHORTEST_FRAGMENT {
            self.pending.clear();
            return HIDDEN.into();
        }
        self.release(self.pending.len())
    }

    /// Masks a text that is whole. Do not mix this with [`Self::push`], whose pending bytes it drops.
    pub fn hide(&mut self, text: &str) -> String {
        self.pending = text.into();
        String::from_utf8_lossy(&self.release(text.len())).into_owned()
    }

    /// Masks and removes the pending bytes before `end`.
    fn release(&mut self, mut end: usize) -> Vec<u8> {
        let mut output = Vec::new();
        let mut copied = 0;
        for secret in self.pending_matches() {
            if secret.start >= end {
                break;
            }
            // A match that runs into the part that stays pending waits with that part, within reason.
            if secret.end > end && self.pending.len() < MAX_PENDING_BYTES {
                end = secret.start;
                break;
            }
            output.extend(&self.pending[copied..secret.start]);
            output.extend(HIDDEN.as_bytes());
            copied = secret.end.min(end);
        }
        output.extend(self.pending.drain(..end).skip(copied));
        output
    }

    /// Returns where the pending bytes have secrets, in order. Matches that overlap are joined into one.
    fn pending_matches(&self) -> Vec<Range<usize>> {
        let Some(matcher) = &self.matcher else { return Vec::new() };
        let mut matches: Vec<_> = matcher.find_overlapping_iter(&self.pending).map(|found| found.range()).collect();
        matches.sort_by_key(|range| range.start);
        matches.dedup_by(|next, joined| {
            let overlaps = next.start < joined.end;
            if overlaps {
                joined.end = joined.end.max(next.end);
            }
            overlaps
        });
        matches
    }
}

fn is_whole_word(text: &[u8], range: Range<usize>) -> bool {
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    let before = text[..range.start].last();
    let after = text.get(range.end);
    !before.is_some_and(is_in_word) && !after.is_some_and(is_in_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Masks `text` in writes of every size, which must all agree.
    fn masked(secrets: &[&str], text: &str) -> String {
        let secrets: Vec<String> = secrets.iter().map(|secret| (*secret).to_owned()).collect();
        let mut results = std::collections::BTreeSet::new();
        for size in 1..=text.len() {
            let mut masker = Masker::new(&secrets).unwrap();
            let mut output = Vec::new();
            for chunk in text.as_bytes().chunks(size) {
                output.extend(masker.push(chunk));
            }
            output.extend(masker.finish());
            results.insert(String::from_utf8(output).unwrap());
        }
        assert_eq!(results.len(), 1, "{results:?}");
        results.pop_first().unwrap()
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
