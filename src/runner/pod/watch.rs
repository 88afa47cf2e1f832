//! Takes a pod from any state to its step's report. Each poll acts only on what the cluster says.

use std::time::{Duration, Instant};
use std::{fs, io};

use serde_json::Value;

use super::location::PodLocation;
use super::log_follower::LogFollower;
use super::manifests::{GO_FILE, KEEPER, LOADER, MAIN};
use super::private_log;
use super::transfer::FileTransfer;
use crate::engine::Report;
use crate::model::manifest::{array, text};
use crate::runner::attempt::Attempt;
use crate::runner::attempt_folder::{STARTED, STOP};
use crate::runner::logs::deferred;
use crate::runner::script::TIME_TO_EXIT;
use crate::system::cluster::{self, Address, Api};
use crate::system::files::write_durably;
use crate::system::progress::Fallible;

/// How long a container may be stuck, as on an image that cannot be pulled.
const STUCK_TIMEOUT: Duration = Duration::from_secs(20);
/// In the attempt's folder. It exists once the script has been sent a signal, after which its exit status says nothing.
const SIGNALLED_FILE: &str = "told";
const MAX_COPY_TRIES: u32 = 3;

pub(super) struct PodWatch<'a> {
    attempt: &'a Attempt<'a>,
    api: &'a Api<'a>,
    address: &'a Address,
    location: &'a PodLocation,
    transfer: FileTransfer<'a>,
    log: LogFollower,
    stuck_since: Option<Instant>,
    signalled_at: Option<Instant>,
    failed_copies: u32,
    /// Whether this daemon has told the loader to end, and so the script to start.
    has_released_loader: bool,
}

impl<'a> PodWatch<'a> {
    pub fn new(transfer: FileTransfer<'a>, location: &'a PodLocation, log: LogFollower) -> Self {
        Self {
            attempt: transfer.attempt,
            api: transfer.api,
            address: transfer.pod,
            location,
            transfer,
            log,
            stuck_since: None,
            signalled_at: None,
            failed_copies: 0,
            has_released_loader: false,
        }
    }

    /// Looks at the pod, and takes it one step further. Returns `None` while the step is under way.
    pub fn poll(&mut self) -> Fallible<Option<Report>> {
        let is_stopped = self.attempt.has_file(STOP);
        let has_started = self.attempt.has_started();
        let Some(pod) = self.api.get(self.address)? else {
            self.log.say(if is_stopped { "its pod has been stopped" } else { "its pod has been deleted" });
            return Ok(Some(if is_stopped { Report::Stopped } else { self.lost("its pod was deleted") }));
        };
        let main = container_state(&pod, MAIN);
        let termination = &main["terminated"];
        let has_ended = termination.is_object();
        let is_being_deleted = !pod["metadata"]["deletionTimestamp"].is_null();

        if (is_running(&pod, MAIN) || has_ended)
            && let Err(fault) = self.copy_log(&pod, has_ended)
            && !is_being_deleted
        {
            self.log.say(&format!("cannot read its log: {fault}"));
        }

        let status = &pod["status"];
        let has_pod_failed = status["phase"] == "Failed" && !has_ended;
        if has_pod_failed || termination["reason"] == "ContainerStatusUnknown" {
            let why = format!("its pod has failed: {} {}", text(&status["reason"]), text(&status["message"]));
            self.log.say(&why);
            return Ok(Some(if is_stopped { Report::Stopped } else { self.lost(&why) }));
        }
        if has_ended && !is_being_deleted {
            let was_signalled = self.attempt.has_file(SIGNALLED_FILE);
            let Some(report) = self.collect(termination) else { return Ok(None) };
            return Ok(Some(if was_signalled { Report::Stopped } else { report }));
        }
        if is_stopped && !has_started {
            return Ok(Some(Report::Unstarted("it was stopped first".to_owned())));
        }
        if is_being_deleted {
            return Ok(None);
        }
        if is_stopped {
            self.stop(&pod)?;
            return Ok(None);
        }
        if is_running(&pod, LOADER) && !self.has_released_loader {
            if has_started {
                self.release_loader();
                return Ok(None);
            }
            return self.upload_and_start();
        }
        Ok(self.lasting_obstacle(&pod).map(Report::Unstarted))
    }

