//! Steps that show what a deployment would do, and change nothing.

use crate::steps::kubernetes::apply::dry_run;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::observe::diff::SecretValues;
use crate::steps::kubernetes::observe::{self, desired};
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::outputs::Outputs;
use crate::system::progress::Fallible;

pub fn dry_run(step: &StepContext, state: &StepState) -> Fallible<()> {
    let step = &step.into_dry_run();
    let entries = desired::pending(step.inputs(), step.api(), step.namespace(), step.release())?;
    let changes = dry_run::check(step, state, entries)?;
    dry_run::report(step, &changes);
    Ok(())
}

pub fn diff(step: &StepContext, inventory: &Inventory, outputs: &mut Outputs) -> Fallible<()> {
    let entries = desired::pending(step.inputs(), step.api(), step.namespace(), step.release())?;
    let differences = observe::diff::compare(step.api(), &entries, inventory, SecretValues::Known)?;
    let unified: String = differences.iter().map(|difference| difference.unified(["live", "rendered"])).collect();
    step.say(if unified.is_empty() { "the cluster has these manifests already" } else { unified.trim_end() });
    outputs.publish("exitValue", u8::from(!unified.is_empty()));
    outputs.publish_long("manifestDiff", unified);
    Ok(())
}
