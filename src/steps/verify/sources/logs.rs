//! Reads what pods have logged since the last round.

use std::collections::HashMap;

use regex::RegexSet;

use super::Source;
use crate::base::time::Time;
use crate::model::analysis::{Against, Evidence, Logs, is_error};
use crate::model::entities::PodLogs;
use crate::steps::verify::Sampler;
use crate::system::cluster::{self, Pod};
use crate::system::progress::{Fallible, Fault};

/// On each side. More would tell little more, and each costs a request a round.
const MOST_PODS: usize = 10;

pub(super) struct LogReader<'a> {
    wanted: &'a PodLogs,
    /// Logs are read from when the window opened, or went on after a restart.
    opened: Time,
    /// The time of the last line that has been read of each container.
    cursors: HashMap<String, jiff::Timestamp>,
    /// How often each pod had restarted at the last round.
    restarts: HashMap<String, u64>,
}

impl Source for LogReader<'_> {
    fn open(&self, _: &Sampler, evidence: &mut Evidence, earlier: Option<&Evidence>) -> Fallible<()> {
        evidence.logs = Some(earlier.and_then(|old| old.logs.as_ref()).map(Logs::after).unwrap_or_default());
        Ok(())
    }

    fn sample(&mut self, sampler: &Sampler, evidence: &mut Evidence, round: usize) -> Fallible<()> {
        let wanted = self.wanted;
        let (has_stable, logs) = (evidence.against == Against::Stable, evidence.logs.get_or_insert_default());
        logs.pods.resize(round + 1, 0);
        if has_stable {
            logs.baseline_pods.resize(round + 1, 0);
        }
        let [errors, ignored] =
            [&wanted.errors, &wanted.ignore].map(|all| RegexSet::new(all).map_err(|error| error.to_string()));
        let (errors, ignored) = (errors?, ignored?);
        let selector = wanted.selector.as_ref().map(|selector| sampler.of.scope.render(selector)).transpose();
        let tracks =
            sampler.of.host.tracks(sampler.of.launch, selector.map_err(|error| error.explain())?.as_deref())?;
        let mut problem = tracks.new.is_empty().then(|| Fault::from("the release has no pods that are running"));
        let stable = tracks.stable.iter().take(if has_stable { MOST_PODS } else { 0 }).map(|pod| (pod, true));
        for (pod, is_stable) in tracks.new.iter().take(MOST_PODS).map(|pod| (pod, false)).chain(stable) {
            let known = self.restarts.insert(format!("{}/{}", pod.namespace, pod.name), pod.restarts);
            *if is_stable { &mut logs.baseline_restarts } else { &mut logs.restarts } +=
                pod.restarts.saturating_sub(known.unwrap_or(pod.restarts));
            let lines = match self.new_lines(&tracks.api, pod, wanted.container.as_deref()) {
                Ok(found) => found,
                Err(fault) => {
                    problem = Some(fault);
                    continue;
                }
            };
            (if is_stable { &mut logs.baseline_pods } else { &mut logs.pods })[round] += 1;
            logs.lines += if is_stable { 0 } else { lines.len() as u64 };
            let counts = |line: &&String| {
                if errors.is_empty() { is_error(line) } else { errors.is_match(line) }
            };
            for line in lines.iter().filter(counts).filter(|line| !ignored.is_match(line)) {
                logs.add_error(round, &sampler.of.site.masked(line), is_stable);
            }
        }
        problem.map_or(Ok(()), Err)
    }
}

impl<'a> LogReader<'a> {
    pub fn new(wanted: &'a PodLogs) -> Self {
        Self { wanted, opened: Time::now(), cursors: HashMap::new(), restarts: HashMap::new() }
    }

    fn new_lines(&mut self, api: &crate::system::cluster::Api, pod: &Pod, only: Option<&str>) -> Fallible<Vec<String>> {
        let (mut lines, opened) = (Vec::new(), jiff::Timestamp::from_millisecond(self.opened.0).unwrap_or_default());
        let mut containers = pod.containers.iter().filter(|(name, _)| only.is_none_or(|only| only == *name)).peekable();
        containers
            .peek()
            .ok_or_else(|| format!("the pod {} has no container `{}`", pod.name, only.unwrap_or_default()))?;
        if let Some((name, _)) = containers.clone().find(|(_, is_waiting)| **is_waiting) {
            return Err(format!("the container {name} of {} is not running", pod.name).into());
        }
        for (name, _) in containers {
            let cursor = self.cursors.entry(format!("{}/{}/{name}", pod.namespace, pod.name)).or_insert(opened);
            let (text, after) = (cluster::log_since(api, pod, name, &cursor.to_string())?, *cursor);
            let stamped = text.lines().filter_map(|line| line.split_once(' '));
            // The server rounds the time that it is given down to a second.
            for (time, line) in
                stamped.filter_map(|(time, line)| Some((time.parse().ok().filter(|time| *time > after)?, line)))
            {
                *cursor = after.max(time);
                lines.push(line.to_owned());
            }
        }
        Ok(lines)
    }
}
