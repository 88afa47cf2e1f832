//! Finds the promotions that still wait, say for an approval, although Git or their source has gone back since.

use std::collections::HashMap;

use super::timeline::Timeline;
use super::{Leniency, Promoter};
use crate::engine::trigger::Context;
use crate::engine::{Job, JobId, Origin};

/// Lists the waiting promotions that should be withdrawn, each with the reason.
///
/// Looks only at services for which `may_have_changed` holds.
pub fn outdated_promotions(context: Context, may_have_changed: impl Fn(&str) -> bool) -> Vec<(JobId, String)> {
    let mut promoters = HashMap::new();
    let mut outdated = Vec::new();
    for run in context.state.runs.values() {
        for (id, job) in run.jobs_with_ids() {
            let is_waiting_promotion = job.work.promotion.is_some() && job.can_be_superseded();
            if !is_waiting_promotion || !job.service().is_some_and(&may_have_changed) {
                continue;
            }
            if let Some(why) = reverted_in_source(context, job) {
                outdated.push((id, why));
                continue;
            }
            let Some(Ok(plan)) = context.tip.plans.get(&run.origin.pipeline) else { continue };
            let promoter = promoters.entry(plan.id()).or_insert_with(|| Promoter::new(context, plan, Leniency::NONE));
            if let Some(why) = newer_release_is_live(promoter, &run.origin, job) {
                outdated.push((id, why));
            }
        }
    }
    outdated
}

/// Says which of the source's targets has reverted the release that a job is to promote, if one has.
fn reverted_in_source(context: Context, job: &Job) -> Option<String> {
    let promotion = job.work.promotion.as_ref()?;
    for (target, state) in &context.state.ledger.targets {
        let is_source = Some(target.service.as_str()) == job.service() && target.environment == promotion.from;
        let has_moved_on = state.good.as_ref().is_some_and(|live| !promotion.sources.contains(&live.id));
        if !is_source || !has_moved_on {
            continue;
        }
        let timeline = Timeline::new(context.history.releases(target));
        if let Some(position) = timeline.releases.iter().position(|release| promotion.sources.contains(&release.id))
            && let Some(revert) = timeline.revert_of(position)
        {
            return Some(format!("{target} has reverted it with {}", revert.describe()));
        }
    }
    None
}

/// Says so if the source now offers a newer release than a job's, and the target has that release already.
///
/// A newer release usually supersedes a waiting one by starting a run. In this case it starts none.
fn newer_release_is_live(promoter: &Promoter, origin: &Origin, job: &Job) -> Option<String> {
    let waiting = job.work.promotion.as_ref()?;
    let target = job.work.target.as_ref()?;
    let rule = promoter.plan.job_for(target)?.promotion.as_ref()?;
    let offer = promoter.offer(target, rule, &origin.inputs).ok()?;
    let is_newer = offer.release.fingerprint != job.work.fingerprint
        && offer.release.promotion.sources.iter().max() >= waiting.sources.iter().max();
    if !offer.is_live || !is_newer {
        return None;
    }
    Some(format!("what is to be promoted now is live already: {}", offer.release.description))
}
