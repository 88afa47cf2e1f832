//! A `run` step's script, shell and outputs.

use std::collections::{BTreeMap, BTreeSet};

use super::{container, plugin};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::Template;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::{Container, Parameter, Parameters, Variables};

/// A script or a plugin, and where it runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Script {
    /// Empty where a container runs its own command.
    pub script: Template,
    pub shell: Shell,
    /// For each output, the script's variable whose value is published when the script exits.
    pub outputs: BTreeMap<String, String>,
    /// The outputs that are secrets.
    pub masked: BTreeSet<String>,
    /// Where `exportedVariables` has the script's outputs, as `SCOPE.KEY`.
    pub alias: Option<String>,
    pub container: Option<Box<Container>>,
    /// A plugin's settings. `None` for a script that is no plugin.
    pub with: Option<Parameters>,
}

impl Script {
    pub fn templates(&self) -> Vec<&Template> {
        let mut templates = vec![&self.script];
        if let Some(container) = &self.container {
            templates.extend(container.templates());
        }
        if let Some(settings) = &self.with {
            templates.extend(settings.values().flat_map(Parameter::templates));
        }
        templates
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// The keys that may stand inside `run` or beside it. Those inside are read last, and so win.
#[derive(Default)]
pub struct Options {
    pub shell: Option<Shell>,
    pub env: Variables,
    outputs: Vec<Output>,
    alias: Option<String>,
    container: Option<Container>,
    with: Option<Parameters>,
}

struct Output {
    name: String,
    variable: String,
    is_masked: bool,
}

impl Options {
    /// Adds the options in a map to those that have been read.
    pub fn read(&mut self, fields: &mut Fields) {
        if let Some(container) = fields.get("container").and_then(container::read) {
            self.container = Some(container);
        }
        fields.without_effect(&["report", "reports"]);
        if let Some(shell) = fields.get("shell").and_then(read_shell) {
            self.shell = Some(shell);
        }
        self.env.extend(fields.or_default("env", Item::variables));
        self.outputs.extend(fields.list(&["output", "outputs"], read_output));
        if let Some(alias) = fields.get("output-alias").and_then(read_alias) {
            self.alias = Some(alias);
        }
    }

    /// Reads a script's text, and gives it these options.
    pub fn script(&self, item: Item) -> Option<Script> {
        let text = read_text(item)?;
        let shell = match self.shell {
            Some(shell) => shell,
            None => shell_from_shebang(text.source(), item)?,
        };
        if let Some(container) = &self.container
            && (!container.entrypoint.is_empty() || !container.args.is_empty())
        {
            let message = "a script takes the place of `entrypoint` and `args`";
            item.report(
                Diagnostic::warning(Code::InvalidValue, item.at(), message).hint("remove those, or the script"),
            );
        }
        Some(self.with_text(text, shell))
    }

    /// Makes the script of a container that runs its own command.
    ///
    /// Such a command has no shell variables that belay could read. It publishes its outputs to `DRONE_OUTPUT`.
    fn own_command(&self, item: Item) -> Option<Script> {
        Some(Script { outputs: BTreeMap::new(), ..self.with_text(item.template_of("")?, Shell::Sh) })
    }

    fn with_text(&self, script: Template, shell: Shell) -> Script {
        Script {
            script,
            shell,
            outputs: self.outputs.iter().map(|output| (output.name.clone(), output.variable.clone())).collect(),
            masked: self.outputs.iter().filter(|output| output.is_masked).map(|output| output.name.clone()).collect(),
            alias: self.alias.clone(),
            container: self.container.clone().map(Box::new),
            with: self.with.clone(),
        }
    }
}

/// Reads a script, its lines, or `{script, ...}`.
pub fn read(item: Item, options: &mut Options) -> Option<Script> {
    if !item.is_map() {
        return options.script(item);
    }
    item.fields("`run`", |fields| {
        options.read(fields);
        options.with = fields.present("with").map(plugin::read);
        // A container that could not be read counts too. It has been reported, and needs no second error.
        let has_container = item.peek("container").is_some() || options.container.is_some();
        match fields.get("script") {
            Some(script) => options.script(script),
            None if has_container => options.own_command(item),
            None => options.script(fields.require("script")?),
        }
    })
}

/// Reads an image, `{image, with}` or `{program, with}`.
pub fn read_plugin(item: Item, options: &mut Options) -> Option<Script> {
    options.with = Some(Parameters::new());
    if !item.is_map() {
        options.container = Some(container::read(item)?);
        return options.own_command(item);
    }
    item.fields("a plugin", |fields| {
        options.read(fields);
        options.with = Some(fields.any(&["with", "settings"]).map(plugin::read).unwrap_or_default());
        if let Some(program) = fields.get("program") {
            return options.script(program);
        }
        if options.container.is_none() {
            options.container = Some(container::read_fields(fields)?);
        }
        options.own_command(item)
    })
}

pub fn read_shell(item: Item) -> Option<Shell> {
    item.choice("shell", &SHELLS)
}

/// Reads `{key, scope}` as `SCOPE.KEY`.
fn read_alias(item: Item) -> Option<String> {
    item.fields("`output-alias`", |fields| {
        let scopes = ["pipeline", "stage", "stepGroup"].map(|scope| (scope, scope));
        let scope = fields.get("scope").and_then(|scope| scope.choice("scope", &scopes)).unwrap_or("pipeline");
        let key = fields.require("key")?.name()?;
        Some(format!("{scope}.{}", key.text))
    })
}

/// Reads a variable's name, or `{name, alias, mask}`.
fn read_output(item: Item) -> Option<Output> {
    if !item.is_map() {
        let variable = read_shell_variable(item)?;
        return Some(Output { name: variable.clone(), variable, is_masked: false });
    }
    item.fields("an output", |fields| {
        fields.ignore(&["scope"]);
        let is_masked = fields.flag("mask");
        let alias = fields.get("alias").and_then(Item::name);
        let variable = read_shell_variable(fields.require("name")?)?;
        let name = match alias {
            Some(alias) => alias.text,
            None => variable.clone(),
        };
        Some(Output { name, variable, is_masked })
    })
}

fn read_shell_variable(item: Item) -> Option<String> {
    let name = item.text()?;
    let has_valid_characters = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let has_valid_start = name.starts_with(|c: char| !c.is_ascii_digit());
    if !has_valid_characters || !has_valid_start {
        return item.invalid(format!("`{name}` is not a shell variable"), "use letters, digits and underscores");
    }
    Some(name.to_owned())
}

/// Reads a script that is written as one text, or as a list of lines.
fn read_text(item: Item) -> Option<Template> {
    if !item.is_list() {
        return item.template();
    }
    let lines: Vec<Template> = item.items().into_iter().map(Item::template).collect::<Option<_>>()?;
    let sources: Vec<&str> = lines.iter().map(Template::source).collect();
    item.template_of(&sources.join("\n"))
}

/// Returns the shell that a script's `#!` line names, or `sh` if it has no such line.
fn shell_from_shebang(script: &str, item: Item) -> Option<Shell> {
    let first_line = script.lines().next().unwrap_or_default();
    let Some(interpreter) = first_line.strip_prefix("#!") else {
        return Some(Shell::Sh);
    };
    for word in interpreter.split([' ', '/']) {
        if let Some((_, shell)) = SHELLS.iter().find(|(name, _)| *name == word) {
            return Some(*shell);
        }
    }
    let hint = "use sh, bash, python or pwsh; or keep the script in a file and run that";
    item.unsupported(&format!("the interpreter `{interpreter}`"), hint)
}
