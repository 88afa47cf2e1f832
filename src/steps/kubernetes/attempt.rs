//! Runs one attempt at a step: loads its state, chooses the operation, and reports how that ended.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::apply::{late_health, restarts, waves};
use super::context::{self, Connection, Custody, StepContext};
use super::host::{RepositoryFiles, StepScope};
use super::kind::{KubernetesSpec, KubernetesStep, Operation};
use super::observe::desired;
use super::prune::{self, confirmation};
use super::state::{StateParts, StepState};
use super::summary::keeper::SummaryKeeper;
use super::summary::{self, read_back};
use super::{Host, commands, helm, remove, rollback, strategies, traffic};
use crate::base::expr::Datum;
use crate::base::time::Time;
use crate::engine::{FailureMessage, Launch, Report, Role};
use crate::model::entities::{FailureKind, Stage};
use crate::model::manifest::hooks::Moment;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::journal::Journal;
use crate::steps::kubernetes::state::record::Record;
use crate::system::cluster::{Address, Api};
use crate::system::progress::{Fallible, Fault, Unobserved};

/// `journal` is a file that lasts as long as the attempt.
pub fn run(launch: &Launch, host: &Host, journal: &Path) -> Report {
    let mut journal = match Journal::open(journal) {
        Ok(journal) => journal,
        Err(fault) => return Report::Failed(fault.to_string().into(), BTreeMap::new()),
    };
    let fault = match open_and_attempt(launch, host, &mut journal) {
        Ok(report) => return report.because(None),
        Err(fault) => fault,
    };
    let kind = match &fault {
        Fault::Unreachable(_) => Some(FailureKind::Connectivity),
        fault => fault.code().and_then(|code| FailureKind::of_status(code.into())),
    };
    let report = match fault {
        Fault::GaveWay(unready) => Report::GaveWay(unready),
        fault if !journal.has_changed_things() => Report::Refused(fault.to_string()),
        Fault::Stopped => Report::Stopped,
        fault => Report::Failed(FailureMessage::Cause(fault.to_string()), BTreeMap::new()),
    };
    report.because(kind)
}

fn open_and_attempt(launch: &Launch, host: &Host, journal: &mut Journal) -> Fallible<Report> {
    let written = KubernetesStep::of(&launch.step).ok_or("it is not a built-in step")?;
    let target = launch.target().ok_or("it has no service")?;
    let previous = launch.previous.as_ref().map(|release| Datum::map(release.as_previous()));
    let scope = StepScope { stage: stage_with_inputs(launch), step: &launch.step, previous };
    let reads_files = written.uses.renders() || written.paths().next().is_some() || written.uses == Operation::Delete;
    let files = if reads_files { RepositoryFiles::Needed } else { RepositoryFiles::Unneeded };

    host.with_renderer(&launch.context, Some(scope), files, |inputs| {
        let mut inventory = Inventory::for_launch(host.folder, launch)?;
        let apply_timeout = context::apply_timeout(inputs)?;
        let connection = Connection::open(inputs, inventory.context_for(launch), host.tools.observer, apply_timeout)?;
        let Connection { api, namespace } = &connection;
        api.observer.say(&format!("context {} at {}, namespace {namespace}", api.access.context, api.server()));

        let began = journal.decide("began", || Ok(Time::now()))?;
        // The step that deploys the manifests may name its namespace by an output that an earlier step cannot have.
        let home = summary::namespace(host, &launch.context, api).unwrap_or_else(|_| namespace.clone());
        let custody =
            Custody { claims: host.claims.hold(api, inventory.owner()), summary: SummaryKeeper::new(host, api, home) };
        let step = StepContext::new(launch, host, inputs, &connection, &custody, &target, began)?;
        if launch.is_retried_after_outage && !journal.has_changed_things() {
            check_reach(&step)?;
        }
        read_inventory_back(&step, &mut inventory)?;
        let record = starting_record(launch, host, &inventory)?;
        enlist_adopted(&step, &record, &mut inventory)?;

        let mut state = StepState::new(journal, inventory, record);
        let report = attempt(&step, &mut state);
        let may_write = !matches!(report, Err(Fault::Stopped | Fault::Unreachable(_)));
        if may_write && state.journal().has_changed_things() {
            step.summary().write_last(&step, state.inventory());
        }
        step.summary().log_failure(&step);
        report
    })
}

