//! Brings an image's newest tag to the targets that were paused, broken or blocked when it came.
//!
//! Each target gets the tag at most once. None gets it after a newer version, or after the tag has failed anywhere.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::artifacts::tag_event;
use super::rollout::{Rollout, Since, all_targets, fire_for, paused_or_broken, targets_from};
use crate::daemon::registry::{self, Watch};
use crate::daemon::store::{Delivery, DeliveryOutcome, StoreError};
use crate::daemon::writer::core::Core;
use crate::engine::trigger::{self, Request, Requested};
use crate::engine::{Release, Trigger};

/// A tag that has fired, and may not have reached all of its targets.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct WaitingTag {
    pub tag: String,
    pub rollout: Rollout,
}

impl Core {
    /// Fires the trigger again for the targets that can take the tag by now.
    /// `seen` has the tags that came before it. Returns `None` once no target is left to wait for.
    pub(super) fn offer_again(
        &mut self,
        watch: &Watch,
        mut waiting: WaitingTag,
        seen: &BTreeSet<String>,
    ) -> Result<Option<WaitingTag>, StoreError> {
        if !waiting.rollout.follow_runs(&self.world) {
            return Ok(None);
        }
        let Ok(context) = self.context() else { return Ok(Some(waiting)) };
        let Ok(plan) = trigger::find_plan(context.tip, &watch.pipeline) else { return Ok(Some(waiting)) };
        let is_own = |release: &Release| release.version() == Some(&waiting.tag);
        let is_newer = |release: &Release| {
            let version = release.version().unwrap_or_default();
            let is_given = watch.spec.rule.inputs.keys().any(|name| release.origin.inputs.contains_key(&name.text));
            is_given || !seen.contains(version) && registry::is_higher(version, &waiting.tag)
        };
        let mut standings = Vec::new();
        for target in plan.jobs.iter().flat_map(|job| &job.target) {
            standings.push((target, waiting.rollout.since_then(target, &self.world, is_own, is_newer)?));
        }
        let those = |wanted: Since| {
            let found = standings.iter().filter(move |(_, since)| *since == wanted);
            BTreeSet::from_iter(found.map(|(target, _)| (*target).clone()))
        };
        if !those(Since::VersionFailed).is_empty() {
            return Ok(None);
        }
        // A later stage must not get a tag that the stages before it have not passed.
        let unproved = &those(Since::GotNewer) | &those(Since::Busy);
        let wanted = &(&all_targets(plan) - &those(Since::GotVersion)) - &targets_from(plan, &unproved);
        let ready = &wanted - &targets_from(plan, &paused_or_broken(plan, &self.world));
        let is_under_way = !waiting.rollout.open_runs.is_empty() || !those(Since::Busy).is_empty();

        let request = |left_out| {
            let request = Request { left_out, ..Request::new(&watch.pipeline, Trigger::Artifact, "") };
            request.for_event(&watch.spec.rule, tag_event(watch, &waiting.tag), context)
        };
        if let Ok(Err(_)) = request(BTreeSet::new()) {
            // The trigger has been edited, and no longer wants this tag.
            return Ok(None);
        }
        let fire = |left_out| match request(left_out)? {
            Ok(request) => trigger::fire(context, request),
            Err(_) => Ok(Requested::default()),
        };
        // The first delivery has told of the refusal, and a commit may yet end it.
        let Ok(Requested { mut proposals, skipped }) = fire_for(plan, &self.world, &ready, is_own, fire) else {
            return Ok(Some(waiting));
        };
        // Stages without a target have run already, unless nothing has.
        let has_run = !waiting.rollout.runs.is_empty();
        let is_first_run = !has_run && standings.is_empty();
        proposals.retain(|proposal| is_first_run || proposal.jobs.iter().any(|job| job.work.target.is_some()));
        if proposals.is_empty() {
            let is_all_offered = ready == wanted && skipped.is_empty();
            let is_over = !is_under_way && (is_all_offered || has_run && standings.is_empty());
            return Ok(if is_over { None } else { Some(waiting) });
        }

        let acted = self.submit(Requested { proposals, skipped });
        waiting.rollout.add_runs(&acted.runs);
        let detail = format!("it had to wait; {}", acted.notes.join("; "));
        let delivery = self.tag_delivery(watch, &waiting.tag);
        self.record(None, &Delivery { verdict: DeliveryOutcome::Accepted, runs: acted.runs, detail, ..delivery })?;
        Ok(Some(waiting))
    }
}
