//! The `cron` and `timezone` keys.

use super::fields::Fields;
use super::item::Item;
use crate::base::calendar::{Cron, Zone};
use crate::base::diagnostic::{Code, Diagnostic};

pub fn zone(fields: &mut Fields, fallback: Zone) -> Zone {
    let named = fields.get("timezone").and_then(|item| {
        let name = item.text()?;
        Zone::named(name).or_else(|| {
            item.invalid(format!("unknown time zone `{name}`"), "use an IANA name, such as Europe/Berlin or UTC")
        })
    });
    named.unwrap_or(fallback)
}

pub fn cron(item: Item, zone: Zone) -> Option<Cron> {
    let text = item.text()?;
    let hint = "write minute, hour, day, month and weekday, as in \"0 9 * * MON-FRI\"";
    let cron = Cron::parse(text, zone)
        .map_or_else(|why| item.invalid(format!("`{text}` is not a cron expression: {why}"), hint), Some)?;
    if cron.has_two_day_rules() {
        let warning = Diagnostic::warning(
            Code::InvalidValue,
            item.at(),
            "this fires when the day of the month matches, and also when the weekday does",
        );
        item.report(warning.hint("put `*` in one of the two; `FRI#2` is the second Friday"));
    }
    Some(cron)
}
