//! `validate` and `plan` with 5,000 services, beside 500.

use crate::measure::{Round, compare, time_command};
use crate::shop::Shop;
use crate::support::assert_has;

const ROUNDS: usize = 9;

pub fn run() {
    let small = Shop::of(500);
    let large = Shop::of(5000);
    // An uncommitted edit gives `plan` something to find.
    for shop in [&small, &large] {
        shop.set_tag(7, 1);
        assert_has(&shop.sandbox.belay(&["plan"]).ok(), "s7: tag 0 -> 1");
    }

    for command in ["validate", "plan"] {
        compare(&format!("{command}, 500 and 5,000 services"), ROUNDS, |_| Round {
            baseline: time_command(small.sandbox.command("belay").arg(command)),
            subject: time_command(large.sandbox.command("belay").arg(command)),
        });
    }
}
