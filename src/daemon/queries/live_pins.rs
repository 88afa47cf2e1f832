//! Works out which pinned versions a preview must use to show what the daemon would do.
//!
//! A pin is what something open-ended, such as a chart's version range, was resolved to for a release. A preview is
//! what `belay render`, `diff` and `plan` show.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::live_versions::{VersionFinder, Versions};
use crate::daemon::store::Store;
use crate::engine::{Ledger, Release, pins_kept_back};
use crate::model::catalog::TargetId;
use crate::model::plan::{DeploymentSpec, PinnedVersions, Plan, PlanJob};
use crate::runner::{LocalState, Preview, TargetPreview};

const GUESSED_VERSIONS: &str =
    "the artifact versions in Git, and a promotion or an earlier run's input may have given it others";

/// The pins of the live releases in a daemon's state folder, which is read when it is first needed.
pub struct LivePins {
    state: Option<LocalState>,
    ledger: OnceCell<Option<Ledger>>,
}

impl LivePins {
    /// `state` is `None` if there is no daemon on this machine.
    pub fn new(state: Option<LocalState>) -> Self {
        Self { state, ledger: OnceCell::new() }
    }

    /// Previews a target with the pins and the artifact versions that the daemon would give it.
    pub fn preview<'a>(
        &'a self,
        preview: &'a Preview<'a>,
        target: &'a TargetId,
        spec: &'a DeploymentSpec,
    ) -> TargetPreview<'a> {
        let pins = self.ledger().map(|ledger| expected_pins(ledger, preview, target)).unwrap_or_default();
        let Versions { promoted, inputs } = VersionFinder { preview, ledger: self.ledger() }.expected(target, spec);
        let mut spec = Cow::Borrowed(spec);
        if !promoted.is_empty() {
            spec.to_mut().promoted = promoted;
        }
        TargetPreview { preview, target, spec, inputs, state: self.state.as_ref(), pins, resolved: Default::default() }
    }

    /// Warns if a live release may have other pins or artifact versions than a preview has taken.
    pub fn caveat(&self, previewed: &TargetPreview) -> Option<String> {
        let mut guesses = Vec::from_iter(guessed_pins(previewed));
        let finder = VersionFinder { preview: previewed.preview, ledger: self.ledger() };
        if finder.depends_on_past_runs(previewed.target, &previewed.spec) {
            guesses.push(GUESSED_VERSIONS.to_owned());
        }
        self.unless_live_is_known(previewed.target, &guesses)
    }

    /// Warns only about pins. That suits a diff between two commits, where a kept version is the same on both sides.
    pub fn caveat_about_pins(&self, previewed: &TargetPreview) -> Option<String> {
        self.unless_live_is_known(previewed.target, guessed_pins(previewed).as_slice())
    }

    /// Words a warning about `guesses`. Returns `None` if there are none, or if the target's live release could be
    /// read.
    fn unless_live_is_known(&self, target: &TargetId, guesses: &[String]) -> Option<String> {
        if guesses.is_empty() || self.ledger().is_some_and(|ledger| ledger.good(target).is_some()) {
            return None;
        }
        if let Some(doubt) = self.ledger().and_then(|ledger| ledger.doubt(target)) {
            return Some(format!("{}, so this takes {}", doubt.explain(), guesses.join("; it also takes ")));
        }
        Some(format!(
            "no live release of it is known here, so this takes {}; give the daemon's `--state` to use those",
            guesses.join("; it also takes ")
        ))
    }

    /// Returns the daemon's ledger, which is read on first use. A state that cannot be read, such as an older belay's,
    /// counts as none.
    fn ledger(&self) -> Option<&Ledger> {
        let read = || {
            let store = Store::open_for_reading(&self.state.as_ref()?.folder.database()).ok()?;
            Some(store.engine_state().load(|spec| spec).ok()?.ledger)
        };
        self.ledger.get_or_init(read).as_ref()
    }
}

/// Describes the ranges that a preview has resolved for want of a pin.
fn guessed_pins(previewed: &TargetPreview) -> Option<String> {
    let resolved = previewed.resolved.borrow();
    if resolved.is_empty() {
        return None;
    }
    let taken: Vec<String> = resolved.iter().map(|(name, version)| format!("{name} is {version}")).collect();
    Some(format!("the newest versions ({}), and a live release may have pinned others", taken.join(", ")))
}

/// Returns the pins that the daemon would deploy a target with. A range that is not among them is resolved anew.
///
/// A target that the commit leaves as it is keeps its live pins. One that it changes gets the live pins of the
/// unchanged targets before it, in earlier stages or a promotion's source, and those that a rollback by hand keeps
/// back.
fn expected_pins(ledger: &Ledger, preview: &Preview, target: &TargetId) -> PinnedVersions {
    let mut handed_on = PinnedVersions::new();
    let mut kept_back = PinnedVersions::new();
    let mut seen = BTreeSet::from([target]);
    let mut to_visit = vec![target];
    while let Some(current) = to_visit.pop() {
        if let Some(live) = ledger.good(current)
            && is_unchanged(live, preview)
        {
            handed_on.extend(live.spec.pinned_versions(&live.outputs));
            continue;
        }
        kept_back.extend(pins_kept_back(&ledger.targets, current));
        for earlier in targets_before(preview, current) {
            if seen.insert(earlier) {
                to_visit.push(earlier);
            }
        }
    }
    kept_back.extend(handed_on);
    kept_back
}

/// Tells whether a previewed commit would leave a live release as it is: some pipeline plans the same, and the preview
/// gives no input another value.
pub(super) fn is_unchanged(live: &Release, preview: &Preview) -> bool {
    if preview.inputs.iter().any(|(name, value)| live.inputs.get(name) != Some(value)) {
        return false;
    }
    let jobs = preview.revision.healthy_plans().filter_map(|plan| plan.job_for(&live.target));
    let mut contents = jobs.flat_map(|job| &job.content);
    contents.any(|content| content.fingerprint == live.fingerprint || content.spec.subject == live.spec.subject)
}

/// Lists the service's targets that come before this one in a pipeline, or that it is promoted from.
fn targets_before<'a>(preview: &Preview<'a>, target: &TargetId) -> Vec<&'a TargetId> {
    let mut before = Vec::new();
    let mut source_environments = BTreeSet::new();
    for plan in preview.revision.healthy_plans() {
        let Some(job) = plan.job_for(target) else { continue };
        source_environments.extend(job.promotion.iter().map(|promotion| &promotion.from));
        before.extend(targets_of_earlier_stages(plan, job));
    }
    for job in preview.revision.healthy_plans().flat_map(|plan| &plan.jobs) {
        before.extend(job.target.iter().filter(|other| source_environments.contains(&other.environment)));
    }
    before.retain(|other| other.service == target.service);
    before
}

fn targets_of_earlier_stages<'a>(plan: &'a Plan, job: &PlanJob) -> Vec<&'a TargetId> {
    let mut earlier_nodes = BTreeSet::new();
    let mut to_visit = job.nodes.clone();
    while let Some(node) = to_visit.pop() {
        for earlier in &plan.nodes[node].after {
            if earlier_nodes.insert(*earlier) {
                to_visit.push(*earlier);
            }
        }
    }
    let jobs = earlier_nodes.into_iter().filter_map(|node| plan.nodes[node].job);
    jobs.filter_map(|index| plan.jobs[index].target.as_ref()).collect()
}
