//! Measures false rollbacks and catches on seeded synthetic series. docs/verification.md shows what this prints.

use fastrand::Rng;

use super::tests::watch;
use super::{Series, Verdict};
use crate::model::entities::Sensitivity;

const ROUNDS: usize = 60;

/// Makes a series whose level is multiplied by a factor. `offset` is how many rounds after the baseline's it starts.
type Shape = fn(&mut Rng, f64, usize) -> Vec<f64>;

/// Draws from the standard normal distribution, by the Box-Muller transform.
fn normal(random: &mut Rng) -> f64 {
    let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
    let angle = std::f64::consts::TAU * random.f64();
    radius * angle.cos()
}

/// Makes a series with a value for each round.
fn each(value: impl FnMut(usize) -> f64) -> Vec<f64> {
    (0..ROUNDS).map(value).collect()
}

/// Draws the share of `requests` that fail, each with the chance `rate`.
fn failures(random: &mut Rng, requests: u32, rate: f64) -> f64 {
    let requests = f64::from(requests);
    let mut failed = 0.0;
    let mut position = 0.0;
    loop {
        // Drawing the distance to the next failure is much faster than drawing each request.
        position += ((1.0 - random.f64()).ln() / (1.0 - rate).ln()).floor() + 1.0;
        if position > requests {
            return failed / requests;
        }
        failed += 1.0;
    }
}

/// Draws a factor that is 1, except that one time in twenty it is from 3 to 10.
fn spike(random: &mut Rng) -> f64 {
    if random.f64() < 0.05 { 3.0 + 7.0 * random.f64() } else { 1.0 }
}

/// Makes a moving average, as `rate(...[1m])` gives when it is read every ten seconds.
fn smoothed(value: impl FnMut() -> f64) -> Vec<f64> {
    let raw: Vec<f64> = std::iter::repeat_with(value).take(ROUNDS + 5).collect();
    raw.windows(6).map(|window| window.iter().sum::<f64>() / 6.0).collect()
}

const SHAPES: [(&str, Shape); 10] = [
    ("latency, noise", |random, factor, _| each(|_| factor * (100.0 + 20.0 * normal(random)))),
    ("latency, skew", |random, factor, _| each(|_| factor * 100.0 * (0.6 * normal(random)).exp())),
    ("latency, spikes", |random, factor, _| each(|_| factor * (100.0 + 10.0 * normal(random)) * spike(random))),
    ("latency, trend", |random, factor, offset| {
        each(|round| factor * (100.0 + 20.0 * (round + offset) as f64 / ROUNDS as f64) * (1.0 + 0.1 * normal(random)))
    }),
    ("latency, wandering", |random, factor, _| {
        let mut level = normal(random);
        each(|_| {
            level = 0.9 * level + 0.19_f64.sqrt() * normal(random);
            factor * 100.0 * (0.15 * level).exp()
        })
    }),
    ("latency, all four", |random, factor, offset| {
        let trend = |round| 100.0 + 10.0 * (round + offset) as f64 / ROUNDS as f64;
        each(|round| factor * trend(round) * (0.3 * normal(random)).exp() * spike(random))
    }),
    ("errors, 1% of 500", |random, factor, _| each(|_| failures(random, 500, 0.01 * factor))),
    ("errors, 0.2% of 1,000", |random, factor, _| each(|_| failures(random, 1000, 0.002 * factor))),
    ("errors, bursts", |random, factor, _| {
        each(|_| {
            let rate = 0.01 * factor * spike(random);
            failures(random, 500, rate)
        })
    }),
    ("errors, one-minute rate", |random, factor, _| smoothed(|| failures(random, 500, 0.01 * factor))),
];

/// Cases with too little in them to be sure of. They are shown, and held only to the limit on false rollbacks.
const THIN: [(&str, Shape); 2] = [
    ("errors, 0.2% of 100", |random, factor, _| each(|_| failures(random, 100, 0.002 * factor))),
    ("errors, 2 a window, one-minute rate", |random, factor, _| smoothed(|| failures(random, 100, 0.0003 * factor))),
];

/// With this many trials, each shape is held to the limits by itself.
const FULL_RUN: u64 = 2000;

struct Failures {
    /// The share of windows that fail.
    share: f64,
    /// The mean share of its window that a failure takes.
    window_used: f64,
}

/// Judges `trials` seeded releases whose level is `factor` times their baseline's. Half of them are canaries.
fn measure(shape: Shape, factor: f64, sensitivity: Sensitivity, trials: u64) -> Failures {
    let mut failed = 0;
    let mut windows_used = 0.0;
    for seed in 0..trials {
        let mut random = Rng::with_seed(seed);
        let is_canary = seed % 2 == 0;
        let offset = if is_canary { 0 } else { ROUNDS };
        let baseline = shape(&mut random, 1.0, 0).into_iter().map(Some).collect();
        let samples = shape(&mut random, factor, offset).into_iter().map(Some).collect();
        let ended = watch(&Series { samples, baseline, ..Series::default() }, sensitivity, is_canary);
        if ended.finding.verdict == Some(Verdict::Failed) {
            failed += 1;
            windows_used += ended.done as f64 / ROUNDS as f64;
        }
    }
    Failures { share: f64::from(failed) / trials as f64, window_used: windows_used / f64::from(failed.max(1)) }
}

#[derive(Debug)]
struct Rates {
    false_rollbacks: f64,
    doublings_caught: f64,
    window_used: f64,
}

fn rates(shape: Shape, sensitivity: Sensitivity, trials: u64) -> Rates {
    let unchanged = measure(shape, 1.0, sensitivity, trials);
    let doubled = measure(shape, 2.0, sensitivity, trials);
    Rates { false_rollbacks: unchanged.share, doublings_caught: doubled.share, window_used: doubled.window_used }
}

#[test]
fn medium_seldom_rolls_back_a_good_release_and_catches_a_doubling() {
    let requested_trials = std::env::var("TRIALS").ok().and_then(|text| text.parse().ok());
    let trials = requested_trials.unwrap_or(100);
    let mut medium_rates = Vec::new();
    println!("| Series | False rollbacks | Doubling caught | Window used | Low: false, caught | High: false, caught |");
    for (name, shape) in SHAPES.into_iter().chain(THIN) {
        let medium = rates(shape, Sensitivity::Medium, trials);
        let mut row = format!(
            "| {name} | {:.2}% | {:.1}% | {:.0}% |",
            100.0 * medium.false_rollbacks,
            100.0 * medium.doublings_caught,
            100.0 * medium.window_used
        );
        if requested_trials.is_some() {
            for sensitivity in [Sensitivity::Low, Sensitivity::High] {
                let other = rates(shape, sensitivity, trials);
                row += &format!(" {:.2}%, {:.1}% |", 100.0 * other.false_rollbacks, 100.0 * other.doublings_caught);
            }
        }
        println!("{row}");
        medium_rates.push(medium);
    }

    let is_full_run = trials >= FULL_RUN;
    if is_full_run {
        assert!(medium_rates.iter().all(|rates| rates.false_rollbacks <= 0.01));
    }
    // A hundred windows say little about one shape, so the quick run is judged on all of them together.
    let group_size = if is_full_run { 1 } else { SHAPES.len() };
    for group in medium_rates[..SHAPES.len()].chunks(group_size) {
        let false_rollbacks = group.iter().map(|rates| rates.false_rollbacks).sum::<f64>() / group.len() as f64;
        let doublings_caught = group.iter().map(|rates| rates.doublings_caught).sum::<f64>() / group.len() as f64;
        assert!(false_rollbacks <= 0.01 && doublings_caught >= 0.95, "{group:?}");
    }
}
