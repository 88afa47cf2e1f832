//! Why belay does not know what runs on a target, and which targets it has yet to look at.

use std::collections::BTreeMap;

use crate::engine::{Ledger, Release, ReleaseId, Targets, Trigger, version_probe};
use crate::model::catalog::TargetId;

/// Why a target that has no live release may be running something all the same. A release ends the doubt.
#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    /// belay has yet to look.
    Unseen(FirstStart),
    /// belay has looked, and found nothing.
    Vacant,
    /// The target cannot be observed.
    Unobserved,
    /// Something runs there, and belay has no release of it. `version` is what belay has seen.
    Unknown {
        why: String,
        version: Option<String>,
        /// Whether it has been compared with what Git would deploy at that version, and differs in something else.
        differs_at_that_version: bool,
        /// The state's newest release of any target, when belay saw this.
        last_release: ReleaseId,
    },
}

/// What the flags said when a state was first used.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FirstStart {
    /// `--adopt`: what Git says is deployed already.
    pub adopts: bool,
    /// `--fresh`: nothing is deployed yet.
    pub is_fresh: bool,
}

impl Doubt {
    pub fn unknown(ledger: &Ledger, why: String, version: Option<String>) -> Self {
        Self::Unknown { why, version, differs_at_that_version: false, last_release: ledger.last_release }
    }

    /// Tells whether `belay adopt` would be refused, whichever version it named.
    pub fn contradicts_git(&self) -> bool {
        matches!(self, Self::Unknown { differs_at_that_version: true, .. })
    }

    pub fn seen_version(&self) -> Option<&str> {
        match self {
            Self::Unknown { version, .. } => version.as_deref(),
            _ => None,
        }
    }

    /// Tells whether `--fresh` ends the doubt. It does not overrule what belay has seen.
    pub fn yields_to_fresh(&self) -> bool {
        matches!(self, Self::Vacant | Self::Unobserved)
    }

    pub fn explain(&self) -> &str {
        match self {
            Self::Unseen(_) => "belay has yet to look at what runs there",
            Self::Vacant => "belay's state has no release of it",
            Self::Unobserved => "belay's state has no release of it, and belay cannot see what runs there",
            Self::Unknown { why, .. } => why,
        }
    }
}

/// The targets that nothing may change until belay has looked at them. It is listed again at each start.
#[derive(Debug, Default)]
pub struct Looks(BTreeMap<TargetId, Option<LookFailure>>);

/// Why the last look at a target has shown nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct LookFailure {
    pub problem: String,
    /// Whether the target could not be reached, so that a deployment could not begin either.
    pub is_outage: bool,
}

impl Looks {
    /// Lists the targets that were never looked at, and those whose adoption by an earlier belay has yet to be checked.
    pub fn due_in(targets: &Targets) -> Self {
        let mut looks = Self::default();
        for (target, state) in targets {
            let is_unseen = matches!(state.doubt, Some(Doubt::Unseen(_)));
            let is_unchecked = state.good.as_deref().is_some_and(awaits_check) && state.has_own_releases(target);
            if is_unseen || is_unchecked {
                looks.add(target);
            }
        }
        looks
    }

    pub fn targets(&self) -> impl Iterator<Item = &TargetId> {
        self.0.keys()
    }

    pub fn contains(&self, target: &TargetId) -> bool {
        self.0.contains_key(target)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn failure(&self, target: &TargetId) -> Option<&LookFailure> {
        self.0.get(target)?.as_ref()
    }

    /// Says why work on a target has to wait. A person may go on where waiting would not help.
    pub fn obstacle(&self, target: &TargetId, trigger: Trigger) -> Option<String> {
        let Some(failure) = self.0.get(target)? else { return Some("belay is looking at what runs there".to_owned()) };
        let is_by_person = trigger.is_by_hand() || matches!(trigger, Trigger::Rollback | Trigger::Remove);
        if is_by_person && !failure.is_outage {
            return None;
        }
        Some(format!("belay cannot see what runs there, and keeps trying: {}", failure.problem))
    }

    pub(crate) fn add(&mut self, target: &TargetId) {
        self.0.entry(target.clone()).or_default();
    }

    pub(crate) fn fail(&mut self, target: &TargetId, failure: LookFailure) {
        if let Some(last_failure) = self.0.get_mut(target) {
            *last_failure = Some(failure);
        }
    }

    /// Returns whether the target was waiting for a look.
    pub(crate) fn remove(&mut self, target: &TargetId) -> bool {
        self.0.remove(target).is_some()
    }
}

/// Tells whether a release was adopted by a belay that never looked, and can be compared with its target.
pub fn awaits_check(release: &Release) -> bool {
    release.run == 0 && release.adoption.is_none() && release.spec.can_be_looked_at()
}

/// Has every target whose releases can be observed wait for a look, for a state that may be behind them.
pub fn look_at_all_deployed(ledger: &mut Ledger) {
    look_at_deployed(ledger, ledger.targets.keys().cloned().collect());
}

/// The same for some targets.
pub fn look_at_deployed(ledger: &mut Ledger, targets: Vec<TargetId>) {
    for target in targets {
        let Some(state) = ledger.targets.get(&target) else { continue };
        let Some(last) = state.last_deployed_release().filter(|last| last.target == target) else { continue };
        // The tip may have an `observe` script that the release's own commit lacked.
        let has_way_to_look = last.spec.is_restorable() || version_probe(ledger, last).is_some();
        if has_way_to_look && !last.spec.is_delegated() {
            ledger.looks.add(&target);
        }
    }
}
