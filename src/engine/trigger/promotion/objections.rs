//! The reasons for which a promotion leaves a target alone, although the source has proved a release.

use super::Leniency;
use super::candidate::Candidate;
use super::offer::PreparedRelease;
use crate::base::expr::text_of;
use crate::base::snapshot::Tree;
use crate::base::text::printable;
use crate::engine::trigger::Context;
use crate::engine::trigger::commands::{deploy_again, force_promotion};
use crate::engine::trigger::context::default_origin;
use crate::engine::{Doubt, Hold, Mark, MarkKey, Origin, Release, ReleaseId, Trigger};
use crate::model::catalog::TargetId;
use crate::model::plan::{InputValues, Outputs, Plan, PlanJob};

/// Checks one release against one target. Each objection is words that follow the target's label.
pub(super) struct Review<'a> {
    pub context: Context<'a>,
    pub plan: &'a Plan,
    pub leniency: Leniency,
    pub target: &'a TargetId,
    pub candidate: &'a Candidate,
    pub release: &'a PreparedRelease,
    /// Whether the target has the release already.
    pub is_live: bool,
}

impl Review<'_> {
    /// Says why the target is not to get the release now. `given` has the inputs of the request.
    pub fn objection(&self, given: &InputValues) -> Option<String> {
        let release = &self.release.description;
        if let Some(why) = self.other_version_was_asked_for(given) {
            return Some(why);
        }
        if let Some(obstacle) = self.context.state.ledger.looks.obstacle(self.target, self.trigger()) {
            return Some(format!("waits: {obstacle}"));
        }
        if let Some(why) = self.conflicting_run() {
            return Some(why);
        }
        if self.is_live && !self.leniency.force {
            return Some(format!("has {release} already"));
        }
        let mark = self.mark_for_this_release();
        if let Some(why) = self.hold_or_bar(mark) {
            return Some(why);
        }
        if mark.is_some_and(ran_without_deploying) {
            return Some(format!("skipped {release}, as no step's `if` held"));
        }
        self.newer_live_release().or_else(|| self.possible_downgrade())
    }

    /// Tells whether an objection may end without any change to the service's own jobs, targets and marks. A hold, for
    /// example, may end when another service is mended.
    pub fn depends_on_others(&self) -> bool {
        if self.is_live {
            return false;
        }
        let ledger = &self.context.state.ledger;
        ledger.looks.contains(self.target)
            || ledger.has_bars(self.target)
            || self.mark_for_this_release().is_some_and(|mark| mark.hold.is_some())
    }

    fn trigger(&self) -> Trigger {
        if self.leniency.force || self.leniency.is_run_by_hand { Trigger::Promote } else { Trigger::Push }
    }

    /// A caller who names a version must not get another, unless that version is for the source.
    fn other_version_was_asked_for(&self, given: &InputValues) -> Option<String> {
        if given.is_empty() {
            return None;
        }
        let mut planned_targets = self.plan.jobs.iter().flat_map(|job| &job.target);
        if planned_targets.any(|target| target.environment == self.release.promotion.from) {
            return None;
        }
        for name in self.release.spec.version_inputs.values().flatten() {
            if let Some(asked) = given.get(name)
                && self.release.inputs.get(name) != Some(asked)
            {
                let release = &self.release.description;
                return Some(format!("was to get {name} {}, but what is proved is {release}", text_of(asked)));
            }
        }
        None
    }

    /// Objects if a run is deploying this release to the target, or newer work. An older promotion gives way.
    fn conflicting_run(&self) -> Option<String> {
        for (id, job) in self.context.state.jobs() {
            let work = &job.work;
            if job.outcome().is_some() || work.target.as_ref() != Some(self.target) || !work.spec.deploys() {
                continue;
            }
            if let Some(promotion) = &work.promotion {
                if work.fingerprint == self.release.fingerprint {
                    return Some(format!("is getting {} in run {}", self.release.description, id.run));
                }
                if !self.is_older_than(&promotion.sources) {
                    continue;
                }
            }
            if !self.leniency.force {
                return Some(format!("is in run {}, which is newer work", id.run));
            }
        }
        None
    }

    /// Tells whether the release under review is older than a promotion that was made from the releases `sources`.
    fn is_older_than(&self, sources: &[ReleaseId]) -> bool {
        self.release.promotion.sources.iter().max() < sources.iter().max()
    }

    /// Returns the target's mark, if a promotion of this very release left it.
    fn mark_for_this_release(&self) -> Option<&Mark> {
        let key = MarkKey {
            pipeline: self.plan.id().to_owned(),
            git_ref: self.context.git_ref.clone(),
            target: Some(self.target.clone()),
        };
        let mark = self.context.state.ledger.marks.get(&key)?;
        // After a rename, fingerprints cannot tell.
        let is_for_this_release =
            mark.fingerprint == self.release.fingerprint || (mark.is_inherited && self.has_promoted_candidate(mark));
        is_for_this_release.then_some(mark)
    }

    /// Tells whether the release that a mark stands for is what the source offers now.
    fn has_promoted_candidate(&self, mark: &Mark) -> bool {
        let releases = self.context.history.releases(self.target);
        let Some(marked) = releases.iter().find(|release| Some(release.id) == mark.proof.release) else { return false };
        match marked.version() {
            Some(_) => marked.has_versions_of(self.candidate.newest()),
            None => marked.promoted_from.iter().any(|source| *source >= self.candidate.arrival.id),
        }
    }

    fn hold_or_bar(&self, mark: Option<&Mark>) -> Option<String> {
        if self.leniency.force {
            return None;
        }
        let job = self.plan.job_for(self.target)?;
        if let Some(mark) = mark
            && let Some(why) = self.hold(job, mark)
        {
            return Some(why);
        }
        self.bar(job)
    }

    /// Objects if an earlier promotion of this release has left a hold that still applies.
    fn hold(&self, job: &PlanJob, mark: &Mark) -> Option<String> {
        let state = self.context.state;
        let hold = mark.hold.as_ref()?;
        let run = mark.run?;
        let is_overridden = self.leniency.is_run_by_hand && matches!(hold, Hold::RolledBack | Hold::Barred);
        if hold.is_lifted(self.plan, &state.ledger) || is_overridden {
            return None;
        }
        let release = &self.release.description;
        let command = deploy_again(state, self.plan, job, self.target, Some(mark));
        Some(format!("is held at {release}: {}, and {command} tries it again", hold.explain(run)))
    }

    /// Objects if the release has what was rolled back by hand on this target.
    fn bar(&self, job: &PlanJob) -> Option<String> {
        let state = self.context.state;
        if self.leniency.is_run_by_hand || !state.ledger.has_bars(self.target) {
            return None;
        }
        let PreparedRelease { commit, inputs, spec, description, .. } = self.release;
        let origin = Origin {
            commit: commit.clone(),
            inputs: inputs.clone(),
            keeps_versions: false,
            ..default_origin(self.plan, self.context.git_ref, Trigger::Promote)
        };
        let Ok(tree) = Tree::load(commit.tree, self.context.history.objects(), Some(&self.plan.tree)) else {
            return Some(format!("does not get {description}, whose files cannot be read"));
        };
        let bar = state.ledger.bar_on(self.target, spec, &origin, &Outputs::new(), &tree)?;
        let command = deploy_again(state, self.plan, job, self.target, None);
        Some(format!("does not get {description}: {}, and {command} deploys it all the same", bar.explain()))
    }

    /// Objects if the target has a hotfix, or a promotion of a newer release.
    fn newer_live_release(&self) -> Option<String> {
        if self.leniency.force {
            return None;
        }
        let live = self.context.state.ledger.presumed_release(self.target)?;
        let release = &self.release.description;
        if self.is_hotfix(live) {
            return Some(format!(
                "keeps {}, a hotfix deployed after {} had that version, and does not get {release}; {} overwrites it",
                live.describe(),
                self.release.promotion.from,
                force_promotion(self.target)
            ));
        }
        if self.is_older_than(&live.promoted_from) {
            return Some(format!("keeps {}, which is newer than {release}", live.describe()));
        }
        None
    }

    /// Tells whether `live` is something else, deployed straight to the target after the source got the candidate.
    fn is_hotfix(&self, live: &Release) -> bool {
        let source = self.candidate.newest();
        let has_same_versions = live.versions() == source.versions();
        let was_adopted = live.run == 0;
        let differs = live.origin.commit.id != source.origin.commit.id || !has_same_versions;
        live.promoted_from.is_empty() && live.id > self.arrival(live).id && !was_adopted && differs
    }

    /// Returns the release with which the source got what `live` lacks: the version, or else the settings.
    fn arrival(&self, live: &Release) -> &Release {
        let source = self.candidate.newest();
        if live.version().is_some() && live.versions() == source.versions() { source } else { &self.candidate.arrival }
    }

    /// Objects if either side was adopted or is unknown, and nothing shows that the source's release is the newer one.
    ///
    /// The numbers of adopted releases tell only the order in which belay came across them.
    fn possible_downgrade(&self) -> Option<String> {
        if self.leniency.force {
            return None;
        }
        let ledger = &self.context.state.ledger;
        let kept = match (ledger.good(self.target), ledger.doubt(self.target)) {
            (Some(live), _) if self.may_be_newer(live) => live.describe(),
            (None, Some(Doubt::Unknown { version: Some(seen), last_release, .. }))
                if self.may_be_newer_version(seen, *last_release) =>
            {
                format!("version {}", printable(seen))
            }
            (None, Some(Doubt::Unobserved | Doubt::Unknown { .. })) if self.candidate.arrival.run == 0 => {
                "what it runs".to_owned()
            }
            _ => return None,
        };
        let release = &self.release.description;
        Some(format!("keeps {kept}, which may be newer than {release}; {} overwrites it", force_promotion(self.target)))
    }

    /// `seen` is the version that the target ran when `last_release` was the state's newest release.
    fn may_be_newer_version(&self, seen: &str, last_release: ReleaseId) -> bool {
        let arrival = &self.candidate.arrival;
        // An empty state deploys the source again, however old the version in Git is.
        if is_higher_version(Some(seen), arrival.version()) {
            return true;
        }
        arrival.id <= last_release && !is_higher_version(arrival.version(), Some(seen))
    }

    fn may_be_newer(&self, live: &Release) -> bool {
        let arrival = self.arrival(live);
        if live.run > 0 && arrival.run > 0 {
            return false;
        }
        let has_arrived_since = arrival.known_start().is_some_and(|start| start >= live.started);
        !has_arrived_since && !is_higher_version(arrival.version(), live.version())
    }
}

/// Compares versions such as `7` and `v1.4.2`. Others, such as commit ids, have no order.
fn is_higher_version(version: Option<&str>, other: Option<&str>) -> bool {
    let numbers = |version: Option<&str>| -> Option<Vec<u16>> {
        version?.trim_start_matches('v').split('.').map(|part| part.parse().ok()).collect()
    };
    match (numbers(version), numbers(other)) {
        (Some(own), Some(theirs)) => own > theirs,
        _ => false,
    }
}

/// Tells whether the run that left a mark passed, but made no release.
fn ran_without_deploying(mark: &Mark) -> bool {
    mark.hold.is_none() && mark.proof.release.is_none() && mark.run > Some(0)
}
