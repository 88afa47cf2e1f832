//! A `run` step's script, shell and outputs.

use super::Variables;
use super::fields::Fields;
use super::item::Item;
use crate::expr::Template;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub script: Template,
    pub shell: Shell,
    /// The script's variable behind each output that it publishes on exit.
    pub outputs: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shell {
    Sh,
    Bash,
    Python,
    Pwsh,
}

const SHELLS: [(&str, Shell); 6] = [
    ("sh", Shell::Sh),
    ("bash", Shell::Bash),
    ("python", Shell::Python),
    ("pwsh", Shell::Pwsh),
    ("python3", Shell::Python),
    ("powershell", Shell::Pwsh),
];

/// Keys that may stand inside `run` or beside it.
#[derive(Default)]
pub(super) struct Options {
    pub shell: Option<Shell>,
    pub env: Variables,
    pub outputs: BTreeMap<String, String>,
}

impl Options {
    pub fn read(&mut self, fields: &mut Fields) {
        fields.unsupported(&["container", "output-alias"], "remove it; scripts run on the daemon's machine");
        fields.without_effect(&["report"]);
        self.shell = fields.get("shell").and_then(|shell| shell.choice("shell", &SHELLS)).or(self.shell);
        self.env.extend(fields.or_default("env", Item::variables));
        self.outputs.extend(fields.any(&["output", "outputs"]).map(|list| list.each(output)).unwrap_or_default());
    }
}

fn output(item: Item) -> Option<(String, String)> {
    let variable = |item: Item| {
        let name = item.text()?;
        let valid = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && name.starts_with(|c: char| !c.is_ascii_digit());
        if valid {
            Some(name.to_owned())
        } else {
            item.invalid(format!("`{name}` is not a shell variable"), "use letters, digits and underscores")
        }
    };
    if !item.is_map() {
        return variable(item).map(|name| (name.clone(), name));
    }
    item.fields("an output", |fields| {
        if let Some(mask) = fields.get("mask").filter(|mask| mask.boolean() == Some(true)) {
            mask.unsupported::<()>("masked outputs", "pass the value in a file of the workspace");
        }
        let alias = fields.get("alias").and_then(Item::name);
        let name = variable(fields.require("name")?)?;
        Some((alias.map_or_else(|| name.clone(), |alias| alias.text), name))
    })
}

pub(super) fn script(item: Item, shell: Option<Shell>, outputs: BTreeMap<String, String>) -> Option<Script> {
    let script = if item.is_list() {
        let lines: Option<Vec<Template>> = item.items().into_iter().map(Item::template).collect();
        let source = lines?.iter().map(Template::source).collect::<Vec<_>>().join("\n");
        Template::parse(&source, item.at().clone()).map_err(|error| item.report(error.diagnostic(item.at()))).ok()?
    } else {
        item.template()?
    };
    let shell = match (shell, script.source().lines().next().and_then(|line| line.strip_prefix("#!"))) {
        (Some(shell), _) => shell,
        (None, None) => Shell::Sh,
        (None, Some(interpreter)) => {
            let known = interpreter.split([' ', '/']).find_map(|word| SHELLS.iter().find(|(name, _)| *name == word));
            let hint = "use sh, bash, python or pwsh; or keep the script in a file and run that";
            known
                .map(|(_, shell)| *shell)
                .or_else(|| item.unsupported(&format!("the interpreter `{interpreter}`"), hint))?
        }
    };
    Some(Script { script, shell, outputs })
}
