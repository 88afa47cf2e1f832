//! Puts a deployment in the order that its objects' annotations ask for: hooks, then wave after wave, then hooks.

use super::change::{Change, into_entries};
use super::hooks::HookRunner;
use super::plan::{self, Wave};
use super::write::Writer;
use super::{dry_run, wait};
use crate::model::manifest::Object;
use crate::model::manifest::hooks::{self, Hook, Moment};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::kind::Operation;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::manifests::Manifests;
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

/// Tries the hooks that the deployment would run, and changes nothing.
pub fn check_hooks(step: &StepContext, state: &StepState) -> Fallible<()> {
    let is_due = |hook: Hook| hook.is_of_deployment() || hook.name_for(Moment::AfterFailure).is_some();
    let mut due = own_hooks(step, state.manifests());
    due.retain(|object| Hook::of(object).is_some_and(is_due));
    super::hooks::check(step, state.inventory(), &due)
}

/// Runs those of the step's hooks that are due at a moment.
pub fn run_hooks(step: &StepContext, state: &mut StepState, moment: Moment) -> Fallible<()> {
    let hooks = own_hooks(step, state.manifests());
    HookRunner::new(step, state).run(&hooks, moment)
}

/// Runs the hooks that come before any object, and returns the changes as they stand after that.
pub fn begin(step: &StepContext, state: &mut StepState, changes: Vec<Change>) -> Fallible<Vec<Change>> {
    if hooks::due(&own_hooks(step, state.manifests()), Moment::BeforeApplying).is_empty() {
        return Ok(changes);
    }
    let (foundation, rest) = changes.into_iter().partition(|change| hooks::wave(change.object()) == hooks::FOUNDATION);
    Writer::new(step, state).write(foundation)?;
    run_hooks(step, state, Moment::BeforeApplying)?;
    dry_run::check(step, state, into_entries(rest))
}

/// Writes the changes. The last wave is left for [`finish`] to wait for.
pub fn write(step: &StepContext, state: &mut StepState, changes: Vec<Change>) -> Fallible<()> {
    let changes = begin(step, state, changes)?;
    let runs_wave_hooks = !step.operation().is_canary();
    let wave_hooks = if runs_wave_hooks { state.manifests().hooks() } else { &[] };
    let mut waves = plan::waves(changes, wave_hooks).into_iter().peekable();
    while let Some(Wave { number, changes, awaited }) = waves.next() {
        Writer::new(step, state).write(changes)?;
        if runs_wave_hooks {
            run_hooks(step, state, Moment::InWave(number))?;
        }
        if waves.peek().is_some() {
            wait::await_ready(step, &awaited)?;
            step.say(&format!("wave {number} is ready"));
        }
    }
    Ok(())
}

/// Waits for the objects' health, between the hooks that follow them.
pub fn finish(step: &StepContext, state: &mut StepState, addresses: &[Address]) -> Fallible<()> {
    run_hooks(step, state, Moment::AfterApplying)?;
    wait::await_health(step, addresses)?;
    run_hooks(step, state, Moment::AfterHealth)?;
    let hooks = own_hooks(step, state.manifests());
    HookRunner::new(step, state).delete_argos_succeeded(&hooks)
}

/// Lists the hooks that the step has rendered, and is to run itself.
fn own_hooks(step: &StepContext, manifests: &Manifests) -> Vec<Object> {
    let mut hooks = manifests.hooks().to_vec();
    // The release that follows the canary runs the tasks, and they must not run twice.
    if step.operation() == Operation::HelmCanary {
        hooks.retain(|object| Hook::of(object).is_some_and(|hook| !hook.is_task()));
    }
    hooks
}
