//! The moves that developers make: commits, renames and branches.

use std::time::Duration;

use super::oracle::{Checked, fault};
use super::repository::{Approvals, Place, RENAMES, Repository, SERVICES};
use super::situations::Situation;
use super::world::Campaign;
use crate::base::snapshot::RefName;
use crate::base::time::Time;
use crate::daemon::queries::TargetCondition;
use crate::daemon::simulation::source::main_branch;

pub const AUTHORS: [&str; 2] = ["ann", "bob"];

impl Campaign {
    pub fn new_version(&mut self) -> String {
        let quality = if self.random.u8(..4) == 0 { "bad" } else { "v" };
        format!("{quality}{}", self.random.u32(1..1_000_000))
    }

    pub fn any_approvals(&mut self) -> Approvals {
        Approvals { minimum: self.random.usize(..3), forbids_self_approval: self.random.u8(..3) > 0 }
    }

    fn any_author(&mut self) -> &'static str {
        self.random.choice(AUTHORS).unwrap()
    }

    pub fn commit_to_main(&mut self, what: &str, repository: Repository) -> Checked {
        let author = self.any_author();
        self.commit(&main_branch(), author, what, repository);
        self.fetch()
    }

    /// Makes one or two commits, which the daemon sees together.
    pub fn edit(&mut self) -> Checked {
        let branches = Vec::from_iter(self.simulation.source.refs.keys().cloned());
        let branch = self.random.choice(branches).unwrap();
        for _ in 0..self.random.u8(1..3) {
            let mut repository = self.history.0[&self.simulation.source.refs[&branch]].repository.clone();
            let what = self.change(&mut repository);
            let author = self.any_author();
            self.commit(&branch, author, &what, repository);
        }
        self.fetch()
    }

    /// Returns what it has changed.
    fn change(&mut self, repository: &mut Repository) -> String {
        match self.random.u8(..14) {
            0..8 => {
                let service = self.random.usize(..SERVICES.len());
                repository.versions[service] = self.new_version();
                format!("{} is {}", SERVICES[service], repository.versions[service])
            }
            8..11 => {
                repository.settings[self.random.usize(..2)] = self.random.usize(1..1_000_000);
                format!("the settings are {:?}", repository.settings)
            }
            11 => {
                let earlier = &self.random.choice(self.history.0.values()).unwrap().repository;
                repository.versions = earlier.versions.clone();
                repository.settings = earlier.settings;
                format!("revert to {:?} and {:?}", repository.versions, repository.settings)
            }
            12 if !repository.is_broken => {
                repository.is_broken = true;
                "break web".to_owned()
            }
            _ => {
                repository.is_broken = false;
                "mend web, if it is broken".to_owned()
            }
        }
    }

    pub fn commit_unrelated(&mut self) -> Checked {
        if self.is_tempted() {
            self.reached.note(Situation::BarMetUnrelatedCommit);
        }
        let loose_file = self.tip().loose_file + 1;
        self.commit_to_main("edit .gitignore", Repository { loose_file, ..self.tip().clone() })
    }

    /// Tells whether only a bar keeps some target from getting what Git asks for.
    fn is_tempted(&self) -> bool {
        self.status().targets.iter().any(|view| {
            let place = Place::of(&view.target);
            !view.paused && self.bars.is_barred(&place, self.tip().version(&place), &self.tip().setting(&place))
        })
    }

    pub fn change_approvals(&mut self) -> Checked {
        let approvals = self.any_approvals();
        self.commit_to_main(&format!("{approvals:?}"), Repository { approvals, ..self.tip().clone() })
    }

    pub fn commit_freeze(&mut self) -> Checked {
        let this_minute = Time(self.simulation.now.0 / 60_000 * 60_000);
        let start = this_minute.plus(Duration::from_mins(self.random.u64(..2)));
        let window = start..start.plus(Duration::from_mins(self.random.u64(2..6)));
        let what = format!("freeze from {} to {}", window.start, window.end);
        self.commit_to_main(&what, Repository { freeze: Some(window), ..self.tip().clone() })
    }

    /// Other branches go first, as a target that one of them still has would not have been renamed.
    pub fn rename(&mut self) -> Checked {
        self.delete_branches()?;
        // A broken file would hide the first of two renames, and then its service has no evident successor.
        if self.tip().is_broken && self.history.has_hidden_rename(&self.simulation.source.refs[&main_branch()]) {
            self.commit_to_main("mend web", Repository { is_broken: false, ..self.tip().clone() })?;
        }
        if self.is_tempted() {
            self.reached.note(Situation::BarMetRename);
        }
        if Place::all().iter().any(|place| self.gates.is_stopped(place, self.simulation.now)) {
            self.reached.note(Situation::EmergencyStopMetRename);
        }
        let (name, _) = self.random.choice(RENAMES).unwrap();
        let mut repository = self.tip().clone();
        if !repository.renamed.remove(name) {
            repository.renamed.insert(name);
        }
        repository.declares_rename = self.random.bool().then_some(name);
        let how = if repository.declares_rename.is_some() { ", with `renamed_from`" } else { "" };
        let what = format!("rename {} to {}{how}", self.tip().name(name), repository.name(name));
        self.commit_to_main(&what, repository)
    }

    /// Makes a branch at one of the commits since the last rename, or deletes it if there is one.
    pub fn toggle_branch(&mut self) -> Checked {
        if self.simulation.source.refs.len() > 1 {
            return self.delete_branches();
        }
        let ancestry = self.history.ancestry(&self.simulation.source.refs[&main_branch()]);
        let recent = Vec::from_iter(
            ancestry.take_while(|id| self.history.0[*id].repository.renamed == self.gates.rules.renamed),
        );
        let start = self.random.choice(recent).unwrap().to_owned();
        let mut ahead = Vec::new();
        let mut is_new_to_production = false;
        for view in self.status().targets {
            let has_it = view.commit.as_ref().is_some_and(|live| self.history.ancestry(live).any(|id| id == start));
            is_new_to_production |= !has_it && Place::of(&view.target).is_production();
            let Some(live) = view.commit.filter(|live| *live != start) else { continue };
            if view.state == TargetCondition::Live && self.history.ancestry(&live).any(|id| id == start) {
                ahead.push(view.target);
            }
        }

        let branch = RefName::Branch(format!("release-{}", self.random.u32(..1_000_000)));
        self.story.push(format!("{branch} is made at {start}"));
        self.simulation.source.refs.insert(branch.clone(), start);
        self.fetch()?;
        if !ahead.is_empty() {
            self.reached.note(Situation::BranchAtOldCommit);
        }
        for run in self.status().active_runs {
            let run = self.simulation.stored_run(run);
            if run.origin.git_ref != branch {
                continue;
            }
            let targets = run.jobs.iter().filter(|job| job.outcome().is_none()).flat_map(|job| &job.work.target);
            let (mut taken_back, others): (Vec<_>, Vec<_>) = targets.partition(|target| ahead.contains(target));
            // The commit may be new to production, and then it has to pass staging first.
            if is_new_to_production || others.iter().any(|target| Place::of(target).is_production()) {
                taken_back.retain(|target| Place::of(target).is_production());
            }
            if let Some(target) = taken_back.first() {
                return fault("old ref", format!("run {} takes {target} back to an ancestor of what is live", run.id));
            }
        }
        Ok(())
    }

    pub fn delete_branches(&mut self) -> Checked {
        if self.simulation.source.refs.len() == 1 {
            return Ok(());
        }
        self.story.push("the other branch is deleted".to_owned());
        self.simulation.source.refs.retain(|name, _| *name == main_branch());
        self.fetch()
    }
}
