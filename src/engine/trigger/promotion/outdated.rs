//! Finds the promotions that still wait, say for an approval, although Git or their source has gone back since.

use std::collections::HashMap;

use super::timeline::Timeline;
use super::{Context, Leniency, Promoter};
use crate::engine::{Job, JobId, Origin};

/// Lists those jobs, each with the reason. It looks only at services for which `may_have_changed` holds.
pub fn outdated_promotions(context: Context, may_have_changed: impl Fn(&str) -> bool) -> Vec<(JobId, String)> {
    let mut promoters = HashMap::new();
    let mut outdated = Vec::new();
    for run in context.state.runs.values() {
        for (id, job) in run.jobs_with_ids() {
            if job.work.promotion.is_none() || !job.can_be_superseded() || !job.service().is_some_and(&may_have_changed)
            {
                continue;
            }
            if let Some(why) = revert_in_source(context, job) {
                outdated.push((id, why));
            } else if let Some(Ok(plan)) = context.tip.plans.get(&run.origin.pipeline) {
                let promoter =
                    promoters.entry(plan.id()).or_insert_with(|| Promoter::new(context, plan, Leniency::default()));
                outdated.extend(return_to_live(promoter, &run.origin, job).map(|why| (id, why)));
            }
        }
    }
    outdated
}

fn revert_in_source(context: Context, job: &Job) -> Option<String> {
    let promotion = job.work.promotion.as_ref()?;
    for (target, state) in &context.state.ledger.targets {
        let is_source = Some(target.service.as_str()) == job.service() && target.environment == promotion.from;
        let has_moved_on = state.good.as_ref().is_some_and(|good| !promotion.sources.contains(&good.id));
        if !is_source || !has_moved_on {
            continue;
        }
        let timeline = Timeline::new(context.history.releases(target));
        let position = timeline.releases.iter().position(|release| promotion.sources.contains(&release.id));
        if let Some(revert) = position.and_then(|position| timeline.revert_of(position)) {
            return Some(format!("{target} has reverted it with {}", revert.describe()));
        }
    }
    None
}

/// A newer choice supersedes a waiting one by starting a run. It starts none if the target has it already.
fn return_to_live(promoter: &Promoter, origin: &Origin, job: &Job) -> Option<String> {
    let waiting = job.work.promotion.as_ref()?;
    let target = job.work.target.as_ref()?;
    let rule = promoter.plan.job_for(target)?.promotion.as_ref()?;
    let offer = promoter.offer(target, rule, &origin.inputs).ok()?;
    let is_newer = offer.choice.fingerprint != job.work.fingerprint
        && offer.choice.promotion.sources.iter().max() >= waiting.sources.iter().max();
    (offer.is_there && is_newer).then(|| format!("what is to be promoted now is live already: {}", offer.choice.what))
}
