//! A seeded campaign of faults. `CAMPAIGN=long` runs it at full length, and `SEED=N` picks other events.
//! A seed fixes the events and the pauses, but not how they line up with the daemon's own timing.

mod disks;
mod kills;
mod limits;
mod soak;
mod state_loss;
mod surroundings;

/// Picks the value for the usual campaign, or the one for `CAMPAIGN=long`.
pub fn length<T>(short: T, long: T) -> T {
    if is_long() { long } else { short }
}

fn is_long() -> bool {
    std::env::var("CAMPAIGN").is_ok_and(|length| length == "long")
}

fn random() -> fastrand::Rng {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().expect("SEED is a number"));
    fastrand::Rng::with_seed(seed)
}
