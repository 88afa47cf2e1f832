//! Judges a release by its logs: restarts, and error patterns that are new or much more frequent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::compare::compare;
use super::look::Look;
use super::patterns::{self, Pattern};
use super::sensitivity::Thresholds;
use super::series::Rule;
use super::{Finding, Verdict};
use crate::base::text::count;
use crate::model::entities::Sensitivity;

/// For the new release and for the baseline, each.
const MOST_PATTERNS: usize = 100;
const LONGEST_EXAMPLE: usize = 300;
/// The least rise that counts, in lines for each pod and round.
const SMALLEST_RISE: f64 = 0.05;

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

/// What is unusual about an error pattern.
struct Anomaly {
    flag: &'static str,
    /// Why it fails the release. `None` if it is too rare to be sure of.
    failure: Option<String>,
}

/// How much of each release was watched, in pods times rounds.
#[derive(Clone, Copy)]
struct Exposure {
    current: f64,
    baseline: f64,
}

impl Logs {
    /// Starts with an earlier release's own patterns as the baseline.
    pub fn after(earlier: &Self) -> Self {
        let mut patterns = Vec::new();
        for pattern in earlier.patterns.iter().filter(|pattern| !pattern.counts.is_empty()) {
            patterns.push(Pattern {
                text: pattern.text.clone(),
                example: pattern.example.clone(),
                baseline: pattern.counts.clone(),
                ..Pattern::default()
            });
        }
        Self { baseline_pods: earlier.pods.clone(), baseline_restarts: earlier.restarts, patterns, ..Self::default() }
    }

    /// Counts an error line under the nearest pattern, or under a new pattern.
    pub fn add_error(&mut self, round: usize, line: &str, is_baseline: bool) {
        let mut words = patterns::words(line);
        let mut nearest = patterns::nearest(&self.patterns, &words);
        if words.is_empty() || (nearest.is_none() && !self.has_room_for_pattern(is_baseline)) {
            words = vec!["other", "errors"];
            nearest = patterns::nearest(&self.patterns, &words);
        }
        let example = || line.chars().take(LONGEST_EXAMPLE).collect();
        let pattern = match nearest {
            Some(candidate) => {
                let pattern = &mut self.patterns[candidate.index];
                pattern.text = candidate.widened_text;
                pattern
            }
            None => self.patterns.push_mut(Pattern { text: words.join(" "), example: example(), ..Pattern::default() }),
        };
        // The new release's first line is a better example than any of the baseline's.
        if !is_baseline && pattern.counts.is_empty() {
            pattern.example = example();
        }
        let counts = if is_baseline { &mut pattern.baseline } else { &mut pattern.counts };
        *counts.entry(round).or_default() += 1;
    }

    /// Each side has a limit of its own, so that the baseline's patterns cannot use up the room for new ones.
    fn has_room_for_pattern(&self, is_baseline: bool) -> bool {
        let in_baseline = self.patterns.iter().filter(|pattern| !pattern.baseline.is_empty()).count();
        let used = if is_baseline { in_baseline } else { self.patterns.len() - in_baseline };
        used < MOST_PATTERNS
    }

