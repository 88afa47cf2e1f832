//! Finds what a removal would delete, and refuses it if a target in Git still renders any of that.
//!
//! This renders manifests and asks clusters, so it runs off the writer's thread. The writer then accepts a review only
//! if nothing that it was based on has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::remove::{is_removable, release_in_cluster};
use crate::base::snapshot::{ObjectId, RefName};
use crate::daemon::queries::DaemonState;
use crate::daemon::writer::{Handle, RemoveRequest};
use crate::engine::{Release, ReleaseId};
use crate::model::catalog::TargetId;
use crate::model::entities::Kind;
use crate::model::plan::{DeploymentSpec, Revision};
use crate::model::statement::Statement;
use crate::runner::Inspector;
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};

const KEEP_OBJECTS: &str = "or forget it with `--keep-objects`";
const MOST_NAMED: usize = 5;

/// What removing each orphan would delete.
#[derive(Debug, Default)]
pub struct Reviews(BTreeMap<TargetId, Review>);

#[derive(Debug)]
struct Review {
    basis: Basis,
    /// A line for each object, or the reason to refuse the removal.
    listing: Result<Vec<String>, Rejection>,
}

/// What a review was based on.
#[derive(Debug, PartialEq)]
struct Basis {
    /// The snapshot at each tip.
    snapshots: Vec<ObjectId>,
    /// The release whose objects are to go.
    release: Option<ReleaseId>,
}

/// What a review needs of the writer's state.
struct Orphan {
    target: TargetId,
    release: Arc<Release>,
    basis: Basis,
    claimants: Result<Vec<Claimant>, Rejection>,
}

/// A target in Git that may render the orphan's objects.
struct Claimant {
    target: TargetId,
    git_ref: RefName,
    tip: Arc<Revision>,
    spec: Arc<DeploymentSpec>,
}

impl Reviews {
    /// Returns a line for each of the target's objects, or the reason to refuse. It also refuses if a tip or the
    /// target's release has changed since the review.
    pub(super) fn listing(&self, daemon: &DaemonState, target: &TargetId) -> Result<Vec<String>, Rejection> {
        match self.0.get(target) {
            Some(review) if review.basis == Basis::of(daemon, target) => review.listing.clone(),
            _ => Err(RejectionCode::Conflict
                .because(format!("Git or {target} changed while belay checked what to delete"), "try again")),
        }
    }
}

impl Basis {
    fn of(daemon: &DaemonState, target: &TargetId) -> Self {
        let snapshots = daemon.tips.values().map(|tip| tip.commit.tree).collect();
        Self { snapshots, release: release_in_cluster(daemon, target).map(|release| release.id) }
    }
}

/// Reviews each orphan that a request would remove.
pub async fn review(
    handle: &Handle,
    inspector: Inspector,
    request: &RemoveRequest,
    who: &Principal,
) -> Result<Reviews, Rejection> {
    let wanted = request.targets.clone();
    let who = who.clone();
    let find_orphans = move |daemon: &DaemonState| {
        // The writer says later what is wrong with the names, and what the token may not do.
        let mut targets = daemon.find_targets(&wanted, &[]).unwrap_or_default();
        targets.retain(|target| who.reaches(Some(&target.environment)) && is_removable(daemon, target));
        Ok(targets.into_iter().filter_map(|target| Orphan::of(daemon, target)).collect())
    };
    let orphans: Vec<Orphan> = handle.read(find_orphans).await?;
    let review_all = move || {
        let mut reviews = Reviews::default();
        for orphan in orphans {
            let listing = orphan.review(&inspector);
            reviews.0.insert(orphan.target, Review { basis: orphan.basis, listing });
        }
        reviews
    };
    tokio::task::spawn_blocking(review_all).await.map_err(|_| Rejection::after_panic())
}

impl Orphan {
    /// Returns `None` for a target that has put nothing in a cluster, and so needs no review.
    fn of(daemon: &DaemonState, target: TargetId) -> Option<Self> {
        let release = release_in_cluster(daemon, &target)?.clone();
        Some(Self { release, basis: Basis::of(daemon, &target), claimants: claimants(daemon, &target), target })
    }

