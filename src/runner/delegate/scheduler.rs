//! Decides which delegate is offered which task, and which tasks have waited too long. It touches no disk or network.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::task::{DelegateId, Task};
use crate::base::time::format_duration;
use crate::engine::{AttemptId, Launch, Report, Stall, WorkspaceId};
use crate::model::entities::FailureKind;
use crate::model::step_kind::Occupancy;
use crate::runner::AttemptUpdate;
use crate::system::access::Principal;

/// A task that has had no offer for this long is shown as waiting behind others.
const QUEUED_AFTER: Duration = Duration::from_secs(1);

/// How long the daemon waits for delegates.
#[derive(Clone, Copy)]
pub struct DelegateTimeouts {
    /// How long a delegate may say nothing before it counts as silent.
    pub lease: Duration,
    /// How long a step waits for a delegate that could take it.
    pub wait: Duration,
}

/// What a delegate said of itself in its last call.
pub(super) struct Presence {
    pub principal: Principal,
    /// Its name is a tag too.
    pub tags: BTreeSet<String>,
    pub version: String,
    pub last_heard: Instant,
}

/// A list of tags, and the delegate that has a stage's workspace for the steps with those tags.
pub(super) type Pin = (Vec<String>, DelegateId);

#[derive(Default)]
pub(super) struct Scheduler {
    pub tasks: BTreeMap<AttemptId, Task>,
    pub delegates: BTreeMap<DelegateId, Presence>,
    pub pins: BTreeMap<WorkspaceId, Vec<Pin>>,
    /// When the daemon had picked up what was under way. Until then the scheduler knows nothing.
    pub opened_at: Option<Instant>,
}

/// Tells whether a step uses the files that its stage's other steps leave.
pub(super) fn shares_workspace(launch: &Launch) -> bool {
    launch.step.kind().is_none_or(|kind| kind.reads().workspace)
}

impl Scheduler {
    pub fn tasks_of<'a>(&'a self, delegate: &'a DelegateId) -> impl Iterator<Item = &'a Task> {
        self.tasks.values().filter(|task| task.is_held_by(delegate))
    }

    /// Lists the stages whose workspace a delegate must keep.
    pub fn workspaces_of(&self, delegate: &DelegateId) -> Vec<WorkspaceId> {
        let mut workspaces = Vec::new();
        for (workspace, pins) in &self.pins {
            if pins.iter().any(|(_, pinned)| pinned == delegate) {
                workspaces.push(*workspace);
            }
        }
        workspaces
    }

    /// Offers a delegate the open tasks that it can take, until it has `max_parallel`. A delegate that is shutting down
    /// passes 0.
    pub fn offer(&mut self, delegate: &DelegateId, max_parallel: usize) {
        if max_parallel == 0 {
            return;
        }
        let mut running = self.tasks_of(delegate).filter(|task| !task.is_reported).count();
        for id in self.task_ids(|task| task.holder.is_none() && !task.is_reported) {
            let launch = &self.tasks[&id].launch;
            let has_room = running < max_parallel || self.must_exceed_limit(launch);
            if has_room
                && self.can_take(delegate, launch)
                && let Some(task) = self.tasks.get_mut(&id)
            {
                task.holder = Some(delegate.clone());
                running += 1;
            }
        }
    }

    /// Takes offers back from silent delegates, and fails the tasks that have waited too long. Returns what the engine
    /// has yet to hear.
    pub fn review(&mut self, now: Instant, timeouts: DelegateTimeouts) -> Vec<(AttemptId, AttemptUpdate)> {
        let Some(opened_at) = self.opened_at else { return Vec::new() };
        let review = Review { now, opened_at, timeouts };
        let mut updates = Vec::new();
        for id in self.task_ids(|task| !task.is_reported) {
            let update = if self.tasks[&id].lease.is_some() {
                self.review_leased(id, &review)
            } else {
                self.review_waiting(id, &review)
            };
            if let Some(update) = update {
                updates.push((id, update));
            }
        }
        updates
    }

    /// A task with a lease is waited for without limit, as its script may be running.
    fn review_leased(&mut self, id: AttemptId, review: &Review) -> Option<AttemptUpdate> {
        let task = &self.tasks[&id];
        let is_holder_unheard = task.lease.as_ref().is_some_and(|lease| !self.delegates.contains_key(&lease.holder));
        let stall = match &task.holder {
            Some(holder) if self.is_silent(holder, review) => {
                Some(Stall::Silent(format!("the delegate `{}`", holder.name)))
            }
            // After a restart, a delegate that was silent still counts as silent until it is heard.
            _ if is_holder_unheard => task.reported_stall.clone(),
            _ => task.delegate_stall.clone(),
        };
        update_stall(self.tasks.get_mut(&id)?, stall)
    }

