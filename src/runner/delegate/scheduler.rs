//! Decides which delegate is offered which attempt, and which attempts have waited too long.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Patience;
use super::attachments::Attachments;
use crate::base::time::format_duration;
use crate::engine::{AttemptId, Launch, Report, Stall, WorkspaceId};
use crate::model::entities::FailureKind;
use crate::model::step_kind::Occupancy;
use crate::runner::AttemptUpdate;
use crate::runner::bundle::Digest;
use crate::system::access::Principal;

/// A step that has had no offer for this long waits behind others.
const QUEUED_AFTER: Duration = Duration::from_secs(1);

/// One running delegate. Several may share a token.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Holder {
    pub name: String,
    pub instance: String,
}

pub(super) struct Presence {
    pub principal: Principal,
    pub tags: BTreeSet<String>,
    pub version: String,
    pub last_heard: Instant,
}

/// On disk before the delegate has its assignment.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lease {
    pub id: String,
    pub holder: Holder,
    /// Where the delegate's part of the log starts.
    pub log_start: u64,
    /// What the files that go back were, when last the two sides agreed.
    pub agreed: Digest,
}

pub(super) struct Task {
    pub launch: Arc<Launch>,
    pub attachments: Arc<Attachments>,
    pub lease_id: String,
    /// Until there is a lease, this is only an offer, which can be taken back.
    pub holder: Option<Holder>,
    pub lease: Option<Lease>,
    /// Since when no delegate that could take it has been there.
    pub stranded_since: Instant,
    pub given_at: Instant,
    pub is_stopped: bool,
    pub is_asked_to_give_way: bool,
    pub is_reported: bool,
    /// What its delegate has said of it, and what the engine has been told.
    pub own_stall: Option<Stall>,
    pub told: Option<Stall>,
}

/// For each list of tags, the delegate that has a stage's workspace.
pub(super) type Pins = Vec<(Vec<String>, Holder)>;

#[derive(Default)]
pub(super) struct Board {
    pub tasks: BTreeMap<AttemptId, Task>,
    pub present: BTreeMap<Holder, Presence>,
    pub pins: BTreeMap<WorkspaceId, Pins>,
    /// When the daemon had picked up what was under way. Until then it knows nothing.
    pub opened: Option<Instant>,
}

/// Tells whether a step uses the files that its stage's other steps leave.
pub(super) fn shares_workspace(launch: &Launch) -> bool {
    launch.step.kind().is_none_or(|kind| kind.reads().workspace)
}

impl Board {
    /// A stage's steps share files, so they stay with one delegate. Some kinds need none of those.
    fn pinned(&self, launch: &Launch) -> Option<&Holder> {
        let (workspace, tags) = (launch.attempt.workspace, &launch.delegate);
        let pins = self
            .pins
            .get(&workspace)
            .into_iter()
            .flatten()
            .filter(|(known, _)| known == tags)
            .map(|(_, holder)| holder);
        let beside = self.tasks.range(AttemptId { workspace, step: 0 }..=AttemptId { workspace, step: usize::MAX });
        let offers = beside.filter(|(_, task)| task.launch.delegate == *tags && shares_workspace(&task.launch));
        pins.chain(offers.filter_map(|(_, task)| task.holder.as_ref())).next().filter(|_| shares_workspace(launch))
    }

    fn suits(&self, holder: &Holder, launch: &Launch) -> bool {
        let environment = launch.setting.spec.environment.as_ref().map(|environment| &*environment.identity.id);
        self.present.get(holder).is_some_and(|presence| {
            launch.delegate.iter().all(|tag| presence.tags.contains(tag)) && presence.principal.reaches(environment)
        }) && self.pinned(launch).is_none_or(|pinned| pinned == holder)
    }

