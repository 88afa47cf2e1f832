//! Lists the pipelines' schedules, with their next firings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::model::plan::Revision;

const FIRINGS_SHOWN: usize = 3;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleView {
    pub pipeline: String,
    pub cron: String,
    pub timezone: String,
    pub next: Vec<Time>,
}

pub fn schedules(revision: &Revision, now: Time) -> Vec<ScheduleView> {
    let mut views = Vec::new();
    for plan in revision.healthy_plans() {
        for schedule in &plan.pipeline.events.schedules {
            let cron = &schedule.cron;
            views.push(ScheduleView {
                pipeline: plan.id().to_owned(),
                cron: cron.text.clone(),
                timezone: cron.zone.name().to_owned(),
                next: cron.upcoming(now).take(FIRINGS_SHOWN).collect(),
            });
        }
    }
    views
}
