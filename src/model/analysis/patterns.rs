//! Groups the error lines of logs into patterns, and finds those that are new or much more frequent.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::compare::compare;
use super::series::Rule;
use super::{Finding, Look, Verdict};
use crate::base::text::count;
use crate::model::entities::Sensitivity;

const MOST_PATTERNS: usize = 100;
const MOST_WORDS: usize = 40;
const LONGEST_EXAMPLE: usize = 300;
/// The least rise that counts, in lines for each pod and round.
const FEWEST_LINES: f64 = 0.05;
const ANY: &str = "*";

fn regex(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant, and is tested")
}

static LEVEL: LazyLock<Regex> = LazyLock::new(|| {
    let words = "TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|FATAL|CRITICAL|SEVERE";
    regex(&format!(r#"(?i:\b(?:level|severity|lvl)"?\s*[=:]\s*"?(\w+))|\b({words})\b|^([IWEF])\d{{4}} "#))
});
static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"(?i)(error|exception)\b|\b(fatal|panic|panicked|traceback|critical|severe|emerg|crit)\b"#)
});
static SERVER_ERROR: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(?i)HTTP/[\d.]+"? 5\d\d\b|\bstatus(_?code)?"?\s*[=:]\s*"?5\d\d\b"#));

/// A line that states its level is taken at its word, unless it records an answer of 500 or more.
pub fn is_error(line: &str) -> bool {
    let level = LEVEL.captures(line).and_then(|found| found.iter().skip(1).flatten().next());
    let is_grave = |level: &str| level.starts_with(['e', 'f', 'c', 's', 'p', 'a', '5', '6']);
    SERVER_ERROR.is_match(line)
        || level.map_or_else(|| ERROR.is_match(line), |level| is_grave(&level.as_str().to_lowercase()))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Logs {
    /// How many pods were read in each round.
    pub pods: Vec<usize>,
    pub baseline_pods: Vec<usize>,
    /// How many lines the new release has written, errors or not.
    pub lines: u64,
    /// How many times containers have restarted.
    pub restarts: u64,
    pub baseline_restarts: u64,
    pub patterns: Vec<Pattern>,
}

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

/// Times, ids, addresses and counts all have a digit in them.
fn words(line: &str) -> Vec<&str> {
    let all =
        line.split(|c: char| c.is_whitespace() || "\"'=,;()[]{}<>/".contains(c)).map(|word| word.trim_matches(':'));
    let is_id = |word: &str| word.contains(|c: char| c.is_ascii_digit()) || word.contains('@') || word.len() > 80;
    let mut words =
        Vec::from_iter(all.filter(|word| !word.is_empty()).map(|word| if is_id(word) { ANY } else { word }));
    words.dedup_by(|a, b| *a == ANY && *b == ANY);
    words.truncate(MOST_WORDS);
    words
}

impl Pattern {
    /// Returns the text that would cover a line too, if at most one word in five has to give way.
    fn widened(&self, line: &[&str]) -> Option<(usize, String)> {
        let own = Vec::from_iter(self.text.split(' '));
        let pairs = || own.iter().zip(line);
        let fixed = line.iter().filter(|word| **word != ANY).count();
        let lost = pairs().filter(|(known, word)| known != word).count();
        let text = || Vec::from_iter(pairs().map(|(known, word)| if known == word { *known } else { ANY })).join(" ");
        (own.len() == line.len() && lost * 5 <= fixed).then(|| (lost, text()))
    }
}

impl Logs {
    /// Starts with an earlier release's own patterns as the baseline.
    pub fn after(earlier: &Self) -> Self {
        let seen = earlier.patterns.iter().filter(|pattern| !pattern.counts.is_empty()).cloned();
        let patterns = seen.map(|old| Pattern {
            baseline: old.counts,
            text: old.text,
            example: old.example,
            ..Pattern::default()
        });
        Self {
            baseline_pods: earlier.pods.clone(),
            baseline_restarts: earlier.restarts,
            patterns: patterns.collect(),
            ..Self::default()
        }
    }

    pub fn add_error(&mut self, round: usize, line: &str, is_baseline: bool) {
        let mut words = words(line);
        let nearest = |patterns: &[Pattern], words: &[&str]| {
            patterns.iter().enumerate().filter_map(|(index, known)| Some((known.widened(words)?, index))).min()
        };
        let mut found = nearest(&self.patterns, &words);
        // The baseline's own patterns must not use up the room for new ones.
        let own = self.patterns.iter().filter(|pattern| pattern.baseline.is_empty() != is_baseline);
        if found.is_none() && own.count() >= MOST_PATTERNS || words.is_empty() {
            words = vec!["other", "errors"];
            found = nearest(&self.patterns, &words);
        }
        let example = || line.chars().take(LONGEST_EXAMPLE).collect();
        let pattern = match found {
            Some(((_, text), index)) => {
                self.patterns[index].text = text;
                &mut self.patterns[index]
            }
            None => self.patterns.push_mut(Pattern { text: words.join(" "), example: example(), ..Pattern::default() }),
        };
        if !is_baseline && pattern.counts.is_empty() {
            pattern.example = example();
        }
        *if is_baseline { &mut pattern.baseline } else { &mut pattern.counts }.entry(round).or_default() += 1;
    }

    /// Gives the error lines for each pod in each round, for a chart or a test.
    pub fn rates<'a>(
        &self,
        patterns: impl Iterator<Item = &'a Pattern> + Clone,
        of_baseline: bool,
    ) -> Vec<Option<f64>> {
        let pods = if of_baseline { &self.baseline_pods } else { &self.pods };
        let lines = |round| {
            let counts = patterns
                .clone()
                .filter_map(|found| if of_baseline { &found.baseline } else { &found.counts }.get(&round));
            counts.map(|count| f64::from(*count)).fold(0.0, |sum, count| sum + count)
        };
        pods.iter().enumerate().map(|(round, pods)| (*pods > 0).then(|| lines(round) / *pods as f64)).collect()
    }

    pub(super) fn judge(&mut self, look: &Look) -> Finding {
        let [own, other] = [&self.pods, &self.baseline_pods].map(|pods| pods.iter().sum::<usize>() as f64);
        let seen = Vec::from_iter((0..self.patterns.len()).filter(|index| !self.patterns[*index].counts.is_empty()));
        let each = Look { alpha: look.alpha / seen.len().max(1) as f64, ..*look };
        // Kubernetes waits longer before each restart, so there are never many. The baseline's own excuse twice as many.
        let excused = 2.0 * self.baseline_restarts as f64 * own / other.max(1.0);
        let is_crashing = self.restarts as f64 >= excused + look.sensitivity.fewest_restarts();
        let (mut failure, mut new) = (
            is_crashing.then(|| format!("its containers have restarted {}", count(self.restarts as usize, "time"))),
            0,
        );
        for index in seen.iter().copied().filter(|_| other > 0.0) {
            let pattern = &self.patterns[index];
            let (flag, problem) = if pattern.baseline.is_empty() {
                // Were it as likely on any pod, this is the chance that each round with it would fall to the new ones.
                // Rounds are counted and not lines, as errors come in bursts.
                let chance = (own / (own + other)).powi(pattern.counts.len() as i32);
                // Until the window is over, the stable pods may yet show it too.
                let is_sure =
                    chance < each.alpha || look.sensitivity == Sensitivity::High && (look.is_last() || !look.is_paired);
                let lines = count(pattern.counts.values().sum::<u32>() as usize, "time");
                (Some("new"), is_sure.then(|| format!("a new error, {lines}")))
            } else {
                let [current, baseline] = [false, true]
                    .map(|side| Vec::from_iter(self.rates([pattern].into_iter(), side).into_iter().flatten()));
                let rule = Rule {
                    min_share: Some(2.0 * look.sensitivity.min_share()),
                    min_change: FEWEST_LINES,
                    ..Rule::default()
                };
                let worse =
                    compare(&current, &baseline, &rule, &each).filter(|found| found.verdict == Some(Verdict::Failed));
                (
                    worse.as_ref().map(|_| "more frequent"),
                    worse.map(|found| format!("an error is more frequent, {}", found.detail)),
                )
            };
            new += usize::from(flag.is_some());
            failure = failure.or(problem.map(|problem| format!("{problem}: {}", pattern.example)));
            self.patterns[index].flag = flag.map(str::to_owned);
        }
        let rare = if new > 0 { format!(", of which {new} new and too rare to count") } else { String::new() };
        let detail = format!("{}, {}{rare}", count(self.lines as usize, "line"), count(seen.len(), "error pattern"));
        let unsure = |why: &str| Finding::new(Verdict::Inconclusive, why);
        match (failure, look.gaps([&self.pods, &self.baseline_pods].map(|all| all.iter().map(|pods| *pods > 0)))) {
            (Some(failure), _) => Finding::new(Verdict::Failed, failure),
            (_, Some(gap)) => unsure(&gap),
            _ if !look.is_last() => Finding { verdict: None, detail },
            _ if self.lines == 0 => unsure("its pods have logged nothing"),
            _ if other == 0.0 && (look.needs_baseline || !seen.is_empty()) => {
                unsure(&format!("{detail}, and no baseline to say which are usual"))
            }
            _ => Finding::new(Verdict::Passed, detail),
        }
    }
}
