//! Prints when scheduled pipelines fire next.

use std::io;

use super::say;
use crate::base::calendar::Zone;
use crate::base::text::printable;
use crate::daemon::queries::ScheduleView;

pub fn print(schedules: &[ScheduleView]) -> io::Result<()> {
    for schedule in schedules {
        let next = next_firings(schedule);
        let line = format!("{} fires at \"{}\" {}: {next}", schedule.pipeline, schedule.cron, schedule.timezone);
        say!("{}", printable(&line))?;
    }
    Ok(())
}

fn next_firings(schedule: &ScheduleView) -> String {
    if schedule.next.is_empty() {
        return "never again".to_owned();
    }
    let zone = Zone::named(&schedule.timezone).unwrap_or_default();
    // The line names the time zone once, so each time goes without it.
    let times: Vec<String> = schedule.next.iter().map(|time| zone.show_local(*time)).collect();
    format!("next on {}", times.join(", "))
}
