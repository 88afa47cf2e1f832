//! Decides which schedules are due.
//!
//! Each schedule has a cursor: the instant up to which its firings have been dealt with. A restart
//! or a clock that steps back therefore repeats no firing, and any number of missed firings become one.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::snapshot::ObjectId;
use crate::base::time::Time;
use crate::model::entities::Schedule;
use crate::model::plan::{Plan, Revision};

/// A cursor further ahead than this was set by a clock that was wrong, and would silence its schedule.
const FARTHEST_AHEAD: Duration = Duration::from_secs(24 * 3600);

/// A firing stops waiting this long before its deadline, so that the wait never makes it late.
const LAST_CHANCE: Duration = Duration::from_secs(10);

/// The cursors by pipeline, then by a hash of the schedule. An edited schedule is a new one, and starts now.
pub type Cursors = BTreeMap<String, BTreeMap<String, Time>>;

#[derive(Default)]
pub struct DueSchedules<'a> {
    pub firings: Vec<Due<'a>>,
    /// When to ask again.
    pub next_due: Option<Time>,
    /// Whether a firing has been put off. Its cursor has not moved, so it is still due at the next call.
    pub has_put_off: bool,
}

/// One firing of a schedule.
pub struct Due<'a> {
    pub pipeline: &'a str,
    pub schedule: &'a Schedule,
    /// The time at which it was to fire. Of several that were missed, this is the last.
    pub instant: Time,
    /// Unique to the schedule and the instant.
    pub key: String,
    /// Whether the schedule's deadline for this firing has passed.
    pub too_late: bool,
}

/// Returns the firings that are due at `now`, and moves the cursors past them.
///
/// Those of a pipeline that `should_wait` are put off, as long as their deadlines allow.
pub fn due<'a>(
    tip: &'a Revision,
    cursors: &mut Cursors,
    now: Time,
    should_wait: impl Fn(&Plan) -> bool,
) -> DueSchedules<'a> {
    let mut due = DueSchedules::default();
    // A broken pipeline keeps its cursors, so that it catches up if it is mended in time.
    cursors.retain(|pipeline, _| tip.plans.contains_key(pipeline));
    for plan in tip.healthy_plans() {
        let old_cursors = cursors.remove(plan.id()).unwrap_or_default();
        for schedule in &plan.pipeline.events.schedules {
            let hash = short_hash(schedule);
            let mut cursor = match old_cursors.get(&hash) {
                Some(cursor) if *cursor <= now.plus(FARTHEST_AHEAD) => *cursor,
                _ => now,
            };
            let last_instant = schedule.cron.last_between(cursor, now);
            let can_wait = last_instant.is_some_and(|instant| now.since(instant) + LAST_CHANCE < schedule.deadline.0);
            if can_wait && should_wait(plan) {
                due.has_put_off = true;
            } else if let Some(instant) = last_instant {
                due.firings.push(Due {
                    pipeline: plan.id(),
                    schedule,
                    instant,
                    key: format!("{hash} {instant}"),
                    too_late: now.since(instant) > schedule.deadline.0,
                });
                cursor = instant;
            }
            let next_firing = schedule.cron.next_after(cursor.max(now));
            due.next_due = due.next_due.into_iter().chain(next_firing).min();
            cursors.entry(plan.id().to_owned()).or_default().insert(hash, cursor);
        }
    }
    due
}

fn short_hash(schedule: &Schedule) -> String {
    let definition = serde_json::json!([schedule.cron, schedule.rule]).to_string();
    let hash = ObjectId::sha256(definition.as_bytes()).to_string();
    hash[..16].to_owned()
}
