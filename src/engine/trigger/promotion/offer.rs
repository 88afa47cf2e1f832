//! Decides what a promotion would put on one target, or why it leaves the target alone.

use std::sync::Arc;
use std::time::Duration;

use super::Promoter;
use super::candidate::{self, Candidate};
use super::hints::{deploy_again, force_promotion};
use super::propose::origin;
use crate::base::diagnostic::Code;
use crate::base::expr::text_of;
use crate::engine::{Hold, Mark, MarkKey, Origin, Promotion, Release, Trigger};
use crate::model::catalog::TargetId;
use crate::model::plan::{Content, DeploymentSpec, Fingerprint, Outputs, Plan, PromotionRule, Revision, Values};

/// A proved release, made ready for one target.
pub(super) struct Choice {
    pub revision: Arc<Revision>,
    pub inputs: Values,
    pub spec: Arc<DeploymentSpec>,
    pub fingerprint: Fingerprint,
    pub promotion: Promotion,
    pub what: String,
}

pub(super) struct Offer {
    pub choice: Choice,
    /// Why the target is not to get it now.
    pub objection: Option<String>,
    /// Whether the target has it already.
    pub is_there: bool,
}

impl Offer {
    pub fn taken(self) -> Result<Choice, String> {
        self.objection.map_or(Ok(self.choice), Err)
    }
}

impl Promoter<'_> {
    /// Returns what the source has proved, as the target would get it. Errors follow the target's label.
    pub(super) fn offer(&self, target: &TargetId, rule: &PromotionRule, given: &Values) -> Result<Offer, String> {
        let soak = if self.leniency.skip_soak { Duration::ZERO } else { rule.soak };
        let mut searches = self.searches.borrow_mut();
        let search = searches.entry((target.service.clone(), rule.from.clone(), soak));
        let search = search.or_insert_with(|| candidate::search(self.context, &target.service, rule, soak));
        let newer = search.passed_over.as_ref().map(|why| format!("; {why}")).unwrap_or_default();
        let Some(candidate) = &search.candidate else {
            return Err(format!("has nothing to get: {} has proved no release{newer}", rule.from));
        };
        let is_whole_at_tip = self.plan.job_for(target).is_some_and(|job| job.content.is_ok());
        let build = |plan: &Plan| match plan.job_for(target).map(|job| &job.content) {
            Some(Ok(content)) => Ok(choice(candidate, content, rule, given)),
            Some(Err(problem)) if problem.code == Code::Undefined && is_whole_at_tip => Err(format!(
                "had another name, or none, at the commit that {0} proved, and gets the next release that {0} proves{newer}",
                rule.from
            )),
            Some(Err(problem)) => Err(format!("is broken at the commit that {} proved: {problem}", rule.from)),
            None => Err(format!("did not exist at the commit that {} proved", rule.from)),
        };
        let choice = self
            .with_plan(&candidate.revision, target, build)
            .unwrap_or_else(|| Err("cannot be planned at the proved commit".to_owned()))?;
        let is_there = self.is_there(target, &candidate.releases[0], &choice);
        let objection = self
            .other_version(&choice, rule, given)
            .or_else(|| self.objection(target, candidate, &choice, is_there))
            .map(|why| format!("{why}{newer}"));
        Ok(Offer { choice, objection, is_there })
    }

    fn is_there(&self, target: &TargetId, source: &Release, choice: &Choice) -> bool {
        let state = self.context.state.ledger.targets.get(target).filter(|state| state.unconfirmed_release.is_none());
        state.and_then(|state| state.good.as_ref()).is_some_and(|live| {
            live.fingerprint == choice.fingerprint || is_same_deployment(live, source, &choice.spec)
        })
    }

    /// A caller who names a version must not get another, unless that version is for the source.
    fn other_version(&self, choice: &Choice, rule: &PromotionRule, given: &Values) -> Option<String> {
        if self.plan.jobs.iter().flat_map(|job| &job.target).any(|target| target.environment == rule.from) {
            return None;
        }
        let mut names = choice.spec.version_inputs.values().flatten();
        names.find_map(|name| {
            let asked = given.get(name).filter(|asked| choice.inputs.get(name) != Some(asked))?;
            Some(format!("was to get {name} {}, but what is proved is {}", text_of(asked), choice.what))
        })
    }

    /// Tells whether a mark is for what the source offers now. After a rename, fingerprints cannot tell.
    fn has_promoted(&self, mark: &Mark, target: &TargetId, candidate: &Candidate) -> bool {
        let releases = self.context.history.releases(target);
        let Some(own) = releases.iter().find(|release| Some(release.id) == mark.proof.release) else { return false };
        match own.version() {
            Some(_) => own.has_versions_of(&candidate.releases[0]),
            None => own.promoted_from.iter().any(|source| *source >= candidate.arrival),
        }
    }

    /// `mark` is the target's, if it is for this very choice.
    fn hold_or_bar(&self, target: &TargetId, choice: &Choice, mark: Option<&Mark>) -> Option<String> {
        let ledger = &self.context.state.ledger;
        let job = self.plan.job_for(target)?;
        if self.leniency.force {
            return None;
        }
        if let Some(Mark { hold: Some(hold), run: Some(run), .. }) = mark
            && !hold.is_lifted(self.plan, ledger)
            && !(self.leniency.is_run_by_hand && matches!(hold, Hold::RolledBack | Hold::Barred))
        {
            let command = deploy_again(self.context.state, self.plan, job, target, mark);
            return Some(format!("is held at {}: {}, and {command} tries it again", choice.what, hold.explain(*run)));
        }
        if self.leniency.is_run_by_hand || !ledger.has_bars(target) {
            return None;
        }
        let origin = Origin {
            commit: choice.revision.commit.clone(),
            inputs: choice.inputs.clone(),
            keeps_versions: false,
            ..origin(self.plan, self.context.git_ref, Trigger::Promote)
        };
        let bar = ledger.bar_on(target, &choice.spec, &origin, &Outputs::new(), &choice.revision.catalog.tree)?;
        let command = deploy_again(self.context.state, self.plan, job, target, None);
        Some(format!("does not get {}: {}, and {command} deploys it all the same", choice.what, bar.explain()))
    }

    fn objection(&self, target: &TargetId, candidate: &Candidate, choice: &Choice, is_there: bool) -> Option<String> {
        let (state, what) = (self.context.state, &choice.what);
        let newest = |sources: &[u64]| sources.iter().max().copied();
        let key = MarkKey {
            pipeline: self.plan.id().to_owned(),
            git_ref: self.context.git_ref.clone(),
            target: Some(target.clone()),
        };
        let unfinished = state.jobs().filter(|(_, job)| {
            job.outcome().is_none() && job.work.target.as_ref() == Some(target) && job.work.spec.deploys()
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
        if is_there && !self.leniency.force {
            return Some(format!("has {what} already"));
        }
        let is_for_this = |mark: &&Mark| {
            mark.fingerprint == choice.fingerprint || mark.is_inherited && self.has_promoted(mark, target, candidate)
        };
        let mark = state.ledger.marks.get(&key).filter(is_for_this);
        if let Some(why) = self.hold_or_bar(target, choice, mark) {
            return Some(why);
        }
        if mark.is_some_and(|mark| mark.hold.is_none() && mark.proof.release.is_none() && mark.run > Some(0)) {
            return Some(format!("skipped {what}, as no step's `if` held"));
        }
        let live = state.ledger.good(target).filter(|_| !self.leniency.force)?;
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
                "keeps {}, a hotfix deployed after {} had that version, and does not get {what}; {} overwrites it",
                live.describe(),
                choice.promotion.from,
                force_promotion(target)
            ));
        }
        (newest(&live.promoted_from) > newest(&choice.promotion.sources))
            .then(|| format!("keeps {}, which is newer than {what}", live.describe()))
    }
}

