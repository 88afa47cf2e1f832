//! On a delegate, fetches one attempt's snapshots and assignment, and starts it unless it has been started before.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::attachments::roots;
use super::link::{Link, LinkError};
use super::protocol::{Assignment, Fetch, VERSION, Work};
use super::snapshots::SnapshotCache;
use crate::base::snapshot::ObjectId;
use crate::base::sync::lock;
use crate::base::time::Time;
use crate::engine::{AttemptId, Command, Launch, ReleaseId, Report};
use crate::runner::bundle::{self, Durability};
use crate::runner::{AttemptUpdate, Runner, remove_all};
use crate::system::files::{entries, read_json, write_durably};
use crate::system::process::boot_id;
use crate::system::rejection::RejectionCode;
use crate::system::state_folder::StateFolder;

/// Added to a step's time, so that the daemon's own timeout comes first.
const DEADLINE_MARGIN: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How many of each target's release folders are kept. Scripts may have left links to those, and the daemon has them
/// all.
const RELEASES_KEPT: usize = 10;

/// Says that the attempt may have started here. This is on disk before the attempt starts.
#[derive(Serialize, Deserialize)]
struct StartMarker {
    lease: String,
    /// Tells a later delegate whether the machine has been down since.
    boot: Option<String>,
}

/// Each attempt's thread has a clone of this.
#[derive(Clone)]
pub(super) struct Starter {
    pub link: Link,
    pub instance: String,
    pub folder: StateFolder,
    pub cache: SnapshotCache,
    pub runner: Runner,
    pub updates: Sender<(AttemptId, AttemptUpdate)>,
    /// Has an entry for each attempt that has started.
    pub returned: Arc<Mutex<BTreeMap<AttemptId, ReturnedFiles>>>,
}

/// The files that go back to the daemon for one attempt.
#[derive(Clone)]
pub(super) struct ReturnedFiles {
    pub paths: Vec<PathBuf>,
    /// A script's files are sent at its end. belay's own records are small, and are sent as they change.
    pub is_of_script: bool,
}

impl Starter {
    /// Starts an attempt, and stops it when its time is up, as a cut link brings no order to stop. Returns early once
    /// `keep_alive` is closed.
    pub fn run(&self, work: &Work, keep_alive: &Receiver<()>) {
        let is_wanted_after = |wait| keep_alive.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
        loop {
            match self.fetch_and_start(work) {
                Ok(time_left) => {
                    if is_wanted_after(time_left) {
                        self.runner.execute(Command::Stop(work.attempt));
                    }
                    return;
                }
                Err(LinkError::Refused(refusal)) if refusal.code == RejectionCode::TooLarge => {
                    return self.give_up(work.attempt, refusal.message);
                }
                Err(LinkError::Local(error)) => {
                    return self.give_up(work.attempt, format!("its delegate cannot take it: {error}"));
                }
                Err(LinkError::Refused(_) | LinkError::Transient(_)) => {
                    if !is_wanted_after(RETRY_AFTER) {
                        return;
                    }
                }
            }
        }
    }

    fn give_up(&self, id: AttemptId, why: String) {
        // An attempt that an earlier delegate has started must not pass for one that changed nothing.
        let has_begun = self.marker_file(id).exists() && self.runner.discard(id).is_ok();
        self.report(id, if has_begun { Report::Lost } else { Report::Unstarted(why) });
    }

    fn report(&self, id: AttemptId, report: Report) {
        let _ = self.updates.send((id, AttemptUpdate::Report(report)));
    }

    fn marker_file(&self, id: AttemptId) -> PathBuf {
        self.folder.attempt(id).join("taken")
    }

