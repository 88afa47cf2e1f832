//! The `cron` and `timezone` keys.

use super::fields::Fields;
use super::item::Item;
use crate::base::calendar::{Cron, Zone};
use crate::base::diagnostic::{Code, Diagnostic};

/// Reads the `timezone` key.
pub fn zone(fields: &mut Fields, fallback: Zone) -> Zone {
    fields.get("timezone").and_then(named_zone).unwrap_or(fallback)
}

fn named_zone(item: Item) -> Option<Zone> {
    let name = item.text()?;
    let hint = "use an IANA name, such as Europe/Berlin or UTC";
    Zone::named(name).or_else(|| item.invalid(format!("unknown time zone `{name}`"), hint))
}

pub fn cron(item: Item, zone: Zone) -> Option<Cron> {
    let text = item.text()?;
    let cron = match Cron::parse(text, zone) {
        Ok(cron) => cron,
        Err(why) => {
            let hint = "write minute, hour, day, month and weekday, as in \"0 9 * * MON-FRI\"";
            return item.invalid(format!("`{text}` is not a cron expression: {why}"), hint);
        }
    };
    if cron.has_two_day_rules() {
        let message = "this fires when the day of the month matches, and also when the weekday does";
        let warning = Diagnostic::warning(Code::InvalidValue, item.at(), message);
        item.report(warning.hint("put `*` in one of the two; `FRI#2` is the second Friday"));
    }
    Some(cron)
}
