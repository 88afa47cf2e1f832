//! The soak: how long a release must have run in the source environment before it is promoted.
//!
//! The time counts from when the release that brought the last change succeeded. So it runs on across releases that
//! change nothing, such as one for a new `.gitignore`.

use std::time::Duration;

use super::candidate::{Member, Unproved};
use super::timeline::Timeline;
use crate::base::time::{Time, format_duration};
use crate::engine::{Adoption, ReleaseStatus};

/// Checks that a release has been on every infrastructure of the source for the time `soak`.
///
/// If waiting will mend a shortfall, the error says when the infrastructure that is furthest behind will have soaked.
pub(super) fn check_soak(members: &[Member], soak: Duration, now: Time) -> Result<(), Unproved> {
    let soak_times = members.iter().map(|member| time_soaked(member.timeline, member.position, now));
    let too_short = soak_times.filter(|soaked| soaked.time < soak);
    // A member that has been replaced comes first, since waiting will not help it.
    let Some(Soaked { time, is_live, until }) = too_short.min_by_key(|soaked| (soaked.is_live, soaked.time)) else {
        return Ok(());
    };
    let so_far = format_duration(Duration::from_secs(time.as_secs()), 2);
    let required = format_duration(soak, 2);
    if !is_live {
        return Err(Unproved::because(format!("was replaced after {so_far} of the {required} that it had to soak")));
    }
    let soak_ends = Some(until.plus(soak - time));
    Err(Unproved { soak_ends, ..Unproved::because(format!("has soaked for {so_far} of {required}")) })
}

/// How long a release has been on its target.
struct Soaked {
    time: Duration,
    /// Whether the release is still there, so that the time goes on growing.
    is_live: bool,
    /// The moment up to which the time is counted. If the clock has been set back, this may be still to come.
    until: Time,
}

/// Returns the position of the release from which the time counts. An unsigned summary may name any time.
fn first_counted(timeline: &Timeline, position: usize) -> usize {
    for index in (position..=timeline.last_change(position)).rev() {
        let release = &timeline.releases[index];
        let may_be_forged = release.adoption == Some(Adoption::Claimed) || release.defect().is_some();
        if release.status == ReleaseStatus::Succeeded && !may_be_forged {
            return index;
        }
    }
    position
}

/// Adds up the time for which a release has been on the target.
///
/// A later deployment that failed and was undone only stops the clock, from its start until it was undone.
fn time_soaked(timeline: &Timeline, position: usize, now: Time) -> Soaked {
    let first = first_counted(timeline, position);
    let mut since = timeline.releases[first].ended.unwrap_or(now);
    let mut time = Duration::ZERO;
    for index in (0..first).rev() {
        let later = &timeline.releases[index];
        let has_succeeded = later.status == ReleaseStatus::Succeeded;
        // Up to `position`, a successful release has changed nothing.
        if has_succeeded && index >= position {
            continue;
        }
        time += later.started.since(since);
        match later.undone {
            Some(undone) if !has_succeeded => since = since.max(undone),
            _ => return Soaked { time, is_live: false, until: later.started },
        }
    }
    Soaked { time: time + now.since(since), is_live: true, until: now.max(since) }
}
