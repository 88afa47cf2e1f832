//! The Mann-Whitney U test, corrected for ties and for samples that follow on from each other.

/// However slowly a series moves, it counts as this many independent samples. Otherwise a trend would hide anything.
const FEWEST_INDEPENDENT: f64 = 8.0;

/// Returns the chance that `current` would rank this high if it came from the same source as `baseline`.
pub fn p_of_higher(current: &[f64], baseline: &[f64]) -> f64 {
    let (m, n) = (current.len() as f64, baseline.len() as f64);
    let (ranks, ties) = ranks(&[current, baseline].concat());
    let u = ranks[..current.len()].iter().sum::<f64>() - m * (m + 1.0) / 2.0;
    let variance = m * n / 12.0 * (m + n + 1.0 - ties / ((m + n) * (m + n - 1.0)));
    if variance.is_nan() || variance <= 0.0 {
        return 1.0;
    }
    // The baseline alone is asked, as a release that turns bad half way would look like a slow series.
    let dependence = dependence(baseline).min(m.min(n) / FEWEST_INDEPENDENT).max(1.0);
    let z = (u - m * n / 2.0 - 0.5) / (variance * dependence).sqrt();
    libm::erfc(z / std::f64::consts::SQRT_2) / 2.0
}

/// Counts each run of samples above zero as one event. Returns the chance that `current` would have so many of them.
pub fn p_of_more_events(current: &[f64], baseline: &[f64]) -> f64 {
    let events = |values: &[f64]| values.chunk_by(|a, b| (*a > 0.0) == (*b > 0.0)).filter(|run| run[0] > 0.0).count();
    let (own, all) = (events(current), events(current) + events(baseline));
    let share = current.len() as f64 / (current.len() + baseline.len()) as f64;
    let log_factorial = |number: usize| libm::lgamma(number as f64 + 1.0);
    let ways = |count: usize| log_factorial(all) - log_factorial(count) - log_factorial(all - count);
    (own..=all)
        .map(|count| (ways(count) + count as f64 * share.ln() + (all - count) as f64 * (1.0 - share).ln()).exp())
        .sum()
}

/// Ranks from 1, with equal values sharing theirs. Also returns the sum of t³ - t over each run of t equal values.
fn ranks(values: &[f64]) -> (Vec<f64>, f64) {
    let mut order = Vec::from_iter(0..values.len());
    order.sort_by(|a, b| values[*a].total_cmp(&values[*b]));
    let (mut ranks, mut ties, mut below) = (vec![0.0; values.len()], 0.0, 0.0);
    for run in order.chunk_by(|a, b| values[*a] == values[*b]) {
        let length = run.len() as f64;
        run.iter().for_each(|index| ranks[*index] = below + (length + 1.0) / 2.0);
        (ties, below) = (ties + length.powi(3) - length, below + length);
    }
    (ranks, ties)
}

/// Tells how many samples are worth one independent one, as with a rate over a minute that is read every ten seconds.
/// It sums the ranks' autocorrelations for as long as they are more than noise.
fn dependence(series: &[f64]) -> f64 {
    let (length, middle) = (series.len() as f64, (series.len() as f64 + 1.0) / 2.0);
    let centred = Vec::from_iter(ranks(series).0.into_iter().map(|rank| rank - middle));
    let product = |lag: usize| centred.iter().zip(&centred[lag..]).map(|(a, b)| a * b).sum::<f64>();
    let whole = product(0);
    let correlations = (1..series.len() / 4).map(|lag| product(lag) / whole);
    1.0 + 2.0 * correlations.take_while(|correlation| *correlation > 1.0 / length.sqrt()).sum::<f64>()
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
        let once = Vec::from_iter((0..200).map(|_| random.f64()));
        let repeated = Vec::from_iter(once.iter().flat_map(|value| [*value; 4]));
        assert!(dependence(&once) < 1.3);
        assert!((3.0..5.0).contains(&dependence(&repeated)));
    }
}
