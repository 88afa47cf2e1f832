//! Which services' automatic promotions are worth looking at.
//!
//! Looking at one reads its source's releases from the store. Most have nothing to promote, and that stays so until the
//! service's jobs are planned anew, the state of one of its targets changes, or a soak ends. So they sleep until then.
//! One whose answer depends on anything else stays awake. An error here can delay a promotion, but never cause one.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::time::Time;
use crate::engine::{Changes, Job, State};
use crate::model::plan::Revision;

/// At first, every service is awake.
#[derive(Default)]
pub struct PromotionAgenda {
    /// `None` stands for all.
    awake: Option<BTreeSet<String>>,
    /// For each service that is soaking, when the soak ends.
    soak_ends: BTreeMap<String, Time>,
}

/// What looking at some promotions has shown about when to look again.
#[derive(Default)]
pub(in crate::engine::trigger) struct Outlook {
    /// The services whose answers may change at any time.
    pub unsettled: BTreeSet<String>,
    pub soak_ends: Vec<(String, Time)>,
}

impl PromotionAgenda {
    pub fn is_awake(&self, service: &str) -> bool {
        self.awake.as_ref().is_none_or(|awake| awake.contains(service))
    }

    pub(in crate::engine::trigger) fn is_empty(&self) -> bool {
        self.awake.as_ref().is_some_and(BTreeSet::is_empty)
    }

    /// Returns when the next soak ends.
    pub fn next_due(&self) -> Option<Time> {
        self.soak_ends.values().copied().min()
    }

    fn wake(&mut self, service: &str) {
        if let Some(awake) = &mut self.awake
            && !awake.contains(service)
        {
            awake.insert(service.to_owned());
        }
    }

    /// Wakes the services whose jobs differ between two tips.
    pub fn note_new_tip(&mut self, old: &Revision, new: &Revision) {
        for (_, job) in old.jobs_not_in(new).chain(new.jobs_not_in(old)) {
            if let Some(target) = &job.target {
                self.wake(&target.service);
            }
        }
    }

    /// Wakes the services that have a changed target, mark, release or job.
    pub fn note_changes(&mut self, state: &State, changes: &Changes) {
        let marked = changes.marks.iter().flat_map(|key| &key.target);
        let released = changes.releases.values().map(|release| &release.target);
        let renamed = changes.renamed.iter().flat_map(|(old, new)| [old, new]);
        for target in changes.targets.iter().chain(marked).chain(released).chain(renamed) {
            self.wake(&target.service);
        }

        let under_way = changes.jobs.iter().filter_map(|id| state.runs.get(&id.run)?.jobs.get(id.index));
        let ended = changes.ended.values().flat_map(|run| run.jobs.iter());
        for service in under_way.chain(ended).filter_map(Job::service) {
            self.wake(service);
        }
    }

    pub(in crate::engine::trigger) fn wake_soaked(&mut self, now: Time) {
        let soaked: Vec<_> = self.soak_ends.extract_if(.., |_, end| *end <= now).collect();
        for (service, _) in soaked {
            self.wake(&service);
        }
    }

    /// Takes in what was found for the services that are awake. Those that are settled go to sleep.
    pub(in crate::engine::trigger) fn settle(&mut self, outlook: Outlook) {
        match self.awake.replace(outlook.unsettled) {
            Some(looked_at) => self.soak_ends.retain(|service, _| !looked_at.contains(service)),
            None => self.soak_ends.clear(),
        }
        for (service, end) in outlook.soak_ends {
            let earliest = self.soak_ends.entry(service).or_insert(end);
            *earliest = end.min(*earliest);
        }
    }
}