    /// Returns how much time the step has.
    fn fetch_and_start(&self, work: &Work) -> Result<Duration, LinkError> {
        let id = work.attempt;
        let boot = boot_id();
        let earlier_start = self.earlier_start(work)?;
        let fetch = Fetch { instance: self.instance.clone(), attempt: id };
        for snapshot in &work.snapshots {
            self.cache.fetch(&self.link, &fetch, *snapshot)?;
        }
        // The assignment comes last, so nothing is started that the daemon has given up meanwhile.
        let assignment: Assignment = self.link.fetch("assignment", &fetch)?;
        let mut launch = parse_launch(&assignment).map_err(io::Error::other)?;
        launch.step.frame = assignment.frame;
        // The two machines' clocks may differ.
        let time_left = Duration::from_secs(assignment.seconds_left) + DEADLINE_MARGIN;
        launch.deadline = Time::now().plus(time_left);

        let mut returned = lock(&self.returned);
        if earlier_start.is_none() {
            // What a step beside this one is changing is newer here than on the daemon.
            let mut carried = assignment.carried;
            carried.retain(|path| returned.values().all(|in_use| !in_use.paths.contains(path)));
            self.unpack(&assignment.files.0, &carried)?;
            self.evict_old_releases(&launch)?;
            remove_all(&self.folder.log(id))?;
            let marker = StartMarker { lease: work.lease.clone(), boot: boot.clone() };
            write_durably(&self.marker_file(id), &json!(marker).to_string())?;
        }
        let is_of_script = launch.step.action.script().is_some();
        returned.insert(id, ReturnedFiles { paths: assignment.returned, is_of_script });
        drop(returned);

        let has_rebooted = earlier_start.is_some_and(|marker| boot.is_none() || marker.boot != boot);
        if has_rebooted && !launch.step.is_safe_to_repeat() && !self.runner.has_survived(id) {
            self.report(id, self.runner.report_after_reboot(id));
        } else {
            self.runner.start(launch.into(), Some(assignment.secrets));
        }
        Ok(time_left)
    }

    /// Returns the marker that an earlier delegate has left for this work. A marker with another lease is of another
    /// attempt with the same id, which is discarded.
    fn earlier_start(&self, work: &Work) -> io::Result<Option<StartMarker>> {
        let Some(marker) = read_json::<StartMarker>(&self.marker_file(work.attempt)) else { return Ok(None) };
        if marker.lease != work.lease {
            self.runner.discard(work.attempt)?;
            return Ok(None);
        }
        Ok(Some(marker))
    }

    /// Makes the files at `paths` the same as in the archive.
    fn unpack(&self, archive: &[u8], paths: &[PathBuf]) -> io::Result<()> {
        let roots = roots(&self.folder, paths);
        bundle::merge(archive, &roots, &bundle::digest(&roots)?, Durability::Cached)?;
        Ok(())
    }

    /// Notes which releases the step uses, and deletes the folders of those of its target that were used longest ago.
    fn evict_old_releases(&self, launch: &Launch) -> io::Result<()> {
        let Some(target) = launch.context.spec.target() else { return Ok(()) };
        let target_hash = ObjectId::sha256(json!(target).to_string().as_bytes());
        let lists = self.folder.path().join("used");
        let list_file = lists.join(target_hash.to_string());
        let mut oldest_first: Vec<ReleaseId> = read_json(&list_file).unwrap_or_default();

        let live = launch.live.as_ref().map(|release| release.id);
        let previous = launch.previous.as_ref().map(|release| release.id);
        let own = launch.release.map(|release| release.id);
        for id in [live, previous, own].into_iter().flatten() {
            oldest_first.retain(|other| *other != id);
            oldest_first.push(id);
        }
        let surplus = oldest_first.len().saturating_sub(RELEASES_KEPT);
        for id in oldest_first.drain(..surplus) {
            // A daemon that has lost its state gives ids out again, and the other release of this id may be running.
            let mut other_lists = entries(&lists).map(|list| list.path()).filter(|list| *list != list_file);
            if !other_lists.any(|list| read_json::<Vec<ReleaseId>>(&list).is_some_and(|ids| ids.contains(&id))) {
                remove_all(&self.folder.release(id))?;
            }
        }
        write_durably(&list_file, &json!(oldest_first).to_string())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it is version {VERSION}, and the daemon {daemon_version}; upgrade it")]
struct VersionMismatch {
    daemon_version: String,
}

/// A delegate that is older than its daemon must not drop a setting that it does not know.
fn parse_launch(assignment: &Assignment) -> Result<Launch, VersionMismatch> {
    match serde_json::from_value::<Launch>(assignment.launch.clone()) {
        Ok(launch) if assignment.version == VERSION || is_within(&assignment.launch, &json!(launch)) => Ok(launch),
        _ => Err(VersionMismatch { daemon_version: assignment.version.clone() }),
    }
}

/// Tells whether `kept` has every value of `given`. What is null, false or empty may be missing.
fn is_within(given: &Value, kept: &Value) -> bool {
    match given {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| is_within(item, &kept[index])),
        Value::Object(entries) => entries.iter().all(|(key, inner)| is_within(inner, &kept[key])),
        _ => given == kept,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_setting_matters_only_where_it_is_used() {
        let kept = json!({"step": {"id": "a", "later": 1}});
        assert!(is_within(&json!({"step": {"id": "a", "new": [], "flag": false, "map": {}}}), &kept));
        assert!(!is_within(&json!({"step": {"id": "a", "new": ["x"]}}), &kept));
    }
}
