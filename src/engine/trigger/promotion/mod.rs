//! Promotion: deploys what another environment has proved, never simply the tip.
//!
//! `candidate` finds the newest release that the source has proved. It reads the source's releases through `timeline`,
//! and has `soak` check that they have run there for long enough. `offer` prepares that release for one target, with
//! the plan that `past_plans` finds for its commit, and `objections` says whether the target is to get it now. This
//! file groups the offers into runs. `outdated` finds the waiting promotions that are to be withdrawn, and
//! `agenda` says which automatic ones are worth looking at.

mod agenda;
mod candidate;
mod objections;
mod offer;
mod outdated;
mod past_plans;
mod soak;
mod timeline;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::{Assessment, Context, Requested, TargetStatus};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::engine::{NodeKind, Origin, Proposal, Wait};
use crate::model::catalog::TargetId;
use crate::model::plan::{Fingerprint, InputValues, Plan, PlanJob, PromotionRule};
use crate::model::statement::Statement;
pub(super) use agenda::Outlook;
pub use agenda::PromotionAgenda;
use candidate::Search;
pub use candidate::oldest_needed;
use objections::Review;
use offer::{NotPromoted, Offer, PreparedRelease};
pub use outdated::outdated_promotions;
use past_plans::PastPlans;

/// The checks that a promotion is allowed to pass over.
#[derive(Clone, Copy)]
pub struct Leniency {
    pub skip_soak: bool,
    /// Overwrites a hotfix, a newer promotion or the same release, and passes holds and bars.
    pub force: bool,
    /// Passes what a rollback by hand has held or barred.
    pub is_run_by_hand: bool,
}

impl Leniency {
    pub const NONE: Self = Self { skip_soak: false, force: false, is_run_by_hand: false };
}

/// Whether a firing asks for a job's promotion.
pub(super) enum Demand {
    Wanted,
    NotWanted,
    /// The promotion is asked for, but skipped because of this freeze.
    Frozen(Wait),
}

/// Decides the promotions of one pipeline, at one moment.
pub struct Promoter<'a> {
    context: Context<'a>,
    plan: &'a Plan,
    leniency: Leniency,
    /// The searches that have been made, so that the targets with the same service, source and soak share one.
    searches: RefCell<HashMap<SearchKey, Search>>,
    past_plans: PastPlans<'a>,
    /// The services that have been offered a release which they may get later, with no change to their own state.
    unsettled: RefCell<BTreeSet<String>>,
}

#[derive(PartialEq, Eq, Hash)]
struct SearchKey {
    service: String,
    source: String,
    soak: Duration,
}

/// What one run is to promote. A run has one commit and one set of inputs.
type Group<'a> = HashMap<&'a TargetId, PreparedRelease>;

impl<'a> Promoter<'a> {
    pub fn new(context: Context<'a>, plan: &'a Plan, leniency: Leniency) -> Self {
        let past_plans = PastPlans::new(context, plan);
        Self { context, plan, leniency, searches: RefCell::default(), past_plans, unsettled: RefCell::default() }
    }

    /// Says what the next firing would do with a job, in words that follow its label.
    pub fn explain(&self, job: &PlanJob) -> Option<String> {
        let target = job.target.as_ref()?;
        let rule = job.promotion.as_ref()?;
        match self.offer(target, rule, &InputValues::new()).and_then(Offer::accept) {
            Ok(release) => Some(format!("gets {} when the pipeline next fires", release.description)),
            Err(why) => Some(why.explain().to_string()),
        }
    }

    /// Proposes the runs that promote the jobs that are wanted. Their origins are made from `base`.
    pub(super) fn promote(&self, base: &Origin, demand_for: impl Fn(&PlanJob) -> Demand) -> Requested {
        let mut requested = Requested::default();
        let groups = self.group_into_runs(&base.inputs, demand_for, &mut requested.skipped);
        for (index, group) in groups.iter().enumerate() {
            // The releases of a group have the same commit and inputs, so any of them will do.
            let Some((target, release)) = group.iter().next() else { continue };
            let origin = Origin {
                commit: release.commit.clone(),
                inputs: release.inputs.clone(),
                keeps_versions: false,
                ..base.clone()
            };
            self.past_plans.with_plan(&release.commit, target, |plan| {
                self.propose_run(plan, origin, group, &groups[..index], &mut requested);
            });
        }
        requested
    }

