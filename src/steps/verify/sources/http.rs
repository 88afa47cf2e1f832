//! Probes a URL, and measures its failures and its latency.

use std::time::Duration;

use reqwest::RequestBuilder;

use super::Source;
use crate::model::analysis::Evidence;
use crate::model::entities::Http;
use crate::steps::http::{HttpCall, check_response, send};
use crate::steps::verify::sampler::{Sampler, Side};
use crate::steps::verify::series::{self, FAILURES, Reading};
use crate::system::progress::Fallible;

/// The series of response times, in milliseconds.
const LATENCY: &str = "latency";

pub(super) struct HttpProbe<'a>(pub &'a Http);

impl Source for HttpProbe<'_> {
    fn open(&self, sampler: &Sampler, evidence: &mut Evidence, earlier: Option<&Evidence>) -> Fallible<()> {
        series::open(sampler, evidence, &[FAILURES, LATENCY], earlier)
    }

    fn sample(&mut self, sampler: &Sampler, evidence: &mut Evidence, round: usize) -> Fallible<()> {
        series::add_round(sampler, evidence, round, |side| self.measure(sampler, side))
    }
}

impl HttpProbe<'_> {
    /// A service that does not answer has failed the probe. That is a sample, and no gap.
    fn measure(&self, sampler: &Sampler, side: Side) -> Fallible<Reading> {
        let http = Http { url: sampler.template_for(&self.0.url, side).clone(), ..self.0.clone() };
        let scope = sampler.scope(side)?;
        let context = sampler.context;
        let call = HttpCall { http: &http, scope: &scope, log: context.log, read: &|path| context.read_file(path) };
        let request = call.request()?.builder.timeout(sampler.request_timeout());
        match probe(&call, request) {
            Ok(took) => {
                let milliseconds = took.as_micros() as f64 / 1000.0;
                Ok(Reading::of([(FAILURES.to_owned(), 0.0), (LATENCY.to_owned(), milliseconds)]))
            }
            Err(fault) => Ok(Reading { numbers: [(FAILURES.to_owned(), 1.0)].into(), problem: Some(fault) }),
        }
    }
}

/// Returns how long a good answer took.
fn probe(call: &HttpCall, request: RequestBuilder) -> Fallible<Duration> {
    let exchange = send(request, call.log)?;
    check_response(call, &exchange.response)?;
    Ok(exchange.took)
}
