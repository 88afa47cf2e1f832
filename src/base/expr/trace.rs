//! Checks the names in a template against a scope, without evaluating anything.

use std::collections::BTreeSet;

use super::{ExprError, Reference, SecretUse, Template};

use super::scope::{Datum, MOST_LOOKUPS, Scope, Walk};

/// What checking a template found, through every variable that it reads.
#[derive(Debug, Default)]
pub struct Trace {
    pub inputs: BTreeSet<String>,
    pub secrets: BTreeSet<SecretUse>,
    /// Whether it reads anything that only a run has.
    pub needs_run: bool,
    /// The inputs that are read whichever branches are taken.
    pub needed_inputs: BTreeSet<String>,
    /// Each with the template that it is in, and whether it is in a branch that may not be taken.
    pub errors: Vec<(ExprError, Template, bool)>,
}

impl Scope {
    /// Checks that every name in `template` exists, without evaluating anything.
    pub fn trace(&self, template: &Template, conditional: bool, trace: &mut Trace) {
        self.trace_template(template, conditional, trace, &mut Walk::default());
    }

    fn trace_template(&self, template: &Template, conditional: bool, trace: &mut Trace, walk: &mut Walk) {
        for expression in template.expressions() {
            trace.secrets.extend(expression.secrets.iter().cloned());
            for reference in &expression.references {
                if walk.lookups == MOST_LOOKUPS {
                    return;
                }
                let conditional = conditional || reference.conditional;
                match self.find(&reference.path).and_then(|found| walk.enter().map(|()| found)) {
                    Ok((datum, _)) => {
                        let whole_map = matches!(datum, Datum::Map(_));
                        self.trace_datum(datum, conditional || reference.optional || whole_map, trace, walk);
                        walk.depth -= 1;
                    }
                    Err(_) if self.may_lack(reference) && walk.lookups < MOST_LOOKUPS => {}
                    Err(error) => trace.errors.push((error.within(&expression.written), template.clone(), conditional)),
                }
            }
        }
    }

    fn may_lack(&self, reference: &Reference) -> bool {
        reference.optional && self.names.contains_key(&reference.path[0])
    }

    fn trace_datum(&self, datum: &Datum, conditional: bool, trace: &mut Trace, walk: &mut Walk) {
        match datum {
            Datum::Input(name, value) => {
                trace.inputs.insert(name.clone());
                trace.needed_inputs.extend((!conditional).then(|| name.clone()));
                value.iter().for_each(|value| self.trace_datum(value, conditional, trace, walk));
            }
            Datum::Template(template) => self.trace_template(template, conditional, trace, walk),
            Datum::Joined(pieces) => pieces.iter().for_each(|piece| self.trace_datum(piece, conditional, trace, walk)),
            Datum::Map(entries) => entries.values().for_each(|inner| self.trace_datum(inner, conditional, trace, walk)),
            Datum::Later => trace.needs_run = true,
            Datum::Secret(id) => drop(trace.secrets.insert(SecretUse { id: Some(id.clone()), as_file: false })),
            Datum::Trusted(_) | Datum::Outside(_) => {}
        }
    }
}