    /// Says when asking again may give other answers than those given so far.
    pub(super) fn add_to_outlook(self, outlook: &mut Outlook) {
        outlook.unsettled.extend(self.unsettled.into_inner());
        for (SearchKey { service, .. }, search) in self.searches.into_inner() {
            if search.is_unsettled {
                outlook.unsettled.insert(service.clone());
            }
            if let Some(end) = search.soak_ends {
                outlook.soak_ends.push((service, end));
            }
        }
    }

    /// Decides what each wanted target gets, and in which run. Adds to `skipped` why the other targets get nothing.
    fn group_into_runs(
        &self,
        inputs: &InputValues,
        demand_for: impl Fn(&PlanJob) -> Demand,
        skipped: &mut Vec<Statement>,
    ) -> Vec<Group<'a>> {
        let mut groups = Vec::new();
        // For each node, the last group that it comes after. A run waits only for earlier runs.
        let mut earliest_group: Vec<usize> = Vec::new();
        for (index, node) in self.plan.nodes.iter().enumerate() {
            let earliest = node.after.iter().map(|earlier| earliest_group[*earlier]).max().unwrap_or(0);
            earliest_group.push(earliest);

            let Some(job) = node.job.map(|job| &self.plan.jobs[job]) else { continue };
            let is_first_stage = job.nodes[0] == index;
            if !is_first_stage {
                continue;
            }
            let Some(target) = &job.target else { continue };
            let Some(rule) = &job.promotion else { continue };
            let release = match demand_for(job) {
                Demand::NotWanted => continue,
                Demand::Frozen(freeze) => Err(NotPromoted::Frozen(freeze)),
                Demand::Wanted => self.offer(target, rule, inputs).and_then(Offer::accept),
            };
            match release {
                Ok(release) => earliest_group[index] = add_to_group(&mut groups, earliest, target, release),
                Err(why) => skipped.push(Statement::about(target, why.explain())),
            }
        }
        groups
    }

    /// Adds the run for `group` to `requested`, which has the runs for the earlier groups.
    ///
    /// The run has the group's targets, and the other targets after them that are not promotions. The rest of those
    /// that are not promotions count as done. Another promotion counts as done if an earlier group's run makes it, and
    /// this run then waits for that, or if [`Self::lets_group_pass`] says so. Otherwise it blocks what comes after it.
    fn propose_run(
        &self,
        plan: &Plan,
        origin: Origin,
        group: &Group,
        earlier_groups: &[Group],
        requested: &mut Requested,
    ) {
        let awaited = promotions_in(&requested.proposals);
        let is_in_group = |job: &PlanJob| job.target.as_ref().is_some_and(|target| group.contains_key(target));
        let follows_group = plan.after(is_in_group);

        let status_of = |job: &PlanJob, own_status: TargetStatus| {
            let Some(target) = &job.target else { return own_status };
            if is_in_group(job) {
                return TargetStatus::Owed;
            }
            if job.promotion.is_none() {
                return if follows_group[job.nodes[0]] { TargetStatus::Owed } else { TargetStatus::Done };
            }
            let has_passed = if earlier_groups.iter().any(|earlier| earlier.contains_key(target)) {
                awaited.contains_key(target)
            } else {
                own_status == TargetStatus::Promoted && self.lets_group_pass(job, group, &origin.inputs)
            };
            if has_passed { TargetStatus::Done } else { own_status.left_out() }
        };
        let mut assessment =
            Assessment::without_bars(plan, self.context.git_ref, self.context.state, &origin.stages, status_of);
        // The earlier stages have moved on since. The candidate's own releases are the proof.
        assessment.clear_proofs();
        requested.skipped.extend(assessment.explain_skipped(is_in_group));

        let Some(mut proposal) = assessment.propose(Origin { gates: plan.gates, ..origin }) else { return };
        await_promotions(&mut proposal, &awaited);
        deploy_releases(&mut proposal, group);
        if proposal.jobs.iter().any(|job| job.work.promotion.is_some()) {
            requested.proposals.push(proposal);
        }
    }

    /// Tells whether the promotions of `group` may go on past `job`, an earlier promotion that this firing does not
    /// make.
    ///
    /// They may if `job` is of another service. If it is of the same service, its environment must be their source, or
    /// its target must have its release already. So a second infrastructure is not promoted ahead of the first.
    fn lets_group_pass(&self, job: &PlanJob, group: &Group, inputs: &InputValues) -> bool {
        let Some(target) = &job.target else { return true };
        let Some(rule) = &job.promotion else { return true };
        let mut of_same_service = group.iter().filter(|(other, _)| other.service == target.service).peekable();
        if of_same_service.peek().is_none() {
            return true;
        }
        if of_same_service.any(|(_, release)| release.promotion.from == target.environment) {
            return true;
        }
        self.offer(target, rule, inputs).is_ok_and(|offer| offer.is_live)
    }

    /// Returns what the source has proved, as the target would get it.
    fn offer(&self, target: &TargetId, rule: &PromotionRule, given: &InputValues) -> Result<Offer, NotPromoted> {
        let source = &rule.from;
        let soak = if self.leniency.skip_soak { Duration::ZERO } else { rule.soak };
        let key = SearchKey { service: target.service.clone(), source: source.clone(), soak };
        let mut searches = self.searches.borrow_mut();
        let search =
            searches.entry(key).or_insert_with(|| candidate::search(self.context, &target.service, source, soak));

        let about_newer = search.passed_over.clone().map(|why| why.preceded_by("; ")).unwrap_or_default();
        let Some(candidate) = &search.candidate else {
            return Err(NotPromoted::NothingProved { from: source.clone(), about_newer });
        };

        let is_valid_at_tip = self.plan.job_for(target).is_some_and(|job| job.content.is_ok());
        let prepare = |past_job: Option<&PlanJob>| {
            let Some(job) = past_job else {
                return Err(NotPromoted::DidNotExist { from: source.clone() });
            };
            match &job.content {
                Ok(content) => Ok(PreparedRelease::new(candidate, content, source, given)),
                Err(problem) if problem.code == Code::Undefined && is_valid_at_tip => {
                    Err(NotPromoted::HadAnotherName { from: source.clone(), about_newer: about_newer.clone() })
                }
                Err(problem) => {
                    Err(NotPromoted::Broken { from: source.clone(), problem: Diagnostic::clone(problem).into() })
                }
            }
        };
        let Some(prepared) = self.past_plans.with_job(&candidate.planned, target, prepare) else {
            self.unsettled.borrow_mut().insert(target.service.clone());
            return Err(NotPromoted::Unplannable);
        };
        let release = prepared?;

        let is_live = release.is_live_on(target, candidate.newest(), &self.context.state.ledger);
        let review = Review {
            context: self.context,
            plan: self.plan,
            leniency: self.leniency,
            target,
            candidate,
            release: &release,
            is_live,
        };
        let objection = review.objection(given).map(|why| about_newer.preceded_by(why));
        if objection.is_none() || review.depends_on_others() {
            self.unsettled.borrow_mut().insert(target.service.clone());
        }
        Ok(Offer { release, objection, is_live })
    }
}

