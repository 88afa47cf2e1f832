//! The times of a freeze.

use std::ops::Range;

use serde::Serialize;

use crate::base::calendar::{Cron, Stride, Zone};
use crate::base::time::{Period, Time};
use crate::model::entities::read::item::Item;
use crate::model::entities::read::timing;
use crate::model::entities::service::layer;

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
    /// A span that comes again at the same days and times by the clock of `zone`. The last starts by `until`.
    Repeated {
        from: Time,
        to: Time,
        every: Stride,
        until: Option<Time>,
        zone: Zone,
    },
}

impl Window {
    /// Returns when the window closes, if it is open at `now`.
    pub fn ends(&self, now: Time) -> Option<Time> {
        if let Self::Recurring { cron, duration } = self {
            let start = cron.last_between(now.minus(duration.0), now)?;
            return Some(start.plus(duration.0));
        }
        self.spans_near(now).into_iter().filter(|span| span.contains(&now)).map(|span| span.end).max()
    }

    pub fn next_start(&self, now: Time) -> Option<Time> {
        if let Self::Recurring { cron, .. } = self {
            return cron.next_after(now);
        }
        self.spans_near(now).into_iter().map(|span| span.start).find(|start| *start > now)
    }

    /// Lists some of the window's spans in order, among them the last to start by `now` and the one after.
    fn spans_near(&self, now: Time) -> Vec<Range<Time>> {
        let mut spans = Vec::new();
        match self {
            Self::Fixed { from, to } => spans.push(*from..*to),
            Self::Recurring { .. } => {}
            Self::Repeated { from, to, every, until, zone } => {
                // Months differ in length, so this is an estimate, and the repeats around it are listed too.
                let repeats_so_far = (now.since(*from).as_secs() / every.average().as_secs()) as i64;
                for repeats in (repeats_so_far - 2).max(0)..repeats_so_far + 3 {
                    if let Some(start) = zone.advance(*from, *every, repeats)
                        && let Some(end) = zone.advance(*to, *every, repeats)
                        && until.is_none_or(|until| start <= until)
                    {
                        spans.push(start..end);
                    }
                }
            }
        }
        spans
    }
}

/// `zone` is that of the freeze, for a window that names none.
pub(crate) fn read(item: Item, zone: &Zone) -> Option<Window> {
    item.fields("a window", |fields| {
        let zone = timing::zone(fields, zone.clone());
        if let Some(cron) = fields.get("cron") {
            let duration = fields.require("duration").and_then(Item::period);
            return Some(Window::Recurring { cron: timing::cron(cron, zone)?.into(), duration: duration? });
        }

        let recurrence = fields.get("recurrence").and_then(|item| recurrence(item, &zone));
        let from = fields.require_any(&["from", "startTime"]).and_then(|item| instant(item, &zone));
        let to = match fields.get("duration") {
            Some(duration) => {
                let duration = duration.period()?;
                from?.plus(duration.0)
            }
            None => end(fields.require_any(&["to", "endTime"])?, &zone)?,
        };
        let from = from?;
        if to <= from {
            return item.invalid("this window ends before it starts", "put the earlier time in `from`");
        }
        Some(match recurrence {
            Some(Recurrence { every, until }) => Window::Repeated { from, to, every, until, zone },
            None => Window::Fixed { from, to },
        })
    })
}

struct Recurrence {
    every: Stride,
    until: Option<Time>,
}

/// Reads Harness's `{type: Monthly, spec: {value: 3, until}}`, which is every third month.
fn recurrence(item: Item, zone: &Zone) -> Option<Recurrence> {
    item.fields("a recurrence", |fields| {
        let (until, interval) = layer::in_spec(fields, |fields| {
            let until = fields.get("until").and_then(|item| instant(item, zone));
            let interval = fields.get("value").and_then(Item::count);
            (until, interval)
        })?;
        let interval = interval.unwrap_or(1).clamp(1, 1000) as i64;
        let strides = [
            ("Daily", Stride::Days(interval)),
            ("Weekly", Stride::Days(7 * interval)),
            ("Monthly", Stride::Months(interval)),
            ("Yearly", Stride::Months(12 * interval)),
        ];
        let every = fields.require("type")?.choice("recurrence", &strides)?;
        Some(Recurrence { every, until })
    })
}

/// People mean a last day to be frozen too, so a date without a time stands for the end of that day.
fn end(item: Item, zone: &Zone) -> Option<Time> {
    let written = instant(item, zone)?;
    let has_time = item.text()?.trim().contains([':', ' ', 'T']);
    if has_time { Some(written) } else { zone.advance(written, Stride::Days(1), 1) }
}

fn instant(item: Item, zone: &Zone) -> Option<Time> {
    let text = item.text()?;
    zone.instant(text)
        .or_else(|| zone.instant(&on_24_hour_clock(text)?))
        .or_else(|| item.invalid("this is not a date and time", "write it as 2030-12-20 18:00"))
}

/// Rewrites Harness's `2030-01-05 06:00 PM` as `2030-01-05 18:00`.
fn on_24_hour_clock(text: &str) -> Option<String> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let [date, clock, half_of_day] = words[..] else { return None };
    let (hour, minute) = clock.split_once(':')?;
    let hour: u8 = hour.parse().ok().filter(|hour| *hour <= 12)?;
    let hour = match half_of_day.to_ascii_lowercase().as_str() {
        "am" => hour % 12,
        "pm" => hour % 12 + 12,
        _ => return None,
    };
    Some(format!("{date} {hour:02}:{minute}"))
}
