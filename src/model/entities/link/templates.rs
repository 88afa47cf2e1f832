//! Copies templates in where they are used.

use super::lookup::Lookup;
use super::substitute::{Found, rename_stages, substitute};
use super::tree::{inherit, members};
use super::{Linker, arguments, holes, overlay};
use crate::base::diagnostic::{Code, Diagnostic, Hint, nearest};
use crate::base::yaml::Node;
use crate::model::entities::pipeline::template::{Level, UserTemplate};
use crate::model::entities::read::item::{Item, same_key};
use crate::model::entities::step::builtin::{self, base_name};
use crate::model::entities::{Entity, Kind};

/// How the names of Harness's steps for other products start. Such a name is never a misspelling of one of belay's.
const OTHER_FAMILIES: &str = "ecs asg aws azure gcp gcs google serverless elastigroup tas cloudformation terraform \
    terragrunt jira servicenow jenkins bamboo gitops buildandpush s3 artifactory sonarqube";

impl Linker<'_> {
    pub(super) fn expand_pipeline(&mut self, node: &mut Node) {
        // Each `<+input>` is declared before expanding, so that a template can be given one. Those that the templates
        // bring are declared afterwards.
        holes::declare(node, None, self.problems);
        self.expand(node, Level::Pipeline);
        holes::declare(node, None, self.problems);
    }

    /// Expands the templates inside a pipeline, stage or step, and then the template that it uses itself.
    pub(super) fn expand(&mut self, node: &mut Node, level: Level) {
        self.expand_children(node, level);
        if level == Level::Stage && node.has(&["chain"]) {
            self.chain(node);
        } else if let Some(key) = builtin::KEYS.into_iter().find(|key| node.has(&[key])) {
            self.expand_use(node, key, level);
        }
    }

    fn expand_children(&mut self, node: &mut Node, level: Level) {
        let lists: &[(&str, Level)] = match level {
            Level::Pipeline => &[("stages", Level::Stage)],
            Level::Stage => &[("steps", Level::Step), ("rollback", Level::Step)],
            Level::Step => &[],
        };
        for (list, child_level) in lists {
            for child in node.items_of(list) {
                self.expand(child, *child_level);
            }
        }
        // The members of a group are on the group's own level.
        let list = if level == Level::Step { "steps" } else { "stages" };
        for member in members(node, list) {
            self.expand(member, level);
        }
    }

    /// Replaces the use of a template under `key` with the template's body. A built-in step is left for its reader.
    fn expand_use(&mut self, node: &mut Node, key: &str, level: Level) {
        let site = node.entry(key).clone();
        let uses = site.get("uses").unwrap_or(&site);
        let Some(name) = Item::new(uses, self.problems).literal() else {
            return stand_in(node, level);
        };
        let is_built_in = level != Level::Pipeline && builtin::names().any(|known| same_key(known, base_name(&name)));
        let template = match self.lookup.find(Kind::Template, None, &name) {
            Lookup::Found(Entity::Template(template)) => template,
            Lookup::Found(_) | Lookup::Broken => return stand_in(node, level),
            Lookup::Missing if is_built_in => return,
            Lookup::Missing => {
                self.report_unknown_template(uses, &name);
                return stand_in(node, level);
            }
        };
        // A template may have the name of a built-in step, and use that step inside itself.
        if is_built_in && self.path.contains(&template.label()) {
            return;
        }

        let with = site.get("with").cloned().or_else(|| node.take("with"));
        let with = with.unwrap_or_else(|| Node::map([], &uses.at));
        node.discard(&[key, "with"]);
        match self.inside(template.label(), uses, |linker| linker.instantiate(&template, level, with, uses)) {
            Some(body) => merge_body(node, body, level),
            None => stand_in(node, level),
        }
    }

    /// Returns a copy of the template's body, with its inputs filled in and its own templates expanded.
    fn instantiate(&mut self, template: &UserTemplate, level: Level, mut with: Node, site: &Node) -> Option<Node> {
        let Some(mut body) = template.body(level) else {
            let message = format!("{} has no {} to put here", template.label(), level.word());
            return Item::new(site, self.problems).invalid(message, "`belay templates` says what it has");
        };
        if let Some(part) = with.take("overlay") {
            overlay::apply(&mut body, &part, self.problems);
        }
        let values = arguments::bind(&template.label(), template.declared.as_ref(), &with, site, self.problems)?;
        substitute(&mut body, &|name| match name {
            ["inputs", input, ..] => Some((2, Found::Node(values.get(*input)?))),
            _ => None,
        });
        if !self.afford(&body, site) {
            return None;
        }
        // What was given for an input of the type `step` or `stage` may still be in Harness's dialect.
        level.convert(&mut body, self.problems);
        self.expand(&mut body, level);
        Some(body)
    }

    fn report_unknown_template(&mut self, uses: &Node, name: &str) {
        match self.lookup.library() {
            Some(library) => self.report(unknown_template(uses, name, &library.ids(Kind::Template))),
            // A file that is read by itself cannot tell whether the repository has the template.
            None => {
                let problem = unknown_template(uses, name, &[]);
                let problem = if is_for_other_product(name) { problem } else { problem.into_warning() };
                self.found.assumed.push((name.to_owned(), problem));
            }
        }
    }
}

/// Gives the node that uses a template the keys of the template's body. The node's own keys win.
fn merge_body(node: &mut Node, mut body: Node, level: Level) {
    // A template's stages are named after the stage that uses it, so that it can be used twice.
    if level == Level::Stage
        && let Some(id) = node.id()
    {
        let name = node.text_at(&["name"]).unwrap_or(id);
        rename_stages(&mut body, |inner| format!("{id}.{inner}"), |inner| format!("{name}: {inner}"));
    }
    if node.id().is_some() || level == Level::Pipeline {
        body.discard(&["id", "name"]);
    }
    inherit(node, &body);
}

/// Explains why no template is called `name`. `defined` has the ids of the repository's templates.
fn unknown_template(uses: &Node, name: &str, defined: &[&str]) -> Diagnostic {
    let versions: Vec<&str> = defined.iter().copied().filter(|id| base_name(id) == base_name(name)).collect();
    if !versions.is_empty() {
        return Diagnostic::error(Code::Undefined, &uses.at, format!("there is no template `{name}`"))
            .hint(format!("the repository has {}", versions.join(", ")));
    }
    let mut known: Vec<&str> = defined.iter().map(|id| base_name(id)).collect();
    for built_in in builtin::names() {
        known.push(built_in);
    }
    if !is_for_other_product(name)
        && let Some(near) = nearest(base_name(name), known)
    {
        return Diagnostic::error(Code::InvalidValue, &uses.at, format!("unknown step `{name}`"))
            .hint(Hint::did_you_mean(near));
    }
    Diagnostic::error(Code::Unsupported, &uses.at, format!("belay does not support the step `{name}`"))
        .hint("do this in a `run` step, or commit a template of that name")
}

fn is_for_other_product(name: &str) -> bool {
    let letters = base_name(name).to_lowercase().replace(['-', '_'], "");
    OTHER_FAMILIES.split(' ').any(|family| letters.starts_with(family))
}

/// Puts a script that does nothing in place of what cannot be copied in, so that the rest of the file can be read.
pub(super) fn stand_in(node: &mut Node, level: Level) {
    node.discard(&builtin::KEYS);
    node.discard(&["with", "chain"]);
    let script = node.with_text("true");
    match level {
        Level::Step => node.set("run", script),
        Level::Stage => node.set("steps", script),
        Level::Pipeline => node.set("stages", script.under("steps")),
    }
}
