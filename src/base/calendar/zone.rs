//! IANA time zones: reading, showing and advancing local times.

use std::time::Duration;

use jiff::tz::{TimeZone, TimeZoneDatabase};
use serde::Serialize;

use crate::base::time::Time;

const SECONDS_IN_A_DAY: u64 = 86_400;
const SECONDS_IN_AN_AVERAGE_MONTH: u64 = 2_629_746;

/// A time zone with an IANA name, such as `Europe/Berlin`. The default is UTC.
#[derive(Clone, Debug, Serialize)]
#[serde(into = "String")]
pub struct Zone(TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl Zone {
    /// Looks up a zone. The machine's own rules are preferred, as they are updated more often than belay.
    pub fn named(name: &str) -> Option<Self> {
        let zone = TimeZone::get(name).or_else(|_| TimeZoneDatabase::bundled().get(name)).ok()?;
        zone.iana_name().is_some().then_some(Self(zone))
    }

    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// Reads `2030-12-20 18:00` or `2030-12-20` in this zone, or a time with an offset of its own.
    pub fn instant(&self, text: &str) -> Option<Time> {
        let timestamp = match text.parse::<jiff::Timestamp>() {
            Ok(with_offset) => with_offset,
            Err(_) => self.0.to_timestamp(text.parse().ok()?).ok()?,
        };
        Some(Time(timestamp.as_millisecond()))
    }

    /// Returns the same time by this zone's clock, `times` strides later.
    ///
    /// A day that the month lacks becomes its last: a month after 31 January is the last day of February.
    pub fn advance(&self, time: Time, stride: Stride, times: i64) -> Option<Time> {
        let span = match stride {
            Stride::Days(days) => jiff::Span::new().try_days(days.checked_mul(times)?).ok()?,
            Stride::Months(months) => jiff::Span::new().try_months(months.checked_mul(times)?).ok()?,
        };
        let later = self.local(time)?.checked_add(span).ok()?;
        Some(Time(later.timestamp().as_millisecond()))
    }

    /// Writes a time such as `Mon 2030-12-23 18:00 Europe/Berlin`. Seconds are shown unless they are zero.
    pub fn show(&self, time: Time) -> String {
        let local = self.show_local(time);
        if local.is_empty() { local } else { format!("{local} {}", self.name()) }
    }

    /// As [`Self::show`], but without the zone's name.
    pub fn show_local(&self, time: Time) -> String {
        let Some(local) = self.local(time) else { return String::new() };
        let pattern = if local.time().second() == 0 { "%a %Y-%m-%d %H:%M" } else { "%a %Y-%m-%d %H:%M:%S" };
        local.strftime(pattern).to_string()
    }

    /// Converts to local time, rounded down to a second. Cron has no use for anything finer.
    pub(super) fn local(&self, time: Time) -> Option<jiff::ZonedDateTime> {
        let timestamp = jiff::Timestamp::from_second(time.0.div_euclid(1000)).ok()?;
        Some(timestamp.to_zoned_datetime(self.0.clone()))
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name().to_owned()
    }
}

/// The interval of a recurrence, in calendar units, whose real length varies.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stride {
    Days(i64),
    Months(i64),
}

impl Stride {
    pub fn average(self) -> Duration {
        let seconds = match self {
            Self::Days(days) => days.unsigned_abs() * SECONDS_IN_A_DAY,
            Self::Months(months) => months.unsigned_abs() * SECONDS_IN_AN_AVERAGE_MONTH,
        };
        Duration::from_secs(seconds)
    }
}
