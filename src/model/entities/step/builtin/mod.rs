//! Built-in templates: the steps that `uses` can name without a file in the repository.
//!
//! Each kind of step brings its own. Those of the steps that only steer a run are here.

mod describe;
mod helm_flags;

use std::sync::LazyLock;

pub use describe::{Description, Parameter, library};
pub use helm_flags::helm_flag;
pub(crate) use helm_flags::upgrade_flags;

use super::steps::{self, EMAIL_RANK, Part, STEERING_RANK};
use super::{email, waits};
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::{Item, same_key};
use crate::model::entities::{Action, unscoped};
use crate::model::step_kind;

/// The keys that may hold `uses` and `with`.
pub(crate) const KEYS: [&str; 11] =
    ["template", "action", "deploy", "uses", "build", "test", "agent", "iacm", "sto", "chaos", "idp"];

/// A template that belay has by itself.
pub trait BuiltInTemplate: Sync {
    /// Returns its name and then its aliases, with spaces between. Case, `-` and `_` do not matter in a name.
    fn names(&self) -> &'static str;

    fn description(&self) -> String;

    fn inputs(&self) -> Vec<Parameter>;

    /// Parses one use of the template. A strategy gives several steps. `step` has the keys beside `uses`.
    fn read<'a>(&self, uses: Item<'a>, with: Option<Item<'a>>, step: &mut Fields<'a>) -> Option<Vec<Part>>;
}

/// A template that gives one step, and reads nothing but its `with`.
pub struct SimpleTemplate {
    pub names: &'static str,
    pub description: &'static str,
    /// Each is `NAME` or `NAME:TYPE`, with spaces between. A `!` after the name marks one that is required.
    pub inputs: &'static str,
    pub read: fn(Item) -> Option<Action>,
}

impl BuiltInTemplate for SimpleTemplate {
    fn names(&self) -> &'static str {
        self.names
    }

    fn description(&self) -> String {
        self.description.to_owned()
    }

    fn inputs(&self) -> Vec<Parameter> {
        let mut parameters = Vec::new();
        for input in self.inputs.split(' ') {
            let (name, kind) = input.split_once(':').unwrap_or((input, "string"));
            parameters.push(Parameter {
                name: name.replace('!', ""),
                kind: kind.into(),
                required: name.ends_with('!'),
                ..Parameter::default()
            });
        }
        parameters
    }

    fn read<'a>(&self, uses: Item<'a>, with: Option<Item<'a>>, _: &mut Fields<'a>) -> Option<Vec<Part>> {
        let has_required_input = self.inputs.contains('!');
        let with = match with {
            Some(with) => with,
            None if has_required_input => {
                return uses.invalid("this step needs `with`", "`belay templates` says what it takes");
            }
            None => uses.nothing(),
        };
        Some(vec![Part::whole((self.read)(with)?)])
    }
}

static WAIT: SimpleTemplate = SimpleTemplate {
    names: "wait waitStep",
    description: "Waits for a time",
    inputs: "duration!:duration",
    read: waits::wait,
};
static POLICY: SimpleTemplate = SimpleTemplate {
    names: "policy",
    description: "Asks a policy set",
    inputs: "sets!:array payload",
    read: steps::read_policy,
};
static EMAIL: SimpleTemplate = SimpleTemplate {
    names: "email",
    description: "Sends an e-mail",
    inputs: "to!:array cc:array subject! body",
    read: email::read,
};

/// Lists the built-in templates in the order in which `belay templates` shows them.
fn all() -> impl Iterator<Item = &'static dyn BuiltInTemplate> {
    static RANKED: LazyLock<Vec<(u32, &dyn BuiltInTemplate)>> = LazyLock::new(|| {
        let mut ranked: Vec<(u32, &dyn BuiltInTemplate)> =
            vec![(STEERING_RANK, &WAIT), (STEERING_RANK, &POLICY), (EMAIL_RANK, &EMAIL)];
        for kind in step_kind::registered() {
            ranked.extend((kind.templates)().into_iter().map(|template| (kind.rank, template)));
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked
    });
    RANKED.iter().map(|(_, template)| *template)
}

/// Lists every name and alias.
pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    all().flat_map(|template| template.names().split(' '))
}

/// Returns a template's name without its scope and version: `account.deploy@v2` is `deploy`.
pub(crate) fn base_name(name: &str) -> &str {
    let without_version = name.split('@').next().unwrap_or(name);
    unscoped(without_version)
}

/// Reads the built-in step in a map that has one of [`KEYS`]. A strategy gives several steps.
///
/// An unknown name gives `None` without a report, because linking has reported it.
pub(crate) fn read(fields: &mut Fields) -> Option<Vec<Part>> {
    let outer_with = fields.get("with");
    let body = fields.any(&KEYS).or_else(|| fields.require("uses"))?;
    let mut uses = body;
    let mut inner_with = None;
    if body.is_map() {
        uses = body.fields("a use of a template", |fields| {
            inner_with = fields.get("with");
            if inner_with.is_some()
                && let Some(second) = outer_with
            {
                second.reject("this step has `with` twice", "keep the one beside `uses`");
            }
            fields.require("uses")
        })?;
    }
    let name = base_name(uses.text()?);
    let template = all().find(|template| template.names().split(' ').any(|known| same_key(known, name)))?;
    template.read(uses, inner_with.or(outer_with), fields)
}
