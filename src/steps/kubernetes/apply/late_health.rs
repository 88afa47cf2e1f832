//! Works out whether a first deployment that has failed on health lacks nothing else.

use std::collections::BTreeMap;

use crate::engine::{LateHealth, Report, Role};
use crate::model::manifest::health;
use crate::model::manifest::hooks::{self, Hook, Moment};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::kind::Operation;
use crate::steps::kubernetes::state::record::awaited;
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

/// Returns the report of a step whose objects have not become healthy.
pub fn report(session: &mut Session, problem: &str) -> Report {
    let message = format!("failed: {problem}");
    let launch = session.launch;
    if !session.journal.has_changed_things() {
        return Report::Refused(problem.to_owned());
    }
    if launch.role != Role::Deploy || launch.live.is_some() || !launch.stage.release || session.has_takeover_to_undo() {
        return Report::Failed(message, BTreeMap::new());
    }
    // If belay cannot find out, it claims the less.
    let is_complete = lacks_only_health(session).unwrap_or(false) && conclude(session).is_ok();
    Report::Unhealthy {
        message,
        outputs: std::mem::take(&mut session.outputs),
        late_health: if is_complete { LateHealth::MakesItLive } else { LateHealth::LeavesWorkUndone },
    }
}

fn lacks_only_health(session: &Session) -> Fallible<bool> {
    use Operation::{Apply, Deploy, HelmDeploy, Rolling};
    let operation = session.step.operation();
    if !matches!(operation, Deploy | Rolling | Apply | HelmDeploy) || session.step.flag("test")? {
        return Ok(false);
    }
    if session.rendered.as_ref().is_some_and(|rendered| !hooks::due(&rendered.hooks, Moment::AfterHealth).is_empty()) {
        return Ok(false);
    }
    let record = &session.record;
    let has_unapplied = record.entries.iter().any(|entry| session.inventory.item(&entry.object.key()).is_none());
    let has_to_prune = session.inventory.items.iter().any(|item| item.is_inherited || !record.has(&item.address.key));
    if has_unapplied || has_to_prune {
        return Ok(false);
    }
    // A wave that has failed may have been the last with objects, and not the last with hooks.
    let mut all_hooks = session.rendered.iter().flat_map(|rendered| &rendered.hooks).filter_map(Hook::of);
    if all_hooks.any(|hook| hook.name_for(Moment::InWave(hook.order())).is_some()) {
        return Ok(false);
    }
    // Nothing watches a Job once its step is over.
    for job in record.entries.iter().map(|entry| &entry.object).filter(|object| object.is("Job")) {
        let live = session.api.get(&Address::of(job))?.unwrap_or_default();
        if health::condition(&live, "Complete", "True").is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Stores and publishes what a success would have, since no step runs if the release becomes live later.
fn conclude(session: &mut Session) -> Fallible<()> {
    session.conclude(&[])?;
    session.publish_workloads("managedWorkloads", &awaited(&session.record.entries));
    session.inventory.settled = Some((session.release, session.launch.setting.origin.commit.tree));
    session.save_inventory()
}
