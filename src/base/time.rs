//! Instants and durations as plain values. The pure modules are told the time; they never ask.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch; RFC 3339 in JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Self {
        Self(0).plus(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(i64::MAX)))
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_millis().try_into().unwrap_or(i64::MAX)))
    }

    /// Returns zero when `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", jiff::Timestamp::from_millisecond(self.0).unwrap_or(jiff::Timestamp::MAX))
    }
}

impl From<Time> for String {
    fn from(time: Time) -> Self {
        time.to_string()
    }
}

impl TryFrom<String> for Time {
    type Error = jiff::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self(text.parse::<jiff::Timestamp>()?.as_millisecond()))
    }
}

const DAY: u64 = 86_400_000;
const TEN_YEARS: u64 = 3650 * DAY;
/// Each unit with its length in milliseconds, largest first.
const UNITS: [(&str, u64); 6] = [("w", 7 * DAY), ("d", DAY), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("`{text}` is not a duration such as 500ms, 90s, 30m, 1h 30m or 2d")]
    Malformed { text: String },
    #[error("`{text}` is longer than ten years")]
    TooLong { text: String },
}

/// Reads `90s`, `1h 30m` or `1d`, up to ten years.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let mut rest = text.trim();
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let mut total_millis = 0.0;
    loop {
        let Some((millis, after)) = split_term(rest) else {
            return Err(DurationError::Malformed { text: text.to_owned() });
        };
        total_millis += millis;
        if total_millis > TEN_YEARS as f64 {
            return Err(DurationError::TooLong { text: text.to_owned() });
        }
        rest = after.trim_start();
        if rest.is_empty() {
            return Ok(Duration::from_millis(total_millis.round() as u64));
        }
    }
}

/// Reads a number and its unit, such as `1.5h`, at the start of `text`. Returns the milliseconds and the rest.
fn split_term(text: &str) -> Option<(f64, &str)> {
    let number_length = text.find(|c: char| !c.is_ascii_digit() && c != '.')?;
    let (number, rest) = text.split_at(number_length);
    let unit_length = rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len());
    let (unit, rest) = rest.split_at(unit_length);
    let (_, unit_millis) = UNITS.iter().find(|(name, _)| *name == unit)?;
    let number: f64 = number.parse().ok()?;
    Some((number * *unit_millis as f64, rest))
}

/// Writes a duration as [`parse_duration`] reads it, in `precision` units from the largest that it has.
///
/// With a precision of 2, `1h 30m 5s` is written as `1h 30m`, and `1h 5s` as `1h`. Weeks are written as days.
pub fn format_duration(duration: Duration, precision: usize) -> String {
    let total_millis = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
    let units = UNITS[1..].iter().skip_while(|(_, unit_millis)| *unit_millis > total_millis);
    let mut remaining = total_millis;
    let mut parts = Vec::new();
    for (name, unit_millis) in units.take(precision) {
        let count = remaining / unit_millis;
        remaining %= unit_millis;
        if count > 0 {
            parts.push(format!("{count}{name}"));
        }
    }
    if parts.is_empty() { "0s".to_owned() } else { parts.join(" ") }
}

/// A duration that is stored, compared and shown in its canonical spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct Period(pub Duration);

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_duration(self.0, UNITS.len()))
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}

impl TryFrom<String> for Period {
    type Error = DurationError;

    fn try_from(text: String) -> Result<Self, DurationError> {
        parse_duration(&text).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_duration_agree() {
        for text in ["90m", "1h 30m", "1h30m", "1.5h", " 5400s "] {
            assert_eq!(Period::try_from(text.to_owned()).unwrap().to_string(), "1h 30m");
        }
    }

    #[test]
    fn a_fuzzed_duration_is_refused_or_is_written_as_it_is_read() {
        crate::base::fuzz::text(20_000, &["90s", "1h 30m", "1.5d", "500ms", "2w3d", "0"], |text| {
            let Ok(duration) = parse_duration(text) else { return false };
            assert_eq!(parse_duration(&format_duration(duration, 6)), Ok(duration));
            true
        });
    }

    #[test]
    fn bad_durations_are_refused() {
        for text in ["", "10", "m", "-1s", "1 hour", "1..2s", "99999999999999999999999d", "1é"] {
            assert!(parse_duration(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn time_survives_json() {
        let json = serde_json::to_string(&Time(1_798_000_000_120)).unwrap();
        assert_eq!(json, r#""2026-12-23T04:26:40.120Z""#);
        assert_eq!(serde_json::from_str::<Time>(&json).unwrap(), Time(1_798_000_000_120));
    }
}