    /// A stage that has begun goes on whatever the limit, as a step in the background may be waiting for the next.
    pub fn offer(&mut self, holder: &Holder, most: usize) {
        let mut held =
            self.tasks.values().filter(|task| task.holder.as_ref() == Some(holder) && !task.is_reported).count();
        let open = self.tasks.iter().filter(|(_, task)| task.holder.is_none() && !task.is_reported).map(|(id, _)| *id);
        for id in Vec::from_iter(open) {
            let launch = &self.tasks[&id].launch;
            let has_begun = || {
                self.pinned(launch).is_some()
                    && self.tasks.values().any(|other| {
                        other.launch.attempt.workspace == id.workspace
                            && other
                                .launch
                                .step
                                .effects()
                                .is_some_and(|effects| effects.occupancy == Occupancy::Background)
                    })
            };
            if most > 0 && (held < most || has_begun()) && self.suits(holder, launch) {
                self.tasks.entry(id).and_modify(|task| task.holder = Some(holder.clone()));
                held += 1;
            }
        }
    }

    /// Returns what the engine has yet to hear.
    pub fn review(&mut self, now: Instant, patience: Patience) -> Vec<(AttemptId, AttemptUpdate)> {
        let Some(opened) = self.opened else { return Vec::new() };
        let (mut words, present) = (Vec::new(), &self.present);
        let is_silent =
            |holder: &Holder| now - present.get(holder).map_or(opened, |presence| presence.last_heard) > patience.lease;
        let silent = BTreeSet::from_iter(
            present
                .keys()
                .chain(self.tasks.values().flat_map(|task| &task.holder))
                .filter(|holder| is_silent(holder))
                .cloned(),
        );
        for id in Vec::from_iter(self.tasks.iter().filter(|(_, task)| !task.is_reported).map(|(id, _)| *id)) {
            let launch = self.tasks[&id].launch.clone();
            let has_taker = self.tasks[&id].holder.is_some()
                || self.present.keys().any(|holder| !silent.contains(holder) && self.suits(holder, &launch));
            let wanted = match self.pinned(&launch) {
                Some(pinned) => format!("the delegate `{}`, which has its stage's workspace", pinned.name),
                None => format!("a delegate with the tags `{}`", launch.delegate.join("`, `")),
            };
            let Some(task) = self.tasks.get_mut(&id) else { continue };
            let gone = task.holder.clone().filter(|holder| silent.contains(holder));
            let stall = match gone {
                Some(holder) if task.lease.is_some() => Some(Stall::Silent(format!("the delegate `{}`", holder.name))),
                // After a restart, one that was silent is until it is heard.
                None if task.lease.as_ref().is_some_and(|lease| !self.present.contains_key(&lease.holder)) => {
                    task.told.clone()
                }
                None if task.lease.is_some() => task.own_stall.clone(),
                None if has_taker => {
                    task.stranded_since = now;
                    let is_queued =
                        task.holder.is_none() && (task.told.is_some() || now - task.given_at > QUEUED_AFTER);
                    is_queued.then(|| Stall::Unplaced(format!("{wanted} to be free")))
                }
                _ => {
                    task.holder = None;
                    Some(Stall::Unplaced(wanted.clone()))
                }
            };
            let report = if task.lease.is_some() {
                None
            } else if task.is_stopped {
                let why = format!("it was still waiting for {wanted} (delegate-provisioning)");
                Some(Report::Unstarted(why).because(Some(FailureKind::DelegateProvisioning)))
            } else {
                let why = format!(
                    "it waited {} for {wanted} (delegate-provisioning); `belay delegates` lists those that are there",
                    format_duration(patience.wait, 2)
                );
                (now - task.stranded_since > patience.wait)
                    .then(|| Report::Unstarted(why).because(Some(FailureKind::DelegateProvisioning)))
            };
            if let Some(report) = report {
                (task.is_reported, task.holder) = (true, None);
                words.push((id, AttemptUpdate::Report(report)));
            } else if std::mem::replace(&mut task.told, stall.clone()) != stall {
                words.push((id, AttemptUpdate::Stall(stall)));
            }
        }
        words
    }
}
