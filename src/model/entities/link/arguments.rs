//! Works out the value of each input of a template or a chained pipeline, from what its user gives under `with`.

use std::collections::BTreeMap;

use super::substitute::{Found, json, substitute};
use crate::base::diagnostic::{Code, Diagnostic, Hint};
use crate::base::yaml::{Node, Pair, Value};
use crate::model::entities::pipeline::inputs;
use crate::model::entities::read::item::{Item, same_key};
use crate::model::entities::{Input, InputType, Problems, dialect};

/// Checks what is given against the declarations, and adds the defaults. Returns `None` if it has reported anything.
///
/// `label` names the template or pipeline in messages, and `site` is where it is used.
pub(super) fn bind(
    label: &str,
    declared: Option<&Node>,
    with: &Node,
    site: &Node,
    problems: &Problems,
) -> Option<BTreeMap<String, Node>> {
    let earlier_problems = problems.borrow().len();
    let declarations = declared.map(Node::pairs).unwrap_or_default();
    let mut arguments = Arguments { label, with, site, problems, values: BTreeMap::new() };
    arguments.report_undeclared(declarations);
    for declaration in declarations {
        arguments.add(declaration);
    }
    if problems.borrow().len() == earlier_problems { Some(arguments.values) } else { None }
}

struct Arguments<'a> {
    label: &'a str,
    with: &'a Node,
    site: &'a Node,
    problems: &'a Problems,
    /// The values so far. A default may refer to the inputs that are declared before it.
    values: BTreeMap<String, Node>,
}

impl Arguments<'_> {
    fn report_undeclared(&self, declarations: &[Pair]) {
        let with = Item::new(self.with, self.problems);
        for (given, _) in with.entries() {
            if declarations.iter().any(|declaration| same_key(&declaration.key, &given.text)) {
                continue;
            }
            let message = format!("{} has no input `{}`", self.label, given.text);
            let hint = Hint::choose_from(&given.text, declarations.iter().map(|declaration| declaration.key.as_str()));
            with.report(Diagnostic::error(Code::UnknownKey, &given.at, message).hint(hint));
        }
    }

    fn add(&mut self, declaration: &Pair) {
        // What is wrong with a declaration has been reported for the file that has it.
        let Some(input) = inputs::input(Item::new(&declaration.value, &Problems::default())) else { return };
        let value = match self.with.get(&declaration.key) {
            Some(given) if !matches!(given.value, Value::Null) => self.accept(given, &input, declaration),
            _ => self.default_of(&input, declaration),
        };
        let Some(mut value) = value else { return };
        if input.kind == InputType::Secret {
            value = dialect::secret(value);
        }
        self.values.insert(declaration.key.clone(), value);
    }

    /// Checks a given value. An expression, a step or a stage cannot be checked yet, and is passed on as written.
    fn accept(&self, given: &Node, input: &Input, declaration: &Pair) -> Option<Node> {
        if !input.fixed && (given.has_expression() || input.kind.is_structure()) {
            return Some(given.clone());
        }
        let value = match given.text() {
            Some(text) => text.into(),
            None => json(given),
        };
        match input.accept(&value) {
            Ok(accepted) => Some(Node::from_json(&accepted, &given.at)),
            Err(reason) => {
                let message = format!("the input `{}` of {} {reason}", declaration.key, self.label);
                Item::new(given, self.problems).invalid(message, format!("it is declared at {}", declaration.at))
            }
        }
    }

    fn default_of(&self, input: &Input, declaration: &Pair) -> Option<Node> {
        // A default that is no plain value is copied as it was written.
        if let Some(written) = declaration.value.get("value").or(declaration.value.get("default"))
            && (input.default.is_none() || input.kind.is_structure())
        {
            let mut default = written.clone();
            substitute(&mut default, &|name| match name {
                ["inputs", earlier, ..] => Some((2, Found::Node(self.values.get(*earlier)?))),
                _ => None,
            });
            return Some(default);
        }
        if let Some(value) = input.fallback() {
            return Some(Node::from_json(&value, &declaration.at));
        }
        let message = format!("{} needs the input `{}`", self.label, declaration.key);
        let problem = Diagnostic::error(Code::MissingKey, &self.site.at, message).hint("give it under `with`");
        self.problems.borrow_mut().push(problem);
        None
    }
}
