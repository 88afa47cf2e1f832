//! The Kubernetes and Helm steps.
//!
//! Each is safe to run again from its start, as it is after a restart: it checks everything first,
//! writes down what it is about to do, and then sets the cluster to that.

mod apply;
mod commands;
mod context;
mod helm;
mod host;
mod kind;
mod observe;
mod ownership;
mod prune;
mod remove;
pub mod render;
mod rollback;
mod runner;
mod state;
mod strategies;
mod traffic;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::observe::drift::differences;
use self::ownership::claims::Claims;
pub use self::state::inventory::{forget_missing_snapshots, holdings};
pub use host::Host;
pub use kind::{KubernetesSpec, KubernetesStep};

use self::apply::waves::Waves;
use self::context::Session;
use self::kind::Operation;
use crate::engine::{Launch, Report, Role};
use crate::model::entities::FailureKind;
use crate::model::manifest::hooks::Moment;
use crate::system::cluster::{Address, Api};
use crate::system::progress::{Fallible, Fault, Unobserved};

/// `journal` is a file that lasts as long as the attempt.
fn run(launch: &Launch, host: &Host, journal: &std::path::Path) -> Report {
    let mut journal = match state::record::Journal::open(journal) {
        Ok(journal) => journal,
        Err(fault) => return Report::Failed(fault.to_string(), BTreeMap::new()),
    };
    let result = Session::open(launch, host, &mut journal, attempt);
    let kind = match &result {
        Err(Fault::Unreachable(_)) => Some(FailureKind::Connectivity),
        result => result.as_ref().err().and_then(|fault| FailureKind::of_status(fault.code()?.into())),
    };
    let report = match result {
        Ok(report) => report,
        Err(Fault::GaveWay(unready)) => Report::GaveWay(unready),
        Err(fault) if !journal.has_changed_things() => Report::Refused(fault.to_string()),
        Err(Fault::Stopped) => Report::Stopped,
        Err(fault) => Report::Failed(format!("failed: {fault}"), BTreeMap::new()),
    };
    report.because(kind)
}

fn attempt(session: &mut Session) -> Fallible<Report> {
    if session.launch.is_retried_after_outage && !session.journal.has_changed_things() {
        check_reach(session)?;
    }
    if let Some(question) = session.question()? {
        return Ok(Report::Unconfirmed(question));
    }
    let operation = session.step.operation();
    if operation.renders() && !matches!(operation, Operation::Render | Operation::Diff | Operation::Delete) {
        session.rendered()?;
        Waves::of(session).check_hooks()?;
    }
    let result = session.perform();
    let has_failed = result
        .as_ref()
        .is_err_and(|fault| !matches!(fault, Fault::Stopped | Fault::GaveWay(_) | Fault::Unreachable(_)));
    if has_failed
        && session.journal.has_changed_things()
        && let Err(fault) = Waves::of(session).run(Moment::AfterFailure)
    {
        session.say(&format!("warning: {fault}"));
    }
    match result {
        Ok(()) => Ok(Report::Succeeded(std::mem::take(&mut session.outputs))),
        Err(Fault::Unhealthy(problem)) => Ok(apply::late_health::report(session, &problem)),
        Err(fault) => Err(fault),
    }
}

/// Fails at once if the cluster does not answer. While the engine does the waiting, the step takes no slot, `status` says
/// why, and newer work can replace it.
fn check_reach(session: &Session) -> Fallible<()> {
    let impatient = Api::connect(session.api.access.clone(), &Unobserved, Duration::ZERO)?;
    match impatient.get(&Address::new("v1", "Namespace", "", &session.namespace)) {
        Err(fault @ Fault::Unreachable(_)) => {
            session.say("the cluster does not answer; trying again for as long as an outage may last");
            Err(fault)
        }
        // A refusal is an answer too.
        _ => Ok(()),
    }
}

impl Session<'_> {
    fn perform(&mut self) -> Fallible<()> {
        use Operation::*;
        let operation = self.step.operation();
        let checks_first = operation.renders() || matches!(operation, Delete);
        if self.is_dry && !checks_first {
            self.say("this is only a dry run, so it does nothing");
            return Ok(());
        }
        match operation {
            Deploy | Rolling => self.roll_out(),
            Apply => self.apply_manifests(),
            HelmDeploy => self.deploy_chart(),
            Canary | HelmCanary => self.deploy_canary(operation == HelmCanary),
            CanaryDelete => self.delete_canary(),
            BlueGreen | HelmBlueGreen => self.deploy_idle_colour(operation == HelmBlueGreen),
            // Swapping back is part of restoring, which also knows whether there was a swap.
            Restore | Swap if self.launch.role != Role::Deploy => self.roll_back(),
            Restore => self.deploy_earlier_release(),
            Swap => self.swap(),
            ScaleDown => self.scale_down_idle_colour(),
            Traffic => self.route(),
            Delete => self.delete(),
            Scale => self.scale(),
            Patch => self.patch(),
            Rollout => self.rollout(),
            HelmDelete => self.uninstall_named(),
            SteadyState => self.await_named(),
            Render => self.rendered().map(drop),
            DryRun => self.dry_run(),
            Diff => self.diff(),
            Tidy => self.tidy(),
            Remove => self.remove(),
        }
    }
}
