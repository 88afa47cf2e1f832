//! Decides which schedules are due.
//!
//! Each schedule has a cursor: the instant up to which its firings have been dealt with. A restart
//! or a clock that steps back therefore repeats none, and any number of missed ones become one.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::snapshot::ObjectId;
use crate::base::time::Time;
use crate::model::entities::Schedule;
use crate::model::plan::Revision;

/// A cursor this far ahead was set by a clock that was wrong, and would silence its schedule.
const FARTHEST_AHEAD: Duration = Duration::from_secs(24 * 3600);

/// By pipeline, then by a hash of the schedule. An edited schedule is a new one, and starts now.
pub type Cursors = BTreeMap<String, BTreeMap<String, Time>>;

pub struct Due<'a> {
    pub pipeline: &'a str,
    pub schedule: &'a Schedule,
    pub instant: Time,
    /// Unique to the schedule and the instant.
    pub key: String,
    pub too_late: bool,
}

/// Returns what is due at `now`, and when to ask again. Moves the cursors past it.
pub fn due<'a>(tip: &'a Revision, cursors: &mut Cursors, now: Time) -> (Vec<Due<'a>>, Option<Time>) {
    let (mut due, mut next) = (Vec::new(), Vec::new());
    // A broken pipeline keeps its cursors, so that it catches up if it is mended in time.
    cursors.retain(|pipeline, _| tip.plans.contains_key(pipeline));
    for plan in tip.healthy_plans() {
        let old = cursors.remove(plan.id()).unwrap_or_default();
        for schedule in &plan.pipeline.events.schedules {
            let name = ObjectId::sha256(serde_json::json!([schedule.cron, schedule.rule]).to_string().as_bytes())
                .to_string()[..16]
                .to_owned();
            let mut cursor =
                old.get(&name).copied().filter(|cursor| *cursor <= now.plus(FARTHEST_AHEAD)).unwrap_or(now);
            if let Some(instant) = schedule.cron.last_between(cursor, now) {
                let key = format!("{name} {instant}");
                due.push(Due {
                    pipeline: plan.id(),
                    schedule,
                    instant,
                    key,
                    too_late: now.since(instant) > schedule.deadline.0,
                });
                cursor = instant;
            }
            next.extend(schedule.cron.next_after(cursor.max(now)));
            cursors.entry(plan.id().to_owned()).or_default().insert(name, cursor);
        }
    }
    (due, next.into_iter().min())
}
