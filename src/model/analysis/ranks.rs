//! The Mann-Whitney U test, corrected for ties and for samples that follow on from each other.

/// However slowly a series moves, it counts as this many independent samples. Otherwise a trend would hide anything.
const FEWEST_INDEPENDENT: f64 = 8.0;

/// Returns the chance that `current` would rank this high if it came from the same source as `baseline`.
pub fn p_of_higher(current: &[f64], baseline: &[f64]) -> f64 {
    let m = current.len() as f64;
    let n = baseline.len() as f64;
    let ranking = Ranking::of(&[current, baseline].concat());
    let rank_sum: f64 = ranking.ranks[..current.len()].iter().sum();
    let u = rank_sum - m * (m + 1.0) / 2.0;
    let variance = m * n / 12.0 * (m + n + 1.0 - ranking.tie_correction / ((m + n) * (m + n - 1.0)));
    if variance.is_nan() || variance <= 0.0 {
        return 1.0;
    }
    // Dependence is measured on the baseline alone, as a release that turns bad half way would look like a slow series.
    let dependence = dependence(baseline).min(m.min(n) / FEWEST_INDEPENDENT).max(1.0);
    // The normal approximation, with a continuity correction of one half.
    let z = (u - m * n / 2.0 - 0.5) / (variance * dependence).sqrt();
    libm::erfc(z / std::f64::consts::SQRT_2) / 2.0
}

/// Returns the chance that `current` would have so many of all the events, by a binomial test.
pub fn p_of_more_events(current: &[f64], baseline: &[f64]) -> f64 {
    let observed = count_events(current);
    let total = observed + count_events(baseline);
    let share = current.len() as f64 / (current.len() + baseline.len()) as f64;
    (observed..=total).map(|events| binomial_probability(events, total, share)).sum()
}

/// Counts each run of samples above zero as one event.
fn count_events(samples: &[f64]) -> usize {
    samples.chunk_by(|a, b| (*a > 0.0) == (*b > 0.0)).filter(|run| run[0] > 0.0).count()
}

fn binomial_probability(successes: usize, trials: usize, chance: f64) -> f64 {
    let log_factorial = |number: usize| libm::lgamma(number as f64 + 1.0);
    let failures = trials - successes;
    let log_ways = log_factorial(trials) - log_factorial(successes) - log_factorial(failures);
    (log_ways + successes as f64 * chance.ln() + failures as f64 * (1.0 - chance).ln()).exp()
}

struct Ranking {
    /// Each value's rank, from 1. Equal values share the mean of their ranks.
    ranks: Vec<f64>,
    /// The sum of t³ - t over each run of t equal values.
    tie_correction: f64,
}

impl Ranking {
    fn of(values: &[f64]) -> Self {
        let mut order: Vec<usize> = (0..values.len()).collect();
        order.sort_by(|a, b| values[*a].total_cmp(&values[*b]));
        let mut ranks = vec![0.0; values.len()];
        let mut tie_correction = 0.0;
        let mut lower_values = 0.0;
        for tied in order.chunk_by(|a, b| values[*a] == values[*b]) {
            let length = tied.len() as f64;
            for &index in tied {
                ranks[index] = lower_values + (length + 1.0) / 2.0;
            }
            tie_correction += length.powi(3) - length;
            lower_values += length;
        }
        Self { ranks, tie_correction }
    }
}

/// Tells how many samples are worth one independent sample.
///
/// That is more than one for, say, a rate over a minute that is read every ten seconds.
/// This sums the ranks' autocorrelations for as long as they are more than noise.
fn dependence(series: &[f64]) -> f64 {
    let length = series.len() as f64;
    let middle_rank = (length + 1.0) / 2.0;
    let centred: Vec<f64> = Ranking::of(series).ranks.into_iter().map(|rank| rank - middle_rank).collect();
    let covariance = |lag: usize| centred.iter().zip(&centred[lag..]).map(|(a, b)| a * b).sum::<f64>();
    let variance = covariance(0);
    let noise = 1.0 / length.sqrt();
    let correlations = (1..series.len() / 4).map(|lag| covariance(lag) / variance);
    let total: f64 = correlations.take_while(|correlation| *correlation > noise).sum();
    1.0 + 2.0 * total
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are SciPy's: `mannwhitneyu(a, b, alternative="greater", method="asymptotic")`.
    #[test]
    fn it_agrees_with_a_reference_with_and_without_ties() {
        let cases: [(&[f64], &[f64], f64); 2] = [
            (&[19.0, 22.0, 16.0, 29.0, 24.0], &[20.0, 11.0, 17.0, 12.0], 0.0556734433),
            (&[0.0, 1.0, 1.0, 2.0, 0.0, 3.0, 1.0, 2.0], &[0.0, 1.0, 0.0, 0.0, 1.0, 0.0, 2.0, 0.0], 0.0656052073),
        ];
        for (current, baseline, expected) in cases {
            assert!((p_of_higher(current, baseline) - expected).abs() < 1e-9);
        }
        assert_eq!(p_of_higher(&[3.0; 9], &[3.0; 9]), 1.0);
    }

    #[test]
    fn reading_each_value_four_times_adds_little_certainty() {
        let mut random = fastrand::Rng::with_seed(1);
        let once: Vec<f64> = (0..200).map(|_| random.f64()).collect();
        let repeated: Vec<f64> = once.iter().flat_map(|value| [*value; 4]).collect();
        assert!(dependence(&once) < 1.3);
        assert!((3.0..5.0).contains(&dependence(&repeated)));
    }
}