/// Tells whether another pipeline has already put the same version and settings there.
fn is_same_deployment(live: &Release, source: &Release, spec: &DeploymentSpec) -> bool {
    let old = &live.spec;
    let same_settings = (&old.service, &old.layer, &old.infrastructure, old.files)
        == (&spec.service, &spec.layer, &spec.infrastructure, spec.files)
        && [source.spec.script_files, spec.script_files].contains(&old.script_files);
    live.promoted_from.is_empty()
        && live.version().is_some()
        && live.versions_with_pins() == spec.promoted
        && same_settings
}

fn choice(candidate: &Candidate, content: &Content, rule: &PromotionRule, given: &Values) -> Choice {
    let source = &candidate.releases[0];
    let spec = DeploymentSpec { promoted: source.versions_with_pins(), ..DeploymentSpec::clone(&content.spec) };
    // The source's defaults are part of what it proved only where they made its version.
    let versions = source.pins.values().flat_map(|pin| pin.values.clone());
    let inputs: Values = source.inputs.clone().into_iter().chain(given.clone()).chain(versions).collect();
    let identity = serde_json::json!([content.fingerprint, source.spec.script_files, spec.promoted, inputs]);
    Choice {
        revision: candidate.revision.clone(),
        fingerprint: Fingerprint::combine([identity.to_string()]),
        inputs,
        spec: spec.into(),
        promotion: Promotion {
            from: rule.from.clone(),
            sources: candidate.releases.iter().map(|release| release.id).collect(),
        },
        what: format!("{} from {}", source.describe(), rule.from),
    }
}
