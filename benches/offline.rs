//! `validate` and `plan` with 5,000 services, beside 500.

use crate::measure::{compare, time_command};
use crate::shop::Shop;
use crate::support::assert_has;

pub fn run() {
    let shops = [Shop::of(500), Shop::of(5000)];
    for shop in &shops {
        shop.set_tag(7, 1);
        assert_has(&shop.sandbox.belay(&["plan"]).ok(), "s7: tag 0 -> 1");
    }
    for command in ["validate", "plan"] {
        compare(&format!("{command}, 500 and 5,000 services"), 9, |_| {
            shops.each_ref().map(|shop| time_command(shop.sandbox.command("belay").arg(command)))
        });
    }
}
