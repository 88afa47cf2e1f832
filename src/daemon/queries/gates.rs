//! Approvals, freezes and schedules, as people see them.

use serde::{Deserialize, Serialize};

use super::past::vantage;
use super::{Rejection, World};
use super::{RejectionCode, or_everywhere, within_reach};
use crate::base::expr::text_of;
use crate::base::snapshot::ObjectId;
use crate::base::time::Time;
use crate::engine::{Job, Run, Vote};
use crate::model::catalog::TargetId;
use crate::model::entities::{Approvers, FreezeScope};
use crate::model::plan::{Change, Revision, loose_changes};
use crate::system::access::{Principal, Role};
use schemars::JsonSchema;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalView {
    /// Names it within its run. A step that is tried again asks under a new one.
    pub id: String,
    pub name: String,
    pub environments: Vec<String>,
    pub message: Option<String>,
    #[serde(flatten)]
    pub approvers: Approvers,
    pub pending: bool,
    pub deadline: Option<Time>,
    pub approved_by: Vec<String>,
    pub votes: Vec<Vote>,
    /// What it would let through, while it is pending.
    pub changes: Vec<TargetChanges>,
    /// Whether a rejection, and an approval, by whoever asked for this view would count.
    pub may_reject: bool,
    pub may_approve: bool,
    /// Why their approval would not count, while it is pending.
    pub objection: Option<String>,
    /// Whether `minimum` is one more than the rules say, because Git's history does not show every author.
    pub has_hidden_authors: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TargetChanges {
    #[serde(flatten)]
    pub target: TargetId,
    /// The release that is live; `None` if this is the first.
    pub replaces: Option<String>,
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleView {
    pub pipeline: String,
    pub cron: String,
    pub timezone: String,
    pub next: Vec<Time>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FreezeView {
    /// `None` for one from `belay freeze`, which has `by` and `reason` instead.
    pub name: Option<String>,
    pub by: Option<String>,
    pub reason: Option<String>,
    pub covers: String,
    /// The environments that it names, if it names any.
    #[serde(skip)]
    pub listed: Vec<String>,
    pub active: bool,
    pub until: Option<Time>,
    pub next: Option<Time>,
}

pub fn schedules(revision: &Revision, now: Time) -> Vec<ScheduleView> {
    let all = revision
        .healthy_plans()
        .flat_map(|plan| plan.pipeline.events.schedules.iter().map(move |schedule| (plan.id(), &schedule.cron)));
    all.map(|(id, cron)| ScheduleView {
        pipeline: id.to_owned(),
        cron: cron.text.clone(),
        timezone: cron.zone.name().to_owned(),
        next: cron.upcoming(now).take(3).collect(),
    })
    .collect()
}

/// Lists the keys of the approvals that a run is waiting for.
pub fn pending_approvals(run: &Run) -> Vec<&String> {
    let is_awaited = |key: &&String| run.jobs.iter().any(|job| job.awaits_approval(key));
    run.progress.approvals.keys().filter(is_awaited).collect()
}

pub fn approval_id(key: &str) -> String {
    ObjectId::sha256(key.as_bytes()).to_string()[..8].to_owned()
}

/// Says why someone's vote on a pending approval would not count, if it would not.
pub fn objection(run: &Run, key: &str, vote: &Vote, who: &Principal) -> Option<Rejection> {
    let approval = &run.progress.approvals[key];
    let reach = within_reach(who, or_everywhere(approval.places())).err();
    let rule =
        approval.objection(vote, &run.origin).map(|why| RejectionCode::Forbidden.because(why, "ask someone else"));
    let again = vote.approves && run.progress.approved_by(key, &run.origin).contains(vote.by.as_str());
    reach.or(rule).or(again.then(|| {
        RejectionCode::Conflict
            .because(format!("you have approved {} already", approval.name), "it needs someone else too")
    }))
}

/// Names what a run is to deploy. A vote that gives this counts only while it is still so.
pub fn plan_digest(run: &Run) -> String {
    let outputs = |job: &Job| job.work.spec.reads_other_stages().then(|| job.outputs.clone());
    let work: Vec<_> =
        run.jobs.iter().map(|job| (&job.work.target, job.work.fingerprint, &job.inherited, outputs(job))).collect();
    ObjectId::sha256(serde_json::json!((run.id, work, &run.origin.inputs)).to_string().as_bytes()).to_string()[..12]
        .to_owned()
}

fn describe_scope(services: &[String], environments: &[String], all: &str) -> String {
    let places = if environments.is_empty() { all.to_owned() } else { environments.join(", ") };
    if services.is_empty() { places } else { format!("{} in {places}", services.join(", ")) }
}

pub fn describe_halt(scope: &crate::model::catalog::TargetFilter) -> String {
    let what = describe_scope(&scope.services, &scope.environments, "every environment");
    if scope.infrastructures.is_empty() {
        what
    } else {
        format!("{what}, on {} only", scope.infrastructures.join(", "))
    }
}

impl World {
    pub(super) fn freezes(&self) -> Vec<FreezeView> {
        let ledger = &self.state.ledger;
        let manual_freezes = ledger.halts_in_force(self.now).map(|halt| FreezeView {
            name: None,
            by: Some(halt.by.clone()),
            reason: Some(halt.reason.clone()),
            covers: describe_halt(&halt.scope),
            listed: halt.scope.environments.clone(),
            active: true,
            until: halt.until,
            next: None,
        });
        let windows = ledger.gate_rules.freezes.iter().filter_map(|(freeze, _)| freeze.as_ref()).map(|freeze| {
            let texts =
                |names: &[crate::model::entities::Name]| names.iter().map(|name| name.text.clone()).collect::<Vec<_>>();
            let (listed, all) = match &freeze.environments {
                FreezeScope::Listed(names) => (texts(names), ""),
                FreezeScope::Production => (Vec::new(), "production environments"),
                FreezeScope::All => (Vec::new(), "every environment"),
            };
            let (covers, until) = (describe_scope(&texts(&freeze.services), &listed, all), freeze.ends(self.now));
            FreezeView {
                name: Some(freeze.identity.name.clone()),
                by: None,
                reason: None,
                covers: if freeze.rules.is_empty() { covers } else { "what its rules match".to_owned() },
                listed,
                active: until.is_some(),
                until,
                next: freeze.next_start(until.unwrap_or(self.now)),
            }
        });
        manual_freezes.chain(windows).filter(|view| view.active || view.next.is_some()).collect()
    }

    pub(super) fn approvals(&self, run: &Run, who: &Principal) -> Result<Vec<ApprovalView>, Rejection> {
        let pending = pending_approvals(run);
        let mut views = Vec::new();
        for (key, approval) in &run.progress.approvals {
            let places = approval.places();
            if !places.is_empty() && !places.iter().any(|id| who.reaches(Some(id))) {
                continue;
            }
            let objection_to = |approves| {
                let vote =
                    Vote { by: who.name.clone(), groups: who.groups.clone(), approves, comment: None, at: self.now };
                objection(run, key, &vote, who)
            };
            let may = |approves| pending.contains(&key) && who.has(Role::Approver) && objection_to(approves).is_none();
            let has_hidden_authors = approval.has_hidden_authors && !approval.approvers.self_approval;
            let minimum = approval.approvers.minimum.saturating_add(has_hidden_authors.into());
            let is_covered = |job: &&Job| {
                let awaits = job.awaits_approval(key);
                pending.contains(&key)
                    && job.outcome().is_none()
                    && (awaits
                        || job
                            .work
                            .target
                            .as_ref()
                            .is_some_and(|target| approval.environments.contains(&target.environment)))
            };
            views.push(ApprovalView {
                id: approval_id(key),
                may_reject: may(false),
                may_approve: may(true),
                name: approval.name.clone(),
                environments: approval.environments.clone(),
                message: approval.message.clone(),
                approvers: Approvers { minimum, ..approval.approvers.clone() },
                has_hidden_authors,
                objection: if pending.contains(&key) { objection_to(true).map(|why| why.message) } else { None },
                pending: pending.contains(&key),
                deadline: approval.deadline(),
                approved_by: run.progress.approved_by(key, &run.origin).into_iter().map(str::to_owned).collect(),
                votes: approval.votes.clone(),
                changes: run
                    .jobs
                    .iter()
                    .filter(is_covered)
                    .filter_map(|job| self.against_live(run, job).transpose())
                    .collect::<Result<_, _>>()?,
            });
        }
        Ok(views)
    }

    /// Compares a job with the release that it would replace: versions and inputs as they will be, then Git.
    fn against_live(&self, run: &Run, job: &Job) -> Result<Option<TargetChanges>, Rejection> {
        let Some(target) = job.work.target.clone() else { return Ok(None) };
        // A job that is being undone asks about the rollback, and not about its own changes.
        if job.undo.is_some() {
            return Ok(None);
        }
        let live = self.state.ledger.good(&target);
        let (spec, inputs) = (&job.work.spec, job.expected_inputs(&run.origin, live));
        let scope = spec.scope(&spec.stages[0], Some(run.origin.facts(run.id, &inputs)), &job.outputs);
        let mut changes = Vec::new();
        let mut compare = |field: String, from: Option<String>, to: Option<String>| {
            let (from, to) = (from.filter(|text| !text.is_empty()), to.filter(|text| !text.is_empty()));
            changes.extend((from != to && to.is_some()).then_some(Change::Field { field, from, to }));
        };
        for (id, field) in spec
            .service
            .iter()
            .flat_map(|service| service.artifacts.keys())
            .flat_map(|id| ["imagePath", "tag", "digest"].map(|field| (id, field)))
        {
            let path: Vec<&str> = ["artifacts"].into_iter().chain(id.splitn(2, '.')).chain([field]).collect();
            let before = live.map(|live| text_of(path[1..].iter().fold(&live.artifacts, |value, name| &value[name])));
            let after = scope
                .get(&path)
                .map_or_else(|_| "what an earlier stage will publish".to_owned(), |value| text_of(&value));
            compare(path.join("."), before, Some(after));
        }
        let live_charts = live.map(|live| live.spec.pinned_versions(&live.outputs)).unwrap_or_default();
        for (range, version) in spec.pinned_versions(&job.outputs) {
            compare(
                format!("{}{range}", crate::model::plan::PINNED_FIELD),
                live_charts.get(&range).cloned(),
                Some(version),
            );
        }
        for (name, value) in &inputs {
            compare(
                format!("inputs.{name}"),
                live.and_then(|live| live.inputs.get(name)).map(text_of),
                Some(text_of(value)),
            );
        }
        let is_same_pipeline = live.is_some_and(|live| live.origin.pipeline == run.origin.pipeline);
        if !is_same_pipeline {
            // Comparing two pipelines' steps by position would say little, so the new ones are listed.
            compare(
                "pipeline".to_owned(),
                live.map(|live| live.origin.pipeline.clone()),
                Some(run.origin.pipeline.clone()),
            );
            for step in spec.stages.iter().flat_map(|stage| crate::model::entities::all_of(&stage.steps)) {
                compare(format!("step `{}`", step.name), None, step.script().map(|script| script.trim().to_owned()));
            }
        }
        if let Some(live) = live {
            let skipped: &[&str] =
                if is_same_pipeline { &["artifacts."] } else { &["artifacts.", "pipeline.", "stages["] };
            let is_news = |change: &Change| match change {
                Change::Field { field, .. } => !skipped.iter().any(|prefix| field.starts_with(prefix)),
                Change::LooseFile { .. } => false,
                _ => true,
            };
            changes.extend(
                self.changes_in_git((&live.deployed_as(), vantage(&live.origin)), (&target, vantage(&run.origin)))?
                    .into_iter()
                    .filter(is_news),
            );
            if live.spec.script_files != spec.script_files {
                let [from, to] =
                    [&live.origin, &run.origin].map(|origin| self.revision(&origin.commit, &origin.git_ref));
                let is_listed = |path: &String| {
                    changes.iter().any(|change| matches!(change, Change::File { path: listed, .. } if listed == path))
                };
                let loose = loose_changes(&from?.catalog, &to?.catalog);
                changes.extend(Vec::from_iter(
                    loose
                        .into_iter()
                        .filter(|change| !matches!(change, Change::LooseFile { path, .. } if is_listed(path))),
                ));
            }
        }
        Ok(Some(TargetChanges { replaces: live.map(|live| live.describe()), target, changes }))
    }
}
