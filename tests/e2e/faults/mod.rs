//! A seeded campaign of faults. `CAMPAIGN=long` runs it at full length, and `SEED=N` differently.
//! A seed fixes the events and the pauses. How they meet the daemon's own timing varies.

mod disks;
mod kills;
mod limits;
mod soak;
mod surroundings;

pub fn length<T>(short: T, long: T) -> T {
    if std::env::var("CAMPAIGN").is_ok_and(|length| length == "long") { long } else { short }
}

fn random() -> fastrand::Rng {
    fastrand::Rng::with_seed(std::env::var("SEED").map_or(1, |seed| seed.parse().expect("SEED is a number")))
}
