//! Promotion: deploys what another environment has proved, never simply the tip.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::candidate::{self, Candidate, Search};
use super::request::{Requested, choose, skipped_jobs};
use super::{Assessment, Context, Standing};
use crate::catalog::TargetId;
use crate::engine::{Origin, Promotion, Release, Wait, Work};
use crate::expr::Value;
use crate::plan::{Content, Fingerprint, Plan, PlanJob, PromotionRule, Recipe, Revision, Values};
use crate::time::Time;

/// The past, as promotion needs it. What cannot be read is taken not to exist, which promotes nothing.
pub trait History {
    /// Lists a target's latest releases, newest first.
    fn releases(&self, target: &TargetId) -> Vec<Release>;

    /// Returns the newest commit up to which all these releases' fingerprints held.
    fn last_revision(&self, releases: &[Release]) -> Option<Arc<Revision>>;
}

#[derive(Clone, Copy, Default)]
pub struct Leniency {
    pub skip_soak: bool,
    /// Overwrites a hotfix, or a newer promotion.
    pub force: bool,
}

#[derive(Default)]
pub struct Promoted {
    pub requested: Requested,
    /// When asking again may give another answer.
    pub ripens: Option<Time>,
}

pub struct Promoter<'a> {
    context: Context<'a>,
    plan: &'a Plan,
    leniency: Leniency,
    searches: HashMap<(String, String, Duration), Arc<Search>>,
}

/// A promotion that may go ahead.
struct Choice {
    revision: Arc<Revision>,
    inputs: Values,
    recipe: Arc<Recipe>,
    fingerprint: Fingerprint,
    promotion: Promotion,
    what: String,
}

impl<'a> Promoter<'a> {
    pub fn new(context: Context<'a>, plan: &'a Plan, leniency: Leniency) -> Self {
        Self { context, plan, leniency, searches: HashMap::new() }
    }

    /// Says what the next firing would do with a job, in words that follow its label.
    pub fn explain(&mut self, job: &PlanJob) -> Option<String> {
        let (target, rule) = job.target.as_ref().zip(job.promotion.as_ref())?;
        Some(
            self.choose(target, rule, &Values::new())
                .map_or_else(|why| why, |choice| format!("gets {} when the pipeline next fires", choice.what)),
        )
    }

    /// `wanted` gives `None` for a job that is not asked for, else any freeze that skips it.
    pub fn promote(mut self, base: &Origin, wanted: impl Fn(&PlanJob) -> Option<Option<Wait>>) -> Promoted {
        let mut promoted = Promoted::default();
        // A run has one commit and one set of inputs, so services that differ in these get runs of their own.
        let mut groups: BTreeMap<(String, String), HashMap<&TargetId, Choice>> = BTreeMap::new();
        for job in &self.plan.jobs {
            let (Some(target), Some(rule)) = (&job.target, &job.promotion) else { continue };
            let choice = match wanted(job) {
                None => continue,
                Some(Some(freeze)) => Err(format!("is frozen until {freeze}")),
                Some(None) => self.choose(target, rule, &base.inputs),
            };
            match choice {
                Ok(choice) => drop(
                    groups
                        .entry((choice.revision.commit.id.clone(), serde_json::json!(choice.inputs).to_string()))
                        .or_default()
                        .insert(target, choice),
                ),
                Err(why) => promoted.requested.skipped.push(format!("{target} {why}")),
            }
        }
        groups.values().for_each(|choices| self.propose(base, choices, &mut promoted.requested));
        promoted.ripens = self.searches.values().filter_map(|search| search.ripens).min();
        promoted
    }

