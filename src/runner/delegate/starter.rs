//! Fetches one attempt's snapshots and assignment, and starts it unless it has been started before.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Link;
use super::attachments::roots;
use super::link::Cut;
use super::protocol::{Assignment, Fetch, VERSION, Work};
use super::snapshots::Cache;
use crate::base::snapshot::ObjectId;
use crate::base::sync::lock;
use crate::engine::{AttemptId, Command, Launch, ReleaseId, Report};
use crate::runner::{AttemptUpdate, Runner, bundle, remove_all};
use crate::system::files::{read_json, write_durably};
use crate::system::rejection::RejectionCode;
use crate::system::state_folder::StateFolder;

/// The daemon's own timeout is to come first.
const TIME_FOR_THE_DAEMON: Duration = Duration::from_secs(3);
/// Of each target. Scripts may have left links to their folders, and the daemon has them all.
const RELEASES_KEPT: usize = 10;

/// On disk before the attempt starts.
#[derive(Serialize, Deserialize)]
struct Taken {
    lease: String,
    boot: Option<String>,
}

#[derive(Clone)]
pub(super) struct Taker {
    pub link: Link,
    pub instance: String,
    pub folder: StateFolder,
    pub cache: Cache,
    pub runner: Runner,
    pub words: Sender<(AttemptId, AttemptUpdate)>,
    pub returned: Arc<Mutex<BTreeMap<AttemptId, Returned>>>,
}

/// The files that go back for an attempt that has started.
#[derive(Clone)]
pub(super) struct Returned {
    pub paths: Vec<PathBuf>,
    /// A script's are sent at its end. belay's own records are small, and are sent as they change.
    pub is_of_script: bool,
}

impl Taker {
    /// Returns once `held` is closed. The step's time is kept here too, as a cut link brings no order to stop.
    pub fn run(&self, work: &Work, held: &Receiver<()>) {
        let is_held = |wait| held.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
        let why = loop {
            match self.take(work) {
                Ok(left) => {
                    is_held(left).then(|| self.runner.execute(Command::Stop(work.attempt)));
                    return;
                }
                Err(Cut::Refused(refusal)) if refusal.code == RejectionCode::TooLarge => break refusal.message,
                Err(Cut::Local(error)) => break format!("its delegate cannot take it: {error}"),
                Err(_) if is_held(Duration::from_secs(1)) => {}
                Err(_) => return,
            }
        };
        // One that an earlier delegate has started must not pass for one that changed nothing.
        let has_begun = self.marker(work.attempt).exists() && self.runner.discard(work.attempt).is_ok();
        let report = if has_begun { Report::Lost } else { Report::Unstarted(why) };
        let _ = self.words.send((work.attempt, AttemptUpdate::Report(report)));
    }

    fn marker(&self, id: AttemptId) -> PathBuf {
        self.folder.attempt(id).join("taken")
    }

    /// The assignment comes last, so nothing is started that the daemon has given up meanwhile.
    fn take(&self, work: &Work) -> Result<Duration, Cut> {
        let (id, boot) = (work.attempt, crate::system::process::boot_id());
        let fetch = || Fetch { instance: self.instance.clone(), attempt: id };
        let mut earlier = read_json::<Taken>(&self.marker(id));
        if earlier.take_if(|taken| taken.lease != work.lease).is_some() {
            self.runner.discard(id)?;
        }
        work.snapshots.iter().try_for_each(|snapshot| self.cache.fetch(&self.link, fetch, *snapshot))?;
        let assignment: Assignment = self.link.fetch("assignment", &fetch())?;
        let mut launch = understood(&assignment).map_err(std::io::Error::other)?;
        launch.step.frame = assignment.frame;
        // The two machines' clocks may differ.
        let left = Duration::from_secs(assignment.seconds_left) + TIME_FOR_THE_DAEMON;
        launch.deadline = crate::base::time::Time::now().plus(left);
        {
            let mut returned = lock(&self.returned);
            if earlier.is_none() {
                // What a step beside this one is changing is newer here.
                let mut carried = assignment.carried;
                carried.retain(|path| returned.values().all(|busy| !busy.paths.contains(path)));
                let roots = roots(&self.folder, &carried);
                bundle::merge(&assignment.files.0[..], &roots, &bundle::digest(&roots)?, bundle::Durability::Cached)?;
                self.note_use(&launch)?;
                remove_all(&self.folder.log(id))?;
                write_durably(
                    &self.marker(id),
                    &json!(Taken { lease: work.lease.clone(), boot: boot.clone() }).to_string(),
                )?;
            }
            returned.insert(
                id,
                Returned { paths: assignment.returned, is_of_script: launch.step.action.script().is_some() },
            );
        }
        let has_rebooted = earlier.is_some_and(|taken| boot.is_none() || taken.boot != boot);
        if has_rebooted && !launch.step.is_safe_to_repeat() && !self.runner.has_survived(id) {
            let _ = self.words.send((id, AttemptUpdate::Report(self.runner.report_after_reboot(id))));
        } else {
            self.runner.start(launch.into(), Some(assignment.loan));
        }
        Ok(left)
    }

    /// Deletes the folders of a target's releases that have not been used for longest.
    fn note_use(&self, launch: &Launch) -> std::io::Result<()> {
        let Some(target) = launch.setting.spec.target() else { return Ok(()) };
        let path = self.folder.path().join(format!("used/{}", ObjectId::sha256(json!(target).to_string().as_bytes())));
        let own = launch
            .live
            .iter()
            .chain(&launch.previous)
            .map(|release| release.id)
            .chain(launch.release.map(|(id, _)| id));
        let mut used: Vec<ReleaseId> = read_json(&path).unwrap_or_default();
        for id in own {
            used.retain(|other| *other != id);
            used.push(id);
        }
        used.drain(..used.len().saturating_sub(RELEASES_KEPT))
            .try_for_each(|id| remove_all(&self.folder.release(id)))?;
        write_durably(&path, &json!(used).to_string())
    }
}

/// A delegate that is older than its daemon must not drop a setting that it does not know.
fn understood(assignment: &Assignment) -> Result<Launch, String> {
    let launch = serde_json::from_value::<Launch>(assignment.launch.clone()).ok();
    let launch = launch.filter(|launch| assignment.version == VERSION || is_within(&assignment.launch, &json!(launch)));
    launch.ok_or_else(|| format!("it is version {VERSION}, and the daemon {}; upgrade it", assignment.version))
}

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