    pub fn finish_log(self) {
        self.log.finish();
    }

    fn copy_log(&mut self, pod: &Value, has_ended: bool) -> Fallible<()> {
        if !self.transfer.record.has_private_log {
            return self.copy_container_log(pod, has_ended);
        }
        if is_running(pod, KEEPER) || has_ended {
            self.copy_private_log(has_ended)?;
        }
        Ok(())
    }

    fn copy_container_log(&mut self, pod: &Value, has_ended: bool) -> Fallible<()> {
        let lines = cluster::whole_log_since(self.api, self.address, MAIN, &self.log.since())?;
        if self.log.is_behind(&lines)
            && let Err(fault) = self.defer_log_if_needed()
            && !has_ended
            && pod["metadata"]["deletionTimestamp"].is_null()
        {
            // The keeper cannot answer in the moment before it starts. The lines are read again at the next poll.
            return if is_running(pod, KEEPER) { Err(fault) } else { Ok(()) };
        }
        if has_ended {
            self.log.take(&lines);
        } else {
            self.log.take_complete_lines(&lines);
        }
        Ok(())
    }

    /// Copies one chunk of a running script's log, so that a stop is not kept waiting, and all that is left of any other.
    fn copy_private_log(&mut self, has_ended: bool) -> Fallible<()> {
        loop {
            let mut bytes = private_log::read(self.api, self.address, self.log.offset(), has_ended)?;
            let has_more = bytes.len() == private_log::CHUNK_BYTES;
            // A secret is recognised only if its line is masked whole.
            if has_more || !has_ended {
                match bytes.iter().rposition(|byte| *byte == b'\n') {
                    Some(newline) => bytes.truncate(newline + 1),
                    None if has_more => {}
                    None => bytes.clear(),
                }
            }
            if !bytes.is_empty() {
                self.defer_log_if_needed()?;
                self.log.take_bytes(&bytes);
            }
            if !has_more || !has_ended {
                return Ok(());
            }
        }
    }

    /// Holds the log back once a program has published a masked output that its step did not announce.
    ///
    /// It is called after text has been read and before that is copied, so nothing printed since the output is shown.
    fn defer_log_if_needed(&mut self) -> Fallible<()> {
        if !deferred::is_deferred(&self.attempt.log) && private_log::has_masked_output(self.api, self.address)? {
            self.log.defer(&self.attempt.log)?;
        }
        Ok(())
    }

    /// Signals the script, and deletes the pod only if that does not end the script. The pod outlives its script, so
    /// that what the script has written can be copied out.
    fn stop(&mut self, pod: &Value) -> Fallible<()> {
        if is_running(pod, MAIN) {
            if self.signalled_at.is_none() {
                fs::write(self.attempt.folder.join(SIGNALLED_FILE), "")?;
                // An image without a shell gets its signal when the pod is deleted.
                let _ = self.exec(MAIN, "kill 1");
            }
            if self.signalled_at.get_or_insert_with(Instant::now).elapsed() < TIME_TO_EXIT {
                return Ok(());
            }
            let _ = self.transfer.download();
        }
        self.api.delete(self.address, pod)
    }

    /// Returns the report of a pod that has gone without an exit status.
    fn lost(&self, why: &str) -> Report {
        if self.attempt.has_started() { Report::Lost } else { Report::Unstarted(why.to_owned()) }
    }

