//! The moves that developers make: commits, renames and branches.

use std::time::Duration;

use fastrand::Rng;

use super::oracle::{Checked, fault};
use super::repository::{Approvals, Place, RENAMES, Repository, SERVICES};
use super::situations::Situation;
use super::world::World;
use crate::base::snapshot::RefName;
use crate::base::time::Time;
use crate::daemon::queries::TargetCondition;
use crate::daemon::simulation::source::main_branch;
use crate::engine::Run;
use crate::model::catalog::TargetId;

pub const AUTHORS: [&str; 2] = ["ann", "bob"];

/// Returns a version that passes its smoke test.
pub fn good_version(random: &mut Rng) -> String {
    format!("v{}", random.u32(1..1_000_000))
}

/// Returns a new version. One in four fails its smoke test.
pub fn any_version(random: &mut Rng) -> String {
    let quality = if random.u8(..4) == 0 { "bad" } else { "v" };
    format!("{quality}{}", random.u32(1..1_000_000))
}

pub fn any_approvals(random: &mut Rng) -> Approvals {
    let minimum = random.usize(..3);
    let forbids_self_approval = random.u8(..3) > 0;
    Approvals { minimum, forbids_self_approval }
}

/// Makes random commits and branches.
pub struct Developer<'a> {
    world: &'a mut World,
    random: &'a mut Rng,
}

impl<'a> Developer<'a> {
    pub fn new(world: &'a mut World, random: &'a mut Rng) -> Self {
        Self { world, random }
    }

