//! A `run` step's script, shell and outputs.

use super::Variables;
use super::fields::Fields;
use super::item::Item;
use crate::expr::Template;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub script: Template,
    pub shell: Shell,
    /// The script's variable behind each output that it publishes on exit.
    pub outputs: BTreeMap<String, String>,
    /// The outputs that are secrets.
    pub masked: BTreeSet<String>,
    /// Where `exportedVariables` has its outputs, as `SCOPE.KEY`.
    pub alias: Option<String>,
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
    outputs: Vec<Output>,
    alias: Option<String>,
}

struct Output {
    name: String,
    variable: String,
    is_masked: bool,
}

impl Options {
    pub fn read(&mut self, fields: &mut Fields) {
        fields.unsupported(&["container", "delegate"], "remove it; scripts run on the daemon's machine");
        fields.without_effect(&["report", "reports"]);
        self.shell = fields.get("shell").and_then(|shell| shell.choice("shell", &SHELLS)).or(self.shell);
        self.env.extend(fields.or_default("env", Item::variables));
        self.outputs.extend(fields.any(&["output", "outputs"]).map(|list| list.each(output)).unwrap_or_default());
        let alias = fields.get("output-alias").and_then(|item| {
            item.fields("`output-alias`", |fields| {
                let scopes = ["pipeline", "stage", "stepGroup"].map(|scope| (scope, scope));
                let scope = fields.get("scope").and_then(|scope| scope.choice("scope", &scopes)).unwrap_or("pipeline");
                Some(format!("{scope}.{}", fields.require("key")?.name()?.text))
            })
        });
        self.alias = alias.or(self.alias.take());
    }

    pub fn script(&self, item: Item) -> Option<Script> {
        let (script, shell) = text_and_shell(item, self.shell)?;
        Some(Script {
            script,
            shell,
            outputs: self.outputs.iter().map(|output| (output.name.clone(), output.variable.clone())).collect(),
            masked: self.outputs.iter().filter(|output| output.is_masked).map(|output| output.name.clone()).collect(),
            alias: self.alias.clone(),
        })
    }
}

/// Reads a script, its lines, or `{script, ...}`.
pub(super) fn read(item: Item, options: &mut Options) -> Option<Script> {
    if !item.is_map() {
        return options.script(item);
    }
    let source = item.fields("`run`", |fields| {
        options.read(fields);
        // A plugin, or a container's own command, has no script.
        let is_plugin = fields.unsupported(&["with"], "give the script its settings under `env`");
        if is_plugin || item.peek("container").is_some() { fields.get("script") } else { fields.require("script") }
    })?;
    options.script(source)
}

fn output(item: Item) -> Option<Output> {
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
        return variable(item).map(|name| Output { name: name.clone(), variable: name, is_masked: false });
    }
    item.fields("an output", |fields| {
        fields.ignore(&["scope"]);
        let is_masked = fields.get("mask").and_then(Item::boolean) == Some(true);
        let alias = fields.get("alias").and_then(Item::name);
        let variable = variable(fields.require("name")?)?;
        Some(Output { name: alias.map_or_else(|| variable.clone(), |alias| alias.text), variable, is_masked })
    })
}

fn text_and_shell(item: Item, shell: Option<Shell>) -> Option<(Template, Shell)> {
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
    Some((script, shell))
}
