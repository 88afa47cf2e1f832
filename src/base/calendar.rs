//! Cron expressions and local times, in IANA zones.

use croner::parser::{CronParser, FixedTimeRule, Seconds};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use serde::Serialize;

use crate::base::time::Time;

#[derive(Clone, Debug, Serialize)]
#[serde(into = "String")]
pub struct Zone(TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl Zone {
    /// The machine's own rules are preferred, as they are updated more often than belay.
    pub fn named(name: &str) -> Option<Self> {
        TimeZone::get(name)
            .or_else(|_| TimeZoneDatabase::bundled().get(name))
            .ok()
            .filter(|zone| zone.iana_name().is_some())
            .map(Self)
    }

    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// Reads `2030-12-20 18:00` or `2030-12-20` in this zone, or a time with an offset of its own.
    pub fn instant(&self, text: &str) -> Option<Time> {
        let local = || self.0.to_timestamp(text.parse().ok()?).ok();
        text.parse::<jiff::Timestamp>().ok().or_else(local).map(|instant| Time(instant.as_millisecond()))
    }

    /// Returns the same time by this zone's clock, so many strides later. A day that a month lacks is its last.
    pub fn advance(&self, time: Time, stride: Stride, times: i64) -> Option<Time> {
        let span = match stride {
            Stride::Days(days) => jiff::Span::new().try_days(days.checked_mul(times)?),
            Stride::Months(months) => jiff::Span::new().try_months(months.checked_mul(times)?),
        };
        Some(Time(self.local(time)?.checked_add(span.ok()?).ok()?.timestamp().as_millisecond()))
    }

    pub fn show(&self, time: Time) -> String {
        self.local(time)
            .map(|local| format!("{} {}", local.strftime("%a %Y-%m-%d %H:%M:%S"), self.name()).replace(":00 ", " "))
            .unwrap_or_default()
    }

    /// Cron has no use for anything finer than a second.
    fn local(&self, time: Time) -> Option<jiff::ZonedDateTime> {
        Some(jiff::Timestamp::from_second(time.0.div_euclid(1000)).ok()?.to_zoned_datetime(self.0.clone()))
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stride {
    Days(i64),
    Months(i64),
}

impl Stride {
    pub fn average(self) -> std::time::Duration {
        std::time::Duration::from_secs(match self {
            Self::Days(days) => days.unsigned_abs() * 86_400,
            Self::Months(months) => months.unsigned_abs() * 2_629_746,
        })
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name().to_owned()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Cron {
    #[serde(rename = "cron")]
    pub text: String,
    #[serde(rename = "timezone")]
    pub zone: Zone,
    #[serde(skip)]
    pattern: croner::Cron,
}

struct Field {
    name: &'static str,
    first: u32,
    last: u32,
    /// Names of three letters, in order from `first`.
    names: &'static str,
}

/// In Quartz's order. A POSIX weekday is one less.
const FIELDS: [Field; 7] = [
    Field { name: "second", first: 0, last: 59, names: "" },
    Field { name: "minute", first: 0, last: 59, names: "" },
    Field { name: "hour", first: 0, last: 23, names: "" },
    Field { name: "day of the month", first: 1, last: 31, names: "" },
    Field { name: "month", first: 1, last: 12, names: "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC" },
    Field { name: WEEKDAY, first: 1, last: 7, names: "SUN MON TUE WED THU FRI SAT" },
    Field { name: "year", first: 0, last: 0, names: "" },
];
const WEEKDAY: &str = "weekday";

impl Field {
    /// Rewrites what the parser lacks: ranges that wrap round, such as `FRI-MON`, and Quartz's `L` for Saturday.
    fn plain(&self, text: &str, is_quartz: bool) -> String {
        let shift = u32::from(self.name == WEEKDAY && !is_quartz);
        let (first, last) = (self.first - shift, self.last - shift);
        let number = |word: &str| {
            let named = self.names.split_whitespace().zip(first..).find(|(name, _)| name.eq_ignore_ascii_case(word));
            named.map(|(_, number)| number).or(word.parse().ok())
        };
        let part = |part: &str| match part.split_once('-').and_then(|(from, to)| number(from).zip(number(to))) {
            Some((from, to)) if to < from && from <= last => format!("{from}-{last},{first}-{to}"),
            _ if part == "L" && self.name == WEEKDAY && is_quartz => "SAT".to_owned(),
            _ => part.replace("@midnight", "@daily"),
        };
        text.split(',').map(part).collect::<Vec<_>>().join(",")
    }
}

impl Cron {
    /// Five fields are POSIX. Six or seven are Quartz: seconds come first, and Sunday is 1.
    pub fn parse(text: &str, zone: Zone) -> Result<Self, String> {
        let fields: Vec<&str> = text.split_whitespace().collect();
        let is_quartz = fields.len() > 5;
        if !(5..=7).contains(&fields.len()) && !text.starts_with('@') || text.len() > 512 || !text.is_ascii() {
            return Err("it needs five fields, or six or seven for Quartz".to_owned());
        }
        let parser = CronParser::builder().seconds(if is_quartz { Seconds::Required } else { Seconds::Optional });
        let parser =
            parser.alternative_weekdays(is_quartz).sloppy_ranges(true).fixed_time_rule(FixedTimeRule::NoWildcard);
        let text = fields.join(" ");
        let parse = |fields: &[String]| parser.build().parse(&fields.join(" "));
        let kinds = &FIELDS[usize::from(!is_quartz)..];
        let plain: Vec<String> = fields.iter().zip(kinds).map(|(field, kind)| kind.plain(field, is_quartz)).collect();
        let pattern = parse(&plain).map_err(|error| {
            let alone = |at| {
                Vec::from_iter(
                    plain.iter().enumerate().map(|(index, field)| if index == at { field } else { "*" }.to_owned()),
                )
            };
            let culprit = (0..plain.len()).find(|at| plain.len() > 1 && parse(&alone(*at)).is_err());
            culprit.map_or_else(|| error.to_string(), |at| format!("`{}` is no {}", fields[at], kinds[at].name))
        })?;
        let cron = Self { text, zone, pattern };
        cron.next_after(Time(0)).map(|_| cron).ok_or_else(|| "no date matches it".to_owned())
    }

    /// Tells whether both day fields are restricted, in which case either one is enough.
    pub fn has_two_day_rules(&self) -> bool {
        let fields: Vec<&str> = self.text.split(' ').collect();
        let day = if fields.len() > 5 { 3 } else { 2 };
        [day, day + 2].iter().all(|at| fields.get(*at).is_some_and(|field| !matches!(*field, "*" | "?")))
    }

    pub fn next_after(&self, time: Time) -> Option<Time> {
        let next = self.pattern.find_next_occurrence(&self.zone.local(time)?, false).ok()?;
        Some(Time(next.timestamp().as_millisecond())).filter(|next| *next > time)
    }

    pub fn upcoming(&self, after: Time) -> impl Iterator<Item = Time> {
        std::iter::successors(self.next_after(after), |time| self.next_after(*time))
    }

    /// Returns the last instant in `(after, until]`.
    ///
    /// It bisects with forward searches, so that it agrees with them around clock changes.
    pub fn last_between(&self, after: Time, until: Time) -> Option<Time> {
        let next = |time| self.next_after(time).filter(|next| *next <= until);
        let (mut found, mut none_after) = (next(after)?, until);
        while let Some(later) = next(found) {
            let middle = Time(later.0.midpoint(none_after.0));
            (found, none_after) = next(middle).map_or((later, middle), |beyond| (beyond, none_after));
        }
        Some(found)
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
        crate::base::fuzz::text(
            2000,
            &["0 9 * * MON-FRI", "*/15 0,12 1 1-6/2 *", "0 0 12 L * ?", "0 30 2 ? * 6#3 2031", "@daily"],
            |text| {
                let cron = Cron::parse(text, Zone::named("Europe/Berlin").unwrap());
                cron.inspect(|cron| assert!(cron.next_after(now).is_none_or(|next| next > now))).is_ok()
            },
        );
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
