//! The daemon's machine is lost at random moments, state folder and all, while people and CI keep it busy.
//!
//! Each round starts a daemon on an empty state folder and the same record. The [`Operator`] acts until the machine
//! is lost, and tells the [`Oracle`] what it asked and what the answer was.

mod machine;
mod messages;
mod operator;
mod oracle;
mod shop;
mod target_facts;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use self::machine::Scripts;
use self::operator::Operator;
use self::oracle::Oracle;
use self::shop::Shop;
use crate::support::*;

/// A daemon whose moment does not come is lost after this many more actions.
const MOST_ACTIONS_TO_A_MOMENT: usize = 12;
/// Longer than a deployment waits for the record.
const LONG_OUTAGE: Duration = Duration::from_millis(10_500);
const LOSSES_BETWEEN_DRILLS: usize = 40;

/// What the daemon is doing when its machine is lost.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    Any,
    Rebuilding,
    Deploying,
    RollingBack,
    Pushing,
    /// The record has refused the pushes of the last few actions.
    Outage,
    /// It has refused them for so long that deployments have gone ahead without it.
    LongOutage,
}

const MOMENTS: [Moment; 7] = [
    Moment::Any,
    Moment::Rebuilding,
    Moment::Deploying,
    Moment::Deploying,
    Moment::RollingBack,
    Moment::Pushing,
    Moment::Outage,
];

/// How one daemon ends.
struct Round {
    moment: Moment,
    /// How many actions come before the wait for the moment begins.
    actions: usize,
    /// How long after its moment the machine is lost.
    delay: Duration,
    scripts: Scripts,
}

impl Round {
    fn new(moment: Moment, random: &mut fastrand::Rng) -> Self {
        let longest_delay = match moment {
            Moment::Rebuilding | Moment::Pushing => 40,
            Moment::Deploying | Moment::RollingBack => 150,
            Moment::Any | Moment::Outage | Moment::LongOutage => 400,
        };
        Self {
            moment,
            actions: random.usize(1..8),
            delay: Duration::from_millis(random.u64(..longest_delay)),
            scripts: if random.u8(..4) == 0 { Scripts::RunToTheirEnd } else { Scripts::AreKilled },
        }
    }

    /// Waits until the machine is to be lost. `actions` counts what the operator has done.
    fn wait_for_moment(&self, shop: &Shop, actions: &AtomicUsize) {
        let has_acted = |count: usize| actions.load(Ordering::Relaxed) >= count;
        if self.moment == Moment::Rebuilding {
            watch(|| shop.sandbox.path("state/url").exists() || has_acted(1));
            std::thread::sleep(self.delay * 3);
            return;
        }
        watch(|| has_acted(self.actions));

        let is_overdue = || has_acted(self.actions + MOST_ACTIONS_TO_A_MOMENT);
        let wait_for_script = |kind: &str| {
            let before = shop.sandbox.read("journal").len();
            watch(|| shop.sandbox.read("journal")[before..].contains(kind) || is_overdue());
        };
        match self.moment {
            Moment::Any | Moment::Rebuilding => {}
            Moment::Deploying => wait_for_script("deploy"),
            Moment::RollingBack => wait_for_script("restore"),
            Moment::Pushing => watch(|| shop.is_receiving_push() || is_overdue()),
            Moment::Outage => {
                shop.refuse_pushes();
                watch(|| has_acted(self.actions + 5));
            }
            Moment::LongOutage => {
                shop.refuse_pushes();
                std::thread::sleep(LONG_OUTAGE + 10 * self.delay);
            }
        }
        std::thread::sleep(self.delay);
    }
}

/// Unlike the tests' usual waits it never slows down, as the moment would then have passed.
fn watch(mut condition: impl FnMut() -> bool) {
    while !condition() {
        std::thread::sleep(Duration::from_millis(4));
    }
}

/// Lets the operator act on a new daemon until its machine is lost.
fn play(round: &Round, shop: &Shop, operator: &mut Operator) {
    let machine = operator.start_daemon();
    let actions = AtomicUsize::new(0);
    std::thread::scope(|threads| {
        let loss = threads.spawn(|| {
            round.wait_for_moment(shop, &actions);
            let was_pushing = shop.is_receiving_push();
            machine.lose(round.scripts);
            was_pushing
        });
        let _at_end = EndOfActions(&actions);
        if operator.wait_until_ready_unless(|| loss.is_finished()) {
            while !loss.is_finished() {
                operator.act(round.moment);
                actions.fetch_add(1, Ordering::Relaxed);
            }
        } else {
            operator.oracle.count("losses before the daemon was ready");
        }
        if loss.join().unwrap() {
            operator.oracle.count("losses during a push");
        }
    });
    operator.oracle.note_loss();
    shop.accept_pushes();
}

/// Ends every wait for the operator's actions, so that a check that fails does not hang the test.
struct EndOfActions<'a>(&'a AtomicUsize);

impl Drop for EndOfActions<'_> {
    fn drop(&mut self) {
        self.0.store(usize::MAX, Ordering::Relaxed);
    }
}

/// Takes a good version to every target, and loses the machine once the record has that.
fn deliver_and_lose(operator: &mut Operator, versions: usize) {
    let machine = operator.start_daemon();
    operator.wait_until_ready_unless(|| false);
    for _ in 0..versions {
        operator.deliver_everywhere();
    }
    machine.lose(Scripts::AreKilled);
    operator.oracle.note_loss();
}

/// Shows that deploying still works, and that a rebuilt daemon rolls every target back by exactly one version.
fn drill(operator: &mut Operator) {
    deliver_and_lose(operator, 2);
    let machine = operator.start_daemon();
    operator.wait_until_ready_unless(|| false);
    operator.roll_back_everywhere();
    machine.lose(Scripts::AreKilled);
    operator.oracle.note_loss();
}

#[test]
fn lost_states_downgrade_nothing_forget_no_stop_and_still_roll_back() {
    let losses = super::length(MOMENTS.len(), 200);
    let mut random = super::random();
    let shop = Shop::new();
    let mut operator = Operator::new(&shop, Oracle::new(&shop), random.fork());
    deliver_and_lose(&mut operator, 1);

    let mut moments = MOMENTS;
    for loss in 0..losses {
        if loss % moments.len() == 0 {
            random.shuffle(&mut moments);
        }
        let moment = if loss % 25 == 12 { Moment::LongOutage } else { moments[loss % moments.len()] };
        play(&Round::new(moment, &mut random), &shop, &mut operator);
        if (loss + 1) % LOSSES_BETWEEN_DRILLS == 0 || loss + 1 == losses {
            drill(&mut operator);
        }
    }

    let counts = operator.oracle.counts();
    println!("{losses} losses at random moments: {counts:#?}");
    assert_has(&shop.sandbox.read("daemon.log"), "rebuilt the state of 4 targets from the record");
}
