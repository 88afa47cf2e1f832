//! A seeded campaign of faults. `CAMPAIGN=long` runs it at full length, and `SEED=N` differently.

mod disks;
mod kills;
mod limits;
mod soak;
mod surroundings;

fn length<T>(short: T, long: T) -> T {
    if std::env::var("CAMPAIGN").is_ok_and(|length| length == "long") { long } else { short }
}

fn random() -> fastrand::Rng {
    fastrand::Rng::with_seed(std::env::var("SEED").map_or(1, |seed| seed.parse().expect("SEED is a number")))
}
