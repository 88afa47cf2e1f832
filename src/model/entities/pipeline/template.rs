//! Templates in the repository: a step, a stage or a pipeline with inputs.

use serde::Serialize;

use super::inputs;
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Value;
use crate::base::text::word;
use crate::base::yaml::{Node, Pair};
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::step::builtin::{Description, Parameter};
use crate::model::entities::{Identity, Name, PipelineSource, Problems, dialect, link};

/// A template that the repository defines. It stays YAML until it is copied into a pipeline.
#[derive(Debug, Serialize)]
pub struct UserTemplate {
    /// Its id ends in `@version`, if it has one.
    #[serde(flatten)]
    pub identity: Identity,
    /// What `plan` compares.
    content: Value,
    #[serde(skip)]
    description: String,
    /// The declarations under `inputs`.
    #[serde(skip)]
    pub(crate) declared: Option<Node>,
    #[serde(skip)]
    bodies: Vec<(Level, Node)>,
}

/// What a template, or the place where one is used, stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    Step,
    Stage,
    Pipeline,
}

impl Level {
    pub fn word(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Stage => "stage",
            Self::Pipeline => "pipeline",
        }
    }

    /// Converts a node of this level from Harness's other forms.
    pub fn convert(self, node: &mut Node, problems: &Problems) {
        match self {
            Self::Step => dialect::step(node, problems),
            Self::Stage => dialect::stage(node, problems),
            Self::Pipeline => dialect::pipeline(node, problems),
        }
    }
}

impl UserTemplate {
    /// Names the template in messages.
    pub(crate) fn label(&self) -> String {
        format!("the template `{}`", self.identity.id)
    }

    /// Returns what to copy in at a level. A body for a lower level is wrapped, so a step may stand for a stage.
    pub(crate) fn body(&self, level: Level) -> Option<Node> {
        if let Some((_, body)) = self.bodies.iter().find(|(own, _)| *own == level) {
            return Some(body.clone());
        }
        match level {
            Level::Step => None,
            Level::Stage => Some(self.body(Level::Step)?.under("steps")),
            Level::Pipeline => Some(self.body(Level::Stage)?.under("stages")),
        }
    }

    /// Lists the names of the templates that this one uses.
    pub fn uses(&self) -> Vec<Name> {
        // Below these keys, `uses` and `template` name something else, or are the user's own keys.
        const SKIPPED_KEYS: [&str; 5] = ["with", "env", "chain", "approval", "service"];
        let mut names = Vec::new();
        let mut pending: Vec<&Node> = self.bodies.iter().map(|(_, body)| body).collect();
        while let Some(node) = pending.pop() {
            if let Some(name) = node.get("uses").or(node.get("template"))
                && let Some(text) = name.text()
            {
                names.push(Name { text: text.to_owned(), at: name.at.clone() });
            }
            for pair in node.pairs() {
                if !SKIPPED_KEYS.contains(&pair.key.as_str()) {
                    pending.extend(pair.value.items());
                }
            }
            if node.is_list() {
                pending.extend(node.items());
            }
        }
        names
    }

