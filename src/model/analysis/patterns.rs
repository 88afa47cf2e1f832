//! Groups error lines that differ only in times, ids and the like into patterns.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MOST_WORDS: usize = 40;
const LONGEST_FIXED_WORD: usize = 80;
const WILDCARD: &str = "*";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Pattern {
    /// Its words, with `*` for those that vary.
    pub text: String,
    pub example: String,
    /// How many lines had it, by round.
    pub counts: BTreeMap<usize, u32>,
    pub baseline: BTreeMap<usize, u32>,
    /// `new` or `more frequent`.
    pub flag: Option<String>,
}

impl Pattern {
    /// Counts the words in which a line differs. Returns `None` if that is more than one in five of its fixed words.
    fn distance_to(&self, line: &[&str]) -> Option<usize> {
        if self.text.split(' ').count() != line.len() {
            return None;
        }
        let fixed = line.iter().filter(|word| **word != WILDCARD).count();
        let differing = self.text.split(' ').zip(line).filter(|(own, word)| own != *word).count();
        (differing * 5 <= fixed).then_some(differing)
    }

    /// Returns the pattern's text with a wildcard wherever a line differs.
    fn widened_for(&self, line: &[&str]) -> String {
        let pairs = self.text.split(' ').zip(line);
        let words: Vec<&str> = pairs.map(|(own, word)| if own == *word { own } else { WILDCARD }).collect();
        words.join(" ")
    }
}

/// A pattern that could cover a line. The order of the fields makes the least candidate the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    distance: usize,
    /// What the pattern's text must become.
    pub widened_text: String,
    pub index: usize,
}

/// Finds the pattern that has to change least to cover a line, which is given as its [`words`].
pub(super) fn nearest(patterns: &[Pattern], line: &[&str]) -> Option<Candidate> {
    let mut candidates = Vec::new();
    for (index, pattern) in patterns.iter().enumerate() {
        if let Some(distance) = pattern.distance_to(line) {
            candidates.push(Candidate { distance, widened_text: pattern.widened_for(line), index });
        }
    }
    candidates.into_iter().min()
}

/// Splits a line into words, with one wildcard for each run of words that vary.
pub(super) fn words(line: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for word in line.split(|c: char| c.is_whitespace() || "\"'=,;()[]{}<>/".contains(c)) {
        let word = word.trim_matches(':');
        if !word.is_empty() {
            words.push(if varies(word) { WILDCARD } else { word });
        }
    }
    words.dedup_by(|a, b| *a == WILDCARD && *b == WILDCARD);
    words.truncate(MOST_WORDS);
    words
}

/// Times, ids, addresses and counts all have a digit in them.
fn varies(word: &str) -> bool {
    word.contains(|c: char| c.is_ascii_digit()) || word.contains('@') || word.len() > LONGEST_FIXED_WORD
}
