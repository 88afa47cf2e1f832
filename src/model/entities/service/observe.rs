//! A service's `observe` key: the script that prints which version is running on a target.

use std::time::Duration;

use crate::base::expr::Template;
use crate::base::time::Period;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::step::container;
use crate::model::entities::step::script::{self, Options};
use crate::model::entities::{Script, Variables};

const DEFAULT_TIMEOUT: Period = Period(Duration::from_secs(30));
const DEFAULT_SETTLE: Period = Period(Duration::from_secs(30));

#[derive(Clone, Debug, PartialEq)]
pub struct Observe {
    pub script: Script,
    pub env: Variables,
    /// How long one run of the script may take.
    pub timeout: Period,
    /// How long a target may take to show a version after that was deployed.
    pub settle: Period,
}

impl Observe {
    pub fn templates(&self) -> Vec<&Template> {
        self.env.values().chain(self.script.templates()).collect()
    }
}

/// Reads a script, its lines, or `{script, ...}`.
pub(super) fn read(item: Item) -> Option<Observe> {
    if item.is_map() {
        return item.fields("`observe`", read_fields);
    }
    let script = read_script(item, &Options::default())?;
    Some(Observe { script, env: Variables::new(), timeout: DEFAULT_TIMEOUT, settle: DEFAULT_SETTLE })
}

fn read_fields(fields: &mut Fields) -> Option<Observe> {
    let mut options = Options::default();
    options.shell = fields.get("shell").and_then(script::read_shell);
    let container = fields.get("container").and_then(container::read);
    let env = fields.or_default("env", Item::variables);
    let timeout = fields.get("timeout").and_then(Item::period).unwrap_or(DEFAULT_TIMEOUT);
    let settle = fields.get("settle").and_then(Item::period).unwrap_or(DEFAULT_SETTLE);
    let mut script = read_script(fields.require("script")?, &options)?;
    script.container = container.map(Box::new);
    Some(Observe { script, env, timeout, settle })
}

/// A script that is blank prints nothing, which would say that nothing is running anywhere.
fn read_script(item: Item, options: &Options) -> Option<Script> {
    let script = options.script(item)?;
    if script.script.source().trim().is_empty() {
        return item.invalid("the `observe` script is empty", "give a command that prints the running version");
    }
    Some(script)
}