/// A step that belay adds by itself, such as pruning, sees the inputs of the stage that deployed.
fn stage_with_inputs(launch: &Launch) -> &Stage {
    if matches!(launch.role, Role::Deploy | Role::Finally | Role::Rollback) {
        return &launch.stage;
    }
    let spec = &launch.context.spec;
    match spec.kubernetes_steps().next() {
        Some((stage, _, _)) => stage,
        None => &spec.stages[0],
    }
}

/// Catches up with the cluster's copy of the inventory, if the state folder has been lost or restored since that.
fn read_inventory_back(step: &StepContext, inventory: &mut Inventory) -> Fallible<()> {
    let Some(summary) = step.summary().read(step, inventory)? else { return Ok(()) };
    if read_back::catch_up(step.api(), inventory, summary, step.launch().live.as_deref())? {
        step.say("the cluster has a newer inventory of this target than the state folder, so belay goes by that");
    }
    Ok(())
}

/// Returns what earlier steps of this release have recorded, or else what it inherits from the live release.
fn starting_record(launch: &Launch, host: &Host, inventory: &Inventory) -> Fallible<Record> {
    let own = own_record(launch, host)?;
    let record = own.or_else(|| inherited_record(launch, host, inventory)).unwrap_or_default();
    Ok(record.owned_by(inventory.owner()))
}

fn own_record(launch: &Launch, host: &Host) -> Fallible<Option<Record>> {
    let Some(release) = launch.release.filter(|release| release.is_own) else { return Ok(None) };
    match Record::load(host, release.id) {
        // A deployment would overwrite the record, and with it the only copy of what it has taken over. A rollback
        // must go on without it.
        Err(fault) if launch.role != Role::Deploy => {
            host.tools.observer.say(&format!("warning: {fault}"));
            Ok(None)
        }
        loaded => loaded,
    }
}

fn inherited_record(launch: &Launch, host: &Host, inventory: &Inventory) -> Option<Record> {
    match live_record(launch, host, inventory) {
        Ok(record) => record.map(Record::inherited),
        Err(fault) => {
            host.tools.observer.say(&format!("warning: {fault}"));
            None
        }
    }
}

fn live_record(launch: &Launch, host: &Host, inventory: &Inventory) -> Fallible<Option<Record>> {
    let Some(live) = &launch.live else { return Ok(None) };
    let Some(record) = desired::record_of(host, live, inventory)? else { return Ok(None) };
    // A release is rendered in the colour that serves. After a swap, a rollback would no longer find its own.
    let is_rendered = record.is_deployed_by(live.id) && !host.folder.applied(live.id).exists();
    if is_rendered && launch.role == Role::Deploy && record.entries().iter().any(|entry| entry.side.is_some()) {
        record.save_as(host, live.id)?;
    }
    Ok(Some(record))
}

/// Lists the objects that `--adopt` took to be live, which have never been through the inventory.
fn enlist_adopted(step: &StepContext, record: &Record, inventory: &mut Inventory) -> Fallible<()> {
    let Some(live) = &step.launch().live else { return Ok(()) };
    if !inventory.has_yet_to_list(live) {
        return Ok(());
    }
    for entry in record.entries() {
        let found = match step.api().get(&Address::of(&entry.object)) {
            // The account can neither change nor delete what it may not read.
            Err(fault) if fault.code() == Some(403) => continue,
            read => read?,
        };
        let Some(found) = found else { continue };
        let uid = found["metadata"]["uid"].as_str().map(str::to_owned);
        inventory.enlist_adopted(entry, live.id, uid);
        if let Some(hash) = restarts::template_hash(&entry.object.body)
            && restarts::template_hash(&found).is_none()
        {
            inventory.note_found_config_hash(&entry.key(), hash);
        }
    }
    Ok(())
}

