//! The names that expressions can read, and their values.
//!
//! While a pipeline is checked there is no run. A scope then has the right names, with [`Datum::Later`] for the values
//! that only a run has.
//!
//! [`Datum::Later`]: crate::base::expr::Datum::Later

pub mod entities;
pub mod event;
pub mod outputs;
pub mod pinned_versions;
pub mod run;
pub mod stage;
pub mod upstream_outputs;

use super::RunFacts;
use crate::base::expr::{Scope, Template, Trace};

/// Whether outputs have values yet.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Checking,
    Running,
}

impl Phase {
    pub fn of(facts: Option<RunFacts>) -> Self {
        if facts.is_some() { Self::Running } else { Self::Checking }
    }
}

/// Finds what one template reads, taking it to be evaluated unconditionally.
pub fn trace(scope: &Scope, template: &Template) -> Trace {
    let mut trace = Trace::default();
    scope.trace(template, false, &mut trace);
    trace
}
