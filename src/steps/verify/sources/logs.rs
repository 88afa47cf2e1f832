//! Reads what pods have logged since the last round.

use std::collections::HashMap;

use jiff::Timestamp;
use regex::RegexSet;

use super::Source;
use crate::base::time::Time;
use crate::model::analysis::{Against, Evidence, Logs, is_error};
use crate::model::entities::PodLogs;
use crate::steps::verify::sampler::{Sampler, Side};
use crate::system::cluster::{self, Api, Pod};
use crate::system::progress::{Fallible, Fault};

/// More pods would tell little more, and each costs a request a round.
const MAX_PODS_PER_SIDE: usize = 10;

pub(super) struct LogReader<'a> {
    settings: &'a PodLogs,
    /// Logs are read from when the window opened, or went on after a restart.
    opened_at: Time,
    /// The time of the last line that has been read of each container.
    cursors: HashMap<String, Timestamp>,
    /// How often each pod had restarted at the last round.
    restarts: HashMap<String, u64>,
}

impl Source for LogReader<'_> {
    fn open(&self, _: &Sampler, evidence: &mut Evidence, earlier: Option<&Evidence>) -> Fallible<()> {
        let earlier_logs = earlier.and_then(|earlier| earlier.logs.as_ref());
        evidence.logs = Some(earlier_logs.map(Logs::after).unwrap_or_default());
        Ok(())
    }

    /// A pod that cannot be read does not keep the others from being read. The last such problem is returned.
    fn sample(&mut self, sampler: &Sampler, evidence: &mut Evidence, round: usize) -> Fallible<()> {
        let context = sampler.context;
        let has_stable = evidence.against == Against::Stable;
        let logs = evidence.logs.get_or_insert_default();
        logs.pods.resize(round + 1, 0);
        if has_stable {
            logs.baseline_pods.resize(round + 1, 0);
        }
        let filter = ErrorFilter::new(self.settings).map_err(|error| error.to_string())?;
        let selector = match &self.settings.selector {
            Some(selector) => Some(context.scope.render(selector).map_err(|error| error.explain())?),
            None => None,
        };
        let tracks = context.host.tracks(context.launch, selector.as_deref())?;
        let mut sides = vec![(Side::New, &tracks.new)];
        if has_stable {
            sides.push((Side::Stable, &tracks.stable));
        }

        let mut result = Ok(());
        if tracks.new.is_empty() {
            result = Err(Fault::from("the release has no pods that are running"));
        }
        for (side, pods) in sides {
            for pod in pods.iter().take(MAX_PODS_PER_SIDE) {
                self.count_restarts(logs, pod, side);
                let lines = match self.new_lines(&tracks.api, pod) {
                    Ok(lines) => lines,
                    Err(fault) => {
                        result = Err(fault);
                        continue;
                    }
                };
                count_pod(logs, round, side, lines.len());
                for line in lines.iter().filter(|line| filter.is_error(line)) {
                    logs.add_error(round, &context.log.masked(line), side == Side::Stable);
                }
            }
        }
        result
    }
}

impl<'a> LogReader<'a> {
    pub fn new(settings: &'a PodLogs) -> Self {
        Self { settings, opened_at: Time::now(), cursors: HashMap::new(), restarts: HashMap::new() }
    }

    /// Restarts from before a pod was first seen do not count.
    fn count_restarts(&mut self, logs: &mut Logs, pod: &Pod, side: Side) {
        let known = self.restarts.insert(format!("{}/{}", pod.namespace, pod.name), pod.restarts);
        let new_restarts = pod.restarts.saturating_sub(known.unwrap_or(pod.restarts));
        match side {
            Side::New => logs.restarts += new_restarts,
            Side::Stable => logs.baseline_restarts += new_restarts,
        }
    }

    fn new_lines(&mut self, api: &Api, pod: &Pod) -> Fallible<Vec<String>> {
        let opened_at = Timestamp::from_millisecond(self.opened_at.0).unwrap_or_default();
        let mut lines = Vec::new();
        for container in self.containers_to_read(pod)? {
            let cursor = self.cursors.entry(format!("{}/{}/{container}", pod.namespace, pod.name)).or_insert(opened_at);
            let since = *cursor;
            let log = cluster::log_since(api, pod, container, &since.to_string())?;
            for (time, text) in log.lines().filter_map(split_timestamp) {
                // The server rounds the time that it is given down to a second, and so repeats some lines.
                if time > since {
                    // Standard output and standard error are stamped apart, so times may be out of order.
                    *cursor = time.max(*cursor);
                    lines.push(text.to_owned());
                }
            }
        }
        Ok(lines)
    }

    fn containers_to_read<'p>(&self, pod: &'p Pod) -> Fallible<Vec<&'p str>> {
        let chosen = self.settings.container.as_deref();
        let mut containers = Vec::new();
        for (name, is_waiting) in &pod.containers {
            if chosen.is_some_and(|chosen| chosen != name) {
                continue;
            }
            if *is_waiting {
                return Err(format!("the container {name} of {} is not running", pod.name).into());
            }
            containers.push(name.as_str());
        }
        if containers.is_empty() {
            return Err(format!("the pod {} has no container `{}`", pod.name, chosen.unwrap_or_default()).into());
        }
        Ok(containers)
    }
}

/// Notes that one more pod has been read in this round.
fn count_pod(logs: &mut Logs, round: usize, side: Side, line_count: usize) {
    match side {
        Side::New => {
            logs.pods[round] += 1;
            logs.lines += line_count as u64;
        }
        Side::Stable => logs.baseline_pods[round] += 1,
    }
}

fn split_timestamp(line: &str) -> Option<(Timestamp, &str)> {
    let (time, text) = line.split_once(' ')?;
    Some((time.parse().ok()?, text))
}

/// The source's `errors` and `ignore` patterns.
struct ErrorFilter {
    errors: RegexSet,
    ignored: RegexSet,
}

impl ErrorFilter {
    fn new(settings: &PodLogs) -> Result<Self, regex::Error> {
        Ok(Self { errors: RegexSet::new(&settings.errors)?, ignored: RegexSet::new(&settings.ignore)? })
    }

    /// Without patterns of the source's own, belay's idea of an error applies.
    fn is_error(&self, line: &str) -> bool {
        let matches = if self.errors.is_empty() { is_error(line) } else { self.errors.is_match(line) };
        matches && !self.ignored.is_match(line)
    }
}
