//! Tries objects on the server, writes them, and waits for their health.
//!
//! A deployment goes through these in order: `survey` reads what is there, `dry_run` tries the change set, `recording`
//! notes it in the release's record, `waves` has `write` carry it out between the `hooks`, and `wait` waits for health.
//!
//! `plan`, `restarts` and `trial` make the decisions, and are pure.

pub mod change;
pub mod dry_run;
pub mod hook_failure;
pub mod hooks;
pub mod late_health;
pub mod patch;
pub mod plan;
pub mod recording;
pub mod restarts;
pub mod survey;
pub mod trial;
pub mod wait;
pub mod waves;
pub mod write;

use super::context::StepContext;
use super::kind::Operation;
use crate::model::manifest::Object;
use crate::system::cluster::RefusalKind;
use crate::system::progress::{Fallible, Fault};

/// Words the server's refusal of an object.
pub fn explain_refusal(step: &StepContext, object: &Object, fault: Fault) -> Fault {
    if matches!(step.operation(), Operation::Restore | Operation::Tidy) {
        RefusalKind::explain_restoring(object, fault)
    } else {
        RefusalKind::explain(object, fault)
    }
}

/// Lets work go on past an object that fails, and keeps the first fault for the end.
#[derive(Default)]
pub struct FirstFault(Option<Fault>);

impl FirstFault {
    /// Fails only if nothing more can be done.
    pub fn go_on(&mut self, result: Fallible<()>) -> Fallible<()> {
        match result {
            Ok(()) => {}
            Err(fault) if ends_all_work(&fault) => return Err(fault),
            Err(fault) => {
                self.0.get_or_insert(fault);
            }
        }
        Ok(())
    }

    pub fn into_result(self) -> Fallible<()> {
        self.0.map_or(Ok(()), Err)
    }
}

/// Tells a fault of the whole step from a fault of one object.
pub fn ends_all_work(fault: &Fault) -> bool {
    matches!(fault, Fault::Stopped | Fault::Unreachable(_))
}
