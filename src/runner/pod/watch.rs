//! Takes a pod from any state to its step's report. Each look acts only on what the cluster says.

use std::io;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::log_follower::Tail;
use super::manifests::{GO, LOADER, MAIN};
use super::{Given, Placed};
use crate::engine::Report;
use crate::model::manifest::{array, text};
use crate::runner::attempt::Attempt;
use crate::runner::local::supervisor::{STARTED, STOP, TIME_TO_EXIT};
use crate::system::cluster::{self, Address, Api};
use crate::system::files::write_durably;
use crate::system::progress::Fallible;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// How long a container may be stuck, as on an image that cannot be pulled.
const PATIENCE: Duration = Duration::from_secs(20);
/// Made once the script has been sent a signal, after which its exit status says nothing.
const TOLD: &str = "told";
const MOST_COPIES: u32 = 3;

pub(super) struct Watch<'a> {
    pub attempt: &'a Attempt<'a>,
    pub api: &'a Api<'a>,
    pub placed: &'a Placed,
    pub given: &'a Given,
    /// The script and its secret files, until they are in the pod.
    pub files: BTreeMap<PathBuf, String>,
    pub pod: Address,
    pub tail: Tail,
    pub stuck_since: Option<Instant>,
    pub stopped_since: Option<Instant>,
    pub failed_copies: u32,
    /// Whether the loader has been told to end, by this daemon.
    pub is_released: bool,
}

fn state<'a>(pod: &'a Value, container: &str) -> &'a Value {
    let all = ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|list| array(&pod["status"][list]));
    all.into_iter().find(|status| status["name"] == container).map_or(&Value::Null, |status| &status["state"])
}

impl Watch<'_> {
    /// Returns `None` while the step is under way.
    pub fn look(&mut self) -> Fallible<Option<Report>> {
        let is_stopped = self.attempt.folder.join(STOP).exists();
        let has_started = self.attempt.folder.join(STARTED).exists();
        let Some(pod) = self.api.get(&self.pod)? else {
            self.tail.say(if is_stopped { "its pod has been stopped" } else { "its pod has been deleted" });
            return Ok(Some(if is_stopped { Report::Stopped } else { self.lost("its pod was deleted") }));
        };
        let (main, is_going) = (state(&pod, MAIN), !pod["metadata"]["deletionTimestamp"].is_null());
        let ended = &main["terminated"];
        if main["running"].is_object() || ended.is_object() {
            match cluster::whole_log_since(self.api, &self.pod, MAIN, &self.tail.since()) {
                Ok(lines) => self.tail.take(&lines, ended.is_object()),
                Err(fault) if !is_going => self.tail.say(&format!("cannot read its log: {fault}")),
                Err(_) => {}
            }
        }
        if pod["status"]["phase"] == "Failed" && !ended.is_object() || ended["reason"] == "ContainerStatusUnknown" {
            let why =
                format!("its pod has failed: {} {}", text(&pod["status"]["reason"]), text(&pod["status"]["message"]));
            self.tail.say(&why);
            return Ok(Some(if is_stopped { Report::Stopped } else { self.lost(&why) }));
        } else if ended.is_object() && !is_going {
            let is_cut_short = self.attempt.folder.join(TOLD).exists();
            return Ok(self.collect(ended)?.map(|report| if is_cut_short { Report::Stopped } else { report }));
        } else if is_stopped && !has_started {
            return Ok(Some(Report::Unstarted("it was stopped first".to_owned())));
        } else if is_stopped || is_going {
            return if is_going { Ok(None) } else { self.stop(&pod, main["running"].is_object()).map(|()| None) };
        } else if state(&pod, LOADER)["running"].is_object() && !self.is_released {
            return self.release(has_started);
        }
        Ok(self.obstacle(&pod).map(Report::Unstarted))
    }

    /// The pod outlives its script, so that what that has written can be copied out.
    fn stop(&mut self, pod: &Value, is_running: bool) -> Fallible<()> {
        if is_running {
            if self.stopped_since.is_none() {
                std::fs::write(self.attempt.folder.join(TOLD), "")?;
                // An image without a shell gets its signal when the pod is deleted.
                let _ = cluster::exec(self.api, &self.pod, MAIN, "kill 1", io::empty(), io::sink());
            }
            if self.stopped_since.get_or_insert_with(Instant::now).elapsed() < TIME_TO_EXIT {
                return Ok(());
            }
            let _ = self.unload();
        }
        self.api.delete(&self.pod, pod)
    }

    fn lost(&self, why: &str) -> Report {
        if self.attempt.folder.join(STARTED).exists() { Report::Lost } else { Report::Unstarted(why.to_owned()) }
    }

    fn release(&mut self, is_loaded: bool) -> Fallible<Option<Report>> {
        if !is_loaded {
            if let Err(fault) = self.load() {
                let why = format!(
                    "cannot copy its files into the pod: {fault}; belay needs `pods/exec`, and the helper image `sh` and `tar`"
                );
                return Ok(self.is_last_copy().then_some(Report::Unstarted(why)));
            } else if self.placed.is_given_up(&self.attempt.runner.folder) {
                return Ok(Some(Report::Lost));
            }
            write_durably(&self.attempt.folder.join(STARTED), "")?;
        }
        // The loader may end before it can answer.
        self.is_released =
            cluster::exec(self.api, &self.pod, LOADER, &format!(": > {GO}"), io::empty(), io::sink()).is_ok();
        Ok(None)
    }

    fn is_last_copy(&mut self) -> bool {
        self.failed_copies += 1;
        self.failed_copies.is_multiple_of(MOST_COPIES)
    }

    /// Says what keeps the pod from starting, and returns that once it has lasted.
    fn obstacle(&mut self, pod: &Value) -> Option<String> {
        let unplaced =
            array(&pod["status"]["conditions"]).iter().find(|condition| condition["reason"] == "Unschedulable");
        unplaced
            .inspect(|condition| self.tail.say(&format!("its pod waits for a node: {}", text(&condition["message"]))));
        let mut waits = [LOADER, MAIN].into_iter().map(|container| &state(pod, container)["waiting"]);
        let Some(stuck) =
            waits.find(|wait| ["Err", "BackOff", "Invalid"].iter().any(|sign| text(&wait["reason"]).contains(sign)))
        else {
            self.stuck_since = None;
            return None;
        };
        let why = format!("{}: {}", text(&stuck["reason"]), text(&stuck["message"]));
        self.tail.say(&why);
        let is_final = ["InvalidImageName", "ErrImageNeverPull"].contains(&text(&stuck["reason"]));
        (is_final || self.stuck_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE).then_some(why)
    }

    fn collect(&mut self, ended: &Value) -> Fallible<Option<Report>> {
        let failure = match (text(&ended["reason"]), ended["exitCode"].as_i64()) {
            ("StartError" | "ContainerCannotRun", _) => {
                return Ok(Some(Report::Unstarted(text(&ended["message"]).to_owned())));
            }
            ("OOMKilled", _) => Some("ran out of memory; raise its `memory`".to_owned()),
            (_, code) => code.filter(|code| *code != 0).map(|code| format!("exited with status {code}")),
        };
        let failure = match self.unload() {
            Ok(()) => failure,
            Err(_) if !self.is_last_copy() => return Ok(None),
            Err(fault) => failure.or(Some(format!("ended, but its files cannot be copied out of the pod: {fault}"))),
        };
        Ok(Some(self.given.expected.report(&self.given.private, failure)))
    }
}
