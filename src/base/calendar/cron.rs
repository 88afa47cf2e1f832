//! Cron expressions, in the POSIX and Quartz dialects.

use croner::parser::{CronParser, FixedTimeRule, Seconds};
use serde::Serialize;

use super::Zone;
use crate::base::time::Time;

const LONGEST_EXPRESSION: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum CronError {
    #[error("it needs five fields, or six or seven for Quartz")]
    WrongShape,
    #[error("`{field}` is no {kind}")]
    InvalidField { field: String, kind: &'static str },
    /// No one field is to blame.
    #[error(transparent)]
    Parse(croner::errors::CronError),
    #[error("no date matches it")]
    NeverMatches,
}

/// A schedule that matches at least one date.
#[derive(Clone, Debug, Serialize)]
pub struct Cron {
    #[serde(rename = "cron")]
    pub text: String,
    #[serde(rename = "timezone")]
    pub zone: Zone,
    #[serde(skip)]
    pattern: croner::Cron,
}

impl Cron {
    /// Reads five fields as POSIX, six or seven as Quartz, or a nickname such as `@daily`.
    pub fn parse(text: &str, zone: Zone) -> Result<Self, CronError> {
        let fields: Vec<&str> = text.split_whitespace().collect();
        let has_valid_shape = (5..=7).contains(&fields.len()) || text.starts_with('@');
        if !has_valid_shape || text.len() > LONGEST_EXPRESSION || !text.is_ascii() {
            return Err(CronError::WrongShape);
        }
        let cron = Self { text: fields.join(" "), zone, pattern: parse_pattern(&fields)? };
        if cron.next_after(Time(0)).is_none() {
            return Err(CronError::NeverMatches);
        }
        Ok(cron)
    }

    /// Tells whether both the day of the month and the weekday are restricted. Then a date needs to match only one.
    pub fn has_two_day_rules(&self) -> bool {
        let fields: Vec<&str> = self.text.split(' ').collect();
        let is_restricted = |index: usize| fields.get(index).is_some_and(|field| !matches!(*field, "*" | "?"));
        match Dialect::of(&fields) {
            Dialect::Posix => is_restricted(2) && is_restricted(4),
            Dialect::Quartz => is_restricted(3) && is_restricted(5),
        }
    }

    pub fn next_after(&self, time: Time) -> Option<Time> {
        let occurrence = self.pattern.find_next_occurrence(&self.zone.local(time)?, false).ok()?;
        let next = Time(occurrence.timestamp().as_millisecond());
        (next > time).then_some(next)
    }

    pub fn upcoming(&self, after: Time) -> impl Iterator<Item = Time> {
        std::iter::successors(self.next_after(after), |time| self.next_after(*time))
    }

    /// Returns the last occurrence in `(after, until]`.
    ///
    /// This bisects with forward searches, so that it agrees with [`Cron::next_after`] around clock changes.
    pub fn last_between(&self, after: Time, until: Time) -> Option<Time> {
        let next_in_range = |time| self.next_after(time).filter(|next| *next <= until);
        let mut latest = next_in_range(after)?;
        let mut upper_bound = until;
        while let Some(later) = next_in_range(latest) {
            let middle = Time(later.0.midpoint(upper_bound.0));
            if let Some(beyond_middle) = next_in_range(middle) {
                latest = beyond_middle;
            } else {
                latest = later;
                upper_bound = middle;
            }
        }
        Some(latest)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    /// Minutes come first, and Sunday is 0.
    Posix,
    /// Seconds come first, and Sunday is 1.
    Quartz,
}

impl Dialect {
    fn of(fields: &[&str]) -> Self {
        if fields.len() > 5 { Self::Quartz } else { Self::Posix }
    }

    fn field_kinds(self) -> &'static [FieldKind] {
        match self {
            Self::Posix => &FIELD_KINDS[1..],
            Self::Quartz => &FIELD_KINDS,
        }
    }

    fn parser(self) -> CronParser {
        let seconds = match self {
            Self::Posix => Seconds::Optional,
            Self::Quartz => Seconds::Required,
        };
        CronParser::builder()
            .seconds(seconds)
            .alternative_weekdays(self == Self::Quartz)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build()
    }
}

fn parse_pattern(fields: &[&str]) -> Result<croner::Cron, CronError> {
    let dialect = Dialect::of(fields);
    let kinds = dialect.field_kinds();
    let parser = dialect.parser();
    let normalized: Vec<String> =
        fields.iter().zip(kinds).map(|(field, kind)| kind.normalize(field, dialect)).collect();
    parser.parse(&normalized.join(" ")).map_err(|error| match find_invalid_field(&parser, &normalized) {
        Some(index) => CronError::InvalidField { field: fields[index].to_owned(), kind: kinds[index].name },
        None => CronError::Parse(error),
    })
}

/// Finds the field to blame for an error, by parsing each with `*` for all the others.
fn find_invalid_field(parser: &CronParser, fields: &[String]) -> Option<usize> {
    if fields.len() <= 1 {
        return None;
    }
    (0..fields.len()).find(|&index| {
        let mut isolated = vec!["*"; fields.len()];
        isolated[index] = &fields[index];
        parser.parse(&isolated.join(" ")).is_err()
    })
}

struct FieldKind {
    name: &'static str,
    first: u32,
    last: u32,
    /// Names of three letters, in order from `first`.
    value_names: &'static str,
}

const WEEKDAY: &str = "weekday";

/// In Quartz's order and numbering. A POSIX weekday is one less.
const FIELD_KINDS: [FieldKind; 7] = [
    FieldKind { name: "second", first: 0, last: 59, value_names: "" },
    FieldKind { name: "minute", first: 0, last: 59, value_names: "" },
    FieldKind { name: "hour", first: 0, last: 23, value_names: "" },
    FieldKind { name: "day of the month", first: 1, last: 31, value_names: "" },
    FieldKind { name: "month", first: 1, last: 12, value_names: "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC" },
    FieldKind { name: WEEKDAY, first: 1, last: 7, value_names: "SUN MON TUE WED THU FRI SAT" },
    FieldKind { name: "year", first: 0, last: 0, value_names: "" },
];

impl FieldKind {
    /// Rewrites what the parser lacks: ranges that wrap round, such as `FRI-MON`, and Quartz's `L` for Saturday.
    fn normalize(&self, field: &str, dialect: Dialect) -> String {
        let items: Vec<String> = field.split(',').map(|item| self.normalize_item(item, dialect)).collect();
        items.join(",")
    }

    fn normalize_item(&self, item: &str, dialect: Dialect) -> String {
        let is_weekday = self.name == WEEKDAY;
        let shift = u32::from(is_weekday && dialect == Dialect::Posix);
        let first = self.first - shift;
        let last = self.last - shift;
        if let Some((from, to)) = item.split_once('-')
            && let Some(from) = self.number(from, first)
            && let Some(to) = self.number(to, first)
            && to < from
            && from <= last
        {
            return format!("{from}-{last},{first}-{to}");
        }
        if item == "L" && is_weekday && dialect == Dialect::Quartz {
            return "SAT".to_owned();
        }
        item.replace("@midnight", "@daily")
    }

    /// Reads a number or a name. The first name stands for `first`.
    fn number(&self, word: &str, first: u32) -> Option<u32> {
        for (name, number) in self.value_names.split_whitespace().zip(first..) {
            if name.eq_ignore_ascii_case(word) {
                return Some(number);
            }
        }
        word.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(cron: &str, zone: &str, after: &str, count: usize) -> Vec<String> {
        let zone = Zone::named(zone).unwrap();
        let cron = Cron::parse(cron, zone.clone()).unwrap();
        let times: Vec<Time> = cron.upcoming(zone.instant(after).unwrap()).take(count).collect();
        for pair in times.windows(2) {
            assert_eq!(cron.last_between(Time(0), Time(pair[1].0 - 1)), Some(pair[0]));
        }
        times
            .iter()
            .map(|time| zone.show(*time).replace(zone.name(), "").replace("2026-", "").trim().to_owned())
            .collect()
    }

    #[test]
    fn weekdays_are_numbered_by_each_dialect() {
        let from_saturday = |cron| next(cron, "UTC", "2026-03-07 12:00", 2);
        assert_eq!(from_saturday("0 9 * * 1-5"), ["Mon 03-09 09:00", "Tue 03-10 09:00"]);
        for sunday in ["0 0 * * 0", "0 0 * * 7", "0 0 * * sun", "@weekly", "0 0 0 ? * 1", "0 0 0 ? * SUN *"] {
            assert_eq!(from_saturday(sunday), ["Sun 03-08 00:00", "Sun 03-15 00:00"], "{sunday}");
        }
        assert_eq!(from_saturday("0 0 9 ? * MON-FRI"), from_saturday("0 0 9 ? * 2-6"));
        assert_eq!(from_saturday("0 0/30 13 ? * 6#2"), ["Fri 03-13 13:00", "Fri 03-13 13:30"]);
        assert_eq!(from_saturday("@daily"), ["Sun 03-08 00:00", "Mon 03-09 00:00"]);
        for weekend in ["0 0 * * FRI-MON", "0 0 * * 5-1", "0 0 0 ? * 6-2"] {
            assert_eq!(
                next(weekend, "UTC", "2026-03-08 12:00", 2),
                ["Mon 03-09 00:00", "Fri 03-13 00:00"],
                "{weekend}"
            );
        }
        assert_eq!(from_saturday("0 23-0 * * *"), ["Sat 03-07 23:00", "Sun 03-08 00:00"]);
        assert_eq!(from_saturday("0 0 9 ? * L"), ["Sat 03-14 09:00", "Sat 03-21 09:00"]);
        assert_eq!(from_saturday("0 0 10 * 5"), ["Tue 03-10 00:00", "Fri 03-13 00:00"]);
    }

    #[test]
    fn daylight_saving_neither_skips_nor_repeats_a_fixed_time() {
        let york = |cron, after, count| next(cron, "America/New_York", after, count);
        assert_eq!(york("30 2 * * *", "2026-03-07 12:00", 2), ["Sun 03-08 03:00", "Mon 03-09 02:30"]);
        assert_eq!(york("30 1 * * *", "2026-10-31 12:00", 2), ["Sun 11-01 01:30", "Mon 11-02 01:30"]);
        assert_eq!(york("30 1,13 * * *", "2026-10-31 14:00", 2), ["Sun 11-01 01:30", "Sun 11-01 13:30"]);
        assert_eq!(york("*/15 * * * *", "2026-03-08 01:40", 2), ["Sun 03-08 01:45", "Sun 03-08 03:00"]);
        assert_eq!(
            york("*/30 * * * *", "2026-11-01 01:10", 4),
            ["Sun 11-01 01:30", "Sun 11-01 01:00", "Sun 11-01 01:30", "Sun 11-01 02:00"]
        );
    }

    #[test]
    fn a_fuzzed_schedule_is_refused_or_moves_forward() {
        let now = Time(1_900_000_000_000);
        let samples = ["0 9 * * MON-FRI", "*/15 0,12 1 1-6/2 *", "0 0 12 L * ?", "0 30 2 ? * 6#3 2031", "@daily"];
        crate::base::fuzz::text(2000, &samples, |text| {
            let Ok(cron) = Cron::parse(text, Zone::named("Europe/Berlin").unwrap()) else { return false };
            assert!(cron.next_after(now).is_none_or(|next| next > now));
            true
        });
    }

    #[test]
    fn bad_expressions_and_zones_are_refused() {
        for cron in [
            "",
            "* * *",
            "61 * * * *",
            "0 0 30 2 *",
            "@often",
            "*/0 * * * *",
            "0 0 0 ? * 0",
            "é * * * *",
            "5-1 * * * * * * *",
        ] {
            assert!(Cron::parse(cron, Zone::default()).is_err(), "{cron}");
        }
        assert!(["Europe/Berlim", "", "../etc/passwd"].iter().all(|name| Zone::named(name).is_none()));
    }
}
