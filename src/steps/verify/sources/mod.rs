//! The contract of a health source, and a file for each kind of source.

mod http;
mod logs;
mod prometheus;
mod script;

use super::sampler::Sampler;
use crate::model::analysis::Evidence;
use crate::model::entities::Probe;
use crate::system::progress::Fallible;

/// Gathers the evidence of one health source, over one window.
pub(super) trait Source {
    /// Sets up new evidence. `earlier` is the previous release's, if this one is to be compared with that.
    fn open(&self, sampler: &Sampler, evidence: &mut Evidence, earlier: Option<&Evidence>) -> Fallible<()>;

    /// Adds one round. An error leaves a gap in the evidence, and does not end the step.
    fn sample(&mut self, sampler: &Sampler, evidence: &mut Evidence, round: usize) -> Fallible<()>;
}

pub(super) fn of(probe: &Probe) -> Box<dyn Source + '_> {
    match probe {
        Probe::Prometheus { server, query, login } => Box::new(prometheus::Prometheus::new(server, query, login)),
        Probe::Http(request) => Box::new(http::HttpProbe(request)),
        Probe::Logs(wanted) => Box::new(logs::LogReader::new(wanted)),
        Probe::Script { script, env } => Box::new(script::ScriptProbe { script, env }),
    }
}