    /// Returns each round's error lines for each pod, for a chart or a comparison. A round without pods has `None`.
    pub fn rates<'a>(
        &self,
        patterns: impl Iterator<Item = &'a Pattern> + Clone,
        of_baseline: bool,
    ) -> Vec<Option<f64>> {
        let pods_by_round = if of_baseline { &self.baseline_pods } else { &self.pods };
        let mut rates = Vec::new();
        for (round, &pods) in pods_by_round.iter().enumerate() {
            let mut lines = 0.0;
            for pattern in patterns.clone() {
                let counts = if of_baseline { &pattern.baseline } else { &pattern.counts };
                lines += f64::from(counts.get(&round).copied().unwrap_or(0));
            }
            rates.push((pods > 0).then(|| lines / pods as f64));
        }
        rates
    }

    /// Judges the logs so far, and flags the unusual patterns.
    pub(super) fn judge(&mut self, look: &Look) -> Finding {
        let exposure = Exposure {
            current: self.pods.iter().sum::<usize>() as f64,
            baseline: self.baseline_pods.iter().sum::<usize>() as f64,
        };
        let has_baseline = exposure.baseline > 0.0;
        let seen_count = self.patterns.iter().filter(|pattern| !pattern.counts.is_empty()).count();
        // The patterns share the source's chance of a false alarm.
        let pattern_look = Look { alpha: look.alpha / seen_count.max(1) as f64, ..*look };

        let mut failure = self.too_many_restarts(exposure, look);
        let mut flagged_count = 0;
        for index in 0..self.patterns.len() {
            let pattern = &self.patterns[index];
            if !has_baseline || pattern.counts.is_empty() {
                continue;
            }
            let anomaly = if pattern.baseline.is_empty() {
                Some(judge_new_pattern(pattern, exposure, &pattern_look))
            } else {
                self.judge_known_pattern(pattern, &pattern_look)
            };
            let Some(anomaly) = anomaly else {
                self.patterns[index].flag = None;
                continue;
            };
            flagged_count += 1;
            if failure.is_none()
                && let Some(reason) = anomaly.failure
            {
                failure = Some(format!("{reason}: {}", pattern.example));
            }
            self.patterns[index].flag = Some(anomaly.flag.to_owned());
        }

        if let Some(failure) = failure {
            return Finding::new(Verdict::Failed, failure);
        }
        if let Some(gap) = look.find_gap(&self.pods, &self.baseline_pods, |pods| *pods > 0) {
            return Finding::new(Verdict::Inconclusive, gap);
        }
        let mut detail = format!("{}, {}", count(self.lines as usize, "line"), count(seen_count, "error pattern"));
        if flagged_count > 0 {
            detail += &format!(", of which {flagged_count} new and too rare to count");
        }
        if !look.is_last() {
            Finding::undecided(detail)
        } else if self.lines == 0 {
            Finding::new(Verdict::Inconclusive, "its pods have logged nothing")
        } else if !has_baseline && (look.needs_baseline || seen_count > 0) {
            Finding::new(Verdict::Inconclusive, format!("{detail}, and no baseline to say which are usual"))
        } else {
            Finding::new(Verdict::Passed, detail)
        }
    }

    /// Kubernetes waits longer before each restart, so there are never enough restarts for a statistical test. Instead,
    /// the baseline's own restarts excuse twice as many.
    fn too_many_restarts(&self, exposure: Exposure, look: &Look) -> Option<String> {
        let excused = 2.0 * self.baseline_restarts as f64 * exposure.current / exposure.baseline.max(1.0);
        let is_crashing = self.restarts as f64 >= excused + Thresholds::of(look.sensitivity).fewest_restarts;
        is_crashing.then(|| format!("its containers have restarted {}", count(self.restarts as usize, "time")))
    }

    /// Judges a pattern that the baseline has too.
    fn judge_known_pattern(&self, pattern: &Pattern, look: &Look) -> Option<Anomaly> {
        let current: Vec<f64> = self.rates(std::iter::once(pattern), false).into_iter().flatten().collect();
        let baseline: Vec<f64> = self.rates(std::iter::once(pattern), true).into_iter().flatten().collect();
        let min_share = Some(2.0 * Thresholds::of(look.sensitivity).min_share);
        let rule = Rule { min_share, min_change: SMALLEST_RISE, ..Rule::default() };
        let finding = compare(&current, &baseline, &rule, look)?;
        if finding.verdict != Some(Verdict::Failed) {
            return None;
        }
        Some(Anomaly { flag: "more frequent", failure: Some(format!("an error is more frequent, {}", finding.detail)) })
    }
}

/// Judges a pattern that the baseline lacks.
fn judge_new_pattern(pattern: &Pattern, exposure: Exposure, look: &Look) -> Anomaly {
    // If the error were as likely on any pod, this is the chance that every round with it would fall to the new pods.
    // Rounds are counted and not lines, as errors come in bursts.
    let new_share = exposure.current / (exposure.current + exposure.baseline);
    let chance = new_share.powi(pattern.counts.len() as i32);
    // Until the window is over, the stable pods may yet show the error too.
    let is_baseline_complete = look.is_last() || !look.is_paired;
    let is_sure = chance < look.alpha || (look.sensitivity == Sensitivity::High && is_baseline_complete);

    let lines: u32 = pattern.counts.values().sum();
    Anomaly { flag: "new", failure: is_sure.then(|| format!("a new error, {}", count(lines as usize, "time"))) }
}
