//! Reads and edits the list of a Helm release's revisions, without the `helm` program.

use serde_json::{Value, json};

use crate::engine::ReleaseId;
use crate::model::manifest::{Key, fields, text};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::ownership::{Ownership, claims};
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::inventory::{ChartHistory, Inventory, owner_label};
use crate::system::cluster::{Address, Api, Patch};
use crate::system::progress::{Fallible, Fault};

const OWNER_LABEL: &str = "belay-target";
/// Names the release of belay's that a revision was made for. `helm rollback` copies it along with the objects.
const RELEASE_LABEL: &str = "belay-release";

/// Helm keeps each revision of a release in a Secret.
pub struct HelmRevision {
    pub number: u64,
    pub status: String,
    secret: Value,
}

impl HelmRevision {
    fn read(secret: Value) -> Option<Self> {
        let labels = &secret["metadata"]["labels"];
        let number = text(&labels["version"]).parse().ok()?;
        let status = text(&labels["status"]).to_owned();
        Some(Self { number, status, secret })
    }

    /// Returns the label of the target that made it, or nothing if belay did not.
    pub fn owner_label(&self) -> &str {
        text(&self.secret["metadata"]["labels"][OWNER_LABEL])
    }

    pub fn made_for(&self) -> Option<ReleaseId> {
        text(&self.secret["metadata"]["labels"][RELEASE_LABEL]).parse().ok()
    }

    pub fn is_deployed(&self) -> bool {
        self.status == "deployed"
    }

    pub fn has_succeeded(&self) -> bool {
        self.is_deployed() || self.status == "superseded"
    }

    pub fn is_pending(&self) -> bool {
        self.status.starts_with("pending")
    }

    /// Takes the revision out of the history, and leaves its objects.
    pub fn forget(&self, api: &Api, release: &HelmRelease) -> Fallible<()> {
        api.delete(&self.address(release), &self.secret)
    }

    fn address(&self, release: &HelmRelease) -> Address {
        Address::new("v1", "Secret", &release.namespace, text(&self.secret["metadata"]["name"]))
    }
}

/// Lists the revisions, oldest first.
pub fn list(api: &Api, release: &HelmRelease) -> Fallible<Vec<HelmRevision>> {
    let kind = Address::new("v1", "Secret", &release.namespace, "");
    let labels = format!("owner=helm,name={}", release.name);
    let secrets = api.list_metadata(&kind, &[("labelSelector", &labels)])?;
    let mut revisions: Vec<HelmRevision> = secrets.into_iter().filter_map(HelmRevision::read).collect();
    revisions.sort_by_key(|revision| revision.number);
    Ok(revisions)
}

/// Names a release among objects.
pub fn release_key(release: &HelmRelease) -> Key {
    Key {
        namespace: release.namespace.clone(),
        group: String::new(),
        kind: HelmRelease::KIND.to_owned(),
        name: release.name.clone(),
    }
}

/// Returns the flag with which `helm upgrade` labels a revision as a target's, and as made for one of its releases.
pub fn labels_flag(owner: &str, made_for: ReleaseId) -> String {
    format!("--labels={OWNER_LABEL}={},{RELEASE_LABEL}={made_for}", owner_label(owner))
}

/// Makes a release a target's without a new revision.
pub fn label_as_owned_by(api: &Api, release: &HelmRelease, owner: &str) -> Fallible<()> {
    let Some(latest) = list(api, release)?.pop() else { return Ok(()) };
    let patch = json!({"metadata": {"labels": {OWNER_LABEL: owner_label(owner)}}});
    api.patch(&latest.address(release), Patch::Merge, &patch, fields::BELAY_PATCH).map(drop)
}

/// Returns the revisions, unless the release is another target's or someone else is at work on it.
pub fn claim(step: &StepContext, inventory: &Inventory, release: &HelmRelease) -> Fallible<Vec<HelmRevision>> {
    let key = release_key(release);
    let place = match &step.launch().context.spec.infrastructure {
        Some(infrastructure) => format!("the infrastructure `{}`", infrastructure.identity.id),
        None => String::new(),
    };
    claims::reserve(step, inventory, &key, &place)?;
    if let Some(owner) = Ownership::of(step, inventory).release_owner(release)?
        && owner != inventory.owner()
    {
        claims::take_from(step, inventory, &owner, &key, &place)?;
    }
    let revisions = list(step.api(), release)?;
    // This step holds its attempt's lock and its target's, so any helm that belay started has ended.
    let attempted = inventory.chart(release).map(|chart| chart.attempted);
    if let Some(latest) = revisions.last()
        && latest.is_pending()
        && Some(latest.number) != attempted
    {
        return Err(pending_elsewhere(step, release, latest));
    }
    Ok(revisions)
}

/// Words the refusal of a release whose latest revision has the label of a target that has no inventory here.
pub fn owned_by_stranger(release: &HelmRelease, latest: &HelmRevision) -> Fault {
    let HelmRelease { name, namespace } = release;
    let problem = format!("the Helm release `{name}` belongs to a target that this belay does not know");
    let unlabel = format!("kubectl label secret {} {OWNER_LABEL}- -n {namespace}", latest.address(release).key.name);
    Fault::Other(format!("{problem}; if nothing deploys that any more, run `{unlabel}`"))
}

fn pending_elsewhere(step: &StepContext, release: &HelmRelease, revision: &HelmRevision) -> Fault {
    let HelmRelease { name, namespace } = release;
    let HelmRevision { number, status, .. } = revision;
    let run = step.launch().attempt.workspace.job.run;
    let undo = if *number == 1 { "uninstall" } else { "rollback" };
    let hint =
        format!("if no helm is at work on it, run `helm {undo} {name} -n {namespace}`, then `belay retry {run}`");
    format!("revision {number} of the Helm release `{name}` is {status}, and belay did not start it; {hint}").into()
}

/// Forgets the Helm releases made since the release `id`, if a rollback has given all their objects back.
pub fn forget_emptied_since(step: &StepContext, inventory: &mut Inventory, id: ReleaseId) -> Fallible<()> {
    let is_later = |chart: &&ChartHistory| chart.revisions.keys().next().is_some_and(|first| *first > id);
    let later: Vec<HelmRelease> =
        inventory.charts().iter().filter(is_later).map(|chart| chart.release.clone()).collect();
    for release in &later {
        forget_if_emptied(step, inventory, release)?;
    }
    Ok(())
}

/// Deletes the history of a release of this target's that has no objects left. `helm uninstall` would also delete
/// objects that another release, or belay, has taken over.
pub fn forget_if_emptied(step: &StepContext, inventory: &mut Inventory, release: &HelmRelease) -> Fallible<()> {
    if inventory.has_items_in(release) {
        return Ok(());
    }
    let owner = Ownership::of(step, inventory).release_owner(release)?;
    if owner.as_deref() != Some(inventory.owner()) {
        return Ok(());
    }
    for revision in list(step.api(), release)? {
        revision.forget(step.api(), release)?;
    }
    inventory.chart_mut(release).revisions.clear();
    Ok(())
}
