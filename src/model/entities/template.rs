//! Templates in the repository: a step, a stage or a pipeline with inputs.

use serde::Serialize;

use super::builtin::{Description, Parameter};
use super::item::Item;
use super::{Identity, Name, Problems, Written, dialect, inputs};
use crate::base::diagnostic::Code;
use crate::base::expr::Value;
use crate::base::text::word;
use crate::base::yaml::Node;

#[derive(Debug, Serialize)]
pub struct UserTemplate {
    /// Its id ends in `@version`, if it has one.
    #[serde(flatten)]
    pub identity: Identity,
    /// What `plan` compares.
    content: Value,
    #[serde(skip)]
    description: String,
    #[serde(skip)]
    pub(super) declared: Option<Node>,
    #[serde(skip)]
    bodies: Vec<(Level, Node)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Level {
    Step,
    Stage,
    Pipeline,
}

impl Level {
    pub fn word(self) -> &'static str {
        ["step", "stage", "pipeline"][self as usize]
    }

    pub fn convert(self, node: &mut Node, problems: &Problems) {
        [dialect::step, dialect::stage, dialect::pipeline][self as usize](node, problems);
    }
}

impl UserTemplate {
    pub(super) fn label(&self) -> String {
        format!("the template `{}`", self.identity.id)
    }

    /// What is for a lower level is wrapped, so a step may stand for a stage.
    pub(super) fn body(&self, level: Level) -> Option<Node> {
        let own = self.bodies.iter().find(|(own, _)| *own == level).map(|(_, body)| body.clone());
        own.or_else(|| match level {
            Level::Step => None,
            Level::Stage => Some(self.body(Level::Step)?.under("steps")),
            Level::Pipeline => Some(self.body(Level::Stage)?.under("stages")),
        })
    }

    /// Lists the names of the templates that it uses.
    pub fn uses(&self) -> Vec<Name> {
        let (mut pending, mut names) = (Vec::from_iter(self.bodies.iter().map(|(_, body)| body)), Vec::new());
        while let Some(node) = pending.pop() {
            let named = node
                .get("uses")
                .or(node.get("template"))
                .and_then(|name| Some(Name { text: name.text()?.to_owned(), at: name.at.clone() }));
            names.extend(named);
            let inner = node
                .pairs()
                .iter()
                .filter(|pair| !["with", "env", "chain", "approval", "service"].contains(&pair.key.as_str()));
            pending.extend(
                inner.flat_map(|pair| pair.value.items()).chain(node.items().iter().filter(|_| node.is_list())),
            );
        }
        names
    }

    pub fn describe(&self, file: &str) -> Description {
        let (name, version) =
            self.identity.id.split_once('@').map_or((&*self.identity.id, None), |(name, at)| (name, Some(at)));
        let mut holes = Node::map([], &Default::default());
        self.bodies.iter().for_each(|(_, body)| holes.set("body", body.clone()));
        super::link::declare_holes(&mut holes, None, &Problems::default());
        let inputs = self.declared.iter().chain(holes.get("inputs")).flat_map(Node::pairs).filter_map(|pair| {
            let of_hole =
                pair.value.has(&[inputs::HOLE]).then_some("an `<+input>`, for `with.overlay` or the run to fill");
            let input = inputs::input(Item::new(&pair.value, &Problems::default()))?;
            Some(Parameter {
                name: pair.key.clone(),
                kind: word(&input.kind),
                required: input.needs_value(),
                default: input.default.or(input.computed.map(|text| text.source().into())),
                choices: input.choices,
                description: pair.value.text_at(&["description"]).or(of_hole).unwrap_or_default().to_owned(),
                ..Parameter::default()
            })
        });
        Description {
            name: name.to_owned(),
            aliases: Vec::new(),
            version: version.map(str::to_owned),
            kinds: self.bodies.iter().map(|(level, _)| level.word()).collect(),
            file: Some(file.to_owned()),
            description: self.description.trim().to_owned(),
            inputs: inputs.collect(),
        }
    }
}

pub(super) fn read(item: Item, fallback_id: &str) -> Option<UserTemplate> {
    let template = item.fields("a template", |fields| {
        let mut identity = fields.identity(fallback_id);
        fields.ignore(&["layout", "icon", "iconName", "author", "module", "alias"]);
        if let Some(version) = fields.any(&["version", "versionLabel"]).and_then(Item::name) {
            identity.id = format!("{}@{}", identity.id, version.text);
        }
        let declared = fields.get("inputs");
        declared.map(inputs::read);
        let mut bodies = Vec::new();
        for level in [Level::Step, Level::Stage, Level::Pipeline] {
            bodies.extend(fields.get(level.word()).map(|body| (level, body.node().clone())));
        }
        for (level, list) in [(Level::Step, "steps"), (Level::Stage, "stages")] {
            bodies.extend(fields.get(list).map(|body| (level, body.node().clone().under(list).under("group"))));
        }
        if let Some(group) = fields.get("group") {
            let level = if group.peek("stages").is_some() { Level::Stage } else { Level::Step };
            bodies.push((level, group.node().clone().under("group")));
        }
        if let Some((kind, spec)) = fields.get("type").zip(fields.get("spec")) {
            bodies.push(v0_body(kind, spec, fields.get("variables"))?);
        }
        if bodies.is_empty() {
            fields.require("step");
        }
        bodies.iter_mut().for_each(|(level, body)| level.convert(body, item.problems()));
        let description = item.node().text_at(&["description"]).unwrap_or_default().to_owned();
        let content = bodies.iter().map(|(level, body)| (level.word(), item.child(body).json()));
        let content = content.chain(declared.map(|inputs| ("inputs", inputs.json()))).collect();
        Some(UserTemplate {
            identity,
            content,
            description,
            declared: declared.map(|inputs| inputs.node().clone()),
            bodies,
        })
    })?;
    check_keys(&template, item);
    Some(template)
}

fn v0_body(kind: Item, spec: Item, variables: Option<Item>) -> Option<(Level, Node)> {
    let levels =
        [("Step", Level::Step), ("StepGroup", Level::Step), ("Stage", Level::Stage), ("Pipeline", Level::Pipeline)];
    let Some((_, level)) = levels.into_iter().find(|(word, _)| kind.is(word)) else {
        return kind
            .unsupported(&format!("`{}` templates", kind.text()?), "list the file under `exclude` in belay.yaml");
    };
    let mut body = spec.node().clone();
    body.discard(&["stageType"]);
    let mut variables = variables.map(|list| list.node().clone());
    for variable in variables.iter_mut().flat_map(Node::items_mut).filter(|variable| !variable.has(&["value"])) {
        variable.set("value", variable.saying("<+input>"));
    }
    body.absorb(variables.map(|list| list.under("variables")));
    Some((level, body))
}

/// Most of a template can be judged only with its inputs, but its keys can be before anything uses it.
fn check_keys(template: &UserTemplate, item: Item) {
    for (level, body) in &template.bodies {
        let lists = &["steps", "stages"][*level as usize..];
        let whole = lists.iter().fold(body.clone(), |inner, list| inner.under(list));
        let (_, problems) = Written::new(whole, "").link(None, &[], &Default::default());
        let is_certain = |code, message: &str| {
            code == Code::UnknownKey || code == Code::Unsupported && !message.contains("an expression")
        };
        problems
            .into_iter()
            .filter(|found| is_certain(found.code, &found.message))
            .for_each(|found| item.report(found));
    }
}
