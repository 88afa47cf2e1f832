//! Chooses what each source is compared with.

use super::kind::{Mode, Window};
use super::sources::Source;
use super::{Sampler, Verifier};
use crate::base::snapshot::ObjectId;
use crate::model::analysis::{Against, Evidence, Verification};
use crate::model::entities::{HealthSource, Probe};
use crate::steps::kubernetes::KubernetesSpec;
use crate::system::progress::Fallible;
use serde_json::json;

impl<'a> Sampler<'a> {
    pub fn new(of: &'a Verifier<'a>, source: &'a HealthSource, window: Window) -> Self {
        let is_canary = match (window.mode, &source.probe) {
            (Mode::Canary, _) => true,
            _ if of.launch.setting.spec.deploys_to_cluster() => of.host.has_canary(of.launch),
            (_, Probe::Logs(logs)) => {
                let selector = logs.selector.as_ref().and_then(|selector| of.scope.render(selector).ok());
                of.host.tracks(of.launch, selector.as_deref()).is_ok_and(|tracks| !tracks.stable.is_empty())
            }
            // belay cannot see a canary that a script has made, so it takes the source's word for it.
            (mode, _) => mode != Mode::Previous && source.tells_tracks_apart(),
        };
        Self { of, source, window, is_canary }
    }

    /// Also returns whether the source is inconclusive without that.
    fn against(&self) -> (Against, bool) {
        let (source, has_stable) = (self.source, self.of.launch.live.is_some());
        match self.window.mode {
            Mode::Threshold if !matches!(source.probe, Probe::Logs(_)) => (Against::Threshold, false),
            Mode::Canary if source.tells_tracks_apart() => (Against::Stable, true),
            Mode::Canary => (Against::Threshold, false),
            Mode::Previous => (Against::Previous, true),
            _ if source.baseline.is_some() || self.is_canary && source.tells_tracks_apart() => {
                (Against::Stable, has_stable)
            }
            _ => (Against::Previous, false),
        }
    }

    pub fn open(&self, source: &dyn Source, earlier: &[Verification]) -> Fallible<Evidence> {
        let (name, kind) = (self.source.name.clone(), self.source.probe.kind().to_owned());
        let (against, needs_baseline) = self.against();
        // What counts as an error may be refined without making the old logs worthless.
        let measured = if let Probe::Logs(logs) = &self.source.probe {
            json!((&logs.selector, &logs.container))
        } else {
            json!(self.source.probe)
        };
        let definition = format!("{:.16}", ObjectId::sha256(measured.to_string().as_bytes()).to_string());
        // A canary's numbers may differ from those of a whole rollout, so this step's own come first.
        let (own, others): (Vec<_>, Vec<_>) = earlier.iter().partition(|old| old.step == self.of.launch.step.id);
        let mut sources = own.into_iter().chain(others).flat_map(|old| &old.sources);
        let earlier = sources
            .find(|old| (&old.name, &old.definition) == (&name, &definition))
            .filter(|_| against == Against::Previous);
        let mut evidence = Evidence { name, kind, definition, against, needs_baseline, ..Evidence::default() };
        source.open(self, &mut evidence, earlier)?;
        let with = match against {
            Against::Threshold => "its limits",
            Against::Stable => "the stable release",
            Against::Previous => "the previous release",
        };
        self.of.site.log().say(&format!("{}: held against {with}", evidence.name));
        Ok(evidence)
    }
}