    fn propose(&self, base: &Origin, choices: &HashMap<&TargetId, Choice>, requested: &mut Requested) {
        let Some((first, any)) = choices.iter().next() else { return };
        self.with_plan(&any.revision, first, |plan| {
            let choice = |job: &PlanJob| choices.get(job.target.as_ref()?);
            let follows = plan.after(|job| choice(job).is_some());
            let is_taken = |job: &PlanJob| choice(job).is_some() || job.promotion.is_none() && follows[job.nodes[0]];
            let is_proved = |job: &PlanJob| {
                let target = job.target.as_ref();
                let is_source =
                    |choice: &Choice| target.is_some_and(|target| target.environment == choice.promotion.from);
                // An infrastructure that comes earlier must have this version already.
                let has_it = |choice: &Choice| {
                    target
                        .and_then(|target| self.context.state.ledger.good(target))
                        .is_some_and(|live| live.promoted_from == choice.promotion.sources)
                };
                let own = || {
                    choices
                        .iter()
                        .filter(|(chosen, _)| target.is_some_and(|target| target.service == chosen.service))
                        .map(|(_, choice)| choice)
                };
                job.promotion.is_none()
                    || own().next().is_none()
                    || own().any(|choice| is_source(choice) || has_it(choice))
            };
            let mut assessment =
                Assessment::new(plan, self.context.git_ref, self.context.state, |job, standing| match is_taken(job) {
                    false if is_proved(job) && (job.promotion.is_none() || standing == Standing::Promoted) => {
                        Standing::Done
                    }
                    taken => choose(taken, standing),
                });
            // What came before has moved on since. The candidate's own releases are the proof.
            assessment.proofs.fill_with(Default::default);
            requested.skipped.extend(skipped_jobs(&assessment, |job| choice(job).is_some()));
            let origin = Origin {
                commit: any.revision.commit.clone(),
                inputs: any.inputs.clone(),
                keeps_versions: false,
                gates: plan.gates,
                ..base.clone()
            };
            let Some(mut proposal) = assessment.propose(origin) else { return };
            for job in &mut proposal.jobs {
                if let Some(Choice { recipe, fingerprint, promotion, .. }) =
                    job.work.target.as_ref().and_then(|target| choices.get(target))
                {
                    job.work = Work {
                        recipe: recipe.clone(),
                        fingerprint: *fingerprint,
                        promotion: Some(promotion.clone()),
                        ..job.work.clone()
                    };
                }
            }
            requested
                .proposals
                .extend(Some(proposal).filter(|proposal| proposal.jobs.iter().any(|job| job.work.promotion.is_some())));
        });
    }

    /// Uses the pipeline as it was at `revision`, or as it is now if it did not promote there then.
    fn with_plan<T>(&self, revision: &Revision, target: &TargetId, act: impl FnOnce(&Plan) -> T) -> Option<T> {
        let promotes = |plan: &&Plan| plan.job_for(target).is_some_and(|job| job.promotion.is_some());
        match revision.plans.get(self.plan.id()).and_then(|plan| plan.as_ref().ok()).filter(promotes) {
            Some(plan) => Some(act(plan)),
            None => revision.plan_foreign(&self.plan.pipeline, self.context.git_ref).ok().map(|plan| act(&plan)),
        }
    }

    fn choose(&mut self, target: &TargetId, rule: &PromotionRule, given: &Values) -> Result<Choice, String> {
        let soak = if self.leniency.skip_soak { Duration::ZERO } else { rule.soak };
        let search = self.searches.entry((target.service.clone(), rule.from.clone(), soak));
        let search =
            search.or_insert_with(|| candidate::search(self.context, &target.service, rule, soak).into()).clone();
        let newer = search.passed_over.as_ref().map(|why| format!("; {why}")).unwrap_or_default();
        let Some(candidate) = &search.candidate else {
            return Err(format!("has nothing to get: {} has proved no release{newer}", rule.from));
        };
        let build = |plan: &Plan| match plan.job_for(target).map(|job| &job.content) {
            Some(Ok(content)) => Ok(choice(candidate, content, rule, given)),
            Some(Err(problem)) => Err(format!("is broken at the commit that {} proved: {problem}", rule.from)),
            None => Err(format!("did not exist at the commit that {} proved", rule.from)),
        };
        let choice = self
            .with_plan(&candidate.revision, target, build)
            .unwrap_or_else(|| Err("cannot be planned at the proved commit".to_owned()))?;
        self.objection(target, candidate, &choice).map_or(Ok(choice), |why| Err(format!("{why}{newer}")))
    }