fn attempt(step: &StepContext, state: &mut StepState) -> Fallible<Report> {
    if let Some(question) = confirmation::question(step, state)? {
        return Ok(Report::Unconfirmed(question));
    }
    let operation = step.operation();
    if operation.renders() && !matches!(operation, Operation::Render | Operation::Diff) {
        state.render(step)?;
        waves::check_hooks(step, state)?;
    }
    let Err(fault) = perform(step, state) else {
        return Ok(Report::Succeeded(state.outputs_mut().take()));
    };
    let has_failed = !matches!(fault, Fault::Stopped | Fault::GaveWay(_) | Fault::Unreachable(_));
    if has_failed
        && state.journal().has_changed_things()
        && let Err(hook_fault) = waves::run_hooks(step, state, Moment::AfterFailure)
    {
        step.say(&format!("warning: {hook_fault}"));
    }
    match fault {
        Fault::Unhealthy(problem) => Ok(late_health::report(step, state, &problem)),
        fault => Err(fault),
    }
}

/// Fails at once if the cluster does not answer. While the engine does the waiting, the step takes no slot, `status`
/// says why, and newer work can replace it.
fn check_reach(step: &StepContext) -> Fallible<()> {
    let impatient = Api::connect(step.api().access.clone(), &Unobserved, Duration::ZERO)?;
    match impatient.get(&Address::new("v1", "Namespace", "", step.namespace())) {
        Err(fault @ Fault::Unreachable(_)) => {
            step.say("the cluster does not answer; trying again for as long as an outage may last");
            Err(fault)
        }
        // A refusal is an answer too.
        _ => Ok(()),
    }
}

fn perform(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let operation = step.operation();
    let has_dry_run = operation.renders() || operation == Operation::Delete;
    if step.is_dry_run() && !has_dry_run {
        step.say("this is only a dry run, so it does nothing");
        return Ok(());
    }
    match operation {
        Operation::Deploy | Operation::Rolling => strategies::rolling::deploy(step, state),
        Operation::Apply => strategies::rolling::apply_manifests(step, state),
        Operation::Canary | Operation::HelmCanary => strategies::canary::deploy(step, state),
        Operation::CanaryDelete => strategies::canary::delete(step, state),
        Operation::BlueGreen | Operation::HelmBlueGreen => strategies::blue_green::deploy(step, state),
        // Swapping back is part of restoring, which also knows whether there was a swap.
        Operation::Restore | Operation::Swap if !step.is_deploying() => rollback::roll_back(step, state),
        Operation::Restore => rollback::deploy_earlier_release(step, state),
        Operation::Swap => strategies::swap::swap(step, state),
        Operation::ScaleDown => strategies::swap::scale_down_idle_colour(step, state),
        Operation::Traffic => traffic::route(step, state),
        Operation::HelmDeploy => helm::deploy::deploy_chart(step, state),
        Operation::HelmDelete => helm::uninstall::uninstall_named(step, state),
        Operation::Delete => commands::delete::delete(step, state),
        Operation::Scale => commands::patch::scale(step, state),
        Operation::Patch => commands::patch::patch(step, state),
        Operation::Rollout => commands::rollout::rollout(step, state),
        Operation::SteadyState => commands::await_steady_state(step, state.inventory(), state.record()),
        Operation::Render => state.render(step).map(drop),
        Operation::DryRun => commands::preview::dry_run(step, state),
        Operation::Diff => {
            let StateParts { inventory, outputs, .. } = state.parts();
            commands::preview::diff(step, inventory, outputs)
        }
        Operation::Tidy => prune::tidy(step, state),
        Operation::Remove => remove::remove(step, state),
    }
}
