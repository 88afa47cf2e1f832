//! Promotion: deploys what another environment has proved, never simply the tip.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::candidate::Search;
use super::choice::{Choice, Offer};
use super::request::{Requested, choose, skipped_jobs};
use super::{Assessment, Context, TargetStatus};
use crate::base::snapshot::{ObjectId, Objects};
use crate::base::time::Time;
use crate::engine::{NodeKind, Origin, Release, Wait, Work};
use crate::model::catalog::TargetId;
use crate::model::plan::{Plan, PlanJob, Revision, Values};

/// The past, as promotion needs it. What cannot be read is taken not to exist, which promotes nothing.
pub trait History {
    /// Lists a target's latest releases, newest first.
    fn releases(&self, target: &TargetId) -> Vec<Release>;

    /// Returns the newest commit up to which all these releases' fingerprints held.
    fn last_revision(&self, releases: &[Release]) -> Option<Arc<Revision>>;

    fn objects(&self) -> &dyn Objects;
}

#[derive(Clone, Copy, Default)]
pub struct Leniency {
    pub skip_soak: bool,
    /// Overwrites a hotfix, a newer promotion or the same release, and passes holds and bars.
    pub force: bool,
    /// Passes what a rollback by hand has held or barred.
    pub is_run_by_hand: bool,
}

#[derive(Default)]
pub struct Promoted {
    pub requested: Requested,
    /// When asking again may give another answer.
    pub ripens: Option<Time>,
}

pub struct Promoter<'a> {
    pub(super) context: Context<'a>,
    pub(super) plan: &'a Plan,
    pub(super) leniency: Leniency,
    /// By service, source and soak time.
    pub(super) searches: RefCell<HashMap<(String, String, Duration), Search>>,
    /// Today's pipeline, planned at each commit whose own cannot be used.
    foreign_plans: RefCell<HashMap<CommitKey, Option<Rc<Plan>>>>,
}

/// A commit's id, and its snapshot, which other repositories may change.
type CommitKey = (String, ObjectId);

/// What one run is to promote. A run has one commit and one set of inputs.
type Group<'a> = HashMap<&'a TargetId, Choice>;

impl<'a> Promoter<'a> {
    pub fn new(context: Context<'a>, plan: &'a Plan, leniency: Leniency) -> Self {
        Self { context, plan, leniency, searches: RefCell::default(), foreign_plans: RefCell::default() }
    }

    /// Says what the next firing would do with a job, in words that follow its label.
    pub fn explain(&self, job: &PlanJob) -> Option<String> {
        let (target, rule) = job.target.as_ref().zip(job.promotion.as_ref())?;
        let choice = self.offer(target, rule, &Values::new()).and_then(Offer::taken);
        Some(choice.map_or_else(|why| why, |choice| format!("gets {} when the pipeline next fires", choice.what)))
    }

    /// `wanted` gives `None` for a job that is not asked for, else any freeze that skips it.
    pub fn promote(self, base: &Origin, wanted: impl Fn(&PlanJob) -> Option<Option<Wait>>) -> Promoted {
        let mut requested = Requested::default();
        let mut groups: Vec<Group> = Vec::new();
        // For each node, the last group that it comes after. A run waits only for earlier runs.
        let mut earliest: Vec<usize> = Vec::new();
        for (index, node) in self.plan.nodes.iter().enumerate() {
            earliest.push(node.after.iter().map(|earlier| earliest[*earlier]).max().unwrap_or(0));
            let Some(job) = node.job.map(|job| &self.plan.jobs[job]).filter(|job| job.nodes[0] == index) else {
                continue;
            };
            let (Some(target), Some(rule)) = (&job.target, &job.promotion) else { continue };
            let choice = match wanted(job) {
                None => continue,
                Some(Some(freeze)) => Err(format!("is frozen until {freeze}")),
                Some(None) => self.offer(target, rule, &base.inputs).and_then(Offer::taken),
            };
            match choice {
                Ok(choice) => earliest[index] = join(&mut groups, earliest[index], target, choice),
                Err(why) => requested.skipped.push(format!("{target} {why}")),
            }
        }
        for (index, group) in groups.iter().enumerate() {
            let Some((first, any)) = group.iter().next() else { continue };
            let origin = Origin {
                commit: any.revision.commit.clone(),
                inputs: any.inputs.clone(),
                keeps_versions: false,
                ..base.clone()
            };
            self.with_plan(&any.revision, first, |plan| self.propose(plan, origin, &groups[..=index], &mut requested));
        }
        Promoted { requested, ripens: self.searches.borrow().values().filter_map(|search| search.ripens).min() }
    }

