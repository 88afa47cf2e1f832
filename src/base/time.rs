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
const UNITS: [(&str, u64); 6] = [("w", 7 * DAY), ("d", DAY), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// Reads `90s`, `1h 30m` or `1d`, up to ten years.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let invalid = || format!("`{text}` is not a duration such as 500ms, 90s, 30m, 1h 30m or 2d");
    let mut rest = text.trim();
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let mut millis = 0.0;
    loop {
        let digits = rest.find(|c: char| !c.is_ascii_digit() && c != '.').ok_or_else(invalid)?;
        let (number, tail) = rest.split_at(digits);
        let letters = tail.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(tail.len());
        let (unit, tail) = tail.split_at(letters);
        let (_, size) = UNITS.iter().find(|(name, _)| *name == unit).ok_or_else(invalid)?;
        millis += number.parse::<f64>().map_err(|_| invalid())? * *size as f64;
        rest = tail.trim_start();
        if millis > (3650 * DAY) as f64 {
            return Err(format!("`{text}` is longer than ten years"));
        }
        if rest.is_empty() {
            return Ok(Duration::from_millis(millis.round() as u64));
        }
    }
}

/// Writes a duration in its `precision` largest units, as [`parse_duration`] reads it.
pub fn format_duration(duration: Duration, precision: usize) -> String {
    let mut left = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
    let units = UNITS[1..].iter().map(|(name, size)| {
        let count = left / size;
        left %= size;
        (count, name)
    });
    let shown = units.skip_while(|(count, _)| *count == 0).take(precision);
    let parts: Vec<String> =
        shown.filter(|(count, _)| *count > 0).map(|(count, name)| format!("{count}{name}")).collect();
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
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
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
            parse_duration(text)
                .inspect(|found| assert_eq!(parse_duration(&format_duration(*found, 6)), Ok(*found)))
                .is_ok()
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
