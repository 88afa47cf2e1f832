//! Chooses what each source is compared with: its limits, the stable release beside a canary, or the previous release.

use serde_json::json;

use super::context::VerifyContext;
use super::kind::Mode;
use crate::base::snapshot::ObjectId;
use crate::engine::Launch;
use crate::model::analysis::{Against, Evidence, Verification};
use crate::model::entities::{HealthSource, Probe};
use crate::steps::kubernetes::KubernetesSpec;

pub(super) struct Comparison {
    pub against: Against,
    /// Whether the source is inconclusive if that baseline turns out to be missing.
    pub is_required: bool,
}

/// Tells whether the new release runs as a canary, beside the stable release.
pub(super) fn is_canary(context: &VerifyContext, source: &HealthSource, mode: Mode) -> bool {
    if mode == Mode::Canary {
        return true;
    }
    if context.launch.context.spec.deploys_to_cluster() {
        return context.host.has_canary(context.launch);
    }
    if let Probe::Logs(logs) = &source.probe {
        let selector = logs.selector.as_ref().and_then(|selector| context.scope.render(selector).ok());
        let tracks = context.host.tracks(context.launch, selector.as_deref());
        return tracks.is_ok_and(|tracks| !tracks.stable.is_empty());
    }
    // belay cannot see a canary that a script has made, so it takes the source's word for it.
    mode != Mode::Previous && source.tells_tracks_apart()
}

pub(super) fn choose(launch: &Launch, source: &HealthSource, mode: Mode, is_canary: bool) -> Comparison {
    let limits_only = Comparison { against: Against::Threshold, is_required: false };
    let can_measure_stable = source.baseline.is_some() || (is_canary && source.tells_tracks_apart());
    match mode {
        // Logs have no limits, so they are compared with a release in this mode too.
        Mode::Threshold if !matches!(source.probe, Probe::Logs(_)) => limits_only,
        Mode::Canary if source.tells_tracks_apart() => Comparison { against: Against::Stable, is_required: true },
        Mode::Canary => limits_only,
        Mode::Previous => Comparison { against: Against::Previous, is_required: true },
        // A target's first release has no stable release beside it.
        _ if can_measure_stable => Comparison { against: Against::Stable, is_required: launch.live.is_some() },
        _ => Comparison { against: Against::Previous, is_required: false },
    }
}

/// Returns a hash of what a source measures. Samples are compared only with samples of the same definition.
pub(super) fn definition_of(probe: &Probe) -> String {
    let measured = match probe {
        // What counts as an error may be refined without making the old logs worthless.
        Probe::Logs(logs) => json!((&logs.selector, &logs.container)),
        _ => json!(probe),
    };
    let hash = ObjectId::sha256(measured.to_string().as_bytes()).to_string();
    format!("{hash:.16}")
}

/// Finds the previous release's evidence of the same source.
///
/// A canary's numbers may differ from those of a whole rollout, so the step with the same id comes first.
pub(super) fn find_previous<'a>(earlier: &'a [Verification], step: &str, current: &Evidence) -> Option<&'a Evidence> {
    let of_same_step = earlier.iter().filter(|verification| verification.step == step);
    let of_other_steps = earlier.iter().filter(|verification| verification.step != step);
    let mut candidates = of_same_step.chain(of_other_steps).flat_map(|verification| &verification.sources);
    candidates.find(|old| old.name == current.name && old.definition == current.definition)
}