    fn upload_and_start(&mut self) -> Fallible<Option<Report>> {
        if let Err(fault) = self.transfer.upload() {
            if self.may_retry_copy() {
                return Ok(None);
            }
            let needs = "belay needs `pods/exec`, and the helper image `sh` and `tar`";
            return Ok(Some(Report::Unstarted(format!("cannot copy its files into the pod: {fault}; {needs}"))));
        }
        if self.location.is_abandoned(self.attempt.state_folder()) {
            return Ok(Some(Report::Lost));
        }
        write_durably(&self.attempt.folder.join(STARTED), "")?;
        self.release_loader();
        Ok(None)
    }

    /// A failure is no error, as the loader may end before it can answer. The next poll tries again if need be.
    fn release_loader(&mut self) {
        self.has_released_loader = self.exec(LOADER, &format!(": > {GO_FILE}")).is_ok();
    }

    fn exec(&self, container: &str, script: &str) -> Fallible<()> {
        cluster::exec(self.api, self.address, container, script, io::empty(), io::sink())
    }

    /// Counts a failed copy, and tells whether the next poll may try again.
    fn may_retry_copy(&mut self) -> bool {
        self.failed_copies += 1;
        !self.failed_copies.is_multiple_of(MAX_COPY_TRIES)
    }

    /// Logs what keeps the pod from starting, and returns that reason once there is no point in waiting longer.
    fn lasting_obstacle(&mut self, pod: &Value) -> Option<String> {
        let conditions = array(&pod["status"]["conditions"]);
        if let Some(unschedulable) = conditions.iter().find(|condition| condition["reason"] == "Unschedulable") {
            self.log.say(&format!("its pod waits for a node: {}", text(&unschedulable["message"])));
        }
        let waits = [LOADER, MAIN].map(|container| &container_state(pod, container)["waiting"]);
        let Some(stuck) = waits.into_iter().find(|waiting| is_error(text(&waiting["reason"]))) else {
            self.stuck_since = None;
            return None;
        };
        let reason = text(&stuck["reason"]);
        let why = format!("{reason}: {}", text(&stuck["message"]));
        self.log.say(&why);

        let is_final = matches!(reason, "InvalidImageName" | "ErrImageNeverPull");
        if is_final || self.stuck_since.get_or_insert_with(Instant::now).elapsed() > STUCK_TIMEOUT {
            return Some(why);
        }
        None
    }

    /// Copies out the files of a script that has ended, and makes its report. Returns `None` to try the copy again.
    fn collect(&mut self, termination: &Value) -> Option<Report> {
        let mut failure = match (text(&termination["reason"]), termination["exitCode"].as_i64()) {
            ("StartError" | "ContainerCannotRun", _) => {
                return Some(Report::Unstarted(text(&termination["message"]).to_owned()));
            }
            ("OOMKilled", _) => Some("ran out of memory; raise its `memory`".to_owned()),
            (_, Some(0) | None) => None,
            (_, Some(code)) => Some(format!("exited with status {code}")),
        };
        if let Err(fault) = self.transfer.download() {
            if self.may_retry_copy() {
                return None;
            }
            if failure.is_none() {
                failure = Some(format!("ended, but its files cannot be copied out of the pod: {fault}"));
            }
        }
        let record = self.transfer.record;
        Some(record.output_rules.report(&record.secret_folder, failure))
    }
}

/// Returns null for a container that has no status yet.
fn container_state<'a>(pod: &'a Value, container: &str) -> &'a Value {
    let status = &pod["status"];
    let mut statuses = array(&status["initContainerStatuses"]).iter().chain(array(&status["containerStatuses"]));
    match statuses.find(|status| status["name"] == container) {
        Some(status) => &status["state"],
        None => &Value::Null,
    }
}

fn is_running(pod: &Value, container: &str) -> bool {
    container_state(pod, container)["running"].is_object()
}

/// Tells a reason for waiting such as `ImagePullBackOff` from one such as `ContainerCreating`.
fn is_error(reason: &str) -> bool {
    ["Err", "BackOff", "Invalid"].iter().any(|sign| reason.contains(sign))
}