    fn objection(&self, target: &TargetId, candidate: &Candidate, choice: &Choice) -> Option<String> {
        let (state, what) = (self.context.state, &choice.what);
        let newest = |sources: &[u64]| sources.iter().max().copied();
        let key = crate::engine::MarkKey {
            pipeline: self.plan.id().to_owned(),
            git_ref: self.context.git_ref.clone(),
            target: Some(target.clone()),
        };
        let unfinished = state.jobs().filter(|(_, job)| {
            job.outcome().is_none() && job.work.target.as_ref() == Some(target) && job.work.recipe.deploys()
        });
        for (id, job) in unfinished {
            match &job.work.promotion {
                Some(_) if job.work.fingerprint == choice.fingerprint => {
                    return Some(format!("is getting {what} in run {}", id.run));
                }
                Some(theirs) if newest(&theirs.sources) <= newest(&choice.promotion.sources) => {}
                _ if self.leniency.force => {}
                _ => return Some(format!("is in run {}, which is newer work", id.run)),
            }
        }
        let live = state.ledger.good(target);
        let is_intact = state.ledger.targets.get(target).is_none_or(|state| state.stray.is_none());
        if live.is_some_and(|live| {
            is_intact && (live.fingerprint == choice.fingerprint || is_same_deployment(live, &choice.recipe))
        }) {
            return Some(format!("has {what} already"));
        }
        let mark = state.ledger.marks.get(&key).filter(|mark| mark.fingerprint == choice.fingerprint);
        if let Some((hold, run)) = mark
            .and_then(|mark| mark.hold.as_ref().zip(mark.run))
            .filter(|(hold, _)| !hold.is_lifted(self.plan.gates, &state.ledger))
        {
            return Some(format!("is held at {what}: {}, and `belay retry {run}` tries it again", hold.explain(run)))
                .filter(|_| !(self.leniency.force && *hold == crate::engine::Hold::Superseded));
        }
        if mark.is_some_and(|mark| mark.hold.is_none() && mark.proof.release.is_none() && mark.run > Some(0)) {
            return Some(format!("skipped {what}, as no step's `if` held"));
        }
        let live = live.filter(|_| !self.leniency.force)?;
        let source = &candidate.releases[0];
        let arrival = if live.version().is_some() && live.versions() == source.versions() {
            source.id
        } else {
            candidate.arrival
        };
        if live.promoted_from.is_empty()
            && live.id > arrival
            && live.run > 0
            && (live.origin.commit.id != source.origin.commit.id || live.versions() != source.versions())
        {
            return Some(format!(
                "keeps {}, a hotfix deployed after {what} arrived; `belay promote --force` overwrites it",
                live.describe()
            ));
        }
        (newest(&live.promoted_from) > newest(&choice.promotion.sources))
            .then(|| format!("keeps {}, which is newer than {what}", live.describe()))
    }
}

/// Tells whether another pipeline has already put the same version and settings there.
fn is_same_deployment(live: &Release, recipe: &Recipe) -> bool {
    let old = &live.recipe;
    let same_settings = (&old.service, &old.layer, &old.infrastructure, old.files)
        == (&recipe.service, &recipe.layer, &recipe.infrastructure, recipe.files);
    live.promoted_from.is_empty() && live.version().is_some() && live.versions() == recipe.promoted && same_settings
}

fn choice(candidate: &Candidate, content: &Content, rule: &PromotionRule, given: &Values) -> Choice {
    let source = &candidate.releases[0];
    let recipe = Recipe { promoted: source.versions(), ..Recipe::clone(&content.recipe) };
    // The source's defaults are part of what it proved only where they made its version.
    let proved = source.inputs.clone().into_iter().chain(source.pins.values().flat_map(|pin| pin.values.clone()));
    let inputs: Values = given.clone().into_iter().chain(proved).collect();
    let identity: Value = serde_json::json!([content.fingerprint, recipe.promoted, inputs]);
    Choice {
        revision: candidate.revision.clone(),
        fingerprint: Fingerprint::combine([identity.to_string()]),
        inputs,
        recipe: recipe.into(),
        promotion: Promotion {
            from: rule.from.clone(),
            sources: candidate.releases.iter().map(|release| release.id).collect(),
        },
        what: format!("{} from {}", source.describe(), rule.from),
    }
}