    /// Adds the run for the last of the groups.
    fn propose(&self, plan: &Plan, origin: Origin, groups: &[Group], requested: &mut Requested) {
        let Some((group, earlier)) = groups.split_last() else { return };
        let started = requested.proposals.iter().flat_map(|proposal| &proposal.jobs);
        let awaited: HashMap<_, _> = started
            .filter(|job| job.work.promotion.is_some())
            .filter_map(|job| Some((job.work.target.clone()?, job.work.fingerprint)))
            .collect();
        let is_chosen = |job: &PlanJob| job.target.as_ref().is_some_and(|target| group.contains_key(target));
        let follows = plan.after(is_chosen);
        let mut assessment =
            Assessment::new(plan, self.context.git_ref, self.context.state, &origin.stages, |job, standing| {
                let Some(target) = &job.target else { return standing };
                let is_passed = match &job.promotion {
                    _ if is_chosen(job) => return TargetStatus::Owed,
                    None if follows[job.nodes[0]] => return TargetStatus::Owed,
                    None => true,
                    Some(_) if earlier.iter().any(|group| group.contains_key(target)) => awaited.contains_key(target),
                    Some(_) => standing == TargetStatus::Promoted && self.lets_pass(job, group, &origin.inputs),
                };
                if is_passed { TargetStatus::Done } else { choose(false, standing) }
            });
        // What came before has moved on since. The candidate's own releases are the proof.
        assessment.proofs.fill_with(Default::default);
        requested.skipped.extend(skipped_jobs(&assessment, is_chosen));
        let Some(mut proposal) = assessment.propose(Origin { gates: plan.gates, ..origin }) else { return };
        for node in &mut proposal.nodes {
            if let NodeKind::Proved { target, .. } = &node.kind
                && let Some(fingerprint) = awaited.get(target)
            {
                node.kind = NodeKind::Awaited { target: target.clone(), fingerprint: *fingerprint };
            }
        }
        for job in &mut proposal.jobs {
            if let Some(Choice { spec, fingerprint, promotion, .. }) =
                job.work.target.as_ref().and_then(|target| group.get(target))
            {
                let (spec, promotion) = (spec.clone(), Some(promotion.clone()));
                job.work = Work { spec, fingerprint: *fingerprint, promotion, ..job.work.clone() };
            }
        }
        if proposal.jobs.iter().any(|job| job.work.promotion.is_some()) {
            requested.proposals.push(proposal);
        }
    }

    /// Tells whether a promotion that is not being made lets those after it go on. One of the same
    /// service, such as an earlier infrastructure, must be their source or have its release already.
    fn lets_pass(&self, job: &PlanJob, group: &Group, inputs: &Values) -> bool {
        let (Some(target), Some(rule)) = (&job.target, &job.promotion) else { return true };
        let own = || group.iter().filter(|(chosen, _)| chosen.service == target.service);
        own().next().is_none()
            || own().any(|(_, choice)| choice.promotion.from == target.environment)
            || self.offer(target, rule, inputs).is_ok_and(|offer| offer.is_there)
    }

    /// Uses the pipeline as it was at `revision`. If it did not promote there then, or had other
    /// approval and policy steps, uses it as it is now.
    pub(super) fn with_plan<T>(
        &self,
        revision: &Revision,
        target: &TargetId,
        act: impl FnOnce(&Plan) -> T,
    ) -> Option<T> {
        let is_usable = |plan: &&Plan| {
            plan.job_for(target).is_some_and(|job| job.promotion.is_some()) && plan.has_checks_of(self.plan)
        };
        if let Some(plan) = revision.plans.get(self.plan.id()).and_then(|plan| plan.as_ref().ok()).filter(is_usable) {
            return Some(act(plan));
        }
        let plan_now = || {
            let plan = revision.plan_foreign(&self.plan.pipeline, self.context.git_ref, self.context.history.objects());
            plan.ok().map(Rc::new)
        };
        let key = (revision.commit.id.clone(), revision.commit.tree);
        let plan = self.foreign_plans.borrow_mut().entry(key).or_insert_with(plan_now).clone()?;
        Some(act(&plan))
    }
}

/// Puts a choice in the first group from `earliest` on that it fits, and returns which that is.
fn join<'a>(groups: &mut Vec<Group<'a>>, earliest: usize, target: &'a TargetId, choice: Choice) -> usize {
    let fits = |other: &Choice| other.revision.commit.id == choice.revision.commit.id && other.inputs == choice.inputs;
    let found = (earliest..groups.len()).find(|index| groups[*index].values().next().is_some_and(fits));
    let index = found.unwrap_or(groups.len());
    groups.resize_with(groups.len().max(index + 1), Group::new);
    groups[index].insert(target, choice);
    index
}
