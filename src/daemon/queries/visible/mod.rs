//! Leaves out of each answer whatever is beyond the environments that the asker's token is limited to.
//!
//! Targets, jobs, freezes and problems are kept or dropped whole. The sentences of what is kept go through a
//! [`Redactor`], because they may speak of other environments.

mod files;
mod hidden_files;
mod hidden_names;
mod reach;
mod redactor;
mod runs;
mod status;
mod work;

use std::collections::BTreeSet;

use indexmap::IndexSet;

use self::reach::Reach;
pub use self::reach::{or_everywhere, within_reach};
pub use self::redactor::Redactor;
use self::runs::{redact_inputs, restrict_run_detail};
use self::status::{StatusFilter, redact_why};
use self::work::VisibleWork;
use super::approvals::ApprovalLister;
use super::dora::DoraCalculator;
use super::history::history;
use super::runs::list_runs;
use super::{
    DEFAULT_LIMIT, DaemonState, Dora, DoraQuery, HistoryQuery, ReleaseView, RunDetail, RunView, RunsQuery, Status,
    TargetSelector, Why,
};
use crate::engine::{JobId, Run, RunId};
use crate::model::catalog::{TargetFilter, TargetId};
use crate::model::plan::DeploymentSpec;
use crate::system::access::Principal;
use crate::system::rejection::Rejection;

/// The fewest runs that are read at a time while looking for visible runs.
const RUNS_PER_PAGE: usize = 100;
/// Hidden runs do not count towards a query's limit, but the writer waits while they are read.
const MOST_PAGES: usize = 10;

/// The daemon's state as one person may see it.
pub struct Visible<'a> {
    pub daemon: &'a DaemonState,
    pub who: &'a Principal,
}

/// What the token reaches.
impl<'a> Visible<'a> {
    fn reach(&self) -> Reach<'a> {
        Reach::new(self.who)
    }

    fn work(&self) -> VisibleWork<'a> {
        VisibleWork { reach: self.reach(), revisions: self.daemon.revisions(), state: &self.daemon.state }
    }

    /// Tells whether the token is limited to some environments.
    pub fn is_limited(&self) -> bool {
        self.reach().is_limited()
    }

    pub fn sees(&self, target: &TargetId) -> bool {
        self.reach().sees(target)
    }

    /// Tells for each of a run's jobs whether it is seen.
    pub fn jobs_seen(&self, run: &Run) -> Vec<bool> {
        self.reach().jobs_seen(run)
    }

    /// Fails for a token that is limited to some environments.
    pub fn require_unlimited(&self) -> Result<(), Rejection> {
        self.reach().require_unlimited()
    }

    /// Fails unless the token sees a job, and so may read its logs. A limited token is not told whether the run has such a job.
    pub fn check_job(&self, job: JobId) -> Result<(), Rejection> {
        let run = self.daemon.run(job.run)?;
        if self.jobs_seen(&run).get(job.index) == Some(&true) { Ok(()) } else { self.require_unlimited() }
    }

    /// Fails if a filter names an environment beyond reach, in the same words whether or not that environment exists.
    pub fn check_environments(&self, filter: &TargetFilter) -> Result<(), Rejection> {
        let mut filter = filter.clone();
        self.daemon.revisions().resolve_names(&mut filter);
        if filter.environments.iter().all(|id| self.reach().includes(id)) { Ok(()) } else { self.require_unlimited() }
    }

    /// Lists the environments in the order that releases pass through them, each with whether it is production.
    pub fn environments(&self) -> Vec<(String, bool)> {
        let mut plans = Vec::new();
        if let Some(tip) = self.daemon.revisions().first_tip() {
            plans.extend(tip.healthy_plans());
        }
        // Pipelines that deploy on a push give the order best, so they come first.
        plans.sort_by_key(|plan| !plan.on_push);
        let planned = plans.iter().flat_map(|plan| &plan.jobs).flat_map(|job| &job.target);
        let targets = planned.chain(self.daemon.known_targets()).filter(|target| self.sees(target));
        let ids: IndexSet<&String> = targets.map(|target| &target.environment).collect();

        let gate_rules = &self.daemon.state.ledger.gate_rules;
        let mut environments: Vec<_> =
            ids.into_iter().map(|id| (id.clone(), gate_rules.is_for_production(id))).collect();
        environments.sort_by_key(|(_, is_production)| *is_production);
        environments
    }

    /// Lists the first branch's pipelines that have work within reach.
    pub fn pipelines(&self) -> BTreeSet<&'a str> {
        self.work().pipelines()
    }

    /// Returns the redactor for this token. `run` is the run that the sentences are about, if there is one.
    pub fn redactor(&self, run: Option<&Run>) -> Redactor {
        if !self.is_limited() {
            return Redactor::default();
        }
        Redactor::new(self.work(), &self.daemon.store, run)
    }
}

