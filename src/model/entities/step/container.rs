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
    /// These two are for a step without a script.
    pub entrypoint: Vec<Template>,
    pub args: Vec<Template>,
    /// A user's number, and perhaps a group's.
    pub user: Option<(u32, Option<u32>)>,
    pub privileged: bool,
    pub network: Option<String>,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pull {
    Always,
    Never,
    IfMissing,
}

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
        let (connector, pull, entrypoint, args, user, privileged, network, limits) = Default::default();
        Self { image, connector, pull, entrypoint, args, user, privileged, network, limits }
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        [&self.image].into_iter().chain(&self.entrypoint).chain(&self.args)
    }
}

pub(crate) fn read(item: Item) -> Option<Container> {
    if item.is_map() { item.fields("`container`", read_fields) } else { item.template().map(Container::of) }
}

pub(crate) fn read_fields(fields: &mut Fields) -> Option<Container> {
    // A container shares its machine's network, so its ports are there already.
    fields.without_effect(&["ports", "portBindings", "workdir", "dns", "extra-hosts", "shm-size"]);
    fields.unsupported(&["volumes", "credentials"], "keep files in the workspace, and a login in a `docker` connector");
    let words = |list: Item| list.each(Item::template);
    let (connector, limits) = (connector(fields), limits(fields));
    let pull = fields.any(&["pull", "imagePullPolicy"]).and_then(|pull| pull.choice("pull policy", &PULLS));
    let (entrypoint, args) = (fields.or_default("entrypoint", words), fields.or_default("args", words));
    let privileged = fields.get("privileged").and_then(Item::boolean) == Some(true);
    let (user, network) = (user(fields), fields.any(&["network", "network-mode"]).and_then(Item::literal));
    let image = fields.require("image")?.template()?;
    Some(Container { image, connector, pull, entrypoint, args, user, privileged, network, limits })
}

pub(crate) fn connector(fields: &mut Fields) -> Option<Template> {
    fields.any(&["connector", "connectorRef"]).and_then(Item::template)
}

pub(crate) fn user(fields: &mut Fields) -> Option<(u32, Option<u32>)> {
    let item = fields.any(&["user", "runAsUser"])?;
    let numbers = item.text()?.replace("root", "0").split(':').map(str::parse).collect::<Result<Vec<u32>, _>>();
    match numbers.as_deref() {
        Ok([user]) => Some((*user, None)),
        Ok([user, group]) => Some((*user, Some(*group))),
        _ => item.invalid("this is not a user's number", "write it as `1000`, or with a group as `1000:1000`"),
    }
}

/// Reads `cpu` and `memory`, here or under `resources` and its `limits`.
pub(crate) fn limits(fields: &mut Fields) -> Limits {
    let inner = fields.any(&["resources", "limits"]).and_then(|item| {
        item.fields("`resources`", |fields| {
            fields.without_effect(&["requests"]);
            Some(limits(fields))
        })
    });
    let mut amount = |key, scale: fn(&str) -> Option<f64>, example: &str| {
        let item = fields.get(key)?;
        let text = item.text()?;
        let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
        let value = number.trim().parse::<f64>().ok().zip(scale(unit)).map(|(number, scale)| number * scale);
        let whole = value.filter(|value| (1.0..1e18).contains(value)).map(|value| value as u64);
        whole.or_else(|| item.invalid(format!("`{text}` is not an amount of {key}"), format!("write it as {example}")))
    };
    let cores = |unit: &str| [("", 1000.0), ("m", 1.0)].iter().find(|(name, _)| *name == unit).map(|(_, scale)| *scale);
    let inner = inner.unwrap_or_default();
    Limits {
        millicores: amount("cpu", cores, "`2` or `500m`").or(inner.millicores),
        bytes: amount("memory", bytes_in, "`512Mi` or `2Gi`").or(inner.bytes),
    }
}

fn bytes_in(unit: &str) -> Option<f64> {
    let unit = unit.to_lowercase();
    let unit = unit.trim_end_matches('b');
    let power = ["", "k", "m", "g", "t"].iter().position(|prefix| *prefix == unit.trim_end_matches('i'))?;
    Some(if unit.ends_with('i') { 1024_f64 } else { 1000_f64 }.powi(power as i32))
}