    fn review_waiting(&mut self, id: AttemptId, review: &Review) -> Option<AttemptUpdate> {
        let task = &self.tasks[&id];
        let has_candidate = match &task.holder {
            Some(holder) => !self.is_silent(holder, review),
            None => self
                .delegates
                .keys()
                .any(|delegate| !self.is_silent(delegate, review) && self.can_take(delegate, &task.launch)),
        };
        let wanted = match self.pinned_delegate(&task.launch) {
            Some(pinned) => format!("the delegate `{}`, which has its stage's workspace", pinned.name),
            None => format!("a delegate with the tags `{}`", task.launch.delegate.join("`, `")),
        };

        let task = self.tasks.get_mut(&id)?;
        if has_candidate {
            task.last_had_candidate = review.now;
        } else {
            task.holder = None;
        }
        if let Some(why) = reason_to_give_up(task, &wanted, review) {
            task.is_reported = true;
            task.holder = None;
            let report = Report::Unstarted(why).because(Some(FailureKind::DelegateProvisioning));
            return Some(AttemptUpdate::Report(report));
        }

        let has_waited = task.reported_stall.is_some() || review.now - task.created_at > QUEUED_AFTER;
        let stall = if !has_candidate {
            Some(Stall::Unplaced(wanted))
        } else if task.holder.is_none() && has_waited {
            Some(Stall::Unplaced(format!("{wanted} to be free")))
        } else {
            None
        };
        update_stall(task, stall)
    }

    fn task_ids(&self, is_wanted: impl Fn(&Task) -> bool) -> Vec<AttemptId> {
        self.tasks.iter().filter(|(_, task)| is_wanted(task)).map(|(id, _)| *id).collect()
    }

    /// A delegate that has not called since the daemon started is measured from that start.
    fn is_silent(&self, delegate: &DelegateId, review: &Review) -> bool {
        let last_heard = self.delegates.get(delegate).map_or(review.opened_at, |presence| presence.last_heard);
        review.now - last_heard > review.timeouts.lease
    }

    fn can_take(&self, delegate: &DelegateId, launch: &Launch) -> bool {
        let Some(presence) = self.delegates.get(delegate) else { return false };
        let environment = launch.context.spec.environment.as_ref().map(|environment| &*environment.identity.id);
        launch.delegate.iter().all(|tag| presence.tags.contains(tag))
            && presence.principal.reaches(environment)
            && self.pinned_delegate(launch).is_none_or(|pinned| pinned == delegate)
    }

    /// A stage's steps share files, so they stay with one delegate. Some kinds need none of those files.
    fn pinned_delegate(&self, launch: &Launch) -> Option<&DelegateId> {
        if !shares_workspace(launch) {
            return None;
        }
        let workspace = launch.attempt.workspace;
        if let Some(pins) = self.pins.get(&workspace)
            && let Some((_, pinned)) = pins.iter().find(|(tags, _)| *tags == launch.delegate)
        {
            return Some(pinned);
        }
        // Until there is a pin, an offer of another step of the stage serves as one.
        self.tasks_in(workspace)
            .filter(|task| task.launch.delegate == launch.delegate && shares_workspace(&task.launch))
            .find_map(|task| task.holder.as_ref())
    }

    /// A stage with a step in the background goes on whatever the limit, as that step may be waiting for the next.
    fn must_exceed_limit(&self, launch: &Launch) -> bool {
        self.pinned_delegate(launch).is_some() && self.tasks_in(launch.attempt.workspace).any(runs_in_background)
    }

    fn tasks_in(&self, workspace: WorkspaceId) -> impl Iterator<Item = &Task> {
        let first = AttemptId { workspace, step: 0 };
        let last = AttemptId { workspace, step: usize::MAX };
        self.tasks.range(first..=last).map(|(_, task)| task)
    }
}

/// The times by which one review judges every task.
struct Review {
    now: Instant,
    opened_at: Instant,
    timeouts: DelegateTimeouts,
}

fn runs_in_background(task: &Task) -> bool {
    task.launch.step.effects().is_some_and(|effects| effects.occupancy == Occupancy::Background)
}

/// `wanted` describes the delegate that the task waits for.
fn reason_to_give_up(task: &Task, wanted: &str, review: &Review) -> Option<String> {
    if task.is_stopped {
        return Some(format!("it was still waiting for {wanted} (delegate-provisioning)"));
    }
    if review.now - task.last_had_candidate <= review.timeouts.wait {
        return None;
    }
    let waited = format_duration(review.timeouts.wait, 2);
    Some(format!(
        "it waited {waited} for {wanted} (delegate-provisioning); `belay delegates` lists those that are there"
    ))
}

/// Returns an update only if the engine has been told something else.
fn update_stall(task: &mut Task, stall: Option<Stall>) -> Option<AttemptUpdate> {
    if task.reported_stall == stall {
        return None;
    }
    task.reported_stall.clone_from(&stall);
    Some(AttemptUpdate::Stall(stall))
}
