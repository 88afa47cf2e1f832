//! What is on one target, and what keeps deployments away from it.

use std::sync::Arc;

use crate::base::time::Time;
use crate::engine::{Bar, Doubt, Equivalents, MOST_BARS, Release, ReleaseStatus};
use crate::model::catalog::TargetId;

/// What belay knows of one target.
#[derive(Clone, Debug, Default)]
pub struct TargetState {
    /// The last successful release that nobody rolled back, which the manual calls the live one.
    pub good: Option<Arc<Release>>,
    /// A release whose changes are on the target in place of the good one's: it is being
    /// deployed, is being undone, or failed and was left.
    pub unconfirmed_release: Option<Arc<Release>>,
    pub paused: Option<Pause>,
    /// Why a person has to look at it.
    pub attention: Option<String>,
    /// From when to when releases that have since been undone were last on it. A `verify` step's baseline has to end
    /// before that.
    pub disturbed: Option<(Time, Time)>,
    /// What has been rolled back by hand, oldest first.
    pub bars: Vec<Bar>,
    /// Why it may be running something although it has no good release.
    pub doubt: Option<Doubt>,
    /// Empty unless several pipelines have run since the last change. It is not stored, but found again in the history.
    pub equivalents: Equivalents,
}

/// Who has stopped deployments to a target, and why.
#[derive(Clone, Debug)]
pub struct Pause {
    pub by: String,
    pub reason: Option<String>,
    pub at: Time,
    /// Whether belay has paused it because it is the old name of a renamed target, which another ref still uses. Such a
    /// pause stays with that name, and does not pass to the new one.
    pub is_for_second_name: bool,
}

impl TargetState {
    /// Returns the release that has failed or is being taken back, and that may still be running.
    pub fn unconfirmed(&self) -> Option<&Arc<Release>> {
        self.unconfirmed_release.as_ref().filter(|release| release.status != ReleaseStatus::Deploying)
    }

    /// Returns the release whose changes are on the target, whether or not it has succeeded.
    pub fn last_deployed_release(&self) -> Option<&Arc<Release>> {
        self.unconfirmed_release.as_ref().or(self.good.as_ref())
    }

    /// Tells whether nothing has happened to it, so that at most a doubt is kept.
    pub fn is_untouched(&self) -> bool {
        self.last_deployed_release().is_none()
            && self.paused.is_none()
            && self.attention.is_none()
            && self.bars.is_empty()
    }

    /// Returns the release that runs and promotions go on from: the good one, or one whose result was lost.
    ///
    /// That one may be running. Going on from the good release before it would be a downgrade.
    pub(crate) fn presumed_release(&self) -> Option<&Arc<Release>> {
        let lost = self.unconfirmed_release.as_ref().filter(|release| release.is_result_lost && !release.succeeded);
        lost.or(self.good.as_ref())
    }

    /// Returns the first deployment that has failed only on health, if that is what the target has.
    pub fn unhealthy_first_release(&self) -> Option<&Arc<Release>> {
        let unconfirmed_release = self.unconfirmed_release.as_ref()?;
        let has_failed_on_health = !unconfirmed_release.late_health?.is_of_interruption();
        (self.good.is_none() && has_failed_on_health).then_some(unconfirmed_release)
    }

    /// Returns the deployment by script that was cut off when the state was lost, if that is what the target has.
    pub fn interrupted_release(&self) -> Option<&Arc<Release>> {
        let unconfirmed_release = self.unconfirmed_release.as_ref()?;
        unconfirmed_release.late_health?.is_of_interruption().then_some(unconfirmed_release)
    }

    /// Returns the failed release that belay keeps watching, as it may yet turn out to have worked.
    pub fn recoverable_release(&self) -> Option<&Arc<Release>> {
        self.unhealthy_first_release().or(self.interrupted_release())
    }

    /// Tells whether it has releases of its own, rather than those that it has passed on to a successor.
    pub fn has_own_releases(&self, target: &TargetId) -> bool {
        self.good.iter().chain(&self.unconfirmed_release).any(|release| release.target == *target)
    }

    /// Returns the target that `target`, whose state this is, was renamed to. Its releases have that other name then,
    /// and it is kept only so that its objects can be removed.
    pub fn successor(&self, target: &TargetId) -> Option<&TargetId> {
        self.good.iter().chain(&self.unconfirmed_release).map(|release| &release.target).find(|other| *other != target)
    }

    /// Returns the bar on the versions of a release, if there is one.
    pub fn bar_on_versions(&self, release: &Release) -> Option<&Bar> {
        if self.bars.is_empty() {
            return None;
        }
        let contents = release.contents();
        self.bars.iter().find(|bar| bar.is_on_versions && bar.covers_fields(&contents))
    }

    /// Lists the bars that a summary may carry. The others hold the values of settings.
    pub(crate) fn bars_on_versions(&self) -> Vec<Bar> {
        self.bars.iter().filter(|bar| bar.is_on_versions).cloned().collect()
    }

    pub(crate) fn add_bars(&mut self, bars: Vec<Bar>) {
        for bar in bars {
            self.bars.retain(|old| old.fields != bar.fields || old.files != bar.files);
            self.bars.push(bar);
        }
        self.bars.drain(..self.bars.len().saturating_sub(MOST_BARS));
    }

    /// Lifts the bars that a release ends by succeeding: those that a person has deployed past with it, and if it
    /// brings a new version that is not barred, all that came from its pipeline.
    ///
    /// Call this before the release becomes the target's good one, as it is compared with that.
    pub(crate) fn lift_bars_for(&mut self, release: &Release) {
        if self.bars.is_empty() {
            return;
        }
        let is_new_version = self.good.as_ref().is_some_and(|live| !live.has_versions_of(release))
            && self.bar_on_versions(release).is_none();
        let contents = release.contents();
        self.bars.retain(|bar| {
            let is_overruled = release.origin.trigger.is_by_hand() && bar.covers_fields(&contents);
            // After a hotfix from another pipeline, the first may still be asking for what is barred.
            let is_outdated = is_new_version && bar.pipeline == release.origin.pipeline;
            !is_overruled && !is_outdated
        });
    }

    /// Returns the release that the target goes back to if `undone` fails.
    pub(crate) fn release_to_restore(&self, undone: &Release) -> Option<Arc<Release>> {
        let equivalents = self.equivalents.as_of(self.good.as_ref());
        equivalents.to_undo(undone).filter(|release| release.defect().is_none()).cloned()
    }

    pub(crate) fn set_good(&mut self, release: Arc<Release>) {
        self.equivalents = self.equivalents.as_of(self.good.as_ref());
        self.equivalents.push(release.clone());
        if self.equivalents.releases().len() == 1 {
            self.equivalents = Equivalents::default();
        }
        self.good = Some(release);
    }
}