    /// Describes the template for `belay templates`.
    pub fn describe(&self, file: &str) -> Description {
        let (name, version) = match self.identity.id.split_once('@') {
            Some((name, version)) => (name, Some(version)),
            None => (self.identity.id.as_str(), None),
        };
        let holes = self.declarations_of_holes();
        let inputs = self.declared.iter().chain(&holes).flat_map(Node::pairs).filter_map(describe_input);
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

    /// Returns the inputs that the `<+input>`s in the template's bodies would become. Each name is declared once.
    fn declarations_of_holes(&self) -> Option<Node> {
        let bodies = self.bodies.iter().map(|(_, body)| body.clone());
        let mut holder = Node::list(bodies.map(|body| body.under("body")), &Location::default()).under("bodies");
        link::declare_holes(&mut holder, None, &Problems::default());
        holder.take("inputs")
    }
}

fn describe_input(declaration: &Pair) -> Option<Parameter> {
    let input = inputs::input(Item::new(&declaration.value, &Problems::default()))?;
    let description = match declaration.value.text_at(&["description"]) {
        Some(description) => description,
        None if input.hole => "an `<+input>`, for `with.overlay` or the run to fill",
        None => "",
    };
    Some(Parameter {
        name: declaration.key.clone(),
        kind: word(&input.kind),
        required: input.needs_value(),
        default: input.default.or(input.computed.map(|text| text.source().into())),
        choices: input.choices,
        description: description.to_owned(),
        ..Parameter::default()
    })
}

pub(crate) fn read(item: Item, fallback_id: &str) -> Option<UserTemplate> {
    let template = item.fields("a template", |fields| read_fields(fields, fallback_id))?;
    check_keys(&template, item);
    Some(template)
}

fn read_fields(fields: &mut Fields, fallback_id: &str) -> Option<UserTemplate> {
    let item = fields.item;
    let mut identity = fields.identity(fallback_id);
    fields.ignore(&["layout", "icon", "iconName", "author", "module", "alias"]);
    if let Some(version) = fields.any(&["version", "versionLabel"]).and_then(Item::name) {
        identity.id = format!("{}@{}", identity.id, version.text);
    }
    let declared = fields.get("inputs");
    if let Some(declared) = declared {
        // This only reports what is wrong with the declarations.
        inputs::read(declared);
    }

    let mut bodies = read_bodies(fields)?;
    let mut content = serde_json::Map::new();
    for (level, body) in &mut bodies {
        level.convert(body, item.problems());
        content.insert(level.word().to_owned(), item.child(body).json());
    }
    if let Some(declared) = declared {
        content.insert("inputs".to_owned(), declared.json());
    }
    Some(UserTemplate {
        identity,
        content: Value::Object(content),
        description: item.node().text_at(&["description"]).unwrap_or_default().to_owned(),
        declared: declared.map(|declared| declared.node().clone()),
        bodies,
    })
}

/// Reads what the template stands for. A list of steps or stages becomes a group.
fn read_bodies(fields: &mut Fields) -> Option<Vec<(Level, Node)>> {
    let mut bodies = Vec::new();
    for level in [Level::Step, Level::Stage, Level::Pipeline] {
        if let Some(body) = fields.get(level.word()) {
            bodies.push((level, body.node().clone()));
        }
    }
    for (level, key) in [(Level::Step, "steps"), (Level::Stage, "stages")] {
        if let Some(list) = fields.get(key) {
            bodies.push((level, list.node().clone().under(key).under("group")));
        }
    }
    if let Some(group) = fields.get("group") {
        let level = if group.peek("stages").is_some() { Level::Stage } else { Level::Step };
        bodies.push((level, group.node().clone().under("group")));
    }
    let v0_type = fields.get("type");
    let v0_spec = fields.get("spec");
    if let (Some(kind), Some(spec)) = (v0_type, v0_spec) {
        bodies.push(v0_body(kind, spec, fields.get("variables"))?);
    }
    if bodies.is_empty() {
        fields.require("step");
    }
    Some(bodies)
}

fn v0_body(kind: Item, spec: Item, variables: Option<Item>) -> Option<(Level, Node)> {
    let levels =
        [("Step", Level::Step), ("StepGroup", Level::Step), ("Stage", Level::Stage), ("Pipeline", Level::Pipeline)];
    let Some((_, level)) = levels.into_iter().find(|(word, _)| kind.is(word)) else {
        let what = format!("`{}` templates", kind.text()?);
        return kind.unsupported(&what, "list the file under `exclude` in belay.yaml");
    };
    let mut body = spec.node().clone();
    body.discard(&["stageType"]);
    if let Some(variables) = variables {
        // A variable without a value is for the template's user to give.
        let mut variables = variables.node().clone();
        for variable in variables.items_mut() {
            if !variable.has(&["value"]) {
                variable.set("value", variable.with_text("<+input>"));
            }
        }
        body.absorb(variables.under("variables"));
    }
    Some((level, body))
}

/// Reports unknown and unsupported keys before anything uses the template. The rest can be judged only with its inputs.
fn check_keys(template: &UserTemplate, item: Item) {
    for (level, body) in &template.bodies {
        let pipeline = match level {
            Level::Step => body.clone().under("steps").under("stages"),
            Level::Stage => body.clone().under("stages"),
            Level::Pipeline => body.clone(),
        };
        let (_, problems) = PipelineSource::new(pipeline, "").link(None, &[], &Default::default());
        for problem in problems {
            if holds_for_any_inputs(&problem) {
                item.report(problem);
            }
        }
    }
}

fn holds_for_any_inputs(problem: &Diagnostic) -> bool {
    match problem.code {
        Code::UnknownKey => true,
        // An expression may be replaced by the value of an input.
        Code::Unsupported => !problem.is_about_expression(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use crate::base::snapshot::memory::Memory;
    use crate::model::catalog::{Catalog, Remembered};

    #[test]
    fn a_description_has_the_inputs_of_every_body_once() {
        let mut objects = Memory::default();
        let tree = objects.add(
            "#- deploy.yaml
template:
  inputs:
    region: {type: string}
  step:
    run: {script: deploy, env: {OF_STEP: <+input>, SHARED: <+input>}}
  stage:
    steps:
      - run: {script: deploy, env: {SHARED: <+input>}}
      - id: smoke
        run: {script: check, env: {URL: <+input>}}
",
        );
        let catalog = Catalog::load(tree, &objects, None, &Remembered::new()).unwrap();
        let templates = catalog.templates();
        let names: Vec<&str> = templates[0].inputs.iter().map(|input| input.name.as_str()).collect();
        assert_eq!(names, ["region", "OF_STEP", "SHARED", "smoke.URL"]);
    }
}
