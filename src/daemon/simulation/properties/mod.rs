//! A seeded campaign of commits, operators' actions, failures and crashes, and what must hold through all of them.
//!
//! `campaign` picks each move, which a `developer`, an `operator` or one of the `mishaps` makes in the `world`. The
//! `world` tells the `oracle`, which has the checks.
//!
//! `SEEDS=1000..9000 cargo test --release --lib properties` runs a longer one.

mod campaign;
mod developer;
mod effects;
mod hints;
mod history;
mod mishaps;
mod operator;
mod oracle;
mod repository;
mod shapes;
mod situations;
mod world;

use std::ops::Range;
use std::sync::{Mutex, mpsc};
use std::thread;

use fastrand::Rng;

use self::campaign::{Campaign, Losses};
use self::oracle::{Checked, Fault};
use self::shapes::SHAPES;
use self::situations::Reached;
use self::world::World;
use crate::base::sync::lock;

const DEFAULT_SEEDS: Range<u64> = 0..17;
/// An old branch behind a chain of services, a retry past a rename, and a hint for a target with two stages.
const SEEDS_THAT_FOUND_FAULTS: [u64; 3] = [18, 28, 37];
/// From this seed on, the daemon keeps a record, and loses its state now and then.
const FIRST_SEED_WITH_LOSSES: u64 = 1_000_000;
const DEFAULT_SEEDS_WITH_LOSSES: Range<u64> = FIRST_SEED_WITH_LOSSES..FIRST_SEED_WITH_LOSSES + 3;
const MOVES_PER_SEED: usize = 70;

#[test]
fn bars_gates_order_and_status_hold_through_any_story() {
    let chosen = chosen_seeds();
    let seeds = match chosen.clone() {
        Some(range) => range.collect(),
        None => DEFAULT_SEEDS.chain(SEEDS_THAT_FOUND_FAULTS).chain(DEFAULT_SEEDS_WITH_LOSSES).collect(),
    };
    let mut reached = Reached::default();
    let mut faults = Vec::new();
    for result in try_seeds_on_every_core(seeds) {
        reached.add(result.reached);
        faults.extend(result.fault);
    }
    println!("{reached:?}");
    assert!(
        faults.is_empty(),
        "{}\nSTORY=whole prints what led to each, and STORY=short the least that does",
        faults.join("\n")
    );
    if chosen.is_none() {
        assert_eq!(reached.missing(), [], "the campaign is too tame to show anything of these");
    }
}

/// What came of one seed's story.
struct SeedResult {
    reached: Reached,
    /// What went wrong, if anything did, and how to repeat it.
    fault: Option<String>,
}

/// Returns the seeds that the variable `SEEDS` asks for.
fn chosen_seeds() -> Option<Range<u64>> {
    let seeds = std::env::var("SEEDS").ok()?;
    let (first, end) = seeds.split_once("..").expect("SEEDS is a range, such as 0..100");
    Some(first.parse().unwrap()..end.parse().unwrap())
}

fn try_seeds_on_every_core(seeds: Vec<u64>) -> Vec<SeedResult> {
    let seeds = Mutex::new(seeds.into_iter());
    let next_seed = || lock(&seeds).next();
    let (sender, results) = mpsc::channel();
    let work = || {
        while let Some(seed) = next_seed() {
            sender.send(try_seed(seed)).unwrap();
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    results.try_iter().collect()
}

fn try_seed(seed: u64) -> SeedResult {
    let mut random = Rng::with_seed(seed);
    let moves: Vec<u64> = (0..MOVES_PER_SEED).map(|_| random.u64(..)).collect();
    let repeat = format!("SEEDS={seed}..{}", seed + 1);
    let Ok((world, result)) = std::panic::catch_unwind(|| play(seed, &moves)) else {
        return SeedResult { reached: Reached::default(), fault: Some(format!("{repeat}: it panicked")) };
    };
    let Err(fault) = result else { return SeedResult { reached: world.oracle.reached, fault: None } };
    match std::env::var("STORY").as_deref() {
        Ok("short") => println!("{repeat}\n{}\n", shortest_story(seed, moves, &fault)),
        Ok(_) => println!("{repeat}\n{}\n", world.story_of(&fault)),
        Err(_) => {}
    }
    SeedResult { reached: world.oracle.reached, fault: Some(format!("{repeat}: {}: {}", fault.check, fault.message)) }
}

/// Plays a story, and returns the world as the story left it. `moves` has a seed for each move.
fn play(seed: u64, moves: &[u64]) -> (World, Checked) {
    let shape = &SHAPES[seed as usize % SHAPES.len()];
    let losses = if seed >= FIRST_SEED_WITH_LOSSES { Losses::OfState } else { Losses::None };
    let mut campaign = Campaign::new(shape, Rng::with_seed(seed), losses);
    let result = campaign.play(moves);
    (campaign.world, result)
}

/// Leaves out ever shorter stretches of moves, as long as the same check still fails.
fn shortest_story(seed: u64, mut moves: Vec<u64>, fault: &Fault) -> String {
    let mut stretch = moves.len() / 2;
    while stretch > 0 {
        let mut end = moves.len();
        while end > 0 {
            let start = end.saturating_sub(stretch);
            let fewer = [&moves[..start], &moves[end..]].concat();
            let (_, result) = play(seed, &fewer);
            if result.is_err_and(|other| other.check == fault.check) {
                moves = fewer;
            }
            end = start;
        }
        stretch /= 2;
    }
    let (world, result) = play(seed, &moves);
    world.story_of(&result.unwrap_err())
}