    fn any_author(&mut self) -> &'static str {
        self.random.choice(AUTHORS).unwrap()
    }

    pub fn commit_to_main(&mut self, message: &str, repository: Repository) -> Checked {
        let author = self.any_author();
        self.world.commit(&main_branch(), author, message, repository);
        self.world.fetch()
    }

    /// Makes one or two commits, which the daemon sees together.
    pub fn edit(&mut self) -> Checked {
        let branches = Vec::from_iter(self.world.simulation.source.refs.keys().cloned());
        let branch = self.random.choice(branches).unwrap();
        for _ in 0..self.random.u8(1..3) {
            let head = &self.world.simulation.source.refs[&branch];
            let mut repository = self.world.history.get(head).repository.clone();
            let message = self.change(&mut repository);
            let author = self.any_author();
            self.world.commit(&branch, author, &message, repository);
        }
        self.world.fetch()
    }

    /// Makes one random change to a repository, and returns a commit message for it.
    fn change(&mut self, repository: &mut Repository) -> String {
        match self.random.u8(..14) {
            0..8 => {
                let service = self.random.usize(..SERVICES.len());
                repository.versions[service] = any_version(self.random);
                format!("{} is {}", SERVICES[service], repository.versions[service])
            }
            8..11 => {
                let value = self.random.usize(1..1_000_000);
                let environment = self.random.usize(..2);
                repository.settings[environment] = value;
                format!("the settings are {:?}", repository.settings)
            }
            11 => {
                let earlier = &self.random.choice(self.world.history.commits()).unwrap().repository;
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
        if self.is_any_target_barred() {
            self.world.oracle.reached.note(Situation::BarMetUnrelatedCommit);
        }
        let loose_file = self.world.tip().loose_file + 1;
        self.commit_to_main("edit .gitignore", Repository { loose_file, ..self.world.tip().clone() })
    }

    /// Tells whether only a bar keeps some target from getting what Git asks for.
    fn is_any_target_barred(&self) -> bool {
        let tip = self.world.tip();
        let bars = &self.world.oracle.bars;
        self.world.status().targets.iter().any(|view| {
            let place = Place::of(&view.target);
            !view.paused && bars.is_barred(&place, tip.version(&place), &tip.setting(&place))
        })
    }

    pub fn change_approvals(&mut self) -> Checked {
        let approvals = any_approvals(self.random);
        self.commit_to_main(&format!("{approvals:?}"), Repository { approvals, ..self.world.tip().clone() })
    }

    pub fn commit_freeze(&mut self) -> Checked {
        let this_minute = Time(self.world.simulation.now.0 / 60_000 * 60_000);
        let start = this_minute.plus(Duration::from_mins(self.random.u64(..2)));
        let end = start.plus(Duration::from_mins(self.random.u64(2..6)));
        let message = format!("freeze from {start} to {end}");
        self.commit_to_main(&message, Repository { freeze: Some(start..end), ..self.world.tip().clone() })
    }

    /// Renames a service, an environment, an infrastructure or the pipeline.
    ///
    /// Other branches are deleted first, as a target that one of them still has would not have been renamed.
    pub fn rename(&mut self) -> Checked {
        self.delete_branches()?;
        // A broken file would hide the first of two renames, and then its service has no evident successor.
        if self.world.tip().is_broken && self.world.history.has_hidden_rename(self.main_head()) {
            self.commit_to_main("mend web", Repository { is_broken: false, ..self.world.tip().clone() })?;
        }
        if self.is_any_target_barred() {
            self.world.oracle.reached.note(Situation::BarMetRename);
        }
        if Place::all().iter().any(|place| self.world.oracle.gates.is_stopped(place, self.world.simulation.now)) {
            self.world.oracle.reached.note(Situation::EmergencyStopMetRename);
        }
        let (name, _) = self.random.choice(RENAMES).unwrap();
        let mut repository = self.world.tip().clone();
        if !repository.renamed.remove(name) {
            repository.renamed.insert(name);
        }
        repository.declares_rename = self.random.bool().then_some(name);
        let how = if repository.declares_rename.is_some() { ", with `renamed_from`" } else { "" };
        let message = format!("rename {} to {}{how}", self.world.tip().name(name), repository.name(name));
        self.commit_to_main(&message, repository)
    }

    /// Makes a branch at one of the commits since the last rename, or deletes it if there is one.
    pub fn toggle_branch(&mut self) -> Checked {
        if self.world.simulation.source.refs.len() > 1 {
            return self.delete_branches();
        }
        let start = self.any_commit_since_rename();
        let deployed = self.compare_deployed_with(&start);

        let branch = RefName::Branch(format!("release-{}", self.random.u32(..1_000_000)));
        self.world.record(format!("{branch} is made at {start}"));
        self.world.simulation.source.refs.insert(branch.clone(), start);
        self.world.fetch()?;
        if !deployed.ahead.is_empty() {
            self.world.oracle.reached.note(Situation::BranchAtOldCommit);
        }
        for id in self.world.status().active_runs {
            let run = self.world.simulation.stored_run(id);
            if run.origin.git_ref == branch {
                deployed.check_none_is_taken_back(&run)?;
            }
        }
        Ok(())
    }

    /// Returns the id of the main branch's newest commit.
    fn main_head(&self) -> &str {
        &self.world.simulation.source.refs[&main_branch()]
    }

    fn any_commit_since_rename(&mut self) -> String {
        let history = &self.world.history;
        let mut recent = Vec::new();
        for id in history.ancestry(self.main_head()) {
            if history.get(id).repository.renamed != self.world.tip().renamed {
                break;
            }
            recent.push(id.to_owned());
        }
        self.random.choice(recent).unwrap()
    }

    fn compare_deployed_with(&self, commit: &str) -> Comparison {
        let mut comparison = Comparison::default();
        for view in self.world.status().targets {
            let deployed = view.commit.as_deref();
            let includes_commit = deployed.is_some_and(|deployed| self.world.history.includes(deployed, commit));
            if !includes_commit {
                comparison.is_new_to_production |= Place::of(&view.target).is_production();
            } else if deployed != Some(commit) && view.state == TargetCondition::Live {
                comparison.ahead.push(view.target);
            }
        }
        comparison
    }

    pub fn delete_branches(&mut self) -> Checked {
        if self.world.simulation.source.refs.len() == 1 {
            return Ok(());
        }
        self.world.record("the other branch is deleted".to_owned());
        self.world.simulation.source.refs.retain(|name, _| *name == main_branch());
        self.world.fetch()
    }
}

/// How what is deployed compares with the commit at which a branch is made.
#[derive(Default)]
struct Comparison {
    /// The targets that are live at a descendant of the commit.
    ahead: Vec<TargetId>,
    is_new_to_production: bool,
}

impl Comparison {
    /// Checks that a run of the new branch takes no target back to the older commit.
    fn check_none_is_taken_back(&self, run: &Run) -> Checked {
        let mut taken_back = Vec::new();
        let mut is_bound_for_production = self.is_new_to_production;
        for job in run.jobs.iter().filter(|job| job.outcome().is_none()) {
            let Some(target) = &job.work.target else { continue };
            if self.ahead.contains(target) {
                taken_back.push(target);
            } else if Place::of(target).is_production() {
                is_bound_for_production = true;
            }
        }
        // A commit that is new to production has to pass staging first, even if staging is ahead.
        if is_bound_for_production {
            taken_back.retain(|target| Place::of(target).is_production());
        }
        if let Some(target) = taken_back.first() {
            return fault("old ref", format!("run {} takes {target} back to an ancestor of what is live", run.id));
        }
        Ok(())
    }
}
