//! Edits the rules of a route, which other services may share, and undoes just that.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::backends::Backends;
use super::diff::leaves;
use super::routes::{Provider, Root, Route, RouteError};
use super::{array, entries, put, text};

/// One rule that belay has changed or added.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    /// `None` for a rule that was added.
    #[serde(rename = "usual")]
    original: Option<Value>,
    #[serde(rename = "made")]
    edited: Value,
}

impl Provider {
    /// Returns `rules` with the routes in place, and the edits by which to undo that.
    ///
    /// - A route replaces the backends of the rule that has its name or its matches.
    /// - Otherwise, a route with matches becomes a new rule, ahead of the existing ones.
    /// - A route without matches replaces, in every rule, the backends that are the root Service or its destinations.
    pub fn reroute(self, rules: &Value, routes: &[Route], root: &Root) -> Result<(Value, Vec<Edit>), RouteError> {
        let original = array(rules);
        let mut editor =
            RuleEditor { backends: Backends { provider: self, root }, added: Vec::new(), existing: original.to_vec() };
        for route in routes {
            editor.put_in_place(route)?;
        }

        let RuleEditor { added, existing, .. } = editor;
        let mut edits: Vec<Edit> = added.iter().map(|rule| Edit { original: None, edited: rule.clone() }).collect();
        for (original, rule) in original.iter().zip(&existing) {
            if original != rule {
                edits.push(Edit { original: Some(original.clone()), edited: rule.clone() });
            }
        }
        Ok((added.into_iter().chain(existing).collect(), edits))
    }

    /// Undoes edits, and leaves every other rule as it is now, since other services may share the route. An edit that
    /// is not there any more is skipped.
    pub fn undo(self, rules: &Value, edits: &[Edit]) -> Value {
        let mut rules = array(rules).to_vec();
        for edit in edits {
            let Some(position) = rules.iter().position(|rule| self.is_result_of(rule, edit)) else { continue };
            match &edit.original {
                Some(original) => self.restore_routing(&mut rules[position], original),
                None => {
                    rules.remove(position);
                }
            }
        }
        rules.into()
    }

    /// The server may have added defaults, so a rule need only have all the matches and backends that the edit gave it.
    fn is_result_of(self, rule: &Value, edit: &Edit) -> bool {
        if self.hosts(rule) != self.hosts(&edit.edited) {
            return false;
        }
        let present = leaves(rule);
        leaves(&edit.edited).iter().all(|(path, leaf)| {
            let is_routing = path.starts_with(self.matches_field()) || path.starts_with(self.backends_field());
            !is_routing || present.get(path) == Some(leaf)
        })
    }

    /// Gives a rule its original matches and backends. Its other fields stay as they are now.
    fn restore_routing(self, rule: &mut Value, original: &Value) {
        let Some(fields) = rule.as_object_mut() else { return };
        let is_routing = |key: &str| key == self.matches_field() || key == self.backends_field();
        fields.retain(|key, _| !is_routing(key));
        for (key, value) in entries(original) {
            if is_routing(key) {
                fields.insert(key.clone(), value.clone());
            }
        }
    }

    fn hosts(self, rule: &Value) -> Vec<&str> {
        let backends = array(&rule[self.backends_field()]);
        backends.iter().map(|backend| text(backend.get("name").unwrap_or(&backend["destination"]["host"]))).collect()
    }
}

/// The rules of one object, while routes are put into them.
struct RuleEditor<'a> {
    backends: Backends<'a>,
    /// These go ahead of the existing rules.
    added: Vec<Value>,
    existing: Vec<Value>,
}

impl RuleEditor<'_> {
    fn put_in_place(&mut self, route: &Route) -> Result<(), RouteError> {
        let provider = self.backends.provider;
        let names_a_rule = self.added.iter().chain(&self.existing).any(|rule| names_rule(provider, route, rule));
        let replaced_rules = if names_a_rule {
            self.replace_in_named_rules(route)
        } else if let Some(matches) = &route.matches {
            let backends = self.backends.split(&[], |_| true, route);
            self.added.push(json!({provider.matches_field(): matches, provider.backends_field(): backends}));
            return Ok(());
        } else {
            self.replace_in_all_rules(route)
        };
        if replaced_rules == 0 {
            return Err(RouteError::NoRuleToReplace { service: self.backends.root.name.clone() });
        }
        Ok(())
    }

    /// Replaces all the backends of the rules that a route names. Returns how many rules those are.
    fn replace_in_named_rules(&mut self, route: &Route) -> usize {
        let provider = self.backends.provider;
        let mut count = 0;
        for rule in &mut self.existing {
            if !names_rule(provider, route, rule) {
                continue;
            }
            let mut originals = array(&rule[provider.backends_field()]).to_vec();
            originals.retain(|backend| self.backends.is_root_or_destination(backend, route));
            put(rule, &[provider.backends_field()], self.backends.split(&originals, |_| true, route));
            if let Some(matches) = &route.matches {
                put(rule, &[provider.matches_field()], matches.clone());
            }
            count += 1;
        }
        count
    }

    /// Replaces the service's own backends wherever they are. Returns how many rules had any.
    fn replace_in_all_rules(&mut self, route: &Route) -> usize {
        let backends = self.backends;
        let field = backends.provider.backends_field();
        // If any of the service's backends has the route's port, those with other ports are left alone.
        let goes_by_port = self
            .existing
            .iter()
            .flat_map(|rule| array(&rule[field]))
            .any(|backend| backends.is_root_or_destination(backend, route) && backends.has_port_of(backend, route));
        let is_replaced = |backend: &Value| {
            backends.is_root_or_destination(backend, route) && (!goes_by_port || backends.has_port_of(backend, route))
        };

        let mut count = 0;
        for rule in &mut self.existing {
            let originals = array(&rule[field]);
            if originals.iter().any(is_replaced) {
                let replacements = backends.split(originals, is_replaced, route);
                put(rule, &[field], replacements);
                count += 1;
            }
        }
        count
    }
}

/// Tells whether a route has a rule's name, or its very matches.
fn names_rule(provider: Provider, route: &Route, rule: &Value) -> bool {
    let has_name = route.name.as_ref().is_some_and(|name| rule["name"] == *name);
    has_name || route.matches.as_ref() == Some(&rule[provider.matches_field()])
}