/// Puts a release in the first group from `earliest` on that it fits, or else in a new one. Returns the group's index.
fn add_to_group<'a>(
    groups: &mut Vec<Group<'a>>,
    earliest: usize,
    target: &'a TargetId,
    release: PreparedRelease,
) -> usize {
    for (index, group) in groups.iter_mut().enumerate().skip(earliest) {
        if group.values().next().is_some_and(|member| member.can_share_run_with(&release)) {
            group.insert(target, release);
            return index;
        }
    }
    groups.push(Group::from([(target, release)]));
    groups.len() - 1
}

/// Returns the fingerprint that these runs promote to each target.
fn promotions_in(proposals: &[Proposal]) -> HashMap<TargetId, Fingerprint> {
    let mut fingerprints = HashMap::new();
    for job in proposals.iter().flat_map(|proposal| &proposal.jobs) {
        if job.work.promotion.is_some()
            && let Some(target) = &job.work.target
        {
            fingerprints.insert(target.clone(), job.work.fingerprint);
        }
    }
    fingerprints
}

/// Makes a run wait for the promotions that earlier runs make, instead of taking them as done.
fn await_promotions(proposal: &mut Proposal, awaited: &HashMap<TargetId, Fingerprint>) {
    for node in &mut proposal.nodes {
        if let NodeKind::Proved { target, .. } = &node.kind
            && let Some(fingerprint) = awaited.get(target)
        {
            node.kind = NodeKind::Awaited { target: target.clone(), fingerprint: *fingerprint };
        }
    }
}

/// Makes a run's jobs deploy the group's releases, instead of what the plan alone would deploy.
fn deploy_releases(proposal: &mut Proposal, group: &Group) {
    for job in &mut proposal.jobs {
        let Some(release) = job.work.target.as_ref().and_then(|target| group.get(target)) else { continue };
        job.work.spec = release.spec.clone();
        job.work.fingerprint = release.fingerprint;
        job.work.promotion = Some(release.promotion.clone());
    }
}
