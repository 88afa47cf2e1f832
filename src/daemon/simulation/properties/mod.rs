//! A seeded campaign of commits, operators' actions, failures and crashes, and what must hold through all of them.
//!
//! `SEEDS=1000..9000 cargo test --release --lib properties` runs a longer one.

mod campaign;
mod developer;
mod effects;
mod hints;
mod history;
mod incidents;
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

use self::oracle::{Checked, Fault};
use self::shapes::SHAPES;
use self::situations::Reached;
use self::world::Campaign;
use crate::base::sync::lock;

const DEFAULT_SEEDS: Range<u64> = 0..17;
/// An old branch behind a chain of services, a retry past a rename, and a hint for a target with two stages.
const SEEDS_THAT_FOUND_FAULTS: [u64; 3] = [18, 28, 37];
const MOVES_PER_SEED: usize = 70;

#[test]
fn bars_gates_order_and_status_hold_through_any_story() {
    let chosen = std::env::var("SEEDS").ok().map(|seeds| {
        let (first, end) = seeds.split_once("..").expect("SEEDS is a range, such as 0..100");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let once_failed = if chosen.is_none() { &SEEDS_THAT_FOUND_FAULTS[..] } else { &[] };
    let seeds = Mutex::new(chosen.clone().unwrap_or(DEFAULT_SEEDS).chain(once_failed.iter().copied()));
    let next_seed = || lock(&seeds).next();
    let (sender, results) = mpsc::channel();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    sender.send(try_seed(seed)).unwrap();
                }
            });
        }
    });
    let mut reached = Reached::default();
    let mut faults = Vec::new();
    for (situations, fault) in results.try_iter() {
        reached.add(situations);
        faults.extend(fault);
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

/// Returns what a seed's story came across, and what went wrong in it, if anything did.
fn try_seed(seed: u64) -> (Reached, Option<String>) {
    let mut random = Rng::with_seed(seed);
    let moves = Vec::from_iter((0..MOVES_PER_SEED).map(|_| random.u64(..)));
    let repeat = format!("SEEDS={seed}..{}", seed + 1);
    let Ok((campaign, result)) = std::panic::catch_unwind(|| play(seed, &moves)) else {
        return (Reached::default(), Some(format!("{repeat}: it panicked")));
    };
    let Err(fault) = result else { return (campaign.reached, None) };
    match std::env::var("STORY").as_deref() {
        Ok("short") => println!("{repeat}\n{}\n", shortest_story(seed, moves, &fault)),
        Ok(_) => println!("{repeat}\n{}\n", campaign.tell(&fault)),
        Err(_) => {}
    }
    (campaign.reached, Some(format!("{repeat}: {}: {}", fault.check, fault.message)))
}

/// Each move has a seed of its own, so that leaving one out changes the others as little as possible.
fn play(seed: u64, moves: &[u64]) -> (Campaign, Checked) {
    let mut campaign = Campaign::new(&SHAPES[seed as usize % SHAPES.len()], Rng::with_seed(seed));
    let mut play = || {
        campaign.begin()?;
        for seed in moves {
            campaign.random.seed(*seed);
            campaign.make_move()?;
        }
        campaign.end()
    };
    let result = play();
    (campaign, result)
}

/// Leaves out ever shorter stretches of moves, as long as the same check still fails.
fn shortest_story(seed: u64, mut moves: Vec<u64>, fault: &Fault) -> String {
    let mut stretch = moves.len() / 2;
    while stretch > 0 {
        let mut end = moves.len();
        while end > 0 {
            let start = end.saturating_sub(stretch);
            let fewer = [&moves[..start], &moves[end..]].concat();
            if play(seed, &fewer).1.is_err_and(|other| other.check == fault.check) {
                moves = fewer;
            }
            end = start;
        }
        stretch /= 2;
    }
    let (campaign, result) = play(seed, &moves);
    campaign.tell(&result.unwrap_err())
}
