//! Checks the names in a template against a scope, without evaluating anything.

use std::collections::BTreeSet;

use super::scope::LookupLimit;
use super::{Datum, ExprError, Reference, Scope, SecretUse, Template};

/// What checking a template found, through every variable that it reads.
#[derive(Debug, Default)]
pub struct Trace {
    pub inputs: BTreeSet<String>,
    pub secrets: BTreeSet<SecretUse>,
    /// Whether the template reads anything that only a run has.
    pub needs_run: bool,
    /// The inputs that are read whichever branches are taken.
    pub needed_inputs: BTreeSet<String>,
    /// Each with the template that it is in, and whether it is in a branch that may not be taken.
    pub errors: Vec<(ExprError, Template, bool)>,
}

/// One check of a template. Throughout, `conditional` says that a run may never evaluate the part being checked.
pub(super) struct Tracer<'a> {
    scope: &'a Scope,
    trace: &'a mut Trace,
    limit: LookupLimit,
}

impl<'a> Tracer<'a> {
    pub fn new(scope: &'a Scope, trace: &'a mut Trace) -> Self {
        Self { scope, trace, limit: LookupLimit::default() }
    }

    pub fn template(&mut self, template: &Template, conditional: bool) {
        for expression in template.expressions() {
            self.trace.secrets.extend(expression.secrets.iter().cloned());
            for reference in &expression.references {
                if self.limit.is_exhausted() {
                    return;
                }
                let conditional = conditional || reference.conditional;
                if let Err(error) = self.reference(reference, conditional) {
                    self.trace.errors.push((error.within(&expression.written), template.clone(), conditional));
                }
            }
        }
    }

    fn reference(&mut self, reference: &Reference, conditional: bool) -> Result<(), ExprError> {
        let datum = match self.scope.find(&reference.path) {
            Ok(found) => found.datum,
            // `has(vars.X)` may ask for a variable that is not there, but `has(vras.X)` is a typo.
            Err(_) if reference.optional && self.scope.has_root(&reference.path[0]) => return Ok(()),
            Err(error) => return Err(error),
        };
        // Reading a whole map needs none of its inputs, as those without a value are left out.
        let is_whole_map = matches!(datum, Datum::Map(_));
        self.limit.enter()?;
        self.datum(datum, conditional || reference.optional || is_whole_map);
        self.limit.leave();
        Ok(())
    }

    fn datum(&mut self, datum: &Datum, conditional: bool) {
        match datum {
            Datum::Input(name, value) => {
                self.trace.inputs.insert(name.clone());
                if !conditional {
                    self.trace.needed_inputs.insert(name.clone());
                }
                if let Some(value) = value {
                    self.datum(value, conditional);
                }
            }
            Datum::Template(template) => self.template(template, conditional),
            Datum::Joined(pieces) => {
                for piece in pieces {
                    self.datum(piece, conditional);
                }
            }
            Datum::Map(entries) => {
                for entry in entries.values() {
                    self.datum(entry, conditional);
                }
            }
            Datum::Secret(id) => {
                self.trace.secrets.insert(SecretUse { id: Some(id.clone()), as_file: false });
            }
            Datum::Later => self.trace.needs_run = true,
            Datum::Trusted(_) | Datum::Outside(_) => {}
        }
    }
}
