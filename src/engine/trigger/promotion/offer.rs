//! What a promotion would put on one target.

use std::sync::Arc;

use super::candidate::Candidate;
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::Commit;
use crate::engine::{Ledger, Promotion, Release, Wait};
use crate::model::catalog::TargetId;
use crate::model::plan::{DeploymentSpec, Fingerprint, InputValues, JobContent};
use crate::model::statement::Statement;

/// Why a target gets no release.
///
/// `from` is the source environment. `about_newer` is a clause on why a newer release was passed over, or is empty.
#[derive(Debug)]
pub(super) enum NotPromoted {
    Frozen(Wait),
    NothingProved { from: String, about_newer: Statement },
    Unplannable,
    DidNotExist { from: String },
    HadAnotherName { from: String, about_newer: Statement },
    Broken { from: String, problem: Box<Diagnostic> },
    Objection(Statement),
}

impl NotPromoted {
    /// Returns words that follow the target's label.
    pub fn explain(self) -> Statement {
        match self {
            Self::Frozen(freeze) => format!("is frozen until {freeze}").into(),
            Self::NothingProved { from, about_newer } => {
                about_newer.preceded_by(format!("has nothing to get: {from} has proved no release"))
            }
            Self::Unplannable => "cannot be planned at the proved commit".into(),
            Self::DidNotExist { from } => format!("did not exist at the commit that {from} proved").into(),
            Self::HadAnotherName { from, about_newer } => about_newer.preceded_by(format!(
                "had another name, or none, at the commit that {from} proved, and gets the next release that {from} \
                 proves"
            )),
            Self::Broken { from, problem } => {
                Statement::quoting(&problem).preceded_by(format!("is broken at the commit that {from} proved: "))
            }
            Self::Objection(objection) => objection,
        }
    }
}

/// A release that a target could get, and whether it should.
pub(super) struct Offer {
    pub release: PreparedRelease,
    /// Why the target is not to get the release now.
    pub objection: Option<Statement>,
    /// Whether the target has the release already.
    pub is_live: bool,
}

impl Offer {
    /// Returns the release to deploy, or the objection to it.
    pub fn accept(self) -> Result<PreparedRelease, NotPromoted> {
        match self.objection {
            Some(objection) => Err(NotPromoted::Objection(objection)),
            None => Ok(self.release),
        }
    }
}

/// A release that the source has proved, made ready for one target.
pub(super) struct PreparedRelease {
    /// The commit whose files are deployed, which may be older than the tip.
    pub commit: Arc<Commit>,
    pub inputs: InputValues,
    pub spec: Arc<DeploymentSpec>,
    /// Covers the promoted versions and the inputs too, so it differs from the plan's fingerprint for the target.
    pub fingerprint: Fingerprint,
    pub promotion: Promotion,
    /// Names the release and its source, for messages.
    pub description: String,
}

impl PreparedRelease {
    /// Combines the candidate's versions with `content`, which is the target's own at the candidate's commit.
    ///
    /// `given` has the inputs of the request. They override the source's, except those that made its versions.
    pub fn new(candidate: &Candidate, content: &JobContent, source_environment: &str, given: &InputValues) -> Self {
        let source = candidate.newest();
        let spec = DeploymentSpec { promoted: source.versions_with_pins(), ..DeploymentSpec::clone(&content.spec) };

        let mut inputs = source.inputs.clone();
        inputs.extend(given.clone());
        // The source's defaults are part of what it proved only where they made its version.
        for pin in source.pins.values() {
            inputs.extend(pin.values.clone());
        }

        let identity = serde_json::json!([content.fingerprint, source.spec.script_files, spec.promoted, inputs]);
        Self {
            commit: candidate.planned.commit.clone(),
            fingerprint: Fingerprint::combine([identity.to_string()]),
            inputs,
            spec: Arc::new(spec),
            promotion: Promotion {
                from: source_environment.to_owned(),
                sources: candidate.releases.iter().map(|release| release.id).collect(),
            },
            description: format!("{} from {source_environment}", source.describe()),
        }
    }

    pub fn can_share_run_with(&self, other: &Self) -> bool {
        self.commit.id == other.commit.id && self.inputs == other.inputs
    }

    /// Tells whether a target has this release, which was prepared from `source`, and nothing unconfirmed on top.
    pub fn is_live_on(&self, target: &TargetId, source: &Release, ledger: &Ledger) -> bool {
        let Some(state) = ledger.targets.get(target) else { return false };
        if state.unconfirmed_release.is_some() {
            return false;
        }
        let Some(live) = &state.good else { return false };
        live.fingerprint == self.fingerprint || self.matches_direct_deployment(live, source)
    }

    /// Tells whether another pipeline has deployed the same version and settings, without a promotion.
    fn matches_direct_deployment(&self, live: &Release, source: &Release) -> bool {
        let old = &live.spec;
        let new = &self.spec;
        let has_same_settings = old.service == new.service
            && old.layer == new.layer
            && old.infrastructure == new.infrastructure
            && old.files == new.files
            && (old.script_files == source.spec.script_files || old.script_files == new.script_files);
        live.promoted_from.is_empty()
            && live.version().is_some()
            && live.versions_with_pins() == new.promoted
            && has_same_settings
    }
}
