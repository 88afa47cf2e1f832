//! Waits for objects to become healthy, as patiently as the step asks.

use std::time::Duration;

use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::kind::{FAIL_FAST, KubernetesSpec};
use crate::system::cluster::{self, Address, Api, FailFast, WaitOptions};
use crate::system::progress::{Fallible, Fault, Observer};

/// Waits, unless the step skips its steady state check.
pub fn await_health(step: &StepContext, addresses: &[Address]) -> Fallible<()> {
    // A rollback must keep its time for its own cluster, which it has yet to restore.
    if step.is_in_other_cluster() || step.inputs().flag("skip_steady_state_check")? {
        return Ok(());
    }
    await_ready(step, addresses)
}

/// Waits even if the step skips its own check, as something else depends on these objects.
pub fn await_ready(step: &StepContext, addresses: &[Address]) -> Fallible<()> {
    let waiting = settings(step)?;
    match cluster::await_health(step.api(), addresses, waiting.clone()) {
        Err(Fault::NotReady(message) | Fault::Other(message)) => Err(Fault::Unhealthy(message)),
        // The step may have timed out, so it takes a last look to say what was not ready.
        Err(Fault::Stopped) => {
            let observer = Unstoppable(step.api().observer);
            let api = Api::connect(step.api().access.clone(), &observer, Duration::ZERO).ok();
            let description = api.and_then(|api| cluster::describe_unready(&api, addresses, waiting));
            Err(description.map_or(Fault::Stopped, |finding| Fault::Unhealthy(finding.to_string())))
        }
        result => result,
    }
}

pub fn settings(step: &StepContext) -> Fallible<WaitOptions> {
    let launch = step.launch();
    let mut limit = step.inputs().period("steady_state_timeout")?;
    // A step with a timeout of its own is stopped by the engine.
    if limit.is_none() && launch.step.timeout.is_some() {
        limit = Some(Duration::MAX);
    }
    Ok(WaitOptions {
        limit,
        fail_fast: fail_fast(step)?,
        checks: launch.health_checks.clone(),
        began: step.began(),
        forgives_restarts: !step.is_deploying(),
        may_give_way: step.is_deploying(),
        intervenes: launch.step.may_change_things(),
    })
}

fn fail_fast(step: &StepContext) -> Fallible<FailFast> {
    let mut written = step.inputs().text(FAIL_FAST)?;
    // A release that needed more patience to be deployed needs it to be restored too.
    if written.is_none() && !step.is_deploying() {
        let main = step.launch().context.spec.main_kubernetes_step();
        written = main.and_then(|(_, _, main)| main.input(FAIL_FAST).first()?.as_literal().map(str::to_owned));
    }
    match written.map(|text| text.to_lowercase()).as_deref() {
        None | Some("true") => Ok(FailFast::default()),
        Some("false") => Ok(FailFast::Off),
        Some(text) => match text.parse::<u32>() {
            Ok(restarts) => Ok(FailFast::On { restarts: restarts.into() }),
            Err(_) => Err(format!("`fail_fast` must be true, false or `{{restarts: N}}`, and is `{text}`").into()),
        },
    }
}

struct Unstoppable<'a>(&'a dyn Observer);

impl Observer for Unstoppable<'_> {
    fn say(&self, line: &str) {
        self.0.say(line);
    }

    fn hide(&self, secret: &str) {
        self.0.hide(secret);
    }

    fn is_stopped(&self) -> bool {
        false
    }
}
