//! Probes a URL, and measures its failures and its latency.

use super::Source;
use crate::model::analysis::Evidence;
use crate::model::entities::Http;
use crate::steps::http::Maker;
use crate::steps::verify::Sampler;
use crate::steps::verify::numbers::{FAILURES, Reading};
use crate::system::progress::{Fallible, Fault};

const LATENCY: &str = "latency";

pub(super) struct HttpProbe<'a>(pub &'a Http);

impl Source for HttpProbe<'_> {
    fn open(&self, sampler: &Sampler, evidence: &mut Evidence, earlier: Option<&Evidence>) -> Fallible<()> {
        sampler.open_series(evidence, &[FAILURES, LATENCY], earlier)
    }

    fn sample(&mut self, sampler: &Sampler, evidence: &mut Evidence, round: usize) -> Fallible<()> {
        sampler.read_numbers(evidence, round, |of_stable| self.measure(sampler, of_stable))
    }
}

impl HttpProbe<'_> {
    /// A service that does not answer has failed the probe. That is data, and no gap.
    fn measure(&self, sampler: &Sampler, of_stable: bool) -> Fallible<Reading> {
        let http = Http { url: sampler.template_for(&self.0.url, of_stable).clone(), ..self.0.clone() };
        let scope = sampler.scope(of_stable)?;
        let site = sampler.of.site;
        let maker = Maker { http: &http, scope: &scope, log: site.log(), read: &|path| site.read(path) };
        let answer = maker.exchange(maker.request()?.0.timeout(sampler.time_to_answer()));
        match answer.and_then(|(response, took)| maker.check(&response).map(|()| took).map_err(Fault::Other)) {
            Ok(took) => {
                let milliseconds = took.as_micros() as f64 / 1000.0;
                Ok(([(FAILURES.to_owned(), 0.0), (LATENCY.to_owned(), milliseconds)].into(), None))
            }
            Err(fault) => Ok(([(FAILURES.to_owned(), 1.0)].into(), Some(fault))),
        }
    }
}
