//! Brings an image's newest tag to the targets that were paused, broken or blocked when it came.
//!
//! Each target gets the tag at most once. None gets it after a newer version, or after the tag has failed anywhere.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::artifacts::{tag_delivery, tag_event};
use super::deliveries;
use super::rollout::{Rollout, Since, all_targets, paused_or_broken, propose_for_ready, targets_held_back_by};
use crate::daemon::queries::DaemonState;
use crate::daemon::registry::{self, Watch};
use crate::daemon::store::StoreError;
use crate::daemon::writer::transaction::Transaction;
use crate::engine::trigger::{self, Request, Requested};
use crate::engine::{Release, Trigger};
use crate::model::catalog::TargetId;
use crate::model::plan::Plan;

/// A tag that has fired, and may not have reached all of its targets.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct WaitingTag {
    pub tag: String,
    pub rollout: Rollout,
}

/// A pipeline's targets, by what has happened on them since the tag came.
#[derive(Default)]
struct Progress {
    got_tag: BTreeSet<TargetId>,
    got_newer: BTreeSet<TargetId>,
    busy: BTreeSet<TargetId>,
    has_failed_anywhere: bool,
}

impl WaitingTag {
    /// Fires the trigger again for the targets that can take the tag by now. This is called after each poll of the
    /// registry.
    ///
    /// `seen` has all the tags that the watch has dealt with. Returns the tag if it is to keep waiting. Returns `None`
    /// once no target is left to wait for, or the tag has failed somewhere.
    pub fn offer_again(
        mut self,
        transaction: &mut Transaction,
        watch: &Watch,
        seen: &BTreeSet<String>,
    ) -> Result<Option<Self>, StoreError> {
        let daemon = &*transaction.daemon;
        if !self.rollout.follow_runs(daemon) {
            return Ok(None);
        }
        let Ok(context) = transaction.trigger_context() else { return Ok(Some(self)) };
        let Ok(plan) = trigger::find_plan(context.tip, &watch.pipeline) else { return Ok(Some(self)) };
        let progress = self.progress(daemon, watch, plan, seen)?;
        if progress.has_failed_anywhere {
            return Ok(None);
        }
        let targets = all_targets(plan);
        // A later stage must not get a tag that the stages before it have not passed.
        let unproved = &progress.got_newer | &progress.busy;
        let lacking = &targets - &progress.got_tag;
        let wanted = &lacking - &targets_held_back_by(plan, &unproved);
        let ready = &wanted - &targets_held_back_by(plan, &paused_or_broken(plan, daemon));

        let request = |left_out| {
            let request = Request { left_out, ..Request::new(&watch.pipeline, Trigger::Artifact, "") };
            request.for_event(&watch.spec.rule, tag_event(watch, &self.tag), context)
        };
        if let Ok(Err(_)) = request(BTreeSet::new()) {
            // The trigger has been edited, and no longer wants this tag.
            return Ok(None);
        }
        let fire = |left_out| match request(left_out)? {
            Ok(request) => trigger::fire(context, request),
            Err(_) => Ok(Requested::default()),
        };
        let Ok(mut requested) = propose_for_ready(plan, daemon, &ready, |release| self.is_version_of(release), fire)
        else {
            // The first delivery has told of the refusal, and a commit may yet end it.
            return Ok(Some(self));
        };

        // Stages without a target have run already, unless nothing has.
        let has_run = !self.rollout.runs.is_empty();
        // Stages without a target are not run by themselves. The exception is a pipeline that has only such stages, and
        // has not run for this tag yet.
        if has_run || !targets.is_empty() {
            requested.proposals.retain(|proposal| proposal.jobs.iter().any(|job| job.work.target.is_some()));
        }
        if requested.proposals.is_empty() {
            // Nothing can start now. The tag stops waiting only if no run is under way and no target is being kept out.
            let is_under_way = !self.rollout.open_runs.is_empty() || !progress.busy.is_empty();
            let is_all_offered = ready == wanted && requested.skipped.is_empty();
            let is_over = !is_under_way && (is_all_offered || has_run && targets.is_empty());
            return Ok(if is_over { None } else { Some(self) });
        }

        let mut delivery = tag_delivery(daemon.now, watch, &self.tag);
        deliveries::set_started(&mut delivery, transaction.start_runs(requested));
        delivery.detail = format!("it had to wait; {}", delivery.detail);
        self.rollout.add_runs(&delivery.runs);
        deliveries::record(transaction, None, &delivery)?;
        Ok(Some(self))
    }

    fn is_version_of(&self, release: &Release) -> bool {
        release.version() == Some(&self.tag)
    }

    /// Sorts the pipeline's targets by what has happened on them since the tag came.
    fn progress(
        &self,
        daemon: &DaemonState,
        watch: &Watch,
        plan: &Plan,
        seen: &BTreeSet<String>,
    ) -> Result<Progress, StoreError> {
        // A later release makes the tag out of date if its run was given one of the trigger's inputs, as by
        // `belay run --input`, or if it has a higher version that the watch has not seen.
        let is_newer = |release: &Release| {
            let version = release.version().unwrap_or_default();
            let is_given = watch.spec.rule.inputs.keys().any(|name| release.origin.inputs.contains_key(&name.text));
            is_given || !seen.contains(version) && registry::is_higher(version, &self.tag)
        };
        let mut progress = Progress::default();
        for target in plan.jobs.iter().flat_map(|job| &job.target) {
            let group =
                match self.rollout.since_then(target, daemon, |release| self.is_version_of(release), is_newer)? {
                    Since::GotVersion => &mut progress.got_tag,
                    Since::GotNewer => &mut progress.got_newer,
                    Since::Busy => &mut progress.busy,
                    Since::Nothing => continue,
                    Since::VersionFailed => {
                        progress.has_failed_anywhere = true;
                        continue;
                    }
                };
            group.insert(target.clone());
        }
        Ok(progress)
    }
}
