//! Measures false rollbacks and catches on seeded synthetic series. docs/verification.md shows what this prints.

use fastrand::Rng;

use super::tests::watch;
use super::{Series, Verdict};
use crate::model::entities::Sensitivity;

const ROUNDS: usize = 60;

/// Makes a series whose level is multiplied by a factor. `offset` is how many rounds after the baseline's it starts.
type Shape = fn(&mut Rng, f64, usize) -> Vec<f64>;

fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

fn each(mut value: impl FnMut(usize) -> f64) -> Vec<f64> {
    (0..ROUNDS).map(&mut value).collect()
}

/// The share of `requests` that fail, each with the chance `rate`.
fn failures(random: &mut Rng, requests: u32, rate: f64) -> f64 {
    let gaps = std::iter::repeat_with(|| ((1.0 - random.f64()).ln() / (1.0 - rate).ln()).floor() + 1.0);
    let places = gaps.scan(0.0, |place, gap| Some(*place).inspect(|_| *place += gap).map(|_| *place));
    places.take_while(|place| *place <= f64::from(requests)).count() as f64 / f64::from(requests)
}

fn spike(random: &mut Rng) -> f64 {
    if random.f64() < 0.05 { 3.0 + 7.0 * random.f64() } else { 1.0 }
}

/// As `rate(...[1m])` gives when it is read every ten seconds.
fn smoothed(mut value: impl FnMut() -> f64) -> Vec<f64> {
    let raw = Vec::from_iter((0..ROUNDS + 5).map(|_| value()));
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

/// Returns the share of windows that fail, and the mean share of a window that a failure takes.
fn measure(shape: Shape, factor: f64, sensitivity: Sensitivity, trials: u64) -> (f64, f64) {
    let failed = Vec::from_iter((0..trials).filter_map(|seed| {
        let (mut random, is_canary) = (Rng::with_seed(seed), seed % 2 == 0);
        let baseline = shape(&mut random, 1.0, 0).into_iter().map(Some).collect();
        let samples = shape(&mut random, factor, if is_canary { 0 } else { ROUNDS }).into_iter().map(Some).collect();
        let ended = watch(&Series { samples, baseline, ..Series::default() }, sensitivity, is_canary);
        (ended.finding.verdict == Some(Verdict::Failed)).then_some(ended.done as f64 / ROUNDS as f64)
    }));
    (failed.len() as f64 / trials as f64, failed.iter().sum::<f64>() / failed.len().max(1) as f64)
}

#[test]
fn medium_seldom_rolls_back_a_good_release_and_catches_a_doubling() {
    let given = std::env::var("TRIALS").ok().and_then(|text| text.parse().ok());
    let (trials, mut rates) = (given.unwrap_or(100), Vec::new());
    println!("| Series | False rollbacks | Doubling caught | Window used | Low: false, caught | High: false, caught |");
    for (name, shape) in SHAPES.into_iter().chain(THIN) {
        let [(wrong, _), (caught, used)] = [1.0, 2.0].map(|factor| measure(shape, factor, Sensitivity::Medium, trials));
        let others = [Sensitivity::Low, Sensitivity::High].into_iter().filter(|_| given.is_some()).map(|sensitivity| {
            let [wrong, caught] = [1.0, 2.0].map(|factor| 100.0 * measure(shape, factor, sensitivity, trials).0);
            format!(" {wrong:.2}%, {caught:.1}% |")
        });
        let others = String::from_iter(others);
        println!("| {name} | {:.2}% | {:.1}% | {:.0}% |{others}", 100.0 * wrong, 100.0 * caught, 100.0 * used);
        rates.push((wrong, caught));
    }
    // A hundred windows say little about one shape, so the quick run is judged on all of them together.
    assert!(trials < 2000 || rates.iter().all(|(wrong, _)| *wrong <= 0.01));
    for group in rates[..SHAPES.len()].chunks(if trials >= 2000 { 1 } else { SHAPES.len() }) {
        let mean = |pick: fn(&(f64, f64)) -> f64| group.iter().map(pick).sum::<f64>() / group.len() as f64;
        assert!(mean(|rates| rates.0) <= 0.01 && mean(|rates| rates.1) >= 0.95, "{group:?}");
    }
}
