//! Copies templates in where they are used.

use std::collections::BTreeMap;

use super::substitute::{Found, json, rename_stages, substitute};
use super::{Linker, holes, inherit, members};
use crate::base::diagnostic::{Code, Diagnostic, nearest, suggest};
use crate::base::yaml::{Node, Value};
use crate::model::entities::pipeline::inputs;
use crate::model::entities::pipeline::template::{Level, UserTemplate};
use crate::model::entities::read::item::{Item, same_key};
use crate::model::entities::step::builtin;
use crate::model::entities::{Entity, InputType, Kind, Problems, unscoped};

/// How the names of Harness's steps for other things start. None is a misspelling of one of belay's.
const OTHER_FAMILIES: &str = "ecs asg aws azure gcp gcs google serverless elastigroup tas cloudformation terraform terragrunt \
    jira servicenow jenkins bamboo gitops buildandpush s3 artifactory sonarqube";

impl Linker<'_> {
    pub(super) fn expand_pipeline(&mut self, node: &mut Node) {
        // Before, so that a template can be given one, and after, for those that the templates bring.
        holes::declare(node, None, self.problems);
        self.expand(node, Level::Pipeline);
        holes::declare(node, None, self.problems);
    }

    pub(super) fn expand(&mut self, node: &mut Node, level: Level) {
        self.expand_within(node, level);
        if level == Level::Stage && node.has(&["chain"]) {
            return self.chain(node);
        }
        let Some(key) = builtin::KEYS.into_iter().find(|key| node.has(&[key])) else { return };
        let site = node.entry(key).clone();
        let uses = site.get("uses").unwrap_or(&site);
        let Some(name) = Item::new(uses, self.problems).literal() else { return stand_in(node, level) };
        let is_built_in = level != Level::Pipeline && builtin::names().any(|known| same_key(known, base_name(&name)));
        let template = match self.find(Kind::Template, None, &name) {
            // A template may have the name of a built-in step, and use that step.
            Some(Some(Entity::Template(found))) if is_built_in && self.path.contains(&found.label()) => return,
            Some(Some(Entity::Template(found))) => found,
            None if is_built_in => return,
            None => {
                self.unknown_template(uses, &name);
                return stand_in(node, level);
            }
            Some(_) => return stand_in(node, level),
        };
        let with = site.get("with").cloned().or_else(|| node.take("with")).unwrap_or_else(|| Node::map([], &uses.at));
        node.discard(&[key, "with"]);
        match self.inside(template.label(), uses, |linker| linker.copy(&template, level, with, uses)) {
            Some(mut body) => {
                if let Some(id) = node.id().filter(|_| level == Level::Stage) {
                    let name = node.text_at(&["name"]).unwrap_or(id);
                    rename_stages(&mut body, |inner| format!("{id}.{inner}"), |inner| format!("{name}: {inner}"));
                }
                body.discard(if node.id().is_some() || level == Level::Pipeline { &["id", "name"] } else { &[] });
                inherit(node, &body);
            }
            None => stand_in(node, level),
        }
    }

    fn expand_within(&mut self, node: &mut Node, level: Level) {
        let lists: &[(&str, Level)] = match level {
            Level::Pipeline => &[("stages", Level::Stage)],
            Level::Stage => &[("steps", Level::Step), ("rollback", Level::Step)],
            Level::Step => &[],
        };
        for (list, level) in lists {
            node.items_of(list).iter_mut().for_each(|inner| self.expand(inner, *level));
        }
        let list = if level == Level::Step { "steps" } else { "stages" };
        members(node, list).iter_mut().for_each(|inner| self.expand(inner, level));
    }

    fn unknown_template(&mut self, uses: &Node, name: &str) {
        let own = self.library.map(|library| library.ids(Kind::Template)).unwrap_or_default();
        let versions = Vec::from_iter(own.iter().copied().filter(|id| base_name(id) == base_name(name)));
        let known = own.iter().map(|id| base_name(id)).chain(builtin::names().map(|name| name as &str));
        let plain = base_name(name).to_lowercase().replace(['-', '_'], "");
        let is_of_harness = OTHER_FAMILIES.split(' ').any(|family| plain.starts_with(family));
        let problem = match nearest(base_name(name), known).filter(|_| !is_of_harness) {
            _ if !versions.is_empty() => {
                Diagnostic::error(Code::Undefined, &uses.at, format!("there is no template `{name}`"))
                    .hint(format!("the repository has {}", versions.join(", ")))
            }
            Some(near) => Diagnostic::error(Code::InvalidValue, &uses.at, format!("unknown step `{name}`"))
                .hint(format!("did you mean `{near}`?")),
            None => Diagnostic::error(Code::Unsupported, &uses.at, format!("belay does not support the step `{name}`"))
                .hint("do this in a `run` step, or commit a template of that name"),
        };
        match self.library {
            Some(_) => self.report(problem),
            None => {
                self.found.assumed.push((name.to_owned(), if is_of_harness { problem } else { problem.into_warning() }))
            }
        }
    }

    fn copy(&mut self, template: &UserTemplate, level: Level, mut with: Node, site: &Node) -> Option<Node> {
        let Some(mut body) = template.body(level) else {
            let message = format!("{} has no {} to put here", template.label(), level.word());
            return Item::new(site, self.problems).invalid(message, "`belay templates` says what it has");
        };
        if let Some(overlay) = with.take("overlay") {
            self.overlay(&mut body, &overlay);
        }
        let values = self.arguments(&template.label(), template.declared.as_ref(), &with, site)?;
        substitute(&mut body, &|name| match name {
            ["inputs", input, ..] => Some((2, Found::Node(values.get(*input)?))),
            _ => None,
        });
        self.afford(&body, site).then_some(())?;
        // What was given for an input of the type `step` or `stage` has yet to be converted.
        level.convert(&mut body, self.problems);
        self.expand(&mut body, level);
        Some(body)
    }

    /// Checks what is given against the declarations, and adds the defaults.
    pub(super) fn arguments(
        &self,
        label: &str,
        declared: Option<&Node>,
        with: &Node,
        site: &Node,
    ) -> Option<BTreeMap<String, Node>> {
        let (known, declared) = (self.problems.borrow().len(), declared.map(Node::pairs).unwrap_or_default());
        Item::new(with, self.problems).entries();
        for given in with.pairs().iter().filter(|given| declared.iter().all(|pair| !same_key(&pair.key, &given.key))) {
            let problem =
                Diagnostic::error(Code::UnknownKey, &given.at, format!("{label} has no input `{}`", given.key));
            self.report(problem.hint(suggest(&given.key, declared.iter().map(|pair| pair.key.as_str()))));
        }
        let mut values = BTreeMap::<String, Node>::new();
        for pair in declared {
            let Some(input) = inputs::input(Item::new(&pair.value, &Problems::default())) else { continue };
            let given = with.get(&pair.key).filter(|given| !matches!(given.value, Value::Null));
            let value = match (given, pair.value.get("value").or(pair.value.get("default"))) {
                (Some(given), _) if !input.fixed && (given.has_expression() || input.kind.is_structure()) => {
                    given.clone()
                }
                (Some(given), _) => match input.accept(&given.text().map_or_else(|| json(given), Into::into)) {
                    Ok(value) => Node::from_json(&value, &given.at),
                    Err(why) => {
                        let hint = format!("it is declared at {}", pair.at);
                        Item::new(given, self.problems)
                            .invalid::<()>(format!("the input `{}` of {label} {why}", pair.key), hint);
                        continue;
                    }
                },
                (None, Some(default)) if input.default.is_none() || input.kind.is_structure() => {
                    let mut default = default.clone();
                    substitute(&mut default, &|name| {
                        Some((2, Found::Node(values.get(*name.get(1).filter(|_| name[0] == "inputs")?)?)))
                    });
                    default
                }
                (None, _) if let Some(value) = input.fallback() => Node::from_json(&value, &pair.at),
                (None, _) => {
                    let problem = Diagnostic::error(
                        Code::MissingKey,
                        &site.at,
                        format!("{label} needs the input `{}`", pair.key),
                    );
                    self.report(problem.hint("give it under `with`"));
                    continue;
                }
            };
            values.insert(
                pair.key.clone(),
                if input.kind == InputType::Secret { crate::model::entities::dialect::secret(value) } else { value },
            );
        }
        (self.problems.borrow().len() == known).then_some(values)
    }

    /// Lays a part of a stage or step over the whole. Items of a list are matched by their ids.
    fn overlay(&self, base: &mut Node, part: &Node) {
        let is_known = |item: &Node| item.id().is_some() || item.has(&["parallel", "group"]);
        if part.is_map() && base.is_map() {
            part.pairs().iter().for_each(|pair| self.overlay(base.entry(&pair.key), &pair.value));
        } else if part.is_list()
            && base.is_list()
            && part.items().iter().all(is_known)
            && base.items().iter().any(is_known)
        {
            for item in part.items() {
                match (item.id(), item.id().and_then(|id| with_id(base, id))) {
                    (_, Some(own)) => self.overlay(own, item),
                    // A parallel block has no id, so its members are looked for at any depth.
                    (None, _) => item
                        .children()
                        .iter()
                        .flat_map(|body| body.children())
                        .for_each(|inner| self.overlay(base, inner)),
                    (Some(id), None) => {
                        Item::new(item, self.problems)
                            .invalid::<()>(format!("the template has no `{id}`"), "remove this, or correct its id");
                    }
                }
            }
        } else if part.text() != Some("<+input>") || !base.has_expression() {
            base.clone_from(part);
        }
    }
}

fn with_id<'a>(node: &'a mut Node, id: &str) -> Option<&'a mut Node> {
    node.items_mut().iter_mut().find_map(|item| match item.id().map(|own| own == id) {
        Some(is_it) => is_it.then_some(item),
        None => item
            .pairs_mut()
            .iter_mut()
            .flat_map(|body| body.value.pairs_mut())
            .find_map(|list| with_id(&mut list.value, id)),
    })
}

fn base_name(name: &str) -> &str {
    unscoped(name.split('@').next().unwrap_or(name))
}

/// Takes the place of what cannot be copied in, so that the rest can be read.
pub(super) fn stand_in(node: &mut Node, level: Level) {
    node.discard(&builtin::KEYS);
    node.discard(&["with", "chain"]);
    let script = node.saying("true");
    match level {
        Level::Step => node.set("run", script),
        Level::Stage => node.set("steps", script),
        Level::Pipeline => node.set("stages", script.under("steps")),
    }
}