/// The queries.
impl Visible<'_> {
    pub fn status(&self) -> Result<Status, Rejection> {
        let mut status = super::status(self.daemon)?;
        if self.is_limited() {
            let filter = StatusFilter {
                work: self.work(),
                redactor: self.redactor(None),
                daemon_problems: &self.daemon.problems,
            };
            filter.restrict(&mut status);
        }
        Ok(status)
    }

    pub fn why(&self, targets: &TargetSelector) -> Result<Vec<Why>, Rejection> {
        if !self.is_limited() {
            return super::why(self.daemon, targets);
        }
        self.check_environments(&targets.filter())?;
        let redactor = self.redactor(None);
        let mut answers = super::why(self.daemon, targets).map_err(|rejection| redactor.rejection(rejection))?;
        answers.retain(|why| self.sees(&why.target.target));
        if answers.is_empty() {
            self.require_unlimited()?;
        }
        for why in &mut answers {
            redact_why(why, &redactor);
            if let Some(last_run) = &mut why.last_run {
                let redactor = self.redactor(Some(&self.daemon.run(last_run.id)?));
                redactor.optional(&mut last_run.note);
                redactor.changes(last_run.changes.as_deref_mut().unwrap_or_default());
            }
        }
        Ok(answers)
    }

    pub fn history(&self, query: &HistoryQuery) -> Result<Vec<ReleaseView>, Rejection> {
        let releases = self.daemon.store.releases();
        let list = || history(query, releases, self.daemon.targets(), &self.daemon.state, |target| self.sees(target));
        if !self.is_limited() {
            return list();
        }
        self.check_environments(&TargetSelector { infrastructure: None, ..query.targets() }.filter())?;
        let redactor = self.redactor(None);
        let mut views = list().map_err(|rejection| redactor.rejection(rejection))?;
        for view in &mut views {
            redactor.names(&mut view.subject);
            if !view.inputs.is_empty() {
                let release = releases.get(view.id)?;
                let specs: Vec<&DeploymentSpec> = release.iter().map(|release| &*release.spec).collect();
                redact_inputs(&mut view.inputs, &specs, &redactor);
            }
        }
        Ok(views)
    }

    pub fn runs(&self, query: &RunsQuery) -> Result<Vec<RunView>, Rejection> {
        let table = self.daemon.store.runs();
        if !self.is_limited() {
            return Ok(list_runs(table, query)?);
        }
        let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
        let mut page_query = RunsQuery { limit: Some(limit.max(RUNS_PER_PAGE)), ..query.clone() };
        let mut runs = Vec::new();
        for _ in 0..MOST_PAGES {
            let page = list_runs(table, &page_query)?;
            let Some(oldest) = page.last() else { break };
            page_query.before = Some(oldest.id);
            runs.extend(self.restrict_runs(page)?);
            if runs.len() >= limit {
                break;
            }
        }
        runs.truncate(limit);
        Ok(runs)
    }

    /// Keeps the runs that have a visible job, and redacts them.
    fn restrict_runs(&self, runs: Vec<RunView>) -> Result<Vec<RunView>, Rejection> {
        let redactor = self.redactor(None);
        let mut kept = Vec::new();
        for mut view in runs {
            view.targets.retain(|target| self.sees(target));
            // Loading a whole run is slow, and its summary usually says enough.
            if view.targets.is_empty() || !view.inputs.is_empty() {
                let run = self.daemon.run(view.id)?;
                let specs = self.reach().specs_seen(&run);
                if specs.is_empty() {
                    continue;
                }
                redact_inputs(&mut view.inputs, &specs, &redactor);
            }
            redactor.names(&mut view.subject);
            kept.push(view);
        }
        Ok(kept)
    }

    pub fn run(&self, id: RunId) -> Result<RunDetail, Rejection> {
        let run = self.daemon.run(id)?;
        let approvals = ApprovalLister {
            run: &run,
            who: self.who,
            now: self.daemon.now,
            ledger: &self.daemon.state.ledger,
            changes: self.daemon.changes(),
        };
        let mut detail = RunDetail::new(&run, approvals.list()?);
        if self.is_limited() {
            if !self.jobs_seen(&run).contains(&true) {
                self.require_unlimited()?;
            }
            restrict_run_detail(&mut detail, &run, self.reach(), &self.redactor(Some(&run)));
        }
        Ok(detail)
    }

    pub fn dora(&self, query: &DoraQuery) -> Result<Dora, Rejection> {
        let calculator = DoraCalculator {
            records: self.daemon.store.dora_records(),
            known_targets: self.daemon.targets(),
            gate_rules: &self.daemon.state.ledger.gate_rules,
            now: self.daemon.now,
        };
        calculator.calculate(query, |target| self.sees(target))
    }
}