    /// Lists what removing the orphan would delete. Fails if a claimant still renders any of that, or cannot be
    /// rendered.
    fn review(&self, inspector: &Inspector) -> Result<Vec<String>, Rejection> {
        let Self { target, release, .. } = self;
        let removal = inspector.plan_removal(target, release).map_err(|why| {
            let message = format!("cannot list the objects of {target}: {why}");
            RejectionCode::Conflict.because(message, format!("try again once that is mended, {KEEP_OBJECTS}"))
        })?;
        if removal.deletes_nothing() {
            return Ok(removal.listing());
        }
        for Claimant { target: other, git_ref, tip, spec } in self.claimants.as_ref().map_err(Clone::clone)? {
            let rendered = inspector
                .with_resources(release, |resources| removal.still_rendered(resources, git_ref, tip, spec))
                .map_err(|why| cannot_tell(Statement::about(other, renders(target, why.to_string()))))?;
            if !rendered.is_empty() {
                let claim = Statement::about(other, format!("still renders: {}", names(&rendered)));
                return Err(RejectionCode::Conflict.because(
                    claim.preceded_by(format!("removing {target} would delete what ")),
                    format!("remove it once that has been deployed and has taken them over, {KEEP_OBJECTS}"),
                ));
            }
        }
        Ok(removal.listing())
    }
}

/// Lists the targets in Git that may render an orphan's objects, so that their manifests have to be checked. It fails
/// if a broken file may hide one.
fn claimants(daemon: &DaemonState, orphan: &TargetId) -> Result<Vec<Claimant>, Rejection> {
    let mut claimants = Vec::new();
    for (git_ref, tip) in &daemon.tips {
        let is_first = daemon.first_tip().is_some_and(|(first, _)| first == git_ref);
        for (id, plan) in &tip.plans {
            let plan = match plan {
                Ok(plan) if plan.on_push || is_first => plan,
                Err(problem) if is_first => {
                    let question = renders(orphan, Statement::quoting(problem));
                    return Err(cannot_tell(question.preceded_by(format!("the pipeline `{id}` "))));
                }
                _ => continue,
            };
            for job in &plan.jobs {
                let Some(target) = job.target.as_ref().filter(|target| *target != orphan) else { continue };
                let live = daemon.state.ledger.good(target);
                let spec = match &job.content {
                    Ok(content) => &content.spec,
                    // A broken job is no obstacle if its service has been deleted, or if what is live there has no
                    // objects.
                    Err(_) if tip.catalog.find(Kind::Service, &target.service).is_none() => continue,
                    Err(_) if live.is_some_and(|live| !live.spec.is_restorable()) => continue,
                    Err(problem) => {
                        let question = renders(orphan, Statement::quoting(problem));
                        return Err(cannot_tell(Statement::about(target, question)));
                    }
                };
                // Another service that is deployed as Git has it owns all that it renders, which is then not deleted.
                let is_deployed = live.is_some_and(|live| live.run > 0 && live.spec.subject == spec.subject);
                if spec.is_restorable() && (!is_deployed || target.service == orphan.service) {
                    claimants.push(Claimant {
                        target: target.clone(),
                        git_ref: git_ref.clone(),
                        tip: tip.clone(),
                        spec: spec.clone(),
                    });
                }
            }
        }
    }
    Ok(claimants)
}

/// Words what is not known of a target or a pipeline, and `why`. The words follow its name.
fn renders(orphan: &TargetId, why: impl Into<Statement>) -> Statement {
    why.into().preceded_by(format!("renders the objects of {orphan}: "))
}

fn cannot_tell(question: Statement) -> Rejection {
    RejectionCode::Conflict
        .because(question.preceded_by("cannot tell whether "), format!("correct that first, {KEEP_OBJECTS}"))
}

fn names(keys: &[String]) -> String {
    let named = keys[..keys.len().min(MOST_NAMED)].join(", ");
    if keys.len() > MOST_NAMED { format!("{named}, and {} more", keys.len() - MOST_NAMED) } else { named }
}
