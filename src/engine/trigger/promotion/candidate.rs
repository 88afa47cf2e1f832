//! Finds the newest release that an environment has proved.

use crate::model::entities::{Kind, Name};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Context;
use super::timeline::{Soaked, Timeline};
use crate::base::time::{Time, format_duration};
use crate::engine::{Release, ReleaseId, ReleaseStatus, Run};
use crate::model::catalog::TargetId;
use crate::model::plan::{PromotionRule, Revision};

pub(super) struct Candidate {
    /// One for each infrastructure of the source; the first is the newest.
    pub releases: Vec<Release>,
    /// The newest commit at which the source's fingerprints were still these releases'.
    pub revision: Arc<Revision>,
    /// The release with which this version first reached the source.
    pub arrival: ReleaseId,
}

#[derive(Default)]
pub(super) struct Search {
    pub candidate: Option<Candidate>,
    /// Why the source's newest release is not the candidate.
    pub passed_over: Option<String>,
    /// When a release that is soaking will have soaked.
    pub ripens: Option<Time>,
}

pub(super) fn search(context: Context, service: &str, rule: &PromotionRule, soak: Duration) -> Search {
    let ledger = &context.state.ledger;
    let is_source = |target: &&TargetId| target.service == service && target.environment == rule.from;
    let planned = context
        .tip
        .healthy_plans()
        .flat_map(|plan| &plan.jobs)
        .filter(|job| job.content.as_ref().is_ok_and(|content| content.spec.deploys()));
    let mut sources: Vec<&TargetId> = planned.flat_map(|job| &job.target).filter(is_source).collect();
    if sources.is_empty() {
        sources = ledger.targets.keys().filter(is_source).collect();
    }
    sources.sort();
    sources.dedup();
    let histories = Vec::from_iter(sources.iter().map(|target| Timeline::new(context.history.releases(target))));
    let mut newest_first: Vec<&Release> = histories.iter().flat_map(|timeline| &timeline.releases).collect();
    newest_first.sort_by_key(|release| std::cmp::Reverse(release.id));

    let mut search = Search::default();
    for release in newest_first {
        match examine(context, release, &sources, &histories, soak) {
            Ok(candidate) => return Search { candidate: Some(candidate), ..search },
            Err((why, ripens)) => {
                search.passed_over.get_or_insert_with(|| format!("{} {why}", release.describe()));
                search.ripens = search.ripens.into_iter().chain(ripens).min();
            }
        }
    }
    search
}

fn examine(
    context: Context,
    release: &Release,
    sources: &[&TargetId],
    histories: &[Timeline],
    soak: Duration,
) -> Result<Candidate, (String, Option<Time>)> {
    let unproved = |why: String| Err((why, None));
    let mut members = Vec::new();
    for (target, timeline) in sources.iter().zip(histories) {
        let history = &timeline.releases;
        // What this infrastructure had once the release's run was done with it.
        let is_member = |other: &Release| {
            other.id == release.id
                || other.target != release.target
                    && other.run <= release.run
                    && (other.run == release.run || other.succeeded)
        };
        let Some(position) =
            history.iter().position(is_member).filter(|position| history[*position].versions() == release.versions())
        else {
            return unproved(format!("has not reached {target}"));
        };
        match history[position].status {
            ReleaseStatus::Succeeded if let Some(revert) = timeline.revert_of(position) => {
                return unproved(format!("was reverted by {} for {target}", revert.describe()));
            }
            ReleaseStatus::Succeeded => members.push((timeline, position)),
            ReleaseStatus::Deploying => return unproved(format!("is still being deployed to {target}")),
            ReleaseStatus::Failed => return unproved(format!("failed for {target}")),
            ReleaseStatus::Superseded => return unproved(format!("was superseded for {target}")),
            ReleaseStatus::RolledBack => return unproved(format!("was rolled back for {target}")),
        }
    }
    for member in members.iter().map(|(timeline, position)| &timeline.releases[*position]) {
        if let Some(gate) = member.failed_gates.first() {
            return unproved(format!("has not passed the stage `{gate}`"));
        }
        let tests = context.state.runs.get(&member.run).map(Run::tests).unwrap_or_default();

        if let Some((gate, ..)) = tests.iter().find(|(gate, _, id)| *id == member.id && !gate.has_passed()) {
            return unproved(format!("has not passed {} yet", gate.label()));
        }
    }
    let soaked = members.iter().map(|(timeline, position)| timeline.soaked(*position, context.now));
    if let Some(Soaked { time, is_live }) =
        soaked.filter(|soaked| soaked.time < soak).min_by_key(|soaked| (soaked.is_live, soaked.time))
    {
        let (time_text, soak_text) =
            (format_duration(Duration::from_secs(time.as_secs()), 2), format_duration(soak, 2));
        return match is_live {
            true => Err((format!("has soaked for {time_text} of {soak_text}"), Some(context.now.plus(soak - time)))),
            false => unproved(format!("was replaced after {time_text} of the {soak_text} that it had to soak")),
        };
    }

    let same_version = |other: &&Release| match release.version() {
        Some(_) => other.versions() == release.versions(),
        None => other.repeats(release),
    };
    let earlier = members.iter().flat_map(|(timeline, position)| &timeline.releases[*position..]);
    let earlier = earlier.filter(|other| other.status == ReleaseStatus::Succeeded).filter(same_version);
    let mut releases: Vec<Release> =
        members.iter().map(|(timeline, position)| timeline.releases[*position].clone()).collect();
    releases.sort_by_key(|release| std::cmp::Reverse(release.id));
    let unchanged = members.iter().map(|(timeline, position)| &timeline.releases[timeline.last_change(*position)]);
    let arrival = earlier.chain(unchanged).map(|release| release.id).min().unwrap_or(release.id);
    let revision = context.history.last_revision(&releases).filter(|revision| {
        releases.iter().all(|release| release.is_meant_by(revision) || release.origin.commit.id == revision.commit.id)
    });
    revision.map_or_else(
        || unproved("differs between the source's infrastructures".to_owned()),
        |revision| Ok(Candidate { releases, revision, arrival }),
    )
}

/// Returns the oldest release of a target that a promotion from it would look at now.
pub fn oldest_needed(context: Context, target: &TargetId) -> Option<ReleaseId> {
    // Inputs may choose any service for a stage, and any source in place of one that is not known.
    let stages = context.tip.healthy_plans().flat_map(|plan| &plan.pipeline.stages).flat_map(|stage| &stage.promote);
    let is_from_here = |from: &Name| {
        context.tip.catalog.find(Kind::Environment, &from.text).is_none_or(|(key, _)| key.id == target.environment)
    };
    let soaks = stages
        .filter(|promote| is_from_here(&promote.from))
        .flat_map(|promote| [promote.soak.map_or(Duration::ZERO, |soak| soak.0), Duration::ZERO]);
    let rule = |soak| PromotionRule { from: target.environment.clone(), soak };
    let searches =
        BTreeSet::from_iter(soaks).into_iter().map(|soak| search(context, &target.service, &rule(soak), soak));
    searches.filter_map(|search| Some(search.candidate?.arrival)).min()
}
