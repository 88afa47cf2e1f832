//! The times of a freeze.

use serde::Serialize;

use super::item::Item;
use super::timing;
use crate::base::calendar::{Cron, Stride, Zone};
use crate::base::time::{Period, Time};

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Window {
    Fixed {
        from: Time,
        to: Time,
    },
    Recurring {
        #[serde(flatten)]
        cron: Box<Cron>,
        duration: Period,
    },
    /// The same days and times by the clock of `zone`, for as long as it starts by `until`.
    Repeated {
        from: Time,
        to: Time,
        every: Stride,
        until: Option<Time>,
        zone: Zone,
    },
}

impl Window {
    pub fn ends(&self, now: Time) -> Option<Time> {
        match self {
            Self::Recurring { cron, duration } => Some(cron.last_between(now.minus(duration.0), now)?.plus(duration.0)),
            _ => self.near(now).into_iter().filter(|(from, to)| (*from..*to).contains(&now)).map(|(_, to)| to).max(),
        }
    }

    pub fn next_start(&self, now: Time) -> Option<Time> {
        match self {
            Self::Recurring { cron, .. } => cron.next_after(now),
            _ => self.near(now).into_iter().map(|(from, _)| from).find(|from| *from > now),
        }
    }

    /// Lists some of its spans in order, among them the last to start by `now` and the one after.
    fn near(&self, now: Time) -> Vec<(Time, Time)> {
        match self {
            Self::Fixed { from, to } => vec![(*from, *to)],
            Self::Recurring { .. } => Vec::new(),
            Self::Repeated { from, to, every, until, zone } => {
                let passed = (now.since(*from).as_secs() / every.average().as_secs()) as i64;
                let span = |times| Some((zone.advance(*from, *every, times)?, zone.advance(*to, *every, times)?));
                let spans = ((passed - 2).max(0)..passed + 3).filter_map(span);
                spans.filter(|(start, _)| until.is_none_or(|until| *start <= until)).collect()
            }
        }
    }
}

pub(super) fn read(item: Item, zone: &Zone) -> Option<Window> {
    item.fields("a window", |fields| {
        let zone = timing::zone(fields, zone.clone());
        if let Some(cron) = fields.get("cron") {
            let duration = fields.require("duration").and_then(Item::period);
            return Some(Window::Recurring { cron: timing::cron(cron, zone)?.into(), duration: duration? });
        }
        let repeats = fields.get("recurrence").and_then(|item| recurrence(item, &zone));
        let from =
            fields.any(&["from", "startTime"]).or_else(|| fields.require("from")).and_then(|item| instant(item, &zone));
        let to = match fields.get("duration") {
            Some(duration) => duration.period().zip(from).map(|(duration, from)| from.plus(duration.0)),
            None => fields.any(&["to", "endTime"]).or_else(|| fields.require("to")).and_then(|item| end(item, &zone)),
        };
        match (from?, to?, repeats) {
            (from, to, _) if to <= from => {
                item.invalid("this window ends before it starts", "put the earlier time in `from`")
            }
            (from, to, None) => Some(Window::Fixed { from, to }),
            (from, to, Some((every, until))) => Some(Window::Repeated { from, to, every, until, zone }),
        }
    })
}

fn recurrence(item: Item, zone: &Zone) -> Option<(Stride, Option<Time>)> {
    item.fields("a recurrence", |fields| {
        let (until, times) = super::layer::in_spec(fields, |fields| {
            (fields.get("until").and_then(|item| instant(item, zone)), fields.get("value").and_then(Item::count))
        })?;
        let times = times.unwrap_or(1).clamp(1, 1000) as i64;
        let strides = [
            ("Daily", Stride::Days(times)),
            ("Weekly", Stride::Days(7 * times)),
            ("Monthly", Stride::Months(times)),
            ("Yearly", Stride::Months(12 * times)),
        ];
        Some((fields.require("type")?.choice("recurrence", &strides)?, until))
    })
}

/// People mean a last day to be frozen too, so a date without a time stands for the end of that day.
fn end(item: Item, zone: &Zone) -> Option<Time> {
    let start = instant(item, zone)?;
    if item.text()?.trim().contains([':', ' ', 'T']) { Some(start) } else { zone.advance(start, Stride::Days(1), 1) }
}

/// Also reads `2030-01-05 06:00 PM`.
fn instant(item: Item, zone: &Zone) -> Option<Time> {
    let text = item.text()?;
    let by_halves = || {
        let [date, clock, half] = Vec::from_iter(text.split_whitespace())[..] else { return None };
        let (hour, minute) = clock.split_once(':')?;
        let added = ["am", "pm"].iter().position(|word| half.eq_ignore_ascii_case(word))? as u8 * 12;
        zone.instant(&format!(
            "{date} {:02}:{minute}",
            hour.parse::<u8>().ok().filter(|hour| *hour <= 12)? % 12 + added
        ))
    };
    zone.instant(text)
        .or_else(by_halves)
        .or_else(|| item.invalid("this is not a date and time", "write it as 2030-12-20 18:00"))
}
