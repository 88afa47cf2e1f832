//! The container that a script runs in.

use crate::base::expr::Template;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub image: Template,
    /// A `docker` connector, for its registry and its login.
    pub connector: Option<Template>,
    pub pull: Option<Pull>,
    /// `entrypoint` and `args` count only for a step without a script.
    pub entrypoint: Vec<Template>,
    pub args: Vec<Template>,
    /// A user id, and perhaps a group id.
    pub user: Option<(u32, Option<u32>)>,
    pub privileged: bool,
    pub network: Option<String>,
    pub limits: Limits,
}

/// When the image is pulled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pull {
    Always,
    Never,
    IfMissing,
}

/// The most CPU and memory that a container may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub millicores: Option<u64>,
    pub bytes: Option<u64>,
}

const PULLS: [(&str, Pull); 5] = [
    ("always", Pull::Always),
    ("never", Pull::Never),
    ("if-not-exists", Pull::IfMissing),
    ("if-not-present", Pull::IfMissing),
    ("missing", Pull::IfMissing),
];

impl Container {
    pub fn of(image: Template) -> Self {
        Self {
            image,
            connector: None,
            pull: None,
            entrypoint: Vec::new(),
            args: Vec::new(),
            user: None,
            privileged: false,
            network: None,
            limits: Limits::default(),
        }
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        [&self.image].into_iter().chain(&self.entrypoint).chain(&self.args)
    }
}

/// Reads an image, or `{image, ...}`.
pub(crate) fn read(item: Item) -> Option<Container> {
    if item.is_map() { item.fields("`container`", read_fields) } else { item.template().map(Container::of) }
}

pub(crate) fn read_fields(fields: &mut Fields) -> Option<Container> {
    // A container shares its machine's network, so its ports are there already.
    fields.without_effect(&["ports", "portBindings", "workdir", "dns", "extra-hosts", "shm-size"]);
    fields.unsupported(&["volumes", "credentials"], "keep files in the workspace, and a login in a `docker` connector");
    let connector = connector(fields);
    let limits = limits(fields);
    let pull = fields.any(&["pull", "imagePullPolicy"]).and_then(|pull| pull.choice("pull policy", &PULLS));
    let entrypoint = fields.list(&["entrypoint"], Item::template);
    let args = fields.list(&["args"], Item::template);
    let privileged = fields.flag("privileged");
    let user = user(fields);
    let network = fields.any(&["network", "network-mode"]).and_then(Item::literal);
    let image = fields.require("image")?.template()?;
    Some(Container { image, connector, pull, entrypoint, args, user, privileged, network, limits })
}

pub(crate) fn connector(fields: &mut Fields) -> Option<Template> {
    fields.any(&["connector", "connectorRef"]).and_then(Item::template)
}

/// Reads `USER` or `USER:GROUP`, where each is a number or `root`.
pub(crate) fn user(fields: &mut Fields) -> Option<(u32, Option<u32>)> {
    let item = fields.any(&["user", "runAsUser"])?;
    let numbers = item.text()?.replace("root", "0").split(':').map(str::parse).collect::<Result<Vec<u32>, _>>();
    match numbers.as_deref() {
        Ok([user]) => Some((*user, None)),
        Ok([user, group]) => Some((*user, Some(*group))),
        _ => item.invalid("this is not a user's number", "write it as `1000`, or with a group as `1000:1000`"),
    }
}

/// Reads `cpu` and `memory`, here or under `resources` and its `limits`. The outermost value wins.
pub(crate) fn limits(fields: &mut Fields) -> Limits {
    let inner = fields.any(&["resources", "limits"]).and_then(read_resources).unwrap_or_default();
    Limits { millicores: CPU.read(fields).or(inner.millicores), bytes: MEMORY.read(fields).or(inner.bytes) }
}

fn read_resources(item: Item) -> Option<Limits> {
    item.fields("`resources`", |fields| {
        fields.without_effect(&["requests"]);
        Some(limits(fields))
    })
}

/// A resource whose amount is written as a number and a unit.
struct Resource {
    key: &'static str,
    /// Says how many of the smallest unit there are in a unit.
    scale: fn(&str) -> Option<f64>,
    example: &'static str,
}

const CPU: Resource = Resource { key: "cpu", scale: millicores_in, example: "`2` or `500m`" };
const MEMORY: Resource = Resource { key: "memory", scale: bytes_in, example: "`512Mi` or `2Gi`" };

impl Resource {
    fn read(&self, fields: &mut Fields) -> Option<u64> {
        let item = fields.get(self.key)?;
        let text = item.text()?;
        let amount = self.parse(text);
        if amount.is_none() {
            item.reject(format!("`{text}` is not an amount of {}", self.key), format!("write it as {}", self.example));
        }
        amount
    }

    fn parse(&self, text: &str) -> Option<u64> {
        let unit_start = text.find(char::is_alphabetic).unwrap_or(text.len());
        let (number, unit) = text.split_at(unit_start);
        let amount = number.trim().parse::<f64>().ok()? * (self.scale)(unit)?;
        (1.0..1e18).contains(&amount).then_some(amount as u64)
    }
}

fn millicores_in(unit: &str) -> Option<f64> {
    match unit {
        "" => Some(1000.0),
        "m" => Some(1.0),
        _ => None,
    }
}

fn bytes_in(unit: &str) -> Option<f64> {
    let unit = unit.to_lowercase();
    let unit = unit.trim_end_matches('b');
    let power = ["", "k", "m", "g", "t"].iter().position(|prefix| *prefix == unit.trim_end_matches('i'))?;
    let base: f64 = if unit.ends_with('i') { 1024.0 } else { 1000.0 };
    Some(base.powi(power as i32))
}
