//! `validate` and `plan` with 5,000 services, beside 500. With `EARLIER=PATH`, also beside that build of belay.

use crate::measure::{Round, compare, time_command};
use crate::shop::Shop;
use crate::support::assert_has;

const ROUNDS: usize = 9;

pub fn run() {
    // `SIZE=small` only shows that the benchmarks work.
    let services = if std::env::var("SIZE").as_deref() == Ok("small") { 100 } else { 5000 };
    let small = Shop::of(services / 10);
    let large = Shop::of(services);
    // An uncommitted edit gives `plan` something to find.
    for shop in [&small, &large] {
        shop.set_tag(7, 1);
        assert_has(&shop.sandbox.belay(&["plan"]).ok(), "s7: tag 0 -> 1");
    }

    for command in ["validate", "plan"] {
        compare(&format!("{command}, {} and {services} services", services / 10), ROUNDS, |_| Round {
            baseline: time_command(small.sandbox.command("belay").arg(command)),
            subject: time_command(large.sandbox.command("belay").arg(command)),
        });
        if let Ok(earlier) = std::env::var("EARLIER") {
            compare(&format!("{command} of {services} services, {earlier} and this build"), ROUNDS, |_| Round {
                baseline: time_command(large.sandbox.command(&earlier).arg(command)),
                subject: time_command(large.sandbox.command("belay").arg(command)),
            });
        }
    }
}
